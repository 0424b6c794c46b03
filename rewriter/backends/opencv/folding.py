"""The shape arithmetic that OpenCV works out by itself, so that a model can keep it."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from rewriter import Node, Value
from rewriter.authoring import LARGEST_EXACT_INTEGER, Release

_PARAMETERS = {
    "Expand": ("shape",),
    "Pad": ("pads",),
    "Reshape": ("shape",),
    "Resize": ("sizes",),
    "Slice": ("starts", "ends"),
}
_TYPES_IN_5 = (np.float32, np.int32, np.int64, np.bool_)
_FOLDED_IN_5 = frozenset(
    """Add And Cast Concat ConstantOfShape Cos Div Equal Expand Gather Greater Identity Less LessOrEqual Max Mul Neg
    Range Reshape Shape Sin Slice Sqrt Squeeze Sub Transpose Unsqueeze Where""".split()
)


def folding_in(release: Release) -> Callable[[Node], bool] | None:
    return _is_folded_in_5 if release >= (5,) else _is_folded_in_4 if release >= (4, 10) else None


def _is_parameter(value: Value, reader: Node) -> bool:
    return value is not reader.inputs[0] and any(reader[name] is value for name in _PARAMETERS.get(reader.op, ()))


def _is_state(value: Value, reader: Node) -> bool:
    return reader.op in ("GRU", "LSTM") and value not in reader.inputs[:5]


def _readers_after(node: Node, *operators: str) -> list[Node]:
    nodes = [node]
    for op in operators:
        nodes = [reader for each in nodes for reader in each.output.readers if reader.op == op]
    return nodes


def _is_taken_for_upsampling(node: Node) -> bool:
    """The importer then takes the sizes from the tensor that was measured, whichever of its axes were."""
    return node.op == "Concat" and any(each["roi"] for each in _readers_after(node, "Cast", "Concat", "Resize"))


def _is_folded_in_4(node: Node) -> bool:
    """It holds scalars and vectors as columns of int32, so they can only end as a node's parameters."""
    y = node.output
    if node.op == "Expand":
        return node.inputs[0].rank == y.rank == 3 and all(_is_state(y, reader) for reader in y.readers)
    if y.dtype not in (np.int32, np.int64) or not y.size or _is_taken_for_upsampling(node):
        return False
    is_read_well = all(_is_parameter(y, reader) or reader.output.dtype.kind == "i" for reader in y.readers)
    return is_read_well and (node.op == "Shape" or all(map(_is_at_hand, node.inputs))) and _has_known_form(node)


def _is_at_hand(value: Value) -> bool:
    return value.is_constant and value.dtype.kind == "i" and value.size > 0


def _has_known_form(node: Node) -> bool:
    x, y = node.inputs[0], node.output
    if node.op == "Shape":
        return x.rank >= 2 and y.size == x.rank and x.is_static
    if np.abs(x.data).max() > LARGEST_EXACT_INTEGER:  # Some of it goes by way of float32.
        return False
    match node.op:
        case "Cast" | "ConstantOfShape":
            return y.rank <= 1
        case "Concat":
            return y.rank == 1 and node["axis"] == 0
        case "Gather":
            return x.rank == 1 and y.rank <= 1 and node["axis"] == 0
        case "Unsqueeze":
            return y.rank == 1 and node["axes"].data.tolist() == [0]
        case "Add" | "Div" | "Mul" | "Sub":
            is_small = all(0 <= each.data.min() <= each.data.max() < 1 << 15 for each in node.inputs)
            return y.size == 1 and y.rank <= 1 and is_small and not _readers_after(node, "Cast")
        case "Slice":
            steps, start = node["steps"].data.tolist() if node["steps"] else [1], node["starts"].data.tolist()
            is_first_axis = node["axes"] is None or node["axes"].data.tolist() == [0]
            is_flip = x.rank == 2 and steps == start == [-1] and node["ends"].data.item() < -(1 << 31)
            return is_first_axis and (is_flip or (x.rank == 1 and steps == [1] and start[0] >= 0))
        case "Reshape":
            return sorted((x.rank, y.rank)) == [1, 2] and bool(node["shape"].data.all())
    return node.op == "Transpose" and node["perm"] == [1, 0] and min(x.sizes) > 1


def _is_folded_in_5(node: Node) -> bool:
    """What follows from a shape is computed at each run, so it cannot serve as weights."""
    values = [value for value in (*node.inputs, *node.outputs) if not value.is_absent]
    if node.op not in _FOLDED_IN_5 or _is_taken_for_upsampling(node):
        return False
    if not all(value.dtype in _TYPES_IN_5 and value.size and value.rank <= 5 for value in values):
        return False
    return all(
        _is_parameter(node.output, reader) or _is_state(node.output, reader) or _takes_any_operand(reader)
        for reader in node.output.readers
    )


def _takes_any_operand(reader: Node) -> bool:
    is_after_convolution = any(x.producer and x.producer.op in ("BatchNormalization", "Conv") for x in reader.inputs)
    return reader.op in (*_FOLDED_IN_5, "GatherND") and not (reader.op == "Add" and is_after_convolution)
