"""Limits on types and ranks. At run time every tensor is float32, of rank 2 or more, and not empty."""

from __future__ import annotations

import numpy as np

from rewriter import Effect, Node, Value, limit
from rewriter.authoring import value_range, written_inputs

from .operators import COMPARISONS

_MOVES = frozenset("Cast Concat Flatten Identity Reshape Slice Split Squeeze Tile Transpose Unsqueeze".split())
_UNARY = frozenset(("Clip", "Dropout", "Elu", "LeakyRelu", "Neg", "Pow", "Relu", "Sigmoid", "Tanh"))
_TAKE_INTEGERS = frozenset(
    f"""{COMPARISONS} Add And ArgMax ArgMin ConstantOfShape Expand Gather GatherElements GatherND If IsInf IsNaN Max Min
    Mul Not Or Range ScatterND Shape Sub TopK Unique Where Xor""".split()
)
_TAKE_SEVERAL_TENSORS = frozenset(
    f"{COMPARISONS} Add Concat Div Einsum Gather GatherElements MatMul Max Mean Min Mul ScatterND Sub Sum Where".split()
)


def live_inputs(node: Node) -> list[Value]:
    return [value for value in node.inputs if not value.is_constant and not value.is_absent]


def _live_tensors(node: Node) -> list[Value]:
    return [] if node.op == "Constant" else [*live_inputs(node), node.output]


@limit(Effect.REFUSED, until="4.14")
def constant_data(node: Node) -> bool:
    """Few operators are computed on constants, and those only in some forms."""
    if node.op in _TAKE_SEVERAL_TENSORS:
        return not live_inputs(node)
    return bool(node.inputs) and node.inputs[0].is_constant


@limit(Effect.REFUSED, until="4.14")
def live_parameter(node: Node) -> bool:
    """Weights, shapes, bounds and other parameters must be constant."""
    return node.op not in _TAKE_SEVERAL_TENSORS and len(live_inputs(node)) > 1


def _has_gaps(node: Node) -> bool:
    return any(value.is_absent for value in (*written_inputs(node), *node.outputs))


@limit(Effect.REFUSED, until="4.8")
def absent_input(node: Node) -> bool:
    """An optional input cannot be left out by an empty name."""
    return _has_gaps(node)


@limit(Effect.REFUSED, since="4.10", until="4.14")
def absent_operand(node: Node) -> bool:
    """Only Resize and the recurrent layers can leave out an optional input by an empty name."""
    return node.op not in ("GRU", "LSTM", "Resize") and _has_gaps(node)


def _is_half_at_an_end(node: Node) -> bool:
    """A Cast just behind a float16 input, or just before such an output. The caller deals in float32."""
    if node.op != "Cast":
        return False
    x, y = node.inputs[0], node.output
    is_entry = (x.dtype.name, y.dtype.name) == ("float16", "float32") and not (x.producer or x.is_constant)
    return is_entry or ((x.dtype.name, y.dtype.name) == ("float32", "float16") and y.is_output and not y.uses)


@limit(Effect.WRONG, until="4.14")
def element_type(node: Node) -> bool:
    """All arithmetic is float32. Integers and booleans can only be moved about or select, as floats."""
    if _is_half_at_an_end(node):
        return False
    if node.op in ("Gather", "GatherElements", "Where"):
        return node.output.dtype != np.float32 or (node.op == "Where" and node.inputs[0].is_constant)
    if node.op in ("ArgMax", "ArgMin", *COMPARISONS.split()):
        return node.inputs[0].dtype != np.float32
    allowed = "iub" if node.op in _MOVES else ""
    return any(value.dtype != np.float32 and value.dtype.kind not in allowed for value in _live_tensors(node))


@limit(Effect.WRONG, "Cast", until="4.14")
def converting_cast(node: Node) -> bool:
    """Cast does nothing, which is right only for values that the new type holds as they are."""
    dtype, values = node.output.dtype, value_range(node.inputs[0])
    is_wide = dtype.kind == "i" and dtype.itemsize >= 4
    return dtype.kind != "f" and not (values.is_whole and (is_wide or values.fits(dtype)))


@limit(Effect.REFUSED, until="4.14")
def empty_tensor(node: Node) -> bool:
    """A tensor cannot be empty."""
    return any(0 in value.shape for value in _live_tensors(node))


def is_pointwise(node: Node) -> bool:
    """Whether the node is a function of one run-time tensor that never looks at its shape."""
    if node.op in ("Add", "Div", "Mul", "Sub"):
        return any(value.is_constant and value.size == 1 for value in node.inputs)
    return node.op in _UNARY or node.op in ("Cast", "Identity")


def _is_fed_scalar(value: Value) -> bool:
    while value.rank == 0 and value.producer and is_pointwise(value.producer):
        value = live_inputs(value.producer)[0]
    return value.rank == 0 and value.producer is None


def adds_scalar(node: Node) -> bool:
    return node.op == "Add" and [value.shape for value in live_inputs(node)] == [(1, 1), ()]


@limit(Effect.REFUSED, until="4.14")
def scalar(node: Node) -> bool:
    """Only a reduction of everything makes a scalar. One that is fed gets a shape only by an Add to a 1x1 matrix."""
    if all(value.rank for value in _live_tensors(node)) or is_pointwise(node) or adds_scalar(node):
        return False
    is_reduction = node.op.startswith("Reduce") and node["axes"] is None
    return not (is_reduction or (node.op == "Reshape" and node.output.rank)) or _is_fed_scalar(node.inputs[0])


@limit(Effect.WRONG, until="4.14")
def vector(node: Node) -> bool:
    """A vector becomes a matrix of one column, which upsets whatever counts axes."""
    if is_pointwise(node) or node.op.startswith(("Reshape", "Reduce")):
        return False
    return any(value.rank == 1 for value in _live_tensors(node))


@limit(Effect.WRONG, since="4.7", until="4.14")
def pointwise_vector(node: Node) -> bool:
    """Even a function of each element goes wrong on a vector or a scalar."""
    is_exempt = node.op in ("Cast", "Constant", "Identity") or node.op.startswith(("Reshape", "Reduce"))
    return not is_exempt and (node.output.rank < 2 or any(value.rank == 1 for value in live_inputs(node)[:1]))


@limit(Effect.REFUSED, since="4.5.4", until="4.6")
def quantized_name(node: Node) -> bool:
    """A tensor whose name ends in "quantized" is taken to be int8."""
    return node.output.name.endswith("quantized") and node.output.name != "quantized"


@limit(Effect.REFUSED, "Add BatchNormalization Div Mul Sub Sum", until="4.1.0")
def rank_on_the_oldest(node: Node) -> bool:
    """BatchNormalization takes rank 2 or 4, and two whole tensors are combined only up to rank 4."""
    if node.op == "BatchNormalization":
        return node.output.rank not in (2, 4)
    return node.output.rank > 4 and len(live_inputs(node)) > 1


def _highest_rank(node: Node) -> int:
    return max((value.rank for value in _live_tensors(node)), default=0)


@limit(Effect.REFUSED, until="4.14")
def rank_over_31(node: Node) -> bool:
    """A tensor that is fed has at most 31 axes, and any other 32."""
    return _highest_rank(node) > 31


@limit(Effect.REFUSED, since="5")
def rank_over_8(node: Node) -> bool:
    """Broadcasting fails past rank 8, Reshape past 9, and everything past 10."""
    return _highest_rank(node) > 8


@limit(Effect.REFUSED, since="5")
def type_without_kernel(node: Node) -> bool:
    """Besides float32, only int32, int64 and bool are computed, and only by arithmetic, logic and selection."""
    allowed = (
        (np.float32, np.int32, np.int64, np.bool_) if node.op in _MOVES or node.op in _TAKE_INTEGERS else (np.float32,)
    )
    return not _is_half_at_an_end(node) and any(value.dtype not in allowed for value in _live_tensors(node))
