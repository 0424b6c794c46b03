"""Finds the conjunctions of traits that best tell the failures at one site from what came out right there.

They are those that make the outcomes likeliest, less a price for each condition. So a lucky pass does not
narrow a limit, and a condition that the failures merely happen to share does not get into one.
"""

from __future__ import annotations

import bisect
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from functools import cache, reduce
from heapq import nlargest
from itertools import accumulate
from operator import and_, or_
from typing import Any, NamedTuple, TypeAlias

from ...targets.conditions import AFTER, Condition
from ...targets.vocabulary import UNKNOWN, Traits
from .sites import SOURCE

Conjunction: TypeAlias = tuple[Condition, ...]

_BEAM = 5
_MAX_CONDITIONS = 4
_RARE = 0.25  # The prior weight of a pass within a limit, and of a failure outside it, beside 1 for the opposite.
_LUCK = 3.0  # The price of a pass within a limit, where the fault happened not to show.
_INTERMITTENCE = 3.0  # Or else, once, the price of a fault that shows only some of the time, as for some values.
_HARM, _IMPORTANT_HARM = 0.04, 1.5  # The price of refusing a node that works: any, and one that is known to matter.
_PER_LIMIT = 6.0
_CROWDING = 0.7  # By the square of their number: where many faults were found, many are still to be found.
_STRAY = 5.0  # The price of a failure that no limit has to cover, and none does.
_NEAR = 6  # How many thresholds are tried on each side of a value, and at the far end.
_OF_MANY_TEXTS = ("equation", "operator")
_OF_SIZES = ("shape", "elements", "operand-sizes", "lengths", "room")


class _Choice(NamedTuple):
    price: float
    rows: int
    conditions: Conjunction


class Observations:
    """Each has a row, and a set of rows is an integer with those bits set."""

    def __init__(self) -> None:
        self.failed = self.passed = self._count = 0
        self.important, self.harm = (
            0,
            _HARM,
        )  # The passes that matter most, and the price of covering each of the others.
        self._rows: defaultdict[str, defaultdict[Any, int]] = defaultdict(lambda: defaultdict(int))
        self._failures: dict[int, Traits] = {}

    def __len__(self) -> int:
        return self._count

    def add(self, traits: Traits, has_failed: bool, is_important: bool = False) -> int:
        row, self._count = 1 << self._count, self._count + 1
        for trait, value in traits.items():
            self._rows[trait][value] |= row
        self.failed, self.passed = self.failed | row * has_failed, self.passed | row * (not has_failed)
        self.important |= row * is_important
        if has_failed:
            self._failures[row] = traits
        return row

    @property
    def traits(self) -> list[str]:
        return list(self._rows)

    def values(self, trait: str, among: int) -> list[Any]:
        return [value for value, rows in self._rows.get(trait, {}).items() if rows & among]

    def where(self, *conditions: Condition) -> int:
        def rows(condition: Condition) -> int:
            found = self._rows.get(condition.trait, {}).items()
            return union(rows for value, rows in found if condition.holds_for(value))

        return reduce(and_, map(rows, conditions), self.failed | self.passed)

    def without(self, rows: int) -> Observations:
        rest = copy(self)
        rest.failed, rest.passed, rest.important = self.failed & ~rows, self.passed & ~rows, self.important & ~rows
        return rest

    def where_known(self, *conditions: Condition) -> int:
        return self.where(*conditions) & ~union(self._rows[each.trait].get(UNKNOWN, 0) for each in conditions)

    def harm_of(self, rows: int) -> float:
        """That of refusing the passes among them."""
        return self.harm * (rows & self.passed).bit_count() + _IMPORTANT_HARM * (rows & self.important).bit_count()

    def novelty(self, traits: Traits, among: int) -> float:
        """How much of it none of those rows has."""
        rows = self._rows
        return sum(
            math.exp(-price(t)) for t, value in traits.items() if t not in rows or not rows[t].get(value, 0) & among
        )

    def explain(self, needed: int, known: Sequence[Conjunction] = (), anew: bool = False) -> list[Conjunction]:
        """Conjunctions that cover the needed failures. It adds to the known ones, unless they are drawn `anew`."""
        search = _Search(self, needed & self.failed)
        best = search.completed(
            [
                _Choice(sum(map(self.price_of, each)), self._without_unknown(self.where(*each), *each), each)
                for each in known
            ]
        )
        if anew:
            best = search.improved(max(best, search.completed([]), key=search.merit))
        return [self._widened(choice.conditions) for choice in best]

    def _without_unknown(self, rows: int, *conditions: Condition) -> int:
        """A condition holds where its trait is unknown, but that explains no failure."""
        for each in conditions:
            rows &= ~(self.failed & self._rows[each.trait].get(UNKNOWN, 0))
        return rows

    def choices(self, row: int, thresholds: Callable[[str], _Thresholds]) -> list[_Choice]:
        """The single conditions that hold for a failure."""
        found = (self._choices(trait, own, thresholds) for trait, own in self._failures[row].items())
        return _cheapest(choice for some in found for choice in some)

    def thresholds(self, trait: str) -> _Thresholds:
        rows = self._rows[trait]
        numbers = sorted(value for value in rows if is_number(value))
        unknown = rows.get(UNKNOWN, 0)
        at_most = list(accumulate((rows[number] for number in numbers), or_, initial=unknown))[1:]
        at_least = list(accumulate((rows[number] for number in reversed(numbers)), or_, initial=unknown))[:0:-1]
        failing = [place for place, number in enumerate(numbers) if rows[number] & self.failed]
        return _Thresholds(numbers, at_most, at_least, failing)

    def _choices(self, trait: str, own: Any, thresholds: Callable[[str], _Thresholds]) -> Iterator[_Choice]:
        rows = self._rows[trait]
        if own is UNKNOWN or own != own or (len(rows) == 1 and not self.passed & ~rows[own]):  # The second is NaN.
            return

        def choice(relation: str, value: Any, covered: int) -> _Choice:
            condition = Condition(trait, relation, value)
            return _Choice(
                self.price_of(condition), self._without_unknown(covered | rows.get(UNKNOWN, 0), condition), (condition,)
            )

        is_ordered = is_number(own) and not rows.keys() <= {0, 1, UNKNOWN}
        others = (0, 1) if is_ordered else rows if isinstance(own, str) and not trait.endswith(_OF_MANY_TEXTS) else ()
        yield choice("==", own, rows[own])
        if trait == SOURCE and len(failing_sources := tuple(sorted(self.values(trait, self.failed)))) > 1:
            yield choice("in", failing_sources, union(rows[each] for each in failing_sources))
        for other in (other for other in others if other != own and other in rows and other is not UNKNOWN):
            yield choice("!=", other, union(rows.values()) & ~rows[other])
        if is_ordered:
            numbers, at_most, at_least, failing = thresholds(trait)
            middle = bisect.bisect(failing, numbers.index(own))
            for relation, covered, places in (
                (">=", at_least, failing[:middle]),
                ("<=", at_most, failing[middle - 1 :]),
            ):
                for place in places[:_NEAR] + places[_NEAR:][-_NEAR:]:
                    yield choice(relation, numbers[place], covered[place])

    def price_of(self, condition: Condition) -> float:
        trait, value, variety = condition.trait, condition.value, math.log(len(self._rows[condition.trait]))
        if trait == SOURCE:
            return 1.0 + 1.5 * (len(value) if condition.relation == "in" else 1 if condition.relation == "==" else 4)
        if condition.relation != "==":
            return price(trait) + (1.0 if condition.relation == "!=" else 0.3 * variety)
        is_plain = value in (0, 1) or (isinstance(value, str) and not trait.endswith("equation"))
        is_idle = trait.endswith(".written") and value  # It is nearly always what is written that counts.
        if trait.endswith(("masked", "is-image", "idle", "batch", "batched")) and not value:
            return price(trait) + 6
        return price(trait) + (2.0 * is_idle if is_plain else 1.5 + 2 * variety)

    def _widened(self, conditions: Conjunction) -> Conjunction:
        """What lies between the last failure and the first pass was not shown to work, so a limit takes it in."""
        widened = list(conditions)
        for place, condition in enumerate(conditions):
            spared = self.passed & self.where(*widened[:place], *widened[place + 1 :]) & ~self.where(condition)
            beyond = list(filter(is_number, self.values(condition.trait, spared)))
            if condition.relation in (">=", "<=") and beyond:
                step = 1 if condition.relation == ">=" else -1
                nearest = max(beyond) if step > 0 else min(beyond)
                is_whole = type(nearest) is int and type(condition.value) is int
                relation = condition.relation if is_whole else condition.relation[0]
                widened[place] = Condition(condition.trait, relation, nearest + step * is_whole)
        return tuple(widened)


class _Thresholds(NamedTuple):
    """The numbers that a trait came to, in order, with the rows on either side of each."""

    numbers: list[float]
    at_most: list[int]
    at_least: list[int]
    failing: list[int]  # The places of those that some failure has.


class _Search:
    """For a set of conjunctions, while nothing more is observed."""

    def __init__(self, seen: Observations, needed: int) -> None:
        self._failed, self._passed, self._needed = seen.failed, seen.passed, needed
        self._important, self._harm = seen.important, seen.harm
        thresholds = cache(seen.thresholds)
        self._singles = cache(lambda row: seen.choices(row, thresholds))

    def merit(self, choices: Sequence[_Choice]) -> float:
        total, rest = 0.0, self._failed | self._passed
        for choice in sorted(choices, key=self._impurity):
            total += self._within(choice.rows & rest) - _PER_LIMIT - choice.price
            rest &= ~choice.rows
        return total - _STRAY * (rest & self._failed).bit_count() - _CROWDING * len(choices) ** 2

    def completed(self, choices: Sequence[_Choice]) -> list[_Choice]:
        """With one more for each needed failure that they leave over, and without those that are then of no use."""
        found = list(choices)
        while left := self._needed & ~(covered := union(choice.rows for choice in found)):
            found.append(self._best_for(left & -left, (self._failed | self._passed) & ~covered, is_last=False))
        for choice in sorted(found, key=self._impurity, reverse=True):
            others = [other for other in found if other is not choice]
            if self._covers(others) and self.merit(others) >= self.merit(found):
                found = others
        return found

    def improved(self, choices: list[_Choice]) -> list[_Choice]:
        """Each is drawn anew, for what the others leave to it: as several, or as one."""
        for choice in sorted(choices, key=self._impurity, reverse=True):
            if choice in choices:
                others = [other for other in choices if other is not choice]
                rest, rivals = (self._failed | self._passed) & ~union(other.rows for other in others), [choices]
                if left := self._needed & rest:
                    rivals.append(self.completed([*others, self._best_for(left & -left, rest, is_last=True)]))
                choices = max(*rivals, self.completed(others), key=self.merit)
        while (fewer := max([choices, *self._merged(choices)], key=self.merit)) is not choices:
            choices = fewer
        return choices

    def _merged(self, choices: Sequence[_Choice]) -> Iterator[list[_Choice]]:
        """With one condition in the place of several limits."""
        seeds = {needed & -needed for choice in choices if (needed := choice.rows & self._needed)}
        for wide in _cheapest(single for seed in seeds for single in self._singles(seed)) if len(choices) > 1 else ():
            kept = [choice for choice in choices if choice.rows & self._needed & ~wide.rows]
            if len(kept) < len(choices) - 1:
                yield [wide, *kept]

    def _best_for(self, row: int, among: int, is_last: bool) -> _Choice:
        """The failures that it leaves over will get limits too, unless it `is_last`."""
        failed, passed = self._failed & among, self._passed & among
        failures, passes = failed.bit_count(), passed.bit_count()

        @cache
        def fit(inside: int, covered_passes: int, important: int) -> float:
            """Of a conjunction that covers so many failures, passes and important passes."""
            left = failures - inside
            outside = (
                -_PER_LIMIT * left if is_last else _evidence(passes - covered_passes, left) - _PER_LIMIT * bool(left)
            )
            return (
                self._evidence_within(inside, covered_passes, important) + outside
                if inside * passes >= covered_passes * failures
                else -math.inf
            )

        def merit(price: float, rows: int) -> float:
            return fit((rows & failed).bit_count(), (rows & passed).bit_count(), (rows & important).bit_count()) - price

        singles, important = (
            sorted(_cheapest(self._singles(row), among), key=lambda choice: choice.price),
            self._important & among,
        )
        beam = [best := _Choice(0.0, self._failed | self._passed, ())]
        most = merit(best.price, best.rows)
        for _ in range(_MAX_CONDITIONS):
            longer: dict[int, tuple[float, _Choice, _Choice]] = {}
            for a in beam:
                # No further condition does better than to spare all its passes.
                affordable, covered_passes, within = (
                    merit(a.price, a.rows & failed) - most,
                    a.rows & passed,
                    a.rows & among,
                )
                for b in singles[: bisect.bisect_left(singles, affordable, key=lambda choice: choice.price)]:
                    if (
                        covered_passes & ~b.rows
                        and a.price + b.price < longer.get(rows := within & b.rows, (math.inf,))[0]
                    ):
                        longer[rows] = a.price + b.price, a, b
            kept = map(longer.__getitem__, nlargest(_BEAM, longer, key=lambda rows: merit(longer[rows][0], rows)))
            beam = [_Choice(price, a.rows & b.rows, a.conditions + b.conditions) for price, a, b in kept]
            if beam and (found := merit(beam[0].price, beam[0].rows)) > most:
                best, most = beam[0], found
        return best

    def _within(self, rows: int) -> float:
        return self._evidence_within(*self._counts(rows), (rows & self._important).bit_count())

    def _evidence_within(self, failures: int, passes: int, important: int) -> float:
        as_intermittent = _evidence(failures, passes) - _INTERMITTENCE - self._harm * passes
        return max(-_LUCK * passes, as_intermittent) - _IMPORTANT_HARM * important

    def _covers(self, choices: Iterable[_Choice]) -> bool:
        return not self._needed & ~union(choice.rows for choice in choices)

    def _counts(self, rows: int) -> tuple[int, int]:
        return (rows & self._failed).bit_count(), (rows & self._passed).bit_count()

    def _impurity(self, choice: _Choice) -> float:
        failures, passes = self._counts(choice.rows)
        return (passes + 1) / (failures + passes + 2)


def union(sets: Iterable[int]) -> int:
    return reduce(or_, sets, 0)


def is_number(value: Any) -> bool:
    return type(value) in (int, float) and value == value


def _cheapest(choices: Iterable[_Choice], among: int = -1) -> list[_Choice]:
    """One for each set of those rows."""
    return list({choice.rows & among: choice for choice in sorted(choices, key=lambda choice: -choice.price)}.values())


@cache
def _evidence(usual: int, rare: int) -> float:
    """The log probability of so many outcomes of each kind, whatever the rate of the rare ones."""
    odds = math.lgamma(usual + 1) + math.lgamma(rare + _RARE) - math.lgamma(usual + rare + 1 + _RARE)
    return odds + math.log(_RARE)


def is_of_size(trait: str) -> bool:
    path = trait.removeprefix(AFTER)
    return any(part.partition("[")[0] in _OF_SIZES for part in path.split(".")[path.startswith("shape") :])


@cache
def price(trait: str) -> float:
    """In units of log probability. Faults hang on attributes and types more often than on one size or entry."""
    path = trait.removeprefix(AFTER)
    if path == "tensor.is-image":
        return 2.5
    if path.endswith(".batched") or path in (
        "lossless",
        "unsigned",
    ):  # These mostly tell only that a node stood in a network.
        return 8
    if path == "opset":  # An operator mostly changes only with its own version.
        return 9
    if path != trait:
        return price(path) + 2
    is_entry = "[" in path and not path.endswith(("shape[1]", "shape[-1]"))
    return (
        3.5
        + 0.6 * path.count(".")
        + 2 * ("[" in path)
        + is_entry
        + 2 * is_of_size(path)
        + 2 * path.endswith("alignment")
    )
