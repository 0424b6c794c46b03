"""The property that every rule has to meet, built in or not."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from .api import rewrite
from .model import Pins
from .reports import RewriteReport
from .rewriting import Exactness, Rule
from .runtime import Session
from .verification import Reference

_ROUNDING = 32  # In steps of the float type, relative to the element or the tensor's largest.
_APPROXIMATELY = 1e-2


def fires(rule: Rule, model: onnx.ModelProto) -> bool:
    return rule.name in _apply(rule, model)[1].applied


def check_rule(rule: Rule, model: onnx.ModelProto, feeds: Sequence[Mapping[str, Any]] = ()) -> None:
    """Asserts that the rule fires on the model, and that the result is valid, equal and final.

    Equal means on ONNX Runtime with optimisations off, as closely as the rule's exactness claims, on the
    feeds or else on generated inputs.
    """
    result, report = _apply(rule, model)
    assert rule.name in report.applied, f"{rule.name} did not fire"
    onnx.checker.check_model(result, full_check=True)
    original, rewritten = Session(model, threads=1), Session(result, threads=1)
    accepted = {value.name for value in result.graph.input}
    for feed in feeds or [run.feed for run in Reference(model, Pins()).runs]:
        outputs = rewritten.run({name: value for name, value in feed.items() if name in accepted})
        for declared, actual, wanted in zip(model.graph.output, outputs, original.run(feed), strict=True):
            _assert_equal(actual, wanted, rule.exactness, f"{rule.name} changed {declared.name!r}")
    # Where the opset lacks what the rule built, lowering that may bring its pattern back.
    if set(report.applied) == {rule.name}:
        assert not fires(rule, result), f"{rule.name} fired again on its own result"


def _apply(rule: Rule, model: onnx.ModelProto) -> tuple[onnx.ModelProto, RewriteReport]:
    reports: list[RewriteReport] = []
    result = rewrite(model, rules=[rule], allow_approximate=True, verify=False, on_report=reports.append)
    return result, reports[0]


def _assert_equal(actual: Any, wanted: Any, exactness: Exactness, message: str) -> None:
    if exactness is Exactness.EXACT or np.asarray(wanted).dtype.kind != "f":
        np.testing.assert_array_equal(actual, wanted, message, strict=True)
        return
    step = max(float(np.finfo(np.asarray(wanted).dtype).eps), float(np.finfo(np.float32).eps))
    share = _ROUNDING * step if exactness is Exactness.ROUNDING else _APPROXIMATELY
    largest = float(np.abs(np.nan_to_num(wanted, posinf=0, neginf=0)).max(initial=1))
    np.testing.assert_allclose(actual, wanted, share, share * largest, err_msg=message, strict=True)
