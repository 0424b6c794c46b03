"""How large a new tensor can get, given the steps of those that it is made from."""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from ...analysis.evaluation import evaluate
from ...analysis.quantization import Grid
from ...analysis.value_ranges import ValueRange, value_ranges_assuming
from ...ir.graph import Array, Node, Value
from ...support.errors import Declined
from .weights import LAYERS, channel_axis

_ELEMENTWISE = frozenset(
    """Abs Add Clip Div Elu Erf Exp Gelu HardSigmoid HardSwish LeakyRelu Max Min Mul Neg Pow Reciprocal Relu Sigmoid
    Softplus Sqrt Sub Tanh""".split()
)
_AVERAGES = ("AveragePool", "GlobalAveragePool", "ReduceMean", "Resize")


class Ranges:
    """Ask it in the graph's order."""

    def __init__(self, grids: Mapping[Value, Grid]) -> None:
        self._bounds = value_ranges_assuming(math.inf)
        # For a function of each element of one quantized tensor: that tensor, and the function at each of its steps.
        self._tables: dict[Value, tuple[Value, Array]] = {}
        for value, grid in grids.items():
            if not value.is_constant:
                self._tables[value] = value, (steps := grid.every_value)
                self._bounds.assume(value, ValueRange(float(steps[0]), float(steps[-1])))

    def tabulated(self, node: Node) -> ValueRange | None:
        """The true range of its output, found by trying every step."""
        live = [x for x in node.inputs if not (x.is_absent or (x.is_constant and x.size == 1))]
        sources = {self._tables[x][0] if x in self._tables else None for x in live}
        if node.op in _ELEMENTWISE and len(sources) == 1 and (source := sources.pop()):
            with suppress(Declined):
                table = np.ravel(evaluate(node, {x: self._tables[x][1] for x in live})[0])  # type: ignore[arg-type]
                self._tables[node.output] = source, table
                return self.told(node.output, ValueRange(float(table.min()), float(table.max())))
        return None

    def proved(self, node: Node, y: Value) -> ValueRange:
        x = self._bounds(node.inputs[0])
        if node.op in _AVERAGES and node["mode"] != "cubic":
            return self.told(y, x)
        if node.op in LAYERS and all(each.is_constant for each in node.inputs[1:]):
            weights = np.moveaxis(node.inputs[1].data, channel_axis(node, 1) or 0, 0)
            ends = np.multiply.outer([x.low, x.high], weights.reshape(len(weights), -1))
            bias = max((float(np.abs(each.data).max()) for each in node.inputs[2:]), default=0)
            return self.told(y, ValueRange(ends.min(0).sum(1).min() - bias, ends.max(0).sum(1).max() + bias))
        return self._bounds(y)

    def told(self, value: Value, found: ValueRange) -> ValueRange:
        self._bounds.assume(value, found)
        return found
