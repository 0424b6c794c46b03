"""Slice, Split and Concat."""

from functools import reduce
from itertools import accumulate

import numpy as np

from rewriter import Array, Node, Value, op, require, rule
from rewriter.authoring import Size, product, slice_ranges

from ..shared.axes import (
    TO_THE_END,
    around,
    at_run_time,
    concat,
    cut,
    narrow,
    pad_axis,
    reshape,
    slice_cuts,
    take_range,
    with_length,
)
from ..shared.lengths import length_of, number, sizes_of
from ..shared.numbers import selected

_MAX_REVERSED_PARTS = _MAX_ADDED_PARTS = 8
_FURTHEST = 2**31 - 1  # Many backends hold indices in int32.


@rule("Slice(x, starts, ends, axes, steps)", exactness="exact", stage="simplify")
def drop_idle_slice(x: Value, starts: Array, ends: Array, axes: Array | None, steps: Array | None) -> Value | None:
    """A Slice that takes everything, in order, does nothing."""
    return None if slice_ranges(x.shape, starts, ends, axes, steps) else x


@rule("Slice(x, starts, ends, axes, steps)", exactness="exact")
def slice_in_unit_steps(x: Value, starts: Array, ends: Array, axes: Array | None, steps: Array | None) -> Value:
    """Any Slice is made of Slices with step 1, whose bounds lie inside the tensor and count from the front."""
    cuts = slice_cuts(x, starts, ends, axes, steps)
    require(all(cuts.values()), "the slice is empty")
    ranges = {axis: taken for axis, taken in cuts.items() if isinstance(taken, range)}
    for axis in sorted(cuts.keys() - ranges.keys()):
        require(ranges and cuts[axis].step == 1, "only a fixed axis tells where its bounds lie")
        x = cut(x, axis, cuts[axis])
    if x.rank == 1 and ranges:
        return reshape(take_range(reshape(x, [1, *x.shape]), 1, ranges[0]), [len(ranges[0])])
    if plain := [axis for axis, taken in ranges.items() if taken.step == 1 or len(taken) == 1]:
        spanned = range(min(plain), max(plain) + 1)
        bounds = [
            (ranges[axis][0], ranges[axis][-1] + 1) if axis in plain else (0, _end_of(x.shape[axis]))
            for axis in spanned
        ]
        x = op.Slice(x, *zip(*bounds, strict=True), list(spanned))
    for axis, taken in ranges.items():
        if axis not in plain:
            x = _strided(x, axis, taken) if taken.step > 0 else _reversed(_strided(x, axis, taken[::-1]), axis)
    return x


@rule("Slice(x, starts, ends, None, steps)", exactness="exact")
def slice_with_axes(x: Value, starts: Value, ends: Value, steps: Value | None) -> Value:
    """A Slice that names no axes slices the first ones."""
    return op.Slice(x, starts, ends, np.arange(starts.size), steps)


@rule("Slice(x, starts, ends, axes, steps)", exactness="exact", stage="fallback")
def strided_slice_by_gather(x: Value, starts: Array, ends: Array, axes: Array | None, steps: Array) -> Value:
    """A Slice with a step is a Gather of the indices that it takes."""
    require((steps != 1).any())
    for axis, taken in slice_cuts(x, starts, ends, axes, steps).items():
        require(taken, "the slice is empty")
        if taken.step == 1:
            x = cut(x, axis, taken)
        else:
            x = op.Gather(x, np.array(taken) if isinstance(taken, range) else _indices(x, axis, taken), axis=axis)
    return x


def _indices(x: Value, axis: int, taken: slice) -> Value:
    """Those that a Slice takes of a free axis, with its bounds clamped as ONNX Runtime does."""
    length, is_falling = length_of(x, axis), taken.step < 0

    def clamped(bound: int, low: int) -> Value:
        if bound >= 0:
            return op.Min(length - 1 if is_falling else length, min(bound, _FURTHEST))
        return op.Max(length + max(bound, -_FURTHEST), low)

    end = number(-1) if is_falling and taken.stop == TO_THE_END else clamped(taken.stop, -int(is_falling))
    return op.Range(clamped(taken.start, 0), end, taken.step)


def _end_of(length: Size) -> int:
    return length if isinstance(length, int) else TO_THE_END


def _strided(x: Value, axis: int, taken: range) -> Value:
    """Cut into rows as long as the step, the wanted elements form one column."""
    length, count, step = x.shape[axis], len(taken), taken.step
    if step == 1 or count == 1:
        return narrow(x, axis, taken[0], taken[-1] + 1)
    if count * step > length:  # The last row is incomplete wherever the rows begin.
        return concat([_strided(x, axis, taken[:-1]), narrow(x, axis, taken[-1], taken[-1] + 1)], axis)
    first = min(taken[0], int(length) - count * step)
    inner = int(product(x.shape[axis + 1 :])) if x.is_static else 1
    row = [step * inner] if x.is_static else [step, *x.shape[axis + 1 :]]
    rows = reshape(narrow(x, axis, first, first + count * step), [*x.shape[:axis], count, *row])
    column = narrow(rows, axis + 1, (taken[0] - first) * inner, (taken[0] - first + 1) * inner)
    return reshape(column, with_length(x.shape, axis, count))


def _reversed(x: Value, axis: int) -> Value:
    """Reversing is reversing the order of a few equal parts, and each part. So it takes log(length) rounds."""
    shape, length = x.shape, int(x.shape[axis])
    if length == 1:
        return x
    parts = next((count for count in range(_MAX_REVERSED_PARTS, 1, -1) if length % count == 0), None)
    if parts is None:
        return concat([narrow(x, axis, length - 1, length), _reversed(narrow(x, axis, 0, length - 1), axis)], axis)
    size = length // parts
    x = concat([narrow(x, axis, start, start + size) for start in range(length - size, -1, -size)], axis)
    if size == 1:
        return x
    before, _, after = around(shape, axis)
    return reshape(_reversed(reshape(x, [before * parts, size, after]), 1), shape, x)


@rule("Slice(x, starts, ends, axes, steps)", stage="fallback")
def slice_by_convolution(x: Value, starts: Array, ends: Array, axes: Array | None, steps: Array | None) -> Value:
    """Padded and cut into blocks as long as the slice, x has the slice as the block that a one-hot Conv picks."""
    ranges = slice_ranges(x.shape, starts, ends, axes, steps)
    require(x.dtype.kind == "f" and all(taken and (taken.step == 1 or len(taken) == 1) for taken in ranges.values()))
    return selected(lambda finite: _picked_blocks(finite, ranges), x)


def _picked_blocks(x: Value, ranges: dict[int, range]) -> Value:
    for axis, taken in ranges.items():
        (before, _, after), length, count = around(x.shape, axis), int(x.shape[axis]), len(taken)
        front = -taken[0] % count
        blocks = -(-(front + length) // count)
        padded = pad_axis(reshape(x, [1, before, length, after]), 2, front, blocks * count - front - length)
        one_hot = (np.arange(blocks) == (front + taken[0]) // count).reshape(1, blocks, 1, 1)
        picked = op.Conv(reshape(padded, [before, blocks, count, after]), one_hot)
        x = reshape(picked, with_length(x.shape, axis, count), x)
    return x


@rule("Split(x, _, axis=axis, num_outputs=_)", exactness="exact")
def split_to_slices(node: Node, x: Value, axis: int) -> list[Value | None]:
    """Each part of a Split is a Slice."""
    if not (node["split"] or isinstance(x.shape[axis], int)):
        size = (sizes_of([x.shape[axis]], x) + (len(node.outputs) - 1)) / len(node.outputs)
        return [op.Slice(x, size * i if i else [0], size * (i + 1), [axis % x.rank]) for i in range(len(node.outputs))]
    ends = list(accumulate(int(part.shape[axis]) for part in node.outputs))
    bounds = zip([0, *ends], ends, strict=False)
    return [narrow(x, axis, start, end) if node.needs(index) else None for index, (start, end) in enumerate(bounds)]


@rule("Concat(*parts, axis=axis)", exactness="exact", stage="simplify")
def drop_empty_parts(axis: int, *parts: Value) -> Value | None:
    """An empty part adds nothing to a Concat, and a Concat of one part is that part."""
    kept = [part for part in parts if part.known_shape is None or part.shape[axis] != 0]
    return concat(kept, axis) if kept and (len(kept) == 1 or len(kept) < len(parts)) else None


@rule("Concat(*parts, axis=axis)", exactness="exact")
def concat_run_time_parts(axis: int, *parts: Value) -> Value | None:
    """A constant part of a Concat equals itself computed at run time."""
    live = [part for part in parts if not part.is_constant]
    require(
        live and len(live) < len(parts) and all(0 not in part.shape for part in parts) and live[0].dtype.kind == "f"
    )
    return op.Concat(*(at_run_time(part, live[0]) for part in parts), axis=axis)


@rule("Concat(*parts, axis=axis)", stage="fallback")
def concat_by_adding(node: Node, axis: int, *parts: Value) -> Value:
    """Padded with zeros to the whole length, the parts of a Concat add up to it. Up to 8 of them."""
    require(node.output.dtype.kind == "f" and 1 < len(parts) <= _MAX_ADDED_PARTS)
    ends = list(accumulate(int(part.shape[axis]) for part in parts))
    bounds = zip(parts, [0, *ends], ends, strict=False)
    return reduce(op.Add, (pad_axis(part, axis, start, ends[-1] - end) for part, start, end in bounds))


@rule("Concat(*parts, axis=axis)", exactness="exact")
def concat_as_matrices(node: Node, axis: int, *parts: Value) -> Value | None:
    """At any rank, a Concat joins rows: the axes before `axis` count them, and the others lie along them."""
    if node.output.rank in (2, 3, 4):
        return None
    rows = [reshape(part, [product(part.shape[:axis]), product(part.shape[axis:])]) for part in parts]
    return reshape(concat(rows, 1), node.output.shape)
