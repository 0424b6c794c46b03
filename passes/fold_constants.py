"""Computes all that does not depend on the inputs, takes the known branch of an If, and drops dead code."""

from collections.abc import Sequence
from contextlib import suppress

from rewriter import Node, Value
from rewriter.errors import Declined
from rewriter.folding import MAX_OPTIONAL_BYTES, fold, is_foldable
from rewriter.graph import Graph
from rewriter.inference import sweep
from rewriter.inlining import inline_subgraph
from rewriter.job import Job, is_in_vain


def run(graph: Graph, job: Job) -> int:
    count = 0
    for node in reversed(list(graph)):
        graph.remove_if_unread(node)
    with job.building(graph):
        for node in sweep(graph):
            with suppress(Declined):
                if (results := _known_results(node)) and not is_in_vain(node, results):
                    graph.replace(node, results)
                    count += node.op != "Constant"
    graph.initializers = {value: None for value in graph.initializers if value.is_used or not value.is_constant}
    return count


def _known_results(node: Node) -> Sequence[Value | None]:
    if node.op == "If" and node.inputs[0].is_constant:
        return inline_subgraph(node, "then_branch" if node.inputs[0].data.item() else "else_branch")
    # Quantized weights stay small for as long as the target can read them.
    if is_foldable(node) and node.op != "DequantizeLinear":
        return fold(node, MAX_OPTIONAL_BYTES)
    return ()
