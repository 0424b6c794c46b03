"""`--html`: a report as a page."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import onnx

from ..engine.checking import find_blockers
from ..engine.provenance import at_source
from ..engine.request import Request
from ..protos.files import MODEL_SUFFIXES, ModelFile
from ..protos.transaction import Transaction
from ..support.errors import UsageError
from ..support.progress import announce
from ..support.reports import CheckReport, RewriteReport, SplitReport

_OF_OTHER_FILES = (".data", ".json", ".npz", ".py", ".toml")  # A command may read or write those too.


def page_path(html: str | os.PathLike[str] | None, file: ModelFile) -> Path | None:
    if html is None:
        return None
    if (path := Path(html)).resolve() in file.files or path.suffix.lower() in (*MODEL_SUFFIXES, *_OF_OTHER_FILES):
        raise UsageError(f"--html takes the name of a page, and {path} is that of another kind of file")
    if not path.resolve().parent.is_dir() or path.is_dir():
        raise UsageError(f"--html: no page can be written to {path}")
    return path


def write_page(
    path: Path | None,
    file: ModelFile,
    request: Request,
    report: CheckReport | RewriteReport | SplitReport,
    results: Sequence[onnx.ModelProto],
) -> None:
    if path is None:
        return
    from ..picture import page

    announce("drawing")
    source = file.as_read
    if isinstance(report, RewriteReport) and request.target:
        rules = {name: change.rule for change in report.changes for name in change.old}
        found = at_source(find_blockers(source, request.target), source.proto)
        report = replace(report, mended=tuple(replace(x, mendable=True, rule=rules.get(x.node, "")) for x in found))
    with Transaction() as transaction:
        transaction.write(path, [page(source.path.name if source.path else "model", source.proto, report, results)])
