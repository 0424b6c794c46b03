"""What a report says of each box: its status, its causes, what replaces it, and the part that holds it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias, get_args

from ..support.reports import FOLDING, HINTS, Blocker, CheckReport, RewriteReport, SplitReport
from .boxes import Box

Report: TypeAlias = CheckReport | RewriteReport | SplitReport
Status: TypeAlias = Literal["blocked", "cpu", "mended", "changed", "fits"]
STATUSES: tuple[Status, ...] = get_args(Status)  # A node has the first that applies.


@dataclass(eq=False)
class Cause:
    """One reason, and every place where it holds."""

    status: Status
    folds: bool  # Shape arithmetic counts as one cause, whatever the backend would mind in it.
    blockers: list[Blocker] = field(default_factory=list)
    boxes: dict[Box, Blocker] = field(default_factory=dict)


class Findings:
    def __init__(self, boxes: Sequence[Box], report: Report) -> None:
        self._givers = {name: box for box in boxes for name in box.gives}
        self._terminals = {(box.op, box.name): box for box in boxes if box.kind in ("input", "output")}
        self._nodes = nodes_by_name(boxes)
        self._changed = {box for change in report.changes for box in self.named(change.old)}
        self._replaced = {name: change.old for change in report.changes for name in change.new}
        self.causes = self._group(report)
        self.parts = self._place(boxes, report) if isinstance(report, SplitReport) else {}
        self.statuses = self._rate(boxes, report)

    def named(self, names: Sequence[str]) -> list[Box]:
        return [box for name in dict.fromkeys(names) for box in self._nodes.get(name, ())]

    def _locate(self, blocker: Blocker, is_in_result: bool) -> list[Box]:
        if is_in_result and blocker.node in self._replaced:
            return [box for box in self.named(self._replaced[blocker.node]) if box.kind == "node"]
        box = self._terminals.get((blocker.op, blocker.node)) or self._givers.get(blocker.origin or blocker.output)
        return [box] if box else self.named([blocker.node] if blocker.node else [])

    def _group(self, report: Report) -> list[Cause]:
        """The gravest first."""
        causes: dict[object, Cause] = {}
        for status, blocker in (each for each in _blockers(report) if not is_hint(each[1])):
            folds = status == "mended" and blocker.rule == FOLDING
            key = folds or (status, blocker.reason)
            cause = causes.setdefault(key, Cause(status, folds))
            cause.blockers.append(blocker)
            for box in self._locate(blocker, status == "cpu" and isinstance(report, RewriteReport)):
                cause.boxes.setdefault(box, blocker)
        return sorted(
            causes.values(),
            key=lambda c: (STATUSES.index(c.status), c.folds, c.blockers[0].effect != "silently wrong", -len(c.boxes)),
        )

    def _place(self, boxes: Sequence[Box], report: SplitReport) -> dict[Box, str]:
        """A node that is in no part, because it was folded away, is drawn in that of its first reader."""
        roles = [part.role for part in report.parts]
        held = {box: at for at, role in reversed([*enumerate(roles)]) for box in self.named(report.nodes.get(role, ()))}
        nodes, wanted = [box for box in boxes if box.kind in ("node", "constant")], dict[Box, int]()
        for box in reversed(nodes):
            wanted[box] = held.get(box, wanted.get(box, len(roles) - 1))
            for source in box.sources:
                wanted[source] = min(wanted[box], wanted.get(source, wanted[box]))
        for box in nodes:
            if box not in held:
                wanted[box] = max([wanted[box], *(wanted[each] for each in box.sources if each.kind == "node")])
        return {box: roles[wanted[box]] for box in nodes}

    def _rate(self, boxes: Sequence[Box], report: Report) -> dict[Box, Status]:
        """Constants, inputs and outputs have a status only if they are the cause of something."""
        cores = {part.role for part in report.parts if part.is_core} if isinstance(report, SplitReport) else set()
        changed: Status = "mended" if cores else "changed"  # A split's report does not tell the two apart.
        statuses: dict[Box, Status] = {}
        for cause in reversed(self.causes):
            statuses |= dict.fromkeys(cause.boxes, cause.status)
        for box in (box for box in boxes if box.kind == "node"):
            if self.parts and self.parts[box] not in cores and statuses.get(box) != "blocked":
                statuses[box] = "cpu"
            statuses.setdefault(box, changed if box in self._changed else "fits")
        return statuses

    def original_of(self, box: Box) -> list[Box]:
        """The first box of the source that a box of the result stands for, if any."""
        terminal = self._terminals.get((box.op, box.name))
        found = [terminal] if terminal else self.named(self._replaced.get(box.name, [box.name]))
        return [each for each in found if each.kind != "constant"][:1]


def is_hint(blocker: Blocker) -> bool:
    return not blocker.node and blocker.limit in HINTS


def nodes_by_name(boxes: Sequence[Box]) -> dict[str, list[Box]]:
    found = defaultdict(list)
    for box in boxes:
        if box.kind in ("node", "constant"):
            found[box.name].append(box)
    return dict(found)


def _blockers(report: Report) -> Iterator[tuple[Status, Blocker]]:
    if isinstance(report, SplitReport):
        yield from (("blocked", blocker) for blocker in report.causes)
        return
    yield from (("cpu", blocker) for blocker in report.on_cpu)
    if isinstance(report, RewriteReport):
        yield from (("mended", blocker) for blocker in report.mended)
    else:
        yield from (("mended" if blocker.mendable else "blocked", blocker) for blocker in report.blockers)
