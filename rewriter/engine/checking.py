"""Asks a target about a whole model, without rewriting it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

import onnx

from ..analysis.folding import fold, is_foldable
from ..analysis.quantization import float_steps
from ..ir.amending import Amended, Amendment, amend
from ..ir.graph import Graph, Node, Value
from ..ir.inference import sweep
from ..ir.model import FixedInputs, Model
from ..ir.reading import read_subgraph
from ..protos.files import ModelFile
from ..protos.schemas import onnx_type
from ..protos.versions import default_opset
from ..support.errors import Declined
from ..support.progress import counted
from ..support.reports import Blocker
from ..targets.details import detail_of, form_of
from ..targets.target import Effect, Evidence, Limit, Scope, Target, always

IN_FLOATS = Limit(
    "quantized",
    "It computes in floats, and each operator must stand between DequantizeLinear and QuantizeLinear.",
    Effect.REFUSED,
    Evidence.DOCUMENTED,
)


def find_blockers(
    file: ModelFile, target: Target, model: Model | None = None, amended: Amended | None = None
) -> Iterator[Blocker]:
    """`model` and `amended` save reading the file again. The first is changed once a blocker has been taken."""
    amended = amended or amend(file.proto)
    yield from map(amendment_blocker, amended.amendments)
    target = target.for_model(file.proto)
    if target.max_opset and (opset := default_opset(file.proto) or 0) > target.max_opset:
        reason = f"Its opset is {opset}, and the target reads up to {target.max_opset}."
        yield _blocker(Limit("opset", reason, Effect.REFUSED, target.evidence), "model")
    if (opset := default_opset(file.proto) or target.min_opset) < target.min_opset:
        reason = f"Its opset is {opset}, and the target reads from {target.min_opset} on."
        yield _blocker(Limit("opset", reason, Effect.REFUSED, target.evidence), "model")
    if target.max_ir and file.proto.ir_version > target.max_ir:
        reason = f"Its IR version is {file.proto.ir_version}, and the target reads up to {target.max_ir}."
        yield _blocker(Limit("ir_version", reason, Effect.REFUSED, target.evidence), "model")
    for limit in target.limits:
        if limit.scope is Scope.MODEL and limit.is_exceeded(file):
            yield _blocker(limit, "model")
    proto = amended.proto if amended.amendments else file.proto  # What needs amending may not even be readable.
    if model is None or model.source is not proto:
        model = Model(proto, FixedInputs(weights=target.ignores_overrides), memo=model.graph.memo if model else None)
    if problem := _irregularity(proto.graph, model.graph):
        reason = f"It is not strictly valid ONNX, which a backend may mind: {problem}."
        yield _blocker(Limit("irregular", reason, Effect.UNTESTED, Evidence.INFERRED), "model")
    for scope, values in ((Scope.INPUT, model.inputs), (Scope.OUTPUT, model.graph.outputs)):
        for value in values:
            if found := target.exceeded(scope, value):
                yield _blocker(found, scope.name.lower(), value)
    for node in float_steps(model.graph) if target.quantized else ():
        yield node_blocker(replace(IN_FLOATS, evidence=target.evidence), node)
    yield from refused_nodes(model.graph, target, with_pairs=True)


def amendment_blocker(found: Amendment) -> Blocker:
    name, effect = ("exporter_slip", Effect.REFUSED) if found.is_slip else ("legacy_form", Effect.UNTESTED)
    advice = found.obstacle and f"It cannot be said in a later one: {found.obstacle}. Export the model again."
    limit = name, found.reason, str(effect), str(Evidence.INFERRED)
    return Blocker(found.node, found.op, found.output, *limit, advice, origin=found.output)


def _irregularity(proto: onnx.GraphProto, graph: Graph) -> str:
    """What the engine reads past, and writes correctly."""
    values = {value.name: value for node in graph for value in node.outputs}
    if [name for node in proto.node for name in node.output if name] != [name for name in values if name]:
        return "its nodes are not in running order"
    if repeated := [name for name, count in Counter(node.name for node in graph).items() if name and count > 1]:
        return f"several nodes are named {repeated[0]!r}"
    for declared in (*proto.value_info, *proto.output):
        if (value := values.get(declared.name)) and _contradicts(declared.type.tensor_type, value):
            return f"{declared.name!r} is declared with another type or shape than it has"
    return ""


def _contradicts(declared: onnx.TypeProto.Tensor, value: Value) -> bool:
    if declared.elem_type and value.known_dtype is not None and declared.elem_type != onnx_type(value.dtype):
        return True
    if value.known_shape is None or not declared.HasField("shape"):
        return False
    pairs = zip(declared.shape.dim, value.shape, strict=False)
    differs = any(isinstance(size, int) and 0 < dim.dim_value != size for dim, size in pairs)
    return differs or len(declared.shape.dim) != value.rank


def refused_nodes(graph: Graph, target: Target, with_pairs: bool, with_subgraphs: bool = True) -> Iterator[Blocker]:
    for node in counted("checking", sweep(graph)):
        if target.folds and node.op != "Constant" and try_folding(node, graph, target.folds):
            continue
        if limit := target.refusal(node):
            yield node_blocker(limit, node)
            try_folding(node, graph)  # So that its readers are not all blamed for having unknown shapes.
            continue
        for value in dict.fromkeys(node.inputs) if with_pairs else ():
            if limit := target.exceeded(Scope.EDGE, value, node):
                yield node_blocker(limit, node)
        for attribute in node.subgraphs if with_subgraphs else ():
            yield from refused_nodes(read_subgraph(node, attribute), target, with_pairs)


def try_folding(node: Node, graph: Graph, where: Callable[[Node], bool] = always) -> bool:
    """Puts constants in its place, if it can."""
    with suppress(Declined):
        if is_foldable(node) and not any(value.is_output for value in node.outputs) and where(node):
            graph.replace(node, fold(node, graph.memo))
    return node.graph is None


def node_blocker(limit: Limit, node: Node) -> Blocker:
    blocker = _blocker(limit, node.written_op, node.output, node.name)
    return replace(blocker, node=blocker.node or node.origin, origin=node.origin, detail=detail_of(limit, node))


def _blocker(limit: Limit, op: str, value: Value | None = None, name: str = "") -> Blocker:
    output, verdict = value.name if value else "", (limit.reason, str(limit.effect), str(limit.evidence))
    return Blocker(name or output, op, output, limit.name, *verdict, detail=f"it is {form_of(value)}" if value else "")
