"""Checks the options that rewriting, checking and splitting share, and makes a request of them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Unpack

from ..engine.job import FOR_SPEED, REQUANTIZING
from ..engine.request import ANY_BACKEND, Request
from ..engine.retyping import RETYPINGS
from ..ir.free_sizes import sizes_of_dimensions
from ..ir.inference import TypeConflict
from ..ir.inputs import read_fixed_inputs, with_named_sizes
from ..ir.model import FixedInputs
from ..language.library import (
    RuleSource,
    builtin_passes,
    builtin_rules,
    installed_steps,
    listed_sources,
    named,
    read_steps,
)
from ..language.rewriting import Exactness
from ..protos.files import ModelFile
from ..protos.schemas import NEWEST_OPSET
from ..protos.versions import OLDEST_OPSET
from ..running.agreement import Criterion
from ..support.errors import UsageError
from ..targets.registry import TargetSource, find_target, steps_for
from ..targets.target import Target
from .converting import InputOptions, as_options, feeding_notices, in_new_layout, read_conversions, with_conversions


def read_request(
    file: ModelFile,
    target: TargetSource | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    input_values: Mapping[str, Any] | None = None,
    dims: Mapping[str, int] | None = None,
    opset: int | None = None,
    rules: Iterable[RuleSource] = (),
    disable: Iterable[str] = (),
    allow_approximate: bool = False,
    min_cosine: float | None = None,
    tolerance: float | None = None,
    **input_options: Unpack[InputOptions],
) -> tuple[ModelFile, Request]:
    """The request is about the file that comes with it, whose inputs are converted if that was asked for."""
    asked = Criterion(min_cosine, tolerance)
    backend = None if target is None else find_target(target)
    steps = list(dict.fromkeys([*read_steps(rules := listed_sources(rules)), *installed_steps()]))
    brought = steps_for(backend) if backend else []
    disabled = frozenset([disable] if isinstance(disable, str) else disable)
    for name in sorted(disabled.difference(RETYPINGS, FOR_SPEED, [REQUANTIZING])):
        named(name, [*steps, *brought, *builtin_rules(), *builtin_passes()])
    try:
        conversions = read_conversions(file.proto, **input_options)
        shapes = in_new_layout(file.proto, conversions, input_shapes or {})
        file = with_conversions(file, conversions)
        by_input = read_fixed_inputs(file.proto, shapes, input_values)
        fixed = with_named_sizes(file.proto, by_input, dims)
    except (UsageError, TypeConflict) as error:
        raise UsageError(f"{file.label}: {error}") from None
    options = [*_sizes_as_options(by_input, dims or {}), *as_options(file.proto, conversions)]
    options += ["--opset", str(opset)] * bool(opset) + ["--allow-approximate"] * allow_approximate
    options += [word for x in rules if isinstance(x, str | os.PathLike) for word in ("--rules", os.fspath(x))]
    options += ["--disable", ",".join(sorted(disabled))] * bool(disabled)
    return file, Request(
        _at_opset(backend, opset),
        fixed,
        opset,
        steps,
        disabled,
        Exactness.APPROXIMATE if allow_approximate else Exactness.ROUNDING,
        target_source=os.fspath(target) if isinstance(target, str | os.PathLike) else "",
        options=options,
        notices=[*feeding_notices(file.proto, conversions), *_implied_notice(file, by_input, fixed, dims or {})],
        backend_steps=brought,
        min_cosine=asked.min_cosine,
        tolerance=asked.tolerance,
    )


def _sizes_as_options(fixed: FixedInputs, dims: Mapping[str, int]) -> Iterator[str]:
    for name, size in dims.items():
        yield from ("--dim", f"{name}={size}")
    for name, shape in fixed.shapes.items():
        yield from ("--input-shape", f"{name}:{','.join(map(str, shape))}")
    for name, value in fixed.values.items():
        yield from ("--input-value", f"{name}={value.tolist()}")


def _implied_notice(file: ModelFile, by_input: FixedInputs, fixed: FixedInputs, dims: Mapping[str, int]) -> list[str]:
    given = {*dims, *sizes_of_dimensions(file.proto, by_input)}
    implied = [f"{name} = {size}" for name, size in sizes_of_dimensions(file.proto, fixed).items() if name not in given]
    return [f"From the sizes given follows {', '.join(implied)}."] if implied else []


def _at_opset(target: Target | None, opset: int | None) -> Target | None:
    if opset is None:
        return target
    newest = (target and target.max_opset) or NEWEST_OPSET
    oldest = max(OLDEST_OPSET, target.min_opset if target else 0)
    if not isinstance(opset, int) or not oldest <= opset <= newest:
        raise UsageError(f"the opset must be from {oldest} to {newest}, not {opset!r}")
    return replace(target or replace(ANY_BACKEND, name=f"opset {opset}"), max_opset=opset)
