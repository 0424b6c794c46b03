"""Forms just outside MNN's limits, which `check` lets pass and MNN computes as they are."""

import numpy as np
import pytest

import rewriter
from rewriter.protos.runtime import Session
from rewriter.running.backend import Backend

from ...models import parse, shape_of
from ..sequence_models import encoder, sentences
from . import toolchains

CONSTANTS = "float[3,3,1,1] w = {?}, float[3] g = {?}, float[3] v = {1, 2, 3}, float[5] row = {?}, float one = {1}"
NORMALIZED = "y = BatchNormalization<epsilon = 0.001>(a, g, g, g, v)"
HARMLESS = {
    "row_first": f"c = Conv<kernel_shape = [1, 1]>(x, w) a = Add(row, c) {NORMALIZED}",
    "number_first": f"c = Conv<kernel_shape = [1, 1]>(x, w) a = Sub(one, c) {NORMALIZED}",
    "unpadded_maximum": "y = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)",
    "unpadded_average": "y = AveragePool<kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1>(x)",
    "last_axis": "y = Softmax(x)",
    "mish": "s = Softplus(x) t = Tanh(s) y = Mul(x, t)",
}
LARGE = {"x": np.random.default_rng(0).normal(0, 100, (2, 3, 4, 5)).astype(np.float32)}


@pytest.fixture(scope="module")
def mnn():
    with Backend("mnn", toolchains.mnn()) as backend:
        yield backend


def image(body):
    return parse(f"(float[2,3,4,5] x) => (y) <{CONSTANTS}> {{ {body} }}")


def is_right(model, candidate, feeds, mnn):
    runs = zip(mnn.run(candidate, feeds), map(Session(model).run, feeds), strict=True)
    return all(got.shape == wanted.shape and np.allclose(got, wanted, 1e-2, 1e-2) for (got,), (wanted,) in runs)


@pytest.mark.parametrize("name", HARMLESS)
def test_a_harmless_form_fits_as_it_is(name, mnn):
    model = image(HARMLESS[name])
    assert rewriter.check(model, "mnn")
    assert is_right(model, model, [LARGE], mnn)


def test_softplus_stops_rising(mnn):
    model = image("y = Softplus(x)")
    assert [blocker.limit for blocker in rewriter.check(model, "mnn").blockers] == ["large_exponent"]
    assert not is_right(model, model, [LARGE], mnn)
    assert is_right(model, rewriter.rewrite(model, "mnn", verify=False, on_report=lambda _: None), [LARGE], mnn)


def test_an_encoder_keeps_its_length_free(mnn):
    result = rewriter.rewrite(model := encoder(), "mnn", verify=False, on_report=lambda _: None)
    assert shape_of(result.graph.input[0]) == ["sentences", "tokens"]
    assert is_right(model, result, sentences(), mnn)


def test_a_free_batch_is_not_resized():
    body = '{ y = Resize<mode = "linear">(x, , , sizes) }'
    model = parse(f"(float[n,4,6] x) => (y) <int64[3] sizes = {{1, 12, 12}}> {body}")
    assert [blocker.limit for blocker in rewriter.check(model, "mnn").blockers] == ["Resize-7"]
