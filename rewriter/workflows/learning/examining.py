"""One turn of the loop: rewrite a model for what is known, run it, and learn from a failure."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from random import Random

import onnx

from ...drawing.net import Case
from ...ir.model import read_graph
from ...running.feeds import Feed
from ...targets.findings import ANY
from ...targets.target import Effect, Target
from .bench import Bench, OutOfTime, Verdict
from .fitting import Fitting, fitted
from .knowledge import Knowledge, Priority
from .sites import Place, places_in
from .sketch import Sketch
from .study import Learner
from .workers import LearntTarget

_MAX_TURNS = 4  # With one model.


class Examiner:
    """Threads may share it."""

    def __init__(self, bench: Bench, base: Target) -> None:
        soft = tuple(limit for limit in base.limits if limit.effect is Effect.CPU)
        self.faults, self.cpu = Knowledge(base), Knowledge(Target(base.name, limits=soft), is_of_cpu=True)
        self.bench, self.unexplained = bench, 0
        self._backlog: deque[tuple[Knowledge, Sketch, Verdict]] = deque()  # Shrunk, and without a limit yet.

    def fitted(self, case: Case, random: Random, learnt: LearntTarget | None = None) -> Fitting:
        return self.bench.workers.run(partial(fitted, case=case), learnt or self.faults.learnt, random) or Fitting(case)

    def examine(self, model: onnx.ModelProto, feeds: Sequence[Feed], random: Random) -> None:
        """A model of one node, or few."""
        self.pursue(self.fitted(Case(model, list(feeds)), random), Priority.TARGETED, random)

    def pursue(self, fitting: Fitting, priority: Priority, random: Random) -> Verdict | None:
        """Gives the first verdict. After a failure it goes again, since a first limit is often too narrow to help."""
        verdicts: list[Verdict] = []
        while (trial := fitting.trial) and (verdict := self.bench.verdicts([trial])[0]):
            verdicts.append(verdict)
            self.learn(trial.model, trial.feeds, verdict, priority, random)
            if verdict.is_right or len(verdicts) == _MAX_TURNS or self.faults.fits(trial.model):
                break
            fitting = self.fitted(fitting.case, random)
        return next(iter(verdicts), None)

    def learn(
        self, model: onnx.ModelProto, feeds: Sequence[Feed], verdict: Verdict, priority: Priority, random: Random
    ) -> None:
        if verdict.is_right:
            self.faults.note_pass(graph := read_graph(model), priority)
            if verdict.effect is None and self.bench.tells_of_cpu:
                self.cpu.note_pass(graph, priority)
        knowledge = self.cpu if verdict.is_right else self.faults
        # Taking a network apart is slow, and faults matter more than where a node runs.
        can_wait = (
            verdict.is_right
            and priority is not Priority.TARGETED
            and any(x.is_doubtful for x in self.faults.explanations)
        )
        if verdict.effect is None or can_wait or not (sketch := Sketch.of(model, feeds)).is_valid:
            return
        if not sketch.fits(knowledge.target):
            return
        if not self.bench.confirms(sketch.model, feeds, verdict):
            self.unexplained += 1
            return
        self._backlog += [(knowledge, *each) for each in Learner(self.bench, knowledge, random).shrunk(sketch, verdict)]
        for entry in self._waiting():
            try:
                Learner(self.bench, entry[0], random).learn_from(*entry[1:])
            except OutOfTime:
                self._backlog.append(entry)
                raise

    def _waiting(self) -> Iterator[tuple[Knowledge, Sketch, Verdict]]:
        with suppress(IndexError):
            while True:
                yield self._backlog.popleft()

    def conclude(self) -> None:
        """No model that was seen to fail may be said to fit, also if there was no time to find its place."""
        for knowledge, sketch, verdict in self._waiting():
            if sketch.fits(knowledge.target):
                knowledge.explain(knowledge.note_failure(sketch, _likeliest_place(sketch), verdict).site)
        for knowledge in (self.faults, self.cpu):
            for site in sorted(site for site, record in knowledge.records.items() if record.failures):
                knowledge.explain(site)


def _likeliest_place(sketch: Sketch) -> Place:
    """Its last pair of nodes, or else its last node."""
    places = [place for place in places_in(sketch.graph) if place.node]
    pairs = [place for place in places if place.site.after == ANY]
    return (pairs or [place for place in places if place.site.is_node])[-1]
