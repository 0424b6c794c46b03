"""Makes attempts at fitting a model, giving up one freedom after another."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import onnx

from ..ir.amending import amend
from ..ir.inference import TypeConflict
from ..ir.inputs import batch_of_one
from ..ir.model import FixedInputs
from ..protos.files import ModelFile
from ..support.errors import BuiltinRuleError
from ..support.reports import some_of
from .attempt import Outcome, attempt
from .request import Request
from .retyping import Retyping, retyped, retypings
from .staying_quantized import kept_quantized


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
            outcome = kept_quantized(file, replace(request, fixed=fixed), outcome)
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
