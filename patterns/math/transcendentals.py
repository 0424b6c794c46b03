"""Elementary functions in float32, from powers, Tanh, Softmax and arithmetic."""

import math

from rewriter import Array, Node, Value, op, require, rule
from rewriter.authoring import product, value_range

from ..shared.axes import is_uniform, narrow, pad, reshape
from ..shared.numbers import (
    ATANH_OF_ERF,
    as_float,
    nearest_whole,
    odd_polynomial,
    require_float32,
    saturating_polynomial,
    step,
)

_MAX_SQUARED = 16
_SINE = [(-1) ** n / math.factorial(2 * n + 1) for n in range(7)]
_ARCTANGENT = [(-1) ** n / (2 * n + 1) for n in range(8)]
# The first parts have so few bits that their whole multiples are exact.
_PI_IN_PARTS = (3.140625, 127 / 2**17, math.pi - 3.140625 - 127 / 2**17)


@rule("Sqrt(x)")
def sqrt_by_power(x: Value) -> Value:
    """sqrt(x) = x ** 0.5."""
    return x**0.5


@rule("Reciprocal(x)")
def reciprocal_by_division(x: Value) -> Value:
    """The reciprocal is 1 / x."""
    return 1 / x


@rule("Pow(x, exponent)")
def power_with_float_exponent(node: Node, x: Value, exponent: Value) -> Value | None:
    """An integer exponent equals itself as a float, and an exponent whose elements are alike is one number."""
    require_float32(x)
    if exponent.is_constant and exponent.rank and is_uniform(exponent.data):
        return op.Expand(x ** float(exponent.data.flat[0]), node.output.shape if x.is_static else exponent.shape)
    return None if exponent.dtype == x.dtype else x ** as_float(exponent)


@rule("Pow(x, exponent)")
def power_by_products(x: Value, exponent: Array) -> Value | None:
    """x ** 2 = x * x, and x ** 3 = x * x * x."""
    if exponent.shape != () or exponent.item() not in (2, 3):
        return None
    return x * x if exponent.item() == 2 else x * x * x


@rule("Pow(x, exponent)", stage="fallback")
def power_by_squaring(x: Value, exponent: Array) -> Value:
    """x ** 2n = (x ** n) ** 2, x ** (2n + 1) is x times that, and x ** -n = (1 / x) ** n. Up to the 16th power."""
    require(x.dtype.kind == "f" and exponent.shape == () and abs(exponent.item()) in range(1, _MAX_SQUARED + 1))
    result = base = x if exponent > 0 else 1 / x
    for bit in f"{abs(int(exponent)):b}"[1:]:
        result = result * result * base if bit == "1" else result * result
    return result


@rule("Pow(x, y)", stage="fallback")
def power_by_logarithm(x: Value, y: Value) -> Value:
    """x ** y = exp(y * log |x|), negated where x < 0 and y is odd. Holds where the power is finite."""
    require_float32(x, y)
    require(not y.is_constant or y.size > 1)
    is_zero = 1 - step(magnitude := op.Abs(x))  # Not every backend makes -inf of log(0).
    root = op.Exp((op.Log(magnitude + is_zero) - is_zero * 1e30) * (y * 0.5))  # Nor inf of a large exponent.
    size = root * root
    if value_range(x).low >= 0:
        return size
    is_odd = op.Abs(y - op.Round(y * 0.5) * 2)
    return size * (step(-x) * is_odd * -2 + 1)


@rule("Exp(x)")
def exp_by_softmax(x: Value) -> Value:
    """With (p, q) = softmax(x / 2, 0), exp(x) = (p / q) ** 2. Halving keeps q clear of underflow."""
    require_float32(x)
    both = op.Softmax(pad(reshape(x * 0.5, [product(x.shape), 1]), [0], [1]), axis=1)
    root = narrow(both, 1, 0, 1) / narrow(both, 1, 1, 2)
    return reshape(root * root, x.shape, x)


@rule("Log(x)")
def log_by_refinement(x: Value) -> Value:
    """log(x) is near sinh(log(x) / 1024) * 1024, which takes only powers. Halley's method does the rest."""
    require_float32(x)
    guess = (x ** (1 / 1024) - x ** (-1 / 1024)) * 512
    start = y = op.Clip(guess, -110, 110)
    for _ in range(2):
        half = op.Exp(y * -0.5)
        ratio = x * half * half
        y = y + ((ratio + 1) ** -1 * -4 + 2)
    return y + (guess - start)  # The last term is 0, or the infinity of log(0).


@rule("Erf(x)")
def erf_by_tanh(x: Value) -> Value:
    """erf(x) is the tanh of an odd polynomial, to within 3e-7."""
    require_float32(x)
    return op.Tanh(saturating_polynomial(x, ATANH_OF_ERF, reach=4))


@rule("(Sin | Cos)(x)")
def sine_by_series(node: Node, x: Value) -> Value:
    """Less a multiple of pi, x lies where the sine's series converges fast. Holds for |x| < 100,000."""
    require_float32(x)
    shift = 0.5 if node.op == "Cos" else 0.0
    turns = nearest_whole(x * (1 / math.pi) + shift)
    multiple = turns - shift if shift else turns
    for part in _PI_IN_PARTS:
        x = x - multiple * part
    parity = turns - nearest_whole(turns * 0.5) * 2
    return odd_polynomial(x, _SINE) * (parity * parity * -2 + 1)


@rule("Tan(x)")
def tan_by_quotient(x: Value) -> Value:
    """tan(x) = sin(x) / cos(x)."""
    return op.Sin(x) / op.Cos(x)


@rule("Atan(x)")
def atan_by_series(x: Value) -> Value:
    """atan(x) = 2 atan(x / (1 + sqrt(1 + x * x))). Twice halved, its series converges fast."""
    require_float32(x)
    x = op.Clip(x, -1e18, 1e18)
    for _ in range(2):
        x = x / (op.Sqrt(x * x + 1) + 1)
    return odd_polynomial(x, [4 * coefficient for coefficient in _ARCTANGENT])


@rule("Asin(x)")
def asin_by_atan(x: Value) -> Value:
    """asin(x) = 2 atan(x / (1 + sqrt(1 - x * x)))."""
    return op.Atan(x / (op.Sqrt((1 - x) * (x + 1)) + 1)) * 2


@rule("Acos(x)")
def acos_by_atan(x: Value) -> Value:
    """acos(x) = 2 atan(sqrt((1 - x) / (1 + x)))."""
    return op.Atan(op.Sqrt((1 - x) / (x + 1))) * 2


@rule("Cosh(x)")
def cosh_by_exp(x: Value) -> Value:
    """cosh(x) = (exp(x) + exp(-x)) / 2, for |x| < 88."""
    grown = op.Exp(op.Abs(x))
    return (grown + grown**-1) * 0.5


@rule("Sinh(x)")
def sinh_by_tanh(x: Value) -> Value:
    """sinh(x) = tanh(x) * cosh(x), which unlike a difference of exponentials is accurate near 0. For |x| < 88."""
    return op.Tanh(x) * op.Cosh(x)


@rule("Asinh(x)")
def asinh_by_log(x: Value) -> Value:
    """asinh(x) = sign(x) * log(|x| + sqrt(x * x + 1)), for |x| < 1e19."""
    return op.Sign(x) * op.Log(op.Abs(x) + op.Sqrt(x * x + 1))


@rule("Acosh(x)")
def acosh_by_log(x: Value) -> Value:
    """acosh(x) = log(x + sqrt(x - 1) * sqrt(x + 1))."""
    return op.Log(x + op.Sqrt(x - 1) * op.Sqrt(x + 1))


@rule("Atanh(x)")
def atanh_by_log(x: Value) -> Value:
    """atanh(x) = log((1 + x) / (1 - x)) / 2."""
    return op.Log((x + 1) / (1 - x)) * 0.5


@rule("Expm1(x)")
def expm1_by_tanh(x: Value) -> Value:
    """exp(x) - 1 = tanh(x / 2) * (exp(x) + 1), which is accurate near 0."""
    return op.Tanh(x * 0.5) * (op.Exp(x) + 1)


@rule("Log1p(x)")
def log1p_by_log(x: Value) -> Value:
    """log1p(x) = log(1 + x), to within 1e-6."""
    return op.Log(x + 1)
