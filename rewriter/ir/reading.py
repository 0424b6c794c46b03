"""Builds the engine's graph from protos, which stay the truth for all that is not edited."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
import onnx

from ..protos.conversions import integers_in
from ..protos.schemas import attribute_value, signature
from ..protos.scopes import captured_names, in_running_order
from ..support.errors import InvalidModelError
from ..support.memo import Memo
from .dims import Size
from .graph import Absent, Graph, Node, Value
from .inference import TypeConflict, infer, learn_type
from .opsets import read_node

# The nodes to read in the place of one, given the values that it can see.
Amend: TypeAlias = Callable[[onnx.NodeProto, Mapping[str, Value]], Sequence[onnx.NodeProto]]


def open_graph(proto: onnx.GraphProto, opset: int, symbols: Mapping[str, Size], memo: Memo) -> Graph:
    """A graph with its inputs and initializers. `read_nodes` adds the rest, once the inputs are settled."""
    graph = Graph(proto, opset, memo)
    inputs = {declared.name: Value(declared.name) for declared in proto.input}
    graph.inputs = list(inputs.values())
    for declared in proto.input:
        learn_type(inputs[declared.name], declared.type, symbols)
        inputs[declared.name].holds = integers_in(declared) if declared.doc_string else None
    stored: dict[str, onnx.TensorProto | onnx.SparseTensorProto] = {t.name: t for t in proto.initializer}
    stored |= {tensor.values.name: tensor for tensor in proto.sparse_initializer}
    for name, tensor in stored.items():
        value = inputs.get(name) or Value(name)
        graph.initializers[value] = None
        if name in inputs:
            value.stored = tensor  # Only a default, which the caller may override.
        else:
            value.store(tensor)
    return graph


def read_nodes(graph: Graph, symbols: Mapping[str, Size], origin: str = "", amend: Amend | None = None) -> None:
    """A subgraph is given the `origin` of the node that holds it."""
    proto = graph.source
    scope = graph.captures | {value.name: value for value in (*graph.inputs, *graph.initializers)}
    declared = {value.name: value.type for value in (*proto.value_info, *proto.output)}
    ordered = in_running_order(proto.node, scope)
    for node_proto in (new for old in ordered for new in amend(old, scope)) if amend else ordered:
        node = connect(node_proto, scope, graph.opset)
        names = node_proto.output[:]
        node.output.name, node.origin = names[0], origin or next(filter(None, names), "")
        try:
            infer(node, graph.memo)
        except TypeConflict:
            if not origin:  # A branch that is never taken need not suit its operands.
                raise
        for name, value in zip(names, node.outputs, strict=False):
            value.name, scope[name] = name, value
            # Declared types are often stale, so they count only where nothing can be inferred.
            if name in declared and value.known_shape is None and (node.subgraphs or not signature(node.op)):
                learn_type(value, declared[name], symbols)
        graph.insert(node)
    for output in proto.output:
        if output.name not in scope:
            raise InvalidModelError(f"nothing produces the output {output.name!r}")
        scope[output.name].is_output = True
        graph.outputs.append(scope[output.name])


def connect(proto: onnx.NodeProto, scope: Mapping[str, Value], opset: int) -> Node:
    """A node that reads from `scope`, with fresh outputs of which nothing is known yet."""
    inputs = [scope[name] if name else Absent() for name in proto.input[:]]
    outputs = [Value() if name else Absent() for name in proto.output[:]]
    if not outputs:
        raise InvalidModelError(f"the {proto.op_type} node {proto.name!r} has no output")
    node = read_node(proto, inputs, outputs, opset)
    node.captures = captured_names(proto) if node.attrs else ()
    for name in node.captures:
        node.inputs.append(scope[name])
        scope[name].outputs.append(node)
    if node.op == "Constant":
        _read_constant(proto, node.output)
    return node


def _read_constant(proto: onnx.NodeProto, value: Value) -> None:
    if len(proto.attribute) != 1:
        raise InvalidModelError(f"the Constant {proto.output[0]!r} does not hold exactly one value")
    attribute = proto.attribute[0]
    if attribute.name in ("value", "sparse_value"):
        value.store(attribute.t if attribute.name == "value" else attribute.sparse_tensor)
    else:
        dtype = np.int64 if "int" in attribute.name else np.float32 if "float" in attribute.name else object
        value.adopt(Value.of(np.array(attribute_value(attribute), dtype)))


def read_subgraph(node: Node, attribute: str, amend: Amend | None = None) -> Graph:
    """One of a node's subgraphs, which sees all that is now known of the outer values."""
    outer = dict(zip(node.captures, node.captured, strict=True))
    graph = open_graph(node.attrs[attribute], node.body_opset, {}, node.graph.memo if node.graph else Memo())
    for name, value in outer.items():
        graph.captures[name] = Value(name)
        graph.captures[name].adopt(value)
    _learn_from_operands(node, graph.inputs)
    read_nodes(graph, {}, node.origin or node.op, amend)
    return graph


def _learn_from_operands(node: Node, inputs: list[Value]) -> None:
    """A body need not declare its inputs. What a Loop carries may change its shape on each trip."""
    operands = node.operands
    if node.op not in ("Loop", "Scan") or len(operands) != len(inputs):
        return
    axes = [None] * (len(inputs) - (scanned := node["num_scan_inputs"] or 0)) + (
        node["scan_input_axes"] or [0] * scanned
    )
    for value, operand, axis in zip(inputs, operands, axes, strict=False):
        if value.known_dtype is None:
            value.known_dtype = operand.known_dtype
        if node.op == "Scan" and (shape := operand.known_shape) is not None:
            value.known_shape = tuple(size for at, size in enumerate(shape) if axis is None or at != axis % len(shape))
