"""Unsigned integers, for backends whose own have no sign."""

import numpy as np

from rewriter import Node, Value, op, rule


@rule("Cast(x, **_)", exactness="exact")
def cast_by_way_of_int32(node: Node, x: Value) -> Value | None:
    """A float that a narrow unsigned type holds is held by int32 too, from which only the low bits are kept."""
    if x.dtype.kind != "f" or node.output.dtype not in (np.uint8, np.uint16):
        return None
    return op.Cast(op.Cast(x, to=np.int32), to=node.output.dtype)
