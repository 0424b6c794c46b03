"""The steps to which a value is rounded, and which nodes of a quantized model compute in floats."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from ..ir.amending import amend
from ..ir.graph import Array, Graph, Node, Value
from ..ir.model import read_graph
from .value_ranges import limits_of

QUANTIZE, DEQUANTIZE = "QuantizeLinear", "DequantizeLinear"

_READ_NO_NUMBERS = frozenset((QUANTIZE, DEQUANTIZE, "DynamicQuantizeLinear", "Constant", "Shape", "Size"))
_TAKE_SETTINGS = frozenset(("Clip", "Dropout", "Pad", "Pow", "Resize"))  # Their later inputs are no operands.


@dataclass(frozen=True, eq=False)
class Grid:
    """The values (level - zero) * scale, with one scale for a whole tensor or one for each slice along an axis."""

    scale: Array
    zero: Array
    axis: int | None = None

    @staticmethod
    def of(node: Node) -> Grid | None:
        """That of a QuantizeLinear or a DequantizeLinear, if it is constant and has whole bytes for levels."""
        (x, scale), zero = node.inputs[:2], node["y_zero_point"] or node["x_zero_point"]
        dtype = (node.output if node.op == QUANTIZE else x).known_dtype
        is_known = scale.is_constant and (zero is None or zero.is_constant) and not node["block_size"]
        if (
            not is_known
            or dtype is None
            or dtype.kind not in "iu"
            or scale.dtype != np.float32
            or x.known_shape is None
        ):
            return None
        shape = () if scale.size == 1 else (scale.size,)
        zeros = zero.data.reshape(shape) if zero else np.zeros(shape, dtype)
        return Grid(scale.data.reshape(shape), zeros, node["axis"] % x.rank if shape else None)

    @staticmethod
    def spanning(low: float, high: float, dtype: np.dtype[Any]) -> Grid:
        """The finest that holds 0 and all between those."""
        (least, most), low, high = limits_of(dtype), min(low, 0), max(high, 0)
        scale = (high - low) / (most - least) or 1
        return Grid(np.array(scale, np.float32), np.array(least - round(low / scale), dtype))

    def _along(self, parameter: Array, rank: int) -> Array:
        return parameter if self.axis is None else parameter.reshape(-1, *[1] * (rank - 1 - self.axis))

    def levels(self, data: Array) -> Array:
        steps = np.rint(data / self._along(self.scale, data.ndim)).astype(float) + self._along(self.zero, data.ndim)
        return np.asarray(np.clip(steps, *limits_of(self.zero.dtype)), self.zero.dtype)

    def values(self, levels: Array) -> Array:
        steps = levels.astype(np.int64) - self._along(self.zero, levels.ndim)
        return np.asarray(steps.astype(np.float32) * self._along(self.scale, levels.ndim))

    def holds(self, data: Array) -> bool:
        return np.array_equal(self.values(self.levels(data)), data)

    @property
    def every_value(self) -> Array:
        """In rising order, for a grid with one scale."""
        least, most = limits_of(self.zero.dtype)
        return self.values(np.arange(least, most + 1))

    def is_same(self, other: Grid | None) -> bool:
        if other is None or (self.axis, self.zero.dtype) != (other.axis, other.zero.dtype):
            return False
        return np.array_equal(self.scale, other.scale) and np.array_equal(self.zero, other.zero)


def _is_float(value: Value) -> bool:
    return value.known_dtype is not None and value.dtype.kind == "f"


def float_operands(node: Node) -> list[Value]:
    return [value for value in node.inputs[: 1 if node.op in _TAKE_SETTINGS else None] if _is_float(value)]


def float_results(node: Node) -> list[Value]:
    return [value for value in node.outputs if _is_float(value) and value.is_used]


def is_float_step(node: Node) -> bool:
    """Whether it reads a float that is not dequantized, or gives one that is not quantized at once."""
    if node.op in _READ_NO_NUMBERS or node.op.rpartition(".")[2].startswith(("QLinear", "QGemm")):
        return False
    if any(not (x.producer and x.producer.op == DEQUANTIZE) for x in float_operands(node)):
        return True
    return any(
        y.is_output or {reader.op for reader in y.readers} - {"Shape"} != {QUANTIZE} for y in float_results(node)
    )


def _is_integer_step(node: Node) -> bool:
    is_narrow = any(x.known_dtype in (np.int8, np.uint8, np.int16, np.uint16) for x in node.inputs)
    return node.op not in _READ_NO_NUMBERS and bool(is_narrow or float_operands(node)) and not is_float_step(node)


def float_steps(graph: Graph) -> Iterator[Node]:
    """Not those that follow from constants and sizes, which are worked out once."""
    varying = {value for value in graph.inputs if not value.stored}
    for node in graph:
        if node.op not in ("Shape", "Size") and not varying.isdisjoint(node.inputs):
            varying.update(node.outputs)
            yield from [node] if is_float_step(node) else ()


def count_steps(graph: Graph) -> tuple[int, int]:
    """How many operators compute in integers, and how many in floats."""
    return sum(map(_is_integer_step, graph)), sum(1 for _ in float_steps(graph))


def count_steps_in(proto: onnx.ModelProto) -> tuple[int, int]:
    """The same for a model as a file holds it."""
    return count_steps(read_graph(amend(proto).proto))
