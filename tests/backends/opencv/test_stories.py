"""What users reported, and what they export, end to end on the real releases."""

import numpy as np
import onnx
import pytest

import rewriter
from rewriter.drawing.net import Case
from rewriter.ir.model import FixedInputs
from rewriter.running.reference import Reference
from rewriter.workflows.verifying import verify_on_backend

from ...models import FIXTURES, fixture, operators, parse, shape_of
from .checks import LINES, assert_fitted, is_fitted
from .lookalikes import idiom


@pytest.mark.parametrize("target", LINES)
@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: path.stem)
def test_a_fixture_is_right_after_rewriting(path, target, opencv):
    if path.stem == "gated_attention" and target in LINES[:2]:
        with pytest.raises(rewriter.UnsupportedModelError, match="MatMul takes only a matrix and a constant one"):
            rewriter.rewrite(path, target)
    else:
        assert_fitted(onnx.load(path), target, opencv)


@pytest.mark.parametrize(
    ("name", "release", "complaint"),
    [
        ("upscaler", "4.5.5", "DepthToSpace"),
        ("upscaler_by_hand", "4.5.3", "indexMat.total() == 1"),
        ("focus", "4.5.1", "steps = 1"),
        ("gated_attention", "4.5.4", "It fails"),
        ("yolov3", "4.5.4", "is off by"),
    ],
)
def test_a_fixture_fails_as_it_is(name, release, complaint, opencv):
    model = onnx.load(fixture(name))
    report = verify_on_backend(Reference(model, FixedInputs()), model, opencv[release])
    assert not report and complaint in " ".join([*report.notices, *(output.problem for output in report.outputs)])


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
@pytest.mark.parametrize("target", LINES[2:])
def test_an_upscaler_with_free_sizes_stays_free(target, mode, opencv):
    model = parse(
        f"""(float[batch,2,height,width] x) => (y) <float[8,2,3,3] w = {{?}}, float[8,1,1] slope = {{?}},
        float[0] roi = {{}}, float[4] twice = {{1, 1, 2, 2}}> {{
            c = Conv<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(x, w) a = PRelu(c, slope)
            d = DepthToSpace<blocksize = 2, mode = "{mode}">(a)
            r = Resize<mode = "nearest", coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">(x, roi, twice)
            y = Add(d, r) }}""",
        11,
    )
    assert shape_of(assert_fitted(model, target, opencv).graph.input[0]) == ["batch", 2, "height", "width"]


ENCODER = """(int64[1,6] ids, int64[1,6] mask) => (y) <float[30,8] table = {?}, float[8,8] wq = {?}, float[8] gain = {?},
    int64[4] heads = {1, 6, 2, 4}, int64[3] merged = {1, 6, 8}, int64[2] middle = {1, 2}, float lowest = {-inf}, float zero = {0},
    float scale = {0.02}> {
        e = Gather(table, ids) n = LayerNormalization(e, gain) p = MatMul(n, wq) h = Reshape(p, heads)
        q = Transpose<perm = [0, 2, 1, 3]>(h) k = Transpose<perm = [0, 2, 3, 1]>(h) s = MatMul(q, k) t = Mul(s, scale)
        m = Unsqueeze(mask, middle) keep = Cast<to = 9>(m) bias = Where(keep, zero, lowest) u = Add(t, bias)
        w = Softmax(u) bad = IsNaN(w) safe = Where(bad, zero, w) o = MatMul(safe, q)
        r = Transpose<perm = [0, 2, 1, 3]>(o) f = Reshape(r, merged) y = Gelu(f) }"""


@pytest.mark.parametrize("target", LINES[2:])
def test_an_encoder_is_right_also_where_all_is_masked(target, opencv):
    ids = np.array([[3, 29, 0, -1, 7, 7]])
    feeds = [{"ids": ids, "mask": np.array([mask])} for mask in ([1, 1, 1, 1, 0, 0], [0] * 6)]
    assert is_fitted(Case(parse(ENCODER, 20), feeds), target, opencv)


@pytest.mark.parametrize(
    ("body", "values"),
    [
        ("y = Floor(x)", [-0.5, 0.5, -1e-30, 2.5, 8388609, -8388607.5, 16777215, 3e30]),
        ("y = Round(x)", [-0.5, 0.5, 1.5, 2.5, 8388609, 4194304.5, -4194305.5, -3e30]),
        ("q = Div(x, c) y = Floor(q)", [41 * k for k in range(1, 9)]),
        ("y = Sign(x)", [0, 1e-37, -1e-37, 3e38, -3e38, 1, -0.5, 0]),
        (
            "g = Greater(x, c) y = Cast<to = 1>(g)",
            [41, 41.000004, 40.999996, 3e38, -3e38, np.inf, -np.inf, 0],
        ),
        ("e = Exp(x) y = Log(e)", [-80, -20, -1e-3, 0, 1, 20, 50, 88]),
        ("y = LogSoftmax(x)", [0, 200, -200, 1, 2, 3, 4, 5]),
        ("y = Softplus(x)", [-200, -20, -1, 0, 1, 20, 100, 1000]),
        ("y = Mish(x)", [-200, -20, -1, 0, 1, 20, 100, 1000]),
        ("y = Erf(x)", [-1e20, -6, -2, -1e-4, 0, 0.5, 3.9, 1e20]),
        ("y = Sin(x)", [0, 1, -3, 100, 355, -5000, 31415, 90000]),
        ("g = Greater(x, c) l = Log(x) y = Where(g, l, x)", [-1, 0, 41, 42, 1000, -5, 50, 3]),
    ],
)
@pytest.mark.parametrize(
    ("release", "opset"),
    [("4.5.1", 10), ("4.5.1", 11), ("4.5.5", 10), ("4.8.1", 13), ("4.14.0", 13), ("5.1.0", 13)],
)
def test_the_ends_of_the_range(body, values, release, opset, opencv):
    model = parse(f"(float[1,8] x) => (y) <float c = {{41}}> {{ {body} }}", 18)
    feed = {"x": np.array([values], np.float32)}
    result = rewriter.rewrite(model, f"opencv-{release}", opset=opset, verify=False)
    ((got,),) = opencv[release].run(result, [feed])
    np.testing.assert_allclose(
        got,
        Reference(model, FixedInputs(), feed).runs[0].outputs[0],
        0 if "Floor" in body or "Round" in body else 2e-6,
        1e-6,
    )


def test_a_squeeze_after_global_pooling_fits_the_oldest_release(opencv):
    model = parse(
        "(float[2,4,3,3] x) => (y) <float[4,5] w = {?}> { p = GlobalAveragePool(x) s = Squeeze<axes = [2, 3]>(p) y = MatMul(s, w) }",
        9,
    )
    assert "Squeeze" not in operators(assert_fitted(model, "opencv-4.1", opencv))


@pytest.mark.parametrize("target", ["opencv-4.14", "opencv-5.1"])
def test_a_gate_on_another_tensor_is_not_taken_for_hard_swish(target, opencv):
    body = "p = GlobalAveragePool(x) g = HardSigmoid<alpha = 0.16666667, beta = 0.5>(p) y = Mul(x, g)"
    assert_fitted(parse(f"(float[1,4,3,3] x) => (y) {{ {body} }}", 17), target, opencv)


def test_a_newer_target_leaves_alone_what_it_computes():
    model = parse("(float[1,4,2,2] x) => (y) { d = DepthToSpace<blocksize = 2>(x) y = Erf(d) }")
    assert [rewriter.check(model, target).fits for target in ("opencv-4.5", "opencv-4.8", "opencv-5.1")] == [
        False,
        True,
        True,
    ]


@pytest.mark.parametrize(
    ("first", "constants", "body"),
    [
        ("4.7", "int64[2] i = {3, -1}", "y = Gather<axis = 1>(x, i)"),
        ("4.7", "int64[1] one = {1}, int64[1] end = {99}, int64[1] two = {2}", "y = Slice(x, one, end, two, two)"),
        ("4.7", "", "m = Mish(x) y = Greater(m, x)"),
        ("4.8", "int64[3] sizes = {7, 100, 5}", "a, b, c = Split<axis = -1>(x, sizes) y = Concat<axis = 3>(c, a, b)"),
        (
            "4.8",
            "float[112] gain = {?}, float[112,112] w = {?}",
            "s = MatMul(x, w) n = LayerNormalization(s, gain) y = Gelu(n)",
        ),
        ("4.8", "float c = {0.5}", "g = Less(x, c) y = Where(g, c, x)"),
        ("4.8", "int64[1] axis = {-4}", "s = Squeeze(x, axis) y = Unsqueeze(s, axis)"),
        ("4.10", "int64[2] axes = {1, -1}", "y = ReduceMean<keepdims = 0>(x, axes)"),
        ("4.10", "int64[1] axis = {2}, int64[4] s = {2, 1, 3, 1}", "m = ReduceMin(x, axis) y = Expand(m, s)"),
    ],
)
def test_what_a_release_has_learnt_is_left_alone_from_then_on(first, constants, body, opencv):
    model = parse(f"(float[1,16,40,112] x) => (y) <{constants}> {{ {body} }}", 20)  # Large enough for several threads.
    start = LINES.index(f"opencv-{first}")
    assert not rewriter.check(model, LINES[start - 1]).fits
    for target in LINES[start:]:
        assert assert_fitted(model, target, opencv) == model


@pytest.mark.parametrize("name", ["gelu", "tanh_gelu", "layer_norm", "swish", "attention", "divided_attention"])
def test_a_true_idiom_is_left_to_be_merged(name, opencv):
    model = idiom(name)
    assert assert_fitted(model, "opencv-5.1", opencv) == model


def test_a_residual_block_is_left_to_be_merged(opencv):
    conv = "Conv<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>"
    body = f"r = Relu(x) a = {conv}(r, w) t = Relu(a) b = {conv}(t, w) y = Add(b, r)"
    model = parse(f"(float[1,2,5,6] x) => (y) <float[2,2,3,3] w = {{?}}> {{ {body} }}")
    assert assert_fitted(model, "opencv-4.7", opencv) == model


def test_a_resize_that_both_crops_and_antialiases_is_declined():
    model = parse(
        """(float[1,1,8,8] x) => (y) <float[8] roi = {0, 0, 0.2, 0.2, 1, 1, 0.9, 0.9}, int64[4] sizes = {1, 1, 3, 3}> {
            y = Resize<mode = "linear", antialias = 1, coordinate_transformation_mode = "tf_crop_and_resize">(x, roi, "", sizes) }""",
        18,
    )
    with pytest.raises(rewriter.UnsupportedModelError, match="it both crops and antialiases"):
        rewriter.rewrite(model, "opencv-4.5")


@pytest.mark.parametrize(
    ("asked", "given"),
    [("opencv-4.5.0", "opencv-4.5.1"), ("OpenCV-4.9", "opencv-4.8"), ("opencv-4.13.0", "opencv-4.14")],
)
def test_a_release_that_was_not_run_gets_the_nearest_and_says_so(asked, given):
    report = rewriter.check(parse("(float[2,3] x) => (y) { y = Relu(x) }"), asked)
    assert report.target == given and f"{asked.lower()} has not been run" in report.notices[0]


def test_each_of_several_inputs_is_fed_its_own_array():
    model = parse("(int64[1,4] ids, int64[1,4] mask) => (y) { s = Mul(ids, mask) y = Cast<to = 1>(s) }")
    rewriter.rewrite(model, "opencv-4.5", on_report=(reports := []).append)
    said = " ".join(reports[0].notices)
    assert all(f"(feed[{name!r}]).astype(np.float32), {name!r})" in said for name in ("ids", "mask"))
