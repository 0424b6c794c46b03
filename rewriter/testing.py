"""The property that every rule has to meet, built in or not, and models to try it on."""

from __future__ import annotations

import math
import re
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from hypothesis import strategies
from onnx import helper

from .api import why
from .engine.attempt import attempt
from .engine.request import Request
from .ir.graph import Node, Value
from .ir.model import FixedInputs
from .language.builder import building, current_context
from .language.matching import Misses
from .language.rewriting import Exactness, Results, Rule, Step
from .protos.files import load
from .protos.runtime import Session
from .running.feeds import feed_for
from .running.reference import Reference, verify_on_runtime
from .support.errors import UsageError, require
from .targets.registry import TargetSource, find_target
from .targets.target import Target
from .workflows.refusing import refusal

__all__ = ["check_rule", "fires", "models", "parse"]

_ROUNDING_ULPS = 32  # Relative to the element, plus the tensor's largest.
_UNSTATED_ERROR = 1e-2  # For an approximate rule that states none.


def parse(text: str, opset: int = 18, seed: int | None = None) -> onnx.ModelProto:
    """A model from a graph in ONNX's text syntax, less its header and name.

    `{?}` stands for seeded weights between 0.5 and 2. An output with no type gets the one that ONNX infers.
    """
    rng = np.random.default_rng(zlib.crc32(text.encode()) if seed is None else seed)

    def weights(match: re.Match[str]) -> str:
        count = math.prod(int(size) for size in re.findall(r"\d+", match[1] or ""))
        return match[0].replace("?", ",".join(f"{value:.3f}" for value in rng.uniform(0.5, 2, count)))

    text = re.sub(r"(\[[\d, ]+\])? \w+ ?= ?\{\?\}", weights, text)
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : {opset}]> g {text}')
    for domain in sorted({node.domain for node in model.graph.node} - {""}):
        model.opset_import.add(domain=domain, version=1)
    model.ir_version = max(4, helper.find_min_ir_version_for(model.opset_import, True))
    inferred = onnx.shape_inference.infer_shapes(model, data_prop=True).graph.output
    for output, found in zip(model.graph.output, inferred, strict=True):
        if not output.HasField("type") and found.type.WhichOneof("value"):
            output.CopyFrom(found)
    return model


def models(
    text: str, opsets: Sequence[int] = (18,), sizes: Sequence[int] = range(1, 6), **choices: Sequence[object]
) -> strategies.SearchStrategy[onnx.ModelProto]:
    """A Hypothesis strategy for `parse(text)`, at one of the `opsets`.

    Each `$name` is drawn from the keyword of that name, as in `mode=["edge", "reflect"]`, or else from `sizes`.
    """
    names = dict.fromkeys(re.findall(r"\$(\w+)", text))
    drawn = strategies.fixed_dictionaries({name: strategies.sampled_from(choices.get(name, sizes)) for name in names})

    def build(values: Mapping[str, object], opset: int, seed: int) -> onnx.ModelProto:
        return parse(re.sub(r"\$(\w+)", lambda match: str(values[match[1]]), text), opset, seed)

    return strategies.builds(build, drawn, strategies.sampled_from(opsets), strategies.integers(0, 255))


class _RuleForTarget(Rule):
    """A rule that fires only on what a target refuses, and may ask it for bounds. Nothing else is lowered."""

    def __init__(self, rule: Rule, target: Target) -> None:
        vars(self).update(vars(rule))
        self._target = target

    def replacements(
        self, node: Node, assumed: list[Value] | None = None, misses: Misses | None = None
    ) -> dict[Node, Results]:
        require(self._target.refusal(node), "the target does not refuse the node")
        with building(replace(current_context(), limits_exceeded=self._target.limits_exceeded)):
            return super().replacements(node, assumed, misses)


def _for_target(rule: Step, model: onnx.ModelProto, target: TargetSource | None) -> Step:
    if target is None:
        return rule
    if not isinstance(rule, Rule):
        raise UsageError(f"{rule.name} is a pass, and `target=` works only with a rule")
    return _RuleForTarget(rule, find_target(target).for_model(model))


def fires(rule: Step, model: onnx.ModelProto, *, target: TargetSource | None = None) -> bool:
    """Whether it applies anywhere or, given a target, to a node that the target refuses."""
    return rule.name in _apply(_for_target(rule, model, target), model)[1]


def check_rule(
    rule: Step,
    model: onnx.ModelProto,
    feeds: Sequence[Mapping[str, Any]] = (),
    reference: Callable[..., Any] | None = None,
    *,
    target: TargetSource | None = None,
) -> None:
    """Asserts that the rule or pass fires on the model, and that the result is valid, equal and a fixed point.

    Equal means on ONNX Runtime with optimisations off, as closely as the rule's exactness claims, on the
    feeds or else on those that `verify` generates. Where ONNX Runtime lacks an operator of the model,
    `reference` computes the outputs from the inputs, in their order. Given a target, the rule is applied
    to the nodes that it refuses.
    """
    rule = _for_target(rule, model, target)
    result, applied = _apply(rule, model)
    assert rule.name in applied, f"{rule.name} did not fire{_reason_for_not_firing(rule, model)}"
    onnx.checker.check_model(result, full_check=True)
    original, rewritten = None if reference else Session(model), Session(result)
    generated = None if feeds else Reference(result if reference else model, FixedInputs())
    if generated and not reference:
        _assert_equal_on_real_data(rule, generated, result)
    for feed in [run.feed for run in generated.runs if run.kind.is_ordinary] if generated else feeds:
        wanted = original.run(feed) if original else reference and reference(*feed_for(model, feed).values())
        wanted = wanted if isinstance(wanted, list | tuple) else [wanted]
        for declared, *pair in zip(model.graph.output, rewritten.run(feed_for(result, feed)), wanted, strict=True):
            _assert_equal(pair[0], pair[1], rule, f"{rule.name} changed {declared.name!r}")
    # Where the opset lacks what the rule built, lowering that may bring its pattern back.
    if applied == {rule.name}:
        assert not fires(rule, result), f"{rule.name} fired again on its own result"


def _assert_equal_on_real_data(rule: Step, generated: Reference, result: onnx.ModelProto) -> None:
    """As closely as `verify` asks, since the model itself may lose digits there."""
    runs = [run for run in generated.runs if not run.kind.is_ordinary]
    if runs and rule.exactness is not Exactness.APPROXIMATE:
        for output in verify_on_runtime(generated.only(runs), result).outputs:
            assert output.agrees, f"{rule.name} changed {output.name!r}, which {output.problem}"


def _reason_for_not_firing(rule: Step, model: onnx.ModelProto) -> str:
    return "".join(f": {found.reason}" for found in why(model, rule)[:1]) if isinstance(rule, Rule) else ""


def _apply(rule: Step, model: onnx.ModelProto) -> tuple[onnx.ModelProto, set[str]]:
    file, request = load(model), Request(rules=[rule], weakest=Exactness.APPROXIMATE)
    outcome = attempt(file, request)
    if outcome.blockers:
        raise refusal(file, request, outcome.blockers)
    return outcome.proto or model, set(outcome.job.applied)


def _assert_equal(actual: Any, wanted: Any, rule: Step, message: str) -> None:
    if rule.exactness is Exactness.EXACT or np.asarray(wanted).dtype.kind != "f":
        np.testing.assert_array_equal(actual, wanted, message, strict=True)
        return
    step = max(float(np.finfo(np.asarray(wanted).dtype).eps), float(np.finfo(np.float32).eps))
    share = _ROUNDING_ULPS * step if rule.exactness is Exactness.ROUNDING or rule.error else _UNSTATED_ERROR
    largest = float(np.abs(np.nan_to_num(wanted, posinf=0, neginf=0)).max(initial=1))
    np.testing.assert_allclose(actual, wanted, share, share * largest + (rule.error or 0), err_msg=message, strict=True)
