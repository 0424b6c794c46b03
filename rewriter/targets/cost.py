"""What running a node costs: as a probe measured it on a backend, or else by a rough estimate."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from operator import mul
from typing import NamedTuple

from ..ir.dims import Size
from ..ir.graph import Node, Value
from ..ir.shapes import VIEWS

DEFAULT = "default"  # Among the prices: that of every operator that has none of its own.
FORMS = ("backward", "CRD", "grouped", "last-axis")  # Backends have other code for these, so each has its own prices.

_FEW = 16  # A constant of so few elements is a parameter, and no weight.
_PER_NODE = 500
_PER_COPIED_RUN = 10  # Moving a tensor in many short pieces costs more than its elements.
_PRODUCTS_PER_UNIT = 4
_FREE_LENGTH = 32
_FREE = VIEWS | {"Cast"}
_MOVES = frozenset(
    """Concat Constant ConstantOfShape DepthToSpace Dropout Expand Gather Pad Shape Size Slice SpaceToDepth Split Tile
    Transpose""".split()
)
_WORK_IN_RUNS = frozenset("Concat CumSum Expand Gather Pad Slice Softmax Split Tile".split())


class Work(NamedTuple):
    """How much of each thing a node does, or the price of doing it once."""

    node: float = 0  # Loading it, and starting it.
    weight: float = 0  # Loading an element of a constant.
    element: float = 0  # An element of its largest run-time tensor.
    product: float = 0  # A multiply-add, or an element of a pool's window.
    pixel: float = 0  # A place of a window, or an element, in all channels at once. NPUs work that way.
    run: float = 0  # A stretch of neighbouring elements that is moved or summed as one.


@dataclass(frozen=True)
class Prices:
    unit: str  # "cycles" or "seconds"
    by_operator: Mapping[str, Work]  # Or by an operator and one of the `FORMS`, with a space between.

    def __hash__(self) -> int:
        return hash((self.unit, *self.by_operator.items()))

    def price(self, kind: str, work: Work) -> float:
        known, op = self.by_operator, kind.partition(" ")[0]
        like = "Reshape" if op in _FREE else "MatMul" if work.product else DEFAULT
        prices = known.get(kind) or known.get(op) or known.get(like)
        return float(sum(map(mul, prices or (known[DEFAULT][:1] if op in _FREE else known[DEFAULT]), work)))

    def cost(self, node: Node) -> float:
        return 0 if node.op == "Constant" else self.price(kind_of(node), work_of(node))

    def surplus(self, node: Node) -> float:
        """What an equal form could save at best: the cost beyond a plain pass over the data, and its multiply-adds."""
        work = work_of(node)
        needed = self.price(DEFAULT, work._replace(product=0, pixel=0, run=0))
        return 0 if work.product and node.op != "ConvTranspose" else max(self.cost(node) - needed, 0)


def _count(shape: Iterable[Size]) -> int:
    return math.prod(size if isinstance(size, int) else _FREE_LENGTH for size in shape)


def elements(value: Value) -> int:
    return _count(value.known_shape or ())


def products(node: Node) -> int:
    """The multiply-adds of a convolution or matrix product."""
    if node.op not in ("Conv", "ConvTranspose", "MatMul", "Gemm") or not all(v.known_shape for v in node.inputs[:2]):
        return 0
    a, b = node.inputs[:2]
    if node.op.startswith("Conv"):
        return elements(node.output if node.op == "Conv" else a) * _count(b.shape[1:])
    return elements(node.output) * _count([a.shape[0 if node["transA"] else -1]])


def _terms(node: Node) -> int:
    """Multiply-adds, and their like."""
    if node.op in ("GRU", "LSTM", "RNN"):
        return _count((node.inputs[0].known_shape or ())[:2]) * sum(map(elements, node.inputs[1:3]))
    if node.op.endswith("Pool") and node["kernel_shape"]:
        return elements(node.output) * _count(node["kernel_shape"])
    if node.op == "Einsum":
        terms = zip(node["equation"].partition("->")[0].split(","), node.inputs, strict=False)
        return _count({k: n for term, x in terms for k, n in zip(term, x.known_shape or (), strict=False)}.values())
    return products(node)


def arithmetic(node: Node) -> int:
    """The operations in one run: multiply-adds, or else one for each element that is read or written."""
    if node.op in _FREE or node.op in _MOVES:
        return 0
    return _terms(node) or max(map(elements, (*node.inputs[:1], node.output)))


def _last_axis(node: Node) -> int | None:
    """The last of the first input's axes that the node works along, for one that moves or sums along some."""
    before, after = (node.inputs[0].known_shape or () if node.inputs else ()), node.output.known_shape or ()
    if node.op == "Transpose":
        return max((axis for axis, old in enumerate(node["perm"] or ()) if axis != old), default=None)
    if not before or not (node.op in _WORK_IN_RUNS or node.op.startswith(("Reduce", "Arg"))):
        return None
    given = node["axis"] if node["axis"] is not None else node["axes"]
    if isinstance(given, int) or (given and given.is_constant and given.size):
        return max(axis % len(before) for axis in ([given] if isinstance(given, int) else given.data.ravel().tolist()))
    changed = [axis for axis in range(-min(len(before), len(after)), 0) if before[axis] != after[axis]]
    return max(changed, default=-1) % len(before)


def _steps(node: Node) -> list[int]:
    return steps.data.tolist() if node.op == "Slice" and (steps := node["steps"]) and steps.is_constant else [1]


def kind_of(node: Node) -> str:
    """Its operator, and one of the `FORMS` if it has one."""
    shape = node.inputs[0].known_shape if node.inputs else None
    is_last = shape is not None and _last_axis(node) == len(shape) - 1
    holds = min(_steps(node), default=1) < 0, node["mode"] == "CRD", (node["group"] or 1) > 1, is_last
    return next((f"{node.op} {form}" for form, is_so in zip(FORMS, holds, strict=True) if is_so), node.op)


def _runs(node: Node) -> int:
    """Whatever lies behind the last axis that the node works along stays together."""
    if (axis := _last_axis(node)) is None:
        return 0
    is_scattered = node.op in ("Gather", "Transpose") or set(_steps(node)) != {1}
    pieces = _count((node.output.known_shape or ())[: axis + is_scattered])
    return pieces * (len(node.inputs) if node.op == "Concat" else len(node.outputs))


def work_of(node: Node) -> Work:
    live = [value for value in (*node.inputs, node.output) if not value.is_constant]
    largest = node.output if node.op in ("Gather", "Slice") else max(live, key=elements, default=node.output)
    pixels = elements(largest) * _count(node["kernel_shape"] or ()) / (_count((largest.known_shape or ())[1:2]) or 1)
    weights = sum(size for value in node.inputs if value.is_constant and (size := elements(value)) > _FEW)
    return Work(1, weights, elements(largest), _terms(node), pixels, _runs(node))


def estimate(node: Node) -> float:
    """In units of one element written."""
    if node.op in _FREE:
        return _PER_NODE
    total = _PER_NODE + sum(map(elements, node.outputs)) + products(node) / _PRODUCTS_PER_UNIT
    total += sum(elements(value) for value in node.inputs if value.is_constant)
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


# The same in rough, for comparing whole models where nothing was measured.
TYPICAL = Prices(
    "elements",
    {
        DEFAULT: Work(node=_PER_NODE, element=1),
        "Reshape": Work(node=_PER_NODE),
        "MatMul": Work(node=_PER_NODE, element=1, product=1 / _PRODUCTS_PER_UNIT),
    },
)
