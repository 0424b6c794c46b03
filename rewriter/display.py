"""Reports on the terminal. Names come from the model, so everything is printed as plain text."""

from __future__ import annotations

import dataclasses
import json
import math
import sys
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import click

from .reports import CheckReport, ModelSummary, RewriteReport, Verification, by_cause, name_group
from .rewriting import Rule
from .target import Effect, Target

_UNLIMITED_WIDTH = 10_000  # Where a program reads the output, rows stay on one line.


def _printable(text: object) -> str:
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in str(text))


def _say(text: object, colour: str | None = None, err: bool = False) -> None:
    click.secho(_printable(text), fg=colour, err=err)


def _table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(*(Column(header, overflow="fold") for header in headers), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(_printable(cell)) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else _UNLIMITED_WIDTH)
    with console.capture() as captured:
        console.print(table)
    click.echo("\n".join(line.rstrip() for line in captured.get().splitlines()))


def working(message: str) -> AbstractContextManager[object]:
    if not sys.stderr.isatty():
        return nullcontext()
    from rich.console import Console
    from rich.text import Text

    return Console(stderr=True).status(Text(_printable(message)))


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
    _say(f"error: {problem}", "red", err=True)


def _notices(notices: Iterable[str]) -> None:
    for notice in notices:
        _say(f"note: {notice}", "yellow")


def rewritten(report: RewriteReport, model: Path, output: Path) -> None:
    if report.changed:
        _table(("Rewrite", "Times"), report.applied.items()) if report.applied else None
        sizes = "{} -> {} nodes, opset {} -> {}".format(*report.nodes, *report.opset)
        _say(f"{sizes}, weakest rule: {report.exactness}")
    if report.verification:
        worst = max(report.verification.outputs, key=lambda output: output.relative_error)
        _say(
            f"Agrees with the original on {report.verification.inputs}: the largest error is "
            f"{worst.error:.2g} in {worst.name!r}, {worst.relative_error:.2g} of its channel's range"
        )
    _notices(report.notices)
    if report.changed:
        _say(f"Wrote {output}" + (f", which fits {report.target}" if report.target else ""), "green")
    else:
        state = f"already fits {report.target}" if report.target else "needs no change"
        _say(f"{model} {state}" + (f"; copied it to {output}" if output != model else ""), "green")


def checked(report: CheckReport, model: Path) -> None:
    _say(f"{model} {'fits' if report else 'does not fit'} {report.target}", "green" if report else "red")
    for group in sorted(by_cause(report.blockers), key=lambda g: (g[0].mendable, g[0].effect != Effect.WRONG)):
        first = group[0]
        _say(f"  {name_group(group)} [{first.effect}; evidence: {first.evidence}]")
        _say(f"    {first.reason} {'`rewrite` mends this.' if first.mendable else first.advice}")
    _notices(report.notices)
    if not report:
        _say("`rewriter rewrite` can make it fit." if report.mendable else "`rewriter rewrite` cannot mend all of it.")


def verified(report: Verification) -> None:
    rows = [(o.name, f"{o.error:.2g}", f"{o.relative_error:.2g}", o.problem or "agrees") for o in report.outputs]
    _table(("Output", "Largest error", "Share of channel", "Result"), rows)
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
        [
            (role, t.name, t.type, "?" if t.shape is None else f"[{', '.join(map(str, t.shape))}]")
            for role, t in tensors
        ],
    )
    _say("")
    _table(("Operator", "Count"), model.operators.items())
    opsets = ", ".join(f"{domain} {version}" for domain, version in model.opsets.items())
    _say(f"\nOpset {opsets}; IR version {model.ir_version}; made by {model.producer or 'an unnamed program'}")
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
    header = {"name": target.name, "description": target.description, "evidence": target.evidence}
    return {**header, "operators": operators, "limits": limits}


def targets(found: Iterable[Target]) -> None:
    _table(
        ("Target", "Evidence", "Limits", ""),
        [(t.name, t.evidence, len(t.limits), t.description) for t in found],
    )


def limits(target: Target) -> None:
    _say(f"{target.name}: {target.description}")
    _say(f"Operators: {'not checked' if target.operators is None else ', '.join(sorted(target.operators))}\n")
    rows = [(x.name, x.effect, x.evidence, x.reason) for x in target.limits]
    _table(("Limit", "Past it", "Evidence", "Reason"), rows)


def describe_rule(rule: Rule) -> dict[str, str]:
    identity = " ".join(rule.identity.split())
    return {"name": rule.name, "pattern": rule.text, "exactness": str(rule.exactness), "identity": identity}


def rules(described: Iterable[dict[str, str]]) -> None:
    _table(("Rule", "Exactness", "Identity"), [(r["name"], r["exactness"], r["identity"]) for r in described])
