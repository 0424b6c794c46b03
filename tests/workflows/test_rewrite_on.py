"""`rewrite --on`: learning from one model."""

import json
import sys

import onnx
import pytest

from rewriter import UnsupportedModelError, UsageError, check, rewrite, rules, verify

from ..backends.learnt import toolchains
from ..commands import run
from ..models import operators, parse
from .faulty import FAILING, SOFTSIGN, WORKING, planted, product

ALL_AT_ONCE = parse(
    """(float[1,3,12,12] x) => (y) <float[4,3,3,3] w = {?}, float[4,4,3,3] v = {?}, float[6,5] d = {?}> {
        [strided] a = Conv<strides = [2, 2], pads = [0, 0, 1, 1]>(x, w) b = Softsign(a)
        [plain] c = Conv<pads = [1, 1, 1, 1]>(b, v) m = MatMul(c, d) y = Relu(m) }""",
    13,
)
THREE = ("wrong_operator", "uneven_strided_padding", "lost_activation")


def rewritten(model, runner, **options):
    reports = []
    return rewrite(model, on=runner, on_report=reports.append, **options), reports[0]


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAILING)
def test_each_kind_of_fault_is_found_and_mended(fault, tmp_path):
    runner = planted(tmp_path, fault)
    assert not verify(FAILING[fault], on=runner)
    result, report = rewritten(FAILING[fault], runner, save_target=(profile := tmp_path / "own.toml"))
    assert verify(FAILING[fault], result, on=runner) and report.verification.backend == "planted 1.0"
    assert not check(FAILING[fault], profile) and check(result, profile)
    assert fault == "old_opsets" or (report.learnt and all(check(model, profile) for model in WORKING))


def test_several_faults_in_one_model(tmp_path):
    result, report = rewritten(ALL_AT_ONCE, runner := planted(tmp_path, *THREE))
    assert verify(ALL_AT_ONCE, result, on=runner)
    assert sorted(limit.reason.split(" gives")[0] for limit in report.learnt) == [
        "Conv",
        "Relu after MatMul",
        "Softsign",
    ]
    assert {limit.effect for limit in report.learnt} == {"silently wrong"}
    assert not any(verify(onnx.parser.parse_model(limit.witness), on=runner) for limit in report.learnt)


def test_a_model_that_works_comes_back_as_it_is(tmp_path):
    result, report = rewritten(WORKING[0], planted(tmp_path, *THREE))
    assert result == WORKING[0] and not report.changed and not report.learnt and not report.notices


def test_it_begins_from_the_target_and_keeps_the_other_options(tmp_path):
    (profile := tmp_path / "board.toml").write_text('# From the data sheet.\nrefuse = ["Relu"]\n')
    runner = planted(tmp_path, "wrong_operator")
    result, _ = rewritten(ALL_AT_ONCE, runner, target=profile, save_target=profile, rename={"y": "out"}, opset=11)
    assert not {"Relu", "Softsign"} & set(operators(result)) and result.graph.output[0].name == "out"
    assert result.opset_import[0].version == 11 and "# From the data sheet." in profile.read_text()
    assert not check(SOFTSIGN, profile) and check(WORKING[0], profile)


def test_the_command_tells_what_it_learnt_and_a_saved_target_needs_no_more(tmp_path):
    onnx.save(ALL_AT_ONCE, model := tmp_path / "m.onnx")
    words = ["rewrite", model, "--on", planted(tmp_path, *THREE), "--python", sys.executable, "-o", tmp_path / "o.onnx"]
    first = run(*words, "--save-target", tmp_path / "own.toml")
    assert first.exit_code == 0 and "Learnt: Softsign gives wrong numbers." in first.output
    assert json.loads(run(*words, "--target", tmp_path / "own.toml", "--json").stdout)["learnt"] == []


def test_a_fault_that_no_rule_mends_is_declined_with_its_reason(tmp_path):
    runner, profile = planted(tmp_path, "wrong_operator"), tmp_path / "own.toml"
    names = [rule.name for rule in rules()]
    with pytest.raises(UnsupportedModelError, match="Softsign gives wrong numbers"):
        rewrite(SOFTSIGN, on=runner, disable=names, save_target=profile)
    assert not check(SOFTSIGN, profile)


@pytest.mark.slow
@pytest.mark.parametrize(("rounding", "name"), [("in_float16", "float16"), ("in_eight_bits", "8 bits")])
def test_rounding_is_no_fault_and_hides_none(rounding, name, tmp_path):
    model = parse(
        "(float[1,3,12,12] x) => (y, z) <float[4,3,3,3] w = {?}> { c = Conv(x, w) y = Floor(c) s = Sigmoid(c) z = Sub(s, c) }",
        13,
    )
    runner = planted(tmp_path, "uneven_strided_padding", rounding)
    result, report = rewritten(model, runner)
    assert result == model and not report.learnt and f"Rounding to {name}" in report.notices[-1]
    (learnt,) = rewritten(FAILING["uneven_strided_padding"], runner)[1].learnt
    assert learnt.reason.startswith("Conv gives wrong numbers when")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="The fault needs a process of its own, in the model's folder.")
@pytest.mark.parametrize("form", ["external-data", "listed-weights"])
def test_the_form_of_the_weights(form, tmp_path):
    model = product("y = MatMul(x, w)", 500)
    (weights,) = model.graph.initializer
    weights.CopyFrom(
        onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weights), "w")
    )  # Only raw bytes go outside.
    if form == "listed-weights":
        model.graph.input.append(onnx.helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, [6, 500]))
    onnx.save(model, source := tmp_path / "m.onnx", save_as_external_data=form == "external-data")
    runner, output, profile = planted(tmp_path, "weights_in_one_place"), tmp_path / "o.onnx", tmp_path / "own.toml"
    assert run("rewrite", source, "--on", runner, "-o", output, "--save-target", profile).exit_code == 0
    assert [blocker.limit for blocker in check(source, profile).blockers] == [form] and check(output, profile)


def test_a_mask_does_not_make_a_fault_pass_for_rounding(tmp_path):
    model = parse(
        """(float[4,8] x, int64[8] mask) => (y) <float one = {1}, float far = {-1e30}, float small = {0.05}> {
            m = Cast<to = 1>(mask) i = Sub(one, m) b = Mul(i, far) t = Mul(x, small) s = Softsign(t) a = Add(s, b) y = Softmax(a) }""",
        13,
    )
    assert rewritten(model, planted(tmp_path, "wrong_operator"))[1].learnt


def test_what_cannot_be_compared_is_a_usage_error(tmp_path):
    with pytest.raises(UsageError, match="draws random numbers"):
        rewrite(parse("(float[4] x) => (y) { y = RandomNormalLike(x) }"), on=planted(tmp_path))
    with pytest.raises(UsageError, match="go with --on"):
        rewrite(SOFTSIGN, "opencv-4.5", save_target=tmp_path / "own.toml")


def test_opencv_without_its_profile(opencv):
    model = parse("(float[1,4,6,6] x) => (y) { d = DepthToSpace<blocksize = 2>(x) e = Erf(d) y = Gelu(e) }", 20)
    python = opencv.python("4.5.5")
    result, report = rewritten(model, "opencv", python=python)
    assert report.learnt and verify(model, result, on="opencv", python=python)


@pytest.mark.parametrize(
    ("body", "opset"),
    [
        ('y = Conv<auto_pad = "SAME_LOWER", strides = [2, 2]>(x, w)', 13),
        ("y = MaxPool<kernel_shape = [2, 2]>(x)", 13),
        ("y = ReduceL2(x, axes)", 18),
        ("y = Pad<pads = [0, 0, 1, 1, 0, 0, 1, 1], value = 1.5>(x)", 10),
    ],
)
def test_mnn(body, opset):
    python, runner = toolchains.mnn(), "mnn"
    model = parse(f"(float[1,3,8,8] x) => (y) <float[4,3,3,3] w = {{?}}, int64[1] axes = {{1}}> {{ {body} }}", opset)
    assert not verify(model, on=runner, python=python)
    assert verify(model, rewritten(model, runner, python=python)[0], on=runner, python=python)
