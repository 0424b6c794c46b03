"""What the pre-commit hooks do to one file, under the project's settings."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from filecmp import cmp
from pathlib import Path
from typing import Any

from ..engine.attempt import attempt
from ..engine.checking import find_blockers
from ..engine.request import Request
from ..ir.free_sizes import dimension_names
from ..ir.model import FixedInputs
from ..protos.data_files import DataFiles
from ..protos.files import ModelFile, data_files_of, file_format, in_real_folder, load, parse, with_unix_line_ends
from ..protos.renaming import read_renaming
from ..protos.transaction import Transaction, writing
from ..protos.weights import all_tensors, is_external, refer, span_of
from ..support.errors import UnsupportedModelError, UsageError, suggest
from ..support.reports import CheckReport, RewriteReport
from ..workflows.blame import blaming
from ..workflows.checking import check_file
from ..workflows.options import read_request
from ..workflows.picturing import page_path
from ..workflows.rewriting import Fitted, fit_file
from .settings import Settings


def _read(file: ModelFile, options: dict[str, Any]) -> tuple[ModelFile, Request, dict[str, str]]:
    if not options.get("target"):
        raise UsageError(
            f"{file.label} has no target: pass --target, or set it under [tool.rewriter] in pyproject.toml"
        )
    names = dimension_names(file.proto)  # A hook's arguments are for many models, and for their results too.
    options["dims"] = {name: size for name, size in options["dims"].items() if name in names or suggest(name, names)}
    renamed = read_renaming(file.proto.graph, options.pop("rename"))
    return *read_request(file, **options), renamed


def check(path: Path, settings: Settings, given: Mapping[str, Any], html: Path | None = None) -> CheckReport:
    """A source with a generated sibling need not fit itself. Its sibling has to be what `fix` would write."""
    source, file = settings.source_of(path), load(path)
    output = None if source else settings.output_for(path)
    file, request, renamed = _read(file, settings.options_for(file, given, source))
    with blaming(file, request.fixed):
        if output is None or html:
            report = check_file(file, request, page_path(html, file))
        if output is None:
            return report
        try:
            is_current = _is_current(output, file, request, renamed)
        except UnsupportedModelError:
            if (report := check_file(file, request)).mendable:  # Then the fault lies with the options.
                raise
            return report
    assert request.target
    stale = f"{output} is {'out of date' if output.exists() else 'missing'}. `rewriter fix` writes it."
    notice = f"It stands for {output}, which is up to date." if is_current else stale
    return CheckReport(request.target.name, str(request.target.evidence), is_current, True, (), (notice,))


def fix(path: Path, settings: Settings, given: Mapping[str, Any], verify: bool) -> tuple[RewriteReport, Path] | None:
    """None if nothing had to be written."""
    if source := settings.source_of(path):
        return fix(source, settings, given, verify) if source.exists() else None
    file, output = load(path), settings.output_for(path)
    file, request, renamed = _read(file, settings.options_for(file, given))
    with blaming(file, request.fixed):
        if output is None and not renamed and _needs_nothing(file, request):
            return None
        if output and output.exists() and _is_settled(output, file) and _is_current(output, file, request, renamed):
            return None
        fitted = fit_file(file, request, renamed, verify, None)
        with Transaction() as transaction:
            transaction.make_folder((output or path).parent)
            fitted.save(output or path, transaction)
    return fitted.report, output or path


def _needs_nothing(file: ModelFile, request: Request) -> bool:
    """Shapes and values are for models that need them, so they alone are no reason to touch a file."""
    assert request.target
    if file.original or any(find_blockers(file, request.target)):
        return False
    if not (request.rules or request.opset):
        return True
    outcome = attempt(file, replace(request, fixed=FixedInputs()))
    return outcome.proto is None and not outcome.blockers


def _is_settled(output: Path, source: ModelFile) -> bool:
    """Whether its data has the best name to be had. After a kill, it may still have a spare one."""
    data_files = DataFiles(in_real_folder(output), source.files)
    with writing(output):
        return not data_files_of(output) or data_files.is_read_now(next(data_files.usable()))


def _is_current(output: Path, file: ModelFile, request: Request, renamed: Mapping[str, str]) -> bool:
    """Where the tidied result failed verification, `fix` has written a plainer one. That counts too."""
    fitted = fit_file(file, request, renamed, False, None)
    is_current = output.exists() and _is_saved_as(fitted, output)
    if not is_current and output.exists() and fitted.untidied:
        with suppress(UnsupportedModelError):
            return _is_current(output, file, fitted.untidied, renamed)
    return is_current


def _is_saved_as(fitted: Fitted, output: Path) -> bool:
    if not fitted.report.changed:  # Saving spends the proto, and this one is the source's own.
        fitted = replace(fitted, file=replace(fitted.file, proto=deepcopy(fitted.file.proto)))
    with tempfile.TemporaryDirectory(prefix="rewriter-") as folder:
        with Transaction(is_durable=False) as transaction:
            fitted.save(fresh := Path(folder, output.name), transaction)
        try:
            return _are_alike(fresh, output)
        except OSError:
            return False


def _are_alike(fresh: Path, old: Path) -> bool:
    """Byte for byte, but for the line ends of text, and the name of the data file, which may have been taken."""
    if file_format(fresh) != "protobuf":
        return with_unix_line_ends(fresh.read_bytes()) == with_unix_line_ends(old.read_bytes())
    if not (fresh_data := data_files_of(fresh)):
        return cmp(fresh, old, shallow=False)
    if len(old_data := data_files_of(old)) != 1:
        return False
    proto = parse(old)
    for tensor in filter(is_external, all_tensors(proto)):
        refer(tensor, replace(span_of(tensor), path=Path(min(fresh_data).name)))
    return proto.SerializeToString() == fresh.read_bytes() and cmp(min(fresh_data), min(old_data), shallow=False)
