"""Blockers, grouped by their root causes and cut down to what a person can take in."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from .reports import HINTS, Blocker, needs_only_sizes, printable

WRONG = "silently wrong"

_MAX_LISTED, _MAX_OPERATORS = 8, 3


@dataclass(frozen=True)
class Cause:
    """Blockers that are past one limit, and share their fate."""

    blockers: Sequence[Blocker]

    @property
    def first(self) -> Blocker:
        return self.blockers[0]

    @property
    def rules(self) -> list[str]:
        return [rule for rule, _ in Counter(blocker.rule for blocker in self.blockers).most_common() if rule]

    def subject(self, examples: int = 3) -> str:
        """The operators, and some of the nodes."""
        operators, names = list(dict.fromkeys(x.op for x in self.blockers)), [x.node for x in self.blockers if x.node]
        more = f" and {len(names) - examples:,} more" if len(names) > examples else ""
        if len(operators) == 1:
            return f"{operators[0]} {', '.join(map(repr, names[:examples]))}{more}".strip()
        others = ", ".join(operators[1 : _MAX_OPERATORS + 1]) + ", ..." * (len(operators) > _MAX_OPERATORS + 1)
        return f"{operators[0]} {', '.join(map(repr, names[:1]))} and {len(self.blockers) - 1:,} more (also {others})"


def causes_of(blockers: Iterable[Blocker]) -> list[Cause]:
    """What is silently wrong comes first, then what nothing mends, and hints last. Among those, the largest."""
    groups: dict[tuple[str, str, bool], list[Blocker]] = {}
    for blocker in blockers:
        groups.setdefault((blocker.reason, blocker.effect, blocker.mendable), []).append(blocker)

    def rank(cause: Cause) -> tuple[bool, bool, bool, int]:
        first = cause.first
        return is_hint(first), first.effect != WRONG, first.mendable, -len(cause.blockers)

    return sorted(map(Cause, groups.values()), key=rank)


def is_hint(blocker: Blocker) -> bool:
    return not blocker.node and blocker.limit in HINTS


def summary(blockers: Sequence[Blocker]) -> str:
    """For an error: a line for each cause, up to a few."""
    causes = causes_of(blockers[:1] if needs_only_sizes(blockers) else blockers)
    faults, hints = ([cause for cause in causes if is_hint(cause.first) is wanted] for wanted in (False, True))
    lines = [f"{cause.subject()}: {cause.first.reason} {cause.first.advice}" for cause in faults[:_MAX_LISTED]]
    if rest := faults[_MAX_LISTED:]:
        operators = ", ".join(dict.fromkeys(blocker.op for cause in rest for blocker in cause.blockers if blocker.node))
        lines.append(f"And {len(rest)} more, in {operators}. `rewriter check --verbose` lists all causes.")
    lines += [f"{cause.first.reason} {cause.first.advice}" for cause in hints]
    return "\n".join(printable(f"  {line}".rstrip()) for line in lines)
