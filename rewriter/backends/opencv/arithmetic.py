"""Limits on elementwise operators, matrix products, reductions and normalization."""

from __future__ import annotations

import math

from rewriter import Effect, Node, Value, limit
from rewriter.authoring import Shape, value_range

from .operators import REDUCTIONS
from .tensors import adds_scalar, live_inputs

ARITHMETIC = "Add Div Mul Sub Sum"


def constant_operand(node: Node) -> Value | None:
    return next((value for value in node.inputs if value.is_constant), None)


def _runs_along(small: Shape, shape: Shape, axis: int) -> bool:
    """Whether `small`, broadcast to `shape`, varies along a full run of axes that starts at `axis`."""
    padded = [1] * (len(shape) - len(small)) + list(small)
    end = max((index + 1 for index, size in enumerate(padded) if size != 1), default=0)
    return end > axis and set(padded[:axis]) <= {1} and tuple(padded[axis:end]) == shape[axis:end]


def is_per_channel(constant: Value, x: Value) -> bool:
    return _runs_along(constant.shape, x.shape, 1) and constant.size == x.shape[1]


@limit(Effect.REFUSED, "Max Mean Min Sum", until="4.6")
def operand_count(node: Node) -> bool:
    """Sum takes exactly two operands, and the others two or more."""
    return len(node.inputs) < 2 or (node.op == "Sum" and len(node.inputs) > 2)


@limit(Effect.REFUSED, f"{ARITHMETIC} Max Min Pow PRelu", until="4.6")
def broadcast_of_both(node: Node) -> bool:
    """The result takes the shape of a run-time operand, so that one cannot be broadcast."""
    return all(value.shape != node.output.shape for value in live_inputs(node))


@limit(Effect.WRONG, "Div Mul", until="4.6")
def constant_factor_axes(node: Node) -> bool:
    """A constant factor is applied along the axes from 1 on, whatever its own shape says."""
    factor = constant_operand(node)
    return bool(factor and factor.size > 1 and not _runs_along(factor.shape, node.output.shape, 1))


@limit(Effect.REFUSED, "Add Sub Sum", since="4.5", until="4.6")
def constant_offset_axes(node: Node) -> bool:
    """A constant offset is applied from its own first axis on, and from axis 1 if a Constant node holds it."""
    offset, shape = constant_operand(node), node.output.shape
    if offset is None or offset.size == 1 or offset.shape == shape:
        return False
    return not _runs_along(offset.shape, shape, 1 if offset.producer else len(shape) - offset.rank)


@limit(Effect.WRONG, f"{ARITHMETIC} Max Min", until="4.6")
def live_broadcast(node: Node) -> bool:
    """Run-time operands need one shape, but for a second one of Add or Mul that varies along the axes from 1 on."""
    operands = live_inputs(node)
    if all(value.shape == operands[0].shape for value in operands) or adds_scalar(node):
        return False
    x, y = operands[:2]
    return node.op not in ("Add", "Mul") or x.rank != y.rank or not _runs_along(y.shape, x.shape, 1)


@limit(Effect.WRONG, "PRelu", since="5")
def slope_along_one_axis(node: Node) -> bool:
    """A slope that varies along one axis is applied along axis 1, whatever its own shape says."""
    return node.inputs[1].size in node.inputs[1].shape and bool(slope_axis.is_exceeded(node))


@limit(Effect.WRONG, "PRelu", until="4.14")
def slope_axis(node: Node) -> bool:
    """The slope is applied along axis 1, whatever its own shape says."""
    return node.inputs[1].size > 1 and not is_per_channel(node.inputs[1], node.inputs[0])


@limit(Effect.WRONG, "Dropout", until="4.14")
def dropout_operands(node: Node) -> bool:
    """Dropout has no mask, and no input but its data."""
    return len(node.outputs) > 1 or (node.opset >= 12 and len(node.inputs) > 1)


@limit(Effect.WRONG, "Softmax", until="4.14")
def softmax_axis(node: Node) -> bool:
    """Softmax works along one axis, which has to be spelt out. It never flattens as opsets before 13 do."""
    shape = node.inputs[0].shape
    axis = node["axis"] % len(shape)
    return (not node.writes("axis") and len(shape) > 2) or bool(node["flatten"] and set(shape[axis + 1 :]) - {1})


@limit(Effect.REFUSED, "MatMul", until="4.8")
def matmul_operands(node: Node) -> bool:
    """MatMul takes a constant matrix on the right, or two run-time tensors with the same batch axes."""
    a, b = node.inputs
    return a.is_constant or (b.rank != 2 if b.is_constant else a.shape[:-2] != b.shape[:-2])


@limit(Effect.REFUSED, "Einsum", since="4.14")
def einsum_form(node: Node) -> bool:
    """Einsum is a product of two tensors, with each label spelt out in two terms or more, and no summed axis of 1."""
    given, _, result = node["equation"].partition("->")
    terms = [*given.split(","), result]
    if len(terms) != 3 or not all(term.isalpha() and len(set(term)) == len(term) > 1 for term in terms):
        return True
    sizes = {pair for term, x in zip(terms, node.inputs, strict=False) for pair in zip(term, x.sizes, strict=True)}
    is_lone = any(node["equation"].count(label) < 2 or (size == 1 and label != result[0]) for label, size in sizes)
    return is_lone or len(sizes) > len(dict(sizes)) or node.inputs[0].is_constant


@limit(Effect.WRONG, "ReduceMax ReduceMean ReduceSum", until="4.8")
def reduction_form(node: Node) -> bool:
    """A reduction takes the height or width of an image, or everything, with `axes` and `keepdims` as attributes."""
    if node["axes"] is None:
        return not node.writes("keepdims") or bool(node["keepdims"] or node["noop_with_empty_axes"])
    if node.opset >= (13 if node.op == "ReduceSum" else 18) or not node.writes("keepdims"):
        return True
    return node.inputs[0].rank != 4 or (node["axes"].data % 4).tolist() not in ([2], [3], [2, 3])


@limit(Effect.WRONG, REDUCTIONS, since="4.10", until="4.14")
def reduction_axes(node: Node) -> bool:
    """A reduction takes everything, or one or two axes that are not all of size 1 and that leave a matrix or more."""
    x, axes = node.inputs[0], node["axes"]
    if axes is None:
        return bool(node["noop_with_empty_axes"] or (node["keepdims"] and x.rank < 2))
    is_trivial = all(x.shape[axis] == 1 for axis in axes.data)
    return is_trivial or axes.size > 2 or axes.size == x.rank or node.output.rank < 2


@limit(Effect.WRONG, "BatchNormalization")
def batch_statistics(node: Node) -> bool:
    """BatchNormalization always uses its stored statistics, one for each channel."""
    return bool(node["training_mode"] or node["spatial"] == 0 or len(node.outputs) > 1)


@limit(Effect.REFUSED, ARITHMETIC, until="4.2")
def early_arithmetic(node: Node) -> bool:
    """A constant must come second. Run-time operands need one shape, and cannot be subtracted."""
    a, b = node.inputs[0], node.inputs[-1]
    return a.is_constant or (not b.is_constant and (node.op == "Sub" or a.shape != b.shape))


@limit(Effect.WRONG, "Add Sub Sum", until="4.2")
def early_offset(node: Node) -> bool:
    """A constant offset is applied along the axes from 1 on, and is added even where it should be subtracted."""
    offset = constant_operand(node)
    return bool(
        offset and offset.size > 1 and (node.op == "Sub" or not _runs_along(offset.shape, node.output.shape, 1))
    )


@limit(Effect.WRONG, "ReduceMax ReduceMean ReduceSum", since="4.6", until="4.8")
def native_reduction(node: Node) -> bool:
    """The layer that reduces gets some axes wrong, and starts a maximum at zero."""
    return node.op != "ReduceSum" or node["axes"] is not None or node.inputs[0].size > 1


@limit(Effect.REFUSED, "LayerNormalization RMSNormalization", since="4.8")
def layer_weights(node: Node) -> bool:
    """The scale and the bias of a normalization over the last axes are not broadcast."""
    return any(value.shape != node.inputs[0].shape[node["axis"] :] for value in node.inputs[1:])


@limit(Effect.REFUSED, "Clip", since="4.7")
def crossed_bounds(node: Node) -> bool:
    """Clip fails if its lower bound lies above its upper, so the two must be known not to."""
    low, high = node["min"], node["max"]
    if low and high:
        return value_range(low).high > value_range(high).low
    return bool((low and value_range(low).low == math.inf) or (high and value_range(high).high == -math.inf))


@limit(Effect.WRONG, "Pow", since="5")
def exponent_with_more_axes(node: Node) -> bool:
    """A single exponent adds no axes to the result, which is then read past its end."""
    return node.inputs[1].size == 1 and node.inputs[1].rank > node.inputs[0].rank


@limit(Effect.WRONG, "Gemm", since="5")
def bias_for_each_row(node: Node) -> bool:
    """Gemms of one input are merged, which takes a square result's bias for each row as one for each column."""
    bias, columns = node["C"], node.output.shape[-1]
    return bool(bias and bias.is_constant and columns != 1 and bias.shape == (columns, 1))
