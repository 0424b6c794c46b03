"""Steps that move data about. Each builds nothing where it would change nothing."""

import math
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from rewriter import Array, Node, Value, op, require
from rewriter.authoring import Shape, Size, is_static, product, require_constant_size, slice_ranges, with_shape

from .lengths import measured, sizes_of

VIEW = "(Reshape | Flatten | Squeeze | Unsqueeze)"  # For patterns.
TO_THE_END = 2**63 - 1
_ENDLESS = 2**31 - 1  # Exporters also write this for the end.

Cut = range | slice


def reshape(x: Value, shape: Iterable[Size], *sources: Value) -> Value:
    """To a shape whose free dimensions follow from those of `x` or, where several are lost, of the sources."""
    shape = tuple(shape)
    if shape == x.known_shape:
        return x
    require(0 not in shape, "a tensor is empty")
    if x.is_constant:
        return Value.of(x.data.reshape([int(size) for size in shape]))
    spelt = spelt_shape(x, shape)
    wanted = _measured_shape(shape, x, *sources) if spelt is None else np.array(spelt, np.int64)
    return with_shape(op.Reshape(x, wanted), shape)


def as_result(x: Value, node: Node) -> Value:
    """In the shape of the node's result."""
    return reshape(x, node.output.shape, *(source for source in node.inputs if source.known_shape))


def spelt_shape(x: Value, shape: Shape) -> list[int] | None:
    """The shape as a constant, with 0 for a free dimension that stays in its place and -1 for one other."""
    kept = x.known_shape or ()
    spelt = [
        size if isinstance(size, int) else 0 if kept[axis : axis + 1] == (size,) else -1
        for axis, size in enumerate(shape)
    ]
    return spelt if spelt.count(-1) <= 1 else None


def _measured_shape(shape: Shape, *sources: Value) -> Value:
    """The shape as it is computed at run time. One dimension may be left for Reshape to work out."""
    parts = [measured(size, *sources) for size in shape]
    require(sum(part is None for part in parts) <= 1, "several dimensions are free")
    return op.Concat(*(np.array([-1], np.int64) if part is None else part for part in parts), axis=0)


def transpose(x: Value, perm: Iterable[int]) -> Value:
    perm = list(perm)
    if x.is_constant:
        return x if perm == sorted(perm) else Value.of(x.data.transpose(perm))
    return reshape(x, [x.shape[axis] for axis in perm]) if is_mere_view(x, perm) else op.Transpose(x, perm=perm)


def is_mere_view(x: Value, perm: list[int]) -> bool:
    """Whether a Transpose moves nothing, or only axes of size 1 in a fixed shape."""
    moved = [axis for axis in perm if x.shape[axis] != 1]
    return moved == sorted(moved) and (x.is_static or perm == sorted(perm))


def move_axis(x: Value, source: int, destination: int) -> Value:
    perm = [axis for axis in range(x.rank) if axis != source % x.rank]
    perm.insert(destination % x.rank, source % x.rank)
    return transpose(x, perm)


def with_length(shape: Shape, axis: int, length: Size) -> Shape:
    axis %= len(shape)
    return (*shape[:axis], length, *shape[axis + 1 :])


def around(shape: Shape, axis: int) -> tuple[Size, Size, Size]:
    """How many elements lie before an axis, along it, and after it."""
    axis %= len(shape)
    return product(shape[:axis]), shape[axis], product(shape[axis + 1 :])


def padded_shape(x: Value, rank: int) -> Shape:
    """The shape as broadcasting sees it at a higher rank."""
    return (1,) * (rank - x.rank) + x.shape


def lying_along(axis: int, rank: int, length: Size = -1) -> tuple[Any, ...]:
    """The shape in which a vector broadcasts along that axis."""
    return length, *[1] * (rank - 1 - axis % rank)


def runs(kinds: Sequence[object]) -> list[list[int]]:
    """The axes, grouped into runs of neighbours of one kind."""
    return [list(axes) for _, axes in groupby(range(len(kinds)), kinds.__getitem__)]


def narrow(x: Value, axis: int, start: int, end: int) -> Value:
    """x[start:end] along one axis, which holds all of that. On a free axis, both may count back from its end."""
    if start == 0 and end in (x.shape[axis], TO_THE_END):
        return x
    taken = op.Slice(x, [start], [TO_THE_END if start < end == 0 else end], [axis % x.rank])
    return _of_length(taken, x, axis, end - start)


def _of_length(taken: Value, x: Value, axis: int, length: Size) -> Value:
    """Inference cannot know that a free axis is long enough."""
    return taken if isinstance(x.shape[axis], int) else with_shape(taken, with_length(x.shape, axis, length))


def trim(x: Value, axis: int, front: int, back: int, step: int = 1) -> Value:
    """Without so many elements at either end of an axis, and of the rest every `step`th. Something has to be left."""
    if isinstance(length := x.shape[axis], int):
        return take_range(x, axis, range(front, length - back, step))
    if (front, back, step) == (0, 0, 1):
        return x
    taken = op.Slice(x, [front], [-back or TO_THE_END], [axis % x.rank], [step] if step > 1 else None)
    return _of_length(taken, x, axis, (length - front - back - 1) // step + 1)


def element(x: Value, axis: int, index: int) -> Value:
    """x[index] along one axis, which is dropped."""
    axis %= x.rank
    return reshape(narrow(x, axis, index, index + 1), [*x.shape[:axis], *x.shape[axis + 1 :]])


def take_range(x: Value, axis: int, taken: range) -> Value:
    if len(taken) == 1 or taken.step == 1:
        return narrow(x, axis, taken[0], taken[-1] + 1)
    end = taken[-1] + (1 if taken.step > 0 else -1)
    if (end < 0) != (taken[-1] < 0):
        end = TO_THE_END if taken.step > 0 else -TO_THE_END
    return _of_length(op.Slice(x, [taken[0]], [end], [axis % x.rank], [taken.step]), x, axis, len(taken))


def slice_cuts(x: Value, starts: Array, ends: Array, axes: Array | None, steps: Array | None) -> dict[int, Cut]:
    """What a Slice takes of each axis that it changes: the indices of a fixed one, and its bounds on a free one."""
    cuts: dict[int, Cut] = {}
    for index, axis in enumerate(range(len(starts)) if axes is None else (axes % x.rank).tolist()):
        start, end, step = int(starts[index]), int(ends[index]), 1 if steps is None else int(steps[index])
        if isinstance(x.shape[axis], int):
            cuts |= slice_ranges(x.shape, np.array([start]), np.array([end]), [axis], [step])
        elif (start, step) != (0, 1) or end < _ENDLESS:
            cuts[axis] = slice(start, TO_THE_END if end >= _ENDLESS else end, step)
    return cuts


def cut(x: Value, axis: int, taken: Cut) -> Value:
    if isinstance(taken, range):
        return take_range(x, axis, taken)
    return op.Slice(x, [taken.start], [taken.stop], [axis % x.rank], None if taken.step == 1 else [taken.step])


def cut_some(x: Value, axis: int, taken: Cut) -> Value:
    """Provably not nothing. A Reshape would read a length of 0 as that of its input."""
    part = cut(x, axis, taken)
    require(isinstance(length := part.shape[axis], int) or length.least > 0, "the slice may be empty")
    return part


def concat(parts: Sequence[Value], axis: int) -> Value:
    return parts[0] if len(parts) == 1 else op.Concat(*parts, axis=axis)


def expand(x: Value, shape: Iterable[Size], *sources: Value) -> Value:
    """Broadcast to a shape that has at least its rank. A free size that `x` lacks is measured on the sources."""
    shape = tuple(shape)
    have = padded_shape(x, len(shape))
    if have == shape:
        return reshape(x, shape)
    require(all(a in (1, b) for a, b in zip(have, shape, strict=True)), "a dimension is free")
    wanted = [b if a != b or isinstance(b, int) else 1 for a, b in zip(have, shape, strict=True)]
    if not is_static(wanted):
        alike = next((source for source in sources if source.shape == shape), None)
        return with_shape(op.Expand(x, op.Shape(alike) if alike else sizes_of(wanted, *sources)), shape)
    if x.is_constant:
        require_constant_size(math.prod(map(float, wanted)) * x.dtype.itemsize)
        return Value.of(np.broadcast_to(x.data, [*map(int, wanted)]))
    return op.Expand(x, wanted)


def pad(x: Value, before: Sequence[int], after: Sequence[int], value: object = None) -> Value:
    """With a constant, along the last axes."""
    if not any((*before, *after)):
        return x
    untouched = [0] * (x.rank - len(before))
    return op.Pad(x, [*untouched, *before, *untouched, *after], value)


def pad_axis(x: Value, axis: int, before: int, after: int, value: object = None) -> Value:
    behind = [0] * (x.rank - 1 - axis % x.rank)
    return pad(x, [before, *behind], [after, *behind], value)


def is_uniform(data: Array) -> bool:
    """Whether it has elements, and all are alike."""
    return bool(data.size and (data == data.flat[0]).all())


def at_run_time(constant: Value, anchor: Value) -> Value:
    """The constant as the output of a node, for operators that take no constant.

    It is cut from the padding of one element of `anchor`, so no value of that can spoil it.
    """
    if not constant.is_constant:
        return constant
    data, count = constant.data, constant.size
    require(count, "a tensor is empty")
    if anchor.dtype != constant.dtype:
        anchor = op.Cast(anchor, to=constant.dtype)
    if not anchor.is_static or anchor.size > 1:
        anchor = op.Slice(anchor, [0] * anchor.rank, [1] * anchor.rank)
    filler = data.flat[0] if is_uniform(data) else 0
    if anchor.is_static:
        filled = narrow(pad(reshape(anchor, [1, 1]), [0], [count], filler), 1, 1, count + 1)
    else:  # It may be empty.
        filled = narrow(pad(reshape(anchor, [1, product(anchor.shape)]), [count], [0], filler), 1, 0, count)
    return reshape(filled if is_uniform(data) else filled + data.reshape(1, count), constant.shape)


def per_channel(x: Value, parameter: Value) -> Value:
    """The parameter, shaped to broadcast along the channels of `x`."""
    return reshape(parameter, [*parameter.shape, *[1] * (x.rank - 2)])
