"""Chooses the cuts of a model, and fits its cores."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import onnx

from ...engine.attempt import Outcome, attempt, start
from ...engine.concessions import attempts
from ...engine.cuts import WORTH_A_CORE, Load, best_cut, blamed_nodes, can_cross, cut_at, is_core
from ...engine.declaring import declare_shapes
from ...engine.hints import hint, hints
from ...engine.pipeline import Pipeline
from ...engine.provenance import at_source, changes_in, in_sequence
from ...engine.request import ANY_BACKEND, Request
from ...ir.graph import Node
from ...ir.model import FixedInputs, Model, read_graph
from ...language.rule_set import RuleSet
from ...protos.files import ModelFile
from ...running.feeds import Feed
from ...support.errors import UsageError
from ...support.programs import command_line
from ...support.reports import FREE_SIZES, Blocker, Change, names_a_core
from ..measuring import Shapes, load_at, measured_shapes
from ..refusing import refusal
from .parts import extract, roles_of
from .pinning import CutSizes, Pins, as_if_pinned, last_bottleneck, pins_for


@dataclass
class Plan:
    parts: dict[str, onnx.ModelProto]
    fixed: FixedInputs
    changes: list[Change]
    notices: list[str]
    shares: Mapping[str, float] = field(default_factory=lambda: {"core": 1.0})
    causes: Sequence[Blocker] = ()
    pinned: dict[str, tuple[onnx.ModelProto, Pins]] = field(default_factory=dict)  # Cores as they were cut out.


@dataclass(frozen=True)
class _Whole:
    """The model on its way to being cut, with what has become of the source's nodes so far."""

    proto: onnx.ModelProto
    changes: list[Change]


class Planner:
    def __init__(self, file: ModelFile, request: Request, at_cuts: CutSizes, feed: Feed | None) -> None:
        self._file, self._request, self._at_cuts, self._feed = file, request, at_cuts, feed
        outcome = attempt(file, replace(request, target=None, opset=None), is_asked=True)
        if outcome.proto is None:
            raise refusal(file, request, outcome.blockers)
        self._whole = _Whole(outcome.proto, changes_in(outcome.job, file.original or file.proto, outcome.proto))

    def by_names(self, inputs: Sequence[str], outputs: Sequence[str]) -> Plan:
        model = Model(self._whole.proto)
        roles = roles_of(cut_at(model.graph, inputs, outputs))
        parts = extract(model, roles)
        pins = self._at_cuts.resolved(model, list(parts["core"].graph.input))
        plan = Plan(parts, self._request.fixed, self._whole.changes, [])
        if blockers := self._fit_cores(plan, pins, model.source):
            core = ModelFile(parts["core"])
            advice = hints(core, self._for_a_core(), attempt(core, self._for_a_core(pins)))
            raise refusal(core, self._request, [*blockers, *advice], f"the core of {self._file.label}")
        if pins and not plan.pinned and any(not x.is_static for x in Model(parts["core"]).inputs):
            raise UsageError(f"the size of {next(iter(pins))!r} fixes no input of the core, so cut there with --inputs")
        plan.shares = _shares(roles, load_at(model.source, measured_shapes(model, self._feed)))
        return plan

    def by_target(self, cores: int) -> Plan:
        plain = replace(self._request, fixed=FixedInputs(), rules=())
        pins = self._at_cuts.resolved(Model(self._whole.proto)) if self._at_cuts else {}
        whole = self._normalized(self._whole, self._whole.proto, plain)
        trial = ModelFile(whole.proto)
        best = _best_attempt(trial, plain, concedes=bool(pins))
        fixed = replace(self._request.fixed, shapes={**self._request.fixed.shapes, **best.fixed.shapes})
        if not (best.blockers or pins):
            changes = changes_in(best.job, whole.proto, best.proto) if best.proto else []
            core = _with_shapes(best) or whole.proto
            return Plan({"core": core}, fixed, in_sequence(whole.changes, changes), best.job.notices)
        whole = self._normalized(whole, best.job.model.source, replace(plain, fixed=best.fixed))
        model, advice = Model(whole.proto), [] if pins else list(hints(trial, plain, best))
        causes, starts = self._causes(model, best.blockers, pins)
        load = load_at(whole.proto, shapes := measured_shapes(model, self._feed))
        unfit = {*blamed_nodes(model.graph, causes), *(n for n in model.graph for x in n.outputs if x.name in starts)}
        while any(map(is_core, (stages := best_cut(model.graph, unfit, cores, load)).values())):
            roles = roles_of(stages)
            plan = Plan(extract(model, roles), fixed, whole.changes, list(best.job.notices), _shares(roles, load))
            if not (blockers := self._fit_cores(plan, pins, whole.proto)):
                plan.causes = [cause for cause in self._of_the_source(causes) if cause.node]
                advice = list(self._pin_hint(model, load, shapes, plan.shares)) or advice
                plan.notices += [f"{each.reason} {each.advice}" for each in advice]
                return plan
            causes += blockers  # What crosses a cut has to suit the target too.
            if not (blamed := {node for node in blamed_nodes(model.graph, blockers) if is_core(stages.get(node, 0))}):
                break
            unfit |= blamed
        blockers = [*self._pin_hint(model, load, shapes, {}), *self._of_the_source(causes), *advice]
        raise refusal(self._file, self._request, blockers, f"no part of {self._file.label} can be cut out, and it")

    def _causes(self, model: Model, found: list[Blocker], pins: Pins) -> tuple[list[Blocker], list[str]]:
        """What keeps nodes out of the cores, given that there are cuts at the tensors that come with it."""
        if pins:
            return self._causes_beside(list(pins), pins, model, found), list(pins)
        if not ((narrowest := last_bottleneck(model.graph)) and can_cross(narrowest)) or narrowest.is_static:
            return list(found), []
        fewer = self._causes_beside([narrowest.name], {}, model, found)
        return (fewer, [narrowest.name]) if len(fewer) < len(found) else (list(found), [])

    def _causes_beside(self, starts: list[str], pins: Pins, model: Model, causes: Sequence[Blocker]) -> list[Blocker]:
        """What lies behind those tensors is judged on its own, since free sizes further up may be all that ails it."""
        roles = roles_of(cut_at(model.graph, starts, []))
        rest, behind = extract(model, roles)["core"], {node.origin for node in roles if roles[node] == "core"}
        request = self._for_a_core(pins_for(rest, read_graph(as_if_pinned(model.source, pins))))
        return [*(x for x in causes if x.origin not in behind), *attempt(ModelFile(rest), request).blockers]

    def _of_the_source(self, causes: Sequence[Blocker]) -> list[Blocker]:
        return at_source((replace(cause, advice="") for cause in causes), self._file.proto)

    def _for_a_core(self, pins: Pins | None = None) -> Request:
        """A core concedes nothing more: its first axis need not be a batch, and its types must suit the others."""
        target = self._request.target
        fixed = FixedInputs(pins or {}, weights=bool(target and target.ignores_overrides))
        return replace(self._request, fixed=fixed, rules=())

    def _fit_cores(self, plan: Plan, pins: Pins, whole: onnx.ModelProto) -> list[Blocker]:
        pinned, blockers = read_graph(as_if_pinned(whole, pins)) if pins else None, []
        for role, core in [(role, part) for role, part in plan.parts.items() if names_a_core(role)]:
            own = pins_for(core, pinned) if pinned else {}
            outcome = attempt(ModelFile(core), self._for_a_core(own))
            blockers += outcome.blockers
            if fitted := _with_shapes(outcome):
                plan.parts[role] = fitted
                plan.changes = in_sequence(plan.changes, changes_in(outcome.job, core, fitted))
            plan.pinned |= {role: (core, own)} if own else {}
            plan.notices += outcome.job.notices
        return blockers

    def _normalized(self, whole: _Whole, proto: onnx.ModelProto, request: Request) -> _Whole:
        """`proto` is the whole's, or that with other floats."""
        job = start(ModelFile(proto), request)
        job.target = request.target
        (pipeline := Pipeline(job, ANY_BACKEND, RuleSet(()), None)).normalize(job.model.graph)
        if not pipeline.keep_to_opset(job.model.graph):  # A fused operator may expand to one that the opset lacks.
            raise refusal(self._file, request, job.blockers)
        result = job.model.to_proto()
        return _Whole(result, in_sequence(whole.changes, changes_in(job, whole.proto, result)))

    def _pin_hint(self, model: Model, load: Load, shapes: Shapes, shares: Mapping[str, float]) -> Iterator[Blocker]:
        """If much of the work stays outside only since a size is free, the option that fixes it."""
        tensor = last_bottleneck(model.graph)
        if self._at_cuts or tensor is None or not all(shapes.get(tensor.name, [0])):
            return
        roles, pins = roles_of(cut_at(model.graph, [tensor.name], [])), list[int | None](shapes[tensor.name])
        share, reached = _shares(roles, load)["core"], sum(x for role, x in shares.items() if names_a_core(role))
        trial = replace(self._for_a_core({tensor.name: pins}), gives_up=True)
        if share > reached + WORTH_A_CORE and not attempt(ModelFile(extract(model, roles)["core"]), trial).blockers:
            option = command_line(["--input-shape", f"{tensor.name}:{','.join(map(str, pins))}"])
            reason = f"{share:.0%} of the work fits once {tensor.name!r} has a fixed size."
            yield hint(FREE_SIZES, reason, f"With the size that was measured, that is {option}.", option)


def _best_attempt(file: ModelFile, request: Request, concedes: bool) -> Outcome:
    """Of those with the fewest blockers: the first, or the last if it `concedes`."""
    failures = []
    for outcome in attempts(file, request):
        if not outcome.blockers:
            return outcome
        failures.append(outcome)
    return min(failures[:: -1 if concedes else 1], key=lambda outcome: len(outcome.blockers))


def _with_shapes(outcome: Outcome) -> onnx.ModelProto | None:
    if outcome.proto:
        declare_shapes(outcome.job.model.graph, outcome.proto.graph)
    return outcome.proto


def _shares(roles: Mapping[Node, str], load: Load) -> dict[str, float]:
    if not any(load.work.values()):  # With no arithmetic, nodes count alike.
        load = replace(load, work={node.origin: 1 for node in roles})
    return {role: load.share(node for node in roles if roles[node] == role) for role in dict.fromkeys(roles.values())}
