"""What the pre-commit hooks do to one file, under the project's settings."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from filecmp import cmp
from pathlib import Path
from typing import Any

from .analysis import find_blockers
from .blame import naming
from .driver import Request, attempt
from .errors import UsageError
from .files import ModelFile, load
from .fitting import Fitted, check_file, fit_file
from .model import Pins
from .naming import read_renaming
from .options import read_request
from .pins import declared_sizes
from .reports import CheckReport, RewriteReport
from .saving import Transaction
from .scopes import fed_inputs
from .settings import Settings


def options_for(
    file: ModelFile, settings: Settings, given: Mapping[str, Any], path: Path | None = None
) -> dict[str, Any]:
    """The settings, under what is `given`. They cover many models, so what does not concern this one is left out."""
    options = settings.options_for(path or file.path or Path())
    options.pop("output", None)
    fed, outputs = fed_inputs(file.proto), [value.name for value in file.proto.graph.output]
    free = [name for name, tensor in fed.items() if None in (declared_sizes(tensor) or [None])]
    concerned = {"input_shapes": free, "input_values": list(fed), "rename": [*fed, *outputs]}
    for key, names in concerned.items():
        options[key] = {
            name: item for name, item in options.get(key, {}).items() if name in names or (names and not name)
        }
    for key, value in given.items():
        if isinstance(value, dict) and "" not in (*value, *options.get(key, ())):
            value = {**options.get(key, {}), **value}
        elif key in ("rules", "disable"):
            value = [*options.get(key, ()), *value]
        options[key] = value or options.get(key, value)
    return options


def _read(file: ModelFile, options: dict[str, Any]) -> tuple[Request, dict[str, str]]:
    if not options.get("target"):
        raise UsageError(
            f"{file.label} has no target: pass --target, or set it under [tool.rewriter] in pyproject.toml"
        )
    renamed = read_renaming(file.proto.graph, options.pop("rename"))
    return read_request(file, **options), renamed


def check(path: Path, settings: Settings, given: Mapping[str, Any]) -> CheckReport:
    """A source with a generated sibling need not fit itself. Its sibling has to be what `fix` would write."""
    source, file = settings.source_of(path), load(path)
    output = None if source else settings.output_for(path)
    request, renamed = _read(file, options_for(file, settings, given, source))
    with naming(file):
        report = check_file(file, request)
        if output is None or not report.mendable:
            return report
        fitted = fit_file(file, request, renamed, False, None)
        if _is_current(output, fitted):
            return replace(report, fits=True, blockers=(), notices=(f"It stands for {output}, which is up to date.",))
    state = "is out of date" if output.exists() else "is missing"
    return replace(report, fits=False, blockers=(), notices=(f"{output} {state}. `rewriter fix` writes it.",))


def fix(path: Path, settings: Settings, given: Mapping[str, Any], verify: bool) -> tuple[RewriteReport, Path] | None:
    """None if nothing had to be written."""
    if source := settings.source_of(path):
        return fix(source, settings, given, verify) if source.exists() else None
    file, output = load(path), settings.output_for(path)
    request, renamed = _read(file, options_for(file, settings, given))
    with naming(file):
        if output is None and not renamed and _needs_nothing(file, request):
            return None
        if output and output.exists() and _is_current(output, fit_file(file, request, renamed, False, None)):
            return None
        fitted = fit_file(file, request, renamed, verify, None)
        with Transaction() as transaction:
            transaction.make_folder((output or path).parent)
            fitted.save(output or path, transaction)
    return fitted.report, output or path


def _needs_nothing(file: ModelFile, request: Request) -> bool:
    """Shapes and values are for models that need them, so they alone are no reason to touch a file."""
    assert request.target
    if any(find_blockers(file, request.target)):
        return False
    outcome = attempt(file, replace(request, pins=Pins()))
    return outcome.proto is None and not outcome.blockers


def _is_current(output: Path, fitted: Fitted) -> bool:
    with tempfile.TemporaryDirectory(prefix="rewriter-") as folder:
        if not fitted.report.changed:  # Saving spends the proto, and this one is the source's own.
            copy = deepcopy(fitted.file.proto)
            fitted = replace(fitted, file=replace(fitted.file, proto=copy))
        with Transaction(is_durable=False) as transaction:
            fitted.save(Path(folder, output.name), transaction)
        pairs = [(fresh, output.with_name(fresh.name)) for fresh in Path(folder).iterdir()]
        return all(old.is_file() and cmp(fresh, old, shallow=False) for fresh, old in pairs)
