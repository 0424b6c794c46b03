"""Gather, Scatter and their kin."""

import numpy as np

from rewriter import Array, Node, Value, op, require, rule
from rewriter.dims import product
from rewriter.weights import require_constant_size

from ._axes import concat, expand, move_axis, narrow, reshape, take_range, transpose, with_length
from ._numbers import cast, from_the_front, is_finite, one_hot, require_countable, step
from ._sizes import length_of
from ._taps import weighted_sums

MAX_STRETCHES = 256  # Slices that one constant Gather may become.
MAX_ONE_HOT = 1 << 26  # Elements of the one-hot tensor that run-time indices become.
MAX_LOOKUP_PRODUCTS = 1 << 35  # Multiplications in one look-up.
_MAX_COLLISIONS = 16
_COMBINE = {"add": "Add", "mul": "Mul", "max": "Max", "min": "Min"}


def _stretches(indices: Array) -> list[tuple[int, int, int]]:
    """The indices as runs of (first, step, count)."""
    steps = np.diff(indices)
    changes = np.append(np.flatnonzero(np.diff(steps)) + 1, len(steps))
    found: list[tuple[int, int, int]] = []
    start = 0
    while start < len(indices):
        require(
            len(found) < MAX_STRETCHES,
            f"its indices fall into more than the limit of {MAX_STRETCHES} even runs",
        )
        end = start if start == len(steps) else int(changes[np.searchsorted(changes, start, "right")])
        if end == start + 1 and steps[start] != 1:  # Two elements are no pattern, and the second may begin one.
            end = start
        found.append((int(indices[start]), int(steps[start]) if end > start else 1, end - start + 1))
        start = end + 1
    return found


def _flat_indices(x: Value, indices: Array, axis: int) -> Array:
    length = int(x.shape[axis])
    require(indices.size and -length <= indices.min() and indices.max() < length, "an index is out of range")
    return indices.ravel().astype(np.int64) % length


def _require_one_hot(elements: int) -> None:
    require(
        elements <= MAX_ONE_HOT,
        f"its one-hot tensor of {elements:,} elements is past the limit of {MAX_ONE_HOT:,}",
    )


@rule("Gather(x, indices, axis=axis)", exactness="exact")
def gather_by_slices(node: Node, x: Value, indices: Array, axis: int) -> Value:
    """Constant indices fall into even runs, and each run is a Slice, or an Expand if it repeats one index."""
    parts = [
        take_range(x, axis, range(first, first + stride * count, stride))
        if stride
        else expand(narrow(x, axis, first, first + 1), with_length(x.shape, axis, count))
        for first, stride, count in _stretches(_flat_indices(x, indices, axis))
    ]
    return reshape(concat(parts, axis), node.output.shape)


@rule("Gather(x, indices, axis=axis)", exactness="exact")
def gather_from_the_front(x: Value, indices: Array, axis: int) -> Value:
    """A negative index is itself plus the length of the axis."""
    require((indices < 0).any())
    return op.Gather(x, length_of(x, axis) * (indices < 0).astype(np.int64) + indices, axis=axis)


@rule("Gather(x, indices, axis=axis)", stage="fallback")
def gather_by_weights(node: Node, x: Value, indices: Array, axis: int) -> Value:
    """A Gather by constant indices is a product with one-hot weights. Holds for finite x."""
    flat = _flat_indices(x, indices, axis)[:, None]
    return reshape(weighted_sums(x, axis, flat, np.ones(flat.shape)), node.output.shape)


@rule("Gather(table, indices, axis=axis)")
def gather_by_one_hot(node: Node, table: Value, indices: Value, axis: int) -> Value:
    """A look-up is the product of one-hot rows and the table. Holds for a finite table, within stated limits."""
    require(not indices.is_constant and table.dtype == np.float32)
    require(is_finite(table), "its table holds an infinity")
    count, length = indices.size, table.sizes[axis]
    _require_one_hot(count * length)
    require(
        count * table.size <= MAX_LOOKUP_PRODUCTS,
        f"it takes more than the limit of {MAX_LOOKUP_PRODUCTS:,} products",
    )
    rows = move_axis(table, axis, 0)
    found = one_hot(from_the_front(reshape(indices, [count, 1]), length), length, 1) @ reshape(
        rows, [length, table.size // length]
    )
    return reshape(move_axis(reshape(found, [count, *rows.shape[1:]]), 0, axis), node.output.shape)


def _element_positions(x: Value, indices: Array, axis: int) -> Array:
    """Where in the flattened x each index of a GatherElements or ScatterElements points."""
    require_constant_size(indices.size * 8 * x.rank)
    grid: list[Array] = list(np.indices(indices.shape, sparse=True))
    grid[axis] = _flat_indices(x, indices, axis).reshape(indices.shape)
    return np.ravel_multi_index(grid, x.sizes).ravel()


def _cropped_to(x: Value, indices: Value, axis: int) -> Value:
    for other, size in enumerate(indices.sizes):
        x = x if other == axis % x.rank else narrow(x, other, 0, size)
    return x


@rule("GatherElements(x, indices, axis=axis)", exactness="exact")
def gather_elements_by_gather(node: Node, x: Value, indices: Array, axis: int) -> Value:
    """With constant indices, GatherElements is a Gather from the flattened tensor."""
    return reshape(op.Gather(reshape(x, [1, x.size]), _element_positions(x, indices, axis), axis=1), node.output.shape)


def _counted_forwards(indices: Value, lengths: int | Array) -> Value:
    return indices + op.Cast(op.Less(indices, 0), to=indices.dtype) * lengths


@rule("GatherElements(x, indices, axis=axis)", exactness="exact", stage="fallback")
def gather_elements_by_computed_places(x: Value, indices: Value, axis: int) -> Value:
    """GatherElements is a Gather from the flattened tensor, each index times its stride from the start of its line."""
    require(not indices.is_constant and 0 < x.size <= np.iinfo(np.int32).max)
    lines = with_length(indices.sizes, axis, 1)
    starts = _element_positions(x, np.zeros([*map(int, lines)], np.int64), axis).reshape([*map(int, lines)])
    places = _counted_forwards(indices, x.sizes[axis]) * int(product(x.sizes[axis % x.rank + 1 :])) + starts
    return op.Gather(reshape(x, [x.size]), places)


def _element_choices(indices: Value, length: int, axis: int) -> Value:
    """[..., indices, length]: a one-hot row for each index, with the axis moved last."""
    _require_one_hot(indices.size * length)
    last = move_axis(from_the_front(indices, length), axis, -1)
    return one_hot(reshape(last, [*last.shape, 1]), length, -1)


@rule("GatherElements(x, indices, axis=axis)", stage="fallback")
def gather_elements_by_one_hot(x: Value, indices: Value, axis: int) -> Value:
    """Along each line of x, GatherElements is a product with one-hot rows. Holds for finite x."""
    require(x.dtype == np.float32 and is_finite(x))
    lines = move_axis(_cropped_to(x, indices, axis), axis, -1)
    found = _element_choices(indices, x.sizes[axis], axis) @ reshape(lines, [*lines.shape, 1])
    return move_axis(reshape(found, found.shape[:-1]), -1, axis)


def _row_numbers(indices: Value, lengths: tuple[int, ...]) -> Value:
    """For tuples of indices into axes of these lengths: each one's place when the axes are merged."""
    strides = np.cumprod([1, *lengths[:0:-1]])[::-1]
    if indices.is_constant:
        require(
            ((-np.array(lengths) <= indices.data) & (indices.data < lengths)).all(),
            "an index is out of range",
        )
        return Value.of(np.asarray((indices.data % lengths) @ strides))
    require_countable(int(product(lengths)))
    tuples = from_the_front(reshape(indices, [indices.size // len(lengths), len(lengths)]), np.array(lengths))
    return cast(reshape(tuples @ strides[:, None], indices.shape[:-1]), np.int64)


def _integer_row_numbers(indices: Value, lengths: tuple[int, ...]) -> Value:
    """The same for run-time indices, with no float on the way."""
    require(not indices.is_constant and product(lengths) <= np.iinfo(np.int32).max)
    strides = np.cumprod([1, *lengths[:0:-1]])[::-1]
    return op.ReduceSum(_counted_forwards(indices, np.array(lengths)) * strides, [-1], keepdims=0)


@rule("GatherND(x, indices, batch_dims=batch)", exactness="exact")
def gather_nd_by_gather(node: Node, x: Value, indices: Value, batch: int) -> Value:
    """With the indexed axes merged into one, GatherND is a Gather."""
    return _gathered_rows(node, _row_numbers(indices, x.sizes[batch : batch + indices.sizes[-1]]))


@rule("GatherND(x, indices, batch_dims=batch)", exactness="exact")
def gather_nd_in_integers(node: Node, x: Value, indices: Value, batch: int) -> Value:
    """GatherND is a Gather of rows, whose numbers are the sums of the indices times their strides."""
    return _gathered_rows(node, _integer_row_numbers(indices, x.sizes[batch : batch + indices.sizes[-1]]))


def _gathered_rows(node: Node, rows: Value) -> Value:
    (x, indices), batch = node.inputs, node["batch_dims"]
    end = batch + indices.sizes[-1]
    if batch:
        starts = np.arange(int(product(x.sizes[:batch]))) * int(product(x.sizes[batch:end]))
        rows = rows + starts.reshape(*x.sizes[:batch], *[1] * (rows.rank - batch))
    table = reshape(x, [product(x.shape[:end]), product(x.shape[end:])])
    return reshape(op.Gather(table, reshape(rows, [rows.size])), node.output.shape)


def _scattered_rows(rows: Value, places: Array, updates: Value, reduction: str) -> Value:
    """A Gather from the old and the new rows together. Updates that collide take a round each."""
    count = rows.sizes[0]
    require_constant_size(count * 8)
    if reduction == "none":
        sources = np.arange(count)
        sources[places] = count + np.arange(len(places))
        return op.Gather(concat([rows, updates], 0), sources)
    pending = np.arange(len(places))
    for _ in range(_MAX_COLLISIONS):
        targets, first = np.unique(places[pending], return_index=True)
        combined = op[_COMBINE[reduction]](op.Gather(rows, targets), op.Gather(updates, pending[first]))
        rows, pending = _scattered_rows(rows, targets, combined, "none"), np.delete(pending, first)
        if not pending.size:
            break
    require(not pending.size, f"more than the limit of {_MAX_COLLISIONS} updates go to one place")
    return rows


def _scattered_by(choices: Value, lines: Value, updates: Value, reduction: str) -> Value:
    """For [..., updates, length] one-hot choices, [..., length, width] lines and [..., updates, width] updates."""
    require(reduction in ("none", "add") and lines.dtype == np.float32 and is_finite(lines) and is_finite(updates))
    hits = transpose(choices, [*range(choices.rank - 2), choices.rank - 1, choices.rank - 2])
    if reduction == "add":
        return lines + hits @ updates
    later = op.CumSum(hits, np.array(-1), exclusive=1, reverse=1)  # Of several updates to one place, the last stays.
    return lines * (1 - step(op.ReduceSum(hits, [-1]))) + op.Relu(hits - later) @ updates


@rule("ScatterElements(x, indices, updates, axis=axis, reduction=reduction)")
def scatter_elements_by_gather(x: Value, indices: Array, updates: Value, axis: int, reduction: str) -> Value:
    """With constant indices, each element of the result is taken from x or from the updates."""
    columns = reshape(x, [x.size, 1]), reshape(updates, [updates.size, 1])
    return reshape(_scattered_rows(columns[0], _element_positions(x, indices, axis), columns[1], reduction), x.shape)


@rule("ScatterElements(x, indices, updates, axis=axis, reduction=reduction)", stage="fallback")
def scatter_elements_by_one_hot(x: Value, indices: Value, updates: Value, axis: int, reduction: str) -> Value:
    """Along each line of x, one-hot columns carry the updates to their places. Holds for finite values."""
    require(with_length(x.shape, axis, 1) == with_length(indices.shape, axis, 1))
    lines, new = (reshape(last, [*last.shape, 1]) for last in (move_axis(value, axis, -1) for value in (x, updates)))
    result = _scattered_by(_element_choices(indices, x.sizes[axis], axis), lines, new, reduction)
    return move_axis(reshape(result, result.shape[:-1]), -1, axis)


def _with_box(x: Value, corner: list[int], box: Value, axis: int = 0) -> Value:
    if axis == len(corner):
        return box
    start, end, length = corner[axis], corner[axis] + box.sizes[axis], x.sizes[axis]
    middle = _with_box(narrow(x, axis, start, end), corner, box, axis + 1)
    return concat(
        [narrow(x, axis, 0, start)] * (start > 0) + [middle] + [narrow(x, axis, end, length)] * (end < length),
        axis,
    )


@rule("ScatterND(x, indices, updates)", exactness="exact")
def scatter_box_by_concat(x: Value, indices: Array, updates: Value) -> Value | None:
    """An assignment to a box, as in `x[..., :2] = y`, joins the updates with what lies around them."""
    require(indices.size)
    depth = indices.shape[-1]
    tuples = indices.reshape(-1, depth) % x.sizes[:depth]
    corner, lengths = tuples[0], tuples[-1] - tuples[0] + 1
    if lengths.min() < 1 or lengths.prod() != len(tuples):
        return None
    require(np.array_equal(tuples - corner, np.indices(lengths).reshape(depth, -1).T))
    return _with_box(x, corner.tolist(), reshape(updates, [*lengths.tolist(), *x.shape[depth:]]))


@rule("ScatterND(x, indices, updates, reduction=reduction)")
def scatter_nd_by_rows(x: Value, indices: Value, updates: Value, reduction: str) -> Value:
    """With the indexed axes merged into one, ScatterND replaces or combines rows."""
    depth = indices.sizes[-1]
    places, length = _row_numbers(indices, x.sizes[:depth]), int(product(x.shape[:depth]))
    rows, new = reshape(x, [length, x.size // length]), reshape(updates, [places.size, x.size // length])
    if places.is_constant:
        return reshape(_scattered_rows(rows, places.data.ravel(), new, reduction), x.shape)
    return reshape(
        _scattered_by(_element_choices(reshape(places, [places.size]), length, 0), rows, new, reduction),
        x.shape,
    )


@rule("Compress(x, condition, axis=axis)", exactness="exact")
def compress_to_gather(x: Value, condition: Array, axis: int | None) -> Value:
    """With a constant condition, Compress is a Gather of the places where it holds."""
    return op.Gather(reshape(x, [x.size]) if axis is None else x, np.flatnonzero(condition), axis=axis or 0)


@rule("ReverseSequence(x, lengths, batch_axis=batch, time_axis=time)", exactness="exact")
def reverse_sequence_by_gather(x: Value, lengths: Array, batch: int, time: int) -> Value:
    """With constant lengths, each sequence is a Gather of its own steps."""
    require(len(lengths) <= MAX_STRETCHES)
    orders = [[*range(length - 1, -1, -1), *range(length, x.sizes[time])] for length in lengths]
    return concat([op.Gather(narrow(x, batch, i, i + 1), order, axis=time) for i, order in enumerate(orders)], batch)


@rule("OneHot(indices, depth, values, axis=axis)", exactness="exact")
def one_hot_by_comparison(node: Node, indices: Value, depth: float, values: Value, axis: int) -> Value:
    """OneHot picks its second value where the index equals the position along the axis."""
    _require_one_hot(node.output.size)
    places = reshape(from_the_front(cast(indices, np.int64), int(depth)), with_length(node.output.shape, axis, 1))
    is_hot = op.Cast(one_hot(places, int(depth), axis), to=np.bool_)
    return op.Where(is_hot, narrow(values, 0, 1, 2), narrow(values, 0, 0, 1))


@rule("TensorScatter(cache, update, starts, axis=axis, mode=mode)", exactness="exact")
def tensor_scatter_by_gather(cache: Value, update: Value, starts: Array | None, axis: int, mode: str) -> Value:
    """With constant write indices, each sample's cache is a Gather from its old steps and its new ones."""
    (batch, *_), length, count = cache.sizes, cache.sizes[axis], update.sizes[axis]
    require(batch <= MAX_STRETCHES)
    both, samples = concat([cache, update], axis), []
    for sample, start in enumerate(np.zeros(batch, int) if starts is None else starts):
        require(mode == "circular" or 0 <= start <= length - count, "it writes past the end")
        sources = np.arange(length)
        sources[(start + np.arange(count)) % length] = length + np.arange(count)
        samples.append(op.Gather(narrow(both, 0, sample, sample + 1), sources, axis=axis))
    return concat(samples, 0)


@rule("MaxUnpool(x, indices, **_)", exactness="exact")
def max_unpool_by_scatter(node: Node, x: Value, indices: Value) -> Value:
    """MaxUnpool scatters x into zeros, by indices into the flattened result."""
    require_constant_size(node.output.size * x.dtype.itemsize)
    flat = op.ScatterElements(np.zeros(node.output.size, x.dtype), *(reshape(v, [x.size]) for v in (indices, x)))
    return reshape(flat, node.output.shape)
