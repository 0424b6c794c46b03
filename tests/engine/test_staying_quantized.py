"""A model in QDQ form gains no float step."""

import numpy as np
import pytest
from onnxruntime.quantization import QuantType

import rewriter
from rewriter import Target
from rewriter.protos.runtime import Session
from rewriter.running.agreement import cosine

from ..models import operators, parse
from ..quantizing import floats_in, quantized

IMAGE = "float[1,8,12,12] x"
PLAIN = "Add Concat Conv DequantizeLinear Mul QuantizeLinear Relu Sigmoid Slice"
UNGROUPED = Target("ungrouped", operators=PLAIN).extended(
    "", limits=[rewriter.limit(rewriter.Effect.REFUSED, "Conv")(lambda node: node["group"] > 1)]
)
GROUPED = f"({IMAGE}) => (y) <float[8,4,3,3] w = {{?}}, float[8] b = {{?}}> {{ y = Conv<group = 2>(x, w, b) }}"
GELU = f"({IMAGE}) => (y) <float[8,8,1,1] w = {{?}}> {{ c = Conv(x, w) g = Gelu(c) y = Conv(g, w) }}"
FOCUS = f"""({IMAGE}) => (y) <int64[2] s = {{0, 1}}, int64[2] e = {{12, 12}}, int64[2] a = {{2, 3}}, int64[2] t = {{2, 2}},
    float[4,8,1,1] w = {{?}}> {{ p = Slice(x, s, e, a, t) y = Conv(p, w) }}"""
FEED = {"x": np.random.default_rng(0).standard_normal((1, 8, 12, 12), np.float32)}


def in_8_bits(graph, **options):
    return quantized(parse(graph, 20), [FEED], **options)


def fit(model, target, **options):
    reports = []
    return rewriter.rewrite(model, target, on_report=reports.append, **options), reports[0]


def outputs(*models):
    return [Session(model).run(FEED)[0] for model in models]


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("levels", [QuantType.QInt8, QuantType.QUInt8])
def test_weights_are_cut_while_quantized(per_channel, levels):
    model = in_8_bits(GROUPED, per_channel=per_channel, levels=levels)
    result, report = fit(model, UNGROUPED)
    assert report.float_operators == (0, 0)
    assert "round_new_tensors" not in report.applied
    assert all(tensor.data_type != 1 or len(tensor.dims) < 2 for tensor in result.graph.initializer)
    np.testing.assert_array_equal(*outputs(result, model))


@pytest.mark.parametrize("target", ["mdla-2.0", "mdla-3.0"])
def test_moves_of_data_keep_their_scale(target):
    result, report = fit(model := in_8_bits(FOCUS), target)
    assert (floats_in(result), report.exactness) == (0, "exact")
    np.testing.assert_array_equal(*outputs(result, model))


@pytest.mark.parametrize("target", ["mdla-2.0", "mdla-3.0"])
@pytest.mark.parametrize("inputs", [None, FEED])
def test_a_gelu_takes_a_short_form(target, inputs):
    result, report = fit(model := in_8_bits(GELU), target, allow_approximate=True, inputs=inputs, min_cosine=0.99)
    assert report.float_operators == (0, 0)
    assert report.integer_operators[0] == 3 <= report.integer_operators[1] <= 5
    assert cosine(*outputs(result, model)) > 0.99


@pytest.mark.parametrize("options", [{}, {"allow_approximate": True, "disable": ["round_new_tensors"]}])
def test_the_report_says_where_floats_begin(options):
    _, report = fit(in_8_bits(GELU), "mdla-2.0", verify=False, **options)
    assert report.float_operators[1] > 0
    assert any("does not stay quantized" in notice and "Gelu 'g" in notice for notice in report.notices)


def test_a_target_can_require_it(tmp_path):
    (profile := tmp_path / "int8.toml").write_text('extends = "mdla-2.0"\nquantized = true\n')
    model = in_8_bits(GELU)
    with pytest.raises(rewriter.UnsupportedModelError, match="--allow-approximate"):
        fit(model, profile)
    result, _ = fit(model, profile, allow_approximate=True)
    assert rewriter.check(result, profile).fits
    floats = parse(f"({IMAGE}) => (y) {{ y = Relu(x) }}")
    assert rewriter.check(floats, "mdla-2.0").fits
    assert not rewriter.check(floats, profile).fits


def test_check_counts_both_kinds():
    report = rewriter.check(in_8_bits(GELU), "mdla-3.0")
    assert (report.integer_operators, report.float_operators) == (3, 0)


def test_a_users_rule_serves_both_forms():
    silu = f"({IMAGE}) => (y) {{ s = Sigmoid(x) y = Mul(x, s) }}"
    for model in (parse(silu, 20), in_8_bits(silu)):
        result, _ = fit(model, None, rules=["silu_by_hard_swish"], allow_approximate=True)
        assert "HardSwish" in operators(result)
        assert "Sigmoid" not in operators(result)
        assert floats_in(result) <= floats_in(model)


def test_the_report_says_how_far_a_tipped_rounding_carries():
    _, report = fit(in_8_bits(GROUPED), UNGROUPED)
    assert report.verification.outputs[0].error == 0
    assert any("may tip a quantized value" in notice for notice in report.notices)


def test_a_core_is_calibrated_too():
    split = rewriter.split(in_8_bits(GELU), target="mdla-2.0", allow_approximate=True, feed=FEED)
    assert floats_in(split.parts["core"]) == 0
