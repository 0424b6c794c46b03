"""What the page says of the model as a whole, and what it calls things."""

from __future__ import annotations

import math
from collections.abc import Iterator

from ..support.reports import (
    PRECISIONS,
    Blocker,
    CheckReport,
    RewriteReport,
    SplitReport,
    Verification,
    needs_only_sizes,
)
from .findings import Cause, Report, Status, is_hint

_PLACES = {"model": "The whole model", "input": "An input", "output": "An output"}
_EFFECTS = {
    "silently wrong": "Wrong numbers, with no error",
    "refused": "Refused by the backend",
    "not shown to work": "Not shown to work",
    "left to the CPU": "Left to the CPU",
}
_EVIDENCE = {
    "ran": "Seen by running the backend.",
    "documented": "From the backend's documentation.",
    "reported": "Reported by the backend's users.",
    "inferred": "Inferred, and not seen on the backend.",
}


def verdict(name: str, report: Report) -> tuple[Status, str]:
    if isinstance(report, SplitReport):
        purpose = f" for {report.target}" if report.target else ""
        if len(report.parts) == 1:
            return "fits", f"{name} stays in one part{purpose}"
        return "cpu", f"{name} was split into {len(report.parts)} parts{purpose}"
    if report.target is None:
        is_changed = isinstance(report, RewriteReport) and report.changed
        return ("mended", f"{name} was rewritten") if is_changed else ("fits", f"{name} needs no change")
    fits = f"fits {report.target}" + ("" if report.evidence == "ran" else f" as far as is {report.evidence}")
    if isinstance(report, RewriteReport):
        return ("mended", f"{name} was rewritten, and {fits}") if report.changed else ("fits", f"{name} {fits}")
    if report.fits:
        return "fits", f"{name} {fits}"
    if report.mendable:
        return "mended", f"{name} does not fit {report.target}, but can be rewritten to fit"
    if needs_only_sizes(report.blockers):
        return "blocked", f"{name} does not fit {report.target}, but can be rewritten once its sizes are fixed"
    return "blocked", f"{name} does not fit {report.target}, and cannot be rewritten to fit"


def legend(report: Report) -> dict[Status, tuple[str, str]]:
    """For each status that the report can give: its name, and what it means."""
    fits = ("fits", "The backend takes it as it is.") if report.target else ("unchanged", "It stays as it is.")
    if isinstance(report, RewriteReport) and not report.target:
        return {"changed": ("changed", "It was replaced by an equal form."), "fits": fits}
    if isinstance(report, SplitReport):
        return {
            "blocked": ("blocked", "No rule makes it fit, so it runs on the CPU."),
            "cpu": ("on the CPU", "It lies outside the core, which is the part for the backend."),
            "mended": ("rewritten", "It is in the core, where an equal form replaced it."),
            "fits": fits,
        }
    mended, changed, was = (
        ("can be mended", "would change too", "would be")
        if isinstance(report, CheckReport)
        else ("mended", "also changed", "was")
    )
    return {
        "blocked": ("blocked", "The backend cannot take it, and no rule helps with these options."),
        "cpu": ("on the CPU", "It works, but the backend leaves it to the CPU."),
        "mended": (mended, f"The backend cannot take it as it is. It, or what it reads, {was} rewritten."),
        "changed": (changed, f"The backend does not mind it. It {was} folded, tidied, or replaced with a neighbour."),
        "fits": fits,
    }


def facts(report: Report) -> Iterator[tuple[str, str]]:
    if isinstance(report, RewriteReport) and report.changed:
        pairs = {"Nodes, with constants": report.nodes, "Weight bytes": report.weight_bytes}
        for label, pair in {**pairs, "Arithmetic": report.arithmetic, "Opset": report.opset}.items():
            if pair and None not in pair:
                yield label, f"{pair[0]:,} → {pair[1]:,}"
        yield "Precision", PRECISIONS[report.exactness].capitalize()
    if isinstance(report, SplitReport):
        shares = report.shares or {"the core": report.share_in_core}
        yield from ((f"Arithmetic in {role}", _percent(share)) for role, share in shares.items())
    elif report.share_on_npu is not None:
        yield "Work on the NPU", _percent(report.share_on_npu)
    if not isinstance(report, CheckReport) and report.verification is not None:
        yield "Outputs", _agreement(report.verification)


def next_steps(report: Report) -> list[str]:
    if not isinstance(report, CheckReport):
        return []
    hints = [f"{blocker.reason} {blocker.advice}" for blocker in report.blockers if is_hint(blocker)]
    return hints + [f"`{report.next_command}`"] * bool(report.next_command)


def _percent(share: float) -> str:
    return f"{math.floor(1000 * share) / 10}%"


def _agreement(verification: Verification) -> str:
    where = f" on {verification.backend}" if verification.backend else ""
    error = max((output.error for output in verification.outputs), default=0)
    verb = "Agree with" if verification.agrees else "Differ from"
    return f"{verb} the original's{where}, for {verification.inputs}. The largest error is {error:.2g}."


def cause_words(cause: Cause) -> dict[str, str]:
    first = cause.blockers[0]
    if cause.folds:
        reason = "It depends only on shapes and constants, so it folds into constants."
        return {"title": "Shape arithmetic", "effect": "", "reason": reason, "advice": ""}
    advice = "" if cause.boxes else first.advice  # Each node tells its own.
    title = ", ".join(dict.fromkeys(_PLACES.get(each.op, each.op) for each in cause.blockers))
    return {"title": title, "effect": effect(first.effect), "reason": first.reason, "advice": advice}


def effect(word: str) -> str:
    return _EFFECTS.get(word, word)


def evidence(blocker: Blocker) -> str:
    """Of what was not shown to work, nothing was seen."""
    return "" if blocker.effect == "not shown to work" else _EVIDENCE.get(blocker.evidence, blocker.evidence)
