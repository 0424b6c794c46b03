"""Short forms of activations, for NPUs. Each is used only where it is named or nothing else will do, or in 8 bits."""

from rewriter import Value, op, rule


@rule("Gelu(x, approximate='none')", exactness="approximate", error=4.8e-4, stage="fallback")
def gelu_by_its_tanh_form(x: Value) -> Value:
    """Gelu is within 0.00048 of its own approximation."""
    return op.Gelu(x, approximate="tanh")


@rule("Gelu(x, approximate=_)", exactness="approximate", error=0.021, stage="fallback")
def gelu_by_one_sigmoid(x: Value) -> Value:
    """Gelu(x) is within 0.021 of x * sigmoid(1.702 * x)."""
    return x * op.Sigmoid(x * 1.702)


@rule("Erf(x)", exactness="approximate", error=0.02, stage="fallback")
def erf_by_one_tanh(x: Value) -> Value:
    """erf(x) is within 0.02 of tanh(1.2035 * x)."""
    return op.Tanh(x * 1.2035)


@rule("Sigmoid(x)", exactness="approximate", error=0.07, stage="fallback")
def sigmoid_by_hard_sigmoid(x: Value) -> Value:
    """sigmoid(x) is within 0.07 of a HardSigmoid with a slope of 1/6."""
    return op.HardSigmoid(x, alpha=1 / 6, beta=0.5)


@rule("x * Sigmoid(x)", exactness="approximate", error=0.143, stage="fallback")
def silu_by_hard_swish(x: Value) -> Value:
    """SiLU is within 0.143 of HardSwish."""
    return op.HardSwish(x)


@rule("Mish(x)", exactness="approximate", error=0.29, stage="fallback")
def mish_by_hard_swish(x: Value) -> Value:
    """Mish is within 0.29 of HardSwish."""
    return op.HardSwish(x)
