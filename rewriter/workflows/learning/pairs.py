"""Decides behind which operators a limit on a pair holds."""

from __future__ import annotations

from itertools import chain

from ...targets.conditions import AFTER, Condition
from ...targets.findings import ANY
from ...targets.vocabulary import is_of_every_operator
from .induction import Conjunction, Observations
from .sites import IS_IMAGE, SOURCE

# A fault is taken to be general if it shows behind so many operators, and behind this share of those that were tried.
_SEVERAL, _GENERAL_SHARE = 3, 0.3
_LITTLE_HARM = 1.5
_SHOWN = 3  # Passes behind an operator, for a general limit to spare it.
_IS_IDLE = Condition(f"{AFTER}idle", "==", True)


def with_sources(seen: Observations, when: Conjunction, inseparable: int) -> Conjunction:
    """It holds behind the operators where it was seen. If those are many, it holds behind all that were not cleared.

    One that nothing between the two mends, as for the `inseparable` rows, may lie in the layout of an image.
    """
    rest = tuple(each for each in when if each.trait != SOURCE)
    failing, inside = sorted(seen.values(SOURCE, seen.where(*when) & seen.failed)), seen.where(*rest)
    images, failures = inside & seen.where(IS_IMAGE), seen.where(*when) & seen.failed
    is_of_layout = not failures & ~images and (len(failing) > 1 or failures & inseparable)
    if is_of_layout and seen.harm_of(images & ~seen.where(*when)) < _LITTLE_HARM:
        return tuple(dict.fromkeys([*rest, IS_IMAGE]))
    is_general = len(failing) >= max(_SEVERAL, _GENERAL_SHARE * len(seen.values(SOURCE, inside)))
    if not (is_general or (IS_IMAGE in rest and rest == when)):
        return (Condition(SOURCE, "in", tuple(failing)), *rest)
    passes = {op: seen.where(Condition(SOURCE, "==", op)) & inside for op in seen.values(SOURCE, inside)}
    cleared = sorted(op for op, rows in passes.items() if not rows & seen.failed and rows.bit_count() >= _SHOWN)
    return (*rest, Condition(SOURCE, "not in", tuple(cleared))) if cleared and rest != when else rest


def as_pair(
    seen: Observations, when: Conjunction, unless: tuple[Conjunction, ...]
) -> tuple[tuple[str, ...], Conjunction]:
    """A finding's `after` and `when`."""
    rest, inside = tuple(each for each in when if each.trait != SOURCE), seen.where(*when)
    of_source = [each.trait.removeprefix(AFTER) for each in chain(when, *unless) if each.trait.startswith(AFTER)]
    if any(each.relation == "in" for each in when) or not all(map(is_of_every_operator, of_source)):
        return tuple(sorted(seen.values(SOURCE, inside))), rest
    # Or else nothing could stand between the two.
    is_separable = not inside & seen.failed & seen.where(_IS_IDLE) and IS_IMAGE not in when
    return (ANY,), tuple(dict.fromkeys([*when, *[Condition(_IS_IDLE.trait, "==", False)] * is_separable]))
