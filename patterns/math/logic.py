"""Comparisons, boolean logic, Where and Trilu, most of them computed with floats."""

from functools import partial

import numpy as np

from rewriter import Array, Node, Value, op, rebuild, require, rule
from rewriter.authoring import may_be_infinite, target_precision, value_range

from ..shared.axes import expand, padded_shape
from ..shared.lengths import positions_along
from ..shared.numbers import (
    LARGEST,
    as_float,
    cast,
    equals,
    halved_and_finite,
    is_finite,
    largest_float,
    overflowed,
    selected,
    signs,
    step,
)

# For each operator that gives NaN outside its domain: the operand at fault, and a value inside it.
_PARTIAL = {
    "Acos": (0, 0),
    "Acosh": (0, 1),
    "Asin": (0, 0),
    "Atanh": (0, 0),
    "Div": (1, 1),
    "Log": (0, 1),
    "Pow": (0, 1),
    "Reciprocal": (0, 1),
    "Sqrt": (0, 1),
}
_PASS_NAN_ON = {*_PARTIAL, *"Abs Add Clip Exp Max Min Mul Neg Relu Sigmoid Sub Tanh".split()}
_MAX_GUARDED_DEPTH = 6


def _truth(ones_and_zeros: Value) -> Value:
    return op.Cast(ones_and_zeros, to=np.bool_)


@rule("(Greater | Less | Equal)(a, b)")
def compare_by_difference(node: Node, a: Value, b: Value) -> Value:
    """a > b where a - b > 0, and a == b where a - b is 0. Infinities are made finite first. Holds but for NaN."""
    require(node.op != "Equal" or a is not b or a.dtype.kind != "f", "arithmetic cannot tell NaN from a number")
    a, b = as_float(a), as_float(b)
    require(not any(np.isnan(x.data).any() for x in (a, b) if x.is_constant), "it compares with NaN")
    if (may_be_infinite(a) and may_be_infinite(b)) or not all(is_finite(x) for x in (a, b) if x.is_constant):
        a, b = halved_and_finite(a), halved_and_finite(b)
    return _truth(equals(a, b) if node.op == "Equal" else step(a - b if node.op == "Greater" else b - a))


@rule("Equal(ReduceMax(x, axes, **rest), bound)", exactness="exact", stage="prepare")
def all_minus_infinity(x: Value, axes: Value | None, bound: Array, **rest: int) -> Value:
    """max(x) is -inf where max(x / 2) lies below every halved float."""
    require(x.dtype == np.float32 and bound.size == 1 and bound.item() == -np.inf)
    return op.Less(op.ReduceMax(halved_and_finite(x), axes, **rest), np.full(bound.shape, -0.625 * largest_float(x)))


@rule("Less(a, b)", exactness="exact")
def less_by_greater(a: Value, b: Value) -> Value:
    """a < b is b > a."""
    return op.Greater(b, a)


@rule("Greater(a, b)", exactness="exact")
def greater_by_less(a: Value, b: Value) -> Value:
    """a > b is b < a."""
    return op.Less(b, a)


@rule("(GreaterOrEqual | LessOrEqual)(a, b)")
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


@rule("IsNaN(x)", exactness="exact")
def nan_by_comparison(x: Value) -> Value:
    """Only NaN differs from itself."""
    return op.Not(op.Equal(x, x))


@rule("IsInf(x, detect_negative=negative, detect_positive=positive)", exactness="exact")
def infinity_by_comparison(x: Value, negative: int, positive: int) -> Value:
    """An infinity is a number, not NaN, that lies beyond the largest finite one."""
    require((negative or positive) and x.dtype.kind == "f")
    size = op.Abs(x) if negative and positive else x if positive else -x
    # A comparison that is lowered to arithmetic gives no answer for NaN. The first operand rules that lowering out.
    return op.And(op.Equal(x, x), op.Greater(size, np.finfo(x.dtype).max))


@rule("(Slice | Split | Tile)(x, *_, **_)", exactness="exact")
def move_booleans_as_floats(node: Node, x: Value) -> list[Value]:
    """Booleans are cut and repeated as ones and zeros are."""
    require(x.dtype == bool)
    return [_truth(part) for part in rebuild(node, as_float(x))]


@rule("Sign(x)", exactness="exact")
def sign_by_clip(x: Value) -> Value:
    """Magnified until nothing lies between 0 and 1 in size, x clips to its sign."""
    return cast(signs(as_float(x)), x.dtype)


@rule("Where(condition, a, b)", exactness="exact", stage="simplify")
def where_always(node: Node, condition: Value, a: Value, b: Value) -> Value | None:
    """A Where whose condition is all true, or all false, is one of its branches."""
    if not condition.is_constant or condition.data.any() != condition.data.all():
        return None
    return expand(a if condition.data.all() else b, node.output.shape)


@rule("Where(condition, a, b)", exactness="exact")
def where_by_products(condition: Value, a: Value, b: Value) -> Value | None:
    """Where(c, a, b) = c * a + (1 - c) * b, if both branches are known to be finite."""
    if a.dtype.kind == "f" and max(value_range(a).magnitude, value_range(b).magnitude) > LARGEST:
        return None
    chosen = as_float(condition)
    return cast(chosen * as_float(a) + (1 - chosen) * as_float(b), a.dtype)


@rule("Where(condition, a, b)")
def where_by_extrema(condition: Value, a: Value, b: Value) -> Value | None:
    """With g = inf where c holds and -inf elsewhere, Where(c, a, b) = max(min(a, g), min(b, -g)), but for NaN."""
    require(a.dtype == np.float32 and not any(x.is_constant and np.isnan(x.data).any() for x in (a, b)))
    # If all are alike, a gate is a bound, and a branch all infinite.
    require(not condition.is_constant or condition.data.any() != condition.data.all())

    def chosen(reach: float, a: Value, b: Value) -> Value:
        if condition.is_constant:
            gate = Value.of(np.where(condition.data, reach, -reach).astype(np.float32))
        else:
            gate = (as_float(condition) * 2 - 1) * reach if is_narrow else overflowed(as_float(condition) - 0.5)
        return op.Max(op.Min(a, gate), op.Min(b, -gate))

    # Where nothing may overflow, the largest float stands for infinity, unless the model has a larger one here.
    is_narrow, largest = target_precision().is_narrow, largest_float(a)
    if is_narrow and not any(x.is_constant and largest < value_range(x).magnitude < np.inf for x in (a, b)):
        return selected(partial(chosen, largest), a, b)
    return chosen(np.inf, a, b)


def _guarded(x: Value, condition: Value, is_taken: bool, depth: int = 0) -> Value:
    """x where it is chosen, and something other than NaN elsewhere."""
    node = x.producer
    if node is None or depth == _MAX_GUARDED_DEPTH:
        return x
    # A Softmax gives NaN for a row that is all -inf, and acts pointwise on rows that are chosen as a whole.
    is_by_rows = node.op == "Softmax" and not node["flatten"] and condition.rank <= x.rank
    if node.op not in _PASS_NAN_ON and not (is_by_rows and padded_shape(condition, x.rank)[node["axis"]] == 1):
        return x
    followed = 0 if is_by_rows else 1 if node.op == "Clip" else len(node.inputs)  # Clip's bounds must stay scalars.
    inputs = [_guarded(v, condition, is_taken, depth + 1) for v in node.inputs[:followed]] + node.inputs[followed:]
    index, safe = _PARTIAL.get(node.op, (0, 0))
    operand = inputs[index]
    is_total = node.op == "Pow" and inputs[1].is_constant and (inputs[1].data % 1 == 0).all()
    source = operand.producer
    is_guarded = (
        source and source.op == "Where" and source.inputs[0] is condition and source.inputs[1 + is_taken].is_constant
    )
    if (node.op in _PARTIAL or is_by_rows) and not (is_total or is_guarded or operand.is_constant):
        inputs[index] = op.Where(condition, operand, safe) if is_taken else op.Where(condition, safe, operand)
    return x if inputs == node.inputs else rebuild(node, *(None if v.is_absent else v for v in inputs))[0]


@rule("Where(condition, a, b)", exactness="exact", stage="prepare")
def guard_unchosen_branch(condition: Value, a: Value, b: Value) -> Value | None:
    """In Where(x > 0, log(x), 0) the log may as well be taken of 1 where it is not chosen, and then is never NaN."""
    require(a.dtype.kind == "f")
    guarded = _guarded(a, condition, True), _guarded(b, condition, False)
    return None if guarded == (a, b) else op.Where(condition, *guarded)


@rule("Where(IsNaN(Softmax(scores, axis=axis)), zero, Softmax(scores, axis=axis))", stage="prepare")
def softmax_of_masked_rows(node: Node, scores: Value, zero: float, axis: int) -> Value:
    """A row of -inf, whose Softmax is NaN, can be lifted to 0 and its result wiped. No score may be NaN or +inf."""
    require(zero == 0 and scores.dtype == np.float32 and node.output.rank == scores.rank)
    if target_precision().is_narrow and not may_be_infinite(scores):
        # There the test below would take a mask of -1e9 for one of -inf. The floor keeps such a row from overflowing.
        return op.Softmax(op.Max(scores, -largest_float(scores)), axis=axis)
    is_alive = step(op.ReduceMax(halved_and_finite(scores), [axis]) + 0.625 * largest_float(scores))
    return op.Softmax(op.Max(scores, overflowed(is_alive, -1)), axis=axis) * is_alive


@rule("Trilu(x, k, upper=upper)", exactness="exact")
def trilu_to_where(x: Value, upper: int, k: int = 0) -> Value:
    """Trilu keeps x under a constant triangular mask."""
    rows, columns = (np.arange(int(size)) for size in x.shape[-2:])
    offsets = columns - rows[:, None]
    return op.Where(offsets >= k if upper else offsets <= k, x, 0)


@rule("Trilu(x, k, upper=upper)", exactness="exact", stage="fallback")
def trilu_by_positions(x: Value, k: Value | None, upper: int) -> Value:
    """Trilu keeps x where a column's number, less the row's, is at least or at most k. Any of them may be free."""
    require(k is None or k.size == 1)
    diagonal = op.Unsqueeze(positions_along(x, -2), [1])
    diagonal = diagonal + k if k else diagonal
    return op.Where((op.Less if upper else op.Greater)(positions_along(x, -1), diagonal), 0, x)
