import itertools
from pathlib import Path

import numpy as np
import onnx
import pytest

import rewriter
from rewriter import Target, UnsupportedModelError, UsageError, check, rewrite, verify
from rewriter.ir.model import FixedInputs
from rewriter.running.generation import Kind
from rewriter.running.reference import Reference

from ..commands import assert_refused, run
from ..models import operators, parse, shape_of
from .models import detector, with_signed_weights

MEAN, STD = [123.7, 116.3, 103.5], [58.4, 57.1, 57.4]
CAMERA = {"input_type": "uint8", "input_layout": "nhwc", "reverse_channels": True, "input_mean": MEAN, "input_std": STD}
FRAME = np.random.default_rng(0).integers(0, 256, (1, 9, 12, 3), np.uint8)
BYTES = """(uint8[1,9,12,3] x) => (y) <float[4,3,3,3] w = {?}, float most = {255}> {
    t = Transpose<perm = [0, 3, 1, 2]>(x) f = Cast<to = 1>(t) s = Div(f, most) y = Conv<pads = [1, 1, 1, 1]>(s, w) }"""
TWO = "(float[1,3,4,4] left, float[1,3,4,4] right) => (y) { y = Sub(left, right) }"


def stem(attributes=""):
    return with_signed_weights(f"(float[1,3,h,w] x) => (y) <float[4,3,3,3] w = {{?}}> {{ y = Conv{attributes}(x, w) }}")


def output(model, *arrays):
    return next(iter(rewriter.run(model, {x.name: a for x, a in zip(model.graph.input, arrays, strict=True)}).values()))


def test_every_choice_of_options_gives_the_old_input():
    model = stem("<pads = [1, 0, 1, 2]>")
    for chosen in (keys for count in range(1, 6) for keys in itertools.combinations(CAMERA, count)):
        old = FRAME[..., ::-1] if "reverse_channels" in chosen else FRAME
        old = (old - np.array(MEAN) * ("input_mean" in chosen)) / (STD if "input_std" in chosen else 1)
        result = rewrite(model, verify=False, **{key: CAMERA[key] for key in chosen})
        found = output(result, FRAME if "input_layout" in chosen else FRAME.transpose(0, 3, 1, 2))
        np.testing.assert_allclose(
            found, wanted := output(model, old.transpose(0, 3, 1, 2)), atol=1e-5 * abs(wanted).max()
        )
        assert set(operators(result)) <= {"Cast", "Transpose", "Pad", "Conv"}


@pytest.mark.parametrize(
    ("attributes", "target", "between"),
    [
        ("", None, []),
        ("<pads = [1, 1, 1, 1]>", None, ["Pad"]),
        ('<auto_pad = "SAME_UPPER">', None, ["Pad"]),
        ("<pads = [1, 1, 1, 1]>", Target("npu").extended("npu", refuse=["Pad"]), ["Add"]),
    ],
)
def test_all_that_can_be_goes_into_the_first_conv(attributes, target, between):
    result = rewrite(model := stem(attributes), target, **CAMERA)
    assert operators(result) == ["Cast", "Transpose", *between, "Conv"] and shape_of(result.graph.input[0]) == [
        1,
        "h",
        "w",
        3,
    ]
    assert verify(model, result)
    assert {Kind.DARK, Kind.FLAT} <= {run.kind for run in Reference(result, FixedInputs()).runs}


def test_steps_that_a_model_holds_are_folded_although_it_fits():
    model = with_signed_weights(
        """(float[1,3,9,12] x) => (y) <float[4,3,3,3] w = {?}, float[3,1,1] mean = {?}, float[3,1,1] std = {?}> {
        b, g, r = Split<axis = 1>(x) j = Concat<axis = 1>(r, g, b) c = Sub(j, mean) s = Div(c, std) y = Conv(s, w) }"""
    )
    assert check(model, "onnxruntime-1.17") and operators(result := rewrite(model, "onnxruntime-1.17")) == ["Conv"]
    assert rewrite(result, "onnxruntime-1.17") == result
    assert rewrite(model, "onnxruntime-1.17", disable=["fold_input_steps"]) == model


@pytest.mark.parametrize("target", ["tensorrt-7", "tensorrt-8.2", "opencv-5.1"])
def test_bytes_are_fed_as_floats_where_the_backend_has_none(target):
    model = with_signed_weights(BYTES, 13)
    with pytest.raises(UnsupportedModelError, match="--input-type float32"):
        rewrite(model, target)
    result = rewrite(model, target, input_type="float32")
    assert check(result, target) and operators(result) == ["Transpose", "Conv"] and verify(model, result)
    np.testing.assert_allclose(output(result, FRAME), output(model, FRAME), atol=1e-5)


def test_bytes_that_reach_no_conv_are_fed_as_floats_too():
    model = parse("(uint8[2,3] x) => (y) { t = Transpose(x) f = Cast<to = 1>(t) y = Sqrt(f) }")
    assert operators(rewrite(model, "tensorrt-7", input_type=np.float32)) == ["Transpose", "Sqrt"]


def test_a_model_with_its_channels_last_takes_its_mean_there():
    model = parse("(float[1,9,12,3] x) => (y) { y = Relu(x) }")
    np.testing.assert_allclose(
        output(rewrite(model, **CAMERA), FRAME), ((FRAME[..., ::-1] - MEAN) / STD).clip(0), atol=1e-5
    )
    assert shape_of(rewrite(model, input_layout="nchw").graph.input[0]) == [1, 3, 9, 12]


@pytest.mark.parametrize("shape", [(1, 3, 16, 24), (1, 16, 24, 3)])
def test_a_shape_may_be_in_either_layout(shape):
    result = rewrite(detector(), "opencv-4.5", input_shapes={"images": shape}, rename={"images": "frame"}, **CAMERA)
    assert shape_of(result.graph.input[0]) == [1, 16, 24, 3] and verify(detector(), result)


@pytest.mark.parametrize(
    "words",
    [
        "--reverse-channels right: --input-std right:2 m.onnx",
        "m.onnx --input-std right:2,2,2 --reverse-channels right",
        "--input-std=right=2 --reverse-channels=right m.onnx",
    ],
)
def test_one_of_several_inputs_is_named(words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(parse(TWO), "m.onnx")
    assert run("rewrite", *words.split(), "-o", "out.onnx").exit_code == 0
    left, right = np.random.default_rng(0).random((2, 1, 3, 4, 4), np.float32)
    np.testing.assert_allclose(output(onnx.load("out.onnx"), left, right), left - right[:, ::-1] / 2)
    assert_refused(
        run("rewrite", "--reverse-channels", "m.onnx", "-o", "out.onnx"), "--reverse-channels", "'left', 'right'"
    )


@pytest.mark.parametrize(
    ("graph", "options", "message"),
    [
        (TWO, {"input_mean": {"left": [1, 2]}}, "3 channels, and 2 numbers"),
        (TWO, {"input_std": {"left": [1, 0, 1]}}, "divided by 0"),
        (TWO, {"input_mean": {"left": float("nan")}}, "one number"),
        (TWO, {"input_type": {"left": "unit8"}}, "did you mean 'uint8'"),
        (TWO, {"input_layout": {"lft": "nhwc"}}, "did you mean 'left'"),
        (BYTES, {"input_mean": 3}, "as uint8"),
        ("(float[2,3] x) => (y) { y = Relu(x) }", {"input_layout": "nhwc"}, "no image"),
    ],
)
def test_options_that_do_not_suit_the_model(graph, options, message):
    with pytest.raises(UsageError, match=message):
        rewrite(parse(graph), **options)


@pytest.mark.parametrize(
    "lines",
    [
        'input-type = "uint8"\ninput-layout = "nhwc"\nreverse-channels = true\ninput-mean = [1, 2, 3]\ninput-std = 2\ndims = { h = 9, w = 12 }',
        'input_type = "UINT8"\ninput-layout = "x:HWC"\nreverse-channels = ["x"]\ninput-mean = "1, 2, 3"\ninput-std = { x = "4/2" }\ndim = ["h=9", "w=12", "seq=3"]',
    ],
)
def test_the_hook_converts_once_and_passes_over_other_models(lines, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("pyproject.toml").write_text(f'[tool.rewriter]\ntarget = "opencv-4.5"\n{lines}\ncores = 2\n')
    onnx.save(stem(), "m.onnx")
    onnx.save(parse("(float[2,3] a, float[2,3] b) => (y) { y = Add(a, b) }"), "other.onnx")
    assert [run("fix", "m.onnx").exit_code, run("fix", "m.onnx", "other.onnx").exit_code] == [1, 0]
    wanted = output(stem(), ((FRAME[..., ::-1] - [1, 2, 3]) / 2).transpose(0, 3, 1, 2))
    np.testing.assert_allclose(output(onnx.load("m.onnx"), FRAME), wanted, atol=1e-3)


def test_an_option_that_is_added_later_does_not_repeat_the_others():
    first = rewrite(stem(), input_std=255, reverse_channels=True)
    second = rewrite(
        first, input_std=255, reverse_channels=True, input_layout="nhwc", input_shapes={"x": (1, 3, 9, 12)}
    )
    np.testing.assert_allclose(
        output(second, FRAME), output(stem(), FRAME[..., ::-1].transpose(0, 3, 1, 2) / 255), atol=1e-5
    )
    assert rewrite(second, input_std=255, input_layout="nhwc", input_shapes={"x": (1, 3, 9, 12)}) == second
    with pytest.raises(UsageError, match="converted before"):
        rewrite(first, input_std=255, input_mean=128)


@pytest.mark.parametrize(
    ("graph", "axis"),
    [
        ("(float[n,3,5] x) => (y) <float[2,3,3] w = {?}> { y = Conv(x, w) }", 1),
        (
            "(float[1,3,5,6] x) => (y) <float[2,6,1,1] w = {?}> { t = Transpose<perm = [0, 3, 1, 2]>(x) y = Conv(t, w) }",
            3,
        ),
        ("(float[3,5,6] x) => (y) { y = Neg(x) }", 0),
    ],
)
def test_the_first_conv_or_the_shape_tells_where_the_channels_are(graph, axis):
    model = parse(graph)
    shape = [size if isinstance(size, int) else 1 for size in shape_of(model.graph.input[0])]
    x, mean = np.random.default_rng(0).random(shape, np.float32), np.arange(shape[axis])
    old = np.flip(x, axis) - mean.reshape([-1 if at == axis else 1 for at in range(len(shape))])
    np.testing.assert_allclose(
        output(rewrite(model, reverse_channels=True, input_mean=mean), x), output(model, old), atol=1e-4
    )


@pytest.mark.parametrize("shape", ["1,16,16,6", "n,h,w,c", "1,3,16"])
def test_channels_are_not_guessed(shape):
    with pytest.raises(UsageError, match="which axis"):
        rewrite(parse(f"(float[{shape}] x) => (y) {{ y = Neg(x) }}"), reverse_channels=True)


def test_pixels_are_scaled_before_they_become_float16():
    result = rewrite(parse("(float16[1,1,1,2] x) => (y) { y = Relu(x) }"), input_type="uint16", input_std=65535)
    np.testing.assert_allclose(output(result, np.uint16([[[[65535, 16384]]]])).ravel(), [1, 0.25], 1e-3)
    with pytest.raises(UsageError, match="does not hold"):
        rewrite(stem(), input_std=1e-50)


def test_a_type_that_the_target_lacks_is_blamed_on_the_input():
    with pytest.raises(UnsupportedModelError, match="float32 in place of that type") as refusal:
        rewrite(stem(), "tensorrt-7", input_type="uint8", dims={"h": 8, "w": 8})
    assert {blocker.node for blocker in refusal.value.blockers} == {"x", ""}
    assert "still to be done" in check(stem(), "tensorrt-7", input_type="uint8").notices[-1]
