"""ScatterElements, ScatterND and their kin."""

import numpy as np

from rewriter import Array, Node, Value, op, require, rule
from rewriter.authoring import product, require_constant_size

from ..shared.axes import as_result, concat, expand, move_axis, narrow, reshape, with_length
from ..shared.indices import MAX_STRETCHES, element_choices, element_positions, row_numbers
from ..shared.numbers import is_finite, selected, step

_MAX_COLLISIONS = 16
_COMBINE = {"add": "Add", "mul": "Mul", "max": "Max", "min": "Min"}


def _scattered_rows(rows: Value, places: Array, updates: Value, reduction: str) -> Value:
    """A Gather from the old and the new rows together. Updates that collide take a round each."""
    count = int(rows.shape[0])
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
    require(reduction in ("none", "add") and lines.dtype == np.float32)
    hits = move_axis(choices, -1, -2)
    if reduction == "add":
        require(is_finite(updates), "its updates may hold infinities")
        return lines + hits @ updates
    later = op.CumSum(hits, np.array(-1), exclusive=1, reverse=1)  # Of several updates to one place, the last stays.
    stays, arrives = 1 - step(op.ReduceSum(hits, [-1])), op.Relu(hits - later)
    return selected(lambda old, new: old * stays + arrives @ new, lines, updates)


@rule("ScatterElements(x, indices, updates, axis=axis, reduction=reduction)")
def scatter_elements_by_gather(x: Value, indices: Array, updates: Value, axis: int, reduction: str) -> Value:
    """With constant indices, each element of the result is taken from x or from the updates."""
    old, new = reshape(x, [x.size, 1]), reshape(updates, [updates.size, 1])
    return reshape(_scattered_rows(old, element_positions(x, indices, axis), new, reduction), x.shape)


@rule("ScatterElements(x, indices, updates, axis=axis, reduction=reduction)", stage="fallback")
def scatter_elements_by_one_hot(x: Value, indices: Value, updates: Value, axis: int, reduction: str) -> Value:
    """Along each line of x, one-hot columns carry the updates to their places. Updates that add must be finite."""
    require(with_length(x.shape, axis, 1) == with_length(indices.shape, axis, 1))
    lines, new = (reshape(last, [*last.shape, 1]) for last in (move_axis(value, axis, -1) for value in (x, updates)))
    result = _scattered_by(element_choices(indices, int(x.shape[axis]), axis), lines, new, reduction)
    return move_axis(reshape(result, result.shape[:-1]), -1, axis)


def _with_box(x: Value, corner: list[int], box: Value, axis: int = 0) -> Value:
    if axis == len(corner):
        return box
    start, end, length = corner[axis], corner[axis] + int(box.shape[axis]), int(x.shape[axis])
    middle = _with_box(narrow(x, axis, start, end), corner, box, axis + 1)
    return concat(
        [narrow(x, axis, 0, start)] * (start > 0) + [middle] + [narrow(x, axis, end, length)] * (end < length), axis
    )


@rule("ScatterND(x, indices, updates)", exactness="exact")
def scatter_box_by_concat(x: Value, indices: Array, updates: Value) -> Value | None:
    """An assignment to a box, as in `x[..., :2] = y`, joins the updates with what lies around them."""
    require(indices.size)
    depth = indices.shape[-1]
    tuples = indices.reshape(-1, depth) % [*map(int, x.shape[:depth])]
    corner, lengths = tuples[0], tuples[-1] - tuples[0] + 1
    if lengths.min() < 1 or lengths.prod() != len(tuples):
        return None
    require(np.array_equal(tuples - corner, np.indices(lengths).reshape(depth, -1).T))
    return _with_box(x, corner.tolist(), reshape(updates, [*lengths.tolist(), *x.shape[depth:]]))


@rule("ScatterND(x, indices, updates, reduction=reduction)")
def scatter_nd_by_rows(x: Value, indices: Value, updates: Value, reduction: str) -> Value:
    """With the indexed axes merged into one, ScatterND replaces or combines rows."""
    depth = int(indices.shape[-1])
    places, length = row_numbers(indices, x.shape[:depth]), int(product(x.shape[:depth]))
    count, width = product(places.shape), product(x.shape[depth:])
    rows, new = reshape(x, [length, width]), reshape(updates, [count, width])
    if places.is_constant:
        return reshape(_scattered_rows(rows, places.data.ravel(), new, reduction), x.shape, x)
    choices = element_choices(reshape(places, [count]), length, 0)
    return reshape(_scattered_by(choices, rows, new, reduction), x.shape, x)


@rule("TensorScatter(cache, update, starts, axis=axis, mode=mode)", exactness="exact")
def tensor_scatter_by_gather(cache: Value, update: Value, starts: Array | None, axis: int, mode: str) -> Value:
    """With constant write indices, each sample's cache is a Gather from its old steps and its new ones."""
    batch, length, count = int(cache.shape[0]), int(cache.shape[axis]), int(update.shape[axis])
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
    zeros = expand(Value.of(np.zeros((), x.dtype)), [product(node.output.shape)], x)
    return as_result(op.ScatterElements(zeros, *(reshape(v, [product(x.shape)]) for v in (indices, x))), node)
