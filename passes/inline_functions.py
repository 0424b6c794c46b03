"""Replaces each call of one of the model's own functions by its body."""

from collections.abc import Mapping

import onnx

from rewriter import InvalidModelError
from rewriter.engine.job import MAX_GRAPH_NODES, Job
from rewriter.ir.graph import Graph
from rewriter.ir.inference import sweep
from rewriter.language.inlining import inline_call
from rewriter.protos.scopes import subgraphs

MAX_NESTING = 64

_Key = tuple[str, str]  # The qualified name and the overload.


def run(graph: Graph, job: Job) -> int:
    if not job.model.functions:
        return 0
    sizes: dict[_Key, int] = {}
    if (
        sum(_inlined_size(node.source, job.model.functions, sizes, ()) for node in graph if node.source)
        > MAX_GRAPH_NODES
    ):
        raise InvalidModelError(f"with its functions inlined, it is past the limit of {MAX_GRAPH_NODES:,} nodes")
    count = 0
    with job.building(graph):
        for node in sweep(graph):
            if function := job.model.functions.get((node.op, node.source.overload if node.source else "")):
                graph.replace(node, inline_call(node, function))
                count += 1
    return count


def _key(call: onnx.NodeProto) -> _Key:
    return f"{call.domain or 'ai.onnx'}.{call.op_type}", call.overload


def _inlined_size(
    node: onnx.NodeProto,
    functions: Mapping[_Key, onnx.FunctionProto],
    sizes: dict[_Key, int],
    callers: tuple[_Key, ...],
) -> int:
    """Counted before anything is built, since a few small functions can stand for billions of nodes."""
    key = _key(node)
    if key not in functions:
        return 1 + sum(_inlined_size(inner, functions, sizes, callers) for g in subgraphs(node) for inner in g.node)
    if key in callers:
        raise InvalidModelError(f"the function {key[0]!r} calls itself")
    if len(callers) >= MAX_NESTING:
        raise InvalidModelError(f"the function {key[0]!r} is nested past the limit of {MAX_NESTING} calls")
    if key not in sizes:
        sizes[key] = 1 + sum(_inlined_size(inner, functions, sizes, (*callers, key)) for inner in functions[key].node)
    return sizes[key]
