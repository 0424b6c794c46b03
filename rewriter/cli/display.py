"""Reports on the terminal. Names come from the model, so everything is printed as plain text."""

from __future__ import annotations

import dataclasses
import json
import logging
import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import click

from ..language.rewriting import Step
from ..support import progress
from ..support.causes import summary as summary_of_causes
from ..support.errors import UnsupportedModelError
from ..support.reports import (
    PRECISIONS,
    UNVERIFIED,
    CheckReport,
    Explanation,
    ModelSummary,
    ProbeReport,
    RewriteReport,
    SplitReport,
    TensorSummary,
    Verification,
    printable,
)
from ..targets.registry import family_of, main_names
from ..targets.target import Target
from .verdict import fits_in_words, placement_lines, verdict_lines


def _say(text: object, colour: str | None = None, err: bool = False) -> None:
    _echo(click.style(printable(text), fg=colour) if colour else printable(text), err)


def _say_lines(text: object, colour: str | None = None, err: bool = False) -> None:
    """For our own messages of several lines, in which names are quoted."""
    for line in str(text).split("\n"):
        _say(line, colour, err)


def _echo(text: str, err: bool = False) -> None:
    encoding = (sys.stderr if err else sys.stdout).encoding or "utf-8"
    click.echo(text.encode(encoding, "backslashreplace").decode(encoding), err=err)


def _table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Fitted to a terminal. Where a program reads the output, each row stays on one line."""
    cells = [[printable(cell) for cell in row] for row in rows]
    if not sys.stdout.isatty():
        widths = [max(map(len, column)) for column in zip(headers, *cells, strict=True)]
        return _echo("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in (headers, *cells)))
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(*(Column(header, overflow="fold") for header in headers), box=None, pad_edge=False)
    for row in cells:
        table.add_row(*map(Text, row))
    with (console := Console()).capture() as captured:
        console.print(table)
    _echo("\n".join(line.rstrip() for line in captured.get().splitlines()))


@contextmanager
def working(message: str) -> Iterator[None]:
    """On a terminal, shows the message and the step that the work is at."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.text import Text

    class Steps(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            status.update(Text(printable(f"{message}: {record.getMessage()}")))

    with Console(stderr=True).status(Text(printable(message))) as status, ExitStack() as stack:
        progress.LOGGER.setLevel(logging.DEBUG)
        progress.LOGGER.addHandler(handler := Steps())
        stack.callback(progress.LOGGER.removeHandler, handler)
        yield


def as_json(report: object) -> None:
    click.echo(json.dumps(_plain(report), indent=2))


def _plain(item: Any) -> Any:
    if dataclasses.is_dataclass(item):
        item = vars(item)
    if isinstance(item, dict):
        return {key: _plain(value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return [_plain(entry) for entry in item]
    return None if isinstance(item, float) and not math.isfinite(item) else item  # JSON has no infinity.


def error(problem: Exception) -> None:
    """Only a list of blockers takes more than one line."""
    text = str(problem) if isinstance(problem, UnsupportedModelError) else " ".join(str(problem).split("\n"))
    _say_lines(f"error: {text}", "red", err=True)


def _notices(notices: Iterable[str]) -> None:
    for notice in notices:
        if not notice.startswith(UNVERIFIED):
            _say_lines(f"note: {notice}", "yellow")


def _warn_if_unverified(notices: Iterable[str]) -> None:
    for notice in notices:
        if notice.startswith(UNVERIFIED):
            _say_lines(f"WARNING: {notice}", "red")


def _agreement(verification: Verification | None) -> None:
    if verification is None:
        return
    worst, verb = (
        max(verification.outputs, key=lambda x: x.relative_error),
        "agrees with" if verification else "differs from",
    )
    verdict = f"On {verification.backend}, it {verb}" if verification.backend else verb.capitalize()
    cosine = "" if worst.cosine is None else f"; cosine {worst.cosine:.6g}"
    top1 = "" if worst.top1 is None else f", top-1 agreement {worst.top1:.1%}"
    _say(
        f"{verdict} the original on {verification.inputs}: the largest error is "
        f"{worst.error:.2g} in {worst.name!r}, {worst.relative_error:.2g} of its channel's range{cosine}{top1}"
    )


def rewritten(report: RewriteReport, model: Path, output: Path) -> None:
    for limit in report.learnt:
        _say(f"Learnt: {limit.reason}")
    if report.changed:
        _table(("Rewrite", "Times"), report.applied.items()) if report.applied else None
        pairs = {"nodes": report.nodes, "weight bytes": report.weight_bytes, "arithmetic": report.arithmetic}
        pairs |= {"integer operators": report.integer_operators, "float operators": report.float_operators}
        rows = [(name, *(f"{count:,}" for count in pair)) for name, pair in pairs.items() if pair]
        _table(("", "Before", "After"), [*rows, ("opset", *report.opset)])
        _say(f"Precision: {PRECISIONS[report.exactness]}")
    _agreement(report.verification)
    _notices(report.notices)
    for line in placement_lines(report):
        _say(line)
    fits = fits_in_words(report.target, report.evidence)
    if report.changed:
        _say(f"Wrote {output}" + (f", which {fits}" if report.target else ""), "green")
    else:
        state = f"already {fits}" if report.target else "needs no change"
        _say(f"{model} {state}" + (f"; copied it to {output}" if output != model else ""), "green")
    _warn_if_unverified(report.notices)


def fixed(report: RewriteReport, model: Path, output: Path) -> None:
    written = f"Rewrote {model}" if output == model else f"Wrote {output}"
    _say(f"{written}, which {fits_in_words(report.target, report.evidence)}. Stage it, and commit again.", "green")
    _notices(report.notices)
    _warn_if_unverified(report.notices)


def probed(report: ProbeReport, output: Path) -> None:
    resumed = f" ({report.resumed:,} of them earlier)" if report.resumed else ""
    _say(
        f"Ran {report.models:,} models on {report.backend}{resumed}. {len(report.accepted)} operators work, at opsets "
        f"{report.opsets[0]} to {report.opsets[1]}, and {len(report.limits)} limits were learnt."
    )
    _notices(report.notices)
    _say(f"Wrote {output}", "green")
    _say(
        f"Of {report.networks + report.declined:,} fresh networks, {report.declined:,} were declined. "
        f"The last {report.streak:,} in a row came out right."
    )


def wrote(path: Path, notice: str) -> None:
    _say(f"Wrote {path}", "green")
    _notices([notice])


def split(report: SplitReport, folder: Path) -> None:
    if report.causes:
        _say(f"These stay outside the core, since they cannot be made to fit {report.target}:")
        _say_lines(summary_of_causes(report.causes))
    rows = []
    for part in report.parts:
        rows += [(part.file, f"from {part.sources[t.name]}", t.name, t.type, _shape(t)) for t in part.inputs]
        rows += [(part.file, "gives", t.name, t.type, _shape(t)) for t in part.outputs]
    _table(("Part", "", "Tensor", "Type", "Shape"), rows)
    counts = ", ".join(f"{part.nodes} in {part.role}" for part in report.parts)
    cores = [f"{report.shares[part.role]:.1%}" for part in report.parts if part.is_core]
    holds = "The core holds" if len(cores) == 1 else f"The cores hold {' + '.join(cores)} ="
    _say(f"Nodes: {counts}. {holds} {report.share_in_core:.1%} of the arithmetic.")
    _agreement(report.verification)
    _notices(report.notices)
    _say(f"Wrote {', '.join(part.file for part in report.parts)} and their manifest to {folder}", "green")
    _warn_if_unverified(report.notices)


def explained(explanations: Sequence[Explanation], rule: str) -> None:
    for found in explanations:
        _say(f"{found.op} {found.node!r}: " + (f"{rule} applies" if found.applies else found.reason))
    if not explanations:
        _say(f"The model has no node of the operator that the pattern of {rule} ends in")


def _shape(tensor: TensorSummary) -> str:
    return "?" if tensor.shape is None else f"[{', '.join(map(str, tensor.shape))}]"


def checked(report: CheckReport, model: Path, verbose: bool) -> None:
    verdict, *rest = verdict_lines(report, model, verbose)
    _say(verdict, "green" if report else "red")
    for line in rest:
        _say(line, "yellow" if line.startswith("note:") else None)


def _or_dash(number: float | None, form: str) -> str:
    return "-" if number is None else format(number, form)


def verified(report: Verification) -> None:
    rows = [
        (
            o.name,
            f"{o.error:.2g}",
            f"{o.relative_error:.2g}",
            _or_dash(o.cosine, ".6g"),
            _or_dash(o.top1, ".1%"),
            o.problem or "agrees",
        )
        for o in report.outputs
    ]
    _table(("Output", "Largest error", "Share of channel", "Cosine", "Top-1", "Result"), rows)
    if fault := report.fault:
        _say(f"The first node to go wrong is {fault.op} {fault.node!r}: its output {fault.output!r} {fault.problem}")
        if fault.neighbours:
            _say(f"It is right on its own, and goes wrong after {', '.join(fault.neighbours)}")
    _notices(report.notices)
    where = f"on {report.backend}, with" if report.backend else "on"
    _say(f"{'Agrees' if report else 'Differs'} {where} {report.inputs}", "green" if report else "red")


def summary(model: ModelSummary) -> None:
    tensors = [("input", tensor) for tensor in model.inputs] + [("output", tensor) for tensor in model.outputs]
    _table(
        ("", "Name", "Type", "Shape"),
        [(role, t.name, t.type, _shape(t)) for role, t in tensors],
    )
    _say("")
    _table(("Operator", "Count"), model.operators.items())
    opsets = ", ".join(f"{domain} {version}" for domain, version in model.opsets.items())
    _say("")
    _say(f"Opset {opsets}; IR version {model.ir_version}; made by {model.producer or 'an unnamed program'}")
    listed = f", {count} of them also listed as inputs" if (count := model.weights_listed_as_inputs) else ""
    _say(f"{sum(model.operators.values())} nodes; {model.weight_bytes:,} bytes of weights{listed}")


def describe_target(target: Target) -> dict[str, Any]:
    limits = [
        {
            "name": x.name,
            "operators": sorted(x.operators),
            "reason": x.reason,
            "effect": x.effect,
            "evidence": x.evidence,
        }
        for x in target.limits
    ]
    operators = None if target.operators is None else sorted(target.operators)
    header = {
        "name": target.name,
        "description": target.description,
        "evidence": target.evidence,
        "caveat": target.caveat,
    }
    return {**header, "operators": operators, "limits": limits}


def families(found: Sequence[Target]) -> None:
    shown, kin = main_names([target.name for target in found]), dict[str, list[Target]]()
    for target in (target for target in found if target.name in shown):
        kin.setdefault(family_of(target.name), []).append(target)
    rows = [
        (family, "/".join(dict.fromkeys(t.evidence for t in members)), ", ".join(t.name for t in members))
        for family, members in kin.items()
    ]
    _table(("Family", "Evidence", "Targets"), rows)
    _say("`rewriter targets FAMILY` describes its targets. For any other backend, see `rewrite --on` and `probe`.")


def targets(found: Iterable[Target]) -> None:
    _table(
        ("Target", "Evidence", "Limits", ""),
        [(t.name, t.evidence, len(t.limits), t.description) for t in found],
    )


def limits(target: Target) -> None:
    _say(f"{target.name}: {target.description}")
    _notices(filter(None, [target.caveat]))
    _say(f"Operators: {'not checked' if target.operators is None else ', '.join(sorted(target.operators))}")
    _say("")
    rows = [(x.name, x.effect, x.evidence, x.reason) for x in target.limits]
    _table(("Limit", "Past it", "Evidence", "Reason"), rows)


def describe_rule(rule: Step) -> dict[str, Any]:
    identity = " ".join(rule.identity.split())
    return {
        "name": rule.name,
        "pattern": getattr(rule, "text", ""),
        "exactness": str(rule.exactness),
        "error": rule.error,
        "identity": identity,
    }


def rules(described: Iterable[dict[str, str]]) -> None:
    _table(("Rule", "Exactness", "Identity"), [(r["name"], r["exactness"], r["identity"]) for r in described])
