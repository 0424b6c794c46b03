"""`rewriter probe`. The probe itself is imported only when it runs."""

from __future__ import annotations

import logging
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import click

from .. import api
from ..support.reports import printable
from . import arguments, display, parameters

INTERRUPTED = 130

_ONLY_ERRORS = 3


@click.command()
@click.option("--runner", metavar="NAME|RUNNER.py", help="Runs a model on the backend, and gives its outputs.")
@parameters.python
@click.option("--minutes", type=float, help=f"How long to probe with --runner. Default: {api.PROBE_MINUTES:g}.")
@click.option("--streak", type=int, metavar="N", help="End early, once N networks in a row are right.")
@click.option("--target", "-t", help="Start from this target's limits.")
@click.option("--command", metavar="'CC {}'", help="In place of a runner: exits with 0 if it accepts the model at {}.")
@click.option(
    "--output", "-o", type=click.Path(path_type=Path), required=True, metavar="T.toml", help="Profile to write."
)
@click.option("--operators", multiple=True, metavar="A,B", help="Try only these operators.")
@click.option("--opset", type=int, help="With --command: try them at this opset. Default: the newest that works.")
@click.option("--jobs", "-j", type=int, help="How many models run at once. Default: one for each core.")
@click.option("--timeout", default=api.PROBE_TIMEOUT, metavar="SECONDS", help="A longer run counts as a refusal.")
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
@click.pass_context
def probe(context: click.Context, /, output: Path, operators: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Learn a target by running test models on a backend."""
    import onnxruntime

    context.meta["json"] = as_json
    onnxruntime.set_default_logger_severity(_ONLY_ERRORS)  # It warns of some of the models that are drawn.
    names = arguments.read_names(operators)
    try:
        with _interruptible(), _progress(is_timed=bool(options["runner"])) as advance:
            report = api.probe(output=output, operators=names, on_progress=advance, **options)
    except KeyboardInterrupt:
        click.echo("Interrupted. Run the same command to resume.", err=True)
        context.exit(INTERRUPTED)
    if as_json:
        display.as_json(report)
        return
    if report.backend:
        display.probed(report, output)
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
def _progress(is_timed: bool) -> Iterator[Callable[[int, int], object] | None]:
    """What is learnt is told as it is found. A terminal also gets a bar."""

    class Lines(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            click.echo(printable(record.getMessage()), sys.stderr)

    with ExitStack() as stack:
        (logger := logging.getLogger("rewriter.probe")).setLevel(logging.INFO)
        logger.addHandler(handler := Lines())
        stack.callback(logger.removeHandler, handler)
        if not sys.stderr.isatty():
            yield None
            return
        from rich.console import Console
        from rich.progress import MofNCompleteColumn, Progress

        columns = (*Progress.get_default_columns()[:2], MofNCompleteColumn(), Progress.get_default_columns()[-1])
        bar = stack.enter_context(Progress(*columns, console=Console(stderr=True), transient=True))
        task, unit = bar.add_task("Opsets and types", total=None), "Seconds" if is_timed else "Operators"
        yield lambda done, total: bar.update(task, description=unit, completed=done, total=total)
