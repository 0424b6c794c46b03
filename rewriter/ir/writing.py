"""Writes the engine's graph back. Values get their names here, and whatever was not edited is copied."""

from __future__ import annotations

import re
from collections.abc import Iterable

import onnx
from onnx import numpy_helper

from ..protos.copying import copy_fields
from ..protos.schemas import onnx_type
from ..protos.scopes import Names, first_output, rename_captures
from .graph import Graph, Node, Value
from .spelling import spell, written_inputs

_GRAPH_CONTENT = ("node", "initializer", "sparse_initializer", "input", "output", "value_info")
_NOT_PLAIN, _MAX_NAME = re.compile(r"[^\w./-]", re.ASCII), 160
_NODE_CONTENT = ("op_type", "domain", "overload", "input", "output", "attribute")


def without_content(source: onnx.GraphProto, copy: onnx.GraphProto) -> None:
    """Copies a graph's name, documentation and metadata."""
    copy_fields(source, copy, but=_GRAPH_CONTENT)


def write_graph(graph: Graph, names: Names, proto: onnx.GraphProto) -> None:
    """Fills the empty `proto`."""
    without_content(graph.source, proto)
    given = {*graph.inputs, *graph.captures.values()}
    constants: dict[Value, None] = {}
    node_names: set[str] = set()
    scopes = {first_output(node): node.name for node in graph.source.node}
    for node in graph:
        if node.name in node_names or not (node.name or node.is_verbatim):
            scope = scopes.get(node.origin) or node.origin
            node.name = names.like(_plain(f"{scope}/{node.op}" if scope else node.op))
        node_names.update([node.name] if node.name else ())
        for value in _write_node(node, names, proto.node.add()):
            if value.is_constant and not value.producer and value not in given:
                constants[value] = None
    # An initializer that has become an attribute is not written, and one that nothing ever read is.
    kept = [v for v in graph.initializers if v in constants or v in given or v.is_output or not v.uses]
    for value in (constants := dict.fromkeys([*kept, *constants])):
        _write_constant(value, proto)
    _write_declarations(graph, constants, proto)


def _plain(name: str) -> str:
    """Backends take a tensor's name for an identifier, in a text file or in a buffer of 256 bytes."""
    return _NOT_PLAIN.sub("_", name[-_MAX_NAME:])


def _write_node(node: Node, names: Names, proto: onnx.NodeProto) -> list[Value]:
    """Returns the values that the node, as written, reads."""

    def named(values: list[Value], stem: str) -> list[str]:
        for value in values:
            if not value.name and not value.is_absent:
                value.name = names.like(f"{_plain(node.name or node.op)}_{stem}")
        return [value.name for value in values]

    outputs = named(node.outputs, "output")
    if node.source and node.is_verbatim:
        inputs = written_inputs(node)
        proto.CopyFrom(node.source)
        proto.input[:], proto.output[:] = named(inputs, "constant"), outputs
    else:
        spelling = spell(node, node.opset)
        inputs = spelling.inputs
        proto.CopyFrom(spelling.to_proto(named(inputs, "constant"), outputs))
        if node.source:
            copy_fields(node.source, proto, but=_NODE_CONTENT)
    if node.name != proto.name:
        proto.name = node.name
    captured = node.captured
    rename_captures(proto, dict(zip(node.captures, named(captured, "constant"), strict=True)))
    return inputs + captured


def _write_constant(value: Value, proto: onnx.GraphProto) -> None:
    if isinstance(value.stored, onnx.SparseTensorProto):
        proto.sparse_initializer.append(value.stored)
        proto.sparse_initializer[-1].values.name = value.name
    else:
        # Not by `append`, which copies the weights twice more.
        (tensor := proto.initializer.add()).CopyFrom(value.stored or numpy_helper.from_array(value.data))
        tensor.name = value.name


def _write_declarations(graph: Graph, constants: Iterable[Value], proto: onnx.GraphProto) -> None:
    inputs = {value.name: value for value in graph.inputs}
    inner = {value.name: value for node in graph for value in node.outputs}
    inner |= {value.name: value for value in constants}
    for field, values in (("input", inputs), ("value_info", inner)):
        for declared in getattr(graph.source, field):
            if declared.name in values:
                _declare(values[declared.name], declared, getattr(proto, field).add())
    for declared, value in zip(graph.source.output, graph.outputs, strict=True):
        _declare(value, declared, proto.output.add())


def _declare(value: Value, declared: onnx.ValueInfoProto, proto: onnx.ValueInfoProto) -> None:
    """Copies a declaration, with the sizes that are now known put in."""
    proto.CopyFrom(declared)
    if value.known_dtype is None:
        return
    tensor = proto.type.tensor_type
    tensor.elem_type = onnx_type(value.dtype)
    if value.known_shape is None:
        return
    if len(tensor.shape.dim) != value.rank or not tensor.HasField("shape"):
        tensor.shape.CopyFrom(onnx.TensorShapeProto(dim=[{}] * value.rank))
    for dim, size in zip(tensor.shape.dim, value.shape, strict=True):
        if isinstance(size, int):
            dim.dim_value = size
        elif dim.HasField("dim_value") and dim.dim_value <= 0:
            dim.ClearField("dim_value")
