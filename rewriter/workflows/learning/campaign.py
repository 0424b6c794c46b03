"""Spends the probe's time: which model to draw next, and which limit to challenge."""

from __future__ import annotations

import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Container, Sequence, Sized
from contextlib import suppress
from functools import partial
from random import Random
from threading import Lock

import numpy as np

from ...drawing.blocks import block_network
from ...drawing.fusable import fusable_network
from ...drawing.models import (
    TYPES,
    drawable_operators,
    exotic_network,
    free_network,
    network,
    network_around,
    network_of,
    plain_network,
    single,
)
from ...drawing.net import Case
from ...drawing.registry import EVERYDAY, GENERATORS
from ...support.errors import UsageError
from ...targets.findings import ANY, Finding
from ...targets.target import Effect, Target
from .bench import OutOfTime
from .examining import Examiner
from .false_alarms import FalseAlarms
from .fitting import Draw, drawn_and_fitted
from .knowledge import Explanation, Knowledge, Priority
from .sampling import Sample, drawn_alone, fresh_samples, some_opset
from .sites import IS_IMAGE, Site
from .sketch import MALFORMED, Sketch
from .study import Learner
from .variations import grown, with_siblings
from .witnesses import built_in_findings, read_witness
from .workers import LOGGER

# Of the time. The first goes to trying each operator once, if that takes so long, and the last to fresh networks alone.
_FIRST_SHARE, _LAST_SHARE = 0.2, 0.05
_URGENCY, _MEMORY = 20, 30  # While networks like real ones fail, they get more time. That goes by so many of the last.
_MAX_SIBLINGS = 8
_HIDE_AN_EXPONENTIAL = ("LogSoftmax", "Mish", "ReduceLogSumExp", "Softplus")  # Computed naively, they overflow.
_SUSPECTS = 3  # In one network.
_MAX_SAMPLES, _MAX_COVERED_SAMPLES, _MAX_REFUSED_SAMPLES = 48, 12, 1
_OTHER_NETWORKS = {fusable_network: 3, plain_network: 2, free_network: 2, exotic_network: 1}

_Activity = Callable[[Random], object]


def _sweep_order(base: Target, op: str) -> tuple[bool, bool]:
    """On a slow backend there is no time for every operator. Those that nothing is known of go first, the rare last."""
    return op in base.known_operators, not any(generator in EVERYDAY for generator in GENERATORS[op])


def _known_faults(operators: Sequence[str]) -> list[Finding]:
    """What one importer overlooks, another is likely to. Many such forms are too rare to be drawn in time."""
    found = (each for findings in built_in_findings().values() for each in findings if each.witness)
    drawn = (each for each in found if {*operators} & {*each.operators})
    conditional = (each for each in drawn if each.when or each.either or each.inputs)
    return sorted(conditional, key=lambda each: bool(each.after))


class Campaign:
    """Each of several threads calls `work`."""

    def __init__(self, examiner: Examiner, operators: Sequence[str], seconds: float, streak: int | None) -> None:
        self.networks = self.declined = self.streak = 0
        self._examiner, self._bench, self._faults = examiner, examiner.bench, examiner.faults
        self._seconds, self._wanted_streak, self._start = seconds, streak, time.monotonic()
        self._operators, self._false_alarms = list(operators) or drawable_operators(), FalseAlarms(examiner)
        self._sweep = deque(sorted(self._operators, key=partial(_sweep_order, self._faults.base)))
        self._realistic_failures = 0.0  # Their share among the last networks like real ones.
        self._siblings: deque[Sketch] = deque()  # Like a fault that is known, but of another operator.
        self._known_faults = deque(() if streak else _known_faults(self._operators))
        self._frequencies, self._sampled = Counter[str](), Counter[Site]()  # Operators in networks, and sites alone.
        self._challenged: set[Site] = set()  # Those that some thread is at.
        self._lock, self._spent = Lock(), defaultdict[_Activity, float](float)
        self._running: list[tuple[_Activity, float]] = []  # With when each began.
        self._draw_network: Draw = partial(network_of, operators=[*operators, "Relu"]) if operators else network
        # Of the time, at the start and at the end. A fault of one node costs far less to find alone than in a network.
        self._shares: dict[_Activity, tuple[float, float]] = {
            self._challenge: (18, 14),
            self._try_network: (5, 85),
            self._try_samples: (45, 0),
            partial(self._try_samples, after=ANY): (4, 16),
            self._try_single: (2, 2),
            self._try_large: (3, 3),
            self._try_sibling: (2, 2),
            self._try_operator: (60, 60),
            self._try_known_fault: (15, 15),
        }
        if not operators:
            self._shares[self._try_realistic] = (14, 14)
            self._shares |= {partial(self._try_drawn, draw): (n, n) for draw, n in _OTHER_NETWORKS.items()}
            self._shares[self._try_suspects] = (0.1, 14)

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._start

    def work(self, random: Random) -> None:
        with suppress(OutOfTime):
            while not (self._wanted_streak and self.streak >= self._wanted_streak and not self._doubts()):
                self._bench.require_time()
                with self._lock:
                    self._running.append((activity := self._next_activity(), start := time.monotonic()))
                try:
                    activity(random)
                except UsageError:
                    raise
                except MALFORMED:  # One odd model must not cost the whole probe.
                    LOGGER.debug("A model was passed over.", exc_info=True)
                with self._lock:
                    self._spent[activity] += time.monotonic() - start
                    self._running.remove((activity, start))

    def _next_activity(self) -> _Activity:
        """The one that is furthest behind its share of the time."""
        if self._sweep and self.elapsed < _FIRST_SHARE * self._seconds:
            return self._try_operator
        if self.elapsed > (1 - _LAST_SHARE) * self._seconds:
            return self._try_network
        doubts = self._doubts()
        if self._wanted_streak:
            return self._challenge if doubts else self._try_network
        waiting: dict[_Activity, Sized] = {
            self._challenge: doubts,
            self._try_sibling: self._siblings,
            self._try_operator: self._sweep,
            self._try_known_fault: self._known_faults,
        }
        return min((activity for activity in self._shares if waiting.get(activity, True)), key=self._time_ahead)

    def _time_ahead(self, activity: _Activity) -> float:
        first, last = self._shares[activity]
        running = sum(time.monotonic() - start for each, start in self._running if each == activity)
        share = first + (last - first) * self.elapsed / self._seconds / 2
        urgency = 1 + _URGENCY * self._realistic_failures * (activity == self._try_realistic)
        return (self._spent[activity] + running) / (share * urgency)

    def _weight(self, site: Site) -> float:
        """How often networks hold it, roughly."""
        counts = [self._frequencies[op] for op in site if op in GENERATORS] or [self._frequencies.total() // 10]
        return (min(counts) + 1 + self._frequencies.total() / 3000) / (1 if site.is_node else 3)

    def _doubts(self) -> list[tuple[Knowledge, Explanation]]:
        found = (
            (knowledge, each) for knowledge in (self._faults, self._examiner.cpu) for each in knowledge.explanations
        )
        return [pair for pair in found if pair[1].is_doubtful and pair[1].example.site not in self._challenged]

    def _challenge(self, random: Random) -> None:
        def urgency(knowledge: Knowledge, found: Explanation) -> float:
            effort = sum(each.example.rounds for each in knowledge.records[found.example.site].explanations) / 3
            return self._weight(found.example.site) / (1 + knowledge.is_of_cpu + found.example.rounds + effort) ** 3

        with self._lock:
            if not (doubts := self._doubts()):
                return
            knowledge, found = max(doubts, key=lambda doubt: urgency(*doubt))
            self._challenged.add(found.example.site)
        try:
            Learner(self._bench, knowledge, random).challenge(found)
        finally:
            self._challenged.discard(found.example.site)
        if (now := knowledge.explanation_of(found.example)) and not now.is_doubtful:
            self._follow_up(knowledge, now, random)

    def _follow_up(self, knowledge: Knowledge, found: Explanation, random: Random) -> None:
        LOGGER.info("Learnt: %s", found.finding.sentence)
        if knowledge is self._faults and found.example.site.is_node and found.finding.when:
            siblings = with_siblings(found.example.sketch, found.example.sample.names[0])
            drawn = [each for each in siblings if all(node.op_type in self._operators for node in each.nodes)]
            self._siblings.extendleft(random.sample(drawn, min(len(drawn), _MAX_SIBLINGS)))

    def _single(self, op: str, random: Random, types: Sequence[np.typing.DTypeLike]) -> Case | None:
        draws = (
            single(random, random.choice(GENERATORS[op]), types, opset=some_opset(op, self._faults.base, random))
            for _ in range(20)
        )
        return next(filter(None, draws), None)

    def _try_operator(self, random: Random) -> None:
        with self._lock:
            op = self._sweep.popleft() if self._sweep else None
        if op and (case := self._single(op, random, (np.float32,))):
            self._examiner.examine(case.model, case.feeds, random)
            if op in _HIDE_AN_EXPONENTIAL and len(case.feeds[0]) == 1:
                loud = [{name: x * 100 for name, x in feed.items()} for feed in case.feeds]
                self._examiner.examine(case.model, loud, random)

    def _try_single(self, random: Random) -> None:
        if case := self._single(random.choice(self._operators), random, TYPES):
            self._examiner.examine(case.model, case.feeds, random)

    def _risk(self, site: Site, alike: Container[str]) -> float:
        """How many faults may still be unknown there, roughly. Those `alike` share a limit with another operator."""
        faults, node = self._faults, Site(site.operator)
        if any(not (each.when or each.finding.unless) for each in faults.explanations_at(node)):
            return 0.03 * site.is_node
        limits = len(faults.explanations_at(site)) + (site.operator in alike)
        return (1 if site.is_node else 0.4) + 2 * limits + 3 * faults.records[site].recent_surprises

    def _try_samples(self, random: Random, after: str = "") -> None:
        """Of the site at which a fault that is still unknown would cost most networks."""
        faults, sites = self._faults, [Site(op, after) for op in self._operators]
        alike = {
            op for each in faults.explanations if each.finding.after and after for op in each.finding.operators[1:]
        }
        with self._lock, faults.lock:
            site = max(
                sites, key=lambda each: self._weight(each) * self._risk(each, alike) / (self._sampled[each] + 4) ** 2
            )
            self._sampled[site] += (count := min(_MAX_SAMPLES, self._sampled[site] + 6))
        drawn = self._bench.workers.run(
            partial(fresh_samples, site=site, count=count), faults.learnt_without(site), random
        )
        groups: dict[Effect | None, list[Sample]] = defaultdict(list)  # By what the limits expect of them.
        for sample in drawn or ():
            effects = {each.finding.effect for each in faults.explanations_at(site) if each.covers(sample.traits)}
            groups[min(effects, key=lambda effect: effect is not Effect.REFUSED, default=None)].append(sample)
        learner = Learner(self._bench, faults, random)
        loading = groups[None] + groups[Effect.WRONG][:_MAX_COVERED_SAMPLES]
        refused = groups[Effect.REFUSED][:_MAX_REFUSED_SAMPLES]
        if faults.explanations_at(site):
            has_failed = learner.run(loading, apart=False, are_targeted=False) + learner.run(refused, apart=True)
            faults.explain(site, anew=bool(has_failed or refused or groups[Effect.WRONG]))
        else:  # The place of a first fault is still to be found.
            for sample, _ in sorted(learner.sampled(loading, apart=False), key=lambda each: each[0].sketch.complexity):
                if not faults.covers(site, sample.traits):
                    self._examiner.examine(sample.sketch.model, sample.sketch.feeds, random)

    def _try_large(self, random: Random) -> None:
        """Mostly the operators that networks hold most."""
        (op,) = random.choices(self._operators, [self._weight(Site(op)) for op in self._operators])
        small = drawn_alone(op, some_opset(op, self._faults.base, random), random)
        if small and (large := grown(small, random)):
            self._examiner.examine(large.model, large.feeds, random)

    def _try_network(self, random: Random) -> None:
        self._try_drawn(self._draw_network, random)

    def _try_realistic(self, random: Random) -> None:
        self._try_drawn(block_network, random)

    def _try_suspects(self, random: Random) -> None:
        """An operator that fails beside one neighbour is likely to beside others."""
        pairs = [each.finding for each in self._faults.explanations if each.finding.after]
        suspects = [op for each in pairs for op in (each.operators[0], each.after[0]) if op in GENERATORS]
        suspects += ["Conv", *("Conv" for each in pairs if IS_IMAGE in each.when)]
        self._try_drawn(partial(network_around, operators=random.choices(suspects, k=_SUSPECTS)), random)

    def _try_drawn(self, draw: Draw, random: Random) -> None:
        if not (fitting := self._bench.workers.run(partial(drawn_and_fitted, draw=draw), self._faults.learnt, random)):
            return
        case, counts, is_realistic = fitting.case, draw is self._draw_network, draw is block_network
        with self._lock:
            self._frequencies.update(node.op_type for node in case.model.graph.node)
            self._frequencies.update({node.op_type for node in fitting.trial.model.graph.node} if fitting.trial else ())
            self.declined += bool(fitting.blockers and counts)
        if fitting.blockers and (counts or is_realistic):
            self._false_alarms.retry_blockers(Sketch.of(case.model, case.feeds), fitting.blockers, random)
        elif is_realistic and fitting.has_changed:
            self._false_alarms.retry_objections(Sketch.of(case.model, case.feeds), random)
        verdict = self._examiner.pursue(fitting, Priority.IMPORTANT if is_realistic else Priority.PLAIN, random)
        if verdict and is_realistic:
            self._realistic_failures += ((not verdict.is_right) - self._realistic_failures) / _MEMORY
        if verdict and counts:
            with self._lock:
                self.networks, self.streak = self.networks + 1, (self.streak + 1) * verdict.is_right

    def _try_known_fault(self, random: Random) -> None:
        with suppress(IndexError):
            model, feeds = read_witness(self._known_faults.popleft())
            self._examiner.examine(model, feeds[:2], random)

    def _try_sibling(self, random: Random) -> None:
        with suppress(IndexError):
            sketch = self._siblings.pop()
            if sketch.fits(self._faults.target):
                self._examiner.examine(sketch.model, sketch.feeds, random)
