"""Valid models in forms that few exporters write."""

import itertools

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from rewriter import InvalidModelError, UnsupportedModelError, inspect, rewrite
from rewriter.protos.runtime import Session

from ..backends.opencv.checks import assert_fitted
from ..models import assert_equivalent, operators, parse

GROUPS = "(float[2,8,3,3] x) => (float[2,8,3,3] y) <float[2] s = {?}, float[2] b = {?}> { y = GroupNormalization<num_groups = 2>(x, s, b) }"


@pytest.mark.parametrize("target", ["opencv-4.5.5", "opencv-4.14", "opencv-5.1"])
def test_group_normalization_with_a_scale_for_each_group(target, opencv):
    assert_fitted(parse(GROUPS, 18), target, opencv)


@pytest.mark.parametrize(
    "options",
    [
        {"opset": 13},
        {"opset": 20},
        {"opset": 21},
        {"target": "onnxruntime-1.17"},
        {"input_shapes": {"x": [2, 8, 3, 3]}},
    ],
)
def test_no_result_keeps_the_withdrawn_group_normalization(options):
    assert_equivalent(model := parse(GROUPS.replace("[2,8", "[n,8"), 18), rewrite(model, **options))


@pytest.mark.parametrize("attributes", ["", "<k = 1>", "<k = -2, dtype = 7>", "<k = 9>", "<dtype = 9>"])
def test_a_fixed_eye_is_a_constant(attributes, opencv):
    model = parse(f"(float[3,4] x) => (y) {{ e = EyeLike{attributes}(x) f = Cast<to = 1>(e) y = Add(x, f) }}")
    result = rewrite(model, "opencv-4.14", verify=False)
    k = next((a.i for a in model.graph.node[0].attribute if a.name == "k"), 0)
    ((got,),) = opencv["4.14.0"].run(result, [{"x": np.zeros((3, 4), np.float32)}])
    np.testing.assert_array_equal(got, np.eye(3, 4, k))


def test_a_huge_eye_is_declined():
    with pytest.raises(UnsupportedModelError, match="past the limit"):
        rewrite(parse("(float[20000,20000] x) => (y) { e = EyeLike(x) y = Add(x, e) }"), "opencv-4.14")


@pytest.mark.parametrize("kind", [TensorProto.FLOAT6E2M3, TensorProto.FLOAT6E3M2])
def test_six_bit_floats_take_an_entry_each(kind):
    model = parse("(float[2] x) => (y) { y = Relu(x) }")
    model.graph.initializer.append(TensorProto(name="w", data_type=kind, dims=[8], int32_data=range(8)))
    assert inspect(model).weight_bytes == 6
    del model.graph.initializer[0].int32_data[6:]
    with pytest.raises(InvalidModelError, match="does not match its shape"):
        inspect(model)


def test_an_external_length_of_zero_is_no_length(tmp_path):
    weights = np.arange(300, dtype=np.float32)
    model = parse("(float[300] x) => (float[300] y) { y = Add(x, w) }")
    tensor = model.graph.initializer.add(name="w", data_type=TensorProto.FLOAT, dims=[300], data_location="EXTERNAL")
    for key, value in (("location", "m.data"), ("length", "0")):
        tensor.external_data.add(key=key, value=value)
    (path := tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    (tmp_path / "m.data").write_bytes(weights.tobytes())
    np.testing.assert_array_equal(
        numpy_helper.to_array(rewrite(path, "onnxruntime-1.17").graph.initializer[0]), weights
    )
    (tmp_path / "m.data").write_bytes(weights[1:].tobytes())
    with pytest.raises(InvalidModelError, match="too short"):
        inspect(path)


@pytest.mark.parametrize(
    ("mode", "causal", "softcap", "hidden"),
    list(itertools.product(range(4), (0, 1), (0.0, 2.0), (False, -np.inf, np.finfo(np.float32).min))),
)
def test_the_scores_of_attention_are_those_of_the_runtime(mode, causal, softcap, hidden):
    attributes = f"qk_matmul_output_mode = {mode}, is_causal = {causal}, softcap = {softcap}"
    inputs = f"float[1,2,3,4] q, float[1,2,3,4] k, {'float' if hidden else 'bool'}[3,3] m"
    model = parse(f'({inputs}) => (y, s) {{ y, "", "", s = Attention<{attributes}>(q, k, k, m) }}', 23, 11)
    kept = np.array([[0, 1, 0], [0, 0, 0], [1, 0, 1]], bool)
    feed = dict(zip("qk", np.random.default_rng(0).normal(size=(2, 1, 2, 3, 4)).astype(np.float32), strict=True))
    feed["m"] = np.where(kept, 0.5, hidden).astype(np.float32) if hidden else kept
    result = rewrite(model, opset=18, verify=False)
    assert "Attention" not in operators(result)
    for got, wanted in zip(Session(result).run(feed), Session(model).run(feed), strict=True):
        np.testing.assert_allclose(got, wanted, 1e-5, 1e-5)


@pytest.mark.parametrize("target", ["opencv-4.5.5", "opencv-4.14", "opencv-5.1"])
@pytest.mark.parametrize("op", ["MaxPool", "AveragePool", "LpPool"])
@pytest.mark.parametrize(
    ("image", "window"),
    [
        ([1, 1], "kernel_shape = [2, 2], strides = [2, 2]"),
        ([2], "kernel_shape = [3], strides = [3]"),
        ([4, 1, 3], "kernel_shape = [2, 1, 4], strides = [3, 3, 2]"),
        ([3, 3], "kernel_shape = [2, 2], strides = [2, 2], pads = [1, 1, 1, 1]"),
        ([2, 5], "kernel_shape = [1, 2], strides = [2, 2]"),
    ],
)
def test_a_pool_whose_last_window_is_too_long_or_is_dropped(image, window, op, target, opencv):
    body = f"s = Shape(x) a = Abs(s) r = Reshape(x, a) y = {op}<{window}, ceil_mode = 1>(r)"
    model = parse(f"(float{[1, 2, *image]} x) => (y) {{ {body} }}", 18)
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", TensorProto.FLOAT, [None] * (2 + len(image))))
    onnx.checker.check_model(model, full_check=True)
    assert_fitted(model, target, opencv)


def test_a_dropped_window_beside_a_free_axis_needs_opset_22_or_a_pad():
    pool = "MaxPool<kernel_shape = [2, 2], strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1>"
    model = parse(f"(float[1,2,h,3] x) => (float[?,?,?,?] y) {{ y = {pool}(x) }}", 13)
    assert_equivalent(model, rewrite(model, opset=22))
    assert_equivalent(model, rewrite(model, opset=12))
    with pytest.raises(UnsupportedModelError, match="--dim h=N") as refusal:
        rewrite(model, opset=12, disable=["pad_before_max_pool", "pad_max_pool_by_its_edge"])
    assert "`ceil_mode` gives another shape" in refusal.value.blockers[1].reason
