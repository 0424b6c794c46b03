"""Operators along the first axis as the same along the second, for backends that keep the first for the batch."""

from rewriter import Array, Node, Value, op, rebuild, require, rule
from rewriter.authoring import Size, product

from ..shared.axes import as_result, concat, cut, cut_some, expand, narrow, pad_axis, reshape, slice_cuts, with_length


def _row(x: Value) -> Value:
    return reshape(x, [1, product(x.shape)])


@rule("Concat(*parts, axis=axis)", exactness="exact", stage="fallback")
def concat_as_rows(node: Node, axis: int, *parts: Value) -> Value:
    """The axes before a Concat's own count rows, and the others lie along them. One row needs no axis for that."""
    count = product(node.output.shape[:axis])
    rows = [1] if count == 1 else [1, count]
    require(node.output.shape[:-1] != tuple(rows) or axis % node.output.rank != len(rows))
    return reshape(concat([reshape(x, [*rows, product(x.shape[axis:])]) for x in parts], len(rows)), node.output.shape)


@rule("Slice(x, starts, ends, axes, steps)", exactness="exact", stage="fallback")
def slice_as_one_row(x: Value, starts: Array, ends: Array, axes: Array | None, steps: Array | None) -> Value:
    """A run along the first long axis is a run of all the elements. Other axes are sliced after that."""
    ranges = slice_cuts(x, starts, ends, axes, steps)
    require(ranges and all(ranges.values()))
    taken, inner = ranges.pop(first := min(ranges)), product(x.shape[first + 1 :])
    require(product(x.shape[:first]) == 1 and (first, x.rank) != (1, 2))
    require(taken.step == 1 or (isinstance(taken, range) and len(taken) == 1))
    if isinstance(taken, range) and isinstance(inner, int):
        length: Size = len(taken)
        run = narrow(_row(x), 1, taken[0] * inner, (taken[-1] + 1) * inner)
    else:  # No constant says where the run lies in one row.
        length = (run := cut_some(reshape(x, [1, x.shape[first], inner]), 1, taken)).shape[1]
    x = reshape(run, with_length(x.shape, first, length), x)
    for axis, taken in ranges.items():
        x = cut(x, axis, taken)
    return x


@rule("Pad(x, pads, value, mode='constant')", exactness="exact", stage="fallback")
def pad_as_one_row(x: Value, pads: Array, value: Value | None) -> Value:
    """Padding the first axis puts elements before and after all the others. Other axes are padded after that."""
    (before, *fronts), (after, *backs) = pads.reshape(2, -1).tolist()
    require(pads.min() >= 0 and before + after)
    if isinstance(inner := product(x.shape[1:]), int):
        padded = pad_axis(_row(x), 1, before * inner, after * inner, value)
    else:
        padded = pad_axis(reshape(x, [1, x.shape[0], inner]), 1, before, after, value)
    x = reshape(padded, with_length(x.shape, 0, x.shape[0] + before + after), x)
    return op.Pad(x, [0, *fronts, 0, *backs], value) if any(fronts + backs) else x


@rule("(Add | Sub | Mul | Div | Max | Min | Pow)(a, b)", exactness="exact", stage="fallback")
def arithmetic_as_one_row(node: Node, a: Value, b: Value) -> Value:
    """Once both operands are expanded, their shape does not matter."""
    shape = node.output.shape
    require(not {product(shape[:-1]), product(a.shape), product(b.shape)} & {0, 1})
    return as_result(rebuild(node, _row(expand(a, shape, b)), _row(expand(b, shape, a)))[0], node)
