"""Pad, in every mode."""

import numpy as np

from rewriter import Array, Node, Value, op, require, rule

from ..shared.axes import concat, expand, move_axis, narrow, pad_axis, reshape, trim, with_length
from ..shared.numbers import selected

_MAX_MIRRORED = 64  # Elements at one end of a free axis. Each is a Slice of its own.


def _per_axis(x: Value, pads: Array, axes: Array | None = None) -> Array:
    """The padding before and after each axis, in two rows."""
    table = np.zeros((2, x.rank), np.int64)
    table[:, slice(None) if axes is None else axes] = pads.reshape(2, -1)
    return table


@rule("Pad(x, pads, *_, **_)", exactness="exact", stage="simplify")
def drop_idle_pad(x: Value, pads: Array) -> Value | None:
    """A Pad by nothing does nothing."""
    return None if pads.any() else x


@rule("Pad(x, pads, value, axes, mode=mode)", exactness="exact")
def pad_every_axis_outwards(x: Value, pads: Array, value: Value | None, axes: Array | None, mode: str) -> Value | None:
    """Negative padding is a Slice, and axes that are not listed are padded by nothing."""
    table = _per_axis(x, pads, axes)
    if axes is None and table.min() >= 0:
        return None
    for axis in np.flatnonzero(table.min(axis=0) < 0):
        front, back = np.maximum(-table[:, axis], 0).tolist()
        if isinstance(length := x.shape[axis], int):
            require(front + back <= length, "it crops more than an axis has")
            x = narrow(x, int(axis), front, length - back)
        else:
            x = trim(x, int(axis), front, back)
    return op.Pad(x, np.maximum(table, 0).ravel(), value, mode=mode) if table.max() > 0 else x


@rule("Pad(x, pads, _, mode=mode)", exactness="exact")
def pad_by_gather(x: Value, pads: Array, mode: str) -> Value:
    """Padding by reflection, by the edge or by wrapping takes elements of x again."""
    require(mode != "constant" and pads.min() >= 0)
    for axis, widths in enumerate(_per_axis(x, pads).T):
        if widths.any():
            x = op.Gather(x, np.pad(np.arange(int(x.shape[axis])), widths, mode), axis=axis)  # type: ignore[call-overload]
    return x


@rule("Pad(x, pads, value, mode='constant')", exactness="exact")
def pad_by_concat(x: Value, pads: Array, value: float = 0) -> Value:
    """Constant padding is a Concat with constants."""
    require(pads.min() >= 0)
    for axis, (before, after) in enumerate(_per_axis(x, pads).T.tolist()):
        filler = Value.of(np.array(value, x.dtype))
        ends = [[expand(filler, with_length(x.shape, axis, width), x)] if width else [] for width in (before, after)]
        x = concat([*ends[0], x, *ends[1]], axis)
    return x


@rule("Pad(x, pads, value, mode='constant')", exactness="exact")
def pad_vector(node: Node, x: Value, pads: list[int], value: Value | None) -> Value | None:
    """A vector is padded like a matrix of one row."""
    if x.rank != 1:
        return None
    return reshape(op.Pad(reshape(x, [1, *x.shape]), [0, pads[0], 0, pads[1]], value), node.output.shape)


@rule("Pad(x, pads, _, mode=mode)", exactness="exact", stage="fallback")
def pad_by_slices(x: Value, pads: Array, mode: str) -> Value:
    """Padding by reflection or by the edge joins elements near each end again, so it needs no length. Up to 64."""
    require(mode in ("edge", "reflect") and pads.min() >= 0)
    require(pads.max() <= _MAX_MIRRORED, f"it pads by more than the limit of {_MAX_MIRRORED}")
    for axis, (before, after) in enumerate(_per_axis(x, pads).T.tolist()):
        require(not isinstance(length := x.shape[axis], int) or mode == "edge" or max(before, after) < length)
        front = [0] * before if mode == "edge" else list(range(before, 0, -1))
        back = [-1] * after if mode == "edge" else list(range(-2, -2 - after, -1))
        elements = {index: narrow(x, axis, index, index + 1) for index in (*front, *back)}
        x = concat([*map(elements.__getitem__, front), x, *map(elements.__getitem__, back)], axis)
    return x


@rule("Pad(x, pads, value, mode='constant')", exactness="exact", stage="fallback")
def pad_as_image_width(x: Value, pads: Array, value: Value | None) -> Value | None:
    """Each axis can be padded on its own, as the last of at least four."""
    table = _per_axis(x, pads)
    if x.rank >= 4 and not table[:, :-2].any():
        return None
    added = list(range(4 - x.rank))
    for axis in np.flatnonzero(table.any(axis=0)).tolist():
        rows, (before, after) = move_axis(x, axis, -1), table[:, axis].tolist()
        padded = pad_axis(op.Unsqueeze(rows, added) if added else rows, -1, before, after, value)
        x = move_axis(op.Squeeze(padded, added) if added else padded, -1, axis)
    return x


@rule("Pad(x, pads, value, mode='constant')", stage="fallback")
def pad_by_zeros_and_a_frame(x: Value, pads: Array, value: float = 0) -> Value:
    """Padding by v is padding by 0, plus a frame: Pad(0 * x - v) + v. Holds for a finite v."""
    require(value != 0 and np.isfinite(value) and x.dtype.kind == "f")
    return op.Pad(x, pads) + (op.Pad(selected(lambda finite: finite * 0, x) - value, pads) + value)
