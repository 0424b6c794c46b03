"""Arithmetic on two or more tensors, and broadcasting."""

from functools import reduce

import numpy as np

from rewriter import Array, Node, Value, op, rebuild, require, rule
from rewriter.authoring import Shape, limits_exceeded, product

from ..shared.axes import as_result, at_run_time, expand, is_uniform, pad_axis, padded_shape, reshape
from ..shared.numbers import is_finite, is_power_of_two, require_slack, selected

_BINARY = "(Add | Sub | Mul | Div | Max | Min)"
_POINTWISE = """(Abs | Acos | Acosh | Add | Asin | Asinh | Atan | Atanh | Ceil | Celu | Clip | Cos | Cosh | Div | Elu
    | Erf | Exp | Floor | Gelu | HardSigmoid | HardSwish | LeakyRelu | Log | Mul | Neg | Pow
    | Reciprocal | Relu | Round | Selu | Sigmoid | Sign | Sin | Sinh | Softsign | Sqrt | Sub | Tan | Tanh
    | ThresholdedRelu)"""


def _is_float(x: Value) -> bool:
    return x.dtype.kind == "f"


def _is_full_size(x: Value, node: Node) -> bool:
    """Whether it is computed at run time, and is not broadcast."""
    return not x.is_constant and padded_shape(x, node.output.rank) == node.output.shape


def _full_size_first(node: Node, a: Value, b: Value) -> tuple[Value, Value]:
    """The operands, with one of full size first if they commute."""
    if node.op in ("Sub", "Div") or _is_full_size(a, node):
        return a, b
    return (b, a) if a.is_constant or _is_full_size(b, node) else (a, b)


def _spanned_axes(x: Value, shape: Shape) -> range:
    """From the first to the last axis along which x varies."""
    varying = [axis for axis, size in enumerate(padded_shape(x, len(shape))) if size != 1]
    return range(varying[0], varying[-1] + 1) if varying else range(0)


@rule("Neg(Neg(x))", exactness="exact", stage="simplify")
def drop_double_negation(x: Value) -> Value:
    """-(-x) = x."""
    return x


@rule("Neg(x)", exactness="exact", stage="fallback")
def negate_by_product(x: Value) -> Value:
    """-x = x * -1."""
    return x * -1


@rule("Sub(a, b)", exactness="exact")
def subtract_by_adding(node: Node, a: Value, b: Value) -> Value:
    """a - b = a + (-b)."""
    require(_is_float(a))
    return op.Add(*((-b, a) if _is_full_size(b, node) and not _is_full_size(a, node) else (a, -b)))


@rule("Div(a, b)")
def divide_by_reciprocal(node: Node, a: Value, b: Value) -> Value:
    """a / b = a * b ** -1, for floats. Holds where that reciprocal is finite."""
    require(_is_float(a))
    is_one = a.is_constant and b.shape == node.output.shape and (a.data == 1).all()
    if not (is_one or (b.is_constant and is_power_of_two(b.data))):
        require_slack(node)
    if b.is_constant:
        with np.errstate(divide="ignore"):
            return op.Mul(a, 1 / b.data.astype(float))
    return b**-1 if is_one else b**-1 * a


@rule(f"{_BINARY}(a, b)", exactness="exact")
def uniform_constant_to_scalar(node: Node, a: Value, b: Value) -> Value | None:
    """A constant whose elements are all alike acts as a scalar, unless it broadcasts the other operand."""
    x, constant = sorted((a, b), key=lambda value: value.is_constant)
    require(constant.is_constant and (constant.rank or x.shape != node.output.shape))
    require(_is_full_size(x, node) and is_uniform(constant.data))
    x, scalar = reshape(x, node.output.shape), constant.data.flat[0]
    return op[node.op](scalar, x) if a is constant else op[node.op](x, scalar)


@rule("(Add | Sub | Mul | Div | Max | Min | Pow)(a, b)", exactness="exact")
def align_ranks(node: Node) -> Value | None:
    """Broadcasting gives an operand leading axes of size 1, which a Reshape can give it too."""
    if all(x.rank == node.output.rank or (x.is_constant and not x.rank) for x in node.inputs):
        return None
    return op[node.op](*(reshape(x, padded_shape(x, node.output.rank)) for x in node.inputs))


@rule(f"{_BINARY}(a, b)", exactness="exact")
def broadcast_along_one_axis(node: Node, a: Value, b: Value) -> Value | None:
    """If an operand varies along one run of axes, the other is [before, run, after] to it."""
    (x, y), shape = _full_size_first(node, a, b), node.output.shape
    require(_is_float(x) and _is_full_size(x, node) and not (y.is_constant and y.size == 1))
    require(x is node.inputs[0] or not _is_full_size(y, node))
    run = _spanned_axes(y, shape) or range(len(shape))
    before, length, after = (
        product(part) for part in (shape[: run.start], shape[run.start : run.stop], shape[run.stop :])
    )
    folded = (before, length) if after == 1 else (before, length, after)
    along = (1, length, 1)[y.is_constant and (before, after) != (1, 1) : len(folded)]
    if (x.shape, y.shape) == (folded, along) and x is node.inputs[0]:
        return None
    y = expand(reshape(y, padded_shape(y, len(shape))[run.start : run.stop]), shape[run.start : run.stop], x)
    return as_result(op[node.op](reshape(x, folded), reshape(y, along)), node)


@rule(f"{_BINARY}(a, b)", exactness="exact")
def broadcast_first_operand(node: Node, a: Value, b: Value) -> Value:
    """Broadcasting an operand is an Expand before the operator."""
    x, y = _full_size_first(node, a, b)
    require(_is_float(x) and not x.is_constant and not _is_full_size(x, node))
    return op[node.op](expand(x, node.output.shape, y), y)


@rule(f"{_BINARY}(a, b)", exactness="exact", stage="fallback")
def broadcast_both_operands(node: Node, a: Value, b: Value) -> Value:
    """Broadcasting is an Expand of each operand, and a constant equals itself computed at run time."""
    require(_is_float(a) and not (a.is_constant and b.is_constant))
    shape = node.output.shape
    require(a.is_constant or b.is_constant or a.shape != b.shape)
    require(node.op in ("Max", "Min") or not any(x.is_constant and x.shape == shape for x in (a, b)))
    return op[node.op](at_run_time(expand(a, shape, b), b), at_run_time(expand(b, shape, a), a))


@rule(f"{_BINARY}(a, b)", exactness="exact", stage="fallback")
def spread_scalar(node: Node) -> Value:
    """One number acts as a row of it does."""
    length = int(node.output.shape[-1]) if node.output.rank else 1
    is_scalar = [x.is_constant and x.size == 1 for x in node.inputs]
    require(length > 1 and any(is_scalar))
    pairs = zip(node.inputs, is_scalar, strict=True)
    operands = [expand(x, [*x.shape[:-1], length]) if spreads else x for x, spreads in pairs]
    # Where that escapes no limit, it would only double the search.
    require(not (before := limits_exceeded(node)) or not before <= limits_exceeded(lambda: op[node.op](*operands)))
    return op[node.op](*operands)


@rule("(Max | Min)(x, bound)", exactness="exact")
def extremum_to_clip(node: Node, x: Value, bound: Array) -> Value:
    """Max and Min with one number, other than NaN, are a Clip on one side."""
    require(bound.size == 1 and _is_float(x) and not np.isnan(bound).any())
    x = reshape(x, node.output.shape)
    return op.Clip(x, bound.item(), np.inf) if node.op == "Max" else op.Clip(x, -np.inf, bound.item())


@rule("Max(a, b)", stage="fallback")
def max_by_pooling(node: Node, a: Value, b: Value) -> Value:
    """The larger of two rows is a MaxPool over both, and one finite number is a row of padding."""
    require(_is_float(a) and not a.is_constant and (is_finite(b) or not b.is_constant))

    def row(x: Value) -> Value:
        return reshape(expand(x, node.output.shape, a, b), [1, 1, 1, product(node.output.shape)])

    def larger(rows: Value) -> Value:
        return as_result(op.MaxPool(rows, kernel_shape=[2, 1]), node)

    if b.is_constant and b.size == 1:
        return larger(pad_axis(row(a), 2, 0, 1, b.data.item()))
    return selected(larger, op.Concat(row(a), row(b), axis=2))


@rule("(Add | Mul)(a, b)", exactness="exact")
def constant_last(node: Node, a: Value, b: Value) -> Value | None:
    """Add and Mul commute."""
    return op[node.op](b, a) if node.inputs[0] is a and a.is_constant and not b.is_constant else None


@rule("Min(a, b)", exactness="exact")
def min_by_max(a: Value, b: Value) -> Value:
    """min(a, b) = -max(-a, -b)."""
    require(_is_float(a))
    return -op.Max(-a, -b)


@rule("(Max | Min | Sum)(*operands)")
def chain_operands(node: Node, *operands: Value) -> Value | None:
    """Max, Min and Sum of any number of operands are a chain of two at a time."""
    if node.op != "Sum" and len(operands) == 2:
        return None
    return reduce(op["Add" if node.op == "Sum" else node.op], operands)


@rule("Mean(*operands)")
def mean_by_sum(*operands: Value) -> Value:
    """The mean is the sum over the count."""
    return op.Sum(*operands) * (1 / len(operands))


@rule(f"{_POINTWISE}(*operands, **_)", exactness="exact")
def elementwise_on_a_row(node: Node, *operands: Value | None) -> Value | None:
    """A function of one tensor, element by element, does not mind its shape."""
    live = [x for x in operands if x and not (x.is_constant and x.size == 1)]
    if len(live) != 1 or live[0].is_constant or node.output.rank in (2, 3, 4):
        return None
    require(node.op != "Clip" or live[0] is operands[0])  # Its bounds must stay scalars.
    on_a_row = [x and reshape(x, [1, product(x.shape)] if x is live[0] else []) for x in operands]
    return as_result(rebuild(node, *on_a_row)[0], node)
