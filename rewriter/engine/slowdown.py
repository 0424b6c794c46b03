"""Finds the nodes whose lowerings have made a model much slower."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from ..ir.graph import Graph
from ..targets.cost import DEFAULT, TYPICAL, Work, kind_of, work_of
from ..targets.target import Target

_TOO_SLOW = 3
_NOTICEABLE = Work(element=2e6)  # A model that costs less than a pass over so many elements is quick whatever is done.


def load_of(graph: Graph, target: Target) -> dict[str, float]:
    """What running costs, by the node of the source that each came from. Weights are loaded only once."""
    prices, load = target.prices or TYPICAL, defaultdict[str, float](float)
    for node in graph:
        load[node.origin] += prices.price(kind_of(node), work_of(node)._replace(weight=0))
    return load


def slowdown(before: Mapping[str, float], graph: Graph, target: Target) -> tuple[float, list[str]] | None:
    """How many times as much the graph now costs, and the fewest origins without which that would be bearable."""
    after, old = load_of(graph, target), sum(before.values())
    new, noticeable = sum(after.values()), (target.prices or TYPICAL).price(DEFAULT, _NOTICEABLE)
    if not old or new < max(_TOO_SLOW * old, noticeable):
        return None
    growth = {origin: cost - before.get(origin, 0) for origin, cost in after.items()}
    origins, left = [], new
    for origin in sorted(growth, key=growth.__getitem__, reverse=True):
        if left >= _TOO_SLOW * old:
            origins.append(origin)
            left -= growth[origin]
    return new / old, origins
