"""`rewrite --on`: the same loop on one model, until the user's own installation computes it correctly."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from random import Random

import onnx

from ...engine.request import Request
from ...ir.amending import amend
from ...protos.files import ModelFile
from ...protos.schemas import operator_names
from ...protos.scopes import all_nodes, qualified_name
from ...running.feeds import FeedSource, feed_for
from ...running.reference import Reference
from ...running.runtime import draws_numbers
from ...support.errors import UnsupportedModelError, UsageError, VerificationError
from ...support.progress import announce
from ...support.reports import Verification
from ...targets.findings import Finding
from ...targets.target import Evidence
from ..accepting import criterion_of
from ..rewriting import Fitted, calibrated, fit_file
from ..verifying import reference_beside, verify_on_backend
from .bench import Bench
from .knowledge import Failure, Knowledge, Priority
from .probe import summary_of
from .profile import Profile
from .sites import Describer, places_in
from .sketch import Sketch
from .study import Learner
from .survey import survey
from .witnesses import with_witness

_MAX_ROUNDS = 200  # Each learns one limit.
_MAX_REVIEWS = 3
_MAX_TRIED_ALIKE = 6


def fit_on_backend(
    file: ModelFile,
    request: Request,
    renamed: Mapping[str, str],
    verify: bool,
    inputs: FeedSource | None,
    runner: str | os.PathLike[str],
    python: str | os.PathLike[str],
    timeout: float,
    save: Path | None,
) -> Fitted:
    if draws_numbers(file.proto):
        raise UsageError(f"{file.label} draws random numbers, which differ between backends, so --on cannot check it")
    profile = Profile(save, request.target_source or None, "") if save else None
    if profile and request.target and not (request.target_source or request.opset):
        raise UsageError("a profile can extend only a target that has a name or a file")
    with Bench(runner, python, timeout) as bench:
        base = profile.for_learning(widens=False) if profile and not request.opset else request.target
        base = base or Profile(None, None, bench.name).for_learning(widens=False)
        has_name = bool(request.target and request.target.is_backend)
        # Every operator of the result will have run, so none is left unchecked.
        known = frozenset({*operator_names(), *map(qualified_name, all_nodes(file.proto))})
        loop = _Loop(bench, Knowledge(replace(base, name=base.name if has_name else bench.name, known_operators=known)))
        ran: list[str] = []
        try:
            fitted = loop.run(file, request, renamed, verify, inputs)
            ran = [qualified_name(node) for node in all_nodes(fitted.file.proto)]
        finally:
            if profile and (ran or loop.findings()):
                standard = [op for op in ran if "." in op or op in operator_names()]
                lists = {"allow": standard} if profile.base.operators is None and ran else {}
                versions = profile.base if request.opset else loop.knowledge.base
                profile.save(profile.text(versions, loop.findings(), {"evidence": profile.evidence}, lists, {}))
    return fitted


class _Loop:
    def __init__(self, bench: Bench, knowledge: Knowledge) -> None:
        self.bench, self.knowledge = bench, knowledge
        self._learner, self._is_surveyed = Learner(bench, knowledge, Random(0)), False
        self._references: dict[bytes, Reference] = {}  # By the inputs of the result, which may get fixed or retyped.

    def findings(self) -> list[Finding]:
        return [with_witness(self.knowledge, each) for each in self.knowledge.explanations]

    def run(
        self, file: ModelFile, request: Request, renamed: Mapping[str, str], verify: bool, inputs: FeedSource | None
    ) -> Fitted:
        request = calibrated(file, request, inputs)
        if file.has_external_data:  # The runs below embed the weights, where the result may not.
            self._survey()
        for _ in range(_MAX_ROUNDS):
            request, draft = self._draft(file, request)
            candidate = draft.file.proto
            announce(f"running on {self.bench.name}")
            reference = self._reference(file, request, candidate, inputs)
            with self.bench.hosts.borrowed() as backend:
                verification = verify_on_backend(reference, candidate, backend)
            if not verification and self._learns_from(file, candidate, reference):
                continue
            fitted = fit_file(file, request, renamed, verify or not verification, inputs)
            if draft.untidied and fitted.report.applied != draft.report.applied:  # That is not the one that ran.
                request = draft.untidied
                continue
            return self._with_report(fitted, request, verification)
        raise VerificationError(f"{file.label} still fails on {self.bench.name} after {_MAX_ROUNDS} limits were learnt")

    def _draft(self, file: ModelFile, request: Request, reviews: int = _MAX_REVIEWS) -> tuple[Request, Fitted]:
        request = replace(request, target=self.knowledge.target)
        try:
            return request, fit_file(file, request, {}, False, None)
        except UnsupportedModelError as refusal:
            names = {blocker.limit for blocker in refusal.blockers} if reviews else ()
            if not (examples := [example for name in names for example in self._learner.review(name)]):
                raise
        for example in examples:
            self._learner.study(example)
        return self._draft(file, request, reviews - 1)

    def _survey(self) -> None:
        self._is_surveyed = True
        self.knowledge.rebase(survey(self.bench).applied_to(self.knowledge.base))

    def _reference(
        self, file: ModelFile, request: Request, candidate: onnx.ModelProto, inputs: FeedSource | None
    ) -> Reference:
        key = b"".join(value.SerializeToString() for value in candidate.graph.input)
        if key not in self._references:
            meant = replace(file, proto=amend(file.proto).proto)
            criterion = criterion_of(request)
            self._references = {key: reference_beside(meant, [candidate], request.fixed, inputs, criterion)}
        return self._references[key]

    def _learns_from(self, file: ModelFile, candidate: onnx.ModelProto, reference: Reference) -> bool:
        """False if the backend differs only as its rounding makes it. Raises if there is a fault, and no limit."""
        knowledge, bench = self.knowledge, self.bench
        if not self._is_surveyed:
            self._survey()
            if not knowledge.fits(candidate):
                return True
        for run in reference.differing:
            verdict = bench.verdict_on(candidate, feeds := [feed_for(candidate, run.feed)])
            if verdict and verdict.is_right:
                continue
            announce(f"looking for the fault on {bench.name}")
            sketch = Sketch.of(candidate, feeds)
            if verdict and sketch.is_valid and bench.confirms(sketch.model, feeds, verdict):
                for small, found in self._learner.shrunk(sketch, verdict):
                    if example := self._learner.learn_from(small, found):
                        self._learner.study(example)
                        self._try_similar_nodes(sketch, example)
                if not knowledge.fits(candidate):
                    return True
            problem = f": {verdict.message}" if verdict else ""
            raise VerificationError(f"{file.label} fails on {bench.name}, and the cause was not found{problem}")
        if bench.precision.is_full and not self._is_steady(candidate, reference):
            raise VerificationError(f"{file.label} gives different results each time it runs on {bench.name}")
        return False

    def _is_steady(self, candidate: onnx.ModelProto, reference: Reference) -> bool:
        """Whether the difference that was put down to rounding reproduces."""
        with self.bench.hosts.borrowed() as backend:
            return not verify_on_backend(reference, candidate, backend)

    def _try_similar_nodes(self, whole: Sketch, example: Failure) -> None:
        """The model's other nodes that the new limit covers may well work, and should then be left alone."""
        knowledge, describe, tried = self.knowledge, Describer(), list[object]()
        indices = {node.output[0]: index for index, node in enumerate(whole.nodes)}
        for place in places_in(whole.graph) if example.site.is_node else ():
            if (
                place.site == example.site
                and len(tried) < _MAX_TRIED_ALIKE
                and (traits := describe(place)) not in tried
            ):
                part = knowledge.covers(example.site, traits) and whole.part([indices[place.names[0]]])
                if part and (verdict := self.bench.verdict(part)):
                    tried.append(traits)
                    if verdict.is_right:
                        knowledge.note_pass(part.graph, Priority.HIGHEST)
                        knowledge.explain(example.site, anew=True)

    def _with_report(self, fitted: Fitted, request: Request, verification: Verification) -> Fitted:
        bench, report = self.bench, fitted.report
        caveat = self.knowledge.base.caveat
        notices = [notice for notice in report.notices if notice != caveat and not notice.startswith("Never tried")]
        if not verification:
            worst = max(verification.outputs, key=lambda output: (not output.agrees, output.relative_error))
            if criterion_of(request):
                raise VerificationError(f"On {bench.name}, the output {worst.name!r} {worst.problem}")
            notices.append(
                f"On {bench.name}, the output {worst.name!r} {worst.problem}. Rounding to {bench.precision.name} alone "
                "explains that difference. Check accuracy on your own data."
            )
        report = replace(
            report,
            evidence=str(Evidence.RAN),
            notices=tuple(notices),
            verification=replace(verification, agrees=True),
            learnt=tuple(map(summary_of, self.findings())),
        )
        return replace(fitted, report=report)
