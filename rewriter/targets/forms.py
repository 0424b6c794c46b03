"""What takes some working out about a node's form. `vocabulary` gives each its name as a trait."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from ..analysis import windows
from ..analysis.dataflow import Dataflow
from ..analysis.value_ranges import value_range
from ..ir.dims import Dim, Size, product
from ..ir.graph import Node, Value
from ..ir.opsets import WINDOWED
from ..ir.shapes import VIEWS
from ..protos.schemas import operator_names
from ..support.errors import require
from . import traits

_MAKE_IMAGES = frozenset(
    """BatchNormalization DepthToSpace GlobalAveragePool GlobalLpPool GlobalMaxPool GridSample GroupNormalization
    InstanceNormalization LRN PRelu Resize RoiAlign SpaceToDepth""".split()
).union(WINDOWED)
_REORDER_AXES = frozenset("Einsum Flatten Gemm MatMul Reshape Transpose".split())
_LINEAR = ("Gemm", "MatMul")
_FURTHEST_IMAGE = 40  # In nodes that are looked at.


def known(size: Size) -> Any:
    require(not isinstance(size, Dim), "a size is free")
    return size


def is_idle(node: Node) -> bool:
    """Whether it only hands its first input on, in one of the ways in which neighbours are parted."""
    if node.op == "Transpose":
        return bool(node["perm"] == sorted(node["perm"] or ()))
    if node.op == "Mul":
        return (factor := node.inputs[1]).is_constant and factor.size == 1 and factor.data.item() == 1
    if node.op in ("Concat", "Max"):
        return len(set(node.inputs)) == 1 and (node.op == "Max" or len(node.inputs) == 1)
    return node.op in ("Identity", "Reshape") and node.inputs[0].known_shape == node.output.known_shape


def keeps_values(node: Node) -> bool | None:
    """For a Cast. One that provably changes no value is right even on a backend that skips it."""
    if node.op != "Cast" or node.output.dtype.kind not in "fiub" or node.inputs[0].dtype.kind not in "fiub":
        return None
    known, dtype = value_range(node.inputs[0]), node.output.dtype
    if dtype.kind == "f":
        return dtype.itemsize >= 4 or node.inputs[0].dtype in (dtype, bool)
    return known.is_whole and (known.fits(dtype) or (dtype.kind == "i" and dtype.itemsize >= 4))


def is_unsigned(node: Node) -> bool | None:
    """For a MaxPool, which is then right even if it pads with zeros."""
    return value_range(node.inputs[0]).low >= 0 if node.op == "MaxPool" else None


def is_image(value: Value) -> bool:
    """Whether an operator for images made it, and none has moved its axes since.

    Many backends hold such a tensor in a layout of their own, and hand that on from node to node.
    """
    rank, makers = len(value.known_shape or ()), [value.producer]
    for node in (node for place, node in enumerate(makers) if node and place < _FURTHEST_IMAGE):
        if node.op in _MAKE_IMAGES:
            return True
        if node.op not in _REORDER_AXES:
            alike = (x.producer for x in node.inputs if len(x.known_shape or ()) == rank and not x.is_constant)
            makers += [maker for maker in alike if maker not in makers]
    return False


def _batch_axis(value: Value, sources: Sequence[int | None]) -> int | None:
    node, shape = value.producer, value.known_shape
    if node is None or not shape or value.is_constant:
        return None
    if (
        node.op in _MAKE_IMAGES
        or node.op == "LayerNormalization"
        or (node.op in _LINEAR and node.inputs[1].is_constant)
    ):
        return 0
    for source, axis in zip(node.inputs, sources, strict=False):
        if axis is None:
            continue
        if node.op == "Transpose":
            return int(node["perm"].index(axis))
        if node.op in VIEWS:  # It goes to an axis of its size that has as many elements before it.
            place = source.shape[axis], product(source.shape[:axis])
            return next((at for at, size in enumerate(shape) if (size, product(shape[:at])) == place), None)
        if node.op in traits.BROADCASTING or source.rank == len(shape):
            return axis + len(shape) - source.rank if axis + len(shape) >= source.rank else None
        gone = along(node) or ()
        return None if axis in gone or source.rank < len(shape) else axis - sum(each < axis for each in gone)
    return None


# Where the first axis of an image or of a dense layer's result has got to. Some backends hold that one apart.
batch_axis = Dataflow(_batch_axis, frozenset(operator_names()))


def is_along_batch(node: Node) -> bool:
    """Whether it works along that axis, or moves it.

    Arithmetic does if an operand that has no such axis, or has it elsewhere, is not the same all along it.
    """
    if node.op in VIEWS:
        return bool(axis := batch_axis(node.output)) and node.output.shape[axis or 0] != 1
    if node.op in traits.BROADCASTING:
        if (axis := batch_axis(node.output)) is None or (node.op == "MatMul" and axis >= node.output.rank - 2):
            return False
        places = ((x, axis + x.rank - node.output.rank) for x in node.operands)
        return any(place >= 0 and batch_axis(x) != place and x.shape[place] != 1 for x, place in places)
    if node.op == "Expand":
        axis, more = batch_axis(node.inputs[0]), node.output.rank - node.inputs[0].rank
        return axis is not None and node.inputs[0].shape[axis] != node.output.shape[axis + more]
    if node.op in _MAKE_IMAGES and batch_axis(node.inputs[0]):  # It takes another axis for the batch.
        return True
    return any(batch_axis(x) in (along(node) or ()) for x in node.operands)


def padding(node: Node) -> list[int]:
    if "SAME" in node["auto_pad"] and node.op != "ConvTranspose":  # Negative where the windows leave elements over.
        axes = zip(map(known, node.inputs[0].shape[2:]), windows.spans(node), node["strides"], strict=True)
        totals = [windows.same_padding(*axis) for axis in axes]
        small, large = [total // 2 for total in totals], [total - total // 2 for total in totals]
        return small + large if node["auto_pad"] == "SAME_UPPER" else large + small
    before, after = windows.padding(node)
    return [*before, *after]


def drops_a_window(node: Node) -> bool | None:
    """Whether `ceil_mode` would add a last window that begins past the input."""
    if not node["ceil_mode"]:
        return False if node.op.endswith("Pool") and node.op in WINDOWED else None
    sizes, (before, after) = map(known, node.inputs[0].shape[2:]), windows.padding(node)
    axes = zip(sizes, before, after, windows.spans(node), node["strides"], strict=True)
    return any(-((span - size - a - b) // stride) * stride >= size + a for size, a, b, span, stride in axes)


def along(node: Node) -> tuple[int, ...] | None:
    if node.op == "Transpose":
        return tuple(axis for axis, source in enumerate(node["perm"] or ()) if axis != source)
    if not traits.has_axes(node.op) or not node.inputs[0].rank:
        return None
    if node["flatten"]:
        return tuple(range(node["axis"] % node.inputs[0].rank, node.inputs[0].rank))
    return tuple(sorted(max(int(axis.usual), int(axis.other)) for axis in traits.axes_of(node)))


def growth(node: Node) -> tuple[float, ...] | None:
    if node.op not in ("Expand", "Pad", "Resize", "Slice", "Tile") or node.inputs[0].rank != node.output.rank:
        return None
    pairs = zip(node.inputs[0].shape, node.output.shape, strict=True)
    return tuple(1.0 if old == new else round(known(new) / max(known(old), 1), 6) for old, new in pairs)


def bounds(node: Node, name: str) -> Iterator[tuple[int, int]]:
    """A Slice's `starts` or `ends`, each with the size of its axis."""
    axes = node["axes"].data.tolist() if node["axes"] else range(node[name].size)
    return zip(node[name].data.tolist(), (known(node.inputs[0].shape[axis]) for axis in axes), strict=True)


def einsum_terms(node: Node) -> list[str]:
    return str(node["equation"]).partition("->")[0].replace(" ", "").split(",")
