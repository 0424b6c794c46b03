"""What takes some working out about a node's form. `vocabulary` gives each its name as a trait."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ..analysis import windows
from ..ir.dims import Dim, Size
from ..ir.graph import Node, Value
from ..ir.opsets import WINDOWED
from ..support.errors import require
from . import traits

_MAKE_IMAGES = frozenset(
    """BatchNormalization DepthToSpace GlobalAveragePool GlobalLpPool GlobalMaxPool GridSample GroupNormalization
    InstanceNormalization LRN PRelu Resize RoiAlign SpaceToDepth""".split()
).union(WINDOWED)
_REORDER_AXES = frozenset("Einsum Flatten Gemm MatMul Reshape Transpose".split())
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
