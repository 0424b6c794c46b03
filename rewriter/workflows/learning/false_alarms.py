"""Runs the nodes that learnt limits refuse. One that works is a false alarm, and counts heavily against them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from random import Random

import onnx

from ...drawing.net import Case
from ...engine.checking import find_blockers
from ...ir.model import read_graph
from ...protos.files import ModelFile
from ...running.feeds import Feed
from ...support.reports import Blocker
from .examining import Examiner
from .knowledge import Priority
from .sites import Site, places_in
from .sketch import Sketch
from .study import Learner
from .workers import LearntTarget

_ALWAYS_RETRIED = 12  # Objections at one site. Beyond these, a falling share is retried.


class FalseAlarms:
    def __init__(self, examiner: Examiner) -> None:
        self._examiner, self._faults, self._retries = examiner, examiner.faults, Counter[Site]()

    def retry_objections(self, whole: Sketch, random: Random) -> None:
        """For a model like real ones, which `check` would object to."""
        blockers = list(find_blockers(ModelFile(whole.model), self._faults.target))
        for _, site, index in self._cases(whole, blockers):
            if index is not None and random.random() * self._retries[site] <= _ALWAYS_RETRIED:
                self._retries[site] += 1
                if part := whole.part([index]):
                    self._passes_anyway(part.model, part.feeds, site)

    def retry_blockers(self, whole: Sketch, blockers: Sequence[Blocker], random: Random) -> None:
        """For a model that was declined."""
        faults = self._faults
        for name, site, index in self._cases(whole, blockers):
            if part := None if index is None else whole.part([index]):
                if self._passes_anyway(part.model, part.feeds, site):
                    continue
                # The node does fail, but the limits that bar its lowering may be too wide.
                own = LearntTarget(faults.base, [each.finding for each in faults.explanations_at(site)])
                if lowered := self._examiner.fitted(Case(part.model, part.feeds), random, own).trial:
                    self._passes_anyway(lowered.model, lowered.feeds, None)
            elif spared := self._examiner.fitted(
                Case(whole.model, whole.feeds), random, faults.learnt_without(site)
            ).trial:
                self._passes_anyway(spared.model, spared.feeds, None)
            Learner(self._examiner.bench, faults, random).review(name)

    def _cases(self, whole: Sketch, blockers: Sequence[Blocker]) -> Iterator[tuple[str, Site, int | None]]:
        """Each learnt limit's name and site and, if it is on a node, the place of one that it refuses."""
        indices = {node.output[0]: index for index, node in enumerate(whole.nodes)}
        sites = {each.finding.name: each.example.site for each in self._faults.explanations}
        for name, origin in {each.limit: each.origin for each in blockers if each.limit in sites}.items():
            yield name, sites[name], indices.get(origin) if sites[name].is_node else None

    def _passes_anyway(self, model: onnx.ModelProto, feeds: Sequence[Feed], site: Site | None) -> bool:
        """Whether it is right, although there are limits on it."""
        faults, graph = self._faults, read_graph(model)
        if (verdict := self._examiner.bench.verdict_on(model, feeds)) and verdict.is_right:
            faults.note_pass(graph, Priority.HIGHEST)
            names = {blocker.limit for blocker in find_blockers(ModelFile(model), faults.target)}
            for too_wide in {each.example.site for each in faults.explanations if each.finding.name in names}:
                faults.explain(too_wide, anew=True)
        elif verdict and (place := next((each for each in places_in(graph) if each.site == site), None)):
            sketch = Sketch.of(model, feeds)
            if sketch.fits(faults.learnt_without(site).target):  # Or else it may have failed for another limit.
                faults.explain(faults.note_failure(sketch, place, verdict).site)
        return bool(verdict and verdict.is_right)
