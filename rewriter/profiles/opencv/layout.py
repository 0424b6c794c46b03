"""Limits on operators that only move data."""

from __future__ import annotations

from ...graph import Node
from ...target import Effect, limit


@limit(Effect.WRONG, "Transpose", until="4.5.4")
def default_permutation(node: Node) -> bool:
    """Without `perm`, Transpose does nothing."""
    return not node.writes("perm")


@limit(Effect.WRONG, "Flatten", until="4.10")
def flatten_axis(node: Node) -> bool:
    """Flatten leaves the axes before `axis` unmerged."""
    return node["axis"] not in (1, 1 - node.inputs[0].rank)


@limit(Effect.REFUSED, "Squeeze Unsqueeze", until="4.14")
def squeeze_axes(node: Node) -> bool:
    """`axes` must be an attribute and count from the front, and Unsqueeze takes only one."""
    axes = node["axes"]
    if axes is None or node.opset >= 13 or (node.is_verbatim and (axes.data < 0).any()):
        return True
    return node.op == "Unsqueeze" and axes.size > 1


@limit(Effect.WRONG, "Concat", until="4.14")
def constant_part(node: Node) -> bool:
    """Concat takes no constant."""
    return any(value.is_constant for value in node.inputs)


@limit(Effect.REFUSED, "Slice", until="4.14")
def slice_step(node: Node) -> bool:
    """The step must be 1."""
    return bool(node["steps"] and (node["steps"].data != 1).any())


@limit(Effect.REFUSED, "Slice", until="4.6")
def slice_bounds(node: Node) -> bool:
    """The axes must be neighbours in rising order, and they and the starts must count from the front."""
    axes = node["axes"].data.tolist() if node["axes"] else list(range(node["starts"].size))
    if node["steps"] and not node["axes"]:
        return True
    return bool(axes != list(range(axes[0], axes[-1] + 1)) or axes[0] < 0 or (node["starts"].data < 0).any())


@limit(Effect.WRONG, "Split", until="4.14")
def split_form(node: Node) -> bool:
    """Split makes two parts or equal ones, along an axis that is spelt out, with the sizes as an attribute."""
    if not node.writes("axis") or (node.is_verbatim and node["axis"] < 0) or (node["split"] and node.opset >= 13):
        return True
    if any(0 in part.shape for part in node.outputs):
        return True
    is_even = len({part.shape for part in node.outputs}) == 1
    return len(node.outputs) < 2 or not (is_even or (len(node.outputs) == 2 and node["split"]))


@limit(Effect.REFUSED, "Pad", until="4.14")
def pad_form(node: Node) -> bool:
    """Pad only adds: a constant, or a reflection along the height and width of an image."""
    pads, x = node["pads"].data, node.inputs[0]
    if node["axes"] or (pads < 0).any() or node["mode"] not in ("constant", "reflect"):
        return True
    if node["mode"] == "constant":
        return False
    return x.rank != 4 or any(pad and (axis % 4 < 2 or pad >= x.shape[axis % 4]) for axis, pad in enumerate(pads))


@limit(Effect.WRONG, "Concat", since="4.5", until="4.14")
def single_part(node: Node) -> bool:
    """A Concat of one part can leave its result unwritten."""
    return len(node.inputs) == 1


@limit(Effect.WRONG, "Pad", until="4.2")
def early_pad(node: Node) -> bool:
    """Pad reads `pads` only as an attribute, which ended with opset 10, and always pads with a constant."""
    return node.opset > 10 or node["mode"] != "constant"


@limit(Effect.REFUSED, "Slice", since="4.1.1", until="4.2")
def early_slice(node: Node) -> bool:
    """Slice reads its bounds only as attributes, which ended with opset 9, and only up to 32 bits."""
    return node.opset > 9 or bool((node["ends"].data >= 2**31).any())


@limit(Effect.WRONG, "Split", since="5")
def default_split_axis(node: Node) -> bool:
    """A missing `axis` is taken as 1."""
    return not node.writes("axis")


@limit(Effect.WRONG, "SpaceToDepth", since="4.6", until="4.14")
def space_to_depth_order(node: Node) -> bool:
    """SpaceToDepth knows only the order DCR."""
    return bool(node["mode"] != "DCR")


@limit(Effect.WRONG, "Pad", since="5")
def crop_and_copy(node: Node) -> bool:
    """Padding that copies elements takes them from before the cropping."""
    return node["mode"] != "constant" and bool((node["pads"].data < 0).any())


@limit(Effect.REFUSED, "Reshape", since="5")
def inferred_head_count(node: Node) -> bool:
    """Attention is merged into one layer, which takes a -1 in the shape of its heads for their number."""
    source, shape = node.inputs[0].producer, node["shape"]
    is_projection = source is not None and source.op in ("Add", "MatMul") and shape.is_constant and shape.size == 4
    return is_projection and -1 in shape.data[2:]
