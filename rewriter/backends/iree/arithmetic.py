"""Limits on elementwise operators and products."""

from __future__ import annotations

from rewriter import Effect, Node, limit


@limit(Effect.WRONG, "Pow")
def power_of_negative(node: Node) -> bool:
    """A power of a negative number is NaN, unless the exponent is one constant."""
    base, exponent = node.inputs
    return not (exponent.is_constant and exponent.size == 1) and not (base.is_constant and base.data.min() > 0)
