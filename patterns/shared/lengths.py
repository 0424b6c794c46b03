"""Lengths as tensors: constants where they are fixed, and measured at run time where they are free.

Nothing is divided by a measured length, since a converter may work out a divisor once, with 1 for what is free.
"""

from collections.abc import Iterable

import numpy as np

from rewriter import Value, op, require
from rewriter.authoring import Dim, Size, is_static, with_shape

_MAX_DIVISOR = 64


def at_least(size: Size) -> int:
    """For a limit on work or memory, which counts a free size as its shortest."""
    return size if isinstance(size, int) else int(max(size.least, 1))


def measured(size: Size, *sources: Value) -> Value | None:
    """As an int64 vector of one element, from the shapes of the sources. None if they do not tell it."""
    if isinstance(size, int):
        return Value.of(np.array([size], np.int64))
    known = [(x, axis, own) for x in sources for axis, own in enumerate(x.shape) if isinstance(own, Dim)]
    for x, axis, own in known:
        if isinstance(factor := size // own, int):
            length = op.Gather(op.Shape(x), [axis])
            return length if factor == 1 else length * factor
        if divisor := next((d for d in range(2, _MAX_DIVISOR + 1) if own // d == size), None):
            return op.Gather(op.Shape(x), [axis]) / divisor
    for x, axis, own in known:
        quotient, rest = size.divided_by(own)
        is_simpler = quotient != 0 and (isinstance(rest, int) or len(rest.terms) < len(size.terms))
        if is_simpler and (times := measured(quotient, *sources)) and (addend := measured(rest, *sources)):
            length = op.Gather(op.Shape(x), [axis])
            length = length if quotient == 1 else length * times
            return length if rest == 0 else length + addend
    return None


def sizes_of(shape: Iterable[Size], *sources: Value) -> Value:
    """As an int64 vector."""
    shape = tuple(shape)
    if is_static(shape):
        return Value.of(np.array(shape, np.int64))
    parts = [measured(size, *sources) for size in shape]
    require(all(parts), "a dimension is free")
    return (len(parts) == 1 and parts[0]) or op.Concat(*parts, axis=0)


def number(size: Size, *sources: Value) -> Value:
    """As an int64 scalar."""
    if isinstance(size, int):
        return Value.of(np.array(size, np.int64))
    for x in sources:
        if size in x.shape:
            return op.Gather(op.Shape(x), np.array(x.shape.index(size)))
    return op.Gather(sizes_of([size], *sources), np.array(0))


def counting_to(size: Size, *sources: Value) -> Value:
    """0, 1, 2 and so on, as int64."""
    if isinstance(size, int):
        return Value.of(np.arange(size, dtype=np.int64))
    return with_shape(op.Range(np.array(0), number(size, *sources), np.array(1)), (size,))


def length_of(x: Value, axis: int) -> Value:
    return number(x.shape[axis], x)


def positions_along(x: Value, axis: int) -> Value:
    """The number of each element along the axis."""
    return counting_to(x.shape[axis], x)
