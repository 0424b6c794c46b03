"""Operators on quantized tensors, ONNX's and ONNX Runtime's, as float operators between dequantizing and quantizing.

The kernels round in another order, so a result that is quantized again may differ by one step. That is so while
the int32 sums of a kernel do not wrap around, which they can beside the huge bias of a channel without weights.
"""

from collections.abc import Callable
from typing import Any, cast

import numpy as np

from rewriter import Array, Node, Value, op, require, rule
from rewriter.authoring import Absent, product, require_constant_size, target_precision, value_range

from ..shared.axes import lying_along, move_axis, reshape
from ..shared.numbers import as_float, biased, require_float32

_PRECISE_LEVELS = (0, 1)  # Of MatMulNBits. The others let a kernel narrow its first operand.


def _dequantized(x: Value, scale: Value, zero: Value | None, axis: int = -1) -> Value:
    """Either parameter is one number, or one for each slice along the axis."""
    require_float32(scale)
    if scale.size == 1 and (zero is None or zero.size == 1):
        return op.DequantizeLinear(x, reshape(scale, []), zero and reshape(zero, []))
    return _centred(x, zero, axis) * _along(scale, x, axis)


def _along(parameter: Value, x: Value, axis: int) -> Value:
    """A vector is laid along the axis. What has a higher rank broadcasts as it is."""
    if parameter.size == 1:
        return reshape(parameter, [])
    return reshape(parameter, lying_along(axis, x.rank, parameter.size)) if parameter.rank == 1 else parameter


def _centred(x: Value, zero: Value | None, axis: int) -> Value:
    require(x.dtype.kind in "iu", f"{x.dtype} is no integer type")
    if zero is None or (zero.is_constant and not zero.data.any()):
        return as_float(x)
    if x.is_constant and zero.is_constant:
        return Value.of(x.data.astype(np.float32) - _along(zero, x, axis).data.astype(np.float32))
    return as_float(x) - _along(as_float(zero), x, axis)


def _quantized(x: Value, scale: Value, zero: Value | None, like: Value) -> Value:
    """With no zero point, the result has the type of `like`."""
    require(scale.size == 1, "its result has more than one scale")
    return op.QuantizeLinear(x, reshape(scale, []), reshape(zero, []) if zero else Value.of(np.zeros((), like.dtype)))


# Whole sums


def _largest_sum(a: Value, b: Value) -> float:
    """A bound on each sum in a @ b, in whatever order its terms are added."""
    if b.is_constant and b.rank > 1:
        return value_range(a).magnitude * float(np.abs(b.data).sum(-2, dtype=np.float64).max())
    return value_range(a).magnitude * value_range(b).magnitude * int(a.shape[-1])


@rule("MatMulInteger(a, b, a_zero, b_zero)", exactness="exact", stage="expand")
def integer_matmul_in_floats(a: Value, b: Value, a_zero: Value | None, b_zero: Value | None) -> Value:
    """MatMulInteger is (a - a_zero) @ (b - b_zero) in floats, where no sum can pass 2 ** 24."""
    a, b = _centred(a, a_zero, -2), _centred(b, b_zero, -1)
    bound = target_precision().exact_integers
    require(_largest_sum(a, b) <= bound, f"a sum may pass {bound:,}, and be rounded")
    return op.Cast(a @ b, to=np.int32)


@rule("MatMulInteger(a, b, a_zero, b_zero)", exactness="approximate", stage="expand")
def long_integer_matmul_in_floats(a: Value, b: Value, a_zero: Value | None, b_zero: Value | None) -> Value:
    """MatMulInteger is (a - a_zero) @ (b - b_zero) in floats. A sum that passes 2 ** 24 keeps about seven digits."""
    a, b = _centred(a, a_zero, -2), _centred(b, b_zero, -1)
    require(target_precision().exact_integers < _largest_sum(a, b) <= target_precision().largest)
    return op.Cast(a @ b, to=np.int32)


@rule("ConvInteger(x, weights, x_zero, w_zero, **window)", exactness="approximate", stage="expand")
def integer_conv_in_floats(
    x: Value, weights: Value, x_zero: Value | None, w_zero: Value | None, **window: Any
) -> Value:
    """ConvInteger is Conv(x - x_zero, w - w_zero). Past 2 ** 24, or by Winograd's method, a sum loses digits."""
    sums = op.Conv(_centred(x, x_zero, 1), _centred(weights, w_zero, 0), **window)
    return op.Cast(op.Round(sums), to=np.int32)


# Products that are scaled


@rule(
    "QLinearConv(x, x_scale, x_zero, weights, w_scale, w_zero, scale, zero, bias, **window)",
    exactness="approximate",
    stage="expand",
)
def quantized_conv_in_floats(
    x: Value,
    x_scale: Value,
    x_zero: Value,
    weights: Value,
    w_scale: Value,
    w_zero: Value,
    scale: Value,
    zero: Value,
    bias: Value | None,
    **window: Any,
) -> Value:
    """QLinearConv quantizes the Conv of its dequantized operands, to within a step. The bias has both their scales."""
    offset = bias and op.Cast(bias, to=np.float32) * (x_scale * w_scale)
    y = op.Conv(_dequantized(x, x_scale, x_zero), _dequantized(weights, w_scale, w_zero, 0), offset, **window)
    return _quantized(y, scale, zero, x)


@rule("QLinearMatMul(a, a_scale, a_zero, b, b_scale, b_zero, scale, zero)", exactness="approximate", stage="expand")
def quantized_matmul_in_floats(
    a: Value, a_scale: Value, a_zero: Value, b: Value, b_scale: Value, b_zero: Value, scale: Value, zero: Value
) -> Value:
    """QLinearMatMul quantizes the product of its dequantized operands, to within a step."""
    return _quantized(_dequantized(a, a_scale, a_zero, -2) @ _dequantized(b, b_scale, b_zero), scale, zero, a)


def _dequantized_gemm(node: Node) -> Value:
    a, a_scale, a_zero, b, b_scale, b_zero, bias, *_ = *node.inputs, Absent()
    alpha = 1.0 if node["alpha"] is None else node["alpha"]
    offset = None if bias.is_absent else op.Cast(bias, to=np.float32) * (a_scale * b_scale * alpha)
    a, b = _dequantized(a, a_scale, a_zero), _dequantized(b, b_scale, b_zero, 0 if node["transB"] else 1)
    return op.Gemm(a, b, offset, alpha=alpha, transA=node["transA"], transB=node["transB"])


@rule("com.microsoft.QGemm(_, _, _, _, _, _, _, alpha=_, transA=_, transB=_)", stage="expand")
def gemm_of_dequantized(node: Node) -> Value:
    """With no scale for its result, QGemm is the Gemm of its dequantized operands. The bias has both their scales."""
    return _dequantized_gemm(node)


@rule(
    "com.microsoft.QGemm(a, _, _, _, _, _, _, scale, zero, alpha=_, transA=_, transB=_)",
    exactness="approximate",
    stage="expand",
)
def quantized_gemm_in_floats(node: Node, a: Value, scale: Value, zero: Value | None) -> Value:
    """With a scale for its result, QGemm quantizes the Gemm of its dequantized operands, to within a step."""
    return _quantized(_dequantized_gemm(node), scale, zero, a)


def _scaled_product(
    a: Value, a_scale: Value, a_zero: Value | None, b: Value, b_scale: Value, b_zero: Value | None
) -> Value:
    """The scales come last, as in the kernel, since sums of whole numbers are not rounded."""
    sums = _centred(a, a_zero, -2) @ _centred(b, b_zero, -1)
    return sums * (reshape(a_scale, []) * _along(b_scale, b, -1))


@rule("com.microsoft.MatMulIntegerToFloat(a, b, a_scale, b_scale, a_zero, b_zero, bias)", stage="expand")
def matmul_of_dequantized(
    a: Value, b: Value, a_scale: Value, b_scale: Value, a_zero: Value | None, b_zero: Value | None, bias: Value | None
) -> Value:
    """MatMulIntegerToFloat is the product of its dequantized operands, plus the bias."""
    require(a_scale.size == 1 and (a_zero is None or a_zero.size == 1), "its first operand has more than one scale")
    return biased(_scaled_product(a, a_scale, a_zero, b, b_scale, b_zero), bias)


@rule("com.microsoft.DynamicQuantizeMatMul(a, b, b_scale, b_zero, bias)", stage="expand")
def matmul_of_dynamically_quantized(
    a: Value, b: Value, b_scale: Value, b_zero: Value | None, bias: Value | None
) -> Value:
    """DynamicQuantizeMatMul is DynamicQuantizeLinear of `a`, and then the product of both, dequantized."""
    levels, scale, zero = cast(tuple[Value, ...], op.DynamicQuantizeLinear(a))
    return biased(_scaled_product(levels, scale, zero, b, b_scale, b_zero), bias)


# Packed weights


def _unpacked(packed: Array, rows: int, bits: int) -> Array:
    """The fields of each row's bytes, the lowest first."""
    fields = packed.reshape(rows, -1, 1) >> np.arange(0, 8, bits, dtype=np.uint8)
    return (fields & np.uint8(2**bits - 1)).reshape(rows, -1)


def _matmul_by_unpacking(node: Node) -> Value:
    a, packed, scales, zeros, groups, bias = [None if v.is_absent else v for v in node.inputs + [Absent()] * 3][:6]
    assert a and packed and scales
    inner, columns, block, bits = node["K"], node["N"], node["block_size"], node["bits"] or 4
    require(groups is None, "its rows are grouped by an index")
    require(bits in (2, 4, 8) and not node["weight_prepacked"], "its weights are packed in a way that is not known")
    require_constant_size(4 * inner * columns)
    blocks = -(-inner // block)
    is_complete = packed.size * 8 == columns * blocks * block * bits and scales.size == columns * blocks
    require(is_complete, "its weights or scales do not have the size that it states")
    levels = _unpacked(packed.data, columns, bits).reshape(columns, blocks, block).astype(np.float32)
    if zeros is None:
        levels -= 2 ** (bits - 1)
    else:
        middles = _unpacked(zeros.data, columns, bits) if zeros.dtype == np.uint8 else zeros.data.reshape(columns, -1)
        levels -= middles[:, :blocks, None]
    weights = (levels * scales.data.reshape(columns, blocks, 1)).reshape(columns, -1)[:, :inner]
    return biased(a @ weights.T, bias)


_MATMUL_N_BITS = """com.microsoft.MatMulNBits(_, _, _, _, _, _, K=_, N=_, bits=_, block_size=_, weight_prepacked=_,
    accuracy_level=level)"""


@rule(_MATMUL_N_BITS, stage="expand")
def unpack_matmul_weights(node: Node, level: int = 0) -> Value:
    """MatMulNBits is a product with constant weights, which are unpacked and dequantized block by block."""
    require(level in _PRECISE_LEVELS, "its accuracy level lets ONNX Runtime narrow its input")
    return _matmul_by_unpacking(node)


@rule(_MATMUL_N_BITS, exactness="approximate", stage="expand")
def unpack_matmul_weights_of_any_accuracy(node: Node, level: int = 0) -> Value | None:
    """MatMulNBits is a product with unpacked weights, except that ONNX Runtime may narrow its input to 8 bits."""
    return None if level in _PRECISE_LEVELS else _matmul_by_unpacking(node)


# The rest of ONNX Runtime's


@rule(
    "(com.microsoft.QuantizeLinear | com.microsoft.DequantizeLinear)(x, scale, zero, axis=axis)",
    exactness="exact",
    stage="expand",
)
def adopt_early_quantization(node: Node, x: Value, scale: Value, zero: Value | None, axis: int | None) -> Value:
    """ONNX Runtime's own QuantizeLinear and DequantizeLinear are ONNX's, with types that came to ONNX later."""
    return op[node.op.removeprefix("com.microsoft.")](x, scale, zero, axis=axis)


@rule(
    "(com.microsoft.QLinearAdd | com.microsoft.QLinearMul)(a, a_scale, a_zero, b, b_scale, b_zero, scale, zero)",
    exactness="approximate",
    stage="expand",
)
def quantized_arithmetic_in_floats(
    node: Node,
    a: Value,
    a_scale: Value,
    a_zero: Value | None,
    b: Value,
    b_scale: Value,
    b_zero: Value | None,
    scale: Value,
    zero: Value | None,
) -> Value:
    """Each quantizes the sum or the product of its dequantized operands, to within a step."""
    y = _float_operator(node)(_dequantized(a, a_scale, a_zero), _dequantized(b, b_scale, b_zero))
    return _quantized(y, scale, zero, a)


def _float_operator(node: Node) -> Callable[..., Value]:
    return op[node.op.removeprefix("com.microsoft.QLinear")]


@rule("com.microsoft.QLinearConcat(scale, zero, *operands, axis=axis)", exactness="exact", stage="expand")
def quantized_concat_in_floats(scale: Value, zero: Value, axis: int, *operands: Value) -> Value:
    """QLinearConcat quantizes the Concat of its dequantized parts, each of which comes with its scale and zero."""
    parts = map(_dequantized, operands[::3], operands[1::3], operands[2::3])
    return _quantized(op.Concat(*parts, axis=axis), scale, zero, zero)


@rule(
    "(com.microsoft.QLinearSigmoid | com.microsoft.QLinearLeakyRelu)(x, x_scale, x_zero, scale, zero, alpha=alpha)",
    exactness="approximate",
    stage="expand",
)
def quantized_activation_in_floats(
    node: Node, x: Value, x_scale: Value, x_zero: Value | None, scale: Value, zero: Value | None, alpha: float | None
) -> Value:
    """Each quantizes the activation of its dequantized operand, to within a step."""
    return _quantized(_float_operator(node)(_dequantized(x, x_scale, x_zero), alpha=alpha), scale, zero, x)


@rule(
    """(com.microsoft.QLinearAveragePool | com.microsoft.QLinearGlobalAveragePool)(x, x_scale, x_zero, scale, zero,
    channels_last=is_last, auto_pad=_, ceil_mode=_, count_include_pad=_, kernel_shape=_, pads=_, strides=_)""",
    exactness="approximate",
    stage="expand",
)
def quantized_pool_in_floats(
    node: Node, x: Value, x_scale: Value, x_zero: Value | None, scale: Value, zero: Value | None, is_last: int = 0
) -> Value:
    """Each quantizes the averages of its dequantized operand, to within a step."""
    require(not (node["ceil_mode"] and node["count_include_pad"]), "it counts what lies past the padding")
    window = {name: value for name, value in node.attrs.items() if name != "channels_last"}
    channels = -1 if is_last else 1
    averages = _float_operator(node)(move_axis(_dequantized(x, x_scale, x_zero), channels, 1), **window)
    return _quantized(move_axis(averages, 1, channels), scale, zero, x)


@rule(
    "com.microsoft.QLinearSoftmax(x, x_scale, x_zero, scale, zero, axis=axis, opset=opset)",
    exactness="approximate",
    stage="expand",
)
def quantized_softmax_in_floats(
    x: Value, x_scale: Value, x_zero: Value | None, scale: Value, zero: Value | None, opset: int, axis: int = -1
) -> Value:
    """It quantizes the Softmax, as `opset` means it, to within a step. A whole number of steps stands for 1."""
    scores = _dequantized(x, x_scale, x_zero)
    if opset < 13:
        shares = reshape(op.Softmax(reshape(scores, [*x.shape[:axis], product(x.shape[axis:])]), axis=-1), x.shape)
    else:
        shares = op.Softmax(scores, axis=axis)
    return _quantized(shares, 1 / op.Floor(1 / scale), zero, x)
