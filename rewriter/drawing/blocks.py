"""Networks made of the blocks of real vision models and transformers, as exporters write them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from random import Random
from typing import Any

import numpy as np

from .net import TO_THE_END, Case, Net, Tensor, Unfit, fan_in_scale
from .registry import EVERYDAY

_Block = Callable[[Net, Tensor], Any]  # From an image to an image.
_CHANNELS = (4, 6, 8, 8, 12, 16, 16, 24, 32)


def trained(net: Net, *shape: int, scale: float = 1) -> Tensor:
    return net.constant(net.numbers(shape) * scale, net.dtype)


def _by(net: Net, op: str, x: Tensor, number: float) -> Any:
    return net.add(op, x, net.scalar(number))


def _clip(net: Net, x: Tensor, low: float, high: float) -> Any:
    return net.add("Clip", x, min=np.float32(low), max=np.float32(high))


def _gelu(net: Net, x: Tensor) -> Any:
    if net.chance():
        gate = net.add("Erf", _by(net, "Div", x, 2**0.5))
    else:
        inner = net.add("Add", x, _by(net, "Mul", _by(net, "Pow", x, 3), 0.044715))
        gate = net.add("Tanh", _by(net, "Mul", inner, (2 / math.pi) ** 0.5))
    return _by(net, "Mul", net.add("Mul", x, _by(net, "Add", gate, 1)), 0.5)


def activation(net: Net, x: Tensor) -> Any:
    forms = (
        *[lambda: net.add("Relu", x)] * 3,
        *[lambda: net.add(net.choice(*"Sigmoid Tanh Elu Selu Softplus HardSigmoid HardSwish Gelu Mish".split()), x)]
        * 3,
        lambda: net.add("LeakyRelu", x, alpha=0.1),
        lambda: net.add("PRelu", x, trained(net, *((x.shape[1], 1, 1) if x.ndim == 4 else (1,)), scale=0.2)),
        lambda: _clip(net, x, 0, 6),
        lambda: net.add("Mul", x, net.add("Sigmoid", x)),
        lambda: net.add("Mul", x, net.add("Tanh", net.add("Softplus", x))),
        lambda: _by(net, "Div", net.add("Mul", x, _clip(net, _by(net, "Add", x, 3), 0, 6)), 6),
        lambda: _gelu(net, x),
    )
    return net.choice(*forms)()


def _padded(net: Net, kernel: int, stride: int, dilation: int = 1) -> dict[str, Any]:
    window = {"kernel_shape": [kernel] * 2, "strides": [stride] * 2 if stride > 1 or net.chance(0.8) else None}
    if dilation == 1 and net.chance(0.15):
        return window | {"auto_pad": net.choice("SAME_UPPER", "SAME_LOWER")}
    half = dilation * ((kernel - 1) // 2)
    return window | {"pads": [half - (stride > 1 and half > 0 and net.chance(0.2))] * 2 + [half] * 2}


def _conv(net: Net, x: Tensor, filters: int, kernel: int, stride: int = 1, groups: int = 1) -> Any:
    shape, dilation = (x.shape[1] // groups, kernel, kernel), net.choice(1, 1, 1, 2) if kernel == 3 > stride + 1 else 1
    weights, bias = trained(net, filters, *shape, scale=fan_in_scale(shape)), net.maybe(trained(net, filters), 0.8)
    window = _padded(net, kernel, stride, dilation)
    return net.add("Conv", x, weights, bias, group=groups, dilations=[dilation] * 2, **window)


def layer(net: Net, x: Tensor) -> Any:
    groups = net.choice(1, 1, 1, x.shape[1], 2 - x.shape[1] % 2)
    filters = groups if groups > 2 else net.choice(*_CHANNELS)
    y = _conv(net, x, filters, net.choice(1, 1, 3, 3, 3, 5, 7), net.choice(1, 1, 2), groups)
    if net.chance(0.25):
        variance = net.constant(net.rng.uniform(0.5, 2, filters), net.dtype)
        y = net.add("BatchNormalization", y, *(trained(net, filters) for _ in range(3)), variance)
    return activation(net, y) if net.chance(0.8) else y


def residual(net: Net, x: Tensor) -> Any:
    inner = activation(net, _conv(net, x, net.choice(*_CHANNELS), net.choice(1, 3)))
    return net.add(net.choice("Add", "Add", "Add", "Sub", "Mul", "Max"), x, _conv(net, inner, x.shape[1], 3))


def excitation(net: Net, x: Tensor) -> Any:
    if net.chance(0.3):
        pooled = [net.add(op, x, axes=[1]) for op in ("ReduceMax", "ReduceMean")]
        gate = _conv(net, net.add("Concat", *pooled, axis=1), 1, 3)
    else:
        mean = net.add("GlobalAveragePool", x) if net.chance() else net.add("ReduceMean", x, axes=[2, 3])
        gate = _conv(net, net.add("Relu", _conv(net, mean, 4, 1)), x.shape[1], 1)
    return net.add("Mul", *net.shuffled([x, net.add(net.choice("Sigmoid", "HardSigmoid"), gate)]))


def pool(net: Net, x: Tensor) -> Any:
    if min(x.shape[2:]) < 3:
        raise Unfit
    op = net.choice("MaxPool", "AveragePool")
    counts_padding = net.maybe(1) if op == "AveragePool" else None
    if net.chance(0.3):
        smooth = net.add(op, x, count_include_pad=counts_padding, **_padded(net, net.choice(3, 5), 1))
        return net.add("Concat", x, smooth, axis=1)
    window = _padded(net, net.choice(2, 3), 2)
    return net.add(op, x, count_include_pad=counts_padding, ceil_mode=net.maybe(1, 0.3 * ("pads" in window)), **window)


def upsampling(net: Net, x: Tensor) -> Any:
    if net.chance(0.25):
        kernel, filters = net.choice(2, 3, 4), net.choice(*_CHANNELS)
        weights = trained(net, x.shape[1], filters, kernel, kernel, scale=fan_in_scale(x.shape[1:2]))
        window = {"kernel_shape": net.maybe([kernel] * 2, 0.9), "pads": [(kernel - 1) // 2] * 4, "strides": [2, 2]}
        return net.add("ConvTranspose", x, weights, trained(net, filters), output_padding=[kernel % 2] * 2, **window)
    if net.chance(0.3):
        wide = _conv(net, x, 4 * net.between(1, 4), 3)
        return net.add("DepthToSpace", wide, blocksize=2, mode=net.maybe("CRD", 0.7 * (net.opset >= 11)))
    scales, mode = np.array([1, 1, 2, 2], np.float32), net.choice("nearest", "nearest", "linear", "linear", "cubic")
    if net.opset < 11:
        return net.add("Resize" if net.opset == 10 else "Upsample", x, scales=scales, mode=mode)
    methods = ["asymmetric"] * 3 if mode == "nearest" else ["pytorch_half_pixel", "align_corners"]
    form = {"mode": mode, "coordinate_transformation_mode": net.choice("half_pixel", *methods), "nearest_mode": "floor"}
    unused = np.zeros(0, np.float32) if net.opset < 13 else None
    if net.chance(0.7):
        return net.add("Resize", x, roi=unused, scales=scales, **form)
    return net.add("Resize", x, roi=unused, scales=unused, sizes=(scales * x.shape).astype(np.int64), **form)


def focus(net: Net, x: Tensor) -> Any:
    if x.shape[2] % 2 or x.shape[3] % 2:
        raise Unfit
    if net.chance(0.3):
        return net.add("SpaceToDepth", x, blocksize=2)
    every_other: dict[str, Any] = {"ends": [TO_THE_END] * 2, "axes": [2, 3], "steps": [2, 2]}
    quarters = [net.add("Slice", x, starts=[row, column], **every_other) for column in (0, 1) for row in (0, 1)]
    return _conv(net, net.add("Concat", *quarters, axis=1), net.choice(*_CHANNELS), 3)


def halves(net: Net, x: Tensor) -> Any:
    """One of them goes through a layer, and the channels may then be shuffled."""
    batch, channels, *image = x.shape
    if channels % 2:
        raise Unfit
    if net.chance():
        kept, other = net.add("Split", x, axis=1, split=[channels // 2] * 2, outputs=2)
    else:
        kept, other = (
            net.add("Slice", x, starts=[at], ends=[at + channels // 2], axes=[1]) for at in (0, channels // 2)
        )
    y = net.add("Concat", kept, activation(net, _conv(net, other, channels // 2, 3)), axis=1)
    if net.chance():
        return y
    groups = net.add("Transpose", net.add("Reshape", y, shape=[batch, 2, -1, *image]), perm=[0, 2, 1, 3, 4])
    return net.add("Reshape", groups, shape=list(x.shape))


def border(net: Net, x: Tensor) -> Any:
    widths, mode = net.choice([1, 1, 1, 1], [0, 0, 1, 1], [2, 1, 2, 1]), net.choice("constant", "reflect", "edge")
    value = net.maybe(np.float32(0.5), 0.3 * (mode == "constant"))
    return net.add("Pad", x, pads=[0, 0, *widths[:2], 0, 0, *widths[2:]], mode=mode, constant_value=value)


def normalization(net: Net, x: Tensor) -> Any:
    channels = x.shape[1]
    if net.chance(0.3):
        return net.add("Div", x, _by(net, "Add", net.add("ReduceL2", x, axes=[1]), 1e-3))
    if net.chance():
        return net.add("InstanceNormalization", x, trained(net, channels), trained(net, channels))
    groups = net.add("Reshape", x, shape=[0, 2, -1])
    y = net.add("InstanceNormalization", groups, *(net.constant([n, n], net.dtype) for n in (1, 0)))
    y = net.add("Mul", net.add("Reshape", y, shape=list(x.shape)), trained(net, channels, 1, 1))
    return net.add("Add", y, trained(net, channels, 1, 1))


def _layer_norm(net: Net, x: Tensor) -> Any:
    scale, bias = trained(net, x.shape[-1]), trained(net, x.shape[-1])
    if net.opset >= 17:
        return net.add("LayerNormalization", x, scale, bias, axis=-1)
    centred = net.add("Sub", x, net.add("ReduceMean", x, axes=[x.ndim - 1]))
    variance = net.add("ReduceMean", _by(net, "Pow", centred, 2), axes=[x.ndim - 1])
    y = net.add("Div", centred, net.add("Sqrt", _by(net, "Add", variance, 1e-5)))
    return net.add("Add", net.add("Mul", y, scale), bias)


def _linear(net: Net, x: Tensor, width: int) -> Any:
    product = net.add("MatMul", x, trained(net, x.shape[-1], width, scale=fan_in_scale(x.shape[-1:])))
    return net.add("Add", *net.shuffled([trained(net, width), product])) if net.chance(0.8) else product


def tokens_of(net: Net, x: Tensor) -> Any:
    return net.add("Transpose", net.add("Reshape", x, shape=[*x.shape[:2], -1]), perm=[0, 2, 1])


def mixer(net: Net, x: Tensor) -> Any:
    y = _layer_norm(net, net.add("Transpose", x, perm=[0, 2, 3, 1]))
    y = _linear(net, activation(net, _linear(net, y, 2 * x.shape[1])), x.shape[1]) if net.chance() else y
    return net.add("Transpose", y, perm=[0, 3, 1, 2])


def attention(net: Net, x: Tensor) -> Any:
    (batch, channels), tokens = x.shape[:2], tokens_of(net, x)
    split = [batch, -1, heads := net.choice(1, 2), channels // heads]

    def projected(*order: int) -> Any:
        return net.add("Transpose", net.add("Reshape", _linear(net, tokens, channels), shape=split), perm=list(order))

    scores = _by(net, "Mul", net.add("MatMul", projected(0, 2, 1, 3), projected(0, 2, 3, 1)), channels**-0.5)
    if net.chance(0.3):
        is_seen = net.constant(np.tri(tokens.shape[1], dtype=bool))
        scores = net.add("Where", is_seen, scores, net.scalar(-100))
    y = net.add("MatMul", net.add("Softmax", scores, axis=3), projected(0, 2, 1, 3))
    return net.add("Reshape", net.add("Transpose", y, perm=[0, 1, 3, 2]), shape=list(x.shape))


def any_operator(net: Net, x: Tensor) -> Any:
    y = net.choice(*EVERYDAY)(net)
    return y if isinstance(y, Tensor) and (y.ndim, y.dtype, y.is_constant) == (4, x.dtype, False) else x


def classifier(net: Net, x: Tensor) -> Any:
    pooled = net.add("Flatten", net.add(net.choice("GlobalAveragePool", "GlobalAveragePool", "GlobalMaxPool"), x))
    weights = trained(net, classes := net.between(2, 12), x.shape[1], scale=fan_in_scale(x.shape[1:2]))
    logits = net.add("Gemm", pooled, weights, trained(net, classes), transB=1)
    return net.add(net.choice("Softmax", "LogSoftmax", "Sigmoid"), logits) if net.chance() else logits


def detector(net: Net, x: Tensor) -> Any:
    rows = net.add("Sigmoid", tokens_of(net, _conv(net, x, 7, 1)))
    centre, size, scores = (net.add("Slice", rows, starts=[a], ends=[b], axes=[2]) for a, b in ((0, 2), (2, 4), (4, 7)))
    centre = net.add("Add", _by(net, "Mul", centre, 2), trained(net, 1, rows.shape[1], 2))
    return net.add("Concat", centre, _by(net, "Pow", size, 2), scores, axis=2)


def segmenter(net: Net, x: Tensor) -> Any:
    return net.add(net.choice("Softmax", "Softmax", "ArgMax"), _conv(net, x, net.between(2, 5), 1), axis=1)


BLOCKS: tuple[_Block, ...] = (
    *(layer, any_operator) * 4,
    *(residual, pool, upsampling) * 2,
    *(excitation, focus, halves, border, normalization, mixer, attention),
)


def block_network(random: Random, blocks: Sequence[_Block] = BLOCKS) -> Case:
    net = Net(random, random.choice([9, 10, 11, 11, 12, 13, 13, 14, 16, 17, 17, 18, 18, 19, 20, 21]))
    height = net.choice(6, 8, 8, 9, 12, 14, 16)
    images = [net.input([net.choice(1, 1, 1, 1, 2), net.choice(3, 3, *_CHANNELS), height, net.choice(height, 8, 10)])]

    def attempt(block: _Block) -> None:
        net.attempt(lambda _: images.append(block(net, images[-1])))

    size = net.between(4, 20)
    while len(net.nodes) < size:
        attempt(net.choice(*blocks))
    if net.chance(0.4):
        attempt(net.choice(classifier, classifier, detector, segmenter))
    case = net.finish(share_exposed=0.01)
    return case if case.is_valid() else block_network(random, blocks)
