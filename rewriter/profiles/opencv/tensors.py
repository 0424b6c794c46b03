"""Limits on types and ranks. At run time every tensor is float32, of rank 2 or more, and not empty."""

from __future__ import annotations

import numpy as np

from ...extents import extent
from ...graph import Node, Value
from ...target import Effect, limit

_MOVES = frozenset(("Cast", "Concat", "Flatten", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze"))  # fmt: skip
UNARY = frozenset(("Clip", "Dropout", "Elu", "LeakyRelu", "Neg", "Pow", "Relu", "Sigmoid", "Tanh"))
_TAKE_SEVERAL_TENSORS = frozenset(("Add", "Concat", "Div", "MatMul", "Max", "Mul", "Sub", "Sum"))


def live_inputs(node: Node) -> list[Value]:
    return [value for value in node.inputs if not value.is_constant and not value.is_absent]


def _live_tensors(node: Node) -> list[Value]:
    return [] if node.op == "Constant" else [*live_inputs(node), node.output]


@limit(Effect.REFUSED)
def constant_data(node: Node) -> bool:
    """Few operators are computed on constants, and those only in some forms."""
    if node.op in _TAKE_SEVERAL_TENSORS:
        return not live_inputs(node)
    return bool(node.inputs) and node.inputs[0].is_constant


@limit(Effect.REFUSED)
def live_parameter(node: Node) -> bool:
    """Weights, shapes, bounds and other parameters must be constant."""
    return node.op not in _TAKE_SEVERAL_TENSORS and len(live_inputs(node)) > 1


@limit(Effect.REFUSED)
def absent_input(node: Node) -> bool:
    """An optional input cannot be left out by an empty name."""
    return bool(node.source and node.is_verbatim and "" in (*node.source.input, *node.source.output))


@limit(Effect.WRONG)
def element_type(node: Node) -> bool:
    """All arithmetic is float32. Integers and booleans can only be moved about, as floats."""
    allowed = "iub" if node.op in _MOVES else ""
    return any(value.dtype != np.float32 and value.dtype.kind not in allowed for value in _live_tensors(node))


@limit(Effect.WRONG, "Cast")
def converting_cast(node: Node) -> bool:
    """Cast does nothing, which is right only for values that the new type holds as they are."""
    dtype, values = node.output.dtype, extent(node.inputs[0])
    is_wide = dtype.kind == "i" and dtype.itemsize >= 4
    return dtype.kind != "f" and not (values.is_whole and (is_wide or values.fits(dtype)))


@limit(Effect.REFUSED)
def empty_tensor(node: Node) -> bool:
    """A tensor cannot be empty."""
    return any(0 in value.shape for value in _live_tensors(node))


@limit(Effect.REFUSED)
def scalar(node: Node) -> bool:
    """There are no scalars. Only a ReduceSum over all axes can make one, or pass one on to a Reshape."""
    if all(value.rank for value in _live_tensors(node)) or node.op in ("Cast", "Identity"):
        return False
    if node.op.startswith("Reduce"):
        return node["axes"] is not None
    source = node.inputs[0].producer
    return not (node.op == "Reshape" and node.output.rank and source and source.op == "ReduceSum")


@limit(Effect.WRONG)
def vector(node: Node) -> bool:
    """A vector becomes a matrix of one column, which upsets whatever counts axes."""
    if node.op in UNARY or node.op in ("Cast", "Identity", "Reshape") or node.op.startswith("Reduce"):
        return False
    if node.op in ("Add", "Div", "Mul", "Sub") and any(v.is_constant and v.size == 1 for v in node.inputs):
        return False
    return any(value.rank == 1 for value in _live_tensors(node))


@limit(Effect.REFUSED)
def quantized_name(node: Node) -> bool:
    """A tensor whose name ends in "quantized" is taken to be int8."""
    return node.output.name.endswith("quantized") and node.output.name != "quantized"
