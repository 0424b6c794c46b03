"""Draws small models for the sake of one place in each, with all that it takes to run them and to learn from that."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from random import Random

import numpy as np

from ...drawing.models import NEWEST_RUNNABLE_OPSET, TYPES, lone_node
from ...drawing.registry import GENERATORS
from ...ir.opsets import RENAMED_OPERATORS
from ...protos.schemas import signature
from ...protos.versions import OLDEST_OPSET
from ...targets.findings import ANY
from ...targets.target import Target
from ...targets.vocabulary import Traits
from .sites import Describer, Names, Place, Site, places_in
from .sketch import MALFORMED, Sketch
from .splicing import with_other_source
from .trials import Trial, trials
from .variations import respelt, usable, varied

_SHARE_RESPELT = 0.45
_ALIKE = 12  # So many share an opset, and can then run side by side.
_VARIANTS = 20  # In a round. Drawing one costs less than running it.


@dataclass(frozen=True, eq=False)
class Sample:
    sketch: Sketch
    site: Site
    names: Names
    traits: Traits
    nodes: Sequence[tuple[Site, Traits]] = ()  # For a pair: all those of its model.
    trial: Trial | None = None

    @staticmethod
    def at(sketch: Sketch, place: Place) -> Sample:
        describe, others = Describer(), places_in(sketch.graph) if place.site.after else ()
        nodes = [(each.site, describe(each)) for each in others if each.site.is_node]
        return Sample(sketch, place.site, place.names, describe(place), nodes)


def place_in(sketch: Sketch, site: Site, names: Names) -> Place | None:
    places = [place for place in places_in(sketch.graph) if place.site == site]
    return next((place for place in places if place.names == names), places[0] if len(places) == 1 else None)


def samples_of(sketches: Iterable[Sketch | None], site: Site, names: Names, target: Target) -> Iterator[Sample]:
    """Those that have the place, and fit the target."""
    for sketch in sketches:
        with suppress(*MALFORMED):
            if sketch and (place := place_in(sketch, site, names)) and sketch.fits(target):
                yield Sample.at(sketch, place)


def with_trials(samples: Iterable[Sample]) -> list[Sample]:
    """Those that have a right answer."""
    samples = list(samples)
    found = trials([(each.sketch.model, each.sketch.feeds) for each in samples])
    return [replace(sample, trial=trial) for sample, trial in zip(samples, found, strict=True) if trial]


def some_opset(op: str, target: Target, random: Random) -> int:
    """One that has the operator, if the target reads any."""
    read = range(max(target.min_opset, OLDEST_OPSET), min(target.max_opset or 99, NEWEST_RUNNABLE_OPSET) + 1)
    names = [op, *(old for old, new in RENAMED_OPERATORS.items() if new == op)]
    opsets = [opset for opset in read if any(signature(name, opset) for name in names)] or list(read)
    return random.choice([*opsets, *(opset for opset in (11, 13, 17, 18) * 3 if opset in opsets)])


def drawn_alone(op: str, opset: int, random: Random) -> Sketch | None:
    case = lone_node(random, op, random.choice(TYPES) if random.random() < 0.2 else np.float32, opset)
    return sketch if case and (sketch := Sketch.of(case.model, case.feeds)).is_valid else None


def fresh_samples(target: Target, random: Random, site: Site, count: int) -> list[Sample]:
    """Of a node, alone or behind some other. A network holds too few of any but the commonest."""

    def drawn() -> Iterator[Sample]:
        for sketch in _lone_nodes(site.operator, count, target, random):
            with suppress(*MALFORMED):
                names = sketch.nodes[0].output[0], random.choice(list(sketch.inputs)) if site.after else ""
                whole = usable(with_other_source(sketch, names[1], random)) if site.after else sketch
                yield from samples_of([whole], site, names, target)

    return with_trials(drawn())


def _lone_nodes(op: str, count: int, target: Target, random: Random) -> Iterator[Sketch]:
    """At times they are written as the engine would write them."""
    for start in range(0, count, _ALIKE):
        usual = target.preferred_opsets[0]
        is_respelt = bool(usual and signature(op, usual)) and random.random() < _SHARE_RESPELT
        opset = usual if usual and is_respelt else some_opset(op, target, random)
        for _ in range(min(_ALIKE, count - start)):
            with suppress(*MALFORMED):
                sketch = drawn_alone(op, opset, random)
                if sketch := usable(respelt(sketch, opset)) if sketch and is_respelt else sketch:
                    yield sketch


def variants(target: Target, random: Random, site: Site, parents: Sequence[tuple[Sketch, Names]]) -> list[Sample]:
    """Mostly the parents with a thing or two changed. Some are drawn afresh, or stand behind another operator."""

    def drawn() -> Iterator[Sample]:
        for _ in range(4 * _VARIANTS):
            (parent, names), chance = random.choice(parents), random.random()
            with suppress(*MALFORMED):
                if site.is_node and site.operator in GENERATORS and chance < 0.15:
                    sketch = drawn_alone(site.operator, parent.opset, random)
                elif site.after == ANY and chance < 0.4:
                    sketch = usable(with_other_source(parent, names[1], random))
                elif (sketch := varied(parent, random)) and random.random() < 0.3:
                    sketch = varied(sketch, random) or sketch
                yield from samples_of([sketch], site, names, target)

    return with_trials(islice(drawn(), _VARIANTS))
