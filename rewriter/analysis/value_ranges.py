"""What can be proved about the numbers in a tensor: their bounds, and whether they are whole."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ..ir.graph import Node, Value
from ..ir.shapes import slice_ranges
from ..support.errors import Declined, require
from .dataflow import Dataflow

LARGEST_EXACT_INTEGER = 2**24  # In float32.

_FINEST = 2.0**-149  # Every float32 is a multiple of this.
_COARSEST = 2.0**127
_ALL_WHOLE_FROM = 2.0**23
_MAX_SCANNED = 1 << 24  # Elements of one constant.


@dataclass(frozen=True)
class ValueRange:
    low: float = -math.inf
    high: float = math.inf
    grain: float = _FINEST  # A power of two of which every finite element is a multiple.

    @property
    def is_whole(self) -> bool:
        return self.grain >= 1

    @property
    def magnitude(self) -> float:
        return max(-self.low, self.high)

    def fits(self, dtype: np.dtype[Any]) -> bool:
        low, high = limits_of(dtype)
        return low <= self.low and self.high <= high

    def __neg__(self) -> ValueRange:
        return ValueRange(-self.high, -self.low, self.grain)

    def __add__(self, other: ValueRange) -> ValueRange:
        low, high = self.low + other.low, self.high + other.high
        bounds = (-math.inf if math.isnan(low) else low, math.inf if math.isnan(high) else high)
        return ValueRange(*bounds, min(self.grain, other.grain))

    def __mul__(self, other: ValueRange) -> ValueRange:
        corners = [a * b if a and b else 0.0 for a in (self.low, self.high) for b in (other.low, other.high)]
        return ValueRange(min(corners), max(corners), min(max(self.grain * other.grain, _FINEST), _COARSEST))


def limits_of(dtype: np.dtype[Any]) -> tuple[int, int]:
    return (0, 1) if dtype.kind == "b" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def _of_data(data: Any) -> ValueRange:
    data = np.asarray(data)
    if data.dtype.kind not in "fiub" or not 0 < data.size <= _MAX_SCANNED or np.isnan(data).any():
        return ValueRange()
    low, high = float(data.min()), float(data.max())
    if low == high:
        numerator, denominator = low.as_integer_ratio() if math.isfinite(low) else (0, 1)
        return ValueRange(low, high, (numerator & -numerator) / denominator or _COARSEST)
    return ValueRange(low, high, 1 if data.dtype.kind != "f" or (np.rint(data) == data).all() else _FINEST)


def _hull(parts: Sequence[ValueRange]) -> ValueRange:
    return ValueRange(min(p.low for p in parts), max(p.high for p in parts), min(p.grain for p in parts))


def _largest(parts: Sequence[ValueRange]) -> ValueRange:
    return replace(_hull(parts), low=max(part.low for part in parts))


def _smallest(parts: Sequence[ValueRange]) -> ValueRange:
    return -_largest([-part for part in parts])


def _absolute(x: ValueRange) -> ValueRange:
    return ValueRange(max(x.low, -x.high, 0), x.magnitude, x.grain)


def _sum_of(count: int, term: ValueRange) -> ValueRange:
    """Of at most so many terms."""
    return term * ValueRange(0, count, 1)


def _clip(node: Node, parts: Sequence[ValueRange]) -> ValueRange:
    bounded = _largest(parts[:2]) if node["min"] else parts[0]
    return _smallest([bounded, parts[2]]) if node["max"] else bounded


def _slice(node: Node, parts: Sequence[ValueRange]) -> ValueRange:
    """What lies wholly in the trailing padding of a Pad is the padding's value."""
    pad = node.inputs[0].producer
    if pad and pad.op == "Pad" and pad["mode"] == "constant" and pad["axes"] is None:
        operands = [node[name] and node[name].data for name in ("starts", "ends", "axes", "steps")]
        for axis, taken in slice_ranges(pad.output.shape, *operands).items():
            if taken and min(taken[0], taken[-1]) >= pad["pads"].data[axis] + pad.inputs[0].sizes[axis]:
                return _of_data(pad["constant_value"].data if pad["constant_value"] else 0)
    return parts[0]


def _max_pool(node: Node, parts: Sequence[ValueRange]) -> ValueRange:
    """A window that spans a whole padded axis takes in the padding's value."""
    pad = node.inputs[0].producer
    if pad and pad.op == "Pad" and pad["constant_value"] and pad["axes"] is None and pad["mode"] == "constant":
        widths = pad["pads"].data.reshape(2, -1).max(axis=0)[2:]
        if any(w > 0 and k == n for w, k, n in zip(widths, node["kernel_shape"], pad.output.shape[2:], strict=True)):
            require(not any(node["pads"]))
            return _largest([parts[0], _of_data(pad["constant_value"].data)])
    return parts[0]


def _power(node: Node, parts: Sequence[ValueRange]) -> ValueRange:
    base, exponent = parts
    require(base.is_whole and exponent.is_whole and 0 <= exponent.low <= exponent.high <= 32)
    bound = min(max(base.magnitude, 1), 2.0**30) ** exponent.high if base.magnitude <= 2**30 else math.inf
    return ValueRange(-bound, bound, 1)


def _quotient(node: Node, parts: Sequence[ValueRange]) -> ValueRange:
    require(node.output.dtype.kind in "iu")
    bound = parts[1].magnitude - 1 if node.op == "Mod" else parts[0].magnitude / max(_absolute(parts[1]).low, 1)
    return ValueRange(0 if min(parts[0].low, parts[1].low) >= 0 else -bound, bound, 1)


def _reduced_count(node: Node) -> int:
    return node.inputs[0].size // max(node.output.size, 1)


def _cast(node: Node, parts: Sequence[ValueRange]) -> ValueRange:
    x, dtype = parts[0], node.output.dtype
    if dtype.kind == "f":
        require(dtype.itemsize >= 4)
        return x
    require(dtype.kind in "iu" or (dtype.kind == "b" and x.is_whole))
    whole = ValueRange(float(np.trunc(x.low)), float(np.trunc(x.high)), max(x.grain, 1))
    require(whole.fits(dtype) or (dtype.kind == "i" and dtype.itemsize >= 4))
    return whole


def _scatter(node: Node, parts: Sequence[ValueRange]) -> ValueRange:
    require(node["reduction"] != "mul")
    return parts[0] + _sum_of(node.inputs[2].size, parts[2]) if node["reduction"] == "add" else _hull(parts[::2])


_ZERO = _of_data(0)
SELECTIONS = frozenset(
    """Compress DepthToSpace Expand Flatten Gather GatherElements GatherND GlobalMaxPool Identity MaxPool ReduceMax
    ReduceMin Reshape ReverseSequence SpaceToDepth Split Squeeze Tile TopK Transpose Unsqueeze""".split()
)
_TRANSFERS: dict[str, Callable[[Node, Sequence[ValueRange]], ValueRange]] = {
    **dict.fromkeys(SELECTIONS, lambda _, parts: parts[0]),
    **dict.fromkeys(("ArgMax", "ArgMin"), lambda node, _: ValueRange(0, _reduced_count(node) - 1, 1)),
    **dict.fromkeys(("Ceil", "Floor", "Round"), lambda _, p: ValueRange(np.floor(p[0].low), np.ceil(p[0].high), 1)),
    **dict.fromkeys(("Div", "Mod"), _quotient),
    **dict.fromkeys(("ScatterElements", "ScatterND"), _scatter),
    **dict.fromkeys(("Sigmoid", "Softmax"), lambda *_: ValueRange(0, 1)),
    "Abs": lambda _, parts: _absolute(parts[0]),
    "Add": lambda _, parts: parts[0] + parts[1],
    "Cast": _cast,
    "Clip": _clip,
    "Concat": lambda _, parts: _hull(parts),
    "CumSum": lambda node, parts: _sum_of(node.inputs[0].sizes[node["axis"].data.item()], parts[0]),
    "LeakyRelu": lambda node, p: _largest([p[0], _ZERO]) + _smallest([p[0], _ZERO]) * _of_data(node["alpha"]),
    "MatMul": lambda node, parts: _sum_of(node.inputs[0].sizes[-1], parts[0] * parts[1]),
    "Max": lambda _, parts: _largest(parts),
    "MaxPool": _max_pool,
    "Min": lambda _, parts: _smallest(parts),
    "Mul": lambda _, parts: parts[0] * parts[1],
    "Neg": lambda _, parts: -parts[0],
    "OneHot": lambda _, parts: parts[2],
    "Pad": lambda node, parts: _hull([parts[0], parts[2] if node["constant_value"] else _ZERO]),
    "Pow": _power,
    "ReduceSum": lambda node, parts: _sum_of(_reduced_count(node), parts[0]),
    "Relu": lambda _, parts: _largest([parts[0], _ZERO]),
    "Sign": lambda _, parts: ValueRange(-float(parts[0].low < 0), float(parts[0].high > 0), 1),
    "Slice": _slice,
    "Sub": lambda _, parts: parts[0] + -parts[1],
    "Tanh": lambda *_: ValueRange(-1, 1),
    "Trilu": lambda _, parts: _hull([parts[0], _ZERO]),
    "Where": lambda _, parts: _hull(parts[1:]),
}


def _transfer(assumed: float, value: Value, parts: Sequence[ValueRange]) -> ValueRange:
    if value.is_constant:
        return _of_data(value.data) if value.size <= _MAX_SCANNED else ValueRange()
    node, dtype, found = value.producer, value.known_dtype, ValueRange()
    if value.holds is not None:
        low, high = limits_of(value.holds)
        return ValueRange(max(low, -assumed), min(high, assumed), 1)
    try:
        if node and node.op in _TRANSFERS and (value is node.output or node.op == "Split"):
            found = _TRANSFERS[node.op](node, parts)
        elif node and node.op in ("TopK", "MaxPool"):
            found = ValueRange(0, node.inputs[0].size, 1)
    except Declined:
        pass
    if dtype is None or dtype.kind not in "iub":
        found = found if dtype == np.float32 else ValueRange()
        is_large = min(abs(found.low), abs(found.high)) >= _ALL_WHOLE_FROM and found.low * found.high > 0
        return replace(found, grain=max(found.grain, 1)) if is_large else _rounded_outwards(found)
    if node is None or (node.op == "Cast" and node.inputs[0].dtype.kind == "f"):
        found = ValueRange(max(found.low, -assumed), min(found.high, assumed))
    low, high = limits_of(dtype)
    wraps = not found.fits(dtype) and (dtype.itemsize < 4 or (node is not None and dtype.kind == "u"))
    return (
        ValueRange(low, high, 1)
        if wraps
        else ValueRange(max(found.low, low), min(found.high, high), max(found.grain, 1))
    )


def _rounded_outwards(found: ValueRange) -> ValueRange:
    """Rounding to float32 keeps order, so the rounded bounds bound the rounded values."""
    with np.errstate(over="ignore"):
        return replace(found, low=float(np.float32(found.low)), high=float(np.float32(found.high)))


def value_ranges_assuming(bound: float) -> Dataflow[ValueRange]:
    """With integer inputs, and floats that are cast to integers, taken to lie within the bound."""
    return Dataflow(partial(_transfer, bound), _TRANSFERS)


value_range = value_ranges_assuming(math.inf)
