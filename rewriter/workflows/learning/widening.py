"""Makes a limit safe where its fault shows only some of the time, so that the likeliest conditions are not the cause.

Such a condition marks where the fault shows most, and it goes on showing elsewhere. A false promise is far worse than
a needless rewrite. So the limit is widened, and the forms that real models have are cut out of it again.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from ...targets.conditions import AFTER, Condition
from ...targets.vocabulary import UNKNOWN
from .induction import Conjunction, Observations, is_number, is_of_size, price
from .sites import SOURCE

_MAX_SHARE_OF_PASSES = 0.1  # Within a limit that is taken to mark the cause.
_TRUSTED_PRICE = 2.5  # What a condition costs beyond this, it has to earn by the passes that it spares.
_LUCKY = 0.2  # The distrust of a limit within which some nodes came out right, but most did not.
_MAX_EXCEPTIONS, _MAX_CONDITIONS, _MAX_TRAIT_PRICE = 4, 5, 6.5
# In an exception: the important passes, and the failures that it would hold if it were like the rest of its limit.
_LEAST_IMPORTANT, _LEAST_SPARED = 2, 3


def is_intermittent(seen: Observations, rows: int) -> bool:
    return (rows & seen.passed).bit_count() > _MAX_SHARE_OF_PASSES * (rows & seen.failed).bit_count()


def widened(seen: Observations, when: Conjunction, distrust: float) -> Conjunction:
    """Without the conditions that spare too little. With no `distrust`, a limit with no pass inside keeps them all."""

    def gain(condition: Condition) -> float:
        spared = seen.where(*(other for other in when if other != condition)) & ~seen.where(condition)
        if condition.trait.startswith(AFTER):  # It may only stand in for the operator, which is named anyway.
            spared &= seen.where(Condition(SOURCE, "in", tuple(seen.values(SOURCE, rows & seen.failed))))
        return (seen.price_of(condition) - _TRUSTED_PRICE) * distrust - seen.harm_of(spared)

    rows = seen.where(*when)
    passes, failures = (rows & seen.passed).bit_count(), (rows & seen.failed).bit_count()
    distrust += 1 if passes > failures else _LUCKY if passes else 0
    while (worst := max((each for each in when if each.trait != SOURCE), key=gain, default=None)) and gain(worst) > 0:
        when = tuple(each for each in when if each != worst)
    return when


def exceptions(seen: Observations, rows: int) -> tuple[Conjunction, ...]:
    """Among those rows: regions without a failure, which hold passes of the kind that real models have."""
    found: list[Conjunction] = []
    important, rate = rows & seen.important, (rows & seen.failed).bit_count() / rows.bit_count()
    for _ in range(_MAX_EXCEPTIONS):
        if important.bit_count() >= _LEAST_IMPORTANT:
            conditions, inside = _clean_region(seen, rows, important)
            is_shown = (
                inside & important
            ).bit_count() >= _LEAST_IMPORTANT and inside.bit_count() * rate >= _LEAST_SPARED
            found += [conditions] * (is_shown and not inside & seen.failed)
            important &= ~inside
    return tuple(found)


def _clean_region(seen: Observations, rows: int, important: int) -> tuple[Conjunction, int]:
    """Each condition sheds as many failures and as few important passes as it can."""
    choices = {condition: seen.where_known(condition) for condition in _conditions_of(seen, important)}

    def purity(rows: int) -> float:
        kept = (rows & important).bit_count()
        return math.log((kept + 0.01) / (kept + (rows & seen.failed).bit_count() + 0.01))

    def gain(condition: Condition) -> float:
        kept = rows & choices[condition]
        return (kept & important).bit_count() * (purity(kept) - purity(rows)) / price(condition.trait)

    conditions: list[Condition] = []
    while rows & seen.failed and len(conditions) < _MAX_CONDITIONS:
        if not (best := max(choices, key=gain, default=None)) or gain(best) <= 0:
            break
        conditions.append(best)
        rows &= choices[best]
    return tuple(conditions), rows


def _conditions_of(seen: Observations, important: int) -> Iterator[Condition]:
    """None on sizes, which real models have far larger than any that were drawn."""
    for trait in (trait for trait in seen.traits if price(trait) <= _MAX_TRAIT_PRICE and not is_of_size(trait)):
        values = [value for value in seen.values(trait, important) if value is not UNKNOWN and value == value]
        if trait.endswith(("explicit", "written")):  # A node that is spared has to stay so when it is spelt out.
            values = [True] * (True in values)
        yield from (Condition(trait, "==", value) for value in values if trait != "growth")
        if len(numbers := sorted(filter(is_number, values))) > 1:
            yield from (Condition(trait, ">=", numbers[0]), Condition(trait, "<=", numbers[-1]))
        elif len(values) > 1 and all(isinstance(value, str) for value in values):
            yield Condition(trait, "in", tuple(sorted(values)))
