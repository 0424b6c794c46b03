"""Finds the one node at fault, where it takes others to show that. It misreports its shape, or overruns its memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace

import networkx
from onnx import AttributeProto

from ...ir.spelling import spell
from ...targets.conditions import Condition
from ...targets.findings import ANY
from ...targets.vocabulary import Traits, measure
from .bench import Bench
from .induction import Conjunction, Observations, is_of_size, price
from .knowledge import Knowledge
from .sampling import Sample
from .sites import SOURCE, Place, Site, places_in
from .sketch import MALFORMED, Sketch

_CONSTANT_FIRST = Condition("constant-first", "==", True)
_MANY_READERS = 3
_RARE_FORM = 0.3  # Of an operator's passes.
_RARE_OPERATOR = 0.01  # Of all nodes. A limit on the whole of it costs few models a rewrite.
_UNSEEN = 20  # So that none counts as rare among few nodes.
_MOST_READERS = 0.3  # Of those that were seen behind an operator.
_MAX_DEFAULTS = 10

_Default = tuple[int, Place, AttributeProto]  # With its node's index.


def node_with_misread_default(sketch: Sketch, bench: Bench, knowledge: Knowledge) -> Place | None:
    """One that is right once an attribute is written out."""

    def is_right(defaults: Sequence[_Default]) -> bool:
        nodes = deepcopy(sketch.nodes)
        for index, _, attribute in defaults:
            nodes[index].attribute.append(attribute)
        return runs_right(replace(sketch, nodes=nodes), bench, knowledge)

    defaults = list(_defaults_in(sketch))
    cures = [each for each in defaults[:_MAX_DEFAULTS] if is_right([each])] if defaults and is_right(defaults) else []
    if len(cures) != 1:  # A fault that any change hides is one of memory.
        return None
    ((_, place, attribute),) = cures
    return replace(place, cause=(Condition(f"{attribute.name}.written", "==", False),))


def _defaults_in(sketch: Sketch) -> Iterator[_Default]:
    for index, place in _nodes_in(sketch):
        if place.node:
            with suppress(*MALFORMED):
                attributes = spell(place.node, sketch.opset).to_proto([], []).attribute
                yield from ((index, place, each) for each in attributes if not place.node.writes(each.name))


def node_with_constant_first(sketch: Sketch, bench: Bench, knowledge: Knowledge) -> Place | None:
    """One that is right once its operands are swapped. A backend may take a result's layout from the first."""
    for index, place in _nodes_in(sketch):
        if place.node and len(place.node.inputs) == 2 and measure(_CONSTANT_FIRST.trait, place.node):
            (nodes := deepcopy(sketch.nodes))[index].input.reverse()
            if place.node.op != "Concat" and runs_right(replace(sketch, nodes=nodes), bench, knowledge):
                return replace(place, cause=(_CONSTANT_FIRST,))
    return None


def runs_right(sketch: Sketch, bench: Bench, knowledge: Knowledge) -> bool:
    return sketch.is_valid and knowledge.has_failed(bench.verdict(sketch)) is False


def _nodes_in(sketch: Sketch) -> list[tuple[int, Place]]:
    places = {place.names[0]: place for place in places_in(sketch.graph) if place.site.is_node}
    return [(index, places[node.output[0]]) for index, node in enumerate(sketch.nodes) if node.output[0] in places]


def node_that_overruns(sketch: Sketch, knowledge: Knowledge) -> Place | None:
    """Nodes that no tensor joins can only meet in memory. The likeliest is the one whose operator fails most."""
    nodes = [place for place in places_in(sketch.graph) if place.site.is_node]
    joints = networkx.Graph(
        (place.node, value)
        for place in nodes
        if place.node
        for value in (*place.node.inputs, *place.node.outputs)
        if not value.is_absent
    )

    def suspicion(place: Place) -> float:
        record = knowledge.records[place.site]
        return sum(len(each.sketch.nodes) == 1 for each in record.failures) / (len(record.seen) + 10)

    with knowledge.lock:
        likeliest = max(nodes, key=suspicion)
        return likeliest if suspicion(likeliest) and not networkx.is_connected(joints) else None


def blame_the_source(op: str, knowledge: Knowledge) -> None:
    """If several operators fail behind that one, it gets a limit in the place of theirs."""
    with knowledge.lock:
        records = [record for site, record in knowledge.records.items() if site.after in (ANY, op)]
        failures = [x for record in records for x in record.failures if x.row & record.seen.failed]
        pairs = [each for each in failures if each.sample.traits.get(SOURCE) == op and each.verdict.was_alone]
        is_rare = knowledge.passes[op] + _UNSEEN < _RARE_OPERATOR * knowledge.passes.total()
        if (readers := len({each.site for each in pairs})) < _MANY_READERS - is_rare:
            return
        makers = {each: each.sketch.values[each.sample.names[1]].producer for each in pairs}
        samples = {each: Sample.at(each.sketch, Place(Site(op), node)) for each, node in makers.items()}
        cause = _rare_form(knowledge.records[Site(op)].seen, [each.traits for each in samples.values()])
        is_separable = 2 * sum(not each.through for each in pairs) > len(pairs)
        spoils_most = readers >= _MOST_READERS * sum(op in each.sources for each in records)
        if cause or (not is_separable and (is_rare or spoils_most)):
            for pair, sample in samples.items():
                knowledge.note_failure_of(sample, pair.verdict, was_targeted=True).cause = cause
            knowledge.explain(Site(op))


def _rare_form(seen: Observations, nodes: Sequence[Traits]) -> Conjunction:
    """What those nodes all have, and few others do, and none like those of real models."""
    shared = [Condition(trait, "==", own) for trait, own in nodes[0].items() if all(x.get(trait) == own for x in nodes)]
    regions = {each: seen.where(each) & seen.passed for each in shared if not is_of_size(each.trait)}
    rare = [
        x for x, rows in regions.items() if not rows & seen.important and rows.bit_count() <= _RARE_FORM * len(seen)
    ]
    return tuple(sorted(rare, key=lambda each: price(each.trait))[:1])
