"""Reductions, and the positions of extremes."""

import numpy as np

from rewriter import Array, Node, Value, op, rebuild, require, rule
from rewriter.dims import product

from ._axes import around, concat, narrow, pad_axis, reshape, runs
from ._numbers import as_float, cast, one_hot, require_countable, step

_ALL = "ReduceSum | ReduceMean | ReduceMax | ReduceMin | ReduceProd"
_MAX_TOP = 64  # TopK finds one extreme after another, so its work grows with k.


def _axes(node: Node) -> list[int]:
    given = node["axes"].data.tolist() if node["axes"] else []
    if not given and node["noop_with_empty_axes"]:
        return []
    return sorted({axis % node.inputs[0].rank for axis in given} or range(node.inputs[0].rank))


def _reduced_runs(node: Node) -> list[tuple[int, int, int]]:
    """For each run of reduced axes, the last first: the elements before it, in it, and still after it."""
    shape, axes = list(node.inputs[0].sizes), _axes(node)
    require(0 not in shape, "the tensor is empty")
    found = []
    for run in reversed(runs([axis in axes for axis in range(len(shape))])):
        start, end = run[0], run[-1] + 1
        if start in axes and product(shape[start:end]) != 1:
            found.append((int(product(shape[:start])), int(product(shape[start:end])), int(product(shape[end:]))))
            shape[start:end] = [1] * len(run)
    return found


@rule(f"({_ALL})(x, *_, **_)", exactness="exact")
def drop_idle_reduction(node: Node, x: Value) -> Value | None:
    """Reducing axes of size 1 only changes the shape."""
    is_idle = all(x.shape[axis] == 1 for axis in _axes(node))
    return reshape(x, node.output.shape) if is_idle and (node.output.rank or not x.rank) else None


@rule("(ReduceMean | ReduceMax)(x, *_, **_)")
def reduction_to_global_pool(node: Node, x: Value) -> Value | None:
    """Reducing the height and width of an image is a global pool."""
    if x.rank != 4 or _axes(node) != [2, 3] or x.dtype.kind != "f":
        return None
    return reshape((op.GlobalMaxPool if node.op == "ReduceMax" else op.GlobalAveragePool)(x), node.output.shape)


@rule("(ReduceSum | ReduceMean | ReduceMax)(x, *_, **_)")
def reduce_image_height(node: Node, x: Value) -> Value:
    """Each run of reduced axes is the height of a stack of images."""
    require(x.dtype.kind == "f")
    for before, length, after in _reduced_runs(node):
        images = reshape(x, [1, before, length, after])
        x = op.MaxPool(images, kernel_shape=[length, 1]) if node.op == "ReduceMax" else op[node.op](images, [2])
    return reshape(x, node.output.shape)


@rule("(ReduceSum | ReduceMean)(x, *_, **_)", stage="fallback")
def reduce_by_matmul(node: Node, x: Value) -> Value:
    """A sum is the product with a vector of ones."""
    require(x.dtype.kind == "f")
    for before, length, after in _reduced_runs(node):
        weights = np.full(length, 1 / length if node.op == "ReduceMean" else 1)
        x = (
            reshape(x, [before, length]) @ weights[:, None]
            if after == 1
            else weights[None] @ reshape(x, [before, length, after])
        )
    return reshape(x, node.output.shape)


@rule("ReduceMin(x, axes, **rest)", exactness="exact")
def reduce_min_by_max(x: Value, axes: Value | None, **rest: int) -> Value:
    """min(x) = -max(-x)."""
    require(x.dtype.kind == "f")
    return -op.ReduceMax(-x, axes, **rest)


@rule("ReduceProd(x, *_, **_)")
def reduce_product_by_halving(node: Node, x: Value) -> Value:
    """The product along an axis is that of its two halves, multiplied together."""
    require(x.dtype.kind == "f")
    for before, length, after in _reduced_runs(node):
        x = reshape(x, [before, length, after])
        while length > 1:
            half = length // 2
            pairs = narrow(x, 1, 0, half) * narrow(x, 1, half, 2 * half)
            x, length = (
                concat([pairs, narrow(x, 1, 2 * half, length)] if length % 2 else [pairs], 1),
                length - half,
            )
    return reshape(x, node.output.shape)


@rule("ReduceLogSumExp(x, *_, **_)")
def log_sum_exp_from_the_maximum(node: Node, x: Value) -> Value:
    """log(sum(exp(x))) = m + log(sum(exp(x - m))) with m = max(x), which overflows nowhere. Holds for finite m."""
    require(x.dtype.kind == "f")
    if not (axes := _axes(node)):
        return x
    peak = op.ReduceMax(x, axes)
    return reshape(op.Log(op.ReduceSum(op.Exp(x - peak), axes)) + peak, node.output.shape)


@rule("CumSum(x, axis, exclusive=exclusive, reverse=reverse)")
def cumulative_sum_by_doubling(x: Value, axis: int, exclusive: int, reverse: int) -> Value:
    """Adding x to itself shifted by 1, 2, 4 and so on sums ever longer stretches."""
    require(x.dtype.kind == "f")
    length = x.sizes[axis]

    def shifted(y: Value, by: int) -> Value:
        return (
            narrow(pad_axis(y, axis, 0, by), axis, by, by + length)
            if reverse
            else narrow(pad_axis(y, axis, by, 0), axis, 0, length)
        )

    x = shifted(x, 1) if exclusive else x
    for power in range((length - 1).bit_length()):
        x = x + shifted(x, 2**power)
    return x


def _position_of(is_candidate: Value, last: int = False) -> Value:
    """The first or last place along axis 1 of [before, length, after] that holds a 1, as a float."""
    length = is_candidate.sizes[1]
    require_countable(length)
    ranks: Array = (np.arange(length) + 1 if last else length - np.arange(length))[:, None]
    best = op.ReduceMax(is_candidate * ranks, [1])
    return best - 1 if last else length - best


def _is_peak(x: Value) -> Value:
    return 1 - step(op.ReduceMax(x, [1]) - x)


@rule("(ArgMax | ArgMin)(x, axis=axis, select_last_index=last, keepdims=_)")
def position_of_extreme(node: Node, x: Value, axis: int, last: int) -> Value:
    """ArgMax is the first place at which x equals its maximum. Holds if that is finite."""
    x = reshape(as_float(x), around(x.sizes, axis))
    return cast(reshape(_position_of(_is_peak(x if node.op == "ArgMax" else -x), last), node.output.shape), np.int64)


@rule("Hardmax(x, axis=axis)")
def hardmax_by_argmax(x: Value, axis: int) -> Value:
    """Hardmax is 1 at the ArgMax along the axis, and 0 elsewhere."""
    return cast(one_hot(as_float(op.ArgMax(x, axis=axis)), x.sizes[axis], axis), x.dtype)


@rule("TopK(x, k, axis=axis, largest=largest, sorted=_)")
def top_k_by_repeated_maxima(node: Node, x: Value, k: int, axis: int, largest: int) -> tuple[Value, Value]:
    """TopK takes the maximum, sinks it below all else, and repeats. Holds for finite x, and k up to 64."""
    require(0 < k <= _MAX_TOP, f"k is past the limit of {_MAX_TOP}")
    rest = reshape(as_float(x), around(x.sizes, axis))
    rest, values, places = rest if largest else -rest, [], []
    for round_number in range(k):
        values.append(op.ReduceMax(rest, [1]))
        places.append(_position_of(_is_peak(rest)))
        if round_number < k - 1:
            rest = rest + one_hot(places[-1], rest.sizes[1], 1) * -(2.0**100) * 2.0**100
    top = reshape(concat(values, 1), node.output.shape)
    return cast(top if largest else -top, x.dtype), cast(reshape(concat(places, 1), node.output.shape), np.int64)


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
