"""Models as ONNX Runtime's own optimiser and quantizer write them, end to end on the real releases."""

import re
from random import Random

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from onnxruntime import quantization

import rewriter
from rewriter.drawing.models import GENERATORS, single
from rewriter.ir.model import FixedInputs
from rewriter.protos.runtime import Session
from rewriter.running.reference import Reference
from rewriter.workflows.verifying import verify_on_backend

from ..models import assert_equivalent, operators, parse, shape_of
from .opencv.checks import assert_fitted, is_fitted

RELEASES = ["4.5.3", "4.8.1", "4.14.0"]
FUSED = re.compile(r"(microsoft|onnx)\.\w*(Fused|Gelu|Normalization|Attention)")
MICROSOFT = ["com.microsoft"]
CLASSIFIER = """(float[1,3,8,8] x) => (y) <float[4,3,3,3] w1 = {?}, float[4] b1 = {?}, float[4,4,3,3] w2 = {?}, float[4,6] w3 = {?}, float[6] b3 = {?}> {
    c = Conv<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(x, w1, b1) r = Relu(c)
    d = Conv<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(r, w2) s = Sigmoid(d) g = Mul(d, s) a = Add(g, r)
    p = GlobalAveragePool(a) f = Flatten(p) m = Gemm(f, w3, b3) y = Tanh(m) }"""
BLOCK = """(float[1,5,8] x) => (y) <float[8,8] w = {?}, float[8] b = {?}, float[8] gain = {?}, float[8] offset = {?},
    float two = {2}, float one = {1}, float half = {0.5}, float root = {1.4142135}, float tiny = {1e-5}, float scale = {0.3}> {
        mean = ReduceMean<axes = [-1]>(x) c = Sub(x, mean) sq = Pow(c, two) v = ReduceMean<axes = [-1]>(sq) e = Add(v, tiny)
        d = Sqrt(e) u = Div(c, d) g = Mul(u, gain) n = Add(g, offset)
        p = MatMul(n, w) h = Add(p, b) q = Div(h, root) r = Erf(q) s = Add(r, one) t = Mul(h, s) a = Mul(t, half)
        k = Transpose<perm = [0, 2, 1]>(n) m = MatMul(a, k) y = Mul(m, scale) }"""
BERT = """(int32[batch,length] ids, int32[batch,length] kinds, int32[batch,length] mask) => (float[batch,length,8] y)
    <float[30,8] words = {?}, float[128,8] places = {?}, float[2,8] segments = {?}, float[8] gain = {?}, float[8] offset = {?},
    float[8,24] w = {?}, float[24] b = {?}> {
        e, ends = com.microsoft.EmbedLayerNormalization(ids, kinds, words, places, segments, gain, offset, mask)
        a = com.microsoft.Attention<num_heads = 2, unidirectional = 1, mask_filter_value = -3e38>(e, w, b, ends)
        n = com.microsoft.SkipLayerNormalization(a, e, gain, offset) y = com.microsoft.FastGelu(n, offset) }"""


def centred(model):
    """With weights of both signs, so that no activation is idle or saturated."""
    for tensor in model.graph.initializer:
        if len(tensor.dims) > 1:
            tensor.CopyFrom(numpy_helper.from_array((numpy_helper.to_array(tensor) - 1.25) * 0.6, tensor.name))
    return model


def optimized(model, folder):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(folder / "optimized.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return onnx.load(options.optimized_model_filepath)


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize(
    ("text", "fused"),
    [(CLASSIFIER, {"FusedConv", "FusedGemm", "QuickGelu"}), (BLOCK, {"LayerNormalization", "Gelu", "FusedMatMul"})],
    ids=["classifier", "block"],
)
def test_an_optimized_model_is_right(text, fused, release, opencv, tmp_path):
    model = optimized(centred(parse(text, 12)), tmp_path)
    assert fused <= set(operators(model))
    assert_fitted(model, f"opencv-{release}", opencv)


@pytest.mark.parametrize("release", RELEASES)
def test_a_fused_encoder_is_right(release, opencv):
    model = centred(parse(BERT, domains=MICROSOFT))
    shapes = dict.fromkeys(("ids", "kinds", "mask"), (2, 6))
    assert_fitted(model, f"opencv-{release}", opencv, input_shapes=shapes)


def test_a_fused_encoder_keeps_its_free_sizes():
    model = centred(parse(BERT, domains=MICROSOFT))
    result = rewriter.rewrite(model, "onnxruntime-1.17")
    assert not any(node.domain for node in result.graph.node)
    assert shape_of(result.graph.input[0]) == ["batch", "length"]
    assert_equivalent(model, result)


@pytest.mark.parametrize("op", sorted(op for op in GENERATORS if FUSED.search(op)))
def test_a_fused_operator_is_right_on_an_old_release(op, opencv):
    cases = (single(Random(seed), GENERATORS[op][0], [np.float32]) for seed in range(40))
    assert any(is_fitted(case, "opencv-4.5.3", opencv) for case in cases if case)


@pytest.mark.parametrize(
    ("node", "reason"),
    [
        ('FusedConv<activation = "Swirl">(x, w)', "the activation 'Swirl' is not known"),
        ('FusedConv<activation = "Clip">(x, w)', "the activation Clip takes 2 parameters"),
        ("FusedConv<novelty = 1>(x, w)", "FusedConv is not among the target's operators"),
        ("Attention<num_heads = 1, do_rotary = 1>(x, w)", "it rotates its queries and keys"),
        ("MultiHeadAttention<num_heads = 1>(x)", "its queries, keys or values are packed"),
        ("nchwc.Conv(x, w)", "nchwc.Conv is not among the target's operators"),
    ],
)
def test_a_form_that_is_not_covered_is_declined(node, reason):
    text = f"(float[1,2,3] x) => (float[1,2,3] y) <float[2,2,1] w = {{?}}> {{ y = com.microsoft.{node} }}"
    with pytest.raises(rewriter.UnsupportedModelError, match=reason):
        rewriter.rewrite(parse(text, domains=[*MICROSOFT, "com.microsoft.nchwc"]), "opencv-4.8")


FEED = {"x": np.random.default_rng(0).standard_normal((1, 3, 8, 8), np.float32)}


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self._feeds = iter([FEED])

    def get_next(self):
        return next(self._feeds, None)


@pytest.fixture(scope="module", params=["QDQ", "QOperator", "dynamic"])
def quantized(request, tmp_path_factory):
    source, path = (tmp_path_factory.mktemp("quantized") / name for name in ("float.onnx", "bytes.onnx"))
    onnx.save(centred(parse(CLASSIFIER)), source)
    unsigned = quantization.QuantType.QUInt8
    if request.param == "dynamic":
        quantization.quantize_dynamic(source, path, weight_type=unsigned)
    else:
        form = quantization.QuantFormat[request.param]
        quantization.quantize_static(source, path, Calibration(), form, per_channel=True, activation_type=unsigned)
    return onnx.load(path)


def test_a_quantized_model_is_never_promised_to_be_equal(quantized):
    with pytest.raises(rewriter.UnsupportedModelError, match=r"a step away.*--allow-approximate"):
        rewriter.rewrite(quantized, "opencv-4.8")


@pytest.mark.parametrize("release", RELEASES)
def test_a_quantized_model_is_within_a_few_steps(quantized, release, opencv):
    reports = []
    result = rewriter.rewrite(
        quantized, f"opencv-{release}", allow_approximate=True, verify=False, on_report=reports.append
    )
    assert reports[0].exactness == "approximate"
    onnx.checker.check_model(result, full_check=True)
    (output,) = verify_on_backend(Reference(quantized, FixedInputs(), FEED), result, opencv[release]).outputs
    assert output.error <= 3 * 2 / 255  # It ends in a Tanh, whose range is 2.


@pytest.mark.parametrize("release", RELEASES)
def test_quantizing_an_input_is_exact_also_between_two_steps(release, opencv):
    model = parse(
        "(float[1,600] x) => (y) <float scale = {0.41}, uint8 zero = {7}> { y = QuantizeLinear(x, scale, zero) }"
    )
    halves = np.arange(-40, 560, dtype=np.float32)[None] / 2 * np.float32(0.41)
    result = rewriter.rewrite(model, f"opencv-{release}", on_report=lambda _: None)
    assert verify_on_backend(Reference(model, FixedInputs(), {"x": halves}), result, opencv[release])


def test_blocks_of_four_bit_weights_are_folded(opencv):
    model = parse(
        """(float[1,4] x) => (y) <int4[4,2] w = {33, 135, 244, 16}, float[2,2] scales = {?}> {
            d = DequantizeLinear<axis = 0, block_size = 2>(w, scales) y = MatMul(x, d) }""",
        opset=21,
        ir=10,
    )
    assert len(assert_fitted(model, "opencv-4.5.3", opencv).graph.node) == 1


def test_four_bit_activations_are_computed_in_floats(opencv):
    model = parse(
        """(float[1,40] x) => (y) <float scale = {0.25}, int4 zero = {2}> {
            q = QuantizeLinear(x, scale, zero) y = DequantizeLinear(q, scale, zero) }""",
        opset=21,
        ir=10,
    )
    assert_fitted(model, "opencv-4.5.3", opencv, allow_approximate=True)


def test_the_reference_does_not_saturate_on_any_processor():
    model = parse("(uint8[1,4] a) => (y) <int8[4,1] b = {127, 127, 127, 127}> { y = MatMulInteger(a, b) }")
    assert Session(model).run({"a": np.full((1, 4), 255, np.uint8)})[0].item() == 4 * 255 * 127


def test_steps_that_a_network_magnifies_are_accepted_only_with_the_flag():
    @rewriter.rule("Tanh(x)")
    def nudged(x):
        return rewriter.op.Sigmoid(x * 2) * 2 - 1 + 1e-4

    body = "t = Tanh(x) q = QuantizeLinear(t, s, z) y = DequantizeLinear(q, s, z)"
    model, reports = parse(f"(float[64,64] x) => (y) <float s = {{0.01}}, uint8 z = {{128}}> {{ {body} }}"), []
    with pytest.raises(rewriter.VerificationError, match="--allow-approximate accepts that"):
        rewriter.rewrite(model, rules=[nudged])
    rewriter.rewrite(model, rules=[nudged], allow_approximate=True, on_report=reports.append)
    assert reports[0].exactness == "approximate" and "is off by 0.01" in " ".join(reports[0].notices)


def test_a_quantized_result_that_does_not_run_is_refused_even_with_the_flag():
    @rewriter.rule("Tanh(x)")
    def unknown_to_the_runtime(x):
        return rewriter.op.com.acme.Tanh(x)

    body = "t = Tanh(x) q = QuantizeLinear(t, s, z) y = DequantizeLinear(q, s, z)"
    model = parse(f"(float[4,4] x) => (y) <float s = {{0.01}}, uint8 z = {{128}}> {{ {body} }}")
    with pytest.raises(rewriter.VerificationError, match="is not computed"):
        rewriter.rewrite(model, rules=[unknown_to_the_runtime], allow_approximate=True)
