"""The signs of integers, for backends that have true integers but mishandle those."""

import numpy as np

from rewriter import Node, Value, op, rule


@rule("Cast(x, **_)", exactness="exact")
def cast_by_way_of_int32(node: Node, x: Value) -> Value | None:
    """A float that a narrow unsigned type holds is held by int32 too, from which only the low bits are kept."""
    if x.dtype.kind != "f" or node.output.dtype not in (np.uint8, np.uint16):
        return None
    return op.Cast(op.Cast(x, to=np.int32), to=node.output.dtype)


@rule("Neg(x)", exactness="exact")
def negate_integers(x: Value) -> Value | None:
    """-x = 0 - x, which for integers holds at any size, where a detour through floats would round."""
    return 0 - x if x.dtype.kind == "i" else None
