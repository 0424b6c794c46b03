"""Casts, rounding, and integer work done with floats. Exact while no integer passes 2 ** 24."""

from collections.abc import Sequence

import numpy as np

from rewriter import Array, Node, Value, op, rebuild, require, rule
from rewriter.extents import LARGEST_EXACT_INTEGER, extent, limits_of
from rewriter.schemas import signature

from ._numbers import (
    as_float,
    require_float32,
    rounded,
    step,
    true_quotient,
    truncated,
)

_SAME_IN_FLOATS = """(Abs | Add | Clip | Concat | CumSum | Einsum | Expand | Gather | GatherElements | GatherND | Gemm
    | MatMul | Max | MaxPool | Min | Mul | Neg | Pad | ReduceL1 | ReduceMax | ReduceMin | ReduceProd | ReduceSum
    | ReduceSumSquare | Relu | ScatterElements | ScatterND | Sub)"""


@rule(f"{_SAME_IN_FLOATS}(x, *_, **_)", exactness="exact")
def compute_in_floats(node: Node, x: Value) -> Value | None:
    """Sums, products and selections of integers are the same in floats."""
    newest = signature(node.op)
    if x.dtype.kind not in "iub" or newest is None:
        return None
    variable = newest.input_type(0)[0]
    inputs = [
        None if value.is_absent else as_float(value) if newest.input_type(index)[0] == variable else value
        for index, value in enumerate(node.inputs)
    ]
    result = rebuild(node, *inputs)[0]
    return _as_integers(result, node.output)


def _as_integers(whole: Value, like: Value) -> Value:
    """Casts floats that are known to be whole. A narrow type wraps around, which has to be ruled out."""
    known = extent(like)
    if like.dtype.kind != "i" or like.dtype.itemsize < 4:
        is_moved = like.producer is not None and like.producer.op.startswith(
            ("Concat", "Expand", "Gather", "Max", "Pad")
        )
        require(extent(whole).fits(like.dtype) or is_moved or like.dtype == bool, f"{like.dtype} may wrap around")
        whole = whole if extent(whole).fits(like.dtype) else op.Clip(whole, known.low, known.high)
    return op.Cast(whole, to=like.dtype)


@rule("Cast(x, **_)", exactness="exact", stage="simplify")
def drop_idle_cast(node: Node, x: Value) -> Value | None:
    """A Cast to a tensor's own type does nothing."""
    return x if x.dtype == node.output.dtype else None


@rule("Cast(Cast(x, **_), **_)", exactness="exact", stage="simplify")
def skip_lossless_cast(node: Node, x: Value) -> Value:
    """A Cast that changes no value need not come before another."""
    between = node.inputs[0].dtype
    require(x.dtype.kind in "fiub" and between.kind in "fiub")
    require(node.output.dtype != object)  # How a number is spelt as a string depends on its type.
    if between.kind == "f":
        is_lossless = np.can_cast(x.dtype, between) and (x.dtype.kind == "f" or x.dtype.itemsize < 8)
    else:
        is_wide = between == np.int64 and x.dtype != np.uint64  # A float beyond int64 has no defined cast.
        is_lossless = extent(x).is_whole and (
            is_wide or extent(x).fits(between) or (between == np.int32 and x.dtype.kind == "f")
        )
    require(is_lossless)
    return x if x.dtype == node.output.dtype else rebuild(node, x)[0]


@rule("CastLike(x, like, **rest)", exactness="exact", stage="simplify")
def cast_like_to_cast(x: Value, like: Value, **rest: object) -> Value:
    """CastLike needs only the type of its second input."""
    return op.Cast(x, to=like.dtype, **rest)  # type: ignore[arg-type]


@rule("Cast(x, **_)")
def make_whole_before_cast(node: Node, x: Value) -> Value | None:
    """A Cast to bool is 1 where x is not 0, and one to an integer type drops the fraction."""
    dtype = node.output.dtype
    if dtype.kind == "b":
        require(not (extent(x).is_whole and extent(x).fits(dtype)))
        return op.Cast(step(op.Abs(as_float(x))), to=dtype)
    if dtype.kind not in "iu" or extent(x).is_whole:
        return None
    require_float32(x)
    if dtype.kind == "i" and dtype.itemsize >= 4:
        return op.Cast(truncated(x), to=dtype)
    low, high = limits_of(dtype)
    require(low - 1 < extent(x).low and extent(x).high < high + 1, f"a value may lie outside {dtype}")
    return op.Cast(op.Clip(truncated(x), low, high), to=dtype)


@rule("Round(x)")
def round_by_offset(x: Value) -> Value:
    """Adding 2 ** 23 and taking it away again rounds half to even. Holds for finite x."""
    require_float32(x)
    known = extent(x)
    if known.magnitude > LARGEST_EXACT_INTEGER:
        return rounded(x)
    return op.Clip(rounded(x), np.rint(known.low), np.rint(known.high))  # So that a narrow Cast can still be proved.


@rule("(Floor | Ceil)(x)")
def floor_by_rounding(node: Node, x: Value) -> Value:
    """floor(x) is the nearest whole number, less 1 where that lies above x. Holds for finite x."""
    require_float32(x)
    nearest = rounded(x)
    return nearest - step(nearest - x) if node.op == "Floor" else nearest + step(x - nearest)


@rule("(Floor | Ceil | Round | Cast)(Div(x, divisor), **_)", exactness="exact", stage="prepare")
def divide_truly_before_rounding(node: Node, x: Value, divisor: Value) -> Sequence[Value] | None:
    """Before rounding, a constant divisor is made a run-time one, so that no backend takes its reciprocal."""
    require(x.dtype == np.float32 and divisor.is_constant and (node.op != "Cast" or node.output.dtype.kind in "iu"))
    is_power_of_two = (np.abs(np.frexp(divisor.data)[0]) == 0.5).all()
    return None if is_power_of_two else rebuild(node, true_quotient(x, divisor))


def _whole_quotient(a: Value, b: Value, floors: bool) -> Value:
    quotient = true_quotient(a, b)
    return op.Floor(quotient) if floors or min(extent(a).low, extent(b).low) >= 0 else truncated(quotient)


@rule("Div(a, b)", exactness="exact")
def divide_integers_in_floats(node: Node, a: Value, b: Value) -> Value | None:
    """Integer division is float division with the fraction dropped."""
    if a.dtype.kind not in "iu":
        return None
    return _as_integers(_whole_quotient(as_float(a), as_float(b), floors=False), node.output)


@rule("Mod(a, b, fmod=truncates)", exactness="exact")
def remainder_in_floats(node: Node, a: Value, b: Value, truncates: int) -> Value:
    """The remainder of integers is a - b * q, where q is a / b rounded down or, with `fmod`, towards zero."""
    require(a.dtype.kind in "iu", "the remainder of floats can be had only approximately")
    a, b = as_float(a), as_float(b)
    return _as_integers(a - _whole_quotient(a, b, floors=not truncates) * b, node.output)


@rule("Mod(a, b, fmod=truncates)", exactness="exact")
def remainder_by_division(a: Value, b: Value, truncates: int) -> Value:
    """With `fmod`, the remainder of integers is a - a / b * b. Without, b is added where their signs differ."""
    require(a.dtype in (np.int32, np.int64))
    rest = a - a / b * b
    if truncates:
        return rest
    differs = op.Or(op.And(op.Less(rest, 0), op.Greater(b, 0)), op.And(op.Greater(rest, 0), op.Less(b, 0)))
    return rest + op.Cast(differs, to=a.dtype) * b


@rule("Mod(a, b, fmod=1)")
def remainder_by_power_of_two(a: Value, b: Array) -> Value:
    """a - b * trunc(a / b) rounds nowhere if b is 1, 2, 4 and so on. Holds for finite a."""
    require_float32(a)
    require((np.abs(np.frexp(b)[0]) == 0.5).all() and (np.abs(b) >= 1).all())
    return a - truncated(a * (1 / b)) * b


@rule("Mod(a, b, fmod=truncates)", exactness="approximate", stage="fallback")
def remainder_of_floats(a: Value, b: Value, truncates: int) -> Value:
    """a - b * q, for the whole quotient q. It is off by a rounding of a, and by b just beside a multiple of b."""
    require_float32(a)
    return a - (truncated(a / b) if truncates else op.Floor(a / b)) * b
