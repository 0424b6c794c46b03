"""Operators that read a tensor between its elements, at places that are known only at run time.

Each is a few Gathers by computed indices, whose work is in proportion to the result. For a backend without those, it is
a product with weights for each axis. All hold for finite values.
"""

import itertools
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from rewriter import Array, Node, Value, op, require, rule
from rewriter.authoring import Size, entries_of, is_static, product, require_constant_size

from ..shared.axes import as_result, expand, lying_along, move_axis, narrow, reshape, transpose
from ..shared.lengths import at_least, length_of, positions_along
from ..shared.numbers import as_float, cast, one_hot, polynomial, require_float32

_MAX_PLACES = 2**31 - 1  # Indices are int32.
_MAX_SUMS = 1 << 27
_MAX_COLUMNS = 1 << 29  # Elements that a DeformConv samples: its input's, once for each element of its kernel.
# The weights of four neighbours in Keys' cubic with a = -3/4, as polynomials in the distance from the second.
_CUBIC = ([0, -0.75, 1.5, -0.75], [1, 0, -2.25, 1.25], [0, 0.75, 1.5, -1.25], [0, 0, -0.75, 0.75])


class _Tap(NamedTuple):
    """A whole place along one axis, as a float, and how much it counts. None is in full."""

    place: Value
    weight: Value | None


def _taps(coordinate: Value, mode: str) -> list[_Tap]:
    if mode == "nearest":
        return [_Tap(op.Round(coordinate), None)]
    below = op.Floor(coordinate)
    fraction = coordinate - below
    if mode == "linear":
        return [_Tap(below, 1 - fraction), _Tap(below + 1, fraction)]
    return [_Tap(below + offset, polynomial(fraction, weights)) for offset, weights in enumerate(_CUBIC, -1)]


def _reflected(place: Value, length: Value, at_corners: bool) -> Value:
    """Mirrored about the outer elements, or else about their outer edges, as often as it takes."""
    span, margin = (op.Max(length - 1, 1), 0.0) if at_corners else (length, 0.5)
    from_mirror = place + margin
    periods = from_mirror / (span * 2) if span.is_constant else from_mirror * op.Reciprocal(span * 2)
    phase = from_mirror - op.Floor(periods) * (span * 2)
    return span - margin - op.Abs(phase - span)


def _inside(tap: _Tap, length: Value, padding: str, at_corners: bool) -> _Tap:
    """The tap moved onto the axis. With zeros for padding, one that had to move does not count."""
    place = op.Clip(_reflected(tap.place, length, at_corners) if padding == "reflection" else tap.place, 0, length - 1)
    if padding != "zeros":
        return _Tap(place, tap.weight)
    has_stayed = op.Relu(1 - op.Abs(place - tap.place))
    return _Tap(place, tap.weight * has_stayed if tap.weight else has_stayed)


def _float_length(x: Value, axis: int) -> Value:
    return cast(length_of(x, axis), np.float32)


def _sampled(
    x: Value, images: Value, coordinates: Sequence[Value], mode: str, padding: str, at_corners: bool = False
) -> Value:
    """[samples, channels, ...]: the numbered images of x, at a coordinate for each spatial axis.

    The numbers and the coordinates broadcast to [samples, ...].
    """
    places = product([x.shape[0], *x.shape[2:]])
    require(not isinstance(places, int) or 0 < places <= _MAX_PLACES, "it has no places, or more than int32 can count")
    table = reshape(move_axis(x, 1, 0), [x.shape[1], places])
    stride = Value.of(np.array(1, np.int32))
    per_axis: list[list[tuple[Value, Value | None]]] = []
    for axis, coordinate in reversed(list(enumerate(coordinates, 2))):
        taps = [_inside(tap, _float_length(x, axis), padding, at_corners) for tap in _taps(coordinate, mode)]
        offsets = [op.Cast(tap.place, to=np.int32) for tap in taps]
        offsets = [offset * stride for offset in offsets] if per_axis else offsets
        stride = stride * cast(length_of(x, axis), np.int32)
        if axis == 2 and x.shape[0] != 1:
            first = cast(images, np.int32) * stride
            offsets = [offset + first for offset in offsets]
        per_axis.append([(offset, tap.weight) for offset, tap in zip(offsets, taps, strict=True)])
    terms = []
    for corner in itertools.product(*per_axis):
        found = op.Gather(table, reduce(op.Add, [offset for offset, _ in corner]), axis=1)
        weights = [weight for _, weight in corner if weight]
        terms.append(found * reduce(op.Mul, weights) if weights else found)
    return move_axis(reduce(op.Add, terms), 0, 1)


def _column(vector: Value, rank: int) -> Value:
    return reshape(vector, [vector.shape[0], *[1] * (rank - 1)])


@rule("GridSample(x, grid, mode=mode, padding_mode=padding, align_corners=at_corners)")
def grid_sample_by_gathers(x: Value, grid: Value, mode: str, padding: str, at_corners: int) -> Value:
    """GridSample is a weighted sum of Gathers, one for each neighbour. A constant grid leaves just those."""
    require_float32(x, grid)
    images = _column(positions_along(x, 0), x.rank - 1)
    return _sampled(x, images, _coordinates(x, grid, at_corners), mode, padding, bool(at_corners))


def _coordinates(x: Value, grid: Value, at_corners: int) -> list[Value]:
    """In elements, for each spatial axis."""
    coordinates = []
    for axis in range(2, x.rank):
        from_edge, length = op.Gather(grid, np.array(x.rank - 1 - axis), axis=-1) + 1, _float_length(x, axis)
        coordinates.append(from_edge * 0.5 * (length - 1) if at_corners else (from_edge * length - 1) * 0.5)
    return coordinates


def _weights(column: Value, length: int, mode: str, padding: str, at_corners: bool = False) -> Value:
    """[samples, length]: how much each element of an axis counts at each of a column of coordinates."""
    if mode == "linear" and padding != "reflection":
        inside = column if padding == "zeros" else op.Clip(column, 0, length - 1)
        return op.Relu(1 - op.Abs(inside - np.arange(length)))
    taps = [_inside(tap, Value.of(np.array(length, np.float32)), padding, at_corners) for tap in _taps(column, mode)]
    terms = [(one_hot(tap.place, length, 1), tap.weight) for tap in taps]
    return reduce(op.Add, [hot * weight if weight else hot for hot, weight in terms])


def _require_few(count: Size) -> None:
    partial_sums = at_least(count)
    require(partial_sums <= _MAX_SUMS, f"its {partial_sums:,} partial sums are past the limit of {_MAX_SUMS:,}")


@rule("GridSample(x, grid, mode=mode, padding_mode=padding, align_corners=at_corners)")
def grid_sample_by_weights(node: Node, x: Value, grid: Value, mode: str, padding: str, at_corners: int) -> Value:
    """A sample of an image is a weighted sum along each row, and then one of the rows. It needs no Gather."""
    require_float32(x, grid)
    require(x.rank == 4 and not grid.is_constant)
    (batch, channels), (height, width), count = x.shape[:2], map(int, x.shape[2:]), product(grid.shape[1:3])
    _require_few(batch * count * max(at_least(channels) * height, width))
    down, across = (
        _weights(reshape(coordinate, [batch * count, 1]), length, mode, padding, bool(at_corners))
        for coordinate, length in zip(_coordinates(x, grid, at_corners), (height, width), strict=True)
    )
    columns = reshape(move_axis(x, 3, 1), [batch, width, channels * height])
    rows = reshape(reshape(across, [batch, count, width], grid) @ columns, [batch * count, channels, height])
    samples = reshape(rows @ reshape(down, [batch * count, height, 1]), [batch, count, channels], grid)
    return as_result(move_axis(samples, 2, 1), node)


@rule("AffineGrid(theta, size, align_corners=at_corners)")
def affine_grid_by_matmul(theta: Value, size: Value, at_corners: int) -> Value:
    """AffineGrid is the product of each element's own coordinates, followed by 1, and the transposed matrices."""
    lengths = [int(length) for length in entries_of(size)[2:]]
    require(not (at_corners and 1 in lengths), "an axis of length 1 has no two corners")
    require_constant_size(int(product(lengths)) * 4 * theta.dtype.itemsize)
    lines = [np.linspace(-1, 1, n) * (1 if at_corners else (n - 1) / n) for n in lengths]
    points = np.stack([*np.meshgrid(*lines, indexing="ij")[::-1], np.ones(lengths)], -1).reshape(-1, len(lines) + 1)
    return reshape(points @ transpose(theta, [0, 2, 1]), [theta.shape[0], *lengths, len(lengths)])


def _spread_over(node: Node) -> Iterator[tuple[Value, Value]]:
    """For a RoiAlign's height and then its width: the [boxes, samples] coordinates, and 1 for those that count."""
    (x, boxes, _), is_halved = node.inputs, node["coordinate_transformation_mode"] == "half_pixel"
    require_float32(x, boxes)
    require(node["mode"] == "avg", "runtimes differ in what they take the maximum of")
    require(node["sampling_ratio"] > 0, "with a `sampling_ratio` of 0, the number of samples depends on each box")
    corners = boxes * node["spatial_scale"] - 0.5 if is_halved else boxes * node["spatial_scale"]
    for axis, first in ((2, 1), (3, 0)):
        start, count = narrow(corners, 1, first, first + 1), int(node.output.shape[axis]) * node["sampling_ratio"]
        extent = narrow(corners, 1, first + 2, first + 3) - start
        coordinate = start + (extent if is_halved else op.Max(extent, 1)) * ((np.arange(count) + 0.5) / count)
        is_outside = op.Or(op.Less(coordinate, -1), op.Greater(coordinate, _float_length(x, axis)))
        yield coordinate, 1 - op.Cast(is_outside, to=np.float32)


@rule("RoiAlign(x, _, images, sampling_ratio=ratio, **_)")
def roi_align_by_sampling(node: Node, x: Value, images: Value, ratio: int) -> Value:
    """RoiAlign averages bilinear samples on an even grid over each box. One more than a pixel outside counts as 0."""
    down, across = (
        [op.Unsqueeze(part, [new]) for part in pair] for pair, new in zip(_spread_over(node), (2, 1), strict=True)
    )
    samples = _sampled(x, _column(images, 3), [down[0], across[0]], "linear", "border")
    counted = samples * op.Unsqueeze(down[1] * across[1], [1])
    return counted if ratio == 1 else op.AveragePool(counted, kernel_shape=[ratio] * 2, strides=[ratio] * 2)


@rule("RoiAlign(x, _, images, sampling_ratio=ratio, **_)")
def roi_align_by_weights(node: Node, x: Value, images: Value, ratio: int) -> Value:
    """Each box's result is the image between two matrices, which sample and average its rows and its columns."""
    (batch, height, width), (rows, columns) = map(int, (x.shape[0], *x.shape[2:])), map(int, node.output.shape[2:])
    boxes, channels = node.inputs[1].shape[0], x.shape[1]
    _require_few(boxes * rows * max(at_least(channels) * width, batch * height))

    def averaged(coordinate: Value, counts: Value, length: int) -> Value:
        column = [product(coordinate.shape), 1]
        weights = _weights(reshape(coordinate, column), length, "linear", "border") * reshape(counts, column)
        return op.ReduceMean(reshape(weights, [boxes, coordinate.shape[1] // ratio, ratio, length]), [2], keepdims=0)

    down, across = (averaged(*pair, length) for pair, length in zip(_spread_over(node), (height, width), strict=True))
    if batch > 1:
        is_its_image = reshape(one_hot(as_float(_column(images, 2)), batch, 1), [boxes, 1, batch, 1])
        down = reshape(down, [boxes, rows, 1, height]) * is_its_image
    lines = reshape(transpose(x, [0, 2, 1, 3]), [batch * height, channels * width])
    strips = reshape(reshape(down, [boxes * rows, batch * height]) @ lines, [boxes, rows * channels, width])
    return transpose(reshape(strips @ move_axis(across, 1, 2), [boxes, rows, channels, columns]), [0, 2, 1, 3])


def _places_along(image: Value, axis: int) -> Value | Array:
    """For each pixel in turn, its place along a spatial axis."""
    if is_static(shape := image.shape[2:]):
        return np.asarray(np.indices([*map(int, shape)])[axis].ravel())
    line = reshape(as_float(positions_along(image, 2 + axis)), lying_along(axis, len(shape), shape[axis]))
    return reshape(expand(line, shape, image), [product(shape)])


@rule(
    "DeformConv(x, weights, offsets, bias, mask, group=groups, offset_group=parts, strides=strides, pads=pads,"
    " dilations=dilations, kernel_shape=_)"
)
def deform_conv_by_sampling(
    x: Value,
    weights: Value,
    offsets: Value,
    bias: Value | None,
    mask: Value | None,
    groups: int,
    parts: int,
    strides: list[int] | None,
    pads: list[int] | None,
    dilations: list[int] | None,
) -> Value:
    """DeformConv samples x for each element of its kernel, and is then a Conv of size 1. Up to 2^29 samples."""
    require_float32(x)
    (batch, channels, *image), kernel, places = x.shape, weights.sizes[2:], offsets.shape[2:]
    axes, taps, count = len(kernel), int(product(kernel)), product(places)
    samples = at_least(batch * channels * taps * count)
    require(samples <= _MAX_COLUMNS, f"its {samples:,} samples are past the limit of {_MAX_COLUMNS:,}")
    require_constant_size(taps * at_least(count) * axes * 4)
    shifts, coordinates = reshape(offsets, [batch * parts, taps, axes, count]), []
    for axis, tap in enumerate(np.indices(kernel)):
        start = _places_along(offsets, axis) * (strides[axis] if strides else 1) - (pads[axis] if pads else 0)
        undeformed = start + tap.reshape(-1, 1) * (dilations[axis] if dilations else 1)
        coordinates.append(op.Gather(shifts, np.array(axis), axis=2) + undeformed)
    images = reshape(x, [batch * parts, channels // parts, *image])
    columns = _sampled(images, _column(positions_along(images, 0), 3), coordinates, "linear", "zeros")
    columns = columns * reshape(mask, [batch * parts, 1, taps, count]) if mask else columns
    dense = reshape(weights, [weights.shape[0], weights.shape[1] * taps, *[1] * axes])
    return op.Conv(reshape(columns, [batch, channels * taps, *places], offsets), dense, bias, group=groups)
