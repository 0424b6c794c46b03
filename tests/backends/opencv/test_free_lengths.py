"""One file serves every length, also when one loaded net is fed several in turn."""

from random import Random

import numpy as np
import pytest

import rewriter
from rewriter.protos.runtime import Session
from rewriter.running.agreement import errors

from ...models import parse, shape_of
from ..sequence_models import encoder, sentences
from .checks import LINES
from .free_lengths import free_length_network
from .releases import releases_of, to_run

VOCODER = """(float[1,6,frames] x) => (y) <float[8,6,7] first = {?}, float[8,4,8] up = {?}, float[4,4,3] w = {?},
    float[4] b = {?}, float[1,4,7] last = {?}, float many = {30}> {
    c = Conv<kernel_shape = [7], pads = [3, 3]>(x, first) a = LeakyRelu<alpha = 0.1>(c)
    u = ConvTranspose<kernel_shape = [8], strides = [4], pads = [2, 2]>(a, up, b) l = LeakyRelu<alpha = 0.1>(u)
    near = Conv<kernel_shape = [3], pads = [1, 1]>(l, w, b) r = Add(near, u)
    far = Conv<kernel_shape = [3], pads = [3, 3], dilations = [3]>(l, w, b) s = Add(far, u)
    both = Add(r, s) mean = Div(both, many) o = Conv<kernel_shape = [7], pads = [3, 3]>(mean, last) y = Tanh(o) }"""
CONSTANTS = """float[4,4,3] w = {?}, float[4] g = {?}, float[4] b = {?}, int64[1] one = {1}, int64[1] two = {2},
    int64[6] pads = {0, 0, 2, 0, 0, 1}, int64[4] heads = {0, 2, 2, -1}"""
TAKEN_BY_4_14 = {
    "conv": "y = Conv<kernel_shape = [3], pads = [1, 1], strides = [2]>(x, w)",
    "activations": "e = Erf(x) h = HardSwish(e) m = Abs(h) y = Exp(m)",
    "pad": "y = Pad(x, pads)",
    "views": "u = Unsqueeze(x, two) s = Squeeze(u, two) y = Reshape(s, heads)",
    "gated_unit": "p, q = Split<axis = 1>(x) s = Sigmoid(q) y = Mul(p, s)",
    "channels": "y = Slice(x, one, two, one)",
    "gate": "m = ReduceMean<axes = [1]>(x) s = Sigmoid(m) y = Mul(x, s)",
    "layer_norm": "h = Tanh(x) t = Transpose<perm = [0, 2, 1]>(h) y = LayerNormalization(t, g, b)",
    "attention": "t = Transpose<perm = [0, 2, 1]>(x) s = MatMul(t, x) p = Softmax<axis = 2>(s) y = MatMul(p, t)",
}


def assert_right_in_turn(model, result, feeds, target, opencv):
    session = Session(model)
    for release in to_run(releases_of(target)):
        for feed, outputs in zip(feeds, opencv[release].run(result, feeds), strict=True):
            for got, wanted in zip(outputs, session.run(feed), strict=True):
                assert np.squeeze(got).shape == np.squeeze(wanted).shape, release
                absolute, shares = errors(np.reshape(got, wanted.shape), wanted)
                assert ((shares <= 1e-3) | (absolute <= 1e-5)).all(), release


def signals(channels):
    rng = np.random.default_rng(0)
    return [{"x": rng.standard_normal((1, channels, length), np.float32)} for length in (7, 20, 1, 7)]


def test_an_encoder_runs_untouched_at_any_length_on_5_1(opencv):
    model = encoder()
    assert rewriter.check(model, "opencv-5.1")
    assert rewriter.rewrite(model, "opencv-5.1", verify=False) == model
    assert_right_in_turn(model, model, sentences(), "opencv-5.1", opencv)


@pytest.mark.parametrize(
    "edit",
    [
        ("Concat<axis = 0>(batch, length, two, four)", "Concat<axis = 0>(batch, length, rest, four)"),
        ("Concat<axis = 0>(batch, length, two, four)", "Concat<axis = 0>(batch, rest, two, four)"),
        ("Softmax<axis = 3>", "Softmax<axis = 2>"),
        ("Add(scaled, penalty)", "Add(penalty, scaled)"),
        ("Unsqueeze(mask, middle)", "Unsqueeze(mask, odd)"),
    ],
    ids=["heads_inferred", "length_inferred", "other_axis", "mask_first", "mask_of_queries"],
)
def test_an_encoder_with_other_attention_stays_free_on_5_1(edit, opencv):
    model = encoder(edit)
    assert_right_in_turn(model, rewriter.rewrite(model, "opencv-5.1", verify=False), sentences(), "opencv-5.1", opencv)


@pytest.mark.parametrize("target", LINES[2:])
def test_a_vocoder_keeps_its_length_free(target, opencv):
    model = parse(VOCODER)
    result = rewriter.rewrite(model, target, verify=False, on_report=lambda _: None)
    assert shape_of(result.graph.input[0]) == [1, 6, "frames"]
    assert_right_in_turn(model, result, signals(6), target, opencv)


@pytest.mark.parametrize("target", LINES[-2:])
@pytest.mark.parametrize("name", TAKEN_BY_4_14)
def test_what_takes_a_free_length_is_not_objected_to(name, target, opencv):
    model = parse(f"(float[1,4,length] x) => (y) <{CONSTANTS}> {{ {TAKEN_BY_4_14[name]} }}", 17)
    assert rewriter.check(model, target)
    assert_right_in_turn(model, model, signals(4), target, opencv)


@pytest.mark.parametrize(("target", "least"), [("opencv-4.14", 0.45), ("opencv-5.1", 0.8)])
def test_networks_with_free_lengths(target, least, request, opencv):
    to_run(releases_of(target))
    count, fitted = request.config.getoption("--networks") or 40, 0
    for number in range(count):
        case = free_length_network(Random(f"{target} {request.config.getoption('--network-seed')} {number}"))
        try:
            result = rewriter.rewrite(case.model, target, verify=False, on_report=lambda _: None)
        except rewriter.UnsupportedModelError:
            continue
        if shape_of(result.graph.input[0]) == shape_of(case.model.graph.input[0]):  # Or else its batch became 1.
            assert_right_in_turn(case.model, result, case.feeds, target, opencv)
            fitted += 1
    assert fitted >= least * count
