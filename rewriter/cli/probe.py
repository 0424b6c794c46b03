"""`rewriter probe`. The probe itself is imported only when it runs."""

from __future__ import annotations

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import click

from .. import api
from . import arguments, display

INTERRUPTED = 130


@click.command()
@click.option("--command", required=True, metavar="'CC {}'", help="Exits with 0 if it accepts the model at {}.")
@click.option("--output", "-o", type=click.Path(path_type=Path), required=True, metavar="T.toml", help="The profile.")
@click.option("--operators", multiple=True, metavar="A,B", help="Try only these operators.")
@click.option("--opset", type=int, help="Try them at this opset. Default: the newest that works.")
@click.option("--jobs", "-j", type=int, help="How many compilers run at once. Default: one for each core.")
@click.option("--timeout", default=api.PROBE_TIMEOUT, metavar="SECONDS", help="When one run counts as a refusal.")
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
@click.pass_context
def probe(context: click.Context, /, output: Path, operators: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Write a target from the tiny models that a compiler accepts."""
    context.meta["json"] = as_json
    names = arguments.read_names(operators)
    try:
        with _interruptible(), _progress_bar() as advance:
            report = api.probe(output=output, operators=names, on_progress=advance, **options)
    except KeyboardInterrupt:
        click.echo("Interrupted. Run the same command to go on from here.", err=True)
        context.exit(INTERRUPTED)
    if as_json:
        display.as_json(report)
        return
    resumed = f" ({report.resumed} of them before the interruption)" if report.resumed else ""
    click.echo(
        f"Tried {report.models} models{resumed}. The command accepts {len(report.accepted)} of "
        f"{len(report.accepted) + len(report.refused)} operators, at opsets {report.opsets[0]} to {report.opsets[1]}."
    )
    display.wrote(output, "\nnote: ".join(report.notices))


@contextmanager
def _interruptible() -> Iterator[None]:
    """Compilers run in sessions of their own, so a signal that ends the probe has to end them too."""
    with ExitStack() as stack:
        for number in (signal.SIGTERM, *([signal.SIGHUP] if sys.platform != "win32" else [])):
            if signal.getsignal(number) is signal.SIG_DFL:
                stack.callback(signal.signal, number, signal.signal(number, signal.default_int_handler))
        yield


@contextmanager
def _progress_bar() -> Iterator[Callable[[int, int], object] | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns()[:2], MofNCompleteColumn(), Progress.get_default_columns()[-1])
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Opsets and types", total=None)
        yield lambda done, total: bar.update(task, description="Operators", completed=done, total=total)
