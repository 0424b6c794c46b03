"""Activations, from Relu, Clip, Sigmoid and arithmetic."""

import math

import numpy as np

from rewriter import Value, op, require, rule
from rewriter.authoring import infinities, may_be_infinite

from ..shared.numbers import ATANH_OF_ERF, LARGEST, odd_polynomial, require_float32, saturating_polynomial


@rule("Clip(x, low, high)", stage="simplify")
def simplify_clip(x: Value, low: float = -np.inf, high: float = np.inf) -> Value | None:
    """A Clip with no bound does nothing, and one from 0 upwards is Relu. Holds for finite x."""
    if x.dtype.kind != "f" or may_be_infinite(x) or high < max(LARGEST, float(np.finfo(x.dtype).max)):
        return None
    return x if low <= -np.inf else op.Relu(x) if low == 0 else None


@rule("Clip(Clip(x, low, high), outer_low, outer_high)", exactness="exact", stage="simplify")
def merge_clips(
    x: Value, low: float | None, high: float | None, outer_low: float | None, outer_high: float | None
) -> Value | None:
    """Two Clips are one to the range that they share, if they share any."""
    require(None not in (low, high, outer_low, outer_high) or not may_be_infinite(x))  # An absent bound is finite.
    low = max((bound for bound in (low, outer_low) if bound is not None), default=None)
    high = min((bound for bound in (high, outer_high) if bound is not None), default=None)
    return op.Clip(x, low, high) if low is None or high is None or low <= high else None


@rule("Clip(x, low, high)")
def clip_by_extrema(x: Value, low: Value | None, high: Value | None) -> Value:
    """Clip(x, low, high) = min(max(x, low), high). An absent bound is the largest float."""
    require(x.dtype.kind == "f" and not any(bound and bound.rank for bound in (low, high)))
    largest = np.finfo(x.dtype).max
    low = low or (Value.of(np.array(-largest)) if infinities(x).negative else None)
    high = high or (Value.of(np.array(largest)) if infinities(x).positive else None)
    if low and not (low.is_constant and low.data == -np.inf):
        x = op.Relu(x) if low.is_constant and low.data == 0 else op.Max(x, low)
    return op.Min(x, high) if high and not (high.is_constant and high.data == np.inf) else x


@rule("Relu(x)", exactness="exact")
def relu_by_clip(x: Value) -> Value:
    """relu(x) = Clip(x, 0, inf)."""
    require(x.dtype.kind == "f")
    return op.Clip(x, 0, np.inf)


@rule("Relu(x)", exactness="exact", stage="fallback")
def relu_by_max(x: Value) -> Value:
    """relu(x) = max(x, 0)."""
    require(x.dtype.kind == "f")
    return op.Max(x, 0)


@rule("Abs(x)", exactness="exact")
def abs_by_leaky_relu(x: Value) -> Value:
    """|x| is a LeakyRelu with the slope -1."""
    require(x.dtype.kind == "f")
    return op.LeakyRelu(x, alpha=-1)


@rule("LeakyRelu(x, alpha=alpha)")
def leaky_relu_by_relus(x: Value, alpha: float) -> Value:
    """LeakyRelu(x) = relu(x) - alpha * relu(-x)."""
    return op.Relu(x) - op.Relu(-x) * alpha


@rule("PRelu(x, slope)")
def prelu_by_relus(x: Value, slope: Value) -> Value:
    """PRelu(x, slope) = relu(x) - slope * relu(-x), for a finite slope."""
    require(x.dtype.kind == "f")
    require(slope.rank <= x.rank)
    if slope.is_constant and slope.size == 1 and x.dtype == np.float32:
        return op.LeakyRelu(x, alpha=slope.data.item())
    return op.Relu(x) - op.Relu(-x) * slope


def _saturating_part(x: Value) -> Value:
    """exp(x) - 1 below zero, and 0 above it."""
    return op.Elu(-op.Relu(-x))


@rule("Elu(x, alpha=alpha)")
def elu_with_unit_alpha(x: Value, alpha: float) -> Value | None:
    """Elu(x) = relu(x) + alpha * Elu(min(x, 0)), where the second has alpha 1."""
    return None if alpha == 1 else op.Relu(x) + _saturating_part(x) * alpha


@rule("Selu(x, alpha=alpha, gamma=gamma)")
def selu_by_elu(x: Value, alpha: float, gamma: float) -> Value:
    """Selu(x) = gamma * Elu(x)."""
    return op.Elu(x, alpha=alpha) * gamma


@rule("Celu(x, alpha=alpha)")
def celu_by_elu(x: Value, alpha: float) -> Value:
    """Celu(x) = relu(x) + alpha * (exp(min(x, 0) / alpha) - 1), which for alpha > 0 is alpha * Elu(x / alpha)."""
    require(alpha, "its alpha is 0")
    if alpha < 0:
        return op.Relu(x) + (op.Exp(op.Relu(-x) * (-1 / alpha)) - 1) * alpha
    return op.Elu(x * (1 / alpha)) * alpha


@rule("Softplus(x)")
def softplus_by_series(x: Value) -> Value:
    """softplus(x) = relu(x) + 2 atanh(u / (2 + u)) with u = exp(-|x|), which overflows nowhere."""
    require_float32(x)
    u = op.Exp(-op.Abs(x))
    return op.Relu(x) + odd_polynomial(u / (u + 2), [2 / (2 * n + 1) for n in range(7)])


def _tanh_of_softplus(x: Value) -> Value:
    s = op.Sigmoid(-x)
    return op.Sigmoid(x) * (s + 1) / (s * s + 1)


@rule("Tanh(Softplus(x))", stage="prepare")
def tanh_of_softplus(x: Value) -> Value:
    """tanh(softplus(x)) = (1 - s * s) / (1 + s * s) with s = sigmoid(-x)."""
    return _tanh_of_softplus(x)


@rule("Mish(x)")
def mish_by_sigmoids(x: Value) -> Value:
    """mish(x) = x * (1 - s * s) / (1 + s * s) with s = sigmoid(-x)."""
    return x * _tanh_of_softplus(x)


@rule("HardSigmoid(x, alpha=alpha, beta=beta)")
def hard_sigmoid_by_clip(x: Value, alpha: float, beta: float) -> Value:
    """HardSigmoid(x) = Clip(alpha * x + beta, 0, 1)."""
    return op.Clip(x * alpha + beta, 0, 1)


@rule("HardSwish(x)")
def hard_swish_by_gate(x: Value) -> Value:
    """HardSwish(x) = x * HardSigmoid(x), with a slope of 1/6."""
    return x * op.HardSigmoid(x, alpha=1 / 6, beta=0.5)


@rule("Gelu(x, approximate='none')")
def gelu_by_erf(x: Value) -> Value:
    """Gelu(x) = x * (erf(x / sqrt(2)) + 1) / 2."""
    return x * (op.Erf(x / math.sqrt(2)) + 1) * 0.5


@rule("Gelu(x, approximate=form)")
def gelu_by_sigmoid(x: Value, form: str) -> Value:
    """Either Gelu is x * (tanh(p(x)) + 1) / 2 for an odd polynomial p, and that is x * sigmoid(2 * p(x))."""
    require_float32(x)
    exact = [coefficient / math.sqrt(2) ** (2 * n + 1) for n, coefficient in enumerate(ATANH_OF_ERF)]
    inner = exact if form == "none" else [math.sqrt(2 / math.pi) * factor for factor in (1, 0.044715)]
    return x * op.Sigmoid(saturating_polynomial(x, [2 * coefficient for coefficient in inner], reach=6))
