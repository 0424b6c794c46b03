"""Valid models that the generators do not draw, at the edge of what a rule's guards admit."""

import numpy as np
import pytest

import rewriter
from rewriter.testing import check_rule, fires, parse

RULES = {rule.name: rule for rule in rewriter.rules()}
NEGATIVE_CELU = "(float[3] x) => (y) { y = Celu<alpha = -1.5>(x) }"

HOLDS = {
    "celu_by_elu": (NEGATIVE_CELU, np.float32([-2, 0, 2])),
    "gemm_as_dense_layer": (
        "(float[1,2] x) => (y) <float[2,1] w = {?}, float[1] c = {inf}> { y = Gemm<beta = 0.0>(x, w, c) }",
        np.float32([[1, 2]]),
    ),
    "skip_lossless_cast": (
        "(float16[2] x) => (y) { a = Cast<to = 1>(x) b = Cast<to = 17, saturate = 0>(a) y = Cast<to = 1>(b) }",
        np.float16([1, 1000]),
    ),
}
DOES_NOT_HOLD = {
    "celu_by_elu": "(float[3] x) => (y) { y = Celu<alpha = 0.0>(x) }",
    "elementwise_on_a_row": "(float low) => (y) <float x = {1}> { y = Clip(x, low) }",
    "expand_definition": NEGATIVE_CELU,
    "extremum_to_clip": "(float[2] x) => (y) <float c = {nan}> { y = Max(x, c) }",
    "gather_by_one_hot": "(float[16777218] x, int64 i) => (y) { y = Gather(x, i) }",
    "guard_unchosen_branch": "(float[3] x, float s, bool[3] c) => (y) { r = Sqrt(s) k = Clip(x, r) y = Where(c, k, x) }",
    "pad_every_axis_outwards": "(float[4] x) => (y) <int64[2] p = {-5, 3}> { y = Pad(x, p) }",
    "position_of_extreme": "(float[16777218] x) => (y) { y = ArgMax(x) }",
    "power_with_float_exponent": "(float[1] x) => (y) <float[0] e = {}> { y = Pow(x, e) }",
    "remainder_in_floats": "(int64[1] x) => (y) <int64[0] d = {}> { y = Mod(x, d) }",
    "scatter_box_by_concat": "(float[4] x) => (y) <int64[0,1] i = {}, float[0] u = {}> { y = ScatterND(x, i, u) }",
    "simplify_clip": "(double[2] x) => (y) <double low = {0}, double high = {1e39}> { y = Clip(x, low, high) }",
    "sink_transposes": "(float[2,3] x) => (y) <float[1] low = {0}> { t = Transpose(x) c = Clip(t, low) y = Transpose(c) }",
    "skip_lossless_cast": "(float[2] x) => (y) { r = Floor(x) a = Cast<to = 7>(r) y = Cast<to = 8>(a) }",
    "softmax_of_masked_rows": "(float[2,2] x) => (y) <float[1,1,1] z = {0}> { s = Softmax(x) n = IsNaN(s) y = Where(n, z, s) }",
}


@pytest.mark.parametrize("name", HOLDS)
def test_a_rule_holds(name):
    graph, x = HOLDS[name]
    check_rule(RULES[name], parse(graph, 19), [{"x": x}])


@pytest.mark.parametrize("name", DOES_NOT_HOLD)
def test_a_rule_declines_where_it_does_not_hold(name):
    assert not fires(RULES[name], parse(DOES_NOT_HOLD[name], 19))
