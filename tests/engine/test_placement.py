"""Nodes that work, but on the CPU."""

import json

import onnx
import pytest

from rewriter import check, find_target, rewrite

from ..commands import run
from ..models import assert_equivalent, operators, parse

MODEL = parse(
    "(float[1,8,6,6] x) => (y) <float[8,8,1,1] w = {?}> { c = Conv(x, w) s = Softsign(c) y = DepthToSpace<blocksize = 2>(s) }",
    13,
)


@pytest.fixture
def npu(tmp_path):
    def profile(on_cpu, more=""):
        (path := tmp_path / "npu.toml").write_text(
            f'{more}\n[[limit]]\noperator = {json.dumps(on_cpu.split())}\neffect = "left to the CPU"'
        )
        return path

    return profile


def rewritten(model, target, **options):
    reports = []
    return rewrite(model, target, on_report=reports.append, **options), reports[0]


def test_check_lists_them_and_does_not_fail(npu, tmp_path):
    target = npu("Softsign Conv", 'operators = ["Conv", "Softsign", "DepthToSpace", "Abs", "Add", "Div"]')
    report = check(MODEL, target)
    assert report and not report.blockers
    assert [(x.op, x.effect, x.mendable) for x in report.on_cpu] == [
        ("Conv", "left to the CPU", False),
        ("Softsign", "left to the CPU", True),
    ]
    assert report.share_on_npu == pytest.approx(288 / (288 * 8 + 288 + 288))
    onnx.save(MODEL, path := tmp_path / "m.onnx")
    result = run("check", path, "--target", target)
    assert (
        result.exit_code == 0
        and "`rewrite` moves this" in result.output
        and "% of the work is on the NPU" in result.output
    )


def test_rewrite_moves_them_and_a_second_run_changes_nothing(npu):
    result, report = rewritten(MODEL, target := npu("Softsign DepthToSpace Transpose Slice Gather Concat Split MatMul"))
    assert "ConvTranspose" in operators(result) and not report.on_cpu and report.share_on_npu == 1
    assert_equivalent(MODEL, result)
    assert not rewritten(result, target)[1].changed


def test_what_has_no_form_on_the_npu_stays_and_is_no_reason_to_decline(npu):
    target = npu("Softsign Abs", 'operators = ["Conv", "Softsign", "DepthToSpace", "Abs", "Add", "Div"]')
    result, report = rewritten(MODEL, target)
    assert result == MODEL and not report.changed and [each.op for each in report.on_cpu] == ["Softsign"]


def test_a_refused_node_is_lowered_to_the_cpu_if_it_has_to_be(npu):
    result, report = rewritten(MODEL, npu("Div", 'operators = ["Conv", "DepthToSpace", "Abs", "Add", "Div"]'))
    assert [each.op for each in report.on_cpu] == ["Div"] and 0.9 < report.share_on_npu < 1
    assert_equivalent(MODEL, result)


def test_a_refused_node_gets_a_form_on_the_npu_where_a_cheaper_one_is_not(npu):
    def lowered(on_cpu):
        return rewritten(MODEL, find_target(npu(on_cpu)).extended("npu", refuse=["DepthToSpace"]))

    assert "Transpose" in operators(lowered("Abs")[0])
    result, report = lowered("Transpose")
    assert not report.on_cpu and "Transpose" not in operators(result)
    assert_equivalent(MODEL, result)


def test_it_can_be_turned_off(npu):
    assert rewrite(MODEL, npu("Softsign"), disable=["move_off_the_cpu"]) == MODEL


def test_other_targets_report_no_share():
    assert check(MODEL, "onnxruntime-1.17").share_on_npu is None
