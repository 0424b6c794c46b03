"""Limits on the operators that move elements about."""

from __future__ import annotations

from rewriter import Effect, Node, Value, limit
from rewriter.authoring import VIEWS


def _part_behind(value: Value) -> Value | None:
    """The result of a Slice or Split that this is, or is a view of."""
    while value.producer and value.producer.op in VIEWS:
        value = value.producer.inputs[0]
    return value if value.producer and value.producer.op in ("Slice", "Split") else None


@limit(Effect.REFUSED, "Gather GatherElements GatherND")
def gather_from_a_column(node: Node) -> bool:
    """Several elements cannot be gathered from a vector that is a strided part of another tensor."""
    data = node.inputs[0]
    return _part_behind(data) is not None and data.size in data.shape and node.output.size > 1


@limit(Effect.REFUSED, "Gemm MatMul")
def product_of_a_cut_element(node: Node) -> bool:
    """A factor must not be one element that was cut from a tensor and then given more axes."""
    return any((part := _part_behind(v)) and part.rank < v.rank and v.size == 1 for v in node.inputs[:2])
