"""Comparisons, boolean logic and Where, computed with floats."""

import numpy as np

from rewriter import Node, Value, op, rebuild, require, rule
from rewriter.extents import extent

from ._axes import expand
from ._numbers import LARGEST, as_float, cast, equals, is_finite, magnified, step

# For each operator that gives NaN outside its domain: the operand at fault, and a value inside it.
_PARTIAL = {"Acos": (0, 0), "Acosh": (0, 1), "Asin": (0, 0), "Atanh": (0, 0), "Div": (1, 1), "Log": (0, 1), "Pow": (0, 1), "Reciprocal": (0, 1), "Sqrt": (0, 1)}  # fmt: skip
_POINTWISE = frozenset(("Abs", "Add", "Clip", "Exp", "Max", "Min", "Mul", "Neg", "Relu", "Sigmoid", "Sub", "Tanh", *_PARTIAL))  # fmt: skip
_MAX_GUARDED_DEPTH = 6


def _truth(ones_and_zeros: Value) -> Value:
    return op.Cast(ones_and_zeros, to=np.bool_)


@rule("(Greater | Less | Equal)(a, b)", exactness="exact")
def compare_by_difference(node: Node, a: Value, b: Value) -> Value:
    """a > b where a - b > 0, and a == b where a - b is 0. Holds for finite operands."""
    require(is_finite(a) and is_finite(b), "it compares with an infinity")
    a, b = as_float(a), as_float(b)
    return _truth(equals(a, b) if node.op == "Equal" else step(a - b if node.op == "Greater" else b - a))


@rule("(GreaterOrEqual | LessOrEqual)(a, b)", exactness="exact")
def compare_by_the_opposite(node: Node, a: Value, b: Value) -> Value:
    """a >= b is not a < b, unless either is NaN."""
    return op.Not(op.Less(a, b) if node.op == "GreaterOrEqual" else op.Greater(a, b))


@rule("Not(x)", exactness="exact")
def not_by_subtraction(x: Value) -> Value:
    """not x = 1 - x."""
    return _truth(1 - as_float(x))


@rule("(And | Or | Xor)(a, b)", exactness="exact")
def connective_by_arithmetic(node: Node, a: Value, b: Value) -> Value:
    """And is a * b, Or is 1 - (1 - a) * (1 - b), and Xor is |a - b|."""
    a, b = as_float(a), as_float(b)
    return _truth(a * b if node.op == "And" else 1 - (1 - a) * (1 - b) if node.op == "Or" else op.Abs(a - b))


@rule("Sign(x)", exactness="exact")
def sign_by_clip(x: Value) -> Value:
    """Magnified until nothing lies between 0 and 1 in size, x clips to its sign."""
    return cast(op.Clip(magnified(as_float(x)), -1, 1), x.dtype)


@rule("Where(condition, a, b)", exactness="exact", stage="simplify")
def where_always(node: Node, condition: Value, a: Value, b: Value) -> Value | None:
    """A Where whose condition is all true, or all false, is one of its branches."""
    if not condition.is_constant or condition.data.any() != condition.data.all():
        return None
    return expand(a if condition.data.all() else b, node.output.shape)


@rule("Where(condition, a, b)", exactness="exact")
def where_by_products(condition: Value, a: Value, b: Value) -> Value | None:
    """Where(c, a, b) = c * a + (1 - c) * b, if both branches are known to be finite."""
    if a.dtype.kind == "f" and max(extent(a).magnitude, extent(b).magnitude) > LARGEST:
        return None
    chosen = as_float(condition)
    return cast(chosen * as_float(a) + (1 - chosen) * as_float(b), a.dtype)


@rule("Where(condition, a, b)", exactness="exact")
def where_by_extrema(condition: Value, a: Value, b: Value) -> Value | None:
    """With g = inf where c holds and -inf elsewhere, Where(c, a, b) = max(min(a, g), min(b, -g)), but for NaN."""
    require(a.dtype == np.float32 and not any(x.is_constant and np.isnan(x.data).any() for x in (a, b)))
    if condition.is_constant:
        gate = Value.of(np.where(condition.data, np.inf, -np.inf).astype(np.float32))
    else:
        gate = (as_float(condition) - 0.5) * 2.0**100 * 2.0**100
    return op.Max(op.Min(a, gate), op.Min(b, -gate))


def _guarded(x: Value, condition: Value, is_taken: bool, depth: int = 0) -> Value:
    """x where it is chosen, and something other than NaN elsewhere."""
    node = x.producer
    if node is None or node.op not in _POINTWISE or depth == _MAX_GUARDED_DEPTH:
        return x
    inputs = [_guarded(value, condition, is_taken, depth + 1) for value in node.inputs]
    index, safe = _PARTIAL.get(node.op, (0, 0))
    operand = inputs[index]
    is_total = node.op == "Pow" and inputs[1].is_constant and (inputs[1].data % 1 == 0).all()
    is_guarded = (
        operand.producer and operand.producer.op == "Where" and operand.producer.inputs[0] is condition
    )
    if node.op in _PARTIAL and not (is_total or is_guarded or operand.is_constant):
        inputs[index] = op.Where(condition, operand, safe) if is_taken else op.Where(condition, safe, operand)
    return x if inputs == node.inputs else rebuild(node, *(None if v.is_absent else v for v in inputs))[0]


@rule("Where(condition, a, b)", exactness="exact", stage="prepare")
def guard_unchosen_branch(condition: Value, a: Value, b: Value) -> Value | None:
    """In Where(x > 0, log(x), 0) the log may as well be taken of 1 where it is not chosen, and then is never NaN."""
    require(a.dtype.kind == "f")
    guarded = _guarded(a, condition, True), _guarded(b, condition, False)
    return None if guarded == (a, b) else op.Where(condition, *guarded)


@rule(
    "Where(IsNaN(Softmax(scores, axis=axis)), zero, Softmax(scores, axis=axis))",
    exactness="exact",
    stage="prepare",
)
def softmax_of_masked_rows(scores: Value, zero: float, axis: int) -> Value | None:
    """Softmax gives NaN for a row that is all -inf. Such a row can be lifted to 0 and its result wiped."""
    require(zero == 0 and scores.dtype == np.float32)
    # Halving parts the lowest float from -inf, which some pools take for one another.
    is_alive = step(op.ReduceMax(scores * 0.5, [axis]) + 0.75 * LARGEST)
    return op.Softmax(op.Max(scores, is_alive * -(2.0**100) * 2.0**100), axis=axis) * is_alive
