"""What the limits of this family share."""

from __future__ import annotations

from functools import partial

from ...graph import Node, Value
from ...spelling import spell, written_inputs
from ...target import Evidence, limit

documented = partial(limit, evidence=Evidence.DOCUMENTED)


def inputs_in_file(node: Node) -> list[Value]:
    """The inputs as the parser meets them: without those that the node's opset has as attributes."""
    return written_inputs(node) if node.is_verbatim else spell(node, node.opset).inputs


def is_computed(*values: Value | None) -> bool:
    """Whether any is given, but neither an initializer nor the output of a Constant."""
    return any(value and not value.is_absent and not value.is_constant for value in values)
