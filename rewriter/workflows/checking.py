"""`check`: whether a model fits as it is and, if not, what `rewrite` could mend."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from ..analysis.quantization import count_steps_in
from ..engine.attempt import Outcome
from ..engine.checking import find_blockers
from ..engine.fitting import fit
from ..engine.placement import placement_in
from ..engine.provenance import at_source, changes_in, with_rules
from ..engine.request import ANY_BACKEND, Request
from ..protos.files import ModelFile
from ..protos.quantization import is_quantized
from ..support.errors import UnsupportedModelError
from ..support.reports import Blocker, CheckReport, needs_only_sizes
from .picturing import write_page
from .refusing import next_command

_ALWAYS_MENDED = ("opset", "ir_version", "irregular")


def check_file(file: ModelFile, request: Request, page: Path | None = None) -> CheckReport:
    """The request's options count only for what `rewrite` could mend."""
    target, source = request.target, file.as_read.proto
    assert target
    outcome: Outcome | None
    if blockers := at_source(find_blockers(file.as_read, target), source):
        outcome = fit(file, request)
        found, notices = _with_cures(blockers, outcome), tuple(filter(None, [target.caveat]))
        notices += tuple(f"In the rewrite: {notice}" for notice in outcome.job.notices if not outcome.blockers)
        report = CheckReport(target.name, str(target.evidence), False, not outcome.blockers, found, notices)
        report = replace(report, next_command=next_command(file, request, outcome))
    else:
        placed, notices = placement_in(source, target), tuple(target.notices(source))
        outcome = fit(file, request) if placed.on_cpu else None
        moved = outcome.proto if outcome else None
        staying = {each.output for each in placement_in(moved, target).on_cpu} if moved else None
        on_cpu = tuple(replace(x, mendable=staying is not None and x.output not in staying) for x in placed.on_cpu)
        report = CheckReport(target.name, str(target.evidence), True, True, (), notices, on_cpu, placed.share_on_npu)
    if file.original and report:
        pending = "That is the file as it is. The conversion of its input is still to be done, by `rewrite` or `fix`."
        report = replace(report, notices=(*report.notices, pending))
    if outcome and outcome.proto:
        report = replace(report, changes=tuple(changes_in(outcome.job, source, outcome.proto)))
    if is_quantized(source) or target.quantized:
        integers, floats = count_steps_in(source)
        report = replace(report, integer_operators=integers, float_operators=floats)
    write_page(page, file, request, report, [outcome.proto] if outcome and outcome.proto else [])
    return report


@contextmanager
def picturing_refusal(file: ModelFile, request: Request, page: Path | None) -> Iterator[None]:
    """A model that is declined still gets its page, which shows what is in the way."""
    try:
        yield
    except UnsupportedModelError as error:
        if page and error.blockers:
            check_file(file, replace(request, target=request.target or ANY_BACKEND), page)
        raise


def _with_cures(blockers: list[Blocker], outcome: Outcome) -> tuple[Blocker, ...]:
    """Each with its rule, or with why it has none. Those that only an attempt at rewriting shows come last."""

    def key(blocker: Blocker) -> str:
        return blocker.output or blocker.limit

    first = outcome.blockers[:1] if needs_only_sizes(outcome.blockers) else []
    lasting = {key(blocker): blocker for blocker in outcome.blockers[len(first) :]}
    found = []
    for blocker, mended in zip(blockers, with_rules(blockers, outcome.job), strict=True):
        same = lasting.pop(key(blocker), None)
        # An attempt that is stuck on nodes never comes to ask about the inputs and the model as a whole.
        is_open = outcome.blockers and blocker.op in ("input", "model") and blocker.limit not in _ALWAYS_MENDED
        found.append(replace(blocker, advice=same.advice) if same else blocker if is_open else mended)
    return (*first, *found, *lasting.values())
