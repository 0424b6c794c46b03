"""`rewrite`: from a request to a verified model and its report."""

from __future__ import annotations

import gc
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import onnx

from ..analysis.precision import Precision
from ..analysis.quantization import count_steps_in
from ..engine.attempt import Outcome
from ..engine.checking import find_blockers
from ..engine.declaring import declare_shapes
from ..engine.fitting import fit
from ..engine.placement import placement_in
from ..engine.provenance import changes_in
from ..engine.request import ANY_BACKEND, Request
from ..language.rewriting import Exactness
from ..protos.files import ModelFile, file_format
from ..protos.quantization import is_quantized
from ..protos.renaming import rename_interface
from ..protos.saving import ModelWriter
from ..protos.transaction import Transaction
from ..protos.versions import default_opset
from ..protos.weights import weight_bytes
from ..running.feeds import FeedSource, read_feed
from ..running.quantized import ranges_on
from ..support.errors import VerificationError
from ..support.reports import RewriteReport
from ..targets.target import Target
from .accepting import accepted, in_float16, reference_for, tipping_notice, with_warning_last
from .refusing import refusal, slowdown_notice, split_offer

_WORTH_COLLECTING = 128 << 20  # Bytes of weights.


@dataclass(frozen=True)
class Fitted:
    file: ModelFile  # The result, with the place of the source. Unchanged, it is the source's own proto.
    report: RewriteReport
    is_external: bool  # Whether its weights go beside it.
    untidied: Request | None  # What is tried next if this result fails verification.

    def free_source(self) -> None:
        """The engine's graph is full of cycles, and would hold the source's weights until the next collection."""
        if self.report.weight_bytes[0] > _WORTH_COLLECTING:
            gc.collect()

    def save(self, path: Path, transaction: Transaction) -> None:
        """Spends the result. A file that needed no change is copied byte for byte, or left alone."""
        source = self.file.path
        is_same = source and not self.report.changed and file_format(path) == file_format(source)
        if is_same and source and source.resolve() == path.resolve():
            finds_its_data = not self.file.has_external_data or source.parent.resolve() == path.parent.resolve()
            if finds_its_data:
                return
        writer = ModelWriter(self.file.proto, path, transaction, self.file, self.is_external)
        if is_same and source and source.is_file() and not self.file.has_external_data:
            writer.copy(source)
        else:
            writer.write()


def fit_file(
    file: ModelFile, request: Request, renamed: Mapping[str, str], verify: bool, inputs: FeedSource | None
) -> Fitted:
    request = calibrated(file, request, inputs)
    target, outcome = request.target, fit(file, request)
    if outcome.blockers:
        raise refusal(file, request, outcome.blockers, offer=split_offer(file, request, outcome))
    if outcome.proto and target and target.is_backend:
        declare_shapes(outcome.job.model.graph, outcome.proto.graph)
    notices = [*_with_new_names(request.notices, renamed), *outcome.job.notices, *_withheld(request)]
    verification = None
    untidied = replace(request, disabled=request.disabled | tidying) if (tidying := outcome.job.tidied_by) else None
    if outcome.proto and verify and (reference := reference_for(file, request, outcome.fixed, inputs, notices)):
        try:
            verification = accepted(file, replace(request, fixed=outcome.fixed), reference, [outcome.proto], notices)
        except VerificationError:
            if not untidied:
                raise
        if not verification and untidied:  # Speed is not worth a difference, even one from rounding.
            return fit_file(file, untidied, renamed, verify, inputs)
        if not verification and is_quantized(file.proto):
            outcome.job.exactness = Exactness.APPROXIMATE
        notices += tipping_notice(file, reference)
        if target and target.precision is Precision.FLOAT16:
            notices += in_float16(file, reference, outcome.proto)
    result = _renamed(file, request, outcome, renamed) if renamed else outcome.proto or file.proto
    notices += slowdown_notice(file, request, outcome.job) if outcome.proto else []
    placed = placement_in(result, target)
    source, integers, floats = file.as_read.proto, None, None
    if is_quantized(file.proto):
        integers, floats = zip(count_steps_in(source), count_steps_in(result), strict=True)
    report = RewriteReport(
        target=target.name if target else None,
        evidence=str(target.evidence) if target else None,
        changed=result is not file.proto,
        nodes=(len(source.graph.node), len(result.graph.node)),
        weight_bytes=(weight_bytes(source), weight_bytes(result)),
        arithmetic=outcome.arithmetic,
        opset=(default_opset(source), default_opset(result)),
        applied=dict(outcome.job.applied.most_common()),
        exactness=str(outcome.job.exactness),
        notices=with_warning_last([*notices, *(target or ANY_BACKEND).notices(result)]),
        verification=verification,
        on_cpu=placed.on_cpu,
        share_on_npu=placed.share_on_npu,
        integer_operators=integers,
        float_operators=floats,
        changes=tuple(changes_in(outcome.job, source, result)) if outcome.proto else (),
    )
    return Fitted(replace(file, proto=result, original=None), report, keeps_external_data(file, target), untidied)


def calibrated(file: ModelFile, request: Request, inputs: FeedSource | None) -> Request:
    if inputs is None or not is_quantized(file.proto):
        return request
    return replace(request, calibrate=partial(ranges_on, read_feed(inputs, file.proto, request.fixed)))


def keeps_external_data(file: ModelFile, target: Target | None) -> bool:
    return file.has_external_data and (target is None or target.reads_external_data(file))


def _with_new_names(notices: Sequence[str], renamed: Mapping[str, str]) -> list[str]:
    return [next((x.replace(repr(a), repr(b)) for a, b in renamed.items() if repr(a) in x), x) for x in notices]


def _withheld(request: Request) -> list[str]:
    names = [rule.name for rule in request.rules if rule.exactness > request.weakest]
    return [f"The rule {name} is approximate, and was not used without --allow-approximate." for name in names]


def _renamed(file: ModelFile, request: Request, outcome: Outcome, renamed: Mapping[str, str]) -> onnx.ModelProto:
    result = outcome.proto or deepcopy(file.proto)
    rename_interface(result.graph, renamed)
    if request.target and (blockers := list(find_blockers(ModelFile(result), request.target))):
        raise refusal(file, request, blockers, f"{file.label}, with the new names,")
    return result
