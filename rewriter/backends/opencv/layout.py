"""Limits on operators that only move data."""

from __future__ import annotations

from rewriter import Effect, Node, limit


@limit(Effect.REFUSED, "Gather", since="4.7", until="4.14")
def gather_from_row(node: Node) -> bool:
    """A matrix of one row keeps the stride of a larger buffer that it reuses, which Gather takes for its length."""
    x = node.inputs[0]
    return not x.is_constant and x.rank == 2 and x.shape[0] == 1


@limit(Effect.REFUSED, "Expand", since="4.10", until="4.14")
def expanded_column(node: Node) -> bool:
    """The last axis of an Expand cannot have the size 1."""
    return node.output.shape[-1:] == (1,)


@limit(Effect.REFUSED, "Slice", until="4.6")
def slice_bounds(node: Node) -> bool:
    """The axes must be neighbours in rising order, and they and the starts must count from the front."""
    axes = node["axes"].data.tolist() if node["axes"] else list(range(node["starts"].size))
    if node["steps"] and not node["axes"]:
        return True
    return bool(axes != list(range(axes[0], axes[-1] + 1)) or axes[0] < 0 or (node["starts"].data < 0).any())


def _has_unreadable_parts(split: Node) -> bool:
    shapes = [part.shape for part in split.outputs]
    return len(shapes) < 2 or any(0 in shape for shape in shapes) or (len(set(shapes)) > 1 and not split["split"])


@limit(Effect.WRONG, "Split", until="4.7")
def split_form(node: Node) -> bool:
    """Split makes two parts or equal ones, along an axis that is spelt out, with the sizes as an attribute."""
    if not node.writes("axis") or (node.is_verbatim and node["axis"] < 0) or (node["split"] and node.opset >= 13):
        return True
    return _has_unreadable_parts(node) or (len(node.outputs) > 2 and len({part.shape for part in node.outputs}) > 1)


@limit(Effect.REFUSED, "Split", since="4.8", until="4.14")
def split_parts(node: Node) -> bool:
    """Split makes two or more parts, none of them empty, which are equal unless their sizes are given."""
    return _has_unreadable_parts(node)


@limit(Effect.REFUSED, "Pad", until="4.8")
def pad_form(node: Node) -> bool:
    """Pad only adds: a constant, or a reflection along the height and width of an image."""
    return node["mode"] == "edge" or _pads_otherwise(node)


@limit(Effect.REFUSED, "Pad", since="4.10", until="4.14")
def pad_axes(node: Node) -> bool:
    """Pad only adds: a constant, or the edge or a reflection along the height and width of an image."""
    return _pads_otherwise(node)


def _pads_otherwise(node: Node) -> bool:
    pads, x = node["pads"].data, node.inputs[0]
    if node["axes"] or (pads < 0).any() or node["mode"] == "wrap":
        return True
    if node["mode"] == "constant":
        return False
    return x.rank != 4 or any(pad and (axis % 4 < 2 or pad >= x.shape[axis % 4]) for axis, pad in enumerate(pads))
