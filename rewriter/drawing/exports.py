"""What exporters write besides the usual blocks: shape arithmetic, recurrent layers, look-ups and assignments."""

from __future__ import annotations

from functools import partial
from random import Random
from typing import Any

import numpy as np
from onnx import TensorProto, numpy_helper

from .blocks import BLOCKS, activation, block_network, tokens_of, trained
from .net import TO_THE_END, Case, Net, Tensor, Unfit, fan_in_scale


def _size(net: Net, x: Tensor, axis: int) -> Any:
    """As a vector of one element."""
    shape, form = net.add("Shape", x), net.between(0, 3)
    if form == 0:
        narrow = net.add("Cast", shape, to=TensorProto.INT32) if net.chance(0.3) else shape
        return net.add("Cast", net.add("Slice", narrow, starts=[axis], ends=[axis + 1], axes=[0]), to=TensorProto.INT64)
    if form == 1:
        return net.add("Gather", shape, net.constant([net.signed(axis, x.ndim)]), axis=0)
    scalar = net.add("Gather", shape, net.constant(net.signed(axis, x.ndim)), axis=net.maybe(0))
    if net.chance(0.3):
        scalar = net.add("Div", net.add("Mul", scalar, net.constant(6)), net.constant(6))
    return net.add("Unsqueeze", scalar, axes=[0])


def _sizes(net: Net, *parts: Tensor | int) -> Any:
    return net.add(
        "Concat", *(net.constant([x]) if isinstance(x, int) else x for x in parts), axis=net.choice(0, 0, -1)
    )


def computed_view(net: Net, x: Tensor) -> Any:
    size = partial(_size, net, x)
    area = net.add("Mul", size(2), size(3)) if net.chance() else -1
    rows = activation(net, net.add("Reshape", x, _sizes(net, size(0), size(1), area)))
    return net.add("Reshape", rows, net.add("Shape", x) if net.chance() else _sizes(net, size(0), -1, size(2), size(3)))


def computed_halves(net: Net, x: Tensor) -> Any:
    if x.shape[1] % 2:
        raise Unfit
    half = net.add("Div", net.add("Add", _size(net, x, 1), net.constant([1])), net.constant([2]))
    first = net.add("Slice", x, starts=[0], ends=half, axes=[1])
    second = net.add("Slice", x, starts=half, ends=net.add("Mul", half, net.constant([2])), axes=[1])
    return net.add("Mul", first, net.add("Sigmoid", second))


def computed_resize(net: Net, x: Tensor) -> Any:
    kept = net.add("Slice", net.add("Shape", x), starts=[0], ends=[2], axes=[0])
    doubled = (net.add("Mul", _size(net, x, axis), net.constant([2])) for axis in (2, 3))
    image = _sizes(net, *(doubled if net.chance() else (_size(net, x, 3), _size(net, x, 2))))
    sizes = _sizes(net, kept, net.add("Cast", image, to=TensorProto.INT64))
    unused = np.zeros(0, np.float32) if net.opset < 13 else None
    method = net.choice("half_pixel", "align_corners")
    return net.add(
        "Resize", x, roi=unused, scales=unused, sizes=sizes, mode="linear", coordinate_transformation_mode=method
    )


def computed_border(net: Net, x: Tensor) -> Any:
    """PyTorch lists the widths from the last axis on, and reorders them in the graph."""
    zeros = net.add("ConstantOfShape", net.constant([4]), value=numpy_helper.from_array(np.zeros(1, np.int64)))
    listed = net.add("Concat", net.constant([net.between(0, 2) for _ in range(4)]), zeros, axis=0)
    pairs = net.add(
        "Slice", net.add("Reshape", listed, shape=[-1, 2]), starts=[-1], ends=[-TO_THE_END], axes=[0], steps=[-1]
    )
    pads = net.add("Reshape", net.add("Transpose", pairs, perm=[1, 0]), shape=[-1])
    return net.add("Pad", x, pads=net.add("Cast", pads, to=TensorProto.INT64), mode=net.choice("constant", "reflect"))


def computed_positions(net: Net, x: Tensor) -> Any:
    width = net.add("Gather", net.add("Shape", x), net.constant(3))
    places = net.add("Cast", net.add("Range", net.constant(0), width, net.constant(1)), to=TensorProto.FLOAT)
    return net.add("Add", x, net.add("Expand", places, _sizes(net, _size(net, x, 2), _size(net, x, 3))))


def recurrence(net: Net, x: Tensor) -> Any:
    """Along the width of an image, as text recognizers do."""
    (batch, channels, _, width), op, hidden = x.shape, net.choice("LSTM", "LSTM", "GRU"), net.choice(4, 8)
    steps = net.add("Transpose", net.add("ReduceMean", x, axes=[2], keepdims=0), perm=[2, 0, 1])
    count, gates = net.choice(1, 2), (4 if op == "LSTM" else 3) * hidden
    weights = [trained(net, count, gates, size, scale=fan_in_scale([size])) for size in (channels, hidden)]
    state = net.maybe(net.constant(np.zeros((count, batch, hidden), net.dtype)))
    if state and net.chance():
        state = net.add("Expand", net.constant(state.values[0][:, :1]), _sizes(net, count, _size(net, x, 0), hidden))
    form = {"initial_c": state} if op == "LSTM" else {"linear_before_reset": net.maybe(1, 0.8)}
    form |= {"initial_h": state, "hidden_size": hidden, "direction": "bidirectional" if count == 2 else None}
    y = net.add(op, steps, *weights, trained(net, count, 2 * gates), outputs=1, **form)
    return net.add("Reshape", net.add("Transpose", y, perm=[2, 1, 3, 0]), shape=[batch, -1, 1, width])


def contraction(net: Net, x: Tensor) -> Any:
    if net.chance():
        weights = trained(net, net.choice(4, 8), x.shape[1], scale=fan_in_scale(x.shape[1:2]))
        return net.add("Einsum", x, weights, equation="nchw,dc->ndhw")
    scores = net.add("Einsum", net.add("Tanh", x), x, equation="bhid,bhjd->bhij")
    return net.add("Einsum", net.add("Softmax", scores, axis=3), x, equation="bhij,bhjd->bhid")


def other_rank(net: Net, x: Tensor) -> Any:
    """A convolution along one axis, or along three."""
    (batch, channels, *image), filters, kernel = x.shape, net.choice(2, 4, 8), net.choice(1, 3, 3, 5)
    inner = net.choice([channels, image[0] * image[1]], [1, channels, *image])
    shape = (inner[0], *[kernel] * (axes := len(inner) - 1))
    weights, bias = trained(net, filters, *shape, scale=fan_in_scale(shape)), net.maybe(trained(net, filters), 0.8)
    window: dict[str, Any] = {"kernel_shape": [kernel] * axes, "pads": [kernel // 2] * 2 * axes, "strides": [1] * axes}
    y = net.add("Conv", net.add("Reshape", x, shape=[batch, *inner]), weights, bias, **window)
    return net.add("Reshape", activation(net, y) if axes == 1 else y, shape=[batch, -1, *image])


def warp(net: Net, x: Tensor) -> Any:
    flow = net.add("Tanh", net.add("Conv", x, trained(net, 2, x.shape[1], 1, 1, scale=0.1), kernel_shape=[1, 1]))
    return net.add("GridSample", x, net.add("Transpose", flow, perm=[0, 2, 3, 1]), align_corners=net.maybe(1))


def assignment(net: Net, x: Tensor) -> Any:
    part = net.add("Sigmoid", net.add("Slice", x, starts=[0], ends=[2], axes=[axis := net.choice(1, 3)]))
    places = np.moveaxis(np.indices(part.shape[: axis + 1]), 0, -1)
    return net.add("ScatterND", x, net.constant(places), part)


def best(net: Net, x: Tensor) -> Any:
    """The pixels with the highest scores."""
    rows, count = tokens_of(net, x), net.between(2, 6)
    _, places = net.add("TopK", net.add("ReduceMean", rows, axes=[2], keepdims=0), K=[count], axis=1, outputs=2)
    tiled = net.add("Tile", net.add("Unsqueeze", places, axes=[2]), repeats=[1, 1, x.shape[1]])
    chosen = net.add("Transpose", net.add("GatherElements", rows, tiled, axis=1), perm=[0, 2, 1])
    return net.add("Unsqueeze", chosen, axes=[2])


def selection(net: Net, x: Tensor) -> Any:
    axis = net.between(1, 3)
    forms = (
        lambda: net.add("Where", net.add("Greater", x, net.scalar(0.25)), x, net.add("Neg", x)),
        lambda: net.add("Gather", x, net.constant(net.subset(range(x.shape[axis]))), axis=axis),
        lambda: net.add("Slice", x, starts=[-1], ends=[-TO_THE_END], axes=[axis], steps=[-1]),
        lambda: net.add("Tile", x, repeats=[1 + (axis == other) for other in range(4)]),
        lambda: net.add("CumSum", x, net.constant(axis)),
        lambda: net.add(net.choice("Min", "Max"), x, net.scalar(0.5)),
        lambda: net.add("Sub", x, net.add(net.choice("ReduceMin", "ReduceMax", "ReduceSum"), x, axes=[axis])),
        lambda: net.add(net.choice("Softmax", "LogSoftmax"), x, axis=axis),
    )
    return net.choice(*forms)()


_ARITHMETIC = (computed_view, computed_halves, computed_resize, computed_border, computed_positions)
_OTHERS = (recurrence, contraction, other_rank, warp, assignment, best, *[selection] * 5)


def varied_network(random: Random) -> Case:
    return block_network(random, (*BLOCKS, *_ARITHMETIC, *_OTHERS))


def network_with_shape_arithmetic(random: Random) -> Case:
    return block_network(random, (*BLOCKS[:1], *_ARITHMETIC))
