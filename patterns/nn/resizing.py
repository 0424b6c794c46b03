"""Resize, in every mode."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import reduce

import numpy as np

from rewriter import Array, Node, Value, op, rebuild, require, rule
from rewriter.authoring import Size, placeholder, provably_different, resize_factors, resize_rows, sampled_positions

from ..shared.axes import around, expand, lying_along, reshape, with_length
from ..shared.lengths import at_least, sizes_of
from ..shared.numbers import selected
from ..shared.weighted_sums import weighted_sums

_CUBIC_TAPS = 4
_MAX_GATHERS = 16  # Along one axis. Antialiasing draws on more neighbours the more it shrinks.
_HALF_PIXEL = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel")  # Alike, for whole scales above 1.


def _ratio(size: Size, length: Size) -> float:
    return size / length if isinstance(length, int) else float(int(size // length))


def _with_fixed_sizes(node: Node, axis: int) -> Node:
    """A stand-in to probe one axis with, which has to be fixed. The others make no difference to that."""
    twin, x = copy(node), node.inputs[0]
    require(isinstance(x.shape[axis] + node.output.shape[axis], int), "it resizes a free axis")
    source, twin.output = (placeholder(map(at_least, v.shape), v.dtype) for v in (x, node.output))
    twin.inputs = [source, *node.inputs[1:]]
    return twin


def _scales(node: Node) -> list[float] | None:
    """A scale for every axis, if those give the very sizes that the node does."""
    x, factors = node.inputs[0], resize_factors(node)
    scales = [factors.get(axis, 1.0) or _ratio(node.output.shape[axis], x.shape[axis]) for axis in range(x.rank)]
    is_exact = all(
        scale.is_integer() or (factors[axis] is not None and not node["sizes"]) for axis, scale in enumerate(scales)
    )
    return scales if is_exact else None


def _is_repetition(node: Node) -> bool:
    """Whether each element is just repeated a whole number of times along each axis."""
    method, rounding = node["coordinate_transformation_mode"], node["nearest_mode"]
    scales = _scales(node) if node["mode"] == "nearest" and method != "tf_crop_and_resize" else None
    if scales is None or not all(scale.is_integer() for scale in scales):
        return False
    if method in _HALF_PIXEL and rounding.startswith("round"):  # No output lies half a pixel from its source.
        return True
    floors = method in ("asymmetric", "tf_half_pixel_for_nn") and rounding in ("floor", "legacy")

    def repeats(axis: int) -> bool:
        if not isinstance(length := node.output.shape[axis], int):
            return floors or (method, rounding, scales[axis]) == ("asymmetric", "round_prefer_floor", 2)
        return np.array_equal(sampled_positions(_with_fixed_sizes(node, axis), axis), np.arange(length) // scales[axis])

    return all(map(repeats, resize_factors(node)))


@rule("Resize(x, *_, **_)", exactness="exact", stage="simplify")
def drop_idle_resize(node: Node, x: Value) -> Value | None:
    """A Resize by 1 along every axis does nothing."""
    return None if resize_factors(node) else x


@rule("Resize(x, *_, **_)", exactness="exact")
def resize_by_plain_scales(node: Node, x: Value) -> Value | None:
    """Whatever its rounding is called, a Resize that repeats each element is the asymmetric one that floors."""
    if not _is_repetition(node):
        return None
    return op.Resize(
        x, None, _scales(node), mode="nearest", coordinate_transformation_mode="asymmetric", nearest_mode="floor"
    )


@rule("Resize(x, *_, mode='linear', antialias=antialias, coordinate_transformation_mode=method, **_)")
def resize_linear_in_plain_form(node: Node, x: Value, antialias: int, method: str) -> Sequence[Value] | None:
    """half_pixel is pytorch_half_pixel if no result has length 1, and `antialias` does nothing when enlarging."""
    require(x.dtype.kind == "f")
    factors = resize_factors(node)
    if method == "half_pixel" and all(provably_different(node.output.shape[axis], 1) for axis in factors):
        method = "pytorch_half_pixel"
    require(method != "tf_crop_and_resize" and node["keep_aspect_ratio_policy"] == "stretch")
    require(not antialias or all(node.output.shape[axis] > x.shape[axis] for axis in factors))
    operands = (_scales(node), None) if node["sizes"] is None else (None, sizes_of(node.output.shape, x))
    return rebuild(
        node, x, None, *operands, axes=None, antialias=0, exclude_outside=0, coordinate_transformation_mode=method
    )


@rule("Resize(x, *_, **_)")
def resize_axis_by_axis(node: Node, x: Value) -> Value | None:
    """Each axis can be resized on its own, as the height of a stack of images."""
    factors = resize_factors(node)
    if (x.rank == 4 and set(factors) <= {2, 3}) or node["coordinate_transformation_mode"] == "tf_crop_and_resize":
        return None
    require(node["keep_aspect_ratio_policy"] == "stretch" and (x.dtype.kind == "f" or node["mode"] == "nearest"))
    for axis, factor in factors.items():
        before, length, after = around(x.shape, axis)
        shape = with_length(x.shape, axis, node.output.shape[axis])
        require(provably_different(length, shape[axis]))
        operands = ([1, 1, factor, 1], None) if factor else (None, sizes_of([1, before, shape[axis], after], x))
        x = reshape(rebuild(node, reshape(x, [1, before, length, after]), None, *operands, axes=None)[0], shape, x)
    return x


@rule("Resize(x, *_, **_)", exactness="exact")
def resize_by_expand(node: Node, x: Value) -> Value | None:
    """Repeating each element is broadcasting a new axis after its own."""
    if not _is_repetition(node):
        return None
    for axis in reversed(resize_factors(node)):
        before, length, after = around(x.shape, axis)
        shape = with_length(x.shape, axis, node.output.shape[axis])
        rows = reshape(x, [before * length, 1, after])
        x = reshape(expand(rows, [before * length, shape[axis] // length, after]), shape, x)
    return x


@rule("Resize(x, *_, **_)", stage="fallback")
def repeat_by_conv_transpose(node: Node, x: Value) -> Value:
    """Repeating each pixel is a depthwise ConvTranspose with weights of 1."""
    require(x.rank == 4 and x.dtype == np.float32 and _is_repetition(node) and set(resize_factors(node)) <= {2, 3})
    channels, strides = int(x.shape[1]), [int(scale) for scale in (_scales(node) or [])[2:]]
    ones = np.ones((channels, 1, *strides))
    return selected(lambda finite: op.ConvTranspose(finite, ones, strides=strides, group=channels), x)


def _taps(node: Node, axis: int) -> tuple[Array, Array]:
    """Which inputs make each output, and by what weights.

    An output draws on one short stretch. So resizing a comb, whose teeth lie further apart than that
    stretch is long, shows the weight of the one tooth inside it.
    """
    size, length = node.inputs[0].sizes[axis], node.output.sizes[axis]
    period = min(size, _CUBIC_TAPS * (-(-size // length) + 1 if node["antialias"] else 1) + 4)
    combs = np.arange(size) % period == np.arange(period)[:, None]
    weights = resize_rows(node, axis, combs, extrapolation_value=0.0).T
    centres = resize_rows(node, axis, np.arange(size)[None], mode="linear", antialias=0, extrapolation_value=0.0)[0]
    first = np.clip(np.rint(centres).astype(int) - period // 2, 0, size - period)[:, None]
    indices = first + (np.arange(period) - first) % period
    strongest = np.take_along_axis(indices, np.abs(weights).argmax(axis=1)[:, None], axis=1)
    return np.where(weights == 0, strongest, indices), weights


def _resampled(node: Node, combine: Callable[[Value, int, Array, Array], Value]) -> Value:
    """The Resize, given a way to make weighted sums along one axis."""
    x, outside, method = node.inputs[0], node["extrapolation_value"], node["coordinate_transformation_mode"]
    require(method != "tf_half_pixel_for_nn" or node["mode"] == "nearest")
    require(method != "tf_crop_and_resize" or not node["antialias"], "it both crops and antialiases")
    inside = np.ones([1] * x.rank, bool)
    for axis in resize_factors(node):
        indices, weights = _taps(_with_fixed_sizes(node, axis), axis)
        x = combine(x, axis, indices, weights)
        inside = inside & weights.any(axis=1).reshape(lying_along(axis, x.rank))
    return x if inside.all() or outside == 0 else x + np.where(inside, 0, outside)


@rule("Resize(*_, **_)", stage="fallback")
def resize_by_weights(node: Node) -> Value:
    """In every mode, Resize is a constant weighted sum of neighbours along each axis. Holds for finite x."""
    return _resampled(node, weighted_sums)


def _gathered_sums(x: Value, axis: int, indices: Array, weights: Array) -> Value:
    count = max(int(np.count_nonzero(weights, axis=1).max()), 1)
    require(count <= _MAX_GATHERS, f"it draws on more than the limit of {_MAX_GATHERS} neighbours")
    strongest = np.argsort(-np.abs(weights), axis=1, kind="stable")[:, :count]
    indices, weights = (np.take_along_axis(table, strongest, axis=1).T for table in (indices, weights))
    if count == 1 and (weights == 1).all():
        return op.Gather(x, indices[0], axis=axis)
    require(x.dtype.kind == "f")
    factors = weights.reshape(count, *lying_along(axis, x.rank))
    terms: list[Value] = [op.Gather(x, row, axis=axis) * factor for row, factor in zip(indices, factors, strict=True)]
    return reduce(op.Add, terms)


@rule("Resize(*_, **_)", stage="fallback")
def resize_by_gathers(node: Node) -> Value:
    """In every mode, Resize weighs and adds a few constant Gathers along each axis. Holds for finite x."""
    return _resampled(node, _gathered_sums)


@rule("Resize(x, *_, mode='linear', coordinate_transformation_mode=method, **_)", stage="fallback")
def resize_by_conv_transpose(node: Node, x: Value, method: str) -> Value:
    """Enlarging linearly by whole scales is a ConvTranspose with a tent, of x padded by its edge. For finite x."""
    require(x.dtype.kind == "f" and x.rank in (3, 4) and (method in _HALF_PIXEL or method == "asymmetric"))
    scales = _scales(node) or []
    require(scales[:2] == [1, 1] and all(scale.is_integer() for scale in scales))
    strides, shift = [int(scale) for scale in scales[2:]], 0 if method == "asymmetric" else 0.5
    tents = [np.maximum(1 - np.abs((np.arange(-n, 2 * n) + shift) / n - shift), 0) if n > 1 else [1] for n in strides]
    kernel, channels = np.asarray(reduce(np.multiply.outer, tents)), int(x.shape[1])
    return op.ConvTranspose(
        op.Pad(x, [int(scale > 1) for scale in scales] * 2, mode="edge"),
        np.tile(kernel, (channels, 1, *[1] * kernel.ndim)),
        strides=strides,
        pads=[2 * n if n > 1 else 0 for n in strides] * 2,
        group=channels,
    )
