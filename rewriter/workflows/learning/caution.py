"""Makes a limit safe where its fault shows only some of the time, so that the likeliest conditions are not the cause.

Such a condition marks where the fault shows most, and it goes on showing elsewhere. A false promise is far worse than
a needless rewrite. So the limit is widened, and the forms that real models have are cut out of it again.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from ...targets.conditions import Condition
from ...targets.vocabulary import UNKNOWN, Traits
from .induction import Conjunction, Observations, is_number, is_of_size, price
from .sites import SOURCE

_MAX_SHARE_OF_PASSES = 0.1  # Within a limit that is taken to be exact.
_TRUSTED_PRICE = 2.5  # What a condition costs beyond this, it has to earn by the passes that it spares.
_MAX_EXCEPTIONS, _MAX_CONDITIONS, _DEAREST_TRAIT = 3, 5, 6.5
_RARE = 0.3
_LEAST_DEAR, _LEAST_PASSES = 2, 6  # In an exception.


def is_patchy(seen: Observations, rows: int) -> bool:
    return (rows & seen.passed).bit_count() > _MAX_SHARE_OF_PASSES * (rows & seen.failed).bit_count()


def widened(seen: Observations, when: Conjunction, is_trusted: bool) -> Conjunction:
    """Without the conditions that spare too little."""

    def gain(condition: Condition) -> float:
        spared = seen.where(*(other for other in when if other != condition)) & ~seen.where(condition)
        return seen.price_of(condition) - _TRUSTED_PRICE - seen.harm_of(spared)

    if is_trusted and not is_patchy(seen, seen.where(*when)):
        return when
    while (worst := max((each for each in when if each.trait != SOURCE), key=gain, default=None)) and gain(worst) > 0:
        when = tuple(each for each in when if each != worst)
    return when


def has_rare_form(seen: Observations, nodes: Sequence[Traits]) -> bool:
    """Whether those nodes all have something that few others do, and none like those of real models."""
    shared = (Condition(trait, "==", own) for trait, own in nodes[0].items() if all(x.get(trait) == own for x in nodes))
    regions = (seen.where(each) & seen.passed for each in shared if price(each.trait) <= _DEAREST_TRAIT)
    return any(not rows & seen.dear and rows.bit_count() <= _RARE * seen.passed.bit_count() for rows in regions)


def exceptions(seen: Observations, rows: int) -> tuple[Conjunction, ...]:
    """Among those rows: regions without a failure, which hold passes of the kind that real models have."""
    found: list[Conjunction] = []
    dear = rows & seen.dear
    while len(found) < _MAX_EXCEPTIONS and dear.bit_count() >= _LEAST_DEAR:
        conditions, inside = _clean_region(seen, rows, dear)
        if inside & seen.failed or (inside & dear).bit_count() < _LEAST_DEAR or inside.bit_count() < _LEAST_PASSES:
            break
        found.append(conditions)
        dear &= ~inside
    return tuple(found)


def _clean_region(seen: Observations, rows: int, dear: int) -> tuple[Conjunction, int]:
    """Each condition sheds as many failures and as few dear passes as it can."""
    choices = {condition: seen.where_known(condition) for condition in _conditions_of(seen, dear)}

    def purity(rows: int) -> float:
        kept = (rows & dear).bit_count()
        return math.log((kept + 0.01) / (kept + (rows & seen.failed).bit_count() + 0.01))

    def gain(condition: Condition) -> float:
        kept = rows & choices[condition]
        return (kept & dear).bit_count() * (purity(kept) - purity(rows)) / price(condition.trait)

    conditions: list[Condition] = []
    while rows & seen.failed and len(conditions) < _MAX_CONDITIONS:
        if not (best := max(choices, key=gain, default=None)) or gain(best) <= 0:
            break
        conditions.append(best)
        rows &= choices[best]
    return tuple(conditions), rows


def _conditions_of(seen: Observations, dear: int) -> Iterator[Condition]:
    """None on sizes, which real models have far larger than any that were drawn."""
    for trait in (trait for trait in seen.traits if price(trait) <= _DEAREST_TRAIT and not is_of_size(trait)):
        values = [value for value in seen.values(trait, dear) if value is not UNKNOWN and value == value]
        yield from (Condition(trait, "==", value) for value in values)
        if len(numbers := sorted(filter(is_number, values))) > 1:
            yield from (Condition(trait, ">=", numbers[0]), Condition(trait, "<=", numbers[-1]))
        elif len(values) > 1 and all(isinstance(value, str) for value in values):
            yield Condition(trait, "in", tuple(sorted(values)))
