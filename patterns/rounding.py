"""Round, Floor and Ceil."""

from collections.abc import Sequence

import numpy as np

from rewriter import Node, Value, op, rebuild, require, rule
from rewriter.ir.extents import LARGEST_EXACT_INTEGER, extent

from ._numbers import is_power_of_two, require_float32, rounded, step, true_quotient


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
    return None if is_power_of_two(divisor.data) else rebuild(node, true_quotient(x, divisor))
