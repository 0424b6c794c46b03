"""Checks the options that rewriting, checking and splitting share, and makes a request of them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..engine.job import FOR_SPEED, REQUANTIZING
from ..engine.request import ANY_BACKEND, Request
from ..engine.retyping import RETYPINGS
from ..ir.inputs import read_fixed_inputs
from ..language.library import RuleSource, builtin_passes, builtin_rules, installed_steps, named, read_steps
from ..language.rewriting import Exactness
from ..protos.files import ModelFile
from ..protos.schemas import NEWEST_OPSET
from ..protos.versions import OLDEST_OPSET
from ..running.agreement import Criterion
from ..support.errors import UsageError
from ..targets.registry import TargetSource, find_target, steps_for
from ..targets.target import Target


def read_request(
    file: ModelFile,
    target: TargetSource | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    input_values: Mapping[str, Any] | None = None,
    opset: int | None = None,
    rules: Iterable[RuleSource] = (),
    disable: Iterable[str] = (),
    allow_approximate: bool = False,
    min_cosine: float | None = None,
    tolerance: float | None = None,
) -> Request:
    asked = Criterion(min_cosine, tolerance)
    backend = None if target is None else find_target(target)
    steps = list(dict.fromkeys([*read_steps(rules), *installed_steps()]))
    brought = steps_for(backend) if backend else []
    disabled = frozenset([disable] if isinstance(disable, str) else disable)
    for name in sorted(disabled.difference(RETYPINGS, FOR_SPEED, [REQUANTIZING])):
        named(name, [*steps, *brought, *builtin_rules(), *builtin_passes()])
    try:
        fixed = read_fixed_inputs(file.proto, input_shapes, input_values)
    except UsageError as error:
        raise UsageError(f"{file.label}: {error}") from None
    weakest = Exactness.APPROXIMATE if allow_approximate else Exactness.ROUNDING
    source = os.fspath(target) if isinstance(target, str | os.PathLike) else ""
    return Request(
        _at_opset(backend, opset),
        fixed,
        opset,
        steps,
        disabled,
        weakest,
        target_source=source,
        backend_steps=brought,
        min_cosine=asked.min_cosine,
        tolerance=asked.tolerance,
    )


def _at_opset(target: Target | None, opset: int | None) -> Target | None:
    if opset is None:
        return target
    newest = (target and target.max_opset) or NEWEST_OPSET
    oldest = max(OLDEST_OPSET, target.min_opset if target else 0)
    if not isinstance(opset, int) or not oldest <= opset <= newest:
        raise UsageError(f"the opset must be from {oldest} to {newest}, not {opset!r}")
    return replace(target or replace(ANY_BACKEND, name=f"opset {opset}"), max_opset=opset)
