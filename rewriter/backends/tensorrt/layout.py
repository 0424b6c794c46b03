"""Limits on the operators that move elements about."""

from __future__ import annotations

import numpy as np

from rewriter import Effect, Node
from rewriter.authoring import is_static

from ._reading import documented, is_computed

_INT32_MIN = np.iinfo(np.int32).min


@documented(Effect.REFUSED, "Squeeze Unsqueeze", since="8")
def unknown_axes(node: Node) -> bool:
    """The axes of Squeeze and Unsqueeze must be constant, and can be left out only for a fixed shape."""
    return is_computed(node["axes"]) if node["axes"] else not node.inputs[0].is_static


@documented(Effect.WRONG, "Split")
def uneven_split(node: Node) -> bool:
    """`num_outputs` is ignored, so a length that does not divide evenly is rounded down in every part."""
    if node["split"] or node.opset < 18:
        return False
    return bool(node.inputs[0].shape[node["axis"]] % len(node.outputs))


@documented(Effect.WRONG, "Slice", until="6")
def slice_from_the_end(node: Node) -> bool:
    """A negative axis is not sliced, a negative step has the length added, and a start is not clamped."""
    x, starts = node.inputs[0], node["starts"].data
    axes = node["axes"].data if node["axes"] else np.arange(len(starts))
    if (node.is_verbatim and (axes < 0).any()) or (node["steps"] and (node["steps"].data < 0).any()):
        return True
    return any(isinstance(n := x.shape[axis], int) and start < -n for axis, start in zip(axes, starts, strict=True))


@documented(Effect.REFUSED, "Slice", since="7")
def slice_axes(node: Node) -> bool:
    """Slice's axes must be constant, and from opset 10 can be left out only if all axes are sliced."""
    if node["axes"]:
        return is_computed(node["axes"])
    return node.opset >= 10 and node["starts"].size != node.inputs[0].rank


@documented(Effect.WRONG, "Slice", since="7", until="7")
def backward_slice(node: Node) -> bool:
    """The bounds of a backward Slice are clamped as if it went forwards, but for an end at the lowest int32."""
    if not node["steps"] or (node["steps"].data > 0).all():
        return False
    x = node.inputs[0]
    axes = node["axes"].data if node["axes"] else range(x.rank)
    return any(
        not -x.shape[axis] <= start < x.shape[axis] or (end < -x.shape[axis] and not (end <= _INT32_MIN and step == -1))
        for start, end, axis, step in zip(node["starts"].data, node["ends"].data, axes, node["steps"].data, strict=True)
        if step < 0
    )


@documented(Effect.REFUSED, "Pad", until="7")
def pad_of_images(node: Node) -> bool:
    """Pad adds only zeros, by constant widths, along the last two axes of at least four."""
    if is_computed(*node.inputs[1:]) or node["mode"] != "constant" or node["axes"] or node.output.rank < 4:
        return True
    value = node["constant_value"]
    return bool(node["pads"].data.reshape(2, -1)[:, :-2].any() or (value and value.data.any()))


@documented(Effect.WRONG, "Pad", since="7", until="8.2")
def pad_value_type(node: Node) -> bool:
    """A constant that is Pad's value is read as float32, whatever its type."""
    value = node["constant_value"]
    return node.opset >= 11 and bool(value and value.is_constant and value.dtype != np.float32 and value.data.any())


@documented(Effect.REFUSED, "DepthToSpace SpaceToDepth", until="6")
def free_blocks(node: Node) -> bool:
    """DepthToSpace and SpaceToDepth need fixed channels, height and width."""
    return not is_static(node.inputs[0].shape[1:])


@documented(Effect.WRONG, "Gather", until="8.0")
def negative_index(node: Node) -> bool:
    """Gather does not count a negative index from the end."""
    return node["indices"].is_constant and bool((node["indices"].data < 0).any())


@documented(Effect.REFUSED, "ScatterElements")
def scatter_of_more(node: Node) -> bool:
    """ScatterElements takes no more updates along an axis than the data has."""
    pairs = zip(node.inputs[0].shape, node["indices"].shape, strict=True)
    return any(is_static(pair) and pair[1] > pair[0] for pair in pairs)
