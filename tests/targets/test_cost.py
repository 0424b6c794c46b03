"""Prices: how they are read, how they steer a rewrite, and how a probe finds them."""

import shlex
import sys
from pathlib import Path

import onnx
import pytest

import rewriter
from rewriter.workflows.learning.bench import Bench
from rewriter.workflows.learning.pricing import measure_prices
from rewriter.workflows.learning.profile import Profile

from ..commands import run
from ..models import assert_equivalent, operators, parse

PRICES = """
opset = 17
[cost]
unit = "cycles"
default = { node = 100, element = 0.2 }
Conv = { node = 100, element = 0.2, product = 0.001 }
ConvTranspose = { node = 100, element = 0.2, product = 0.001 }
Transpose = { node = 100, element = 5 }
DepthToSpace = { node = 100, element = 10 }
"DepthToSpace CRD" = { node = 100, element = 0.2 }
"""
COUNTER = """
import onnx, onnxruntime, math

def load(path):
    graph = onnx.shape_inference.infer_shapes(onnx.load(path)).graph
    sizes = {v.name: math.prod(d.dim_value for d in v.type.tensor_type.shape.dim) for v in (*graph.value_info, *graph.output)}
    session = onnxruntime.InferenceSession(path)

    def infer(names, feed):
        return session.run(names, feed)

    infer.cycles = 5000 + sum(40 + sizes[n.output[0]] * {"Erf": 9, "Reshape": 0}.get(n.op_type, 0.25) for n in graph.node)
    return infer
"""


@pytest.fixture
def profile(tmp_path):
    def written(text=PRICES):
        (path := tmp_path / "priced.toml").write_text(text)
        return path

    return written


def shuffle(mode="DCR", kernel=1):
    body = f'c = Conv(x, w) y = DepthToSpace<blocksize = 2, mode = "{mode}">(c)'
    return parse(f"(float[1,64,20,20] x) => (y) <float[8,64,{kernel},{kernel}] w = {{?}}> {{ {body} }}", 17)


def test_a_legal_node_gives_way_to_a_clearly_cheaper_form_once(profile):
    reports, model = [], shuffle()
    assert rewriter.check(model, profile())
    result = rewriter.rewrite(model, profile(), on_report=reports.append)
    assert operators(result) == ["Conv", "ConvTranspose"] and reports[0].applied["replace_by_cheaper"] == 1
    assert_equivalent(model, result)
    assert rewriter.rewrite(result, profile()) == result
    assert rewriter.rewrite(model, profile(), disable=["replace_by_cheaper"]) == model


def test_a_form_has_prices_of_its_own(profile):
    assert rewriter.rewrite(model := shuffle("CRD"), profile()) == model


def test_a_small_gain_leaves_the_model_byte_for_byte(profile):
    dear_layers = profile(PRICES.replace("Conv = { node = 100", "Conv = { node = 1e6"))
    assert rewriter.rewrite(model := shuffle(), dear_layers).SerializeToString() == model.SerializeToString()


def test_a_rule_of_last_resort_competes_where_there_are_prices(profile):
    refusing = 'refuse = ["DepthToSpace"]\n'
    assert "Transpose" in operators(rewriter.rewrite(shuffle(), profile(refusing)))
    assert "ConvTranspose" in operators(rewriter.rewrite(shuffle(), profile(refusing + PRICES)))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("default =", "Relu =", "it needs 'default'"),
        ("element = 5", "element = -5", "a price is a number of 0 or more"),
        ("element = 5", 'element = "5"', "a price is a number of 0 or more"),
        ("element = 5", "elements = 5", "element"),
        ("Transpose = { node = 100, element = 5", "Transposed = { node = 1", "no operator 'Transposed'"),
        (" CRD", " DCR", "CRD"),
        ('"cycles"', '"watts"', "seconds"),
    ],
)
def test_a_mistake_in_the_prices_is_named(old, new, message, profile):
    with pytest.raises(rewriter.UsageError, match=message):
        rewriter.find_target(profile(PRICES.replace(old, new)))


@pytest.mark.slow
def test_a_probe_finds_the_prices_that_a_runner_counts_by(tmp_path):
    (runner := tmp_path / "counter.py").write_text(COUNTER)
    with Bench(runner, sys.executable, timeout=60, jobs=2) as bench:
        prices = measure_prices(bench, rewriter.Target("any"), seconds=1e6, jobs=2)
    assert prices.unit == "cycles"
    for op, per_element in (("default", 0.25), ("Erf", 9), ("Reshape", 0)):
        assert prices.by_operator[op].element == pytest.approx(per_element, abs=0.05)
        assert prices.by_operator[op].node == pytest.approx(40, abs=10)
    written = Profile(path := tmp_path / "learnt.toml", None, "")
    written.save(written.text(rewriter.Target("any", max_opset=17, prices=prices), [], {}, {}, {}))
    assert rewriter.find_target(path).prices == prices


def notices_of(model, target):
    reports = []
    rewriter.rewrite(model, target, verify=False, on_report=reports.append)
    return [notice for notice in reports[0].notices if "times as long" in notice]


LOOK_UP = "(int64[1,64] ids) => (y) <float[20000,16] table = {?}, float[16,16] w = {?}>"
LABELS = "(float[1,3,64,64] x, int64[1,512] at) => (y) <float[8,3,3,3] w = {?}, int64[2] s = {3844, 8}>"


@pytest.mark.parametrize(
    ("graph", "option"),
    [
        (f"{LOOK_UP} {{ slow = Gather(table, ids) m = MatMul(slow, w) y = Tanh(m) }}", "--inputs"),
        (f"{LABELS} {{ c = Conv(x, w) r = Reshape(c, s) slow = Gather(r, at) y = Neg(slow) }}", "--outputs"),
    ],
)
def test_a_slow_lowering_is_named_with_a_split_that_works(graph, option, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(parse(graph), "model.onnx")
    (notice,) = notices_of("model.onnx", "opencv-4.5")
    words = shlex.split(notice.splitlines()[-1])
    assert "Gather 'slow'" in notice and option in words
    assert run(*words[1:]).exit_code == 0
    assert not notices_of(Path("parts/model_core.onnx"), "opencv-4.5")
    assert not notices_of("model.onnx", "opencv-4.14")


def test_a_small_model_is_never_called_slow():
    assert not notices_of(parse("(float[1,4,8,8] x) => (y) { y = Erf(x) }"), "opencv-4.5.1")
