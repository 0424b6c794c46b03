"""Takes QuantizeLinear and DequantizeLinear out of a graph, and keeps what they said of each value."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from ...analysis.quantization import DEQUANTIZE, QUANTIZE, Grid, is_float_step
from ...ir.graph import Graph, Node, Value


@dataclass(frozen=True)
class Rounding:
    """How a value was quantized, with the nodes that did it."""

    grid: Grid
    dequantizer: Node
    quantizer: Node | None = None  # None for a weight, whose levels are stored.


@dataclass
class Lifted:
    """Values go by their names, which the engine hands on to whatever replaces them."""

    roundings: dict[str, Rounding] = field(default_factory=dict)
    in_integers: set[str] = field(default_factory=set)  # The origins of the nodes that were no float steps.
    weights: dict[str, list[Grid]] = field(default_factory=dict)  # By the origin of each node that read some.
    originals: set[Node] = field(default_factory=set)


def lift(graph: Graph) -> Lifted:
    """A pair stays where something else reads what goes into it, or the levels within it."""
    lifted = Lifted(in_integers={node.origin for node in graph if not is_float_step(node)}, originals=set(graph))
    for node in list(graph):
        if node.graph and node.op == DEQUANTIZE and node.output.known_dtype == np.float32 and (grid := Grid.of(node)):
            if not node.inputs[0].is_constant:
                _lift_pair(graph, node, grid, lifted)
            elif not node.output.is_output:
                for reader in node.output.readers:
                    lifted.weights.setdefault(reader.origin, []).append(grid)
                lifted.roundings[node.output.name] = Rounding(grid, node)
                graph.replace(node, [Value.of(grid.values(node.inputs[0].data))])
    return lifted


def _lift_pair(graph: Graph, dequantizer: Node, grid: Grid, lifted: Lifted) -> None:
    levels = dequantizer.inputs[0]
    quantizer, twins = levels.producer, levels.readers
    if not quantizer or quantizer.op != QUANTIZE or levels.is_output or grid.axis is not None:
        return
    x, outputs = quantizer.inputs[0], sum(twin.output.is_output for twin in twins)
    is_private = not x.is_output and {reader for reader in x.readers if reader.op != "Shape"} == {quantizer}
    is_alike = all(twin.op == DEQUANTIZE for twin in twins) and all(
        grid.is_same(Grid.of(n)) for n in (quantizer, *twins)
    )
    if (
        is_private
        and is_alike
        and x.name not in lifted.roundings
        and outputs <= bool(x.producer)
        and x.dtype == np.float32
    ):
        for twin in twins:
            graph.replace(twin, [x])
        lifted.roundings[x.name] = Rounding(grid, dequantizer, quantizer)
