"""From a command to a profile."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from ...protos.schemas import NEWEST_OPSET
from ...protos.transaction import Transaction
from ...protos.versions import OLDEST_OPSET
from ...support.errors import UsageError
from ...support.reports import ProbeReport
from ...targets.target import operator_named
from .compiler import Command
from .examiner import Examiner
from .forms import ROWS
from .journal import Journal
from .learning import learn
from .survey import Progress, survey
from .writing import CAVEAT, profile_text


def journal_of(output: Path) -> Path:
    return output.with_name(f"{output.name}.journal")


def probe_command(
    command: str,
    output: Path | None,
    operators: Iterable[str],
    opset: int | None,
    jobs: int | None,
    timeout: float,
    progress: Progress,
) -> ProbeReport:
    if not timeout > 0 or (jobs is not None and jobs < 1):
        raise UsageError("--timeout and --jobs must be above 0")
    if opset is not None and not OLDEST_OPSET <= opset <= NEWEST_OPSET:
        raise UsageError(f"the opset must be from {OLDEST_OPSET} to {NEWEST_OPSET}, not {opset!r}")
    if output and (output.suffix.lower() in (".onnx", ".py") or output.is_dir()):
        raise UsageError(f"the profile is a TOML file, so it cannot be written to {output}")
    compiler, wanted, path = Command(command, timeout), _known(operators), output and journal_of(output)
    examiner = Examiner(compiler, Journal(path, command, timeout), jobs or os.cpu_count() or 1)
    try:
        report = probe_with(examiner, command, wanted, opset, progress)
    except UsageError:
        if path:  # The user will mend the compiler's setup, and try the same command again.
            path.unlink(missing_ok=True)
        raise
    finally:
        compiler.stop()
    if output:
        with Transaction() as transaction:
            transaction.write(output, [report.profile.encode()])
        journal_of(output).unlink(missing_ok=True)
    return report


def _known(operators: Iterable[str]) -> list[str]:
    wanted = sorted(set(map(operator_named, operators)) - {"Constant"})
    if unknown := [op for op in wanted if op not in ROWS]:
        raise UsageError(f"the probe cannot test {', '.join(unknown)}; if it works, add it to the profile by hand")
    return wanted or sorted(ROWS)


def probe_with(
    examiner: Examiner, command: str, operators: list[str], opset: int | None, progress: Progress
) -> ProbeReport:
    found = survey(examiner, operators, opset, progress)
    limits = {op: learn(op, each.accepted, each.refused) for op, each in found.operators.items() if each.accepted}
    learnt = {op: choices for op, choices in limits.items() if choices is not None}
    untried = "The operator does not exist at this opset, or needs a type or free sizes that the compiler refuses."
    refused = {
        op: examiner.ask(each.refused[0].model).message if each.refused else untried
        for op, each in found.operators.items()
        if op not in learnt
    }
    if not learnt:
        raise UsageError(f"the command refused every operator. On {operators[0]}, it says:\n{refused[operators[0]]}")
    return ProbeReport(
        profile=profile_text(command, found, learnt),
        opsets=(found.min_opset, found.opset),
        accepted=tuple(learnt),
        refused=refused,
        models=len(examiner.verdicts),
        resumed=len(examiner.resumed),
        notices=(*found.notices, CAVEAT),
    )
