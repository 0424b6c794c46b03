"""A rough price of running a node, in units of one element written. It only ranks alternatives."""

from __future__ import annotations

import math
from collections.abc import Iterable

from .dims import Size
from .graph import Node, Value

_PER_NODE = 500
_PER_COPIED_RUN = 10  # Moving a tensor in many short pieces costs more than its elements.
_PRODUCTS_PER_UNIT = 4
_FREE_LENGTH = 32
_VIEWS = frozenset(("Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"))


def _count(shape: Iterable[Size]) -> int:
    return math.prod(size if isinstance(size, int) else _FREE_LENGTH for size in shape)


def _elements(value: Value) -> int:
    return _count(value.known_shape or ())


def products(node: Node) -> int:
    """The multiply-adds of a convolution or matrix product."""
    if node.op not in ("Conv", "ConvTranspose", "MatMul", "Gemm") or not all(v.known_shape for v in node.inputs[:2]):
        return 0
    a, b = node.inputs[:2]
    if node.op.startswith("Conv"):
        return _elements(node.output if node.op == "Conv" else a) * _count(b.shape[1:])
    return _elements(node.output) * _count([a.shape[0 if node["transA"] else -1]])


def cost(node: Node) -> float:
    if node.op in _VIEWS:
        return _PER_NODE
    total = _PER_NODE + sum(map(_elements, node.outputs)) + products(node) / _PRODUCTS_PER_UNIT
    total += sum(_elements(value) for value in node.inputs if value.is_constant)
    shape = node.output.known_shape or ()
    if node.op == "Concat":
        total += _PER_COPIED_RUN * len(node.inputs) * _count(shape[: node["axis"]])
    elif node.op == "BatchNormalization":
        total += _PER_COPIED_RUN * _count(shape[:2])
    elif node.op == "Transpose":
        total += 2 * _count(shape)
    elif node.op.endswith("Pool"):
        total += _count(shape) * _count(node["kernel_shape"] or ())
    return total
