"""Limits on the file as a whole, and on a graph's inputs and outputs."""

from __future__ import annotations

from collections.abc import Sequence

import onnx

from rewriter import Effect, Scope, Value, limit
from rewriter.authoring import ModelFile

from .tensors import is_pointwise

_MAX_CHANNELS = 512
_STORABLE = (onnx.TensorProto.FLOAT, onnx.TensorProto.INT32, onnx.TensorProto.INT64)


@limit(Effect.REFUSED, scope=Scope.MODEL, until="4.14")
def external_data(file: ModelFile) -> bool:
    """Weights in a separate file are not read."""
    return file.has_external_data


@limit(Effect.REFUSED, scope=Scope.MODEL)
def unsorted_nodes(file: ModelFile) -> bool:
    """Nodes are imported in the file's order, so each must follow those that it reads."""
    graph = file.proto.graph
    position = {name: index for index, node in enumerate(graph.node) for name in node.output if name}
    return any(position.get(name, -1) >= index for index, node in enumerate(graph.node) for name in node.input)


@limit(Effect.REFUSED, scope=Scope.MODEL, until="4.14")
def constant_type(file: ModelFile) -> bool:
    """A constant, even an unused one, must be a dense tensor of float32, int32 or int64."""
    graph = file.proto.graph
    held = [attribute for node in graph.node if node.op_type == "Constant" for attribute in node.attribute]
    tensors = [*graph.initializer, *(attribute.t for attribute in held)]
    return bool(graph.sparse_initializer) or any(tensor.data_type not in _STORABLE for tensor in tensors)


@limit(Effect.REFUSED, scope=Scope.MODEL, since="5")
def sparse_constant(file: ModelFile) -> bool:
    """A constant that a node reads must be dense."""
    graph = file.proto.graph
    sparse = {tensor.values.name for tensor in graph.sparse_initializer}
    constants = (node for node in graph.node if node.op_type == "Constant")
    sparse |= {node.output[0] for node in constants if any(a.name == "sparse_value" for a in node.attribute)}
    return bool(sparse) and any(sparse.intersection(node.input) for node in graph.node)


@limit(Effect.REFUSED, scope=Scope.MODEL, since="4.5.5", until="4.14")
def undeclared_shape(file: ModelFile) -> bool:
    """Every input and output must be a tensor with a declared shape."""
    graph = file.proto.graph
    return not all(value.type.tensor_type.HasField("shape") for value in (*graph.input, *graph.output))


@limit(Effect.REFUSED, scope=Scope.MODEL, since="4.6", until="4.14")
def repeated_output(file: ModelFile) -> bool:
    """An output cannot be listed twice, and a rewrite keeps the list of outputs."""
    return len({value.name for value in file.proto.graph.output}) < len(file.proto.graph.output)


def looks_like_an_image(shape: Sequence[object]) -> bool:
    return len(shape) == 3 and not (isinstance(shape[2], int) and shape[2] > _MAX_CHANNELS)


@limit(Effect.WRONG, scope=Scope.INPUT, until="4.10")
def rank_three_input(value: Value) -> bool:
    """From Python, a rank-3 input can only be fed with a leading axis, which a Reshape must take off again."""
    pending = [value] if looks_like_an_image(value.shape) else []
    while pending:
        for reader in pending.pop().readers:
            if is_pointwise(reader):
                pending.append(reader.output)
            elif reader.op != "Reshape" or not reader["shape"].is_constant or 0 in reader["shape"].data:
                return True
    return False


@limit(Effect.REFUSED, scope=Scope.OUTPUT, since="4.14", until="4.14")
def output_without_node(value: Value) -> bool:
    """An output must come from a node that runs."""
    return value.is_constant or value.producer is None


@limit(Effect.REFUSED, scope=Scope.OUTPUT, until="4.10")
def output_without_layer(value: Value) -> bool:
    """An output is fetched by its layer's name, so it must be the first output of a node that runs."""
    return value.is_constant or value.producer is None or value.producer.output is not value
