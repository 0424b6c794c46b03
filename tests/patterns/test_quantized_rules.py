"""The rules for layers, activations and moves of data, on models in QDQ form."""

from random import Random

import numpy as np
import pytest

import rewriter
from rewriter.drawing.models import single
from rewriter.protos.runtime import Session
from rewriter.protos.versions import default_opset
from rewriter.running.agreement import cosine
from rewriter.testing import _for_target

from ..quantizing import floats_in, quantized
from .test_rules import RULES, TESTED, try_rule

QUANTIZED = set(
    "AveragePool Concat Conv ConvTranspose DepthToSpace Gelu Gemm MatMul MaxPool Pad Slice SpaceToDepth Transpose".split()
)
LOWERINGS = [name for name in TESTED if RULES[name].stage in ("lower", "fallback")]
NAMES = [name for name in LOWERINGS if QUANTIZED & {*RULES[name].pattern.operators} and "booleans" not in name]


def in_floats(random, generator):
    """In an opset whose QuantizeLinear has an axis, and which ONNX Runtime has."""
    case = single(random, generator, [np.float32])
    is_usual = case and all(x.dtype == np.float32 and x.size for x in case.feeds[0].values())
    return case if is_usual and 13 <= default_opset(case.model) <= 21 else None


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("per_channel", [False, True])
def test_rule_holds_in_qdq_form(name, per_channel):
    def stays_quantized(rule, case):
        model, feed = quantized(case.model, case.feeds[:1], per_channel), case.feeds[0]
        step, options = _for_target(rule, case.model, case.target), {"verify": False, "on_report": lambda _: None}
        result = rewriter.rewrite(model, rules=[step], allow_approximate=True, inputs=feed, **options)
        assert floats_in(model) or not floats_in(result)  # The tool leaves some nodes in floats.
        assert min(map(cosine, Session(result).run(feed), Session(model).run(feed))) > 0.98

    assert try_rule(RULES[name], Random(name), in_floats, stays_quantized), f"{name} never fired"
