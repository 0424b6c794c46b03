"""`verify`: a model against another, against the parts of a split, or against itself on a real backend."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import onnx

from ..ir.inputs import declared_sizes
from ..ir.model import FixedInputs
from ..protos.conversions import conversions_since
from ..protos.files import ModelFile, ModelSource, load_connected
from ..protos.renaming import with_names_of
from ..protos.runtime import RuntimeRefusal
from ..protos.saving import write_model
from ..protos.scopes import fed_inputs
from ..running.agreement import Criterion
from ..running.backend import Backend
from ..running.feeds import Feed, FeedSource, feed_for, save_feed
from ..running.host import BackendFailure
from ..running.locating import Locator
from ..running.reference import Reference, verify_on_runtime
from ..running.runtime import draws_numbers, without_declarations
from ..support.errors import InvalidModelError, UsageError
from ..support.reports import Verification, names_a_core
from .blame import blaming
from .converting import in_new_layout, with_conversions
from .splitting.manifest import is_manifest, read_manifest
from .splitting.running import OtherSize, PartFailure, can_feed, run_parts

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
        parts = read_manifest(Path(str(other))).load_parts()
        file, fixed = _fed_like(file, fixed, list(parts.values()))
        reference = reference_beside(file, list(parts.values()), fixed, inputs, criterion)
        with Backend(on, python, timeout) if on else nullcontext() as backend:
            return _verify_parts(reference, parts, backend, minimal)
    loaded = load_connected(file if other is None else other).proto
    file, fixed = _fed_like(file, fixed, [loaded])
    candidate, notices = with_names_of(file.proto, loaded)
    reference = reference_beside(file, [candidate], fixed, inputs, criterion)
    if on is None:
        report = verify_on_runtime(reference, without_declarations(candidate))
    else:
        with Backend(on, python, timeout) as backend:
            report = verify_on_backend(reference, candidate, backend)
            if not report and draws_numbers(candidate):
                notices += (_RANDOM,)
            elif not report:
                located = _with_fault(report, [(candidate, run.feed) for run in reference.runs], backend, minimal)
                report = _without_a_fault(report, reference, candidate) if located is None else located
    return replace(report, notices=(*notices, *report.notices))


def _fed_like(file: ModelFile, fixed: FixedInputs, others: list[onnx.ModelProto]) -> tuple[ModelFile, FixedInputs]:
    """The original takes the inputs of a result whose own were converted."""
    for conversions in conversions_since(file.proto, others):
        fixed = replace(fixed, shapes=in_new_layout(file.proto, conversions, fixed.shapes))
        file = with_conversions(file, conversions)
    return file, fixed


def _verify_parts(
    reference: Reference, parts: Mapping[str, onnx.ModelProto], backend: Backend | None, minimal: Path | None
) -> Verification:
    known = [dict(run.feed) for run in reference.runs]
    try:
        run_parts(parts, known, backend)
        report = reference.compare_known(list(parts.values()), known)
    except OtherSize as failure:
        cure = "Pass --inputs that give that size. `verify CORE --on` compares the core alone with ONNX Runtime."
        raise UsageError(f"{failure} {cure}") from None
    except PartFailure as failure:
        report = reference.failure(str(failure))
    report = replace(report, backend=str(backend) if backend else None)
    if report or not backend:
        return report
    cores = [part for role, part in parts.items() if names_a_core(role)]
    reached = [(core, feed_for(core, values)) for core in cores for values in known if can_feed(core, values)]
    return report if (located := _with_fault(report, reached, backend, minimal)) is None else located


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
            own = list(shapes[name]) if name in shapes else own
            if name in theirs and sizes is not None and (own is None or len(own) == len(sizes)):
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


def _without_a_fault(report: Verification, reference: Reference, candidate: onnx.ModelProto) -> Verification:
    is_equal = verify_on_runtime(reference, without_declarations(candidate))
    cause = "No single node is to blame." if is_equal else "The two models differ on ONNX Runtime too."
    return replace(report, notices=(*report.notices, cause))


def _with_fault(
    report: Verification, runs: Sequence[tuple[onnx.ModelProto, Feed]], backend: Backend, minimal: Path | None
) -> Verification | None:
    faults = (Locator(model, feed, backend).first_fault() for model, feed in runs)
    if (found := next(filter(None, faults), None)) is None:
        return None
    fault, small, feed = found
    if minimal:
        write_model(small, minimal, is_durable=True)
        save_feed(feed, arrays := minimal.with_suffix(".npz"))
        report = replace(report, notices=(*report.notices, f"{minimal} shows it, on the inputs in {arrays}."))
    return replace(report, fault=fault)
