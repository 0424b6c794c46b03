"""Finds rules. The built-in ones are loaded by name, like a user's, and use nothing that a user cannot."""

from __future__ import annotations

import importlib
import os
import pkgutil
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import TypeAlias

from ..support.errors import UsageError, suggest
from ..support.user_code import entry_points, run_file, users_fault
from .rewriting import Rule, Step

ENTRY_POINTS = "rewriter.rules"

RuleSource: TypeAlias = Step | str | os.PathLike[str]


def _steps_in(items: Iterable[object]) -> list[Step]:
    return [item for item in items if isinstance(item, Step)]


def _steps_under(package: str) -> list[Step]:
    """By the names of their files, whatever the folder. Of two rules that tie, the earlier wins."""
    found = pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}.")
    names = sorted((module.name for module in found), key=lambda name: name.rpartition(".")[2])
    return list(
        dict.fromkeys(step for name in names for step in _steps_in(vars(importlib.import_module(name)).values()))
    )


@cache
def builtin_rules() -> tuple[Rule, ...]:
    return tuple(step for step in _steps_under("rewriter.patterns") if isinstance(step, Rule))


@cache
def builtin_passes() -> tuple[Step, ...]:
    return tuple(_steps_under("rewriter.passes"))


def installed_steps() -> list[Step]:
    """An entry point names a rule, a pass, a list of them, or a module that holds some."""
    steps = []
    for entry in entry_points(ENTRY_POINTS):
        with users_fault(f"the entry point {entry.name!r} of {ENTRY_POINTS}"):
            loaded = entry.load()
            items = loaded if isinstance(loaded, list | tuple) else [loaded, *vars(loaded).values()]
            if not (found := _steps_in(items)):
                raise UsageError("it holds no rule")
        steps += found
    return steps


def listed_sources(sources: Iterable[RuleSource] | RuleSource) -> list[RuleSource]:
    return list(sources) if isinstance(sources, Iterable) and not isinstance(sources, str) else [sources]


def read_steps(sources: Iterable[RuleSource] | RuleSource) -> list[Step]:
    """Each is a rule or a pass, a file that defines some, or the name of a built-in rule."""
    steps = []
    for source in listed_sources(sources):
        if isinstance(source, Step):
            steps.append(source)
        elif not isinstance(source, str | os.PathLike):
            raise UsageError(f"{source!r} is neither a rule nor a file of rules; is its @rule(...) missing?")
        elif isinstance(source, str) and source.isidentifier() and not Path(source).is_file():
            steps.append(named(source, [*installed_steps(), *builtin_rules()]))
        elif found := _steps_in(run_file(Path(source)).values()):
            steps += found
        else:
            raise UsageError(f"{os.fspath(source)} defines no rule")
    return steps


def named(name: str, steps: Sequence[Step]) -> Step:
    if found := next((step for step in steps if step.name == name), None):
        return found
    hint = suggest(name, [step.name for step in steps]) or "; `rewriter rules` lists them"
    raise UsageError(f"there is no rule {name!r}{hint}")
