"""A target's precision binds the rules."""

from random import Random

import numpy as np
import pytest
from onnx import helper, numpy_helper

import rewriter
from rewriter import Precision, Target, op, rule
from rewriter.drawing.blocks import block_network
from rewriter.protos.runtime import Session

from ..models import operators, parse

PLAIN = "Abs Add AveragePool Clip Concat Conv Div Exp MatMul Max MaxPool Min Mul Neg Pad Pow ReduceMax ReduceMean Relu Reshape Sigmoid Slice Softmax Sub Tanh Transpose"
HALF = Target("half", operators=PLAIN, precision="float16")
MASK = "float[4] mask = {0, -inf, 0, -inf}"
CASES = {
    "a choice": "(float[2,8] x) => (y) <float c = {0.5}> { g = Greater(x, c) t = Tanh(x) y = Where(g, x, t) }",
    "a masked softmax": f"(float[3,4] x) => (y) <{MASK}, float z = {{0}}> {{ s = Add(x, mask) p = Softmax(s) n = IsNaN(p) y = Where(n, z, p) }}",
    "an error function": "(float[2,8] x) => (y) { y = Erf(x) }",
    "a gelu": "(float[2,8] x) => (y) { y = Gelu(x) }",
    "a normalization": "(float[2,8] x) => (y) <float[8] s = {?}> { y = LayerNormalization(x, s) }",
    "a sign": "(float[2,8] x) => (y) { y = Sign(x) }",
    "a shuffle of what may be a mask": "(float[1,2,4,4] x) => (y) { y = SpaceToDepth<blocksize = 2>(x) }",
}


def fit(model, target=HALF, **options):
    reports = []
    return rewriter.rewrite(model, target, on_report=reports.append, **options), reports[0]


def largest(arrays):
    return max(np.abs(array).max(initial=0, where=np.isfinite(array)) for array in arrays if array.dtype.kind == "f")


def constants_of(model):
    return [np.zeros(1), *map(numpy_helper.to_array, model.graph.initializer)]


def tensors_of(model, feed):
    outputs = {output.name for output in model.graph.output}
    model.graph.output.extend(
        helper.make_empty_tensor_value_info(n) for node in model.graph.node for n in node.output if n not in outputs
    )
    return Session(model).run(feed)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("scale", [1e-3, 1, 2000])
def test_nothing_passes_the_largest_float16(name, scale):
    model = parse(CASES[name], 20)
    target = HALF.extended("", refuse=["Transpose"]) if "shuffle" in name else HALF
    result, _ = fit(model, target)
    shape = [dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim]
    feed = {"x": np.random.default_rng(0).standard_normal(shape, np.float32) * scale}
    got, *others = tensors_of(result, feed)
    np.testing.assert_allclose(got, Session(model).run(feed)[0], 1e-3, 1e-5)
    assert largest([*constants_of(result), *others]) <= 65504
    assert "masked" in name or all(np.isfinite(tensor).all() for tensor in others)


def test_a_selection_by_weights_keeps_infinities():
    result, _ = fit(parse(CASES["a shuffle of what may be a mask"]), HALF.extended("", refuse=["Transpose"]))
    x = np.resize(np.float32([-np.inf, 65504, np.inf, -65504, 1e-3]), (1, 2, 4, 4))
    assert "Conv" in operators(result)
    np.testing.assert_array_equal(np.sort(Session(result).run({"x": x})[0], None), np.sort(x, None))


@pytest.mark.parametrize("name", ["mdla-2.0", "mdla-3.0"])
def test_networks_for_a_float16_npu_get_no_large_constant(name):
    fitted = 0
    for model in [parse(CASES["a masked softmax"], 20), *(block_network(Random(seed)).model for seed in range(25))]:
        try:
            assert largest(constants_of(fit(model, name, verify=False)[0])) <= 65504
            fitted += 1
        except rewriter.UnsupportedModelError:
            continue
    assert fitted > 10


@pytest.mark.parametrize(("length", "fits"), [(2048, True), (2049, False)])
def test_places_are_counted_only_as_far_as_float16_goes(length, fits):
    model = parse(f"(float[1,{length}] x) => (y) {{ i = ArgMax<axis = 1>(x) y = Cast<to = 1>(i) }}")
    if fits:
        assert "ArgMax" not in operators(fit(model)[0])
    else:
        with pytest.raises(rewriter.UnsupportedModelError, match="more places than float16 can count"):
            fit(model)


def test_a_rule_may_hand_on_a_large_constant_but_bring_none():
    model = parse("(float[4] x) => (y) <float c = {-1e9}> { y = Sum(x, c) }")
    assert operators(fit(model)[0]) == ["Add"]
    with pytest.raises(rewriter.UnsupportedModelError, match="too large for float16"):
        fit(parse("(float[4] x) => (y) { y = Atan(x) }"))


def test_verifying_finds_an_overflow_that_only_float16_has():
    @rule("Softsign(x)")
    def by_way_of_large_numbers(x):
        return x * 6e4 * 100 / (op.Abs(x) + 1) / 6e4 / 100

    model = parse("(float[2,8] x) => (y) { y = Softsign(x) }")
    fit(model, Target("full", operators=PLAIN), rules=[by_way_of_large_numbers])
    with pytest.raises(rewriter.VerificationError, match="overflows float16 where the original does not"):
        fit(model, rules=[by_way_of_large_numbers])


def test_a_model_that_overflows_by_itself_gets_a_notice():
    model = parse("(float[2,8] x) => (y) { s = Mul(x, x) r = Sqrt(s) y = Neg(r) }")
    _, report = fit(model, inputs={"x": np.full((2, 8), 300, np.float32)})
    assert any("float16, an output overflows" in notice for notice in report.notices)


def test_8_bits_do_no_logic_by_arithmetic():
    with pytest.raises(rewriter.UnsupportedModelError, match="8 bits are too few"):
        fit(parse(CASES["a sign"]), Target("bytes", operators=PLAIN, precision=Precision.EIGHT_BITS))


def test_a_profile_states_its_precision_and_hands_it_on(tmp_path):
    (tmp_path / "a.toml").write_text('opset = 13\nprecision = "Float16"')
    (tmp_path / "b.toml").write_text('extends = "a.toml"')
    assert rewriter.find_target(tmp_path / "b.toml").precision is Precision.FLOAT16
    (tmp_path / "a.toml").write_text('opset = 13\nprecision = "float15"')
    with pytest.raises(rewriter.UsageError, match="is none of float32, float16, 8 bits"):
        rewriter.find_target(tmp_path / "a.toml")


def test_a_row_under_a_finite_mask_is_not_taken_for_one_under_minus_infinity():
    model = parse(
        """(float[2,4] x) => (y) <float[2,1] mask = {0, -3.4e38}, float z = {0}>
        { t = Tanh(x) s = Add(t, mask) p = Softmax(s) n = IsNaN(p) y = Where(n, z, p) }"""
    )
    got = Session(fit(model)[0]).run({"x": np.ones((2, 4), np.float32)})[0]
    np.testing.assert_allclose(got, 0.25)
