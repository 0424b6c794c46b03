"""Makes attempts at fitting a model, giving up one freedom after another."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import onnx

from ..analysis.quantization import DEQUANTIZE, QUANTIZE, count_steps, float_steps
from ..ir.amending import amend
from ..ir.inference import TypeConflict
from ..ir.inputs import batch_of_one
from ..ir.model import FixedInputs, read_graph
from ..language.rewriting import Exactness
from ..protos.files import ModelFile
from ..protos.quantization import is_quantized
from ..support.errors import BuiltinRuleError, Declined
from ..support.reports import some_of
from .attempt import Outcome, attempt
from .job import Liberty
from .request import ANY_BACKEND, Request
from .retyping import Retyping, retyped, retypings


def attempts(file: ModelFile, request: Request, in_full: bool = True) -> Iterator[Outcome]:
    """The model as it is, and then with ever more concessions. Unless `in_full`, only the last finds all blockers."""
    yield from _attempts_at_fixing(file, request, None, in_full)
    for retyping in filter(request.allows, retypings(file.proto)):
        amended = amend(file.proto)
        if any(found.obstacle for found in amended.amendments):
            return
        try:
            for outcome in _attempts_at_fixing(
                replace(file, proto=retyped(amended.proto, retyping)), request, retyping, in_full
            ):
                outcome.job.notices[:0] = amended.notices
                yield outcome
        except TypeConflict:  # An operator that takes only the old type.
            continue


def _attempts_at_fixing(
    file: ModelFile, request: Request, retyping: Retyping | None, in_full: bool
) -> Iterator[Outcome]:
    for fixed, notice in (concessions := list(_concessions(file.proto, request))):
        gives_up = request.gives_up or not (in_full or fixed is concessions[-1][0])
        try:
            outcome = attempt(file, replace(request, fixed=fixed, gives_up=gives_up), is_asked=retyping is not None)
            outcome = _kept_quantized(file, replace(request, fixed=fixed), outcome)
        except (TypeConflict, BuiltinRuleError):  # Some sizes first conflict when a rule spells their node out.
            if not notice:
                raise
            return  # The model does not run on a batch of 1.
        if retyping:
            outcome.job.applied[retyping.name], outcome.job.prelude = 1, retyping.name
            outcome.job.exactness = max(outcome.job.exactness, retyping.exactness)
            if not retyping.keeps_interface:
                outcome.job.notices.append("All float inputs and outputs are now float32. Feed and read them as such.")
        if frozen := outcome.job.model.frozen:
            outcome.job.notices.append(f"Weights that were also listed as inputs became constants: {some_of(frozen)}.")
        outcome.job.notices += filter(None, [notice])
        yield outcome


def _kept_quantized(file: ModelFile, request: Request, plain: Outcome) -> Outcome:
    """Of that and the outcomes with the roundings lifted, the one with the fewest float steps."""
    target = request.target or ANY_BACKEND
    if not (is_quantized(file.proto) and target.has(QUANTIZE) and target.has(DEQUANTIZE)):
        return plain
    if not (plain.proto or plain.blockers or request.rules) or (plain.job.gives_up and plain.job.is_lost):
        return plain
    before, best = count_steps(read_graph(file.proto))[1], plain
    # Rules that keep every bit cannot tip a rounding, so they go first.
    for weakest in dict.fromkeys((Exactness.EXACT, request.weakest)):
        if best.proto and _float_steps(best) <= before and not request.rules:
            break
        with suppress(Declined):
            lifted = attempt(file, replace(request, weakest=weakest, gives_up=True), liberties=Liberty.LIFTING)
            is_changed = lifted.job.applied.keys() & {rule.name for rule in request.rules} - best.job.applied.keys()
            best = lifted if lifted.proto and (_float_steps(lifted) < _float_steps(best) or is_changed) else best
    if best.proto and _float_steps(best) > before:
        best.job.notices.append(_where_floats_begin(best, file, request))
    return best


def _float_steps(outcome: Outcome) -> float:
    return math.inf if outcome.blockers else count_steps(outcome.job.model.graph)[1]


def _where_floats_begin(outcome: Outcome, file: ModelFile, request: Request) -> str:
    source = read_graph(file.proto)
    old, new = (Counter(node.origin for node in float_steps(graph)) for graph in (source, outcome.job.model.graph))
    nodes = [node for node in source if new[node.origin] > old[node.origin]]
    named = "; ".join(
        f"{op} {some_of([n.name or n.output.name for n in nodes if n.op == op])}"
        for op in dict.fromkeys(n.op for n in nodes)
    )
    said = f"It does not stay quantized: {new.total() - old.total()} more operators compute in floats, for {named}."
    if request.weakest is not Exactness.APPROXIMATE:
        return f"{said} --allow-approximate lets them be rounded."
    return said if request.calibrate else f"{said} --inputs gives ranges for their scales."


def _concessions(proto: onnx.ModelProto, request: Request) -> Iterator[tuple[FixedInputs, str]]:
    fixed = replace(
        request.fixed, weights=request.fixed.weights or bool(request.target and request.target.ignores_overrides)
    )
    yield fixed, ""
    stored = [*proto.graph.initializer, *(sparse.values for sparse in proto.graph.sparse_initializer)]
    if not fixed.weights and {tensor.name for tensor in stored} & {value.name for value in proto.graph.input}:
        yield (fixed := replace(fixed, weights=True)), ""
    if batched := batch_of_one(proto, fixed):
        names = ", ".join(map(repr, batched))
        notice = f"The free first axis of {names} became 1. For another batch size, pass --dim or --input-shape."
        yield replace(fixed, shapes={**fixed.shapes, **batched}), notice
