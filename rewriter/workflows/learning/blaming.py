"""Decides where the fault lies in a model that is as small as it can be."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper

from ...engine.fitting import fit
from ...engine.request import Request
from ...ir.graph import Value
from ...protos.files import ModelFile
from ...protos.schemas import onnx_type
from ...support.errors import RewriterError
from ...targets.conditions import Condition
from ...targets.findings import CONSTANT, INPUT, NOTHING, OUTPUT, Finding, source_of
from ...targets.forms import is_idle
from ...targets.target import Effect
from ...targets.vocabulary import traits_of_tensor
from .bench import Bench, Verdict
from .culprits import node_that_overruns, node_with_constant_first, node_with_misread_default, runs_right
from .knowledge import Knowledge
from .sites import ANY_OUTPUT, ANY_TENSOR, IS_READ, SOURCE, Place, places_in
from .sketch import Sketch
from .splicing import bypassed
from .workers import LearntTarget

_PLAIN_READERS: dict[str, tuple[int, dict[str, Any]]] = {  # How often each takes the tensor, and its attributes.
    "Add": (2, {}),
    "Transpose": (1, {}),
    "Relu": (1, {}),
    "Identity": (1, {}),
    "Concat": (2, {"axis": 0}),
}
_ORDINARY_SHAPE = (1, 3, 4, 5)
_ENOUGH_PAIRS = 2
_OFTEN_DROPPED = ("Identity", "Reshape", "Transpose", "Concat", "Mul")


class Blamer:
    def __init__(self, bench: Bench, knowledge: Knowledge) -> None:
        self._bench, self._knowledge = bench, knowledge

    def tensor_at_fault(self, sketch: Sketch) -> tuple[Sketch, Place, Verdict] | None:
        """If one of its tensors fails under every plain operator: the first of those models."""
        for place in places_in(sketch.graph):
            if place.site != ANY_TENSOR or not place.tensor or self._has_similar_passed(place):
                continue
            failing = []
            for plain in _plain_readers(sketch, place.tensor.name):
                if not (verdict := self._bench.verdict(plain)):
                    continue
                if (has_failed := self._knowledge.has_failed(verdict)) is False:
                    self._knowledge.note_pass(plain.graph)
                if not has_failed:
                    break
                failing.append((plain, next(places_in(plain.graph)), verdict))
            else:
                if len(failing) > 1:
                    self._try_ordinary_tensors(failing[0][0])
                    return failing[0]
        return None

    def _try_ordinary_tensors(self, plain: Sketch) -> None:
        """What is odd about a tensor shows only beside some that work, and none may have run yet."""
        for rank in range(1, len(_ORDINARY_SHAPE) + 1):
            ordinary = np.random.default_rng(rank).standard_normal(_ORDINARY_SHAPE[-rank:], np.float32)
            sketch = replace(plain, inputs={name: [ordinary] for name in plain.inputs}, free={})
            self._passes(sketch)

    def _passes(self, sketch: Sketch) -> bool:
        """A pass is also recorded."""
        if has_passed := runs_right(sketch, self._bench, self._knowledge):
            self._knowledge.note_pass(sketch.graph)
        return has_passed

    def _has_similar_passed(self, place: Place) -> bool:
        assert place.tensor
        traits = traits_of_tensor(place.tensor, is_between_neighbours=False)
        same = [Condition(t, "==", traits[t]) for t in ("tensor.type", "tensor.rank", "tensor.fixed") if t in traits]
        sizes = [t for t in traits if t.endswith(("elements", "]")) and isinstance(traits[t], int)]
        with self._knowledge.lock:
            seen = self._knowledge.records[ANY_TENSOR].seen
            alike = seen.where(*same) & seen.passed
            return bool(alike) and all(alike & seen.where(Condition(t, ">=", traits[t])) for t in sizes)

    def place_at_fault(self, sketch: Sketch) -> tuple[Sketch, Place]:
        """For a pair, it also finds the no-ops that fail to separate the two. One may be cut from the model."""
        sketch, through = self._without_idle_nodes(sketch)
        places = [place for place in places_in(sketch.graph) if place.site != ANY_TENSOR]
        pairs = sorted((place for place in reversed(places) if place.site.after), key=_unlikelihood)
        if pairs and pairs[0].site.operator == NOTHING:
            return sketch, pairs[0]
        nodes = [place for place in places if place.site.is_node]
        if culprit := node_with_misread_default(sketch, self._bench, self._knowledge):
            return sketch, culprit
        if len(nodes) == 1 and not self._separated(sketch, pairs, _OFTEN_DROPPED)[0]:
            return sketch, nodes[0]
        swapped = node_with_constant_first(sketch, self._bench, self._knowledge) if len(nodes) > 1 else None
        if culprit := swapped or node_that_overruns(sketch, self._knowledge):
            return sketch, culprit
        read = [value for value in sketch.graph.outputs if value.producer and value.readers]
        overlooked = [Place(ANY_OUTPUT, tensor=value, cause=IS_READ) for value in read if self._overlooks_outputs()]
        inseparable: list[Place] = []
        for place in list({_ends(place): place for place in reversed(overlooked + pairs)}.values())[::-1]:
            is_cured, dropped = self._separation(sketch, place, through)
            if is_cured:
                return sketch, replace(place, through=dropped)
            inseparable += [replace(place, through=dropped)] * (not place.cause)
        return sketch, nodes[0] if len(nodes) == 1 or not pairs else min(inseparable, key=_unlikelihood)

    def _without_idle_nodes(self, sketch: Sketch) -> tuple[Sketch, tuple[str, ...]]:
        """Drops the no-ops that failed to separate two neighbours, and gives their operators."""
        through: list[str] = []
        for node in [node for node in sketch.graph if is_idle(node) and node.output.readers]:
            shorter = bypassed(sketch, node.output.name)
            if len(sketch.nodes) > 2 and shorter.is_valid and self._knowledge.has_failed(self._bench.verdict(shorter)):
                sketch, through = shorter, [*through, node.op]
        return sketch, tuple(dict.fromkeys(through))

    def unreadable_output(self, sketch: Sketch) -> Place | None:
        """One of a type that the backend computes with, but does not hand out."""
        for place in (place for place in places_in(sketch.graph) if place.site.operator == OUTPUT):
            if place.tensor and place.tensor.producer and place.tensor.known_dtype not in (None, np.float32):
                cast = helper.make_node("Cast", [name := place.tensor.name], ["as_floats"], to=TensorProto.FLOAT)
                outputs = tuple(cast.output[0] if each == name else each for each in sketch.outputs)
                hidden = replace(sketch, nodes=(*sketch.nodes, cast), outputs=outputs)
                if self._passes(hidden):
                    of_type = Condition("tensor.type", "==", place.tensor.dtype.name)
                    is_general = self._fails_from_any_node(hidden, place.tensor, of_type)
                    return replace(place, site=ANY_OUTPUT, cause=(of_type,)) if is_general else place
        return None

    def _fails_from_any_node(self, hidden: Sketch, output: Value, of_type: Condition) -> bool:
        """Whether no output of that type has passed, and those that plain nodes make fail too."""
        with self._knowledge.lock:
            seen = [record.seen for site, record in self._knowledge.records.items() if site.operator == OUTPUT]
            if any(each.where(of_type) & each.passed for each in seen):
                return False
        makers = (
            helper.make_node("Cast", hidden.nodes[-1].output, ["again"], to=onnx_type(output.dtype)),
            helper.make_node("Transpose", [output.name], ["again"]),
        )
        plain = (replace(hidden, nodes=(*hidden.nodes, node), outputs=(*hidden.outputs, "again")) for node in makers)
        return all(each.is_valid and self._knowledge.has_failed(self._bench.verdict(each)) for each in plain)

    def _overlooks_outputs(self) -> bool:
        """Whether so many pairs fail only when what lies between is an output, that any pair may."""
        found = (each for each in self._knowledge.explanations if each.example.site.operator != OUTPUT)
        covered = [self._knowledge.covered(each.example.site, each.when) for each in found]
        at_outputs = (some for some in covered if all(each.sample.traits.get("tensor.is-output") for each in some))
        pairs = {(each.site, each.sample.traits.get(SOURCE)) for some in at_outputs for each in some}
        return len(pairs) >= _ENOUGH_PAIRS

    def _separation(self, sketch: Sketch, place: Place, through: tuple[str, ...]) -> tuple[bool, tuple[str, ...]]:
        """Whether any node between the two helps, and the operators of those that do not."""
        while True:
            is_cured, added = self._separated(sketch, [place], through)
            if is_cured or set(added) <= set(through):
                return is_cured, through
            through = (*through, *added)

    def _separated(self, sketch: Sketch, pairs: Sequence[Place], through: tuple[str, ...]) -> tuple[bool, list[str]]:
        """Whether it is right once the engine has separated those pairs, and the operators with which it did."""
        ends = ((*_ends(pair), pair.cause or ()) for pair in pairs)
        findings = [Finding("", Effect.WRONG, (reader,), (source,), when, through) for reader, source, when in ends]
        limits = [limit for finding in findings for limit in finding.limits]
        # Without the other limits on pairs, which would keep the engine from trying each way to separate these.
        known = LearntTarget(
            self._knowledge.learnt.base, [each for each in self._knowledge.learnt.findings if not each.after]
        )
        target = replace(known.target.extended("", limits=limits), preferred_opsets=(None,))
        try:
            separated = fit(ModelFile(sketch.model), Request(target)).proto
        except RewriterError:
            separated = None
        if separated is None:
            return False, []
        old, new = (Counter(map(_form, nodes)) for nodes in (sketch.nodes, separated.graph.node))
        if old - new:  # That it is right with one of its nodes changed says nothing about the pair.
            return False, []
        is_cured = self._knowledge.has_failed(self._bench.verdict_on(separated, sketch.feeds)) is False
        return is_cured, [op for op, _ in new - old if op != "Constant"]


def _form(node: NodeProto) -> tuple[str, frozenset[bytes]]:
    return node.op_type, frozenset(attribute.SerializeToString() for attribute in node.attribute)


def _ends(pair: Place) -> tuple[str, str]:
    """The operators of the second node and of the first."""
    return pair.site.operator, source_of(pair.tensor) if pair.tensor and not pair.cause else pair.site.after


def _unlikelihood(place: Place) -> tuple[bool, bool, bool]:
    """That of being the pair at fault."""
    is_at_an_end = place.site.operator == OUTPUT or place.site.after in (INPUT, CONSTANT)
    is_special = bool(place.tensor and (place.tensor.is_shared or place.tensor.is_constant))
    return place.site.operator != NOTHING, is_at_an_end, not is_special


def _plain_readers(sketch: Sketch, name: str) -> Iterator[Sketch]:
    reader = helper.make_node("Identity", [name], ["plain_output"])
    whole = replace(sketch, nodes=(*sketch.nodes, reader), outputs=(*sketch.outputs, "plain_output"))
    if alone := whole.is_valid and whole.part([len(sketch.nodes)]):
        for op, (count, attributes) in _PLAIN_READERS.items():
            node = helper.make_node(op, [name] * count, reader.output, **attributes)
            if (plain := replace(alone, nodes=(node,))).is_valid:
                yield plain
