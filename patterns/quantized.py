"""Quantized tensors, held in floats."""

from rewriter import Node, Value, op, require, rule
from rewriter.extents import limits_of

from ._axes import reshape
from ._numbers import as_float, require_float32, true_quotient


def _along(parameter: Value, x: Value, axis: int) -> Value:
    return reshape(parameter, [parameter.size, *[1] * (x.rank - 1 - axis % x.rank)] if parameter.size > 1 else [])


@rule("QuantizeLinear(x, scale, zero, axis=axis, saturate=_)")
def quantize_in_floats(node: Node, x: Value, scale: Value, zero: Value | None, axis: int) -> Value:
    """QuantizeLinear(x) = clip(round(x / scale) + zero) to the range of its type."""
    require_float32(x, scale)
    require(node.output.dtype.kind in "iu")
    steps = op.Round(op.Clip(true_quotient(x, _along(scale, x, axis)), -(2**20), 2**20))
    steps = steps + _along(as_float(zero), x, axis) if zero else steps
    return op.Cast(op.Clip(steps, *limits_of(node.output.dtype)), to=node.output.dtype)


@rule("DequantizeLinear(x, scale, zero, axis=axis)", exactness="exact")
def dequantize_in_floats(x: Value, scale: Value, zero: Value | None, axis: int) -> Value:
    """DequantizeLinear(x) = (x - zero) * scale."""
    require_float32(scale)
    steps = as_float(x) - _along(as_float(zero), x, axis) if zero else as_float(x)
    return steps * _along(scale, x, axis)
