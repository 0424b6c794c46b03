"""Slices, selections, shuffles and sums of an image as convolutions, which is what an NPU is built for."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rewriter import Array, Node, Value, op, require, rule
from rewriter.authoring import may_be_infinite, product

from ..shared.axes import TO_THE_END, Cut, as_result, reshape, slice_cuts
from ..shared.indices import flat_indices
from ..shared.numbers import is_finite, require_slack, selected

_MAX_CHANNELS = 1024  # Each result meets every channel, so the work grows with their square.
_MAX_KERNEL = 16


def _channels_of(x: Value) -> int:
    require(x.rank == 4 and x.dtype == np.float32 and 0 not in x.shape)
    return int(x.shape[1])


def _mixable(channels: int) -> int:
    require(channels <= _MAX_CHANNELS, f"it has more than the limit of {_MAX_CHANNELS:,} channels")
    return channels


def _identity(channels: int) -> Array:
    return np.eye(_mixable(channels), dtype=np.float32)


def _mixed(x: Value, rows: Array) -> Value:
    """One channel for each row: the sum of the channels of x, each times its entry there."""
    require(len(rows))
    return op.Conv(x, rows[..., None, None])


def _shifted(x: Value, kernel: Sequence[int], tap: Sequence[int], **window: Any) -> Value:
    """One place of each window, channel by channel."""
    require(max(kernel) <= _MAX_KERNEL, f"it takes a kernel past the limit of {_MAX_KERNEL}")
    weights = np.zeros((channels := _channels_of(x), 1, *kernel))
    weights[:, :, tap[0], tap[1]] = 1
    return op.Conv(x, weights, group=channels, **window)


@rule("Slice(x, starts, ends, axes, steps)", stage="fallback")
def slice_image_by_convolution(x: Value, starts: Array, ends: Array, axes: Array | None, steps: Array | None) -> Value:
    """A one-hot 1x1 Conv takes some channels of an image, and a one-hot depthwise Conv every nth row and column."""
    channels, ranges = _channels_of(x), slice_cuts(x, starts, ends, axes, steps)
    require(ranges and 0 not in ranges and all(ranges.values()))

    def cut(x: Value) -> Value:
        x = _mixed(x, _identity(channels)[ranges[1]]) if 1 in ranges else x
        if ranges.keys() == {1}:
            return x
        kernel, tap, strides = zip(*(_window_for(ranges.get(axis), x, axis) for axis in (2, 3)), strict=True)
        return _shifted(x, kernel, tap, strides=strides)

    return selected(cut, x)


def _window_for(taken: Cut | None, x: Value, axis: int) -> tuple[int, int, int]:
    """The shortest kernel that has the first element in it and fits just so often, that element, and the stride."""
    if taken is None:
        return 1, 0, 1
    if isinstance(taken, slice):
        is_trim = taken.start >= 0 and taken.step > 0 and (taken.stop < 0 or taken.stop == TO_THE_END)
        require(is_trim, "it takes a fixed part of a free axis")
        require(x.shape[axis] >= (kernel := taken.start + max(-taken.stop, 0) + 1), "the slice may be empty")
        return kernel, taken.start, taken.step
    stride = taken.step if len(taken) > 1 else 1
    require(stride > 0)
    return max(taken[0], int(x.shape[axis]) - len(taken) * stride) + 1, taken[0], stride


@rule("Gather(x, indices, axis=axis)", stage="fallback")
def gather_channels_by_convolution(node: Node, x: Value, indices: Array, axis: int) -> Value:
    """A one-hot 1x1 Conv takes the channels of an image in any order."""
    rows = _identity(_channels_of(x))
    require(axis % x.rank == 1)
    return reshape(selected(lambda finite: _mixed(finite, rows[flat_indices(x, indices, 1)]), x), node.output.shape)


@rule("Transpose(x, perm=perm)", stage="fallback")
def shuffle_by_convolution(node: Node, x: Value, perm: list[int]) -> Value:
    """A Transpose that leaves the last axes in place shuffles channels, as a one-hot 1x1 Conv does."""
    moved = [axis for axis, source in enumerate(perm) if axis != source]
    require(moved and moved[-1] < x.rank - 1)
    first, end = moved[0], moved[-1] + 1
    image = [product(x.shape[:first]), product(x.shape[first:end]), product(x.shape[end:-1]), x.shape[-1]]
    rows, sizes = _identity(_channels_of(channels := reshape(x, image))), [*map(int, x.shape[first:end])]
    order = np.arange(len(rows)).reshape(sizes).transpose(np.subtract(perm[first:end], first)).ravel()
    return as_result(selected(lambda finite: _mixed(finite, rows[order]), channels), node)


@rule("Pad(x, pads, value, mode='constant')", stage="fallback")
def pad_image_by_convolution(x: Value, pads: Array, value: float = 0) -> Value:
    """Rows of zero weights add channels of zeros, and a one-hot Conv whose windows overhang adds such a border."""
    channels, (before, after) = _channels_of(x), pads.reshape(2, -1)
    require(value == 0 and pads.min() >= 0 and pads.any() and not before[0] + after[0])

    def padded(x: Value) -> Value:
        if (growth := (before + after)[2:]).any():
            x = _shifted(x, (growth + 1).tolist(), after[2:].tolist(), pads=growth.tolist() * 2)
        return _mixed(x, np.pad(_identity(channels), [(before[1], after[1]), (0, 0)])) if before[1] + after[1] else x

    return selected(padded, x)


@rule("(ReduceSum | ReduceMean)(x, axes, keepdims=_)", stage="fallback")
def reduce_channels_by_convolution(node: Node, x: Value, axes: list[int]) -> Value:
    """The sum of an image's channels is a 1x1 Conv with weights of 1."""
    channels = _mixable(_channels_of(x))
    require(axes in ([1], [-3]) and is_finite(x))
    require_slack(node)
    return reshape(_mixed(x, np.full((1, channels), 1 / channels if node.op == "ReduceMean" else 1)), node.output.shape)


@rule("CumSum(x, axis, exclusive=exclusive, reverse=reverse)", stage="fallback")
def accumulate_channels_by_convolution(node: Node, x: Value, axis: int, exclusive: int, reverse: int) -> Value:
    """The running sum of an image's channels is a 1x1 Conv with a triangle of ones. Holds for finite x."""
    triangle = np.tri(_mixable(_channels_of(x)), k=-exclusive)
    require(axis % x.rank == 1 and not may_be_infinite(x))
    require_slack(node)
    return _mixed(x, triangle.T if reverse else triangle)
