"""One attempt at fitting a model, and the check of what it leaves."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import groupby

import onnx

from ..analysis.folding import is_foldable
from ..ir.amending import Amended, amend
from ..ir.graph import Graph, nodes_behind
from ..ir.model import FixedInputs, Model
from ..language.library import builtin_rules
from ..language.rewriting import Rule, Step
from ..language.rule_set import RuleSet
from ..protos.files import ModelFile
from ..protos.saving import fits_one_file
from ..protos.versions import default_opset, oldest_ir
from ..support.errors import Declined
from ..support.reports import Blocker
from ..targets.cost import arithmetic
from ..targets.target import Effect, Scope, Target
from .checking import amendment_blocker, find_blockers
from .cuts import ancestors
from .editing import Pass
from .job import CHEAPENING, FOR_SPEED, MOVING, NO_LIBERTY, Job, Liberty
from .legalizer import CIRCLE
from .pipeline import Pipeline
from .placement import placement
from .quantized.running import run_lifted
from .request import ANY_BACKEND, Request

LAST_RESORT = " Export the model without it, or add a rule with --rules."

CONVERTING = "convert_input"  # Reports name this like a rule.

_WORTH_SAVING = 0.15  # A share of the whole model's cost.


@dataclass
class Outcome:
    job: Job
    fixed: FixedInputs
    proto: onnx.ModelProto | None  # None if nothing had to change, or if there are blockers.
    blockers: list[Blocker] = field(default_factory=list)

    @property
    def arithmetic(self) -> tuple[int, int] | None:
        before, model = self.job.arithmetic_before, self.job.model
        is_known = before is not None and all(value.is_static for value in model.inputs)
        return (before or 0, sum(map(arithmetic, model.graph))) if is_known else None


@dataclass(frozen=True)
class _Standing:
    """How quick a model that fits is. It is only changed if that gets clearly better."""

    work_on_cpu: int
    cost: float = 0
    surplus: float = 0  # The most that cheaper forms could save.

    @staticmethod
    def of(graph: Graph, target: Target, job: Job) -> _Standing:
        on_cpu = placement(graph, target).work_on_cpu if job.moves else 0
        if not (prices := target.prices) or CHEAPENING in job.disabled:
            return _Standing(on_cpu)
        running = [node for node in graph if not is_foldable(node)]
        return _Standing(on_cpu, sum(map(prices.cost, running)), sum(map(prices.surplus, running)))

    @property
    def leaves_hope(self) -> bool:
        return bool(self.work_on_cpu) or self.surplus > _WORTH_SAVING * self.cost

    def is_better_than(self, other: _Standing) -> bool:
        return self.work_on_cpu < other.work_on_cpu or self.cost < (1 - _WORTH_SAVING) * other.cost


def start(file: ModelFile, request: Request, amended: Amended | None = None) -> Job:
    amended = amended or amend(file.proto)
    staged = [*filter(request.is_staged, request.steps), *builtin_rules()]
    rules = [step for step in staged if isinstance(step, Rule) and request.allows(step)]
    job = Job(Model(amended.proto, request.fixed), None, request.observe, rules=rules, disabled=request.disabled)
    job.notices, job.prelude = amended.notices, CONVERTING if file.original else ""
    return job


def attempt(file: ModelFile, request: Request, is_asked: bool = False, liberties: Liberty = NO_LIBERTY) -> Outcome:
    """Concedes nothing. Unless something `is_asked` for, a model that fits is left alone."""
    amended = amend(file.proto)
    job = start(file, request, amended)
    steps = [step for step in request.steps if request.allows(step) and not request.is_staged(step)]
    if stuck := [amendment_blocker(found) for found in amended.amendments if found.obstacle]:
        return Outcome(job, request.fixed, None, stuck)
    model, target = job.model, request.target or ANY_BACKEND
    own_rules = RuleSet(step for step in steps if isinstance(step, Rule))
    if steps and Liberty.LIFTING not in liberties:
        _apply_in_all_scopes(job, model.graph, steps)
    is_asked |= bool(job.applied) or Liberty.LIFTING in liberties or _asks_for_a_change(file, request, amended)
    as_read = model if request.fixed.weights == target.ignores_overrides else None
    is_needed = is_asked or bool(request.target and any(find_blockers(file, request.target, as_read, amended)))
    is_needed = is_needed or (target.is_backend and _has_input_steps(job, target))
    job.moves = target.without_the_cpu is not None and MOVING not in request.disabled
    before = None if is_needed else _Standing.of(model.graph, target, job)
    if before and not before.leaves_hope:
        model.frozen.clear()
        return Outcome(job, request.fixed, None)
    model.wants_oldest_versions = bool(request.opset or target.max_ir or target.prefers_old_ir)
    binding, job.liberties, job.gives_up = target.for_model(model.interface()), liberties, request.gives_up
    job.target = (job.moves and binding.without_the_cpu) or binding
    if Liberty.LIFTING in liberties:
        run_lifted(job, own_rules, request, lambda graph: _apply_in_all_scopes(job, graph, steps))
    else:
        pipeline = Pipeline(job, binding, own_rules, request.opset)
        if not request.target:
            pipeline.fold_input_steps(model.graph)
        pipeline.run(model.graph) if request.target else pipeline.keep_to_opset(model.graph)
    is_in_vain = before and not (
        job.tidied_by & FOR_SPEED and _Standing.of(model.graph, target, job).is_better_than(before)
    )
    if is_in_vain or (job.blockers and (job.moves or before)):
        return attempt(file, replace(request, disabled=request.disabled | FOR_SPEED), is_asked, liberties)
    if job.blockers and (folded := job.tidied_by.intersection(x.name for x in job.rules if x.stage == "inputs")):
        return attempt(file, replace(request, disabled=request.disabled | folded), is_asked, liberties)
    if job.blockers:
        may_help = job.wishes not in liberties and not nodes_without_rule(job)
        hasty = replace(request, gives_up=True)
        if may_help and not (bolder := attempt(file, hasty, is_asked, liberties | job.wishes)).blockers:
            return bolder
        return Outcome(job, request.fixed, None, [_advised(blocker, job.advice) for blocker in job.blockers])
    proto = model.to_proto()
    if not fits_one_file(proto) and not target.reads_external_data(ModelFile(proto)):
        reason = "It does not read external data, and these weights are past the 2 GiB that one file can hold."
        too_large = Blocker("", "model", "", "external_data", reason, Effect.REFUSED, target.evidence)
        return Outcome(job, request.fixed, None, [too_large])
    # The promise rests on this alone: the target is asked again, about the very model that is handed out.
    if blockers := list(find_blockers(ModelFile(proto), target, model, Amended(proto))):
        if job.tidied_by or job.moves or before:
            # Tidying keeps each node legal, but can bring together neighbours that nothing parts.
            plainer = replace(request, disabled=request.disabled | job.tidied_by | FOR_SPEED)
            return attempt(file, plainer, is_asked, liberties)
        of_pairs = {limit.name for limit in target.limits if limit.scope is Scope.EDGE}
        may_lower = Liberty.LOWERING_PAIRS not in liberties and "separate_neighbours" not in request.disabled
        if may_lower and any(blocker.limit in of_pairs for blocker in blockers):
            return attempt(file, request, is_asked, liberties | Liberty.LOWERING_PAIRS)
        origins = {value.name: node.origin for node in model.graph for value in node.outputs}
        traced = (replace(blocker, origin=origins.get(blocker.origin, "")) for blocker in blockers)
        return Outcome(job, request.fixed, None, [_advised(blocker, job.advice) for blocker in traced])
    return Outcome(job, request.fixed, proto)


def _asks_for_a_change(file: ModelFile, request: Request, amended: Amended) -> bool:
    is_restamped = request.opset and (request.opset, oldest_ir(file.proto)) != _stamp(file.proto)
    has_new_inputs = file.original or request.fixed.shapes or request.fixed.values
    return bool(is_restamped or has_new_inputs or amended.notices or (request.target and amended.is_obsolete))


def _has_input_steps(job: Job, target: Target) -> bool:
    """Whether the first layer can take in some of the steps before it. The job is left as it is."""
    graph, rules = job.model.graph, job.rules_of("inputs")
    with replace(job, target=target).building(graph):
        for node in graph:
            for rule in rules.rooted_at(node.op):
                with suppress(Declined):
                    if len(nodes_behind(rule.apply(node))) < sum(x.op != "Constant" for x in ancestors(node.outputs)):
                        return True
    return False


def nodes_without_rule(job: Job) -> list[Blocker]:
    """In a job that is lost: those whose operator the target lacks, and no rule so much as mentions."""
    calls = (call for rule in (*job.rules, *builtin_rules()) for call in (rule.pattern, *rule.pattern.inner_calls))
    mentioned = {op for call in calls for op in call.operators} if job.is_lost else None
    return [x for x in job.blockers if mentioned and x.limit == "operator" and x.op not in mentioned]


def _stamp(proto: onnx.ModelProto) -> tuple[int | None, int]:
    return default_opset(proto), proto.ir_version


def _advised(blocker: Blocker, advice: Mapping[tuple[str, str], str]) -> Blocker:
    why = advice.get((blocker.origin, blocker.output))
    why = why and why.removesuffix(f". {blocker.reason.rstrip('.')}")  # Its replacement is past the same limit.
    cause = f"No rule mends it here: {why}." if why and not why.startswith(CIRCLE) else "No rule mends it."
    return replace(blocker, advice=blocker.advice or cause + LAST_RESORT)


def _apply_in_all_scopes(job: Job, graph: Graph, steps: Sequence[Step]) -> None:
    """Passes run in their order. The rules between two passes are applied together."""

    def edit(inner: Graph) -> bool:
        _apply_in_all_scopes(job, inner, steps)
        return Pipeline(job, ANY_BACKEND, RuleSet(()), None).keep_to_opset(inner)  # A subgraph is written at once.

    for _, alike in groupby(steps, type):
        run = list(alike)
        job.apply_everywhere(graph, RuleSet(step for step in run if isinstance(step, Rule)))
        for step in run:
            if isinstance(step, Pass):
                step.run(graph, job)
    job.model.edit_subgraphs(graph, edit)
