"""Cast and CastLike."""

import numpy as np

from rewriter import Node, Value, op, rebuild, require, rule
from rewriter.authoring import graph_inputs, limits_of, value_range

from ..shared.axes import VIEW, reshape
from ..shared.numbers import as_float, require_float32, step, truncated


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
        is_lossless = value_range(x).is_whole and (
            is_wide or value_range(x).fits(between) or (between == np.int32 and x.dtype.kind == "f")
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
        require(not (value_range(x).is_whole and value_range(x).fits(dtype)))
        return op.Cast(step(op.Abs(as_float(x))), to=dtype)
    if dtype.kind not in "iu" or value_range(x).is_whole:
        return None
    require_float32(x)
    if dtype.kind == "i" and dtype.itemsize >= 4:
        return op.Cast(truncated(x), to=dtype)
    low, high = limits_of(dtype)
    require(low - 1 < value_range(x).low and value_range(x).high < high + 1, f"a value may lie outside {dtype}")
    return op.Cast(op.Clip(truncated(x), low, high), to=dtype)


@rule("Cast(x, **_)", stage="fallback")
def cast_by_comparison(node: Node, x: Value) -> Value | None:
    """A Cast to bool is |x| > 0, but for NaN."""
    return op.Greater(op.Abs(as_float(x)), 0) if node.output.dtype == bool and x.dtype.kind in "fiu" else None


def _is_fed_mask(x: Value) -> bool:
    return x in graph_inputs() and "mask" in x.name.lower() and x.dtype in (np.int32, np.int64)


@rule("Cast(x, **_)", stage="fallback")
def cast_mask_by_look_up(node: Node, x: Value) -> Value:
    """An integer input with "mask" in its name lies between 0 and 255, so a table turns it into floats."""
    require(_is_fed_mask(x) and node.output.dtype == np.float32)
    return reshape(op.Gather(np.arange(256, dtype=np.float32)[:, None], x), x.shape)


@rule(f"Cast({VIEW}(x, *_, **_), **_)", exactness="exact", stage="prepare")
def cast_mask_before_view(node: Node, x: Value) -> Value:
    """A Cast and a view can change places. A backend that has only floats can then take an integer mask."""
    require(_is_fed_mask(x))
    return reshape(rebuild(node, x)[0], node.output.shape)


@rule("Cast(x, **_)", exactness="exact")
def cast_by_way_of_int32(node: Node, x: Value) -> Value | None:
    """A float that a narrow unsigned type holds is held by int32 too, from which only the low bits are kept."""
    if x.dtype.kind != "f" or node.output.dtype not in (np.uint8, np.uint16):
        return None
    return op.Cast(op.Cast(x, to=np.int32), to=node.output.dtype)
