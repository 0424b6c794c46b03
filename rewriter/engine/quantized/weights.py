"""Finds steps for a constant that a rule has made."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ...analysis.quantization import Grid
from ...analysis.value_ranges import limits_of
from ...ir.graph import Array, Node

LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul")

_SAMPLED = 8  # Elements of a slice, by which its scale is told.


def channel_axis(node: Node, index: int) -> int | None:
    """The axis of a layer's weights along which they may have several scales."""
    if node.op not in LAYERS or index != 1:
        return None
    return 0 if node.op == "Conv" or node["transB"] else node.inputs[1].rank - 1 if node.op == "MatMul" else 1


def exact_grid(data: Array, sources: Sequence[Grid], axis: int | None, dtype: np.dtype[Any]) -> Grid | None:
    """One that holds it: the steps of the weights that it was cut from, or else multiples of its smallest element."""
    return next((grid for grid in _candidates(data, sources, axis, dtype) if grid.holds(data)), None)


def _candidates(data: Array, sources: Sequence[Grid], axis: int | None, dtype: np.dtype[Any]) -> Iterator[Grid]:
    for source in (grid for grid in sources if grid.zero.itemsize <= 2):
        if source.axis is None:
            yield source
        elif axis is not None:
            yield _by_slice(data, source, axis)
    yield _symmetric(float(np.abs(data[data != 0]).min()) if data.any() else 1, dtype)


def _by_slice(data: Array, source: Grid, axis: int) -> Grid:
    """Each slice gets the one of the source's scales that holds its largest elements."""
    slices = np.moveaxis(data, axis, 0).reshape(data.shape[axis], -1)
    samples = np.take_along_axis(slices, np.argsort(-np.abs(slices), axis=1)[:, :_SAMPLED], 1)
    each = Grid(source.scale, source.zero, 0)
    tried = (np.broadcast_to(sample, (source.scale.size, sample.size)) for sample in samples)
    chosen = [(each.values(each.levels(rows)) == rows).all(axis=1).argmax() for rows in tried]
    if len(chosen) == 1:
        return Grid(np.asarray(source.scale[chosen[0]]), np.asarray(source.zero[chosen[0]]))
    return Grid(source.scale[chosen], source.zero[chosen], axis)


def _symmetric(scale: float, dtype: np.dtype[Any]) -> Grid:
    return Grid(np.array(scale, np.float32), np.array((sum(limits_of(dtype)) + 1) // 2, dtype))


def nearest_grid(data: Array, dtype: np.dtype[Any]) -> Grid:
    least, most = limits_of(dtype)
    return _symmetric(float(np.abs(data).max()) / ((most - least) // 2), dtype)


def bias_grid(x: Grid, weights: Grid) -> Grid:
    """An integer kernel adds its bias to its sums, so that has to have their steps."""
    scale = np.asarray(x.scale * weights.scale)
    return Grid(scale, np.zeros(scale.shape, np.int32), None if weights.axis is None else 0)
