"""`check`: whether a model fits as it is and, if not, what `rewrite` could mend."""

from __future__ import annotations

from dataclasses import replace

from ..analysis.quantization import count_steps_in
from ..engine.checking import find_blockers
from ..engine.concessions import fit
from ..engine.placement import placement_in
from ..engine.request import Request
from ..protos.files import ModelFile
from ..protos.quantization import is_quantized
from ..support.reports import CheckReport


def check_file(file: ModelFile, request: Request) -> CheckReport:
    """The request's options count only for what `rewrite` could mend."""
    report = _verdict(file, request)
    if not (is_quantized(file.proto) or (request.target and request.target.quantized)):
        return report
    integers, floats = count_steps_in(file.proto)
    return replace(report, integer_operators=integers, float_operators=floats)


def _verdict(file: ModelFile, request: Request) -> CheckReport:
    target = request.target
    assert target
    blockers = list(find_blockers(file, target))
    if not blockers:
        placed, notices = placement_in(file.proto, target), tuple(target.notices(file.proto))
        moved = fit(file, request).proto if placed.on_cpu else None
        staying = {each.output for each in placement_in(moved, target).on_cpu} if moved else None
        on_cpu = tuple(replace(x, mendable=staying is not None and x.output not in staying) for x in placed.on_cpu)
        return CheckReport(target.name, str(target.evidence), True, True, (), notices, on_cpu, placed.share_on_npu)
    remaining = fit(file, request).blockers
    lasting = {blocker.output or blocker.limit: blocker for blocker in remaining}
    advised = [
        replace(blocker, advice=same.advice)
        if (same := lasting.pop(blocker.output or blocker.limit, None))
        else replace(blocker, mendable=True)
        for blocker in blockers
    ]
    notices = tuple(filter(None, [target.caveat]))
    return CheckReport(target.name, str(target.evidence), False, not remaining, (*advised, *lasting.values()), notices)
