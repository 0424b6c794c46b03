"""Finds backends and their targets: built in, installed, or described by a user in TOML or Python.

A backend is a module. Its targets are the `Target`s that it holds, alone or as `TARGETS`, its rules serve only those,
and its runner is the `runner.py` beside it.
"""

from __future__ import annotations

import os
import pkgutil
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias

import onnx

from ..language.rewriting import Step
from ..support.errors import UsageError, suggest
from ..support.user_code import entry_points, run_file, users_fault
from .target import Release, Target

BUILT_IN = ENTRY_POINTS = "rewriter.backends"

TargetSource: TypeAlias = Target | str | os.PathLike[str]


def _unchanged(model: onnx.ModelProto, *_: object) -> onnx.ModelProto:
    return model


@dataclass(frozen=True)
class Runner:
    name: str
    file: Path
    adapt: Callable[[onnx.ModelProto, Mapping[str, Any], Release], onnx.ModelProto] = _unchanged
    has_exact_shapes: bool = False  # Most backends drop and add axes of size 1.


@dataclass(frozen=True)
class Plugin:
    """A backend, which is imported when something of it is first asked for."""

    name: str
    module_name: str

    @cached_property
    def module(self) -> ModuleType:
        with users_fault(f"the entry point {self.name!r} of {ENTRY_POINTS}"):
            return import_module(self.module_name)

    @property
    def own_targets(self) -> list[Target]:
        held = [*getattr(self.module, "TARGETS", ()), *vars(self.module).values()]
        return list({item.name: item for item in held if isinstance(item, Target)}.values())

    def stamped(self, target: Target) -> Target:
        return replace(target, backends=(*target.backends, self.module_name))

    def target_named(self, name: str) -> Target | None:
        found = next((target for target in self.own_targets if _plain(target.name) == name), None)
        found = found or getattr(self.module, "nearest_target", lambda _: None)(name)
        return found and self.stamped(found)

    @property
    def runner(self) -> Runner | None:
        beside = Path(self.module.__file__ or "").with_name("runner.py") if self.module.__package__ else None
        file = getattr(self.module, "RUNNER", None) or (beside if beside and beside.is_file() else None)
        adapt = getattr(self.module, "adapt_for_runner", _unchanged)
        return Runner(self.name, Path(file), adapt, getattr(self.module, "HAS_EXACT_SHAPES", False)) if file else None


def _plain(name: str) -> str:
    return re.sub(r"[\s_]+", "-", name.strip().lower())


def _plugins(first: str = "") -> Iterator[Plugin]:
    """The built-in ones, beginning with that name, and then the installed ones."""
    names = [module.name for module in pkgutil.iter_modules(import_module(BUILT_IN).__path__)]
    yield from (Plugin(name, f"{BUILT_IN}.{name}") for name in sorted(names, key=lambda name: name != first))
    yield from (Plugin(entry.name, entry.module) for entry in entry_points(ENTRY_POINTS))


def known_targets() -> list[Target]:
    targets: dict[str, Target] = {}
    for plugin in _plugins("opencv"):
        targets |= {target.name: plugin.stamped(target) for target in plugin.own_targets if target.name not in targets}
    return list(targets.values())


def steps_for(target: Target) -> list[Step]:
    """The rules and passes that its backend brings, and those of the backends whose targets it extends."""
    imported = [plugin for plugin in (() if target.backends else _plugins()) if plugin.module_name in sys.modules]
    holders = [plugin.module_name for plugin in imported if any(own is target for own in plugin.own_targets)]
    modules = map(import_module, dict.fromkeys([*target.backends, *holders]))
    held = [item for module in modules for item in (*getattr(module, "RULES", ()), *vars(module).values())]
    return list(dict.fromkeys(item for item in held if isinstance(item, Step)))


def find_runner(text: str) -> Runner:
    """A runner's file, or the runner of the backend or target of that name."""
    if text.strip().lower().endswith(".py"):
        if not (file := Path(text.strip()).expanduser()).is_file():
            raise UsageError(f"there is no runner {text!r}")
        return Runner(file.stem, file)
    name = _plain(text)
    for plugin in _plugins(name.partition("-")[0]):
        if (_plain(plugin.name) == name or plugin.target_named(name)) and plugin.runner:
            return plugin.runner
    names = ", ".join(plugin.name for plugin in _plugins() if plugin.runner)
    raise UsageError(f"a model can run on {names}, or by a runner's .py file, but not on {text!r}")


def find_target(source: TargetSource) -> Target:
    """A built-in or installed target by its name, or the one that a TOML or Python file describes."""
    if not isinstance(source, Target | str | os.PathLike):
        raise UsageError(f"a target is a name, a path or a Target, not a {type(source).__name__}")
    return source if isinstance(source, Target) else find_target_from(os.fspath(source), Path())


def find_target_from(text: str, folder: Path, extending: Sequence[Path] = ()) -> Target:
    path = folder / Path(text.strip()).expanduser()
    if path.suffix.lower() == ".py":
        return _defined_in(path)
    if path.suffix.lower() != ".toml" and (found := _named(_plain(text))):
        return found
    if path.suffix.lower() == ".toml" or os.path.isfile(path):  # noqa: PTH113  It takes a name that is too long.
        from .toml import read_profile

        if path.resolve() in extending:
            raise UsageError(f"{path} extends itself")
        return read_profile(path, lambda base: find_target_from(base, path.parent, [*extending, path.resolve()]))
    known = [target.name for target in known_targets()]
    near = suggest(text, main_names(known)) or "."
    others = "`rewriter targets` lists all. Any other backend can be fitted by running it: `rewrite --on RUNNER.py`"
    raise UsageError(f"there is no target {text!r}{near} {others}")


def family_of(name: str) -> str:
    return re.sub(r"-?\d[\d.]*$", "", name) if re.search(r"-\d|\d\.", name) else name


def main_names(names: Sequence[str]) -> list[str]:
    """Without those of single releases that another covers."""
    return [name for name in names if name.rpartition(".")[0] not in names]


def _named(name: str) -> Target | None:
    return next(filter(None, (plugin.target_named(name) for plugin in _plugins(name.partition("-")[0]))), None)


def _defined_in(path: Path) -> Target:
    """The last one, since those before it may be what it extends."""
    targets = [item for item in run_file(path).values() if isinstance(item, Target)]
    if not targets:
        raise UsageError(f"{path} defines no Target")
    return targets[-1]
