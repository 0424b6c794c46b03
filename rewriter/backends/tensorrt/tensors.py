"""Limits on types, ranks and constants."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from rewriter import Effect, Evidence, Node, Scope, Value, limit
from rewriter.authoring import ModelFile, all_graphs, numpy_type, written_inputs

from ._reading import documented, is_weights

_MAX_RANK = 8
_INT32 = np.iinfo(np.int32)
_KNOWN_TYPES = frozenset("bool float16 float32 float64 int8 int32 int64 uint8".split())


def _tensors(node: Node) -> list[Value]:
    """A tensor of unknown type is not judged: the node that makes it is."""
    values = [] if node.op == "Constant" else [*written_inputs(node), *node.outputs]
    return [value for value in values if value.known_dtype is not None]


def _has(node: Node, *types: str) -> bool:
    return any(value.dtype.name in types for value in _tensors(node))


def _stored_types(file: ModelFile) -> set[str]:
    """Every input, output and constant is converted, whether or not a node reads it. A sequence counts as ""."""
    graphs, main = list(all_graphs(file.proto.graph)), file.proto.graph
    held = [
        a.t for graph in graphs for n in graph.node if n.op_type == "Constant" for a in n.attribute if a.HasField("t")
    ]
    codes = {tensor.data_type for tensor in (*held, *(t for graph in graphs for t in graph.initializer))}
    codes |= {value.type.tensor_type.elem_type for value in (*main.input, *main.output)}
    return {"" if code == TensorProto.UNDEFINED else str(numpy_type(code)) for code in codes}


@documented(Effect.REFUSED, scope=Scope.MODEL)
def stored_type(file: ModelFile) -> bool:
    """An input, an output or a constant must be a dense tensor of a type that TensorRT has."""
    return bool(file.proto.graph.sparse_initializer) or not _stored_types(file) <= _KNOWN_TYPES


@documented(Effect.REFUSED, scope=Scope.MODEL, until="8.2")
def stored_uint8(file: ModelFile) -> bool:
    """No input, output or constant may be uint8."""
    return "uint8" in _stored_types(file)


@documented(Effect.REFUSED, scope=Scope.MODEL, until="7")
def stored_float64(file: ModelFile) -> bool:
    """No input, output or constant may be float64."""
    return "float64" in _stored_types(file)


@documented(Effect.REFUSED, scope=Scope.MODEL, until="6")
def stored_bool(file: ModelFile) -> bool:
    """No input, output or constant may be bool."""
    return "bool" in _stored_types(file)


@documented(Effect.REFUSED, scope=Scope.MODEL, until="7.0")
def external_data(file: ModelFile) -> bool:
    """Weights in a separate file are not read."""
    return file.has_external_data


@documented(Effect.REFUSED, "Identity", until="6")
def identity_of_constant(node: Node) -> bool:
    """The Identity of a constant stays a constant, which cannot be an output."""
    return node.inputs[0].is_constant and node.output.is_output


@documented(Effect.REFUSED, "Cast Tanh", until="6")
def function_of_constant(node: Node) -> bool:
    """Cast and Tanh take their input for a tensor, which a constant is not."""
    return is_weights(node.inputs[0])


@documented(Effect.REFUSED, "ReduceL2 ReduceSumSquare", until="7.0")
def squares_of_constant(node: Node) -> bool:
    """A sum of squares takes its input for a tensor, which a constant is not."""
    return is_weights(node.inputs[0])


@documented(Effect.REFUSED, "RandomNormalLike RandomUniformLike")
def random_like_constant(node: Node) -> bool:
    """Random numbers cannot take their shape from a constant."""
    return is_weights(node.inputs[0])


@documented(Effect.REFUSED)
def element_type(node: Node) -> bool:
    """TensorRT has no such type."""
    return any(value.dtype.name not in _KNOWN_TYPES for value in _tensors(node))


@documented(Effect.REFUSED, until="6")
def any_bool(node: Node) -> bool:
    """There is no bool."""
    return _has(node, "bool")


@documented(Effect.REFUSED, until="7")
def any_float64(node: Node) -> bool:
    """There is no float64."""
    return _has(node, "float64")


@documented(Effect.WRONG, since="8")
def float64_arithmetic(node: Node) -> bool:
    """float64 is computed as float32."""
    is_between_floats = node.op == "Cast" and all(value.dtype.kind == "f" for value in _tensors(node))
    return _has(node, "float64") and not is_between_floats


@documented(Effect.REFUSED, until="8.2")
def any_uint8(node: Node) -> bool:
    """There is no uint8."""
    return _has(node, "uint8")


@documented(Effect.REFUSED, since="8.6")
def uint8_arithmetic(node: Node) -> bool:
    """Only Cast takes uint8."""
    return _has(node, "uint8") and node.op != "Cast"


@limit(Effect.UNTESTED, evidence=Evidence.INFERRED)
def int8_arithmetic(node: Node) -> bool:
    """int8 is the type of quantized reals, and is not documented to compute as ONNX's integers do."""
    return _has(node, "int8") and node.op not in ("QuantizeLinear", "DequantizeLinear")


@documented(Effect.WRONG)
def large_integer(node: Node) -> bool:
    """int64 is narrowed to int32, and a constant past that range is clamped."""
    # A bound that says "to the end" still does so when it is clamped.
    operands = {"Slice": node.inputs[:1], "NonMaxSuppression": [], "Loop": node.inputs[2:]}.get(node.op, node.inputs)
    constants = [value.data for value in operands if value.is_constant and value.dtype == np.int64]
    return any(data.size and not _INT32.min <= data.min() <= data.max() <= _INT32.max for data in constants)


@documented(Effect.WRONG, until="7")
def bool_constant(node: Node) -> bool:
    """The bytes of a bool constant are read four at a time, which only a single true survives."""
    constants = [value for value in node.inputs if value.is_constant and value.dtype == bool]
    return node.op != "Dropout" and any(value.size > 1 or not value.data.all() for value in constants)


@documented(Effect.REFUSED)
def high_rank(node: Node) -> bool:
    """A tensor has at most 8 axes."""
    return any(len(value.known_shape or ()) > _MAX_RANK for value in _tensors(node))


@documented(Effect.REFUSED, until="7.0")
def empty_tensor(node: Node) -> bool:
    """A tensor cannot be empty."""
    return any(0 in (value.known_shape or ()) for value in _tensors(node) if not value.is_constant)
