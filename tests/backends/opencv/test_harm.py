"""What newer releases do themselves is left to them, and what they cannot do is lowered at the sizes that it has."""

from itertools import product

import numpy as np
import pytest

import rewriter
from rewriter.drawing.exports import network_with_shape_arithmetic, varied_network

from ...models import operators, parse
from ...strategies import seeds
from .checks import assert_fitted
from .releases import releases_of
from .test_networks import share_fitted

NEWER = ["opencv-4.10", "opencv-4.14", "opencv-5.1"]
VIEW = """s = Shape(x) n = Gather(s, zero) u = Unsqueeze(n, first) to = Concat<axis = 0>(u, rest) y = Reshape(x, to)"""
GATES = "float[2,16,3] w = {?}, float[2,16,4] r = {?}, float[2,32] b = {?}"
KEPT = {
    "shape arithmetic": (NEWER, f"(float[2,3,4] x) => (float[2,12] y) <int64 zero = {{0}}, int64[1] first = {{0}}, int64[1] rest = {{-1}}> {{ {VIEW} }}"),
    "LSTM": (NEWER[1:], f'(float[50,1,3] x) => (y) <{GATES}> {{ y = LSTM<hidden_size = 4, direction = "bidirectional">(x, w, r, b) }}'),
    "Einsum": (NEWER[1:], '(float[1,2,5,4] q, float[1,2,6,4] k) => (y) { y = Einsum<equation = "bhid,bhjd->bhij">(q, k) }'),
    "ArgMax": (NEWER[1:], "(float[1,5,6,7] x) => (y) { y = ArgMax<axis = 1, keepdims = 0>(x) }"),
    "Mish spelt out": (NEWER[1:], "(float[1,5,6,7] x) => (y) { s = Softplus(x) t = Tanh(s) y = Mul(x, t) }"),
    "Conv on a line": (NEWER[1:], "(float[1,3,20] x) => (y) <float[4,3,3] w = {?}> { y = Conv<kernel_shape = [3], pads = [1, 1]>(x, w) }"),
    "If": (NEWER[2:], "(float[2,3] x, bool c) => (y) { y = If<then_branch = a () => (float[2,3] p) { p = Relu(x) }, else_branch = b () => (float[2,3] q) { q = Neg(x) }>(c) }"),
}  # fmt: skip


@pytest.mark.parametrize(("name", "target"), [(name, target) for name in KEPT for target in KEPT[name][0]])
def test_what_a_release_does_itself_is_kept(name, target, opencv):
    model = parse(KEPT[name][1])
    if (name, target) != ("shape arithmetic", "opencv-4.10"):  # There, its input needs a Reshape.
        assert rewriter.check(model, target) and rewriter.rewrite(model, target) == model
    assert_fitted(model, target, opencv)


@pytest.mark.slow
@pytest.mark.parametrize("draw", [network_with_shape_arithmetic, varied_network])
@pytest.mark.parametrize("target", NEWER)
def test_networks_as_exporters_write_them(target, draw, request, opencv):
    assert share_fitted(seeds.map(draw), target, 30, request, opencv) >= 0.9


@pytest.mark.parametrize("target", ["opencv-4.5.5", "opencv-4.10"])
def test_the_best_300_of_8400_boxes(target, opencv):
    body = "y, i = TopK<axis = 1>(s, k) u = Unsqueeze(i, a) t = Tile(u, r) z = GatherElements<axis = 1>(b, t)"
    constants = "int64[1] k = {300}, int64[1] a = {2}, int64[3] r = {1, 1, 4}"
    model = parse(f"(float[1,8400] s, float[1,8400,4] b) => (y, z) <{constants}> {{ {body} }}")
    rng = np.random.default_rng(0)
    feed = {"s": rng.integers(0, 200, (1, 8400)).astype("f"), "b": rng.standard_normal((1, 8400, 4), "f")}  # With ties.
    result = rewriter.rewrite(model, target, inputs=feed)
    assert len(operators(result)) < 500
    assert rewriter.verify(model, result, inputs=feed, on="opencv", python=opencv.python(*releases_of(target)))


def test_a_look_up_in_a_map_for_each_pixel(opencv):
    model = parse("(float[320,1,16,20] x, float[320,9,9,2] g) => (y) { y = GridSample<align_corners = 1>(x, g) }", 16)
    assert_fitted(model, "opencv-4.5.5", opencv)


@pytest.mark.parametrize("target", ["opencv-4.14", "opencv-5.1"])
@pytest.mark.parametrize("producer", ["pytorch", "tf2onnx"])
@pytest.mark.parametrize("padding", ["SAME_UPPER", "SAME_LOWER", "VALID"])
def test_every_window_with_automatic_padding_is_right(target, producer, padding, opencv):
    calls = ["MaxPool<{}>(x)", "AveragePool<{}>(x)", "AveragePool<{}, count_include_pad = 1>(x)", "Conv<{}>(x, w)"]
    for call, kernel, stride in product(calls, (2, 3), (1, 2)):
        window = f'auto_pad = "{padding}", kernel_shape = [{kernel}, {kernel}], strides = [{stride}, {stride}]'
        weights = f"float[2,2,{kernel},{kernel}] w = {{?}}"
        model = parse(f"(float[1,2,7,6] x) => (y) <{weights}> {{ y = {call.format(window)} }}", 17)
        model.producer_name = producer
        assert_fitted(model, target, opencv)


def test_a_large_constant_that_opencv_folds_is_parted_from_a_product(opencv):
    """The mask and the position bias of Swin's shifted windows."""
    constants = "float[1,3,49,49] bias = {?}, float[64,1,1,49] mask = {?}"
    model = parse(
        f"(float[64,3,49,2] q, float[64,3,2,49] k) => (y) <{constants}> {{ b = Add(bias, mask) s = MatMul(q, k) y = Add(s, b) }}",
        17,
    )
    assert_fitted(model, "opencv-5.1", opencv)
