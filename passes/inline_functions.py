"""Replaces each call of one of the model's own functions by its body."""

from rewriter import InvalidModelError
from rewriter.graph import Graph
from rewriter.inference import sweep
from rewriter.inlining import inline_call
from rewriter.job import Job

MAX_NESTING = 64


def run(graph: Graph, job: Job) -> int:
    count = 0
    with job.building(graph):
        for node in sweep(graph) if job.model.functions else ():
            function = job.model.functions.get((node.op, node.source.overload if node.source else ""))
            if function is None:
                continue
            if len(node.lineage) >= MAX_NESTING:
                raise InvalidModelError(f"the function {node.op} is nested past the limit of {MAX_NESTING} calls")
            for added in graph.replace(node, inline_call(node, function)):
                added.lineage = (*node.lineage, node.op)
            count += 1
    for node in graph:
        node.lineage = ()
    return count
