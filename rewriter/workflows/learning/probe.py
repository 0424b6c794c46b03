"""`probe --runner`: from a runner to a profile."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random

from ...drawing.models import drawable_operators
from ...ir.opsets import RENAMED_OPERATORS
from ...protos.schemas import NEWEST_OPSET, operator_names
from ...protos.versions import OLDEST_OPSET
from ...support.errors import UsageError
from ...support.reports import LearntLimit, ProbeReport
from ...targets.findings import Finding
from ...targets.registry import TargetSource
from ...targets.target import operator_named
from .bench import Bench, Nondeterministic
from .campaign import Campaign
from .examining import Examiner
from .pricing import measure_prices
from .profile import Profile, tried_in, working_operators
from .sites import ANY_TENSOR
from .survey import survey
from .witnesses import with_witness
from .workers import LOGGER

_TICK = 0.5  # Seconds between two reports of progress.
_SHARE_CONCLUDING = 0.015
_BETWEEN_SAVES = 10.0
_MAX_SHARE_SAVING = 0.015


@dataclass(frozen=True)
class Plan:
    minutes: float
    streak: int | None  # It ends early, once so many networks in a row are right.
    operators: Sequence[str]
    jobs: int


def probe_runner(
    runner: str | os.PathLike[str],
    python: str | os.PathLike[str],
    timeout: float,
    output: Path | None,
    extends: TargetSource | None,
    plan: Plan,
    progress: Callable[[int, int], object],
) -> ProbeReport:
    if not (plan.minutes > 0 and timeout > 0 and plan.jobs > 0 and (plan.streak is None or plan.streak > 0)):
        raise UsageError("--minutes, --streak, --timeout and --jobs must be above 0")
    if unknown := sorted(set(map(operator_named, plan.operators)) - {"Constant", *drawable_operators()}):
        raise UsageError(f"the probe cannot test {', '.join(unknown)}; if it works, add it to the profile by hand")
    profile, seconds, start = Profile(output, extends, Path(runner).stem), 60 * plan.minutes, time.monotonic()
    with Bench(runner, python, timeout, plan.jobs) as bench:
        base = survey(bench, shortens_timeout=True).applied_to(profile.for_learning(widens=True))
        LOGGER.info("%s computes in %s.", bench.name, bench.precision.name)
        bench.deadline = start + seconds * (1 - _SHARE_CONCLUDING)
        operators = [op for op in plan.operators if op != "Constant"]
        if not (base.prices or operators):
            with bench.without_poison():
                base = replace(base, prices=measure_prices(bench, base, seconds, plan.jobs))
        examiner = Examiner(bench, base)
        if plan.jobs > 1:
            bench.workers.send(base)
        campaign = Campaign(examiner, operators, max(bench.deadline - time.monotonic(), _TICK), plan.streak)

        def saved(is_finished: bool) -> ProbeReport:
            profile.save((report := _report(profile, examiner, campaign, is_finished)).profile)
            return report

        saved(is_finished=False)  # If it cannot be written, that had better show now.
        threads = plan.jobs + 2 * (plan.jobs > 1)  # Most of them wait, for the backend or for a worker.
        with ThreadPoolExecutor(threads) as pool:
            seeds = (f"{profile.earlier.get('models', 0)} {job}" for job in range(threads))
            futures = [pool.submit(campaign.work, Random(seed)) for seed in seeds]
            try:
                next_save = time.monotonic() + _BETWEEN_SAVES
                while (state := wait(futures, _TICK, FIRST_EXCEPTION)).not_done:
                    for future in state.done:
                        future.result()
                    progress(int(min(time.monotonic() - start, seconds)), int(min(seconds, 2**53)))
                    if (now := time.monotonic()) > next_save:
                        report = saved(is_finished=False)
                        next_save = now + max(_BETWEEN_SAVES, (time.monotonic() - now) / _MAX_SHARE_SAVING)
                        LOGGER.info(
                            "%.0f s: %d models, %d limits, %d networks in a row right.",
                            *(now - start, report.models, len(report.limits), report.streak),
                        )
                for future in futures:
                    future.result()
            except Nondeterministic:
                profile.take_back()
                raise
            except KeyboardInterrupt:
                bench.stop()
                saved(is_finished=False)
                raise
            finally:
                bench.stop()
        examiner.conclude()
        return saved(is_finished=True)


def summary_of(finding: Finding) -> LearntLimit:
    return LearntLimit(finding.name, str(finding.effect), finding.sentence, finding.witness)


def _report(profile: Profile, examiner: Examiner, campaign: Campaign, is_finished: bool) -> ProbeReport:
    bench, faults, base = examiner.bench, examiner.faults, examiner.faults.base
    findings = [with_witness(each, found) for each in (faults, examiner.cpu) for found in each.explanations]
    working = sorted({*working_operators(faults), *base.known_operators, *(base.operators or ())} - base.refused)
    refused = {
        f.operators[0]: f.sentence for f in findings if f.operators and not f.after and f.operators[0] not in working
    }
    untried = [op for op in operator_names() if op not in (*working, *refused, *RENAMED_OPERATORS)]
    with faults.lock:
        tensors = faults.records[ANY_TENSOR].seen
        largest = max((n for n in tensors.values("tensor.elements", tensors.passed) if isinstance(n, int)), default=0)
    resumed = int(profile.earlier.get("models", 0))
    largest = max(largest, int(profile.earlier.get("largest-tensor", 0)))
    caveat = (
        f"It was learnt from {resumed + bench.runs:,} random models on {bench.name}, with tensors of up to {largest:,} "
        f"elements{'' if is_finished else ', by a probe that did not finish'}. `--on` confirms a model on the backend."
    )
    is_own_caveat = not profile.base.caveat or profile.base.caveat.startswith("It was learnt from")
    record = {
        "backend": bench.name,
        "models": resumed + bench.runs,
        "largest-tensor": largest,
        "streak": campaign.streak,
    }
    settings = {
        "description": f"{bench.name}, as a probe found it" if profile.evidence else None,
        "evidence": profile.evidence,
        "caveat": caveat if is_own_caveat and profile.lists_operators else None,
    }
    lists = {"operators": working} if profile.lists_operators else {}
    notices = [f"Never tried, so the profile refuses them: {', '.join(untried)}."] * (
        profile.lists_operators and bool(untried)
    )
    if not bench.precision.is_full:
        notices.append(
            f"The backend computes in {bench.precision.name}, so faults within its rounding error go unseen."
        )
    if examiner.unexplained:
        notices.append(f"{examiner.unexplained} failures could not be reproduced, so no limit covers them.")
    if (before := profile.earlier.get("backend", bench.name)) != bench.name:
        notices.append(f"The limits that the profile already had were learnt on {before}.")
    tried = tried_in(faults) if profile.lists_operators else {}
    return ProbeReport(
        profile=profile.text(base, findings, settings | {"probe": record}, lists, tried),
        opsets=(max(base.min_opset, OLDEST_OPSET), base.max_opset or NEWEST_OPSET),
        accepted=tuple(working),
        refused=refused,
        models=resumed + bench.runs,
        resumed=resumed,
        notices=tuple(notices),
        backend=bench.name,
        precision=str(bench.precision.name),
        limits=tuple(map(summary_of, findings)),
        networks=campaign.networks,
        declined=campaign.declined,
        streak=campaign.streak,
    )
