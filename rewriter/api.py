"""The functions behind the commands."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx

from .analysis import find_blockers
from .audit import Audit, RuleAtFault
from .backend import DEFAULT_TIMEOUT, Backend
from .driver import Outcome, Request, fit
from .errors import InvalidModelError, UnsupportedModelError, UsageError, VerificationError
from .feeds import FeedSource, save_feed
from .files import ModelFile, ModelSource, load, save
from .library import builtin_rules, rules_in_file
from .locating import Locator
from .pins import read_pins
from .profiles import TargetSource, builtin_targets, find_target
from .reports import CheckReport, ModelSummary, RewriteReport, Verification, explain
from .rewriting import Exactness, Rule
from .runtime import RuntimeRefusal
from .schemas import NEWEST_OPSET
from .summary import summarize
from .target import Evidence, Target
from .verification import Reference, verify_on_backend, verify_on_runtime, with_sizes_of
from .versions import default_opset

_MAX_FLIPPED = 1e-4  # The share of an output's elements that rounding may tip over a threshold.

_log = logging.getLogger("rewriter")


def rewrite(
    model: ModelSource,
    target: TargetSource | None = None,
    *,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    input_values: Mapping[str, Any] | None = None,
    opset: int | None = None,
    rules: Iterable[Rule | str | os.PathLike[str]] = (),
    allow_approximate: bool = False,
    verify: bool = True,
    inputs: FeedSource | None = None,
    on_report: Callable[[RewriteReport], object] | None = None,
) -> onnx.ModelProto:
    """A new model that computes the same and that the target computes correctly.

    Raises `UnsupportedModelError` with every blocker if there is none. `rules` are rules, or Python files
    that define some. The result is compared with the original on ONNX Runtime, on `inputs` if given.
    Notices go to the logger "rewriter", unless `on_report` takes them with the rest of the report.
    """
    backend = None if target is None else find_target(target)
    weakest = Exactness.APPROXIMATE if allow_approximate else Exactness.ROUNDING
    own_rules = _read_rules(rules)
    file = load(model)
    pins = read_pins(file.proto, input_shapes, input_values)
    request = Request(_at_opset(backend, opset), pins, opset, own_rules, weakest=weakest)
    with _naming(file):
        outcome = fit(file, request)
    if outcome.blockers:
        goal = backend.name if backend else f"opset {opset or default_opset(file.proto)}"
        lines = [f"{file.label} does not fit {goal}:", explain(outcome.blockers), backend.caveat if backend else ""]
        raise UnsupportedModelError("\n".join(filter(None, lines)), outcome.blockers)
    result, notices = outcome.proto, outcome.job.notices
    notices += [
        f"The rule {rule.name} is approximate, and was not used without --allow-approximate."
        for rule in own_rules
        if rule.exactness > weakest
    ]
    verification = _verified(file, request, outcome, inputs) if result and verify else None
    if result is None:
        result = onnx.ModelProto()
        result.CopyFrom(file.proto)
    notices += backend.notices(result) if backend else ()
    report = RewriteReport(
        target=backend.name if backend else None,
        changed=outcome.proto is not None,
        nodes=(len(file.proto.graph.node), len(result.graph.node)),
        opset=(default_opset(file.proto), default_opset(result)),
        applied=dict(outcome.job.applied.most_common()),
        exactness=str(outcome.job.exactness),
        notices=tuple(notices),
        verification=verification,
    )
    if on_report:
        on_report(report)
    for notice in () if on_report else notices:
        _log.warning(notice)
    return result


def _read_rules(sources: Iterable[Rule | str | os.PathLike[str]]) -> list[Rule]:
    rules = []
    for source in [sources] if isinstance(sources, Rule | str | os.PathLike) else sources:
        if not isinstance(source, Rule | str | os.PathLike):
            raise UsageError(f"{source!r} is neither a rule nor a file of rules; is its @rule(...) missing?")
        rules += [source] if isinstance(source, Rule) else rules_in_file(Path(source))
    return rules


def _at_opset(target: Target | None, opset: int | None) -> Target | None:
    if opset is None:
        return target
    newest = (target and target.max_opset) or NEWEST_OPSET
    if not 7 <= opset <= newest:
        raise UsageError(f"the opset must be from 7 to {newest}, not {opset}")
    return replace(target or Target(f"opset {opset}", "", Evidence.DOCUMENTED), max_opset=opset)


@contextmanager
def _naming(file: ModelFile) -> Iterator[None]:
    try:
        yield
    except InvalidModelError as error:
        raise InvalidModelError(f"{file.label}: {error}") from None


def _verified(file: ModelFile, request: Request, outcome: Outcome, inputs: FeedSource | None) -> Verification | None:
    assert outcome.proto
    try:
        reference = Reference(file.proto, outcome.pins, inputs)
    except RuntimeRefusal as error:
        outcome.job.notices.append(f"Not verified, as the original does not run on ONNX Runtime: {error}")
        return None
    verification = verify_on_runtime(reference, outcome.proto)
    differing = [output for output in verification.outputs if not output.agrees]
    blame = _blame(file, replace(request, pins=outcome.pins), reference) if differing else ""
    if blame or any(output.share_differing > _MAX_FLIPPED for output in differing):
        problems = "; ".join(f"the output {output.name!r} {output.problem}" for output in differing)
        blame = (
            blame or "No single rule changes a value beyond the tolerance, so the model may magnify rounding errors."
        )
        raise VerificationError(
            " ".join([f"{file.label} was rewritten, but {problems}.", *verification.notices, blame])
        )
    outcome.job.notices += verification.notices
    outcome.job.notices += [
        f"{output.share_differing:.3%} of the output {output.name!r} differs, though every rule agrees on its own: "
        "rounding has tipped near-ties, as in an ArgMax."
        for output in differing
    ]
    return verification


def _blame(file: ModelFile, request: Request, reference: Reference) -> str:
    """Empty if every application of a rule agrees on its own."""
    try:
        for run in reference.runs:
            fit(file, replace(request, observe=Audit(run.feed)))
    except RuleAtFault as fault:
        return str(fault)
    return ""


def check(model: ModelSource, target: TargetSource) -> CheckReport:
    """Whether the target computes the model correctly as it is and, if not, what `rewrite` can mend."""
    backend, file = find_target(target), load(model)
    with _naming(file):
        blockers = list(find_blockers(file, backend))
        if not blockers:
            return CheckReport(backend.name, True, True, (), tuple(backend.notices(file.proto)))
        outcome = fit(file, Request(backend))
    lasting = {blocker.output or blocker.limit: blocker for blocker in outcome.blockers}
    advised = [
        replace(blocker, advice=same.advice)
        if (same := lasting.pop(blocker.output or blocker.limit, None))
        else replace(blocker, mendable=True)
        for blocker in blockers
    ]
    return CheckReport(
        backend.name,
        False,
        not outcome.blockers,
        (*advised, *lasting.values()),
        tuple(filter(None, [backend.caveat])),
    )


def verify(
    model: ModelSource,
    other: ModelSource | None = None,
    *,
    inputs: FeedSource | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    input_values: Mapping[str, Any] | None = None,
    on: str | None = None,
    python: str | os.PathLike[str] | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    minimal: str | os.PathLike[str] | None = None,
) -> Verification:
    """Compares `other`, or the model itself, with what the model computes on ONNX Runtime.

    `inputs` is a mapping from names to arrays, or an .npz file. Without it, inputs are generated.
    With `on`, the other side runs on that backend as it is installed in `python`. If that differs, the
    report names the first node to go wrong, and `minimal` is where to write a small model that shows it.
    """
    if on is None and (python or minimal):
        raise UsageError("--python and --minimal go with --on opencv or --on onnxruntime")
    file = load(model)
    candidate = file.proto if other is None else load(other).proto
    pins = with_sizes_of(candidate, file.proto, read_pins(file.proto, input_shapes, input_values))
    try:
        with _naming(file):
            reference = Reference(file.proto, pins, inputs)
    except RuntimeRefusal as error:
        raise InvalidModelError(f"{file.label} does not run on ONNX Runtime: {error}") from None
    if on is None:
        return verify_on_runtime(reference, candidate)
    with Backend(on, python or sys.executable, timeout) as backend:
        report = verify_on_backend(reference, candidate, backend)
        if report:
            return report
        faults = (Locator(candidate, run.feed, backend).first_fault() for run in reference.runs)
        found = next(filter(None, faults), None)
    if found is None:
        is_equal = other is None or verify_on_runtime(reference, candidate)
        cause = "No single node is to blame." if is_equal else "The two models differ on ONNX Runtime too."
        return replace(report, notices=(*report.notices, cause))
    fault, small, feed = found
    if minimal:
        save(small, Path(minimal))
        save_feed(feed, arrays := Path(minimal).with_suffix(".npz"))
        report = replace(report, notices=(*report.notices, f"{minimal} shows it, on the inputs in {arrays}."))
    return replace(report, fault=fault)


def inspect(model: ModelSource) -> ModelSummary:
    """The model's inputs, outputs, opsets, operators and size."""
    return summarize(load(model).proto)


def targets() -> list[Target]:
    """The built-in targets, each with its limits and their evidence."""
    return list(builtin_targets())


def rules() -> list[Rule]:
    """The built-in rules, each with its pattern, identity and exactness."""
    return list(builtin_rules())
