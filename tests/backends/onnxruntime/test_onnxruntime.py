"""The real ONNX Runtime 1.10 and 1.17, with its default optimisations."""

from contextlib import ExitStack
from copy import deepcopy
from functools import cache

import numpy as np
import onnx
import pytest
from hypothesis import given, note, seed, settings

import rewriter
from rewriter.backends.onnxruntime.kernels import table_of
from rewriter.drawing.fusable import fusable_network
from rewriter.ir.model import FixedInputs
from rewriter.running.backend import Backend
from rewriter.running.reference import Reference
from rewriter.targets.target import Effect, Target
from rewriter.workflows.verifying import verify_on_backend

from ...models import FIXTURES, operators, parse, shape_of
from ...strategies import networks, seeds, single_operators
from ..witnesses import witnesses_of
from . import kernels

TARGET = "onnxruntime-1.17"
LIMITS = {
    (release, limit.name): limit
    for release in kernels.RELEASES
    for limit in rewriter.find_target(f"onnxruntime-{release}").limits
    if limit.name != "saturating_products"
}


@pytest.fixture(scope="module")
def runtimes():
    with ExitStack() as stack:

        @cache
        def started(release):
            backend = stack.enter_context(Backend("onnxruntime", kernels.python(release), 60))
            assert backend.version == kernels.RELEASES[release][0]
            return backend

        yield started


@pytest.fixture
def runtime(runtimes):
    return runtimes("1.17")


def assert_right(model, result, runtime, feed=None):
    onnx.checker.check_model(result, full_check=True)
    report = verify_on_backend(Reference(model, FixedInputs(), feed), result, runtime)
    assert report, report


def on(shape, body, constants="", opset=17):
    return parse(f"(float[{shape}] x) => (y) <{constants}> {{ {body} }}", opset)


def with_newer_ml():
    (model := on("2", "y = Relu(x)")).opset_import.add(domain="ai.onnx.ml", version=5)
    return model


POOLED = (
    "a = Tanh(x) p = Pad(a, pads) y = MaxPool<kernel_shape = [2, 2], pads = [0, 0, 0, 0]>(p)",
    "int64[8] pads = {0, 0, 0, 0, 0, 0, 1, 1}",
)
EXAMPLES = {
    "newer_domain": with_newer_ml(),
    "zero_for_a_free_size": on("0,3", "y = Relu(x)"),
    "missing_kernel": parse("(double[4] x) => (y) { y = Cos(x) }", 17),
    "empty_sequence": on("3,2", "y = ReverseSequence(x, lengths)", "int64[2] lengths = {3, 0}"),
    "axis_cropped_away": on("1,3,14", "y = Pad(x, pads, one)", "int64[6] pads = {1, 0, 0, -1, 0, 2}, float one = {1}"),
    "window_past_the_input": on("1,2,1,1", "y = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)"),
    "last_window": on(
        "1,1,4,4",
        "y = AveragePool<kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1, count_include_pad = 1>(x)",
        opset=19,
    ),
    "negative_same_padding": on(
        "1,1,2,6", 'y = Conv<auto_pad = "SAME_UPPER", strides = [1, 3]>(x, w)', "float[1,1,1,1] w = {2}"
    ),
    "filtered_axes": on("3,2,4,2", 'y = Resize<mode = "cubic">(x, , , sizes)', "int64[4] sizes = {3, 5, 10, 2}"),
    "broadcast_scale": on("2,3,4", "y = LayerNormalization<axis = 1>(x, s, b)", "float[4] s = {?}, float[4] b = {?}"),
    "unnamed_zero_point": parse(
        "(uint8[1,1,3] x) => (y) <uint8[1,1,1] w = {3}, uint8 z = {1}> { y = ConvInteger(x, w, , z) }", 17
    ),
    "pad_before_max_pool": on("1,2,4,4", *POOLED),
    "cast_before_cast": on("16", "i = Cast<to = 6>(x) y = Cast<to = 9>(i)"),
    "scalar_with_axes": on("2,2", "p = MatMul(x, w) y = Div(p, c)", "float[2,4] w = {?}, float[1,1,1] c = {3}"),
    "taken_for_layer_norm": on(
        "4,3",
        "m = ReduceMean<axes = [1]>(x) c = Sub(x, m) s = Pow(c, two) v = ReduceMean<axes = [1]>(s) e = Add(eps, v) r = Sqrt(e) n = Div(c, r) g = Mul(n, w) y = Add(g, b)",
        "float two = {2}, float eps = {0.5}, float[3] w = {?}, float[3] b = {?}",
    ),
    "steps_without_axes": on(
        "5",
        "a = Tanh(x) s = Slice(a, zero, end, , two) y = Neg(s)",
        "int64[1] zero = {0}, int64[1] end = {9223372036854775807}, int64[1] two = {2}",
    ),
    "vector_product": on("2,2", "t = Transpose(x) y = MatMul(t, w)", "float[2] w = {?}"),
    "taken_for_a_dense_layer": on(
        "7,1,3,2", "p = MatMul(x, w) y = BatchNormalization(p, s, s, s, s)", "float[7,2,2,5] w = {?}, float[2] s = {?}"
    ),
    "quantized_twice": on(
        "64",
        "a = QuantizeLinear(x, s, z) b = DequantizeLinear(a, s, z) c = QuantizeLinear(b, t, z) y = DequantizeLinear(c, t, z)",
        "float s = {0.3}, float t = {0.07}, uint8 z = {128}",
    ),
}
WITNESSES = witnesses_of("onnxruntime")
ONLY_THERE = {
    ("1.10", "taken_for_layer_norm"): on(
        "4,1,7,1",
        "s = Pow(x, two) v = ReduceMean(s) e = Add(v, eps) r = Sqrt(e) n = Div(x, r) y = Mul(w, n)",
        "float two = {2}, float eps = {0.01}, float[1] w = {1.5}",
        opset=11,
    )
}


@pytest.mark.parametrize("release", kernels.RELEASES)
def test_the_table_of_kernels_is_the_releases_own(release):
    assert table_of(release).read_text("utf-8") == kernels.table(release)


@pytest.mark.parametrize(("release", "name"), LIMITS)
def test_a_limit_is_real_and_rewriting_mends_it(release, name, runtimes):
    (model, feed), runtime, limit = (
        deepcopy(WITNESSES.get(name) or (ONLY_THERE.get((release, name)) or EXAMPLES[name], None)),
        runtimes(release),
        LIMITS[release, name],
    )
    target = rewriter.find_target(f"onnxruntime-{release}")
    model.ir_version = min(model.ir_version, target.max_ir)
    model.opset_import[0].version = min(model.opset_import[0].version, target.max_opset)
    assert name in [blocker.limit for blocker in rewriter.check(model, Target(name, limits=[limit])).blockers]
    report = verify_on_backend(Reference(model, FixedInputs(), feed), model, runtime)
    assert not report and (limit.effect is Effect.WRONG or report.outputs[0].problem == "is not computed")
    if name != "integer_log_sum_exp":  # In floats, a result next to a whole number could be cut to either side.
        assert_right(model, rewriter.rewrite(model, target, allow_approximate=name == "missing_kernel"), runtime, feed)


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: path.stem)
def test_a_new_export_fits_unreal(path, runtime):
    model, reports = rewriter.rewrite(path, opset=23), []
    assert {blocker.limit for blocker in rewriter.check(model, "unreal-5.5").blockers} >= {"opset", "ir_version"}
    result = rewriter.rewrite(model, "unreal-5.5", on_report=reports.append)
    assert (result.opset_import[0].version, result.ir_version) == (20, 9)
    assert "Unreal itself was not run" in reports[0].notices[0]
    assert_right(model, result, runtime)


def test_the_pool_of_a_tiny_yolo_keeps_its_free_sizes(runtime):
    model = on("n,2,h,w", *POOLED)
    assert_right(model, result := rewriter.rewrite(model, TARGET), runtime)
    assert shape_of(result.graph.input[0]) == ["n", 2, "h", "w"]


def test_float64_is_narrowed_only_when_allowed_and_only_where_needed(runtime):
    model = parse("(double[1,4] x) => (y) { c = Cos(x) y = Mul(c, x) }", 17)
    with pytest.raises(rewriter.UnsupportedModelError, match="--allow-approximate"):
        rewriter.rewrite(model, TARGET)
    reports = []
    result = rewriter.rewrite(model, TARGET, allow_approximate=True, on_report=reports.append)
    assert operators(result) == ["Cast", "Cos", "Cast", "Mul"] and reports[0].exactness == "approximate"
    x = np.linspace(-2, 2, 4)[None]
    np.testing.assert_allclose(runtime.run(result, [{"x": x}])[0][0], x * np.cos(x), 1e-6)


def test_signed_weights_become_unsigned_so_that_no_processor_saturates(runtime):
    model = parse(
        f"(uint8[2,8] x) => (y) <int8[8,2] w = {{{', '.join(['127', '-128'] * 8)}}}> {{ y = MatMulInteger(x, w) }}", 17
    )
    assert [blocker.limit for blocker in rewriter.check(model, TARGET).blockers] == ["saturating_products"]
    result = rewriter.rewrite(model, TARGET)
    assert operators(result) == ["MatMulInteger"]
    assert (
        runtime.run(result, [{"x": np.full((2, 8), 255, np.uint8)}])[0][0].tolist()
        == [[255 * 127 * 8, 255 * -128 * 8]] * 2
    )


def test_a_classifier_from_scikit_learn_is_left_alone():
    model = parse(
        """(float[n,2] x) => (int64[n] label, float[n,2] y) { s = ai.onnx.ml.Scaler<offset = [0.0, 1.0], scale = [2.0, 3.0]>(x)
            label, z = ai.onnx.ml.LinearClassifier<coefficients = [1.0, 2.0, 3.0, 4.0], intercepts = [0.0, 1.0], classlabels_ints = [0, 1]>(s)
            y = Softmax(z) }"""
    )
    assert rewriter.check(model, TARGET)


@pytest.mark.parametrize(
    ("strategy", "count"),
    [(single_operators, 200), (networks, 30), (seeds.map(fusable_network), 150)],
    ids=["operators", "networks", "fusable"],
)
@pytest.mark.parametrize("release", kernels.RELEASES)
def test_random_models(release, strategy, count, request, runtimes):
    fitted, runtime = [], runtimes(release)

    @seed(request.config.getoption("--network-seed"))
    @settings(max_examples=request.config.getoption("--networks") or count, derandomize=False)
    @given(strategy)
    def run(case):
        try:
            result = rewriter.rewrite(case.model, f"onnxruntime-{release}", verify=False, on_report=lambda _: None)
        except rewriter.UnsupportedModelError:
            return fitted.append(False)
        note(onnx.printer.to_text(result))
        assert_right(case.model, result, runtime, case.feeds[0])
        fitted.append(True)

    run()
    assert np.mean(fitted) >= 0.95
