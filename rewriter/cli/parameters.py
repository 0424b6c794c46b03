"""The options that several commands take."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

from ..protos.files import MODEL_SUFFIXES
from ..running.host import DEFAULT_TIMEOUT
from ..support.errors import UsageError
from ..workflows.converting import read_layout, read_type
from . import arguments
from .settings import Settings, find_settings

_Command = Callable[..., None]


def read_by(read: Callable[[Any], Any]) -> Callable[[click.Context, click.Parameter, Any], Any]:
    def callback(context: click.Context, option: click.Parameter, given: Any) -> Any:
        try:
            return None if given is None else read(given)
        except UsageError as error:
            raise UsageError(f"{option.opts[0]}: {error}") from None

    return callback


def several(
    flag: str, read: Callable[[Iterable[str]], Any], metavar: str, text: str, *name: str
) -> Callable[[_Command], _Command]:
    return click.option(flag, *name, multiple=True, callback=read_by(read), metavar=metavar, help=text)


def _together(*options: Callable[[_Command], _Command]) -> Callable[[_Command], _Command]:
    def decorate(command: _Command) -> _Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


PATH = click.Path(path_type=Path, readable=False)
as_json = click.option(
    "--json",
    "as_json",
    is_flag=True,
    is_eager=True,
    callback=lambda context, _, value: context.meta.setdefault("json", value),
    help="Print the report as JSON.",
)
fixed_inputs = _together(
    several("--dim", arguments.read_dims, "NAME=SIZE", "Fix a named dimension, and those that follow.", "dims"),
    several("--input-shape", arguments.read_shapes, "NAME:1,3,H,W", "Fix an input's free dimensions.", "input_shapes"),
    several("--input-value", arguments.read_values, "NAME=VALUE", "Make an input a constant.", "input_values"),
)
_REVERSE = "--reverse-channels"
_conversions = _together(
    several("--input-type", arguments.by_input(read_type), "[NAME:]TYPE", "Feed this type, such as uint8."),
    several("--input-layout", arguments.by_input(read_layout), "[NAME:]nhwc", "Feed an image in this layout."),
    several(_REVERSE, arguments.read_flagged, "[NAME:]", "Feed BGR to a model for RGB, or the other way round."),
    several("--input-mean", arguments.by_input(arguments.read_numbers), "[NAME:]A,B,C", "Have the model take it off."),
    several("--input-std", arguments.by_input(arguments.read_numbers), "[NAME:]A,B,C", "And then divide by this."),
)


class Command(click.Command):
    def parse_args(self, context: click.Context, words: list[str]) -> list[str]:
        """A flag that may name an input must not take a model's path for that name."""
        following = zip(words, [*words[1:], "-"], strict=False)
        spelt = [f"{word}=" if word == _REVERSE and not _is_name(after) else word for word, after in following]
        return super().parse_args(context, spelt)


def _is_name(word: str) -> bool:
    return not (word.startswith("-") or word.lower().endswith(MODEL_SUFFIXES) or os.path.isfile(word))  # noqa: PTH113


html = click.option("--html", type=PATH, metavar="FILE", help="Also write a page that shows the model and the report.")
verbose = click.option("--verbose", "-v", is_flag=True, help="Leave nothing out.")
target = click.option("--target", "-t", help="A name from `rewriter targets`, or a TOML or Python file.")
rules = several("--rules", list, "FILE.py|NAME", "Apply this file's rules, or this built-in rule, first.")
settings = click.option(
    "--settings/--no-settings",
    default=True,
    callback=lambda _, __, wanted: find_settings() if wanted else Settings(),
    help="Take defaults from [tool.rewriter] in pyproject.toml.",
)
request = _together(
    target,
    fixed_inputs,
    _conversions,
    click.option("--opset", type=int, help="Write the result at this opset."),
    rules,
    several("--disable", arguments.read_names, "RULE", "Do not use this rule."),
    click.option("--allow-approximate", is_flag=True, help="Also use rules that lose more than rounding does."),
    settings,
)
verify = click.option("--verify/--no-verify", default=True, help="Compare with the original before writing.")
criterion = _together(
    click.option("--min-cosine", type=float, metavar="C", help="Outputs agree at this cosine to the original's."),
    click.option("--tolerance", type=float, metavar="T", help="Outputs agree within this share of a channel's range."),
)
FEED_HELP = "Verify on these arrays, named as the model's inputs."
python = click.option(
    "--python", metavar="EXE", help="The Python in which the backend is installed. Default: this one."
)


def backend(purpose: str) -> Callable[[_Command], _Command]:
    return _together(
        click.option("--on", metavar="NAME|RUNNER.py", help=purpose),
        python,
        click.option(
            "--timeout",
            type=click.FloatRange(0, min_open=True),
            default=DEFAULT_TIMEOUT,
            metavar="SECONDS",
            help="When one run on the backend counts as hung.",
        ),
    )
