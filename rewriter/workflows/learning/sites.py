"""Where in a graph a fault can lie: in a node, between two neighbours, or in a tensor whatever reads it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, TypeAlias

from ...ir.graph import Graph, Node, Value
from ...targets.conditions import AFTER, Condition
from ...targets.findings import ANY, INPUT, NOTHING, OUTPUT, source_of
from ...targets.vocabulary import Traits, traits_of_node, traits_of_tensor


class Site(NamedTuple):
    """What observations are grouped by: an operator, an operator after another, or, with neither, any tensor."""

    operator: str = ""
    after: str = ""

    @property
    def is_node(self) -> bool:
        return bool(self.operator and not self.after)


Names: TypeAlias = tuple[str, str]  # Of a place's node and tensor. They stay when the model is varied.

# All pairs of nodes that end in one operator share a site, since one fault often shows behind several operators.
SOURCE = f"{AFTER}operator"

ANY_TENSOR = Site()
ANY_OUTPUT = Site(OUTPUT, ANY)  # Its limits are not searched for: each place brings its cause.
IS_IMAGE = Condition("tensor.is-image", "==", True)
IS_READ = (Condition("tensor.shared", "==", True),)  # Optimisers tend to overlook that such a tensor is an output.


@dataclass(frozen=True)
class Place:
    """One instance of a site."""

    site: Site
    node: Node | None = None
    tensor: Value | None = None
    cause: tuple[Condition, ...] | None = None  # Where it is known without a search.
    through: tuple[str, ...] = ()  # For a pair: the operators that were found not to separate it.

    @property
    def names(self) -> Names:
        return self.node.output.name if self.node else "", self.tensor.name if self.tensor else ""


def places_in(graph: Graph) -> Iterator[Place]:
    fed = [value for value in graph.inputs if not value.is_constant]
    for value in fed:
        yield Place(ANY_TENSOR, tensor=value)
        if not value.is_used:
            yield Place(Site(NOTHING, INPUT), tensor=value)
    for node in graph:
        if node.op != "Constant":
            yield Place(Site(node.op), node)
            for value in dict.fromkeys(node.inputs):
                if value.producer and not value.is_constant:
                    yield Place(Site(node.op, ANY), node, value)
                elif not value.is_absent and (value.is_shared or not value.is_constant):
                    yield Place(Site(node.op, source_of(value)), node, value)
            yield from (Place(ANY_TENSOR, tensor=value) for value in node.outputs if not value.is_absent)
    for value in graph.outputs:
        yield Place(Site(OUTPUT, source_of(value)), tensor=value)


class Describer:
    """Finds each node's traits once, for all the places of a graph that it is part of."""

    def __init__(self) -> None:
        self._of_node = cache(traits_of_node)

    def __call__(self, place: Place) -> Traits:
        found = dict(self._of_node(place.node)) if place.node else {}
        if (tensor := place.tensor) is None:
            return found
        if place.site.after and tensor.producer and not tensor.is_constant:
            before = self._of_node(tensor.producer).items()
            found |= {AFTER + name: value for name, value in before if name != "opset" or not place.node}
        return found | traits_of_tensor(tensor, is_between_neighbours=bool(place.site.after))
