"""Turns one failing model into a limit: shrinks it, finds the place at fault, and sees which of its traits count."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from heapq import nsmallest
from random import Random

from ...targets.conditions import Condition
from ...targets.findings import ANY, CONSTANT, INPUT, OUTPUT
from ...targets.target import Effect, Target
from .bench import Bench, Verdict
from .blaming import Blamer
from .culprits import blame_the_source
from .knowledge import Explanation, Failure, Knowledge, Priority
from .sampling import Sample, samples_of, variants, with_trials
from .shrinking import fewest_nodes, shortest_axes
from .sites import ANY_TENSOR, SOURCE, Describer, places_in
from .sketch import MALFORMED, Sketch
from .trials import Trial, trials
from .variations import plainer, respelt, shapes_of, usable, with_siblings
from .workers import LearntTarget

_MAX_TIMEOUTS = 8
_WITHIN, _WITHIN_APART, _BESIDE = 9, 4, 4  # How many are run: within the guess, and just outside each condition.
_MORE_HARM, _MOST_HARM = 2, 1.0
_MAX_STUDIED = 10
_LONG = 40  # No axis that is drawn at first is longer.
_MAX_CONFIRMED = 3
_MAX_PARENTS = 20
_MAX_TAKEN_APART = 80  # Nodes, of a model whose every node and pair is tried alone.


class Learner:
    """For one thread."""

    def __init__(self, bench: Bench, knowledge: Knowledge, random: Random) -> None:
        self._bench, self._knowledge, self._random = bench, knowledge, random
        self._blamer = Blamer(bench, knowledge)

    def shrunk(self, sketch: Sketch, verdict: Verdict) -> list[tuple[Sketch, Verdict]]:
        """Small parts of it that fail. Those that run into a known limit would only lead away from a new one."""
        knowledge, verdicts = self._knowledge, {sketch: verdict}

        def fails(part: Sketch) -> bool:
            failing = (
                self.tried([part], Priority.TARGETED if len(part.nodes) <= 2 else Priority.PLAIN)
                if part.fits(knowledge.target)
                else []
            )
            verdicts.update(failing)
            return bool(failing)

        if 2 < len(sketch.nodes) <= _MAX_TAKEN_APART and not knowledge.is_of_cpu:
            for cuts in ([[index] for index in range(len(sketch.nodes))], _pairs_in(sketch)):
                parts = [part for part in map(sketch.part, cuts) if part and part.fits(knowledge.target)]
                failing = self.tried(parts, Priority.PLAIN)
                verdicts |= {part: found for part, found in failing if found.was_alone}
                if alone := [part for part, found in failing if found.was_alone or fails(part)]:
                    return [(small := fewest_nodes(part, fails), verdicts[small]) for part in alone]
        return [(small := fewest_nodes(sketch, fails), verdicts[small])]

    def tried(self, sketches: Sequence[Sketch], priority: Priority = Priority.TARGETED) -> list[tuple[Sketch, Verdict]]:
        """Those that fail. The passes are noted."""
        failing, found = [], trials([(sketch.model, sketch.feeds) for sketch in sketches])
        for sketch, verdict in zip(sketches, self._verdicts(found, apart=False), strict=True):
            if verdict and (has_failed := self._knowledge.has_failed(verdict)):
                failing.append((sketch, verdict))
            elif verdict and has_failed is False:
                self._knowledge.note_pass(sketch.graph, priority)
        return failing

    def sampled(self, samples: Sequence[Sample], apart: bool) -> list[tuple[Sample, Verdict]]:
        """The same, for the one place that each is about."""
        failing = []
        for sample, verdict in zip(samples, self._verdicts([each.trial for each in samples], apart), strict=True):
            if verdict and (has_failed := self._knowledge.has_failed(verdict)):
                failing.append((sample, verdict))
            elif verdict and has_failed is False:
                self._knowledge.note_pass_at(sample.site, sample.traits)
        return failing

    def _verdicts(self, some: Sequence[Trial | None], apart: bool) -> list[Verdict | None]:
        return self._bench.verdicts(some, apart or self._knowledge.is_of_cpu)  # A whole model tells what is on the CPU.

    def learn_from(self, sketch: Sketch, verdict: Verdict) -> Failure | None:
        """A first limit, from a shrunk model. None if one has been found meanwhile that covers it."""
        knowledge = self._knowledge
        if not sketch.fits(knowledge.target):
            return None
        output = self._blamer.unreadable_output(sketch) if verdict.effect is Effect.REFUSED else None
        if not output and (found := self._blamer.tensor_at_fault(sketch)):
            knowledge.records[ANY_TENSOR].seen.harm = _MOST_HARM
            example = knowledge.note_failure(*found)
            knowledge.explain(example.site, anew=True)
            self.study(example)
            if not sketch.fits(knowledge.target):
                return example
        sketch, place = (sketch, output) if output else self._blamer.place_at_fault(sketch)
        example = knowledge.note_failure(sketch, place, verdict)
        knowledge.explain(example.site, anew=True)
        if example.cause and example.site.is_node:
            self._try_siblings(example, knowledge.target)
            knowledge.explain(example.site)
        if source := example.sample.traits.get(SOURCE):
            blame_the_source(source, knowledge)
        return example

    def study(self, failure: Failure) -> None:
        """Challenges its limit until that stands."""
        deadline = time.monotonic() + _MAX_TIMEOUTS * self._bench.timeout  # For a fault that makes the backend hang.
        for _ in range(_MAX_STUDIED):
            if (found := self._knowledge.explanation_of(failure)) and found.is_doubtful and time.monotonic() < deadline:
                self.challenge(found)

    def challenge(self, explanation: Explanation) -> None:
        """Runs the models that are likeliest to prove the limit wrong, and then finds the site's limits anew."""
        example, guess = explanation.example, explanation.when
        others, example.rounds = self._knowledge.learnt_without(example.site), example.rounds + 1
        try:
            if example.rounds == 1:
                self._simplify(example, others.target)
            elif not self._refutes(example, guess, self._candidates(example, guess, others)):
                example.survived.append(explanation.traits)
            if example.rounds == 2 and example.site.after:
                self._try_siblings(example, others.target)
        finally:
            self._knowledge.explain(example.site, anew=True)

    def review(self, name: str) -> list[Failure]:
        """Reopens a learnt limit that got a model declined, since it may be too wide. Gives its example."""
        examples = [each.example for each in self._knowledge.explanations if each.finding.name == name]
        for example in examples:
            with self._knowledge.lock:
                seen = self._knowledge.records[example.site].seen
                seen.harm, example.rounds, example.survived = (
                    min(seen.harm * _MORE_HARM, _MOST_HARM),
                    min(example.rounds, 2),
                    [],
                )
            self._knowledge.explain(example.site, anew=True)
        return examples

    def _simplify(self, example: Failure, others: Target) -> None:
        deadline = time.monotonic() + _MAX_TIMEOUTS * self._bench.timeout

        def failing(sketches: Iterable[Sketch | None], apart: bool) -> list[Sample]:
            samples = with_trials(samples_of(sketches, example.site, example.sample.names, others))
            return self.run(samples, apart) if time.monotonic() < deadline else []

        small = example.sketch
        if max(size for shape in shapes_of(small).values() for size in (0, *shape)) > _LONG:
            small = shortest_axes(small, lambda each: bool(failing([each], apart=True)), self._random)
        with suppress(*MALFORMED):  # The cheapest cure there is, and so always worth a run.
            failing([usable(respelt(small, small.opset))], apart=True)
        failing(plainer(small), apart=example.verdict.effect is not Effect.WRONG)

    def run(self, samples: Sequence[Sample], apart: bool, are_targeted: bool = True) -> list[Sample]:
        """Those that fail. One that no limit covers is run again alone, since another may have spoilt it."""
        failing, confirmed = [], 0
        for sample, verdict in self.sampled(samples, apart):
            is_known = verdict.was_alone or self._knowledge.covers(sample.site, sample.traits)
            if not is_known and (confirmed := confirmed + 1) <= _MAX_CONFIRMED:
                if not (again := self.sampled([sample], apart=True)):
                    continue
                verdict = again[0][1]
            if verdict.was_alone and sample.site.after == ANY and self._fails_in_one_node(sample):
                continue
            self._knowledge.note_failure_of(sample, verdict, are_targeted)
            failing.append(sample)
        return failing

    def _fails_in_one_node(self, pair: Sample) -> bool:
        """Whether a failure that no limit covers is that of the second node alone. If so, it is noted there."""
        knowledge, sketch = self._knowledge, pair.sketch
        if knowledge.covers(pair.site, pair.traits):
            return False
        alone = sketch.part([index for index, node in enumerate(sketch.nodes) if node.output[0] == pair.names[0]])
        failing = self.tried([alone]) if alone else []
        for each in failing:
            self.learn_from(*each)
        return bool(failing)

    def _refutes(self, example: Failure, guess: Sequence[Condition], candidates: Sequence[Sample]) -> bool:
        """Within the guess, those most unlike its failures. Beside it, the nearest, which isolate a condition.

        Tells whether any came out otherwise than the guess says.
        """
        groups: dict[tuple[Condition, ...], list[Sample]] = {}
        for candidate in candidates:
            missed = tuple(each for each in guess if not each.holds_for(candidate.traits.get(each.trait)))
            if not missed or (len(missed) == 1 and not self._knowledge.covers(example.site, candidate.traits)):
                groups.setdefault(missed, []).append(candidate)
        with self._knowledge.lock:
            seen = self._knowledge.records[example.site].seen
            rows = seen.where(*guess) & seen.failed
            for group in groups.values():
                group.sort(key=lambda each: seen.novelty(each.traits, rows) * self._random.uniform(1, 2))
        is_apart = example.verdict.effect is not Effect.WRONG  # One refusal would spoil a joint run.
        within = groups.pop((), [])[::-1][: _WITHIN_APART if is_apart else _WITHIN]
        beside = [each for group in groups.values() for each in group[:_BESIDE]]
        if not is_apart:
            return set(self.run(within + beside, apart=False)) != set(within)
        failed = len(self.run(within, apart=True))
        return bool(self.run(beside, apart=False)) or failed < len(within)

    def _try_siblings(self, example: Failure, others: Target) -> None:
        """A pair's fault is often that of every operator of a kind, and there are too many pairs to draw each."""
        site, (reader, tensor) = example.site, example.sample.names
        if site.after == ANY and (maker := example.sketch.values[tensor].producer):
            sources = with_siblings(example.sketch, maker.output.name)
            self.run(with_trials(samples_of(sources, site, example.sample.names, others)), apart=False)
        end = reader or (site.operator == OUTPUT and site.after not in (INPUT, CONSTANT) and tensor)
        siblings = [each for each in with_siblings(example.sketch, end) if each.fits(others)] if end else []
        for sketch, verdict in self.tried(siblings):
            alike = (
                each for each in places_in(sketch.graph) if each.site.is_node == site.is_node and each.site.operator
            )
            if not (place := next((each for each in alike if each.names == example.sample.names), None)):
                continue
            traits, own = Describer()(place), self._knowledge.explanation_of(example)
            if place.site.operator != site.operator and own and not own.covers(traits) and self.tried([sketch]):
                self._knowledge.note_failure(
                    sketch, replace(place, through=example.through), replace(verdict, was_alone=True)
                )
                self._knowledge.explain(place.site)
            else:
                example.alike.append((place.site, traits))

    def _candidates(self, example: Failure, guess: Sequence[Condition], others: LearntTarget) -> list[Sample]:
        """Variations of the smallest models that fail as the guess says."""
        alike = [
            each
            for each in self._knowledge.covered(example.site, guess)
            if each.verdict.effect is example.verdict.effect
        ]
        parents = [
            (each.sketch, each.sample.names) for each in nsmallest(_MAX_PARENTS, alike or [example], _complexity)
        ]
        return (
            self._bench.workers.run(partial(variants, site=example.site, parents=parents), others, self._random) or []
        )


def _complexity(failure: Failure) -> int:
    return failure.sketch.complexity


def _pairs_in(sketch: Sketch) -> list[list[int]]:
    makers = {name: index for index, node in enumerate(sketch.nodes) for name in node.output if name}
    pairs = ((makers[name], index) for index, node in enumerate(sketch.nodes) for name in node.input if name in makers)
    return list(map(list, dict.fromkeys(pairs)))
