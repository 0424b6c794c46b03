"""`verify`: a model against another, against the parts of a split, or against itself on a real backend."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import onnx

from ..ir.inputs import declared_sizes
from ..ir.model import FixedInputs
from ..protos.files import ModelFile, ModelSource, load_connected
from ..protos.renaming import with_names_of
from ..protos.runtime import RuntimeRefusal
from ..protos.saving import write_model
from ..protos.scopes import fed_inputs
from ..running.agreement import Criterion
from ..running.backend import Backend
from ..running.feeds import FeedSource, feed_for, save_feed
from ..running.host import BackendFailure
from ..running.locating import Locator
from ..running.reference import Reference, verify_on_runtime
from ..running.runtime import draws_numbers, without_declarations
from ..support.errors import InvalidModelError, UsageError
from ..support.reports import Verification
from .blame import blaming
from .splitting.parts import is_manifest, load_parts

_RANDOM = "The model draws random numbers, and each backend draws others. Set its noise to 0 with --inputs."


def compare(
    file: ModelFile,
    other: ModelSource | None,
    fixed: FixedInputs,
    inputs: FeedSource | None,
    on: str | os.PathLike[str] | None,
    python: str | os.PathLike[str],
    timeout: float,
    minimal: Path | None,
    criterion: Criterion,
) -> Verification:
    if is_manifest(other):
        if on:
            raise UsageError("--on takes one model, such as the core of a split")
        parts = load_parts(Path(str(other)))
        return verify_on_runtime(reference_beside(file, parts, fixed, inputs, criterion), *parts)
    candidate, notices = with_names_of(file.proto, load_connected(file if other is None else other).proto)
    reference = reference_beside(file, [candidate], fixed, inputs, criterion)
    if on is None:
        report = verify_on_runtime(reference, without_declarations(candidate))
    else:
        with Backend(on, python, timeout) as backend:
            report = verify_on_backend(reference, candidate, backend)
            if not report and draws_numbers(candidate):
                notices += (_RANDOM,)
            else:
                report = report or _with_fault(report, reference, candidate, backend, minimal)
    return replace(report, notices=(*notices, *report.notices))


def reference_beside(
    file: ModelFile,
    candidates: Sequence[onnx.ModelProto],
    fixed: FixedInputs,
    inputs: FeedSource | None,
    criterion: Criterion,
) -> Reference:
    fixed = _with_sizes_of(candidates, file.proto, fixed)
    try:
        with blaming(file, fixed):
            return Reference(file.proto, fixed, inputs, criterion)
    except RuntimeRefusal as error:
        raise InvalidModelError(f"{file.label} does not run on ONNX Runtime: {error}") from None


def _with_sizes_of(candidates: Sequence[onnx.ModelProto], original: onnx.ModelProto, fixed: FixedInputs) -> FixedInputs:
    """Adds the sizes that the candidate, or the parts of one, have fixed and the original leaves free."""
    shapes, theirs, made = dict(fixed.shapes), fed_inputs(original), set[str]()
    for candidate in candidates:
        for name, tensor in fed_inputs(candidate).items():
            if name not in theirs and name not in made:
                raise UsageError(f"only the second model has the input {name!r}")
            sizes, own = declared_sizes(tensor), declared_sizes(theirs.get(name, tensor))
            if name in theirs and name not in shapes and sizes is not None and (own is None or len(own) == len(sizes)):
                shapes[name] = [a or b for a, b in zip(own or sizes, sizes, strict=True)]
        made.update(value.name for value in candidate.graph.output)
    return replace(fixed, shapes=shapes)


def verify_on_backend(reference: Reference, candidate: onnx.ModelProto, backend: Backend) -> Verification:
    names = [value.name for value in candidate.graph.output]
    by_name = [dict(zip(reference.names, run.outputs, strict=True)) for run in reference.runs]
    wanted = [[outputs.get(name) for name in names] for outputs in by_name]
    try:
        results = backend.results(candidate, [feed_for(candidate, run.feed) for run in reference.runs], wanted)
    except BackendFailure as error:
        return replace(reference.failure(f"It fails on {backend}: {error}"), backend=str(backend))
    return replace(reference.compare(names, results), backend=str(backend))


def _with_fault(
    report: Verification,
    reference: Reference,
    candidate: onnx.ModelProto,
    backend: Backend,
    minimal: Path | None,
) -> Verification:
    faults = (Locator(candidate, run.feed, backend).first_fault() for run in reference.runs)
    if (found := next(filter(None, faults), None)) is None:
        is_equal = verify_on_runtime(reference, without_declarations(candidate))
        cause = "No single node is to blame." if is_equal else "The two models differ on ONNX Runtime too."
        return replace(report, notices=(*report.notices, cause))
    fault, small, feed = found
    if minimal:
        write_model(small, minimal, is_durable=True)
        save_feed(feed, arrays := minimal.with_suffix(".npz"))
        report = replace(report, notices=(*report.notices, f"{minimal} shows it, on the inputs in {arrays}."))
    return replace(report, fault=fault)
