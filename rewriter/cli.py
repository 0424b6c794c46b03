"""The `rewriter` command. Exit status: 0 done; 1 does not fit, or differs; 2 bad input or usage."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from . import api, display
from .backend import DEFAULT_TIMEOUT, LIBRARIES
from .errors import RewriterError, UnsupportedModelError
from .files import file_format, load, save, write_atomically
from .profiles import find_target
from .reports import RewriteReport

DOES_NOT_FIT, BAD_INPUT = 1, 2


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except RewriterError as error:
            display.error(error)
            context.exit(DOES_NOT_FIT if isinstance(error, UnsupportedModelError) else BAD_INPUT)


def _shapes(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, list[int]]:
    shapes = {}
    for text in texts:
        # Names may hold colons, as in "input:0", and sizes never do.
        name, _, sizes = text.replace("=", ":" if ":" not in text.rpartition("=")[2] else "=").rpartition(":")
        words = re.split(r"\s*[,xX\u00d7]\s*|\s+", sizes.strip().strip("[]()").strip().removesuffix(","))
        if not all(word.isdecimal() for word in words):
            raise click.BadParameter(f"{text!r} is not like NAME:1,3,320,320")
        shapes[name.strip()] = [int(word) for word in words]
    return shapes


def _values(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, Any]:
    values = {}
    for text in texts:
        name, _, value = text.rpartition("=")
        try:
            values[name.strip()] = json.loads(f"[{value}]" if "," in value and "[" not in value else value.lower())
        except ValueError:
            raise click.BadParameter(f"{text!r} is not like NAME=16000, NAME=true or NAME=[1,2]") from None
    return values


def _input_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option("--inputs", metavar="FILE.npz", help="Verify on these arrays, named as the model's inputs."),
        click.option(
            "--input-value",
            "input_values",
            multiple=True,
            callback=_values,
            metavar="NAME=VALUE",
            help="Make an input a constant.",
        ),
        click.option(
            "--input-shape",
            "input_shapes",
            multiple=True,
            callback=_shapes,
            metavar="NAME:1,3,H,W",
            help="Fix an input's free dimensions.",
        ),
    ):
        command = option(command)
    return command


_path = click.Path(path_type=Path)
_json_option = click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
_TARGET_HELP = "A name from `rewriter targets`, or a TOML file."


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="rewriter")
def main() -> None:
    """Rewrite ONNX models so that restricted backends compute them correctly."""


@main.command()
@click.argument("model", type=_path)
@click.option("--target", "-t", help=_TARGET_HELP)
@click.option("--output", "-o", type=_path, help="Where to write the result.")
@click.option("--in-place", is_flag=True, help="Overwrite MODEL.")
@_input_options
@click.option("--opset", type=int, help="Write the result at this opset.")
@click.option("--rules", multiple=True, metavar="FILE.py", help="Apply the rules in this file first.")
@click.option("--allow-approximate", is_flag=True, help="Also use rules that lose more than rounding does.")
@click.option("--verify/--no-verify", default=True, help="Compare with the original before writing.")
@_json_option
def rewrite(model: Path, output: Path | None, in_place: bool, as_json: bool, **options: Any) -> None:
    """Write a model that fits the target."""
    if in_place == (output is not None):
        raise click.UsageError("Pass either --output or --in-place.")
    if not any(options[name] for name in ("target", "opset", "rules", "input_shapes", "input_values")):
        raise click.UsageError("Nothing is asked for. Pass --target, for example --target opencv-4.5.")
    reports: list[RewriteReport] = []
    try:
        with display.working(f"Rewriting {model}"):
            result = api.rewrite(model, **options, on_report=reports.append)
    except UnsupportedModelError as error:
        if as_json:
            display.as_json({"error": str(error), "blockers": error.blockers})
        raise
    output = output or model
    if reports[0].changed or file_format(output) != file_format(model) or load(model).has_external_data:
        save(result, output)
    elif not in_place:
        write_atomically(model.read_bytes(), output)
    display.as_json(reports[0]) if as_json else display.rewritten(reports[0], model, output)


@main.command()
@click.argument("models", nargs=-1, required=True, type=_path)
@click.option("--target", "-t", required=True, help=_TARGET_HELP)
@_json_option
@click.pass_context
def check(context: click.Context, /, models: tuple[Path, ...], target: str, as_json: bool) -> None:
    """Say whether the target computes each model correctly as it is."""
    backend, status, reports = find_target(target), 0, dict[str, object]()
    for model in models:
        try:
            with display.working(f"Checking {model}"):
                reports[str(model)] = report = api.check(model, backend)
        except RewriterError as error:  # The other files still deserve an answer.
            display.error(error)
            reports[str(model)], status = {"error": str(error)}, BAD_INPUT
            continue
        status = max(status, 0 if report else DOES_NOT_FIT)
        if not as_json:
            display.checked(report, model)
    if as_json:
        display.as_json(reports)
    context.exit(status)


@main.command()
@click.argument("model", type=_path)
@click.argument("other", type=_path, required=False)
@_input_options
@click.option("--on", type=click.Choice(list(LIBRARIES), case_sensitive=False), help="Run OTHER on this backend.")
@click.option("--python", metavar="EXE", help="The Python in which the backend is installed. Default: this one.")
@click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    default=DEFAULT_TIMEOUT,
    metavar="SECONDS",
    help="When one run on the backend counts as hung.",
)
@click.option("--minimal", metavar="FILE.onnx", help="Write a small model that shows the backend's fault.")
@_json_option
@click.pass_context
def verify(context: click.Context, /, model: Path, other: Path | None, as_json: bool, **options: Any) -> None:
    """Compare OTHER, or MODEL itself, with what MODEL computes on ONNX Runtime."""
    with display.working(f"Running {model}"):
        report = api.verify(model, other, **options)
    display.as_json(report) if as_json else display.verified(report)
    context.exit(0 if report else DOES_NOT_FIT)


@main.command()
@click.argument("model", type=_path)
@_json_option
def inspect(model: Path, as_json: bool) -> None:
    """Show a model's inputs, outputs, opset, operators and size."""
    (display.as_json if as_json else display.summary)(api.inspect(model))


@main.command()
@click.argument("name", required=False)
@_json_option
def targets(name: str | None, as_json: bool) -> None:
    """List the targets, or the limits of the one named."""
    found = [find_target(name)] if name else api.targets()
    if as_json:
        display.as_json([display.describe_target(target) for target in found])
    else:
        display.limits(found[0]) if name else display.targets(found)


@main.command()
@_json_option
def rules(as_json: bool) -> None:
    """List the built-in rules."""
    (display.as_json if as_json else display.rules)([display.describe_rule(rule) for rule in api.rules()])
