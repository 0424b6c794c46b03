"""Holds a rewritten model to the original before it is handed out."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import onnx

from ..engine.fitting import fit
from ..engine.request import Request
from ..ir.amending import amend
from ..ir.model import FixedInputs
from ..language.rewriting import Exactness
from ..protos.files import ModelFile
from ..protos.quantization import is_quantized
from ..protos.runtime import RuntimeRefusal
from ..running.agreement import Criterion
from ..running.feeds import FeedSource
from ..running.float16 import errors_in_float16
from ..running.quantized import after_tipping
from ..running.reference import Reference, verify_on_runtime
from ..support.errors import VerificationError
from ..support.progress import announce
from ..support.reports import UNVERIFIED, Verification
from .audit import Audit, RuleAtFault

_MAX_FLIPPED = 1e-4  # The share of an output's elements that rounding may tip over a threshold.
_CHECK_ACCURACY = "Check accuracy on your own data, or set a bound with --min-cosine or --tolerance."
_WORTH_TELLING = 0.02  # An error in float16, as a share of its output's range.


def criterion_of(request: Request) -> Criterion:
    return Criterion(request.min_cosine, request.tolerance)


def reference_for(
    file: ModelFile, request: Request, fixed: FixedInputs, inputs: FeedSource | None, notices: list[str]
) -> Reference | None:
    """`fixed` are the request's, and what was conceded beyond them."""
    announce("verifying")
    try:
        return Reference(amend(file.proto).proto, fixed, inputs, criterion_of(request))
    except RuntimeRefusal as error:
        if fixed.shapes != request.fixed.shapes and reference_for(file, request, request.fixed, inputs, []):
            problem = f"{file.label} needs a fixed batch, and does not run on a batch of 1"
            raise VerificationError(f"{problem}. Choose one with --dim or --input-shape. {error}") from None
        notices.append(f"{UNVERIFIED}, as the original does not run on ONNX Runtime: {error} {_cure(inputs)}")
        return None


def _cure(inputs: FeedSource | None) -> str:
    own = "If it needs real inputs, pass some with --inputs FILE.npz (for `split`, --feed)."
    return own if inputs is None else "Check the arrays given with --inputs, or compare the two models yourself."


def with_warning_last(notices: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(notices, key=lambda notice: notice.startswith(UNVERIFIED)))


def accepted(
    file: ModelFile, request: Request, reference: Reference, parts: Sequence[onnx.ModelProto], notices: list[str]
) -> Verification:
    """Raises `VerificationError`, unless the parts agree with the original or differ only as rounding makes them."""
    if verification := verify_on_runtime(reference, *parts):
        notices += verification.notices
        return verification
    blame, imprecise, approximations = _audit(file, request, reference)
    differing = [output for output in verification.outputs if not output.agrees]
    problems = "; ".join(f"the output {output.name!r} {output.problem}" for output in differing)
    if reference.criterion:
        raise VerificationError(
            " ".join([f"{file.label} was rewritten, but {problems}.", *verification.notices, blame]).strip()
        )
    # A result that does not run, has another shape or holds NaN has an infinite error, which no step explains.
    is_finite = all(math.isfinite(output.error) for output in differing)
    usual = [run for run in reference.runs if not run.kind.is_extreme]
    if not blame and is_finite and approximations:
        cause = f"That comes from {', '.join(approximations)}, within the stated error. {_CHECK_ACCURACY}"
        notices += [*verification.notices, f"On ONNX Runtime, {problems}. {cause}"]
        return verification
    if (
        not blame
        and len(usual) < len(reference.runs)
        and (as_usual := verify_on_runtime(reference.only(usual), *parts))
    ):
        cause = "Every rule agrees on its own there, so the model magnifies rounding errors on such inputs."
        notices += [*as_usual.notices, *([] if imprecise else [f"On ONNX Runtime, {problems}. {cause}"])]
        return as_usual
    if not blame and is_finite and imprecise:
        cause = f"ONNX Runtime loses digits in {imprecise[0]}, where the result agrees with float64."
        notices += [*verification.notices, f"On ONNX Runtime, {problems}. {cause}"]
        return verification
    if not blame and is_finite and is_quantized(file.proto):
        cause = "Rounding has tipped quantized values by a step, which later layers magnify."
        if request.weakest is Exactness.APPROXIMATE:
            notices += [*verification.notices, f"On ONNX Runtime, {problems}. {cause} {_CHECK_ACCURACY}"]
            return verification
        blame = f"{cause} --allow-approximate accepts that."
    if blame or any(output.share_differing > _MAX_FLIPPED for output in differing):
        blame = (
            blame or "No single rule changes a value beyond the tolerance, so the model may magnify rounding errors."
        )
        raise VerificationError(
            " ".join([f"{file.label} was rewritten, but {problems}.", *verification.notices, blame])
        )
    notices += verification.notices
    notices += [
        f"{output.share_differing:.3%} of the output {output.name!r} differs, though every rule agrees on its own: "
        "rounding has tipped near-ties, as in an ArgMax."
        for output in differing
    ]
    return verification


def in_float16(file: ModelFile, reference: Reference, result: onnx.ModelProto) -> list[str]:
    """Notices on what float16 does to the result. Raises if it overflows where the original does not."""
    announce("rounding to float16")
    if max(after := errors_in_float16(result, reference.runs) or [0]) <= _WORTH_TELLING:
        return []
    before = errors_in_float16(amend(file.proto).proto, reference.runs) or [math.inf] * len(after)
    if any(
        math.isfinite(old) and math.isinf(new) and not run.kind.is_extreme
        for run, old, new in zip(reference.runs, before, after, strict=True)
    ):
        raise VerificationError(f"{file.label} was rewritten, but overflows float16 where the original does not")
    run, old, new = max(zip(reference.runs, before, after, strict=True), key=lambda each: each[2])
    fates = ["overflows" if math.isinf(error) else f"is off by {error:.1%} of its range" for error in (new, old)]
    inputs = reference.origin if run.kind.is_ordinary else run.kind
    return [f"With each tensor rounded to float16, an output {fates[0]} on {inputs}. The original's {fates[1]}."]


def tipping_notice(file: ModelFile, reference: Reference) -> list[str]:
    """ONNX Runtime may round a result just as it does the original, where no other backend will."""
    if not is_quantized(file.proto) or not (moved := after_tipping(reference, amend(file.proto).proto)):
        return []
    cause = "Another backend may tip a quantized value to the next step, which later layers magnify"
    effect = f"moves {moved.name!r} by {moved.error:.2g}, to a cosine of {moved.cosine:.5g}"
    return [f"{cause}: in the original, that {effect}."]


def _audit(file: ModelFile, request: Request, reference: Reference) -> tuple[str, list[str], list[str]]:
    """What names the rule at fault, the nodes at which the reference is off, and the rules that approximate."""
    announce("looking for the rule at fault")
    imprecise, approximations = [], dict[str, None]()
    is_expected = request.weakest is Exactness.APPROXIMATE and is_quantized(file.proto)  # Every run then differs.
    try:
        for run in reference.differing[: 1 if is_expected else None]:
            used = fit(file, replace(request, observe=(audit := Audit(run)))).job.applied
            imprecise += audit.imprecise
            approximations |= dict.fromkeys(name for name in audit.approximations if name in used)
    except RuleAtFault as fault:
        return str(fault), [], []
    return "", imprecise, list(approximations)
