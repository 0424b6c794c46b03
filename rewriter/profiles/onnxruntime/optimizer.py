"""Limits that come from the graph optimiser, which is on by default and merges some neighbours wrongly."""

from __future__ import annotations

from ...graph import Node, Value
from ...target import Effect, Scope, limit

_VANISH = ("Add", "Cast", "Div", "Dropout", "Expand", "Identity", "Mul", "Slice", "Sub", "Transpose")


def _source(value: Value) -> Node | None:
    """The node that a reader ends up next to, once those that may do nothing have been removed."""
    while (node := value.producer) and node.op in _VANISH and (kept := _passed_on(node)):
        value = kept
    return node


def _passed_on(node: Node) -> Value | None:
    if node.op == "Transpose":  # Two may cancel.
        return node.inputs[0]
    if node.op in ("Add", "Sub", "Mul", "Div"):
        neutral = int(node.op in ("Mul", "Div"))
        idle = [x for x in node.inputs if x.is_constant and x.size <= 1 and (x.data == neutral).all()]
        return node.inputs[idle[0] is node.inputs[0]] if idle else None
    x = node.inputs[0]
    return x if (x.known_dtype, x.known_shape) == (node.output.known_dtype, node.output.known_shape) else None


@limit(Effect.WRONG, "MaxPool", scope=Scope.EDGE)
def pad_before_max_pool(value: Value, reader: Node) -> bool:
    """A Pad by zeros is merged into the MaxPool after it, whose own padding is -inf."""
    pad = _source(value)
    if pad is None or pad.op != "Pad" or pad["mode"] != "constant":
        return False
    filler = pad["constant_value"]
    return not (filler and filler.is_constant and filler.data.any())
