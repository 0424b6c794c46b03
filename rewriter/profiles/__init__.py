"""The built-in targets, and those that users describe in TOML."""

from __future__ import annotations

import importlib
import os
import pkgutil
from pathlib import Path
from typing import TypeAlias

from ..errors import UsageError, suggest
from ..target import Target
from . import opencv
from .toml import read_profile

TargetSource: TypeAlias = Target | str | os.PathLike[str]


def builtin_targets() -> tuple[Target, ...]:
    """Each family is a module beside this one, which holds its TARGETS."""
    modules = [importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
    return tuple(target for module in modules for target in getattr(module, "TARGETS", ()))


def find_target(source: TargetSource) -> Target:
    if isinstance(source, Target):
        return source
    name, known = os.fspath(source).strip(), {target.name: target for target in builtin_targets()}
    if name.lower() in known:
        return known[name.lower()]
    if nearest := opencv.nearest_target(name.lower()):
        return nearest
    if name.lower().endswith(".toml") or Path(name).is_file():
        return read_profile(Path(name))
    hint = suggest(name, list(known)) or f"; the targets are {', '.join(known)}, or the path of a TOML file"
    raise UsageError(f"there is no target {name!r}{hint}")
