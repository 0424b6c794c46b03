"""The pipeline: normalize, legalize, tidy, check."""

from __future__ import annotations

import copy
import importlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import onnx

from .analysis import find_blockers, refused_nodes
from .cost import cost
from .files import ModelFile
from .graph import Graph, Node
from .inference import TypeConflict, sweep
from .job import Job, Observer
from .legalizer import Legalizer
from .library import RuleSet, builtin_rules
from .model import Model, Pins
from .opsets import move
from .pattern import Call
from .pins import describe_free_inputs, pin_batch
from .reading import default_opset
from .reports import Blocker
from .rewriting import Exactness, Rule
from .target import Effect, Evidence, Target

_LAST_RESORT = " Export the model without it, or add a rule with --rules."
_ANY_BACKEND = Target("its own opset", "Whatever can be written down", Evidence.DOCUMENTED)


@dataclass(frozen=True)
class Request:
    target: Target | None = None
    pins: Pins = field(default_factory=Pins)
    opset: int | None = None
    rules: Sequence[Rule] = ()
    weakest: Exactness = Exactness.ROUNDING
    observe: Observer = lambda *_: None


@dataclass
class Outcome:
    job: Job
    pins: Pins
    proto: onnx.ModelProto | None  # None if nothing had to change, or if there are blockers.
    blockers: list[Blocker] = field(default_factory=list)


def fit(file: ModelFile, request: Request) -> Outcome:
    """Tries the model as it is, and gives up one freedom after another until it fits."""
    for pins, notice in _concessions(file.proto, request):
        try:
            outcome = _attempt(file, replace(request, pins=pins))
        except TypeConflict:
            if not notice:
                raise
            break  # The model does not run on a batch of 1.
        if not outcome.blockers:
            outcome.job.notices += filter(None, [notice, _frozen_notice(outcome.job.model.frozen)])
            return outcome
    if free := describe_free_inputs(outcome.job.model):
        reason, effect = "Some dimensions are free, which rules out most rewrites.", str(Effect.UNTESTED)
        hint = Blocker(
            "", "model", "", "free_dimensions", reason, effect, str(Evidence.INFERRED), f"Fix them with {free}."
        )
        outcome.blockers = [*(replace(b, advice=b.advice.removesuffix(_LAST_RESORT)) for b in outcome.blockers), hint]
    return outcome


def _concessions(proto: onnx.ModelProto, request: Request) -> Iterator[tuple[Pins, str]]:
    pins = replace(request.pins, weights=bool(request.target and request.target.ignores_overrides))
    yield pins, ""
    if not pins.weights and {t.name for t in proto.graph.initializer} & {v.name for v in proto.graph.input}:
        yield (pins := replace(pins, weights=True)), ""
    if batched := pin_batch(proto, pins):
        names = ", ".join(map(repr, batched))
        notice = f"The free first axis of {names} became 1. For another batch size, pass --input-shape."
        yield replace(pins, shapes={**pins.shapes, **batched}), notice


def _frozen_notice(names: list[str]) -> str:
    listed = ", ".join(map(repr, names[:3])) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
    return f"Weights that were also listed as inputs became constants: {listed}." if names else ""


def _attempt(file: ModelFile, request: Request) -> Outcome:
    model = Model(file.proto, request.pins)
    job, own_rules = (
        Job(model, None, request.observe),
        RuleSet(r for r in request.rules if r.exactness <= request.weakest),
    )
    _apply_in_all_scopes(job, model.graph, own_rules)
    moves_opset = request.opset not in (None, default_opset(file.proto))
    is_asked = job.applied or request.pins.shapes or request.pins.values or moves_opset
    if not is_asked and not (request.target and any(find_blockers(file, request.target))):
        model.frozen.clear()
        return Outcome(job, request.pins, None)
    target = request.target or _ANY_BACKEND
    job.target = target.for_model(model.interface())
    pipeline = _Pipeline(job, job.target, request, own_rules)
    pipeline.run(model.graph) if request.target else pipeline.keep_to_opset(model.graph)
    blockers = list(refused_nodes(model.graph, job.target, with_pairs=False)) if job.advice else []
    proto = None if blockers or job.blockers else model.to_proto()
    # The promise rests on this alone: the target is asked again, about the very model that is handed out.
    blockers = list(find_blockers(ModelFile(proto), target)) if proto else blockers
    blockers = job.blockers + [_advised(blocker, job) for blocker in blockers]
    return Outcome(job, request.pins, None if blockers else proto, blockers)


def _advised(blocker: Blocker, job: Job) -> Blocker:
    why = job.advice.get(blocker.output)
    cause = f"No rule mends it here: {why}." if why else "No rule mends it."
    return replace(blocker, advice=cause + _LAST_RESORT)


def _apply_in_all_scopes(job: Job, graph: Graph, rules: RuleSet) -> None:
    def edit(inner: Graph) -> None:
        _apply_in_all_scopes(job, inner, rules)
        Legalizer(job, _ANY_BACKEND, RuleSet(builtin_rules())).run(inner)  # A subgraph is written at once.

    if rules:
        job.apply_everywhere(graph, rules)
        job.model.edit_subgraphs(graph, edit)


class _Pipeline:
    def __init__(self, job: Job, target: Target, request: Request, own_rules: RuleSet) -> None:
        allowed = [rule for rule in builtin_rules() if rule.exactness <= request.weakest]
        self._job, self._target, self._own_rules = job, target, own_rules
        self._simplifications = RuleSet(rule for rule in allowed if rule.stage == "simplify")
        self._preparations = RuleSet(rule for rule in allowed if rule.stage in ("simplify", "prepare"))
        self._legalizer = Legalizer(job, target, RuleSet(rule for rule in allowed if rule.stage != "prepare"))
        self._opset = request.opset

    def run(self, graph: Graph) -> None:
        job = self._job
        self._run_passes(graph, "inline_functions", "fold_constants")
        job.apply_everywhere(graph, self._own_rules)  # They may match now that more is constant.
        job.apply_everywhere(graph, self._simplifications)
        graph.opset = self._opset = self._opset or self._choose_opset(graph)
        for node in sweep(graph):
            move(node, graph.opset)
        job.apply_everywhere(graph, self._preparations, where=self._is_called_for)
        self._run_passes(graph, "bound_integers")
        self._legalizer.run(graph)
        if not job.advice:
            job.apply_everywhere(graph, self._simplifications, keep_legal=True)
            self._run_passes(graph, "share_subexpressions")
            self._legalizer.run(graph)  # Tidying may have left an output to an Identity.
            self._run_passes(graph, "separate_neighbours")
        job.model.edit_subgraphs(graph, self.run, lambda node: not self._target.refusal(node))
        if graph is job.model.graph:
            job.model.functions.clear()

    def keep_to_opset(self, graph: Graph) -> None:
        """With no target, all that has to be lowered is what a rule built and the model's opset lacks."""
        self._legalizer.run(graph)

    def _is_called_for(self, rule: Rule, node: Node) -> bool:
        """A preparation is, if the target refuses the root of its pattern or a node that it names close behind."""
        if rule.stage == "simplify":
            return True
        _, *inner = (part for part in rule.pattern.walk() if isinstance(part, Call))
        named, near = {op for part in inner for op in part.operators}, {node}
        for _ in range(len(inner) + 1):  # One step further than the pattern, where a rule follows a chain.
            near |= {v.producer for each in near for v in each.inputs if v.producer and v.producer.op in named}
        return any(map(self._target.refusal, near))

    def _run_passes(self, graph: Graph, *names: str) -> None:
        for name in names:
            if count := importlib.import_module(f"rewriter.passes.{name}").run(graph, self._job):
                self._job.applied[name] += count

    def _choose_opset(self, graph: Graph) -> int:
        """The opset at which the least work has to be lowered."""
        own = min(graph.opset, self._target.max_opset or graph.opset)
        candidates = list(dict.fromkeys(opset or own for opset in self._target.preferred_opsets))
        if len(candidates) == 1:
            return candidates[0]

        def is_refused(node: Node, opset: int) -> bool:
            moved = copy.copy(node)
            moved.opset, moved.is_verbatim = opset, False
            return self._target.refusal(moved) is not None

        nodes = list(sweep(graph))
        return min(
            candidates,
            key=lambda opset: sum(cost(node) for node in nodes if is_refused(node, opset)),
        )
