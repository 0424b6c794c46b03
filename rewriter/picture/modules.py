"""Sorts boxes into a tree of modules, none of which is too large to take in, or reads from itself by a detour."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, groupby, pairwise, takewhile
from typing import TypeAlias, TypeVar

import networkx as nx

from .boxes import Box
from .text import shown

MOST_CHILDREN = 64
_RUNS = 16  # A module with more children is cut into about so many runs,
_SHORTEST_RUN = 24  # unless they would then be shorter than this.
_MOST_TERMINALS = 6


@dataclass(eq=False)
class Module:
    label: str
    children: list[Item]
    is_part: bool = False  # Of a split.

    @cached_property
    def boxes(self) -> list[Box]:
        return [box for child in self.children for box in boxes_in(child)]


Item: TypeAlias = Box | Module
_Key = TypeVar("_Key")
_Paths: TypeAlias = Mapping[Box, tuple[str, ...]]


def boxes_in(item: Item) -> list[Box]:
    return item.boxes if isinstance(item, Module) else [item]


def tree(boxes: Sequence[Box], parts: Mapping[Box, str], roles: Sequence[str]) -> Module:
    """`parts` gives each node of a split model one of the `roles`, and is empty for a model in one piece."""
    paths = _paths([box for box in boxes if box.kind not in ("input", "output")], parts)
    if parts:
        held = {role: [box for box in paths if parts[box] == role] for role in roles}
        inner: list[Item] = [Module(x, _only_module(_children(paths, held[x])), True) for x in roles if held[x]]
    else:
        inner = _only_module(_children(paths, list(paths)))
    return Module("", [*_terminals(boxes, "input"), *inner, *_terminals(boxes, "output")])


def _only_module(items: list[Item]) -> list[Item]:
    """A module around everything tells nothing."""
    return items[0].children if len(items) == 1 and isinstance(items[0], Module) else items


def _terminals(boxes: Iterable[Box], kind: str) -> list[Item]:
    found: list[Item] = [box for box in boxes if box.kind == kind]
    return found if len(found) <= _MOST_TERMINALS else [Module(f"{kind}s", _in_runs(found))]


def _scopes(nodes: Sequence[Box]) -> dict[Box, tuple[str, ...]]:
    """Exporters leave some nodes without a scope. They take the one that the nodes before and after them share."""
    scopes = {box: box.scope for box in nodes}
    named = [at for at, box in enumerate(nodes) if box.scope or "/" in str(box.name)]
    for before, after in pairwise(named):
        steps = zip(nodes[before].scope, nodes[after].scope, strict=False)
        shared = tuple(step for step, _ in takewhile(lambda pair: pair[0] == pair[1], steps))
        scopes |= dict.fromkeys(nodes[before + 1 : after], shared)
    return scopes


def _paths(nodes: Sequence[Box], parts: Mapping[Box, str]) -> _Paths:
    """In running order. What only prepares weights is moved to its first reader, wherever the file has it."""
    fixed: set[Box] = set()
    for box in nodes:
        if fixed.issuperset(box.sources):
            fixed.add(box)
    paths, places = _scopes(nodes), {box: index for index, box in enumerate(nodes)}
    first_readers: dict[Box, Box] = {}
    for box in reversed(nodes):
        if box in fixed and (reader := first_readers.get(box)) and parts.get(box) == parts.get(reader):
            places[box] = places[reader]
            paths[box] = paths[box] if "/" in str(box.name) else paths[reader]
        for source in box.sources:
            first_readers[source] = min(box, first_readers.get(source, box), key=places.__getitem__)
    return {box: paths[box] for box in sorted(nodes, key=places.__getitem__)}


def _children(paths: _Paths, boxes: Sequence[Box], depth: int = 0) -> list[Item]:
    items: list[Item] = []
    for label, held in _groups({box: paths[box][depth:] for box in boxes}):
        if len(held) == 1:
            items += held
        elif len(inner := _children(paths, held, depth + 1)) == 1 and isinstance(inner[0], Module):
            items.append(Module(f"{label}/{inner[0].label}", inner[0].children))
        else:
            items.append(Module(label, inner))
    return _in_runs(items)


def _groups(paths: _Paths) -> list[tuple[str, list[Box]]]:
    """By the first step of their paths, in running order. A module that the data leaves and reenters comes twice."""
    keys: dict[Box, object] = {box: path[0] if path else box for box, path in paths.items()}
    circles = {key: at for at, found in enumerate(nx.strongly_connected_components(_quotient(keys))) for key in found}
    visits: dict[Box, int] = {}
    for box, key in keys.items():
        before = [source for source in box.sources if source in keys and circles[keys[source]] == circles[key]]
        visits[box] = max((visits[source] + (keys[source] != key) for source in before), default=0)
    groups: dict[object, list[Box]] = {}
    for box, key in keys.items():
        groups.setdefault((key, visits[box]), []).append(box)
    held = list(groups.values())
    order = nx.lexicographical_topological_sort(_quotient({box: at for at, some in enumerate(held) for box in some}))
    labelled, seen = [], Counter[str]()
    for group in (held[at] for at in order):
        label = next(iter(paths[group[0]]), "")
        seen[label] += len(group) > 1
        labelled.append((f"{label} ({seen[label]})" if seen[label] > 1 else label, group))
    return labelled


def _quotient(keys: Mapping[Box, _Key]) -> nx.DiGraph[_Key]:
    graph: nx.DiGraph[_Key] = nx.DiGraph()
    graph.add_nodes_from(keys.values())
    pairs = ((keys[source], key) for box, key in keys.items() for source in box.sources if source in keys)
    graph.add_edges_from(pair for pair in pairs if pair[0] != pair[1])
    return graph


def _in_runs(items: list[Item]) -> list[Item]:
    """Too many items are gathered in runs. A large module stays in sight between them."""
    if len(items) <= MOST_CHILDREN:
        return items
    large = max(_SHORTEST_RUN, sum(len(boxes_in(item)) for item in items) / _RUNS)
    length, runs = max(_SHORTEST_RUN, math.ceil(len(items) / _RUNS)), []
    for is_large, some in groupby(items, lambda item: len(boxes_in(item)) > large):
        stretch = list(some)
        runs += [[item] for item in stretch] if is_large else _cut(stretch, length)
    return [Module(_span(run[0], run[-1]), _in_runs(run)) if len(run) > 1 else run[0] for run in runs]


def _cut(items: list[Item], length: int) -> list[list[Item]]:
    """Into runs of about that length, where the fewest tensors pass."""
    runs, start, passing = [], 0, _passing(items)
    while len(items) - start > length * 3 // 2:
        ends = range(start + length // 2, start + length * 3 // 2)
        end = min(ends, key=lambda at: (passing[at], abs(at - start - length)))
        runs.append(items[start:end])
        start = end
    return [*runs, items[start:]]


def _passing(items: Sequence[Item]) -> list[int]:
    """For each item: how many earlier boxes it or a later one reads."""
    places = {box: at for at, item in enumerate(items) for box in boxes_in(item)}
    last_reads = {source: at for box, at in places.items() for source in box.sources if source in places}
    steps = [0] * (len(items) + 1)
    for box, last in last_reads.items():
        steps[places[box] + 1] += 1
        steps[last + 1] -= 1
    return list(accumulate(steps))


def _span(first: Item, last: Item) -> str:
    names = [item.label if isinstance(item, Module) else str(item.name).rpartition("/")[2] for item in (first, last)]
    return " … ".join(shown(name, 24) for name in names)
