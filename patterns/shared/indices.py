"""Steps that gathering and scattering share."""

import numpy as np

from rewriter import Array, Value, op, require
from rewriter.authoring import product, require_constant_size

from .axes import move_axis, reshape
from .numbers import cast, from_the_front, one_hot, require_countable

MAX_STRETCHES = 256  # Slices that one constant Gather may become.
_MAX_ONE_HOT = 1 << 26  # Elements of the one-hot tensor that run-time indices become.


def flat_indices(x: Value, indices: Array, axis: int) -> Array:
    """As a vector, and counted from the front."""
    length = int(x.shape[axis])
    require(indices.size and -length <= indices.min() and indices.max() < length, "an index is out of range")
    return indices.ravel().astype(np.int64) % length


def require_one_hot(elements: int) -> None:
    require(
        elements <= _MAX_ONE_HOT, f"its one-hot tensor of {elements:,} elements is past the limit of {_MAX_ONE_HOT:,}"
    )


def element_positions(x: Value, indices: Array, axis: int) -> Array:
    """Where in the flattened x each index of a GatherElements or ScatterElements points."""
    require_constant_size(indices.size * 8 * x.rank)
    grid: list[Array] = list(np.indices(indices.shape, sparse=True))
    grid[axis] = flat_indices(x, indices, axis).reshape(indices.shape)
    return np.ravel_multi_index(grid, x.sizes).ravel()


def counted_forwards(indices: Value, lengths: int | Array) -> Value:
    """`from_the_front`, but in integers."""
    return indices + op.Cast(op.Less(indices, 0), to=indices.dtype) * lengths


def element_choices(indices: Value, length: int, axis: int) -> Value:
    """[..., indices, length]: a one-hot row for each index, with the axis moved last."""
    require_one_hot(indices.size * length)
    last = move_axis(from_the_front(indices, length), axis, -1)
    return one_hot(reshape(last, [*last.shape, 1]), length, -1)


def rows_at(tables: Value, places: Value) -> Value:
    """[count, taken, width] of [count, length, width], for whole floats [count, taken] that are not negative."""
    count, length, width = tables.sizes
    require_countable(count * length)
    rows = places + length * np.arange(count)[:, None] if count > 1 else places
    return op.Gather(reshape(tables, [count * length, width]), cast(rows, np.int64))


def _strides(lengths: tuple[int, ...]) -> Array:
    return np.cumprod([1, *lengths[:0:-1]])[::-1]


def row_numbers(indices: Value, lengths: tuple[int, ...]) -> Value:
    """For tuples of indices into axes of these lengths: each one's place when the axes are merged."""
    if indices.is_constant:
        require(((-np.array(lengths) <= indices.data) & (indices.data < lengths)).all(), "an index is out of range")
        return Value.of(np.asarray((indices.data % lengths) @ _strides(lengths)))
    require_countable(int(product(lengths)))
    tuples = from_the_front(reshape(indices, [indices.size // len(lengths), len(lengths)]), np.array(lengths))
    return cast(reshape(tuples @ _strides(lengths)[:, None], indices.shape[:-1]), np.int64)


def integer_row_numbers(indices: Value, lengths: tuple[int, ...]) -> Value:
    """`row_numbers` for run-time indices, with no float on the way."""
    require(not indices.is_constant and product(lengths) <= np.iinfo(np.int32).max)
    return op.ReduceSum(counted_forwards(indices, np.array(lengths)) * _strides(lengths), [-1], keepdims=0)
