"""Decides which models to try next, from what the compiler said of those before."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import onnx
from onnx import helper

from ...protos.schemas import NEWEST_OPSET, signature
from ...protos.versions import OLDEST_OPSET
from ...support.errors import UsageError
from ...targets.traits import run_time_tensors
from . import specimens
from .compiler import MODEL
from .examiner import Examiner
from .forms import ROWS
from .trials import TYPES, Form, Trial, joined, make, variations

Progress = Callable[[int, int], object]  # Operators done, and in all.

_OPSETS = range(NEWEST_OPSET, OLDEST_OPSET - 1, -1)
_COMMON = ("Relu", "Add", "Conv", "Reshape", "Cast", "Gemm", "Sigmoid", "Identity")
_COMMON_OPSETS = (13, 11, 17)
# A compiler that never looks at the opset still knows these only up to one at which their form changed.
_RESHAPED = ("Squeeze", "ReduceMean", "Split", "Clip", "Pad", "Slice", "Resize")
_LAST_OPSETS_OF_FORMS = (17, 12, 10, 9)
_MOST_JOINED = 48


@dataclass
class Findings:
    """Of one operator."""

    accepted: list[Trial] = field(default_factory=list)
    refused: list[Trial] = field(default_factory=list)


@dataclass
class Survey:
    opset: int
    min_opset: int
    ir_version: int
    static_shapes: bool
    external_data: bool
    has_constant: bool
    operators: dict[str, Findings]
    notices: list[str]


def survey(examiner: Examiner, operators: Sequence[str], opset: int | None, progress: Progress) -> Survey:
    baseline = _first_accepted(examiner, operators, opset)
    if examiner.ask({MODEL: specimens.BROKEN}).is_accepted:
        raise UsageError("the command exits with 0 even on a file that is not ONNX, so its exit status is of no use")
    baseline = baseline if opset else _at_best_opset(examiner, baseline)
    examiner.can_join = examiner.ask(joined([baseline, baseline])).is_accepted
    explorer = _Explorer(examiner, baseline)
    done = itertools.count(1)

    def explore(op: str) -> Findings:
        findings = explorer.explore(op)
        progress(next(done), len(operators))
        return findings

    found = dict(zip(operators, examiner.each(explore, operators), strict=True))
    working = [findings.accepted[0] for findings in found.values() if findings.accepted]
    weighted = next((trial.model for trial in (*explorer.common, *working) if specimens.has_weights(trial.model)), None)
    result = Survey(
        opset=baseline.opset,
        min_opset=_oldest_opset(examiner, baseline, found.values()),
        ir_version=_newest_ir(examiner, baseline.model),
        static_shapes=explorer.is_static,
        external_data=bool(weighted and examiner.ask(specimens.with_external_data(weighted)).is_accepted),
        has_constant=bool(weighted and examiner.ask(specimens.with_constant_nodes(weighted)).is_accepted),
        operators=found,
        notices=list(_notices(examiner, baseline)),
    )
    if not (last := examiner.ask_again(baseline.model)).is_accepted:
        raise UsageError(f"the command now refuses a model that it accepted at first. It says:\n{last.message}")
    return result


def _made(forms: Iterable[Form], opset: int) -> list[Trial]:
    """Those that are valid, and differ."""
    trials = filter(None, (make(form, opset) for form in dict.fromkeys(forms)))
    unique: dict[bytes, Trial] = {}
    for trial in trials:
        unique.setdefault(trial.model.SerializeToString(), trial)
    return list(unique.values())


def _first_accepted(examiner: Examiner, operators: Sequence[str], opset: int | None) -> Trial:
    """The baseline: a model that works, against which the opset and the like can be varied."""
    relu, likely = Form.plain("Relu"), [opset] if opset else _COMMON_OPSETS
    others = [*map(Form.plain, dict.fromkeys((*_COMMON, *operators[: len(_COMMON)]))), Form.plain("Relu", "float16")]
    rounds = [([relu], likely[:1]), ([relu], [opset] if opset else _OPSETS), ([*others, replace(relu, rank=2)], likely)]
    for forms, opsets in rounds:
        if accepted := examiner.accepted_among([trial for number in opsets for trial in _made(forms, number)]):
            return accepted[0]
    first = next(iter(examiner.verdicts.values()))
    raise UsageError(
        f"the command refused all {len(examiner.verdicts)} of the simplest models. On a Relu, it says:\n{first.message}"
    )


def _at_best_opset(examiner: Examiner, baseline: Trial) -> Trial:
    """The newest at which the most operators work."""
    at_each = [trial for opset in _OPSETS if (trial := make(baseline.form, opset))]
    newest = next(filter(examiner.accepts, at_each))
    best, most = newest, -1
    for trial in (newest, *(t for t in at_each if t.opset in _LAST_OPSETS_OF_FORMS and t.opset < newest.opset)):
        if most < len(_RESHAPED) and examiner.accepts(trial):
            reshaped = _made((Form.plain(op, baseline.form.dtype) for op in _RESHAPED), trial.opset)
            if (count := len(examiner.accepted_among(reshaped))) > most:
                best, most = trial, count
    return best


def _oldest_opset(examiner: Examiner, baseline: Trial, found: Iterable[Findings]) -> int:
    """Down to it, what was accepted is also accepted in each former version of its operator."""
    forms = []
    for accepted in filter(None, (findings.accepted for findings in found)):
        first = accepted[0].form
        alike = [t.form for t in accepted if (t.form.dtype, t.form.rank) == (first.dtype, first.rank)]
        forms += alike if examiner.can_join else [first]
    for opset in range(baseline.opset - 1, OLDEST_OPSET - 1, -1):
        changed = _made((f for f in forms if signature(f.op, opset) is not signature(f.op, opset + 1)), opset)
        parts = [changed[start : start + _MOST_JOINED] for start in range(0, len(changed), _MOST_JOINED)]
        if not examiner.accepts(make(baseline.form, opset)) or examiner.each(examiner.accepted_among, parts) != parts:
            return opset + 1
    return OLDEST_OPSET


def _newest_ir(examiner: Examiner, model: onnx.ModelProto) -> int:
    newest = max(model.ir_version, helper.find_min_ir_version_for(model.opset_import))
    while newest < onnx.IR_VERSION and examiner.ask(specimens.with_ir(model, newest + 1)).is_accepted:
        newest += 1
    return newest


def _notices(examiner: Examiner, baseline: Trial) -> Iterator[str]:
    if examiner.ask(specimens.with_unknown_operator(baseline.model)).is_accepted:
        yield "The command accepts an operator that does not exist. It may only parse, or leave nodes to a fallback."
    if late := sum(verdict.timeout is not None for verdict in examiner.verdicts.values()):
        yield f"{late} of the models timed out, and count as refused. A longer --timeout may widen the profile."


class _Explorer:
    """Tries operators, less the types, ranks and free sizes that the most common ones have all refused."""

    def __init__(self, examiner: Examiner, baseline: Trial) -> None:
        self._examiner, self._opset, self._dtype = examiner, baseline.opset, baseline.form.dtype
        plain = [Form.plain(op, self._dtype) for op in _COMMON[:5]]
        self.common = examiner.accepted_among(_made([baseline.form, *plain], self._opset))
        forms = [trial.form for trial in self.common]
        self._dead_types = self._refused_by_all(
            {dtype: [replace(form, dtype=dtype) for form in forms] for dtype in TYPES}
        )
        self._dead_ranks = self._refused_by_all(
            {rank: [replace(f, rank=rank) for f in forms if rank in ROWS[f.op].ranks] for rank in (5, 6)}
        )
        free = specimens.with_free_sizes(baseline, has_add=any(form.op == "Add" for form in forms))
        self.is_static = not all(examiner.ask(model).is_accepted for model in free)

    def _refused_by_all(self, groups: dict[str, list[Form]] | dict[int, list[Form]]) -> set[object]:
        def is_dead(forms: list[Form]) -> bool:
            trials = _made(forms, self._opset)
            return bool(trials) and not any(map(self._examiner.accepts, trials))

        return set(itertools.compress(groups, self._examiner.each(is_dead, groups.values())))

    def _may_pass(self, trial: Trial) -> bool:
        tensors = run_time_tensors(trial.node)
        if any(value.known_shape is None for value in tensors):  # No `max-rank` would allow it.
            return False
        if any(value.dtype.name in self._dead_types or value.rank in self._dead_ranks for value in tensors):
            return False
        return not self.is_static or all(value.is_static for value in tensors)

    def explore(self, op: str) -> Findings:
        findings, plain = Findings(), Form.plain(op, self._dtype)
        for trial in self._first_tries(plain):
            if self._examiner.accepts(trial):
                break
            findings.refused.append(trial)
        else:
            return findings
        trials = list(filter(self._may_pass, _made([trial.form, *variations(trial.form)], self._opset)))[1:]
        findings.accepted = [trial, *self._examiner.accepted_among(trials)]
        findings.refused += [other for other in trials if other not in findings.accepted]
        return findings

    def _first_tries(self, plain: Form) -> Iterator[Trial]:
        """The plain form, and then a few that differ from it in the ways that most often matter."""
        row, places = ROWS[plain.op], [place for place in plain.words() if isinstance(place, int)]
        groups = [
            [replace(plain, dtype=dtype) for dtype in (plain.dtype, *TYPES)],
            [plain.changed(change) for change in row.changes[:1]],
            [plain.changed(change) for change in row.changes[1:2]],
            [replace(plain, rank=rank) for rank in (2, 3) if rank in row.ranks and rank != plain.rank],
            [replace(plain, flipped=(place,)) for place in places[1:2]],
            [plain.changed(f"{place}=-") for place in places[2:][-1:]],
            [replace(plain, is_terse=True)],
        ]
        for forms in groups:
            trials = filter(None, (make(form, self._opset) for form in forms))
            yield from itertools.islice(filter(self._may_pass, trials), 1)
