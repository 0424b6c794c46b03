"""Steps of arithmetic, most of which do logic and integer work with floats."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from rewriter import Array, Node, Precision, Value, op, require
from rewriter.authoring import (
    inherit_infinities,
    is_masked,
    limits_exceeded,
    may_be_infinite,
    must_be_exact,
    target_precision,
    value_range,
)

from .axes import at_run_time, expand, lying_along, padded_shape

LARGEST = float(np.finfo(np.float32).max)
# Fitted by reweighted least squares. The tanh of this odd polynomial is within 6e-8 of erf everywhere.
ATANH_OF_ERF = (1.12837971, 0.102765481, -1.8438372e-4, -6.25719545e-4, 8.97125748e-5, -5.98568835e-6, 1.58960078e-7)
_ALL_WHOLE_FROM = 2.0**23


def require_float32(*values: Value) -> None:
    for value in values:
        require(value.dtype == np.float32, f"it computes in {value.dtype}, not in float32")


def require_countable(places: int) -> None:
    precision = target_precision()
    require(places <= precision.exact_integers, f"it indexes more places than {precision} can count")


def require_floats() -> None:
    """For a form that leans on large numbers beside small ones, which no scale of 8 bits holds together."""
    require(target_precision() is not Precision.EIGHT_BITS, "8 bits are too few for that")


def largest_float(x: Value) -> float:
    """That of its type, or else that of the backend."""
    require_floats()
    return min(float(np.finfo(x.dtype).max), target_precision().largest)


def as_float(x: Value) -> Value:
    """The same numbers in float32."""
    if x.dtype.kind not in "iub":
        require_float32(x)
        return x
    if x.is_constant and x.size:
        precision, largest = target_precision(), max(-int(x.data.min()), int(x.data.max()))
        bound = precision.exact_integers
        require(largest <= bound, f"an integer is past {bound:,}, which {precision} would round")
    return op.Cast(x, to=np.float32)


def cast(x: Value, dtype: np.dtype[np.generic] | type) -> Value:
    return x if x.dtype == dtype else op.Cast(x, to=dtype)


def is_finite(x: Value) -> bool:
    """False for a constant that holds an infinity or NaN, and for what a mask has added one to."""
    if x.is_constant:
        return x.dtype.kind != "f" or bool(np.isfinite(x.data).all())
    return not is_masked(x)


def halved_and_finite(x: Value) -> Value:
    """x / 2, with the infinities just beyond every other value. That keeps the order, and doubling brings them back."""
    beyond = 0.75 * largest_float(x)
    return op.Clip(x * 0.5, -beyond, beyond)


def selected(select: Callable[..., Value], *sources: Value) -> Value:
    """select(*sources), for a selection that is right only for finite values, such as a product with one-hot rows."""
    if not any(map(_may_hold_infinity, sources)):
        return select(*sources)
    inherit_infinities(result := _doubled(select(*map(halved_and_finite, sources))), sources)
    return result


def _doubled(half: Value) -> Value:
    """Undoes `halved_and_finite`. What overflows float16 does not overflow float32, so there it is divided by 0."""
    if not target_precision().is_narrow:
        return half * 2
    return half / op.Clip((0.625 * largest_float(half) - op.Abs(half)) * 2.0**-13, 0, 0.5)


def _may_hold_infinity(x: Value) -> bool:
    return not is_finite(x) if x.is_constant else may_be_infinite(x)


def require_slack(node: Node) -> None:
    """For a rule that rounds differently where the node itself is exact to the last bit."""
    require(not must_be_exact(node.output), "its result is rounded or compared later, where the last bit counts")


def signs(x: Value, least: int = -1) -> Value:
    """x magnified until nothing lies between 0 and 1 in size, and clipped to 1. The least float32 is 2 ** -149."""
    if (known := value_range(x)).is_whole:
        return op.Clip(x, least, 1)
    if not target_precision().is_narrow:
        return op.Clip(x * 2.0**75 * 2.0**75, least, 1)
    bits, x = int(math.log2(largest_float(x))), op.Clip(x, least, 1)
    for _ in range(math.ceil(-math.log2(known.grain) / bits)):
        x = op.Clip(x * 2.0**bits, least, 1)
    return x


def overflowed(x: Value, sign: int = 1) -> Value:
    """sign * x * inf for |x| >= 1/2, but 0 where x is 0. Where nothing may overflow, inf is the largest float."""
    if target_precision().is_narrow:
        return x * (sign * largest_float(x))
    return x * (sign * 2.0**100) * 2.0**100


def is_power_of_two(data: Array) -> bool:
    """Whether each element is one, in size. Dividing by it then rounds nothing."""
    return bool((np.abs(np.frexp(data)[0]) == 0.5).all())


def step(x: Value) -> Value:
    """1 where x > 0, else 0."""
    if value_range(x).is_whole or limits_exceeded(lambda: op.Sign(op.Relu(x))):
        return signs(x, least=0)
    return op.Sign(op.Relu(x))


def equals(a: Value, b: Value | Array) -> Value:
    """1 where a == b, else 0, for finite numbers."""
    distance = op.Abs(a - b)
    return op.Relu(1 - distance) if value_range(distance).is_whole else 1 - step(distance)


def one_hot(indices: Value, length: int, axis: int) -> Value:
    """For float indices with an axis of size 1 there: 1 at each index along that axis, else 0."""
    require_countable(length)
    return equals(indices, np.arange(length).reshape(lying_along(axis, indices.rank)))


def from_the_front(indices: Value, length: int | Array) -> Value:
    """Integer indices as floats, with negative ones counted back from the length."""
    floats = as_float(indices)
    return floats if value_range(indices).low >= 0 else floats + step(-floats) * length


def nearest_whole(x: Value) -> Value:
    """Rounds half to even, for |x| < 2 ** 22. Beside this offset a float32 has no room for a fraction."""
    if target_precision().is_narrow:
        return op.Round(x)
    return x + 1.5 * _ALL_WHOLE_FROM - 1.5 * _ALL_WHOLE_FROM


def rounded(x: Value) -> Value:
    """Rounds half to even, for any finite x."""
    require(not target_precision().is_narrow, "no offset rounds alike in float32 and in fewer bits")
    rough = (op.Relu(x) + _ALL_WHOLE_FROM - _ALL_WHOLE_FROM) - (op.Relu(-x) + _ALL_WHOLE_FROM - _ALL_WHOLE_FROM)
    if value_range(x).magnitude <= _ALL_WHOLE_FROM:
        return rough
    # Past 2 ** 23 the offset itself rounds, and what it took has to be given back.
    return rough + nearest_whole(op.Clip(x - rough, -4, 4))


def truncated(x: Value) -> Value:
    return op.Floor(x) if value_range(x).low >= 0 else op.Floor(op.Relu(x)) - op.Floor(op.Relu(-x))


def true_quotient(a: Value, b: Value) -> Value:
    """a / b by a real division. Backends multiply by a constant's reciprocal, after which 41 / 41 < 1."""
    rank = max(a.rank, b.rank)
    shape = [own if other == 1 else other for own, other in zip(*(padded_shape(x, rank) for x in (a, b)), strict=True)]
    return at_run_time(expand(a, shape, b), b) / at_run_time(expand(b, shape, a), a)


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """By Horner's rule, with the constant term first."""
    total = x * coefficients[-1] + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        total = total * x + coefficient
    return total


def odd_polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    return x * polynomial(x * x, coefficients)


def saturating_polynomial(x: Value, coefficients: Sequence[float], reach: float) -> Value:
    """An odd one, whose values past its reach make no difference. Float16 holds neither those nor tiny coefficients."""
    if not target_precision().is_narrow:
        return odd_polynomial(x, coefficients)
    scaled = [coefficient * reach ** (2 * n + 1) for n, coefficient in enumerate(coefficients)]
    return odd_polynomial(op.Clip(x * (1 / reach), -1, 1), scaled)


def biased(x: Value, bias: Value | None) -> Value:
    return x + bias if bias else x
