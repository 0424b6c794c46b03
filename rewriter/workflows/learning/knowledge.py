"""All that the backend was seen to do, and the limits that follow from it."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Flag, auto
from itertools import count, islice
from threading import RLock

import onnx

from ...engine.checking import find_blockers
from ...ir.graph import Graph
from ...protos.files import ModelFile
from ...targets.conditions import Condition
from ...targets.findings import ANY, Finding
from ...targets.target import Effect, Target
from ...targets.vocabulary import UNKNOWN, Traits
from .bench import Verdict
from .induction import Conjunction, Observations, union
from .pairs import as_pair, with_sources
from .sampling import Sample
from .sites import ANY_OUTPUT, ANY_TENSOR, IS_READ, Describer, Place, Site, places_in
from .sketch import Sketch
from .widening import exceptions, is_intermittent, widened
from .workers import LearntTarget

_MAX_ROUNDS = 6
_FEW_LIMITS, _MOST_DROPPED = 3, 3
_MAX_SURPRISES = 6  # At a site whose limits are still trusted.
# Passes from whole networks. Further ones would only cost time.
_ENOUGH_OF_A_NODE, _ENOUGH_OF_A_PAIR, _ENOUGH_OF_A_SUSPECT = 200, 8, 40
_REMEMBERED_PAIRS = 6000


class Priority(Flag):
    """How much it counts that a model came out right."""

    PLAIN = 0
    TARGETED = auto()  # It was run for the sake of its nodes, which are then kept however many like them are known.
    IMPORTANT = auto()  # Its nodes are such as real models have, or as a declined one needs. Limits have to spare them.
    HIGHEST = TARGETED | IMPORTANT


@dataclass(eq=False)
class Failure:
    sample: Sample
    verdict: Verdict
    row: int
    is_needed: bool = True  # Whether a limit has to cover it. Else the models that ran beside it may have spoilt it.
    cause: Conjunction | None = None  # Where it is known without a search.
    through: tuple[str, ...] = ()
    rounds: int = 0  # In which its limit was challenged.
    survived: list[frozenset[str]] = field(
        default_factory=list
    )  # The traits of its limit, in each that it came through.
    alike: list[tuple[Site, Traits]] = field(default_factory=list)  # For a pair: other operators that fail there too.

    @property
    def site(self) -> Site:
        return self.sample.site

    @property
    def sketch(self) -> Sketch:
        return self.sample.sketch


@dataclass(frozen=True)
class Explanation:
    example: Failure  # The one that stands for all that the limit covers.
    when: Conjunction
    finding: Finding  # Without a witness.

    @property
    def traits(self) -> frozenset[str]:
        return frozenset(each.trait for each in self.when)

    @property
    def is_doubtful(self) -> bool:
        stands = self.example.survived.count(self.traits) > bool(self.traits)
        return not stands and self.example.rounds < _MAX_ROUNDS and self.example.cause is None

    def covers(self, traits: Traits) -> bool:
        def holds(condition: Condition, if_unknown: bool) -> bool:
            return if_unknown if (value := traits.get(condition.trait)) is UNKNOWN else condition.holds_for(value)

        is_spared = any(all(holds(each, False) for each in case) for case in self.finding.unless)
        return not is_spared and all(holds(each, True) for each in self.when)


@dataclass
class Record:
    """Of one site."""

    seen: Observations = field(default_factory=Observations)
    failures: list[Failure] = field(default_factory=list)
    likeliest: list[Conjunction] = field(default_factory=list)
    explanations: list[Explanation] = field(default_factory=list)
    surprises: list[int] = field(default_factory=list)  # How much had been seen at each unexpected failure.
    sources: Counter[str] = field(default_factory=Counter)  # For a pair: the passes behind each operator.
    pairs: set[Site] = field(default_factory=set)  # For a node: where a failing pair had one like it in its model.

    @property
    def recent_surprises(self) -> int:
        return sum(3 * count > len(self.seen) for count in self.surprises)


class Knowledge:
    """Of faults, or else of what is left to the CPU. Threads may share it."""

    def __init__(self, base: Target, is_of_cpu: bool = False) -> None:
        self.base, self.is_of_cpu, self.lock = base, is_of_cpu, RLock()
        self.records: defaultdict[Site, Record] = defaultdict(Record)
        self.explanations: Sequence[Explanation] = ()  # Replaced whole, so that reading it needs no lock.
        self.passes = Counter[str]()  # Of each operator, in whole models.
        self._tensors: set[object] = set()
        self._passed_over: deque[tuple[Place, bool]] = deque(
            maxlen=_REMEMBERED_PAIRS
        )  # With whether each is important.
        self._learnt: LearntTarget | None = None
        self._taken = {limit.name for limit in base.limits}

    def rebase(self, base: Target) -> None:
        with self.lock:
            self.base, self._learnt = base, None

    def fits(self, model: onnx.ModelProto) -> bool:
        return not any(find_blockers(ModelFile(model), self.target))

    def covers(self, site: Site, traits: Traits) -> bool:
        return any(each.covers(traits) for each in self.explanations_at(site))

    def explanations_at(self, site: Site) -> Sequence[Explanation]:
        return record.explanations if (record := self.records.get(site)) else ()

    def has_failed(self, verdict: Verdict | None) -> bool | None:
        """None if it says nothing either way."""
        if verdict is None or (self.is_of_cpu and not verdict.is_right):
            return None
        return verdict.effect is Effect.CPU if self.is_of_cpu else not verdict.is_right

    def note_pass(self, graph: Graph, priority: Priority = Priority.TARGETED) -> None:
        describe = Describer()
        with self.lock:
            self.passes.update(node.op for node in graph if node.op != "Constant")
        for place in places_in(graph):
            with self.lock:
                is_wanted = self._is_wanted(place, Priority.TARGETED in priority)
            if is_wanted:
                self.note_pass_at(place.site, describe(place), is_important=Priority.IMPORTANT in priority)
            elif place.site.after == ANY:
                self._passed_over.append((place, Priority.IMPORTANT in priority))

    def _recall_passes(self, site: Site) -> None:
        """A limit on an inseparable pair gets models declined, so it must be weighed against every pass."""
        describe = Describer()
        for _ in range(len(self._passed_over)):
            place, is_important = entry = self._passed_over.popleft()
            if place.site == site:
                self.note_pass_at(site, describe(place), is_important)
            else:
                self._passed_over.append(entry)

    def note_pass_at(self, site: Site, traits: Traits, is_important: bool = False) -> None:
        with self.lock:
            self.records[site].seen.add(traits, has_failed=False, is_important=is_important)

    def _is_wanted(self, place: Place, is_targeted: bool) -> bool:
        if place.site == ANY_TENSOR and place.tensor:
            kind = place.tensor.known_dtype, tuple(isinstance(s, int) and s for s in place.tensor.known_shape or ())
            is_new = kind not in self._tensors
            self._tensors.add(kind)
            return is_new
        record = self.records[place.site]
        if place.site.is_node:
            return is_targeted or len(record.seen) < _ENOUGH_OF_A_NODE
        source = place.tensor.producer.op if place.tensor and place.tensor.producer else ""
        enough = _ENOUGH_OF_A_SUSPECT if record.failures or place.site.after != ANY else _ENOUGH_OF_A_PAIR
        record.sources[source] += (
            is_wanted := record.sources[source] < enough or bool(is_targeted and record.failures)
        )
        return is_wanted

    def note_failure(self, sketch: Sketch, place: Place, verdict: Verdict) -> Failure:
        failure = self.note_failure_of(Sample.at(sketch, place), verdict)
        failure.cause, failure.through = place.cause, place.through
        if len(place.through) > _MOST_DROPPED:
            with self.lock:
                self._recall_passes(place.site)
        return failure

    def note_failure_of(self, sample: Sample, verdict: Verdict, was_targeted: bool = False) -> Failure:
        with self.lock:
            record = self.records[sample.site]
            was_expected = self.covers(sample.site, sample.traits)
            record.surprises += [len(record.seen)] * (not (was_targeted or was_expected))
            failure = Failure(replace(sample, trial=None), verdict, record.seen.add(sample.traits, has_failed=True))
            failure.is_needed = verdict.was_alone or was_expected
            # Unless it is found out, what did not separate the site's last pair is taken not to separate this one.
            failure.through = record.failures[-1].through if record.failures else ()
            record.failures.append(failure)
            for site, _ in sample.nodes:
                self.records[site].pairs.add(sample.site)
            return failure

    def _own_failures(self, site: Site) -> int:
        """The rows of its failures, without those of pairs in which one of the nodes has since been found to fail."""
        failures = self.records[site].failures
        return sum(each.row for each in failures if not any(self.covers(*node) for node in each.sample.nodes))

    def explain(self, site: Site, anew: bool = False) -> None:
        """Adds limits until they cover the site's failures. With `anew`, each is found again from all that is known."""
        with self.lock:
            record = self.records[site]
            record.seen.failed = self._own_failures(site)
            needed = [each for each in record.failures if each.is_needed and each.row & record.seen.failed]
            caused = union(record.seen.where(*each.cause) for each in needed if each.cause is not None)
            record.likeliest = record.seen.without(caused).explain(sum(x.row for x in needed), record.likeliest, anew)
            old, record.explanations = record.explanations, list(self._explanations(site, needed))
            others = (each for each in self.explanations if each.example.site != site)
            self.explanations = sorted([*others, *record.explanations], key=lambda each: each.example.site)
            self._learnt = None
            has_changed = [each.finding for each in old] != [each.finding for each in record.explanations]
            for pair in sorted(record.pairs) if has_changed else ():
                if self._own_failures(pair) != self.records[pair].seen.failed:
                    self.explain(pair, anew=True)

    def _conjunctions(self, site: Site, needed: Sequence[Failure]) -> list[Conjunction]:
        """From the likeliest ones, those that it is wise to go by."""
        record, seen = self.records[site], self.records[site].seen
        if site == ANY_TENSOR:  # One node that takes such a tensor shows that it is not the tensor's fault.
            return [when for when in record.likeliest if when and not seen.where(*when) & seen.passed]
        # Where limits are many, or have missed much, more are still to be found close to them.
        distrust = max(len(record.likeliest) - _FEW_LIMITS, 0) / 2 + min(len(record.surprises) // _MAX_SURPRISES, 2)
        found = [widened(seen, when, distrust) for when in record.likeliest]
        if site.after == ANY:
            inseparable = sum(each.row for each in needed if len(each.through) > _MOST_DROPPED)
            found = [with_sources(seen, when, inseparable) for when in found]
        found = list(dict.fromkeys([*(each.cause for each in needed if each.cause is not None), *found]))
        return [when for when in found if not any({*other} < {*when} for other in found)]

    def _explanations(self, site: Site, needed: Sequence[Failure]) -> Iterator[Explanation]:
        seen = self.records[site].seen
        covered = {when: seen.where(*when) for when in self._conjunctions(site, needed)}
        sure = union(rows for rows in covered.values() if not is_intermittent(seen, rows))
        for number, (when, rows) in enumerate(covered.items()):
            if inside := [each for each in needed if each.row & rows]:
                # One that no other limit covers, if there is any, and the same as before.
                example = min(
                    inside,
                    key=lambda x: (not x.verdict.was_alone, sum(bool(x.row & y) for y in covered.values()), -x.rounds),
                )
                example = next((each for each in inside if each.cause == when), example)
                unless = exceptions(seen, rows & ~sure) if rows & ~sure & seen.failed and example.cause is None else ()
                yield Explanation(example, when, self._finding(example, number, when, unless))

    def explanation_of(self, failure: Failure) -> Explanation | None:
        found = [each for each in self.explanations_at(failure.site) if each.covers(failure.sample.traits)]
        return max(found, key=lambda each: each.example is failure, default=None)

    def _names(self, operator: str, after: Sequence[str]) -> Iterator[str]:
        stem = "-after-".join(filter(None, (operator, *after[:1]))) or "tensor"
        return (name for number in count(1) if (name := f"{stem}-{number}") not in self._taken)

    def _finding(self, example: Failure, number: int, when: Conjunction, unless: tuple[Conjunction, ...]) -> Finding:
        site, seen, failures = example.site, self.records[example.site].seen, self.covered(example.site, when)
        effects = {failure.verdict.effect for failure in failures}
        siblings = (sibling for failure in failures for sibling in failure.alike)
        alike = [site for site, traits in siblings if all(each.holds_for(traits.get(each.trait)) for each in when)]
        operators, sources = (tuple(filter(None, dict.fromkeys(ops))) for ops in zip(site, *alike, strict=True))
        sources, conditions = (
            as_pair(seen, when, unless) if site.after == ANY and site != ANY_OUTPUT else (sources, when)
        )
        finding = Finding(
            next(islice(self._names(site.operator, sources), number, None)),
            next(effect for effect in (Effect.CPU, Effect.WRONG, Effect.REFUSED) if effect in effects),
            operators,
            sources,
            conditions,
            through=tuple(dict.fromkeys(op for failure in failures for op in failure.through)),
            unless=unless,
        )
        is_certain = not is_intermittent(seen, seen.where(*when)) and example.cause != IS_READ
        return replace(finding, reason=finding.in_words(is_certain))

    def covered(self, site: Site, when: Sequence[Condition]) -> list[Failure]:
        with self.lock:
            rows = self.records[site].seen.where(*when)
            return [failure for failure in self.records[site].failures if failure.row & rows]

    @property
    def learnt(self) -> LearntTarget:
        with self.lock:
            self._learnt = self._learnt or self.learnt_without(None)
            return self._learnt

    @property
    def target(self) -> Target:
        return self.learnt.target

    def learnt_without(self, site: Site | None) -> LearntTarget:
        """With each limit binding, also one that only sends a node to the CPU."""
        found = [each.finding for each in self.explanations if each.example.site != site]
        if not self.is_of_cpu:
            return LearntTarget(self.base, found)
        base = self.base.without_the_cpu or self.base
        return LearntTarget(base, [replace(finding, effect=Effect.REFUSED) for finding in found])
