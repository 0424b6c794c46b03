"""Has Graphviz arrange the children of one module in rows. The page makes room as modules are opened."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
import pygraphviz

from .boxes import Box
from .modules import Item, Module, boxes_in

_POINTS_PER_INCH = 72
_PORT_WIDTH = 4
_MOST_PORTS = 8  # More are drawn as one.
_MOST_EDGES = 120  # More are not routed around the boxes, which would take long and help nobody.
_STEPS = np.linspace(0, 1, 9)[:, None]
_BEZIER = np.hstack([(1 - _STEPS) ** 3, 3 * (1 - _STEPS) ** 2 * _STEPS, 3 * (1 - _STEPS) * _STEPS**2, _STEPS**3])

_graphviz = threading.Lock()  # It keeps its state in globals.


class _Arrangement(NamedTuple):
    xs: list[int]
    rows: list[int]
    routes: list[list[int]]  # For each edge, its x in each row that it passes.


def sheet(widths: Mapping[Item, int], ids: Mapping[Item, int], readers: Mapping[Box, list[Box]]) -> dict[str, Any]:
    """The items and the edges between them, with ports above and below for what comes from and goes elsewhere.

    An edge or port `carries` the boxes whose outputs pass there, by which the page joins it to those of other sheets.
    """
    places = {box: at for at, item in enumerate(widths) for box in boxes_in(item)}
    entries = _ports([source for box in places for source in box.sources if source not in places], len(widths))
    first_exit = len(widths) + len(set(entries.values()))
    exits = _ports([box for box in places if any(each not in places for each in readers.get(box, ()))], first_exit)
    links = [(places.get(s, entries.get(s)), at, s) for box, at in places.items() for s in box.sources]
    edges: dict[tuple[Any, int], dict[int, None]] = {}
    for tail, head, source in [*links, *((places[box], at, box) for box, at in exits.items())]:
        if tail != head:
            edges.setdefault((tail, head), {})[ids[source]] = None
    slots: list[dict[str, Any]] = [{"item": ids[item], "width": w} for item, w in widths.items()]
    for side, ports in (("entry", entries), ("exit", exits)):
        for _, carried in groupby(ports, ports.__getitem__):
            slots.append({"port": side, "width": _PORT_WIDTH, "carries": [ids[box] for box in carried]})
    parts = [at for at, item in enumerate(widths) if isinstance(item, Module) and item.is_part]
    ordering = (*edges, *(pair for pair in pairwise(parts) if pair not in edges))  # So that a cut is a straight line.
    arranged = _arrange(tuple(slot["width"] for slot in slots), ordering, len(widths), first_exit)
    return {
        "slots": [{**slot, "x": x, "row": row} for slot, x, row in zip(slots, arranged.xs, arranged.rows, strict=True)],
        "edges": [
            {"tail": tail, "head": head, "via": route, "carries": list(carried)}
            for ((tail, head), carried), route in zip(edges.items(), arranged.routes, strict=False)
        ],
    }


def _ports(boxes: Sequence[Box], first: int) -> dict[Box, int]:
    distinct = dict.fromkeys(boxes)
    return {box: first + (at if len(distinct) <= _MOST_PORTS else 0) for at, box in enumerate(distinct)}


@lru_cache(maxsize=512)  # A model repeats its layers, and a rule its replacement.
def _arrange(widths: tuple[int, ...], edges: tuple[tuple[int, int], ...], entries: int, exits: int) -> _Arrangement:
    """Graphviz sees only numbers. The ports are the slots from `entries` on, and from `exits` on."""
    routed = set(edges if len(edges) <= _MOST_EDGES else _longest_paths(edges))
    with _graphviz:
        graph = pygraphviz.AGraph(directed=True, nodesep=0.25)
        graph.node_attr.update(shape="box", fixedsize="true", label="")
        graph.edge_attr.update(arrowhead="none")
        for at, width in enumerate(widths):
            graph.add_node(at, width=width / _POINTS_PER_INCH)
        for rank, ports in (("source", range(entries, exits)), ("sink", range(exits, len(widths)))):
            if ports:
                graph.add_subgraph(ports, name=rank, rank=rank)
        graph.add_edges_from(edge for edge in edges if edge in routed)
        graph.layout("dot")
        centres = [_points(graph.get_node(at).attr["pos"])[0] for at in range(len(widths))]
        splines = {edge: graph.get_edge(*edge).attr["pos"] for edge in routed}
        graph.close()
    heights = sorted({y for _, y in centres}, reverse=True)
    xs, rows = [round(x) for x, _ in centres], [heights.index(y) for _, y in centres]
    routes = [_route(splines.get((tail, head)), heights[rows[tail] + 1 : rows[head]]) for tail, head in edges]
    return _Arrangement(xs, rows, routes)


def _longest_paths(edges: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    """The edges that no longer path stands in for. They alone keep every edge pointing down."""
    return list(nx.transitive_reduction(nx.DiGraph(edges)).edges)


def _points(text: str) -> Any:
    return np.array([point.split(",") for point in text.split()], float)


def _route(spline: str | None, heights: Sequence[float]) -> list[int]:
    if not (spline and heights):
        return []
    controls = _points(spline)
    x, y = np.vstack([_BEZIER @ controls[at : at + 4] for at in range(0, len(controls) - 1, 3)])[::-1].T
    return [round(found) for found in np.interp(heights, y, x)]
