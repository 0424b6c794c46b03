"""`op`, with which rules build nodes. They take the newest opset's operands, whatever the model's."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from onnx import AttributeProto

from ..analysis.folding import MAX_OPTIONAL_BYTES, fold, is_foldable
from ..analysis.precision import Precision
from ..ir.dims import Shape, provably_different
from ..ir.graph import Absent, Array, Node, Value, node_builder
from ..ir.inference import infer
from ..ir.model import Model
from ..ir.opsets import former_attributes
from ..ir.spelling import move
from ..protos.schemas import Signature, onnx_type, operator_names, signature
from ..support.errors import Declined, RuleError, require, suggest
from ..support.memo import Memo

MAX_NODES = 100_000  # Built for any one node of the model.


@dataclass
class BuildContext:
    """Where a rule is running."""

    model: Model
    opset: int
    inputs: Sequence[Value]  # What the graph is fed.
    accept: Callable[[Node], Sequence[Value | None]] = lambda node: node.outputs  # May lower the node further.
    limits_exceeded: Callable[[Node], Set[str]] = lambda _: frozenset()  # The names of the target's that refuse a node.
    precision: Precision = Precision.FLOAT32
    built: int = 0  # How many nodes, so far.

    @property
    def memo(self) -> Memo:
        return self.model.graph.memo


_context: ContextVar[BuildContext] = ContextVar("site")


@contextmanager
def building(context: BuildContext) -> Iterator[None]:
    tokens = _context.set(context), node_builder.set(lambda op, operands: emit(op, operands, {})[0])
    try:
        yield
    finally:
        _context.reset(tokens[0])
        node_builder.reset(tokens[1])


def current_context() -> BuildContext:
    if (context := _context.get(None)) is None:
        raise RuleError("nodes can only be built while a rule is being applied")
    return context


def graph_inputs() -> Sequence[Value]:
    """What the graph in which the rule is running is fed."""
    return current_context().inputs


def target_precision() -> Precision:
    """What the backend for which the rule is running computes floats in."""
    return current_context().precision


def steps_within_limit(count: int) -> Iterator[int]:
    """range(count), for unrolling. It declines as soon as the first steps show that all would be too many nodes."""
    start = (context := current_context()).built
    for step in range(count):
        yield step
        expected = (context.built - start) * count // (step + 1)
        require(expected <= MAX_NODES, f"it would take more than the limit of {MAX_NODES:,} nodes")


def admit(node: Node) -> Sequence[Value]:
    """The values that stand for a node just made: constants, its own outputs, or those of its lowering."""
    context = current_context()
    context.built += 1
    infer(node, context.memo)
    move(node, context.opset)
    stays = node.op == "DequantizeLinear"  # Its reader would otherwise compute in floats.
    return _present((() if stays else constant_results(node)) or context.accept(node))


def constant_results(node: Node) -> Sequence[Value | None]:
    """The node's outputs as constants. Empty unless they are known, and are small or no larger than its inputs."""
    if is_foldable(node):
        with suppress(Declined):
            return fold(node, current_context().memo, MAX_OPTIONAL_BYTES)
    return ()


def with_shape(value: Value, shape: Shape) -> Value:
    """Tells what inference cannot find out about the free dimensions of a value just built."""
    found = value.known_shape or shape
    if len(found) != len(shape) or any(map(provably_different, found, shape)):
        raise RuleError(f"a tensor of the shape {list(found)} is said to have the shape {list(shape)}")
    if not value.is_static and value.producer and not value.producer.graph:
        value.known_shape = tuple(shape)
    return value


def _present(results: Sequence[Value | None]) -> Sequence[Value]:
    return [result or Absent() for result in results]


def emit(op: str, inputs: Sequence[Any], keywords: Mapping[str, Any], outputs: int = 0) -> Sequence[Value]:
    """Builds one node. A keyword names an attribute or an input, and None leaves either out."""
    given = {name: value for name, value in keywords.items() if value is not None}
    newest = signature(op)
    if newest is None and "." not in op:
        raise RuleError(f"ONNX has no operator {op!r}{suggest(op, operator_names())}")
    if newest is None:
        values = [Absent() if operand is None else as_value(operand) for operand in inputs]
        attrs = given
    else:
        operands = list(inputs)
        for index, name in enumerate(newest.inputs):
            if name in given:
                operands += [None] * (index + 1 - len(operands))
                operands[index] = given.pop(name)
        while operands and operands[-1] is None:
            operands.pop()
        values = _typed_inputs(newest, operands)
        attrs = {name: _attribute(op, newest, name, value) for name, value in given.items()}
        if op == "Split" and not outputs:
            outputs = attrs.get("num_outputs") or values[1].size
    count = outputs or (max(newest.schema.min_output, 1) if newest else 1)
    return admit(Node(op, values, [Value() for _ in range(count)], attrs, current_context().opset))


def as_value(operand: Any) -> Value:
    if isinstance(operand, Value):
        return operand
    data = np.asarray(operand)
    is_python_float = data.dtype == np.float64 and not isinstance(operand, np.ndarray | np.generic)
    return Value.of(data.astype(np.float32) if is_python_float else data)


def _typed_inputs(newest: Signature, operands: list[Any]) -> list[Value]:
    """Numbers and arrays take the type of the tensor that they meet."""
    formals = [newest.input_type(index) for index in range(len(operands))]
    bound = {
        variable: v.known_dtype for (variable, _), v in zip(formals, operands, strict=True) if isinstance(v, Value)
    }
    values: list[Value] = []
    for (variable, allowed), operand in zip(formals, operands, strict=True):
        if operand is None or isinstance(operand, Value):
            values.append(operand or Absent())
            continue
        if variable in bound:
            dtype = bound[variable]
            require(dtype is not None, "the type of a tensor is not known")
        elif len(allowed) == 1:
            (dtype,) = allowed
        elif (natural := as_value(operand).dtype) in allowed or not values:
            dtype = natural
        else:
            dtype = values[0].dtype if values[0].dtype in allowed else np.dtype(np.int64)
        values.append(Value.of(_converted(np.asarray(operand), dtype)))
        bound.setdefault(variable, dtype)
    return values


def _converted(data: Array, dtype: Any) -> Array:
    if data.dtype == dtype:
        return data
    with np.errstate(over="ignore", invalid="ignore"):
        converted = data.astype(dtype)
    is_kept = converted == data if converted.dtype.kind in "iub" else np.isfinite(converted) == np.isfinite(data)
    require(np.all(is_kept), f"a constant does not fit {dtype}")
    return converted


def _attribute(op: str, newest: Signature, name: str, value: Any) -> Any:
    if name not in newest.attributes and name not in former_attributes(op):
        raise RuleError(f"{op} has no operand {name!r}{suggest(name, [*newest.attributes, *newest.inputs])}")
    if isinstance(value, Value):
        value = value.data
    match newest.attributes.get(name):
        case AttributeProto.INT:
            return onnx_type(np.dtype(value)) if isinstance(value, np.dtype | type) else int(value)
        case AttributeProto.FLOAT:
            return float(np.float32(value))
        case AttributeProto.INTS:
            return [int(entry) for entry in value]
        case AttributeProto.FLOATS:
            return [float(np.float32(entry)) for entry in value]
    return value


class Operator:
    """`op.Relu(x)` builds a node, and `op.com.acme.Gate(x)` one of another domain. `op["Relu"]` works too.

    A node with several outputs gives a tuple; `outputs=n` asks for optional ones.
    """

    def __init__(self, name: str = "") -> None:
        self._name = name

    def __getitem__(self, name: str) -> Operator:
        return Operator(f"{self._name}.{name}" if self._name else name)

    def __getattr__(self, name: str) -> Operator:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]

    def __call__(self, *inputs: Any, outputs: int = 0, **operands: Any) -> Value:
        results = emit(self._name, inputs, operands, outputs)
        return results[0] if len(results) == 1 else cast(Value, tuple(results))


op = Operator()


def rebuild(node: Node, *inputs: Any, **changes: Any) -> Sequence[Value]:
    """A node like this one, with its first inputs and the named operands changed."""
    operands = [*inputs, *(None if value.is_absent else value for value in node.inputs[len(inputs) :])]
    newest = signature(node.op)
    for index, name in enumerate(newest.inputs[: len(operands)] if newest else ()):
        operands[index] = changes.pop(name, operands[index])
    outputs = max(index for index in range(len(node.outputs)) if node.needs(index) or not index) + 1
    is_fixed = newest and (newest.schema.min_output > 1 or node.op == "Split")
    return emit(node.op, operands, node.attrs | changes, len(node.outputs) if is_fixed else outputs)
