"""What makes the output cheap to run, and what it has to leave alone."""

from dataclasses import replace

import numpy as np
import pytest

from rewriter import find_target, rewrite
from rewriter.protos.runtime import Session

from ..models import operators, parse

CONSTANTS = """float[2,2,1,1] w = {?}, float[2,1,1] c = {?}, float[2] s = {?}, float three = {3}, float two = {2}, float eps = {0.01},
    float large = {12582912}, float one = {1}, float half = {0.5}, float root = {1.4142135}"""


def fitted(body, outputs="y", target="opencv-4.5"):
    """Something has to be lowered, or the model is left as it is."""
    return rewrite(parse(f"(float[1,2,3,4] x) => ({outputs}, z) <{CONSTANTS}> {{ {body} z = Abs(x) }}", 11), target)


@pytest.mark.parametrize(
    ("body", "left"),
    [
        (
            "a = Div(x, three) b = Conv(a, w) d = Mul(c, b) e = Sub(d, two) y = BatchNormalization(e, s, s, s, s)",
            ["Conv"],
        ),
        ("a = Mul(x, three) b = Add(a, two) d = Div(b, two) y = Sub(d, three)", ["Mul", "Add"]),
        (
            "a = Transpose<perm = [0, 2, 3, 1]>(x) g = Sigmoid(a) b = Mul(a, g) y = Transpose<perm = [0, 3, 1, 2]>(b)",
            ["Sigmoid", "Mul"],
        ),
    ],
)
def test_steps_and_transposes_vanish(body, left):
    assert operators(fitted(body)) == [*left, "LeakyRelu"]


def test_a_spelt_out_layer_normalization_becomes_one_layer():
    body = """t = Conv(x, w) m = ReduceMean<axes = [-1]>(t) d = Sub(t, m) p = Pow(d, two) v = ReduceMean<axes = [-1]>(p) e = Add(v, eps)
        r = Sqrt(e) y = Div(d, r)"""
    assert operators(fitted(body)) == ["Conv", "Reshape", "InstanceNormalization", "Reshape", "LeakyRelu"]


def test_a_spelt_out_gelu_is_lowered_as_a_whole():
    body = "a = Div(x, root) e = Erf(a) g = Add(e, one) p = Mul(x, g) y = Mul(p, half)"
    assert "Sigmoid" in operators(fitted(body)) and "Erf" in operators(fitted(body, target="opencv-5.1"))


def test_a_result_that_others_read_is_not_folded_into():
    assert operators(fitted("a = Conv(x, w) y = Mul(a, three)", "y, a")).count("Conv") == 1


def test_rounding_by_a_large_offset_and_a_quotient_that_is_rounded_stay():
    x = np.linspace(-3, 3, 24, dtype=np.float32).reshape(1, 2, 3, 4)
    np.testing.assert_array_equal(Session(fitted("a = Add(x, large) y = Sub(a, large)")).run({"x": x})[0], np.rint(x))
    target = find_target("onnxruntime-1.17").extended("without Abs", refuse=["Abs"])
    assert operators(fitted("a = Mul(x, two) q = Div(a, three) y = Floor(q)", target=target))[:3] == [
        "Mul",
        "Div",
        "Floor",
    ]


def shows_rounding():
    body = "a = Mul(x, three) b = Mul(a, eps) d = Mul(x, three) e = Mul(d, eps) r = Relu(d) y = Sub(b, e) f = Mul(y, large)"
    return parse(f"(float[1,2,3,4] x) => (f, r, z) <{CONSTANTS}> {{ {body} z = Abs(x) }}", 11)


def test_a_fold_whose_rounding_shows_is_taken_back():
    reports = []
    for verify in (False, True):
        rewrite(shows_rounding(), "opencv-4.5", verify=verify, on_report=reports.append)
    assert ["merge_steps" in report.applied for report in reports] == [True, False] and reports[1].verification


def test_a_product_of_two_vectors_has_no_channels_to_fold_into():
    model = parse(
        "(float[4] x) => (y) <float[4] w = {?}, float c = {3}> { p = MatMul(x, w) q = Mul(p, c) y = Abs(q) }", 13
    )
    target = find_target("onnxruntime-1.17").extended("without Abs", refuse=["Abs"])
    assert "Abs" not in operators(rewrite(model, replace(target, limits=())))
