"""Gather and its kin, which pick elements by their indices."""

from functools import reduce

import numpy as np

from rewriter import Array, Node, Value, op, require, rule
from rewriter.authoring import is_static, product, require_constant_size

from ..shared.axes import (
    around,
    as_result,
    concat,
    expand,
    lying_along,
    move_axis,
    narrow,
    reshape,
    take_range,
    with_length,
)
from ..shared.indices import (
    MAX_STRETCHES,
    counted_forwards,
    element_choices,
    element_positions,
    flat_indices,
    integer_row_numbers,
    require_one_hot,
    row_numbers,
    rows_at,
)
from ..shared.lengths import at_least, counting_to, length_of, number
from ..shared.numbers import cast, from_the_front, one_hot, selected
from ..shared.weighted_sums import weighted_sums

_SHORT = 16
_MAX_LOOKUP_PRODUCTS = 1 << 35  # Multiplications in one look-up.


def _stretches(indices: Array) -> list[tuple[int, int, int]]:
    """The indices as runs of (first, step, count)."""
    steps = np.diff(indices)
    changes = np.append(np.flatnonzero(np.diff(steps)) + 1, len(steps))
    found: list[tuple[int, int, int]] = []
    start = 0
    while start < len(indices):
        require(len(found) < MAX_STRETCHES, f"its indices fall into more than the limit of {MAX_STRETCHES} even runs")
        end = start if start == len(steps) else int(changes[np.searchsorted(changes, start, "right")])
        if end == start + 1 and steps[start] != 1:  # Two elements are no pattern, and the second may begin one.
            end = start
        found.append((int(indices[start]), int(steps[start]) if end > start else 1, end - start + 1))
        start = end + 1
    return found


@rule("Gather(x, indices, axis=axis)", exactness="exact")
def gather_by_slices(node: Node, x: Value, indices: Array, axis: int) -> Value:
    """Constant indices fall into even runs, and each run is a Slice, or an Expand if it repeats one index."""
    flat = flat_indices(x, indices, axis)
    from_one_end = np.split(flat, np.flatnonzero(np.diff(flat < 0)) + 1)  # Only a free axis has negative ones.
    require(len(stretches := [found for some in from_one_end for found in _stretches(some)]) <= MAX_STRETCHES)
    parts = [
        take_range(x, axis, range(first, first + stride * count, stride))
        if stride
        else expand(narrow(x, axis, first, first + 1), with_length(x.shape, axis, count))
        for first, stride, count in stretches
    ]
    return reshape(concat(parts, axis), node.output.shape)


@rule("Gather(x, indices, axis=axis)", exactness="exact")
def gather_from_the_front(x: Value, indices: Array, axis: int) -> Value:
    """A negative index is itself plus the length of the axis."""
    require((indices < 0).any())
    return op.Gather(x, length_of(x, axis) * (indices < 0).astype(np.int64) + indices, axis=axis)


@rule("Gather(x, indices, axis=axis)", stage="fallback")
def gather_by_weights(node: Node, x: Value, indices: Array, axis: int) -> Value:
    """A Gather by constant indices is a product with one-hot weights."""
    flat = flat_indices(x, indices, axis)[:, None]
    require(flat.min() >= 0 or flat.max() < 0, "its indices count from both ends of a free axis")
    return reshape(weighted_sums(x, axis, flat, np.ones(flat.shape)), node.output.shape)


@rule("Gather(table, indices, axis=axis)")
def gather_by_one_hot(node: Node, table: Value, indices: Value, axis: int) -> Value:
    """A look-up is the product of one-hot rows and the table, within stated limits."""
    require(not indices.is_constant and table.dtype == np.float32)
    count, length = product(indices.shape), int(table.shape[axis])
    require_one_hot(count * length)
    products = at_least(count * product(table.shape))
    require(products <= _MAX_LOOKUP_PRODUCTS, f"it takes more than the limit of {_MAX_LOOKUP_PRODUCTS:,} products")
    rows = move_axis(table, axis, 0)
    choices = one_hot(from_the_front(reshape(indices, [count, 1]), length), length, 1)
    found = selected(choices.__matmul__, reshape(rows, [length, product(rows.shape[1:])]))
    return as_result(move_axis(reshape(found, [count, *rows.shape[1:]], rows), 0, axis), node)


@rule("Gather(table, indices, axis=0)", exactness="exact", stage="fallback")
def repeat_short_table(table: Array, indices: Value) -> Value:
    """A table that is written several times over gives the same for each of its indices, from either end."""
    require(not indices.is_constant and 0 < len(table) < _SHORT)
    require_constant_size(table.nbytes * _SHORT)
    return op.Gather(np.concatenate([table] * -(-_SHORT // len(table))), indices)


def _cropped_to(x: Value, indices: Value, axis: int) -> Value:
    for other, size in enumerate(indices.shape):
        x = x if other == axis % x.rank or size == x.shape[other] else narrow(x, other, 0, int(size))
    return x


@rule("GatherElements(x, indices, axis=axis)", exactness="exact")
def gather_elements_by_gather(node: Node, x: Value, indices: Array, axis: int) -> Value:
    """With constant indices, GatherElements is a Gather from the flattened tensor."""
    if not isinstance(x.shape[axis], int):
        require(indices.size and indices.min() >= 0, "its indices count from the end of a free axis")
        x = narrow(x, axis, 0, int(indices.max()) + 1)
    x = x if x.is_static else _cropped_to(x, node.inputs[1], axis)
    return reshape(op.Gather(reshape(x, [1, x.size]), element_positions(x, indices, axis), axis=1), node.output.shape)


@rule("GatherElements(x, (Tile | Expand)(indices, _), axis=axis)", exactness="exact", stage="prepare")
def gather_whole_rows(node: Node, x: Value, indices: Value, axis: int) -> Value:
    """Indices that are repeated along all axes behind their own pick whole rows, as a Gather does."""
    x = x if x.is_static else _cropped_to(x, node.inputs[1], axis)
    (before, length, after), taken = around(x.shape, axis), node.output.shape[axis]
    leading = (*x.shape[: axis % x.rank], taken)
    require(node.output.shape == with_length(x.shape, axis, taken) and not indices.is_constant)
    require(indices.shape == (*leading, *[1] * (x.rank - len(leading))))
    places = from_the_front(reshape(indices, [before, taken]), int(length))
    return as_result(rows_at(reshape(x, [before, length, after]), places), node)


@rule("GatherElements(x, indices, axis=axis)", exactness="exact", stage="fallback")
def gather_elements_by_computed_places(x: Value, indices: Value, axis: int) -> Value:
    """GatherElements is a Gather from the flattened tensor, each index times its stride from the start of its line."""
    require(not indices.is_constant and 0 < at_least(product(x.shape)) <= np.iinfo(np.int32).max)
    starts, stride = (cast(part, indices.dtype) for part in (_line_starts(x, indices, axis), _stride(x, axis)))
    return op.Gather(reshape(x, [product(x.shape)]), counted_forwards(indices, length_of(x, axis)) * stride + starts)


def _stride(x: Value, axis: int) -> Value:
    return number(around(x.shape, axis)[2], x)


def _line_starts(x: Value, indices: Value, axis: int) -> Value:
    """Where in the flattened x each line along the axis begins."""
    lines = with_length(indices.shape, axis, 1)
    if x.is_static and is_static(lines):
        zeros = np.zeros([*map(int, lines)], np.int64)
        return Value.of(element_positions(x, zeros, axis).reshape(zeros.shape))
    offsets = [
        reshape(counting_to(size, indices) * _stride(x, other), lying_along(other, x.rank, size))
        for other, size in enumerate(lines)
        if size != 1
    ]
    return reduce(op.Add, offsets) if offsets else number(0)


@rule("GatherElements(x, indices, axis=axis)", stage="fallback")
def gather_elements_by_one_hot(x: Value, indices: Value, axis: int) -> Value:
    """Along each line of x, GatherElements is a product with one-hot rows."""
    require(x.dtype == np.float32)
    lines = move_axis(_cropped_to(x, indices, axis), axis, -1)
    found = selected(element_choices(indices, int(x.shape[axis]), axis).__matmul__, reshape(lines, [*lines.shape, 1]))
    return move_axis(reshape(found, found.shape[:-1]), -1, axis)


@rule("GatherND(x, indices, batch_dims=batch)", exactness="exact")
def gather_nd_by_gather(node: Node, x: Value, indices: Value, batch: int) -> Value:
    """With the indexed axes merged into one, GatherND is a Gather."""
    return _gathered_rows(node, row_numbers(indices, x.shape[batch : batch + int(indices.shape[-1])]))


@rule("GatherND(x, indices, batch_dims=batch)", exactness="exact")
def gather_nd_in_integers(node: Node, x: Value, indices: Value, batch: int) -> Value:
    """GatherND is a Gather of rows, whose numbers are the sums of the indices times their strides."""
    return _gathered_rows(node, integer_row_numbers(indices, x.shape[batch : batch + int(indices.shape[-1])], x))


def _gathered_rows(node: Node, rows: Value) -> Value:
    (x, indices), batch = node.inputs, node["batch_dims"]
    end = batch + int(indices.shape[-1])
    require(x.shape[:batch] == indices.shape[:batch], "its operands' batches may differ")
    if batch:
        starts = counting_to(product(x.shape[:batch]), x) * number(product(x.shape[batch:end]), x)
        rows = rows + reshape(starts, [*x.shape[:batch], *[1] * (rows.rank - batch)], x)
    table = reshape(x, [product(x.shape[:end]), product(x.shape[end:])])
    return as_result(op.Gather(table, reshape(rows, [product(rows.shape)])), node)


@rule("Compress(x, condition, axis=axis)", exactness="exact")
def compress_to_gather(x: Value, condition: Array, axis: int | None) -> Value:
    """With a constant condition, Compress is a Gather of the places where it holds."""
    require(axis is None or x.shape[axis] > int(np.flatnonzero(condition).max(initial=0)))
    return op.Gather(reshape(x, [x.size]) if axis is None else x, np.flatnonzero(condition), axis=axis or 0)


@rule("ReverseSequence(x, lengths, batch_axis=batch, time_axis=time)", exactness="exact")
def reverse_sequence_by_gather(x: Value, lengths: Array, batch: int, time: int) -> Value:
    """With constant lengths, each sequence is a Gather of its own steps."""
    require(len(lengths) <= MAX_STRETCHES)
    orders = [[*range(length - 1, -1, -1), *range(length, int(x.shape[time]))] for length in lengths]
    return concat([op.Gather(narrow(x, batch, i, i + 1), order, axis=time) for i, order in enumerate(orders)], batch)


@rule("OneHot(indices, depth, values, axis=axis)", exactness="exact")
def one_hot_by_comparison(node: Node, indices: Value, depth: float, values: Value, axis: int) -> Value:
    """OneHot picks its second value where the index equals the position along the axis."""
    require_one_hot(product(node.output.shape))
    places = reshape(from_the_front(cast(indices, np.int64), int(depth)), with_length(node.output.shape, axis, 1))
    is_hot = op.Cast(one_hot(places, int(depth), axis), to=np.bool_)
    return op.Where(is_hot, narrow(values, 0, 1, 2), narrow(values, 0, 0, 1))


@rule("Shape(x, start=start, end=end)", exactness="exact")
def part_of_shape_by_gather(x: Value, start: int, end: int | None) -> Value | None:
    """Shape's `start` and `end` pick from the whole shape."""
    if not start and end is None:
        return None
    return op.Gather(op.Shape(x), np.arange(x.rank)[start:end])
