"""Which nodes an NPU's compiler leaves to the CPU, and how much of the work that is."""

from __future__ import annotations

from dataclasses import dataclass

import onnx

from ..ir.graph import Graph, Node
from ..ir.model import read_graph
from ..ir.shapes import VIEWS
from ..support.reports import Blocker
from ..targets.cost import arithmetic, elements
from ..targets.target import Target
from .checking import node_blocker


@dataclass(frozen=True)
class Placement:
    on_cpu: tuple[Blocker, ...] = ()
    work_on_cpu: int = 0
    share_on_npu: float | None = None  # None for a target that leaves nothing to the CPU.


def placement_in(model: onnx.ModelProto, target: Target | None) -> Placement:
    return placement(read_graph(model), target) if target and target.without_the_cpu else Placement()


def placement(graph: Graph, target: Target) -> Placement:
    left = {node: limit for node in graph if (limit := target.sends_to_cpu(node))}
    on_cpu, total = sum(map(_work, left)), sum(map(_work, graph))
    return Placement(
        tuple(node_blocker(limit, node) for node, limit in left.items()), on_cpu, 1 - on_cpu / (total or 1)
    )


def _work(node: Node) -> int:
    """Moving an element counts as one operation."""
    return 0 if node.op == "Constant" else 1 if node.op in VIEWS else arithmetic(node) or elements(node.output)
