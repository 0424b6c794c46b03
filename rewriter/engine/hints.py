"""The options that would help a model that does not fit. Most are tried before they are offered."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ..ir.dims import Size
from ..ir.free_sizes import dimension_names, fed_sizes, formulas, free_dimensions
from ..ir.graph import Value
from ..ir.inference import TypeConflict
from ..ir.model import FixedInputs, Model
from ..language.library import builtin_rules
from ..language.rewriting import Exactness
from ..protos.conversions import Conversion, converted
from ..protos.files import ModelFile
from ..protos.quantization import is_quantized
from ..support.errors import BuiltinRuleError, UsageError
from ..support.programs import command_line
from ..support.reports import FREE_SIZES, Blocker
from ..targets.target import Effect, Evidence
from .attempt import LAST_RESORT, Outcome, nodes_without_rule
from .checking import IN_FLOATS
from .concessions import attempts
from .request import Request
from .retyping import retypings

_TRIAL_SIZES = (64, 224, 1)  # Each is for a model that does not run on those before it.
_APPROXIMATE = "--allow-approximate"


def hint(name: str, reason: str, advice: str, options: str = "") -> Blocker:
    """Its `detail` holds the options with which the model is known to fit."""
    return Blocker("", "model", "", name, reason, str(Effect.UNTESTED), str(Evidence.INFERRED), advice, detail=options)


def with_hints(file: ModelFile, request: Request, outcome: Outcome) -> list[Blocker]:
    """If sizes are all that is in the way, that comes first. Other hints come last."""
    only_sizes = _sizes_that_suffice(file, request, outcome)
    if not (offered := [only_sizes] if only_sizes else list(hints(file, request, outcome))):
        return outcome.blockers
    blockers = [replace(blocker, advice=blocker.advice.removesuffix(LAST_RESORT)) for blocker in outcome.blockers]
    return [*offered, *blockers] if only_sizes else [*blockers, *offered]


def hints(file: ModelFile, request: Request, outcome: Outcome) -> Iterator[Blocker]:
    if options := _options_for_dimensions(outcome.job.model):
        yield hint(FREE_SIZES, "Some dimensions are free, which rules out many rewrites.", _fix_them(options))
    if not nodes_without_rule(outcome.job):
        yield from _other_input_types(file, request, outcome)
        yield from _approximations(file, request, outcome)


def _fits(file: ModelFile, request: Request) -> bool:
    return any(not outcome.blockers for outcome in attempts(file, replace(request, gives_up=True), in_full=False))


def _sizes_that_suffice(file: ModelFile, request: Request, outcome: Outcome) -> Blocker | None:
    model = Model(outcome.job.model.source, outcome.fixed)
    dimensions, fed = _options_for_dimensions(model), fed_sizes(model)
    if not (dimensions or fed) or _computes_on_data(model, fed, nodes_without_rule(outcome.job)):
        return None
    values = " ".join(command_line(["--input-value", f"{x.name}={','.join(['N'] * x.size)}"]) for x in fed)
    for fixes_dimensions, fixes_values in ((True, False), (False, True), (True, True)):
        if (fixes_dimensions and not dimensions) or (fixes_values and not fed):
            continue
        for size in _TRIAL_SIZES:
            fixed = _with_dimensions_at(size, model, outcome.fixed) if fixes_dimensions else outcome.fixed
            numbers = {x.name: np.full(x.sizes, size, x.dtype) for x in fed if fixes_values}
            with suppress(TypeConflict, BuiltinRuleError, OverflowError):
                if not _fits(file, replace(request, fixed=replace(fixed, values={**fixed.values, **numbers}))):
                    break
                causes = ["some dimensions are free"] * fixes_dimensions
                causes += [f"the input {x.name!r} sets the size of a tensor" for x in fed if fixes_values]
                ways = [f"{way} {values * fixes_values}".strip() for way in (dimensions if fixes_dimensions else [""])]
                return hint(FREE_SIZES, f"It needs fixed sizes, and {' and '.join(causes)}.", _fix_them(ways), ways[0])
    return None


def _computes_on_data(model: Model, fed: Sequence[Value], blockers: Sequence[Blocker]) -> bool:
    """Whether one of those nodes would be left if all sizes were fixed."""
    varying, origins = set(model.inputs).difference(fed), {blocker.origin for blocker in blockers}
    for node in model.graph if origins else ():
        varying.update(node.outputs if node.op not in ("Shape", "Size") and varying.intersection(node.inputs) else ())
    return any(value.name in origins for value in varying)


def _with_dimensions_at(size: int, model: Model, fixed: FixedInputs) -> FixedInputs:
    sizes: dict[Size, int] = dict.fromkeys(free_dimensions(model), size)
    sizes |= {dim: found for dim, formula in formulas(model).items() if isinstance(found := formula.at(sizes), int)}
    free = (value for value in model.inputs if value.known_shape is not None and not value.is_static)
    shapes = {value.name: [x if isinstance(x, int) else sizes[x] for x in value.shape] for value in free}
    return replace(fixed, shapes={**fixed.shapes, **shapes})


def _fix_them(ways: list[str]) -> str:
    return f"Fix them with {', or with '.join(ways)}."


def _options_for_dimensions(model: Model) -> list[str]:
    """One or two ways to fix all that are free, with a placeholder for each size."""
    by_shape, unnamed = [], []
    names, following = dimension_names(model.source), formulas(model)
    for value in (value for value in model.inputs if not value.is_static and not value.other_type):
        sizes = ["SIZE" if "?" in str(size) else str(size).upper() for size in value.known_shape or ["SIZES"]]
        by_shape.append(command_line(["--input-shape", f"{value.name}:{','.join(sizes)}"]))
        unnamed += by_shape[-1:] if "?" in str(value.known_shape or "?") else []
    by_name = [f"{dim}=N" for dim in free_dimensions(model) if str(dim) in names and dim not in following]
    if len(unnamed) == len(by_shape):
        return [" ".join(by_shape)] if by_shape else []
    return [
        " ".join([*(command_line(["--dim", text]) for text in by_name), *unnamed]),
        *by_shape * (len(by_shape) == 1),
    ]


def _other_input_types(file: ModelFile, request: Request, outcome: Outcome) -> Iterator[Blocker]:
    inputs = outcome.job.model.inputs
    if not (names := [x.name for x in inputs if x.known_dtype in (np.uint8, np.int8, np.uint16, np.int16)]):
        return
    with suppress(UsageError, TypeConflict):
        proto = converted(file.proto, dict.fromkeys(names, Conversion("float32")))
        if _fits(replace(file, proto=proto, original=file.original or file.proto), request):
            words = [word for name in names for word in ("--input-type", f"{name}:" * (len(inputs) > 1) + "float32")]
            options = command_line(words)
            advice = (
                f"With {options}{' in place of that type' * bool(file.original)}, the same numbers are fed as floats."
            )
            reason = "The target cannot compute on the type of an input."
            yield hint("input_types", reason, advice, "" if file.original else options)


def _approximations(file: ModelFile, request: Request, outcome: Outcome) -> Iterator[Blocker]:
    blocked = {blocker.op for blocker in outcome.blockers}
    has_rule = any(rule.exactness > request.weakest and blocked & {*rule.pattern.operators} for rule in builtin_rules())
    has_rule = has_rule or any(blocker.limit == IN_FLOATS.name for blocker in outcome.blockers)
    if not (has_rule or any(retyping.exactness > request.weakest for retyping in retypings(file.proto))):
        return
    left = len(outcome.blockers)
    for other in attempts(file, replace(request, weakest=Exactness.APPROXIMATE)):
        if not (left := min(left, len(other.blockers))):
            break
    if left == len(outcome.blockers):
        return
    if request.target and request.target.quantized:
        name, reason, does = "quantization", "New tensors have to be rounded too.", "{} allows that."
    elif has_rule and is_quantized(file.proto):
        reason = "In floats, a quantized value may end a step away, which later layers can magnify."
        name, does = "quantization", "With {}, it is computed in floats anyway."
    elif has_rule:
        name, reason, does = "approximation", "Some nodes have only an approximate rule.", "{} allows it."
    else:
        name, reason = "float_types", "The target lacks a float type that the model uses."
        does = "With {}, that becomes float32."
    yield hint(name, reason, does.format(_APPROXIMATE), "" if left else _APPROXIMATE)
