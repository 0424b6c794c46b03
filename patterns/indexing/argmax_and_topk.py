"""The positions of extremes: ArgMax, ArgMin, Hardmax and TopK."""

import math
from typing import Any

import numpy as np

from rewriter import Array, Node, Value, op, rebuild, require, rule
from rewriter.authoring import inherit_infinities, may_be_infinite

from ..shared.axes import around, as_result, concat, move_axis, pad, reshape
from ..shared.capacity import largest_block
from ..shared.indices import rows_at
from ..shared.lengths import at_least
from ..shared.numbers import (
    LARGEST,
    as_float,
    cast,
    equals,
    halved_and_finite,
    largest_float,
    one_hot,
    overflowed,
    require_countable,
    signs,
    step,
)

_MAX_TOP = 64  # TopK finds one extreme after another, so its work grows with k.
_MAX_ROUNDS = 64
_FEW = 4  # So few are found sooner one by one.
_MAX_COMPARED, _MAX_PAIRS = 2048, 1 << 25  # Counting compares each element of a line with every other.


def _position_of(is_candidate: Value, last: int = False) -> Value:
    """The first or last place along axis 1 of [before, length, after] that holds a 1, as a float."""
    length = int(is_candidate.shape[1])
    require_countable(length)
    ranks: Array = (np.arange(length) + 1 if last else length - np.arange(length))[:, None]
    best = op.ReduceMax(is_candidate * ranks, [1])
    return best - 1 if last else length - best


def _ranked(x: Value, axis: int, is_rising: bool) -> tuple[Value, int]:
    """[before, length, after]: finite scores, of which the largest is sought, and the factor from those back to x."""
    scores, sign = reshape(as_float(x), around(x.shape, axis)), 1 if is_rising else -1
    scores = scores if is_rising else -scores
    return (halved_and_finite(scores), 2 * sign) if may_be_infinite(scores) else (scores, sign)


def _is_peak(x: Value) -> Value:
    return 1 - step(op.ReduceMax(x, [1]) - x)


@rule("(ArgMax | ArgMin)(x, axis=axis, select_last_index=last, keepdims=_)")
def position_of_extreme(node: Node, x: Value, axis: int, last: int) -> Value:
    """ArgMax is the first place at which x equals its maximum."""
    scores, _ = _ranked(x, axis, node.op == "ArgMax")
    return cast(as_result(_position_of(_is_peak(scores), last), node), np.int64)


@rule("Hardmax(x, axis=axis)")
def hardmax_by_argmax(x: Value, axis: int) -> Value:
    """Hardmax is 1 at the ArgMax along the axis, and 0 elsewhere."""
    return cast(one_hot(as_float(op.ArgMax(x, axis=axis)), int(x.shape[axis]), axis), x.dtype)


@rule("TopK(x, k, axis=axis, largest=largest, sorted=_)")
def top_k_by_repeated_maxima(node: Node, x: Value, k: int, axis: int, largest: int) -> tuple[Value, Value]:
    """TopK takes the maximum, sinks it below all else, and repeats. For k up to 64."""
    require(0 < k <= _MAX_TOP, f"k is past the limit of {_MAX_TOP}")
    (rest, factor), values, places = _ranked(x, axis, bool(largest)), [], []
    for round_number in range(k):
        values.append(op.ReduceMax(rest, [1]))
        places.append(_position_of(_is_peak(rest)))
        if round_number < k - 1:
            rest = op.Clip(rest + overflowed(one_hot(places[-1], int(rest.shape[1]), 1), -1), -LARGEST, LARGEST)
    return _as_results(node, concat(values, 1), concat(places, 1), factor)


def _as_results(node: Node, top: Value, places: Value, factor: int) -> tuple[Value, Value]:
    x, top = node.inputs[0], as_result(top, node)
    inherit_infinities(top := top if factor == 1 else top * factor, [x])
    return cast(top, x.dtype), cast(as_result(places, node), np.int64)


def _top(lines: Value, k: int, largest: int = 1) -> Any:
    return op.TopK(lines, [k], axis=1, largest=largest)


def _lines(scores: Value) -> Value:
    """[before, length, after] as [lines, length]."""
    before, length, after = scores.shape
    return reshape(move_axis(scores, 1, 2), [before * after, length])


def _unlined(lines: Value, scores: Value) -> Value:
    before, _, after = scores.shape
    return move_axis(reshape(lines, [before, after, lines.shape[1]], scores), 2, 1)


@rule("TopK(x, k, axis=axis, largest=largest, sorted=_)", stage="fallback")
def top_k_by_counting(node: Node, x: Value, k: int, axis: int, largest: int) -> tuple[Value, Value]:
    """An element's rank is how many others are larger, or are equal and come first. Up to 2,048 elements in a line."""
    scores, factor = _ranked(x, axis, bool(largest))
    count, length = (lines := _lines(scores)).shape[0], int(x.shape[axis])
    require(_FEW < k <= length <= _MAX_COMPARED and at_least(count) * length**2 <= _MAX_PAIRS)
    require_countable(2 * length)
    rows, columns, places = reshape(lines, [count, 1, length]), reshape(lines, [count, length, 1]), np.arange(length)
    is_ahead = op.Clip(signs(columns - rows) * length + places - places[:, None], 0, 1)
    chosen = equals(op.ReduceSum(is_ahead, [1]), np.arange(k)[:, None])
    top, found = (_unlined(reshape(chosen @ each, [count, k]), scores) for each in (columns, places[:, None]))
    return _as_results(node, top, found, factor)


@rule("TopK(x, k, axis=axis, largest=largest, sorted=_)", stage="fallback")
def top_k_of_best_groups(node: Node, x: Value, k: int, axis: int, largest: int) -> tuple[Value, Value]:
    """Cut into short groups, a line has its k largest elements in the k groups that have the largest maxima."""
    scores, factor = _ranked(x, axis, bool(largest))
    count, length = (lines := _lines(scores)).shape[0], int(x.shape[axis])
    require(k > _FEW and length > _MAX_COMPARED)
    require((width := round(math.sqrt(length / k))) > 1, f"it takes nearly all of more than {_MAX_COMPARED:,} elements")
    require_countable(length)
    groups = reshape(pad(lines, [0], [-length % width], -largest_float(lines)), [count, -(-length // width), width])
    best = as_float(_top(op.ReduceMax(groups, [2], keepdims=0), k)[1])
    in_order = _top(best, k, largest=0)[0]  # So that of equal elements, the first stays ahead.
    candidates = reshape(rows_at(groups, in_order), [count, k * width])
    top, among = _top(candidates, k)
    places = reshape(reshape(in_order, [count, k, 1]) * width + np.arange(width), [count, k * width, 1])
    found = reshape(rows_at(places, as_float(among)), [count, k])
    return _as_results(node, _unlined(top, scores), _unlined(found, scores), factor)


@rule("TopK(x, _, largest=0, **_)", exactness="exact")
def smallest_k_by_negation(node: Node, x: Value) -> tuple[Value, Value]:
    """The smallest of x lie where the largest of -x do."""
    require(x.dtype.kind == "f")
    values, places = rebuild(node, -x, largest=1)
    return -values, places


@rule("(ArgMax | ArgMin | TopK)(x, *_, **_)", exactness="exact")
def rank_integers_as_floats(node: Node, x: Value) -> list[Value]:
    """Integers are in the same order as floats, while none passes 2 ** 24."""
    require(x.dtype in (np.int32, np.int64))
    return [cast(new, old.dtype) for new, old in zip(rebuild(node, as_float(x)), node.outputs, strict=False)]


@rule("TopK(x, k, axis=axis, sorted=_)", stage="fallback")
def top_k_in_rounds(node: Node, x: Value, k: int, axis: int) -> tuple[Value, Value]:
    """TopK takes as many as it may, sinks them below all else, and repeats. -inf ranks as the lowest finite float."""
    require(x.dtype.kind == "f")
    (most,) = largest_block(node, lambda count: rebuild(node, x, [count], sorted=1), k)
    require(k > most)
    require(k <= most * _MAX_ROUNDS, f"k is past the limit of {most * _MAX_ROUNDS:,}")
    rest, places = op.Max(x, np.array(np.finfo(x.dtype).min)), []  # So that -inf marks only what is taken.
    for start in range(0, k, most):
        values, taken = rebuild(node, rest, [min(most, k - start)], sorted=1)
        places.append(taken)
        if start + most < k:
            rest = op.ScatterElements(rest, taken, op.Min(values, np.array(-np.inf, x.dtype)), axis=axis)
    order = concat(places, axis)
    return op.GatherElements(x, order, axis=axis), order
