"""Puts the roundings back into a lifted graph, and gives new tensors theirs."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from ...analysis.quantization import DEQUANTIZE, QUANTIZE, Grid, float_operands, float_results
from ...analysis.value_ranges import SELECTIONS, ValueRange
from ...ir.graph import Array, Node, Value
from ...ir.inference import infer
from ...ir.model import Model
from ...ir.spelling import move
from ..request import Calibrate
from .lifting import Lifted
from .ranges import Ranges
from .weights import LAYERS, bias_grid, channel_axis, exact_grid, nearest_grid

_KEEP_STEPS = SELECTIONS | {"Concat", "Slice"}


def _keeps_steps(node: Node) -> bool:
    """Whether it only moves values, so that rounding before it and rounding after it are the same."""
    if node.op == "Pad":
        filler = node["constant_value"]
        return filler is None or (filler.is_constant and not filler.data.any())
    return node.op in _KEEP_STEPS or (node.op == "Resize" and node["mode"] == "nearest")


def _picks(node: Node) -> bool:
    """Whether it is a layer each of whose results is one of its inputs, or 0."""
    if node.op != "Conv" or node["B"] or not node.inputs[1].is_constant:
        return False
    rows = node.inputs[1].data.reshape(node.inputs[1].sizes[0], -1)
    return bool(np.isin(rows, (0, 1)).all() and rows.sum(1).max() <= 1)


class Requantizer:
    """Steps that change no value are always taken. Others only if it `may_round`, and where the source had integers."""

    def __init__(self, model: Model, lifted: Lifted, may_round: bool, calibrate: Calibrate | None) -> None:
        self._model, self._graph, self._lifted = model, model.graph, lifted
        self._may_round, self._calibrate = may_round, calibrate
        self._new = [node for node in self._graph if node not in lifted.originals and node.op != DEQUANTIZE]
        self._grids: dict[Value, Grid] = {}
        self._stored: dict[tuple[Value, Grid], Value] = {}
        self.has_rounded = self.has_guessed = False  # The second: whether a range may be far wider than its tensor.

    def run(self) -> None:
        graph, roundings = self._graph, self._lifted.roundings
        values = dict.fromkeys(x for node in graph for x in (*node.inputs, *node.outputs))
        self._grids = {x: roundings[x.name].grid for x in values if x.name in roundings}
        self._hand_on_steps()
        if self._may_round:
            self._choose_steps()
        for node in list(graph):
            self._store_constants(node)
        for value, grid in self._grids.items():
            if not value.is_constant:
                self._round(value, grid)

    def _grid_at(self, value: Value) -> Grid | None:
        """Also of a value that comes from a pair that was not lifted."""
        source = value.producer
        grid = Grid.of(source) if source and source.op == DEQUANTIZE else self._grids.get(value)
        return grid if grid and grid.axis is None else None

    def _grid_after(self, value: Value) -> Grid | None:
        readers = value.readers
        return Grid.of(readers[0]) if [reader.op for reader in readers] == [QUANTIZE] else self._grid_at(value)

    def _open(self, node: Node) -> list[Value]:
        return [y for y in float_results(node) if not (y.is_output or self._grid_after(y))]

    def _hand_on_steps(self) -> None:
        for node in self._new:
            first, *others = [self._grid_at(x) for x in float_operands(node) if not x.is_constant] or [None]
            if first and all(map(first.is_same, others)) and (_keeps_steps(node) or _picks(node)):
                self._grids |= dict.fromkeys(self._open(node), first)
        for node in reversed(self._new):
            for y in self._open(node):
                ends = [self._grid_after(r.output) if _keeps_steps(r) else None for r in y.readers]
                if ends[0] and ends[0].axis is None and all(map(ends[0].is_same, ends)):
                    self._grids[y] = ends[0]

    def _choose_steps(self) -> None:
        wanting = [node for node in self._new if node.origin in self._lifted.in_integers and self._open(node)]
        known = {x: grid for node in wanting for x in node.inputs if (grid := self._grid_at(x))}
        ranges, measured = Ranges(known), self._measured([y for node in wanting for y in self._open(node)])
        for node in wanting:
            grids = [grid for x in node.inputs if not x.is_constant and (grid := self._grid_at(x))]
            tabulated = ranges.tabulated(node)
            for y in self._open(node) if grids else ():
                if _keeps_steps(node) and all(map(grids[0].is_same, grids)):
                    self._grids[y] = grids[0]
                    continue
                found = tabulated or (ranges.told(y, measured[y.name]) if measured else ranges.proved(node, y))
                if math.isfinite(found.high - found.low):
                    self._grids[y] = Grid.spanning(found.low, found.high, grids[0].zero.dtype)
                    self.has_rounded, self.has_guessed = True, self.has_guessed or not (tabulated or measured)

    def _measured(self, values: Sequence[Value]) -> dict[str, ValueRange]:
        if not (self._calibrate and values):
            return {}
        proto = self._model.to_proto()  # That gives each value its name.
        return {name: ValueRange(*ends) for name, ends in self._calibrate(proto, [y.name for y in values]).items()}

    def _store_constants(self, node: Node) -> None:
        grids: dict[int, Grid | None] = dict(enumerate(map(self._grid_at, node.inputs)))
        for index, x in enumerate(node.inputs):
            if x.is_constant and (x in self._grids or x in float_operands(node)):
                grids[index] = grid = self._grid_of_constant(node, index, grids)
                if grid:
                    self._graph.rewire(node, index, self._dequantized(x, grid, node))

    def _grid_of_constant(self, node: Node, index: int, others: Mapping[int, Grid | None]) -> Grid | None:
        x, is_new = node.inputs[index], node not in self._lifted.originals
        is_bias = node.op in LAYERS and index == 2 and x.rank == 1
        if x in self._grids and not (is_new and is_bias):
            return self._grids[x]
        live = [grid for at, grid in others.items() if grid and not node.inputs[at].is_constant]
        is_in_integers, sources = node.origin in self._lifted.in_integers, self._lifted.weights.get(node.origin, ())
        if not (live and (sources or is_in_integers) and np.isfinite(x.data).all()):
            return self._grids.get(x)
        if is_bias and others[0] and others[1] and (is_in_integers or x in self._grids):
            grid = bias_grid(others[0], others[1])
            is_near = np.allclose(grid.values(grid.levels(x.data)), x.data, rtol=1e-6, atol=0)
            self.has_rounded |= self._may_round and not is_near
            return grid if is_near or self._may_round else self._grids.get(x)
        dtype = live[0].zero.dtype
        exact = exact_grid(x.data, [*sources, *live], channel_axis(node, index), dtype)
        if exact or not (self._may_round and is_in_integers):
            return exact
        self.has_rounded = True
        return nearest_grid(x.data, dtype)

    def _dequantized(self, x: Value, grid: Grid, reader: Node) -> Value:
        if (x, grid) not in self._stored:
            old = self._lifted.roundings.get(x.name)
            like = old.dequantizer if old and not old.quantizer and grid.is_same(old.grid) else None
            levels = like.inputs[0] if like and not like.inputs[0].producer else Value.of(grid.levels(x.data))
            is_first = like and not any(x is other for other, _ in self._stored)
            self._stored[x, grid] = self._insert(DEQUANTIZE, levels, grid, reader, like if is_first else None)
            self._stored[x, grid].name = self._model.names.fresh(x.name) if x.name else ""
        return self._stored[x, grid]

    def _round(self, value: Value, grid: Grid) -> None:
        graph, old, readers = self._graph, self._lifted.roundings.get(value.name), value.readers
        place = value.producer.after if value.producer else next(iter(graph))
        levels = self._insert(QUANTIZE, value, grid, place, old.quantizer if old else None)
        rounded = self._insert(DEQUANTIZE, levels, grid, place, old.dequantizer if old else None)
        for reader in readers:
            graph.redirect_reader(reader, value, rounded)
        if value.is_output:
            graph.hand_over_output(value, rounded)

    def _insert(self, op: str, x: Value, grid: Grid, before: Node, like: Node | None) -> Value:
        """With the names of the node that it stands for, if there was one."""
        attributes = {} if grid.axis is None else {"axis": grid.axis}
        node = Node(op, [x, *map(_constant, (grid.scale, grid.zero))], [Value()], attributes, self._graph.opset)
        infer(node, self._graph.memo)
        move(node, self._graph.opset)
        node.origin = x.producer.origin if x.producer else before.origin
        if like:
            node.name, node.source, node.origin = like.name, like.source, like.origin
            node.output.name = like.output.name
        self._graph.insert(node, before)
        return node.output


def _constant(data: Array) -> Value:
    return Value.of(np.asarray(data))
