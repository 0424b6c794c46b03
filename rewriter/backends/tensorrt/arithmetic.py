"""Limits on activations, normalizations, reductions, products and quantization."""

from __future__ import annotations

import numpy as np

from rewriter import Effect, Node
from rewriter.authoring import VIEWS, written_inputs

from ._reading import documented, is_computed, is_weights, stems_from_constant

_QUANTIZERS = "QuantizeLinear DequantizeLinear"


@documented(Effect.WRONG, "Softmax LogSoftmax", until="7")
def softmax_axis(node: Node) -> bool:
    """Softmax spans all the axes from `axis` on, which is 1 unless it is written, even in opset 13."""
    if node.opset < 13:
        return False
    x = node.inputs[0]
    read = (node["axis"] if node.writes("axis") else 1) % x.rank
    others = [size for axis, size in enumerate(x.shape) if axis >= read and axis != node["axis"] % x.rank]
    return any(size != 1 for size in others) or (x.rank == 1 and not node.writes("axis"))


@documented(Effect.REFUSED, "BatchNormalization Dropout")
def training_mode(node: Node) -> bool:
    """Nothing is computed in training mode."""
    mode = node["training_mode"]
    return bool(mode and mode.data) if node.op == "Dropout" else bool(mode) or len(node.outputs) > 1


@documented(Effect.REFUSED, "Dropout", until="7")
def dropout_mask(node: Node) -> bool:
    """From opset 10, Dropout cannot have a mask."""
    return len(node.outputs) > 1 and node.opset >= 10


@documented(Effect.REFUSED, "InstanceNormalization")
def instance_norm_operands(node: Node) -> bool:
    """InstanceNormalization needs a constant scale and bias, and rank 3 to 5.

    8.6 is free of this only under the flag kNATIVE_INSTANCENORM, which is off unless the caller sets it.
    """
    return is_computed(*node.inputs[1:]) or node.output.rank not in (3, 4, 5)


@documented(Effect.REFUSED, "LayerNormalization")
def layer_norm_statistics(node: Node) -> bool:
    """LayerNormalization gives neither its mean nor its deviation."""
    return len(node.outputs) > 1


@documented(Effect.REFUSED, "ArgMax ArgMin TopK")
def early_selection_axis(node: Node) -> bool:
    """ArgMax, ArgMin and TopK work only along one of the last four axes."""
    rank = node.inputs[0].rank
    return bool(node["axis"] % rank < rank - 4)


@documented(Effect.WRONG, "Gemm", until="7")
def gemm_of_column(node: Node) -> bool:
    """A first operand of one column is taken for a vector."""
    return node.inputs[0].shape[1] == 1


@documented(Effect.REFUSED, "Gemm", since="7", until="7.0")
def gemm_without_bias(node: Node) -> bool:
    """A Gemm of a computed tensor by constant weights needs its third input."""
    return len(written_inputs(node)) < 3 and not is_weights(node.inputs[0]) and is_weights(node.inputs[1])


@documented(Effect.REFUSED, "Einsum")
def einsum_equation(node: Node) -> bool:
    """Einsum takes only small letters, and has no ellipsis, diagonal or broadcasting."""
    equation = node["equation"].replace(" ", "")
    terms = equation.partition("->")[0].split(",")
    if "." in equation or equation != equation.lower() or any(len(set(term)) < len(term) for term in terms):
        return True
    lengths = {pair for term, x in zip(terms, node.inputs, strict=True) for pair in zip(term, x.shape, strict=True)}
    return any(size != 1 and (letter, 1) in lengths for letter, size in lengths)


@documented(Effect.REFUSED, _QUANTIZERS, since="8")
def asymmetric_quantization(node: Node) -> bool:
    """Quantization needs a positive scale, and a zero point that is given as int8 zeros."""
    scale, zero = node.inputs[1], node.inputs[2] if len(node.inputs) > 2 else None
    if zero is None or zero.is_absent or zero.dtype != np.int8:
        return True
    return is_computed(scale, zero) or bool(zero.data.any() or (scale.data <= 0).any())


@documented(Effect.REFUSED, _QUANTIZERS, since="8")
def activations_by_channel(node: Node) -> bool:
    """Only weights can have a scale for each channel."""
    is_stored = stems_from_constant(node.inputs[0], "Cast", "QuantizeLinear", "Transpose", "Identity", *VIEWS)
    return node.inputs[1].size > 1 and not is_stored


@documented(Effect.WRONG, _QUANTIZERS, since="8")
def quantization_axis(node: Node) -> bool:
    """Scales for each channel lie along axis 0, not 1, unless `axis` is written."""
    return node.inputs[1].size > 1 and not node.writes("axis")
