"""Steps that gathering and scattering share."""

import numpy as np

from rewriter import Array, Value, op, require
from rewriter.authoring import Shape, Size, is_static, product, require_constant_size

from .axes import move_axis, reshape
from .lengths import at_least, counting_to, sizes_of
from .numbers import cast, from_the_front, one_hot, require_countable

MAX_STRETCHES = 256  # Slices that one constant Gather may become.
_MAX_INDEX = np.iinfo(np.int32).max
_MAX_ONE_HOT = 1 << 26  # Elements of the one-hot tensor that run-time indices become.


def flat_indices(x: Value, indices: Array, axis: int) -> Array:
    """As a vector, and counted from the front if the axis is fixed."""
    if not isinstance(length := x.shape[axis], int):
        require(indices.size and np.abs(indices).max() < _MAX_INDEX, "an index is out of range")
        return indices.ravel().astype(np.int64)
    require(indices.size and -length <= indices.min() and indices.max() < length, "an index is out of range")
    return indices.ravel().astype(np.int64) % length


def require_one_hot(size: Size) -> None:
    elements = at_least(size)
    require(
        elements <= _MAX_ONE_HOT, f"its one-hot tensor of {elements:,} elements is past the limit of {_MAX_ONE_HOT:,}"
    )


def element_positions(x: Value, indices: Array, axis: int) -> Array:
    """Where in the flattened x each index of a GatherElements or ScatterElements points."""
    require_constant_size(indices.size * 8 * x.rank)
    grid: list[Array] = list(np.indices(indices.shape, sparse=True))
    grid[axis] = flat_indices(x, indices, axis).reshape(indices.shape)
    return np.ravel_multi_index(grid, x.sizes).ravel()


def counted_forwards(indices: Value, lengths: Value) -> Value:
    """`from_the_front`, but in integers."""
    return indices + op.Cast(op.Less(indices, 0), to=indices.dtype) * cast(lengths, indices.dtype)


def element_choices(indices: Value, length: int, axis: int) -> Value:
    """[..., indices, length]: a one-hot row for each index, with the axis moved last."""
    require_one_hot(product(indices.shape) * length)
    last = move_axis(from_the_front(indices, length), axis, -1)
    return one_hot(reshape(last, [*last.shape, 1]), length, -1)


def rows_at(tables: Value, places: Value) -> Value:
    """[count, taken, width] of [count, length, width], for whole floats [count, taken] that are not negative."""
    count, length, width = tables.shape[0], int(tables.shape[1]), tables.shape[2]
    if isinstance(count, int):
        require_countable(count * length)
        rows = places + length * np.arange(count)[:, None] if count > 1 else places
    else:  # Floats might not count that far.
        require_countable(length)
        rows = cast(places, np.int64) + reshape(counting_to(count, tables) * length, [count, 1])
    return op.Gather(reshape(tables, [count * length, width]), cast(rows, np.int64))


def _strides(lengths: tuple[int, ...]) -> Array:
    return np.cumprod([1, *lengths[:0:-1]])[::-1]


def row_numbers(indices: Value, shape: Shape) -> Value:
    """For tuples of indices into axes of these lengths: each one's place when the axes are merged."""
    lengths = tuple(map(int, shape))
    if indices.is_constant:
        require(((-np.array(lengths) <= indices.data) & (indices.data < lengths)).all(), "an index is out of range")
        return Value.of(np.asarray((indices.data % lengths) @ _strides(lengths)))
    require_countable(int(product(lengths)))
    tuples = from_the_front(reshape(indices, [product(indices.shape[:-1]), len(lengths)]), np.array(lengths))
    return cast(reshape(tuples @ _strides(lengths)[:, None], indices.shape[:-1], indices), np.int64)


def integer_row_numbers(indices: Value, lengths: Shape, x: Value) -> Value:
    """`row_numbers` for run-time indices or for free axes of x, with no float on the way."""
    require(not (indices.is_constant and is_static(lengths)) and at_least(product(lengths)) <= _MAX_INDEX)
    strides = sizes_of([product(lengths[axis + 1 :]) for axis in range(len(lengths))], x)
    return op.ReduceSum(counted_forwards(indices, sizes_of(lengths, x)) * strides, [-1], keepdims=0)
