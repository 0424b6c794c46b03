"""What `check` says, on one screen: the verdict, the next command, and the causes in the order that they matter."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from ..support.causes import WRONG, Cause, causes_of, is_hint
from ..support.reports import FOLDING, Blocker, CheckReport, RewriteReport, needs_only_sizes, printable
from ..targets.target import Evidence

MAX_LINES, MAX_CHARACTERS = 30, 3000

_LONG_REASON = 300


def fits_in_words(target: str | None, evidence: str | None) -> str:
    """Only a backend that was run is said to be fitted without more ado."""
    is_certain = evidence == Evidence.RAN or re.fullmatch(r"opset \d+", target or "")  # An opset is no backend.
    return f"fits {target}" + ("" if is_certain else f" as far as is {evidence} (it was not run)")


def verdict_lines(report: CheckReport, model: Path, verbose: bool) -> list[str]:
    blockers = report.blockers[:1] if needs_only_sizes(report.blockers) and not verbose else report.blockers
    hints = [f"{blocker.reason} {blocker.advice}" for blocker in blockers if is_hint(blocker)]
    folded = [] if verbose else _going_with_folding(blockers)
    listed = causes_of(x for x in blockers if not is_hint(x) and x not in folded)
    head, tail = [*_verdict(report, model), *hints], [*_folding(folded), *_counts(report)]
    if len(blockers) < len(report.blockers):
        tail.append("--verbose lists the nodes that need those sizes.")
    blocks = [list(_cause(cause, verbose)) for cause in listed]
    blocks += [[line] for line in placement_lines(report, verbose)]
    blocks += [f"note: {notice}".split("\n") for notice in report.notices]
    shown = len(blocks)
    while not (verbose or _fits_a_screen(lines := _joined(head, blocks, shown, listed, tail)) or not shown):
        shown -= 1
    return _joined(head, blocks, shown, listed, tail) if verbose else lines


def _joined(
    head: Sequence[str], blocks: Sequence[list[str]], shown: int, causes: Sequence[Cause], tail: Sequence[str]
) -> list[str]:
    left, notes = causes[shown:], len(blocks) - max(shown, len(causes))
    nodes, wrong = sum(len(cause.blockers) for cause in left), sum(cause.first.effect == WRONG for cause in left)
    said = f"{len(left)} more cause{'s' * (len(left) > 1)} in {nodes:,} nodes, {wrong or 'none'} of them silently wrong"
    more = [said] * bool(left) + [f"{notes} note{'s' * (notes > 1)}"] * bool(notes)
    closing = [f"--verbose shows {', and '.join(more)}."] if more else []
    causes_shown, notes_shown = blocks[: min(shown, len(causes))], blocks[len(causes) : shown]
    return [line for block in (head, *causes_shown, tail, *notes_shown, closing) for line in block]


def _fits_a_screen(lines: Sequence[str]) -> bool:
    return len(lines) <= MAX_LINES and sum(len(printable(line)) + 1 for line in lines) <= MAX_CHARACTERS


def _verdict(report: CheckReport, model: Path) -> Iterator[str]:
    if report or not report.blockers:
        yield f"{model} {fits_in_words(report.target, report.evidence) if report else f'does not fit {report.target}'}"
        return
    if report.mendable:
        outlook = "`rewriter rewrite` can make it fit:"
    elif report.next_command.startswith("rewriter rewrite"):
        outlook = "It fits once it is rewritten with more options:"
    else:
        outlook = "`rewriter rewrite` cannot mend all of it" + (
            ", but it can be split:" if report.next_command else "."
        )
    yield f"{model} does not fit {report.target}. {outlook}"
    yield from [f"  {report.next_command}"] * bool(report.next_command)


def _going_with_folding(blockers: Sequence[Blocker]) -> dict[Blocker, None]:
    """Nodes that fold into constants, and those that no rule has to touch after that."""
    folded = dict.fromkeys(x for x in blockers if x.mendable and x.rule == FOLDING)
    following = (x for x in blockers if folded and x.mendable and x.origin and not x.rule and x.effect != WRONG)
    return folded | dict.fromkeys(following)


def _folding(blockers: Collection[Blocker]) -> Iterator[str]:
    if count := len({blocker.node for blocker in blockers if blocker.rule}):
        others = len({blocker.node for blocker in blockers if not blocker.rule})
        said = (
            f"{count:,} {'node' if count == 1 else 'nodes'} of shape arithmetic, which `rewrite` folds into constants."
        )
        yield said + f" {others:,} more then {'fits' if others == 1 else 'fit'} unchanged." * bool(others)


def _cause(cause: Cause, verbose: bool) -> Iterator[str]:
    first, rules = cause.first, cause.rules
    evidence = f"; evidence: {first.evidence}" if verbose or first.evidence != Evidence.RAN else ""
    reason = first.reason
    if len(reason) > _LONG_REASON and first.detail and not verbose:
        reason = reason.partition(" when ")[0].partition(", unless ")[0].rstrip(".") + " in some forms."
    yield f"{cause.subject(1)} [{first.effect}{evidence}]: {reason}"
    cure = f"`rewrite` mends this{' by ' * bool(rules)}{', '.join(rules[: None if verbose else 2])}."
    said = f"{f'Here {first.detail}. ' * bool(first.detail)}{cure if first.mendable else first.advice}"
    yield from [f"    {said}".rstrip()] * bool(said)
    for other in cause.blockers[1:] if verbose else ():
        yield f"    {other.op} {other.node!r}{f': {other.detail}' * bool(other.detail)}"


def _counts(report: CheckReport) -> Iterator[str]:
    if report.integer_operators is not None:
        yield f"{report.integer_operators:,} operators compute in integers, and {report.float_operators:,} in floats."


def placement_lines(report: CheckReport | RewriteReport, verbose: bool = False) -> list[str]:
    lines = [
        f"  {cause.subject(len(cause.blockers) if verbose else 1)}: {cause.first.reason}"
        + " `rewrite` moves this." * cause.first.mendable
        for cause in causes_of(report.on_cpu)
    ]
    share = report.share_on_npu
    return lines if share is None else [f"{math.floor(1000 * share) / 10}% of the work is on the NPU.", *lines]
