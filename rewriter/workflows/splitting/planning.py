"""Splits a model into a core for the backend, and what has to run before and after it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import onnx

from ...engine.attempt import Outcome, attempt, start
from ...engine.concessions import attempts, hints
from ...engine.cuts import Role, best_cut, cut_at
from ...engine.pipeline import Pipeline
from ...engine.request import ANY_BACKEND, Request
from ...ir.amending import amend
from ...ir.graph import Graph, Node
from ...ir.model import FixedInputs, Model
from ...language.rule_set import RuleSet
from ...protos.files import ModelFile
from ...running.feeds import FeedSource
from ...support.errors import UsageError
from ...support.reports import Blocker, SplitReport
from ...targets.cost import arithmetic
from ..accepting import accepted, reference_for, with_warning_last
from ..refusing import refusal
from ..rewriting import calibrated, keeps_external_data
from .parts import Split, extract, save_split, summarize_parts


@dataclass
class _Plan:
    parts: dict[str, onnx.ModelProto]
    fixed: FixedInputs
    roles: Mapping[Node, Role] = field(default_factory=dict)
    causes: Sequence[Blocker] = ()
    notices: Sequence[str] = ()


def split_file(
    file: ModelFile,
    request: Request,
    inputs: Sequence[str],
    outputs: Sequence[str],
    verify: bool,
    feed: FeedSource | None,
    folder: Path | None,
) -> Split:
    if not (inputs or outputs or request.target):
        raise UsageError("nothing says where to cut: pass --target, or --inputs and --outputs")
    request = calibrated(file, request, feed)
    plan = _by_names(file, request, inputs, outputs) if inputs or outputs else _by_target(file, request)
    notices, verification = [*amend(file.proto).notices, *plan.notices], None
    if verify and (reference := reference_for(file, request, plan.fixed, feed, notices)):
        verification = accepted(file, replace(request, fixed=plan.fixed), reference, list(plan.parts.values()), notices)
    stem = file.path.stem if file.path else "model"
    total = sum(map(arithmetic, plan.roles))
    kept = sum(arithmetic(node) for node, role in plan.roles.items() if role is Role.CORE)
    report = SplitReport(
        target=request.target.name if request.target else None,
        parts=summarize_parts(plan.parts, stem),
        outputs=tuple(value.name for value in file.proto.graph.output),
        share_in_core=kept / total if total else 1.0,
        causes=tuple(plan.causes),
        notices=with_warning_last([*notices, *(request.target.notices(plan.parts["core"]) if request.target else ())]),
        verification=verification,
    )
    result = Split(plan.parts, report)
    if folder:
        external = {role: keeps_external_data(file, request.target if role == "core" else None) for role in plan.parts}
        save_split(result, folder, stem, file, external)
    return result


def _with_own_rules(file: ModelFile, request: Request) -> onnx.ModelProto:
    outcome = attempt(file, replace(request, target=None, opset=None), is_asked=True)
    if outcome.proto is None:
        raise refusal(file, request, outcome.blockers)
    return outcome.proto


def _for_a_part(request: Request) -> Request:
    """A part concedes nothing more: its first axis need not be a batch, and its types must suit the others."""
    return replace(
        request, fixed=FixedInputs(weights=bool(request.target and request.target.ignores_overrides)), rules=()
    )


def _by_names(file: ModelFile, request: Request, inputs: Sequence[str], outputs: Sequence[str]) -> _Plan:
    model = Model(_with_own_rules(file, request))
    roles = cut_at(model.graph, inputs, outputs)
    parts = extract(model, roles)
    outcome = attempt(core := ModelFile(parts["core"]), _for_a_part(request))
    if outcome.blockers:
        raise refusal(core, request, outcome.blockers, f"the core of {file.label}")
    return _Plan({**parts, "core": outcome.proto or core.proto}, request.fixed, roles, (), outcome.job.notices)


def _normalized(proto: onnx.ModelProto, request: Request) -> onnx.ModelProto:
    job = start(ModelFile(proto), request)
    job.target = request.target
    (pipeline := Pipeline(job, ANY_BACKEND, RuleSet(()), None)).normalize(job.model.graph)
    if not pipeline.keep_to_opset(job.model.graph):  # A fused operator may expand to one that the opset lacks.
        raise refusal(ModelFile(proto), request, job.blockers)
    return job.model.to_proto()


def _by_target(file: ModelFile, request: Request) -> _Plan:
    plain = replace(request, fixed=FixedInputs(), rules=())
    whole, failures = ModelFile(_normalized(_with_own_rules(file, request), plain)), list[Outcome]()
    for best in attempts(whole, plain):
        if not best.blockers:
            break
        failures.append(best)
    else:
        best = min(failures, key=lambda outcome: len(outcome.blockers))
    fixed = replace(request.fixed, shapes={**request.fixed.shapes, **best.fixed.shapes})
    if not best.blockers:
        return _Plan({"core": best.proto or whole.proto}, fixed, notices=best.job.notices)
    model = Model(_normalized(best.job.model.source, replace(plain, fixed=best.fixed)))
    causes, advice = list(best.blockers), list(hints(whole, plain, best))
    unfit = set(_blamed(model.graph, causes))
    while Role.CORE in (roles := best_cut(model.graph, unfit)).values():
        parts = extract(model, roles)
        outcome = attempt(ModelFile(parts["core"]), _for_a_part(request))
        if not outcome.blockers:
            notices = [*best.job.notices, *outcome.job.notices, *(f"{hint.reason} {hint.advice}" for hint in advice)]
            named = [replace(cause, advice="") for cause in causes if cause.node]
            return _Plan(
                {**parts, "core": outcome.proto or parts["core"]}, fixed, roles, named, [*dict.fromkeys(notices)]
            )
        # What crosses a cut has to suit the target too.
        causes += outcome.blockers
        blamed = {node for node in _blamed(model.graph, outcome.blockers) if roles.get(node) is Role.CORE}
        if not blamed:
            break
        unfit |= blamed
    raise refusal(file, request, [*causes, *advice], f"no part of {file.label} can be cut out, and it")


def _blamed(graph: Graph, blockers: Sequence[Blocker]) -> Iterator[Node]:
    """A constant that cannot be mended is copied wherever it is read, so its readers are to blame."""
    values = {value.name: value for value in (*graph.inputs, *(value for node in graph for value in node.outputs))}
    for blocker in blockers:
        value = values.get(blocker.origin or blocker.output) if blocker.node else None
        if value and (blocker.op == "input" or not value.producer):
            yield from value.readers
        elif value and value.producer:
            yield from _with_readers_of_constants(value.producer)


def _with_readers_of_constants(first: Node) -> list[Node]:
    nodes = [first]
    for node in nodes:
        if all(value.is_constant or value.is_absent or value.producer in nodes for value in node.inputs):
            nodes += [reader for value in node.outputs for reader in value.readers if reader not in nodes]
    return nodes
