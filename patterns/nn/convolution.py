"""Conv, ConvTranspose and Col2Im."""

import itertools
from collections.abc import Sequence

import numpy as np

from rewriter import Array, Node, Value, op, rebuild, require, rule
from rewriter.authoring import has_oversized_window, padding, product, require_constant_size, spans

from ..shared.axes import concat, pad, pad_axis, per_channel, reshape, take_range, trim, with_length

_MAX_TAPS = 256  # Unfolding copies the input once for each element of the kernel.


@rule("Conv(x, *_, auto_pad='NOTSET', **_)", exactness="exact")
def pad_before_conv(node: Node, x: Value) -> Sequence[Value] | None:
    """A Conv's padding, or what is uneven in it, is a Pad before it."""
    before, after = padding(node)
    shared = list(map(min, before, after)) if before != after else [0] * len(before)
    if not any(before + after):
        return None
    return rebuild(node, pad(x, *(np.subtract(side, shared).tolist() for side in (before, after))), pads=shared * 2)


@rule("(Conv | ConvTranspose)(x, weights, bias, **_)")
def add_bias_after(node: Node, x: Value, weights: Value, bias: Value) -> Value | None:
    """A bias is added to each channel of the result."""
    return None if bias.is_constant else rebuild(node, x, weights, None)[0] + per_channel(x, bias)


@rule("(Conv | ConvTranspose)(x, weights, *_, dilations=dilations, **_)")
def dilate_kernel(node: Node, x: Value, weights: Array, dilations: list[int]) -> Sequence[Value] | None:
    """A dilated kernel is a larger one with zeros between its weights. Holds for finite x."""
    if set(dilations) == {1}:
        return None
    require_constant_size(weights.itemsize * np.prod([*weights.shape[:2], *spans(node)], dtype=float))
    spread = np.zeros((*weights.shape[:2], *spans(node)), weights.dtype)
    spread[tuple(slice(None, None, step) for step in (1, 1, *dilations))] = weights
    return rebuild(node, x, spread, dilations=[1] * len(dilations), kernel_shape=spans(node))


@rule("ConvTranspose(x, weights, bias, auto_pad='NOTSET', output_shape=None, **_)")
def crop_after_conv_transpose(node: Node, x: Value, weights: Value, bias: Value | None) -> Value | None:
    """A ConvTranspose's `pads` crop its result, and its `output_padding` adds places that only the bias reaches."""
    before, after = padding(node)
    ends = np.subtract(node["output_padding"], after).tolist()
    if not any(before + after + ends):
        return None
    none, grows = [0] * len(before), max(ends) > 0
    result = rebuild(node, x, weights, None if grows else bias, pads=none * 2, output_padding=none)[0]
    result = op.Pad(result, [0, 0, *(-width for width in before), 0, 0, *ends])
    return result + per_channel(x, bias) if bias and grows else result


@rule("ConvTranspose(x, weights, bias, auto_pad='NOTSET', output_shape=None, group=groups, **_)", stage="fallback")
def conv_transpose_by_conv(node: Node, x: Value, weights: Value, bias: Value | None, groups: int) -> Value:
    """ConvTranspose is a Conv by the mirrored kernel, of x with zeros between its elements."""
    axes = range(2, x.rank)
    for axis, stride in zip(axes, node["strides"], strict=True):
        spread = pad_axis(reshape(x, [*x.shape[: axis + 1], 1, product(x.shape[axis + 1 :])]), axis + 1, 0, stride - 1)
        x = reshape(spread, with_length(x.shape, axis, x.shape[axis] * stride), x)
        weights = take_range(weights, axis, range(weights.sizes[axis])[::-1])
    channels, width, *kernel = weights.sizes
    grouped = op.Transpose(reshape(weights, [groups, channels // groups, width, product(kernel)]), perm=[0, 2, 1, 3])
    before, after = padding(node)
    ends = np.subtract(spans(node), after) + node["output_padding"] - node["strides"]
    x = op.Pad(x, [0, 0, *(np.subtract(spans(node), before) - 1), 0, 0, *ends])
    return op.Conv(
        x,
        reshape(grouped, [groups * width, channels // groups, *kernel]),
        bias,
        group=groups,
        dilations=node["dilations"],
    )


@rule("Conv(x, weights, bias, auto_pad='NOTSET', group=groups, **_)", stage="fallback")
def conv_by_matmul(node: Node, x: Value, weights: Value, bias: Value | None, groups: int) -> Value:
    """Conv multiplies the weights by the input's patches, which are its shifted slices. Up to 256 taps."""
    (batch, channels, *_), (filters, *_), places = x.shape, weights.shape, node.output.shape[2:]
    kernel = [*map(int, weights.shape[2:])]
    require(np.prod(kernel) <= _MAX_TAPS, f"its kernel has more than the limit of {_MAX_TAPS} elements")
    require(not has_oversized_window(node), "its kernel is longer than its padded input")
    x, patches = pad(x, *padding(node)), []
    for tap in itertools.product(*map(range, kernel)):
        patch = x
        for axis, (index, dilation, stride) in enumerate(zip(tap, node["dilations"], node["strides"], strict=True)):
            patch = trim(patch, 2 + axis, index * dilation, (kernel[axis] - 1 - index) * dilation, stride)
        patches.append(reshape(patch, [batch, channels, product(places)]))
    depth = weights.shape[1] * len(patches)
    columns = reshape(concat(patches, 2), [batch, groups, depth, product(places)])
    result = reshape(reshape(weights, [groups, filters // groups, depth]) @ columns, node.output.shape, patch)
    return result + per_channel(x, bias) if bias else result


@rule("Col2Im(x, image, block, dilations=dilations, pads=pads, strides=strides)")
def col2im_by_conv_transpose(
    node: Node,
    x: Value,
    image: list[int],
    block: list[int],
    dilations: list[int] | None,
    pads: list[int] | None,
    strides: list[int] | None,
) -> Value:
    """Col2Im adds each column's block into the image, as a ConvTranspose with one-hot weights does."""
    ones, taps, channels = [1] * len(image), int(np.prod(block)), int(node.output.shape[1])
    require(taps <= _MAX_TAPS, f"its block has more than the limit of {_MAX_TAPS} elements")
    pads, strides = pads or [0] * 2 * len(image), strides or ones
    reach = np.multiply(np.subtract(block, 1), dilations or ones) + 1
    room = np.reshape(pads, (2, -1)).sum(axis=0) + image - reach
    weights = np.tile(np.eye(taps), (channels, 1)).reshape(-1, 1, *block)
    blocks = reshape(x, [*x.shape[:2], *(room // strides + 1).tolist()])
    return op.ConvTranspose(
        blocks, weights, group=channels, dilations=dilations, pads=pads, strides=strides, output_padding=room % strides
    )
