"""`probe --runner`."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time
import tomllib
from dataclasses import replace
from pathlib import Path
from random import Random

import onnx
import pytest

from rewriter import Target, UsageError, check, find_target, probe, rewrite, verify
from rewriter.support.tables import Table
from rewriter.targets.findings import read_findings
from rewriter.targets.target import Evidence
from rewriter.targets.toml import KEYS
from rewriter.targets.vocabulary import UNKNOWN
from rewriter.workflows.learning.bench import Bench
from rewriter.workflows.learning.induction import Observations
from rewriter.workflows.learning.sampling import fresh_samples
from rewriter.workflows.learning.sites import Site
from rewriter.workflows.learning.widening import exceptions, widened
from rewriter.workflows.learning.witnesses import read_witness

from ..backends.environments import python_with
from ..backends.learnt import toolchains
from ..commands import run
from ..generated_docs import DOCS
from ..models import parse
from .faulty import FAILING, RUNNERS, SOFTSIGN, WORKING, planted

THREE = ("wrong_operator", "uneven_strided_padding", "lost_activation")
PATIENT = {"minutes": 10, "jobs": 1}  # The streak ends these probes, so that a slow machine learns as much.


def assert_witnesses_fail(report, runner, python=sys.executable):
    findings = list(read_findings(Table(tomllib.loads(report.profile), KEYS, Path()), Evidence.RAN))
    assert findings
    with Bench(runner, python, 60) as bench:
        for finding in findings:
            assert bench.verdict_on(*read_witness(finding)).effect, finding.name


@pytest.fixture(scope="module")
def learnt(tmp_path_factory):
    runner = planted(folder := tmp_path_factory.mktemp("learnt"), *THREE)
    operators = ["Conv", "MatMul", "Relu", "Softsign", "Tanh", "Pad", "Abs", "Add", "Div", "Reshape"]
    return (
        runner,
        (profile := folder / "t.toml"),
        probe(runner=runner, output=profile, operators=operators, streak=100, **PATIENT),
    )


def test_an_operator_a_conjunction_and_a_pair(learnt):
    runner, profile, report = learnt
    assert report.streak == 100 and report.precision == "float32" and list(report.refused) == ["Softsign"]
    for fault in THREE:
        assert [blocker.effect for blocker in check(FAILING[fault], profile).blockers] == ["silently wrong"]
        assert verify(FAILING[fault], rewrite(FAILING[fault], profile), on=runner)
    assert all(check(model, profile) for model in WORKING)
    assert_witnesses_fail(report, runner)

    assert "Softmax" in report.notices[0] and "Never tried" in report.notices[0]
    (untried,) = check(parse("(float[3] x) => (y) { y = Softmax(x) }", 13), profile).blockers
    assert untried.effect == "not shown to work"
    notices = check(parse("(int8[3] x) => (y) { y = Abs(x) }", 13), profile).notices
    assert "Never tried on the backend: Abs when its type is int8." in notices


def test_a_limit_keeps_to_what_the_failures_need():
    random, seen, failures = Random(0), Observations(), []
    for _ in range(200):
        traits = {"group": random.randint(1, 4), "mode": random.choice("abc"), "X.elements": random.randint(1, 999)}
        fails = traits["group"] >= 3 and traits["mode"] == "b"
        seen.add(traits, fails)
        failures += [traits] * fails
    seen.add(failures[1], has_failed=False)  # The fault did not show.
    (found,) = seen.explain(seen.failed, anew=True)
    assert sorted(map(str, found)) == ["group >= 3", 'mode == "b"']


def test_several_faults_get_a_limit_each_in_the_place_of_an_early_wide_one():
    random, seen = Random(0), Observations()
    for _ in range(200):
        traits = {"group": random.randint(1, 4), "mode": random.choice("abc"), "rank": random.randint(1, 5)}
        seen.add(traits, traits["mode"] == "b" or traits["rank"] == 5 or traits["group"] == 1)
    assert seen.explain(seen.failed, [()]) == [()]
    found = seen.explain(seen.failed, [()], anew=True)
    assert len(found) == 3 and not any(seen.where(*each) & seen.passed for each in found)


def test_a_trait_that_is_unknown_explains_no_failure():
    random, seen = Random(0), Observations()
    seen.add({"fixed": False, "size": 12, "rank": 4}, has_failed=True)
    for _ in range(20):
        seen.add({"fixed": False, "size": UNKNOWN, "rank": 4}, has_failed=True)
        seen.add({"fixed": True, "size": random.randint(13, 99), "rank": 4}, has_failed=False)
    seen.add({"fixed": False, "size": 50, "rank": 4}, has_failed=False)
    assert [list(map(str, each)) for each in seen.explain(seen.failed, anew=True)] == [["fixed == false"]]


def test_a_wide_limit_spares_the_forms_that_real_models_have():
    def limits(is_important):
        random, seen = Random(0), Observations()
        for _ in range(60):
            seen.add({"mode": random.choice("ab")}, random.random() < 0.3)
        for _ in range(10):
            seen.add({"mode": "c"}, has_failed=False, is_important=is_important)
        return [list(map(str, each)) for each in seen.explain(seen.failed, anew=True)]

    assert limits(is_important=False) == [[]] and limits(is_important=True) == [['mode != "c"']]


def test_a_fault_that_hangs_on_the_values_binds_the_whole_operator():
    random, seen = Random(0), Observations()
    rows = [{"rank": random.randint(1, 4), "X.elements": random.randint(1, 999)} for _ in range(120)]
    for place, traits in enumerate(rows):
        seen.add(traits, place == 0 or random.random() < 0.6)
    assert seen.explain(seen.failed, anew=True) == [()]


def test_an_operator_is_also_sampled_under_its_former_name():
    samples = fresh_samples(Target("old", max_opset=10), Random(0), Site("Resize"), 48)
    assert {each.sketch.nodes[0].op_type for each in samples} == {"Resize", "Upsample"}


def test_a_patchy_limit_loses_a_condition_that_only_marks_where_the_fault_shows_most():
    random, seen = Random(0), Observations()
    for _ in range(300):
        traits = {"mode": random.choice("ab"), "X.elements": random.randint(1, 99)}
        seen.add(traits, traits["mode"] == "b" and traits["X.elements"] > 30 and random.random() < 0.4)
    (likeliest,) = seen.explain(seen.failed, anew=True)
    assert len(likeliest) == 2 and list(map(str, widened(seen, likeliest, distrust=0))) == ['mode == "b"']


def test_an_exact_limit_keeps_a_condition_however_little_it_spares():
    seen = Observations()
    for size in range(1, 40):
        seen.add({"X.elements": size}, size > 10)
    (likeliest,) = seen.explain(seen.failed, anew=True)
    assert list(map(str, widened(seen, likeliest, distrust=0))) == ["X.elements >= 11"]


def test_the_forms_of_real_models_are_cut_out_of_a_wide_limit():
    random, seen = Random(0), Observations()
    for _ in range(200):
        traits = {"mode": random.choice("abc"), "rank": random.randint(2, 5), "X.elements": random.randint(1, 99)}
        is_usual = (traits["mode"], traits["rank"]) == ("a", 4)
        seen.add(traits, not is_usual and random.random() < 0.5, is_important=is_usual)
    assert [sorted(map(str, case)) for case in exceptions(seen, seen.where())] == [['mode == "a"', "rank == 4"]]


@pytest.mark.slow
def test_a_fault_behind_many_operators_is_one_limit_that_scouts_help_to_find(tmp_path):
    runner, profile = planted(tmp_path, "stride_pulled_upwards"), tmp_path / "t.toml"
    probe(runner=runner, output=profile, operators=["MaxPool", "Conv", "Tanh", "Add"], streak=60, minutes=10, jobs=2)
    graph = "(float[1,2,8,8] x) => (y) {{ t = Erf(x) y = MaxPool<kernel_shape = [2, 2], strides = {}>({}) }}".format
    limited = replace(find_target(profile), operators=None)
    assert [blocker.limit for blocker in check(parse(graph([2, 2], "t"), 13), limited).blockers] == [
        "MaxPool-after-any-1"
    ]
    assert check(parse(graph([1, 1], "t"), 13), limited) and check(parse(graph([2, 2], "x"), 13), limited)


@pytest.mark.slow
def test_an_operator_that_spoils_whatever_reads_it_takes_the_blame(tmp_path):
    operators = ["Softsign", "Abs", "Add", "Div", "Transpose", "Softmax"]
    report = probe(runner=planted(tmp_path, "spoilt_readers"), operators=operators, streak=60, **PATIENT)
    assert [limit.name for limit in report.limits] == ["Softsign-1"]


def test_a_default_that_only_later_nodes_misread_is_written_out(tmp_path):
    model, reports = parse("(float[2,3,4] x) => (y) { m = ReduceMax<axes = [1]>(x) y = Sub(x, m) }", 13), []
    result = rewrite(model, on=planted(tmp_path, "misread_default"), on_report=reports.append)
    assert [node.op_type for node in result.graph.node] == ["ReduceMax", "Sub"]
    (limit,) = reports[0].learnt
    assert limit.reason.startswith("ReduceMax") and "`keepdims` is not written out" in limit.reason


def test_operands_whose_order_spoils_a_later_node_are_swapped(tmp_path):
    body, reports = "a = Add(c, x) t = Tanh(a) y = GlobalAveragePool(t)", []
    model = parse(f"(float[1,2,4,4] x) => (y) <float c = {{2}}> {{ {body} }}", 13)
    result = rewrite(model, on=planted(tmp_path, "layout_of_the_first_operand"), on_report=reports.append)
    assert [node.op_type for node in result.graph.node] == ["Add", "Tanh", "GlobalAveragePool"]
    assert [limit.reason for limit in reports[0].learnt] == [
        "Add can give wrong numbers when its first operand is a constant."
    ]


@pytest.mark.slow
@pytest.mark.parametrize(("rounding", "name"), [("in_float16", "float16"), ("in_eight_bits", "8 bits")])
def test_a_coarse_backend_has_only_its_real_fault(rounding, name, tmp_path):
    runner = planted(tmp_path, "wrong_operator", rounding)
    report = probe(runner=runner, operators=["MatMul", "Floor", "Sigmoid", "Softsign"], streak=15, **PATIENT)
    assert report.precision == name and [limit.reason for limit in report.limits] == ["Softsign gives wrong numbers."]


@pytest.mark.slow
def test_pairs_that_fail_only_at_an_output_become_one_limit_on_all(tmp_path):
    runner, profile = planted(tmp_path, "outputs_overwritten"), tmp_path / "t.toml"
    probe(runner=runner, output=profile, operators=["Abs", "Neg", "Tanh", "Add", "Transpose"], streak=100, **PATIENT)
    graph = "(float[2,8] x) => ({}) {{ t = Transpose(x) y = Neg(t) }}".format
    assert "output-after-any-1" in {limit.name for limit in find_target(profile).limits}
    model = parse(graph("t, y"), 13)
    assert check(parse(graph("y"), 13), profile) and not verify(model, on=runner)
    assert verify(model, rewrite(model, profile), on=runner)


@pytest.mark.slow
def test_a_type_that_cannot_be_read_is_no_fault_of_the_node_that_makes_it(tmp_path):
    runner, profile = planted(tmp_path, "no_integer_outputs"), tmp_path / "t.toml"
    report = probe(runner=runner, output=profile, operators=["ArgMax", "Cast", "Identity"], streak=10, **PATIENT)
    assert [limit.name for limit in report.limits] == ["output-after-any-1"]
    graph = "(float[2,8] x) => ({}) {{ i = ArgMax(x) y = Cast<to = 1>(i) }}".format
    assert check(parse(graph("y"), 13), profile) and not check(parse(graph("i, y"), 13), profile)
    assert check(parse("(float[2,8] x) => (y) { y = Identity(x) }", 13), profile)


def test_what_is_left_to_the_cpu_still_fits(tmp_path):
    runner, profile = planted(tmp_path, on_cpu=["Softsign"]), tmp_path / "t.toml"
    report = probe(runner=runner, output=profile, operators=["Softsign", "Tanh"], streak=10, **PATIENT)
    assert [limit.reason for limit in report.limits] == ["Softsign is left to the CPU."]
    assert (checked := check(SOFTSIGN, profile)) and "These nodes are left to the CPU: 1 Softsign." in checked.notices
    assert rewrite(SOFTSIGN, profile) == SOFTSIGN


def test_the_opsets_that_it_reads(tmp_path):
    report = probe(runner=planted(tmp_path, "old_opsets"), operators=["Tanh"], streak=3, **PATIENT)
    assert report.opsets == (7, 12) and not report.limits


def test_a_hand_written_profile_is_extended_and_keeps_its_lines(tmp_path):
    text = '# From the data sheet.\nFormat = 1\noperators = ["Abs", "Add", "Div", "Relu", "Reshape", "Softsign"]  # All.\n\n[operator.Add]\nmax-rank = 6\n'
    (profile := tmp_path / "t.toml").write_text(text, "utf-8-sig", newline="\r\n")
    probe(runner=planted(tmp_path, "wrong_operator"), output=profile, operators=["Softsign"], streak=2, **PATIENT)
    assert set(text.splitlines()) - set(profile.read_text().splitlines()) == {"Format = 1"}
    assert find_target(profile).operators == {"Abs", "Add", "Div", "Relu", "Reshape", "Softsign"} and not check(
        SOFTSIGN, profile
    )


def test_a_profile_can_extend_a_built_in_target(tmp_path):
    runner, profile = planted(tmp_path, "wrong_operator"), tmp_path / "t.toml"
    probe(runner=runner, output=profile, target="onnxruntime-1.17", operators=["Softsign"], streak=2, **PATIENT)
    assert find_target(profile).operators == find_target("onnxruntime-1.17").operators and not check(SOFTSIGN, profile)
    with pytest.raises(UsageError, match="does not extend iree"):
        probe(runner=runner, output=profile, target="iree")


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="It sends signals.")
@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL"])
def test_it_goes_on_after_it_was_stopped(name, tmp_path):
    runner, profile = planted(tmp_path, "wrong_operator"), tmp_path / "t.toml"
    words = ["probe", "--runner", runner, "--operators", "Softsign,Tanh", "-o", profile, "--jobs", "1"]
    with subprocess.Popen([sys.executable, "-m", "rewriter", *words], stderr=subprocess.PIPE, text=True) as first:
        assert any("Learnt: Softsign gives wrong numbers." in line for line in first.stderr)
        while "Softsign-1" not in profile.read_text() and first.poll() is None:
            time.sleep(0.1)
        first.send_signal(getattr(signal, name))
        assert first.wait() == (130 if name == "SIGTERM" else -9)
    assert "did not finish" in find_target(profile).caveat
    report = json.loads(run(*words, "--streak", 3, "--json").stdout)
    assert report["resumed"] and not report["limits"] and not check(SOFTSIGN, profile)
    assert "did not finish" not in find_target(profile).caveat and profile.read_text().count("[[limit]]") == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def load(path):\n    raise RuntimeError('no licence')", "fails on everything.*no licence"),
        ("import os\ndef load(path):\n    os.abort()", "fails on everything.*ended abruptly"),
        ("def load(path):\n    return lambda names, feed: [0 * x for x in feed.values()]", "fails on everything"),
        ("def load(path):\n    return lambda names, feed: [None]", "fails on everything"),
        ("import acme_sdk", "No module named 'acme_sdk'"),
        ("def run(path): ...", "has no function `load`"),
        (
            "import numpy, onnxruntime\ndef load(path):\n    run, rng = onnxruntime.InferenceSession(path).run, numpy.random.default_rng()\n"
            "    return lambda *given: [y + rng.normal(0, 0.01, y.shape) for y in run(*given)]",
            "different results each time",
        ),
        (
            "import os, onnxruntime\ndef load(path):\n    assert os.urandom(1)[0] > 80\n    return onnxruntime.InferenceSession(path).run",
            "different results each time",
        ),
    ],
)
def test_a_useless_runner_is_an_error_and_leaves_no_profile(code, message, tmp_path):
    (runner := tmp_path / "bad.py").write_text(code)
    result = run("probe", "--runner", runner, "-o", tmp_path / "t.toml")
    assert result.exit_code == 2 and re.search(message, result.output) and not (tmp_path / "t.toml").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either --runner or --command"),
        ({"runner": "opencv", "command": "true {}"}, "either --runner or --command"),
        ({"command": "true {}", "minutes": 1}, "go with --runner"),
        ({"runner": "opencv", "minutes": 0}, "above 0"),
        ({"runner": "opencv", "minutes": float("nan")}, "above 0"),
        ({"runner": "opencv", "operators": ["Convv"]}, "did you mean 'Conv'"),
        ({"runner": "opencv", "output": "model.onnx"}, "is a TOML file"),
        ({"runner": "missing.py"}, "there is no runner"),
    ],
)
def test_wrong_options(options, message):
    with pytest.raises(UsageError, match=message):
        probe(**options)


@pytest.mark.slow
def test_the_manual(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(SOFTSIGN, "model.onnx")
    planted(tmp_path, "wrong_operator")
    Path("acme_sdk.py").write_text(
        "import planted, types\n__version__ = '2.1'\ndef compile(path):\n    return types.SimpleNamespace(run=planted.load(path), operators_on_cpu=[], cycles=1)"
    )
    for language, block in re.findall(r"```(\w*)\n(.*?)```", (DOCS / "learning.md").read_text("utf-8"), re.S):
        if language == "python":
            Path("acme.py").write_text(block)
        elif language == "sh":
            words = [sys.executable if word == "sdk/bin/python" else word for word in shlex.split(block)[1:]]
            result = run(*words, *["--operators", "Abs,Add,Div,Softsign", "--streak", 3] * (words[0] == "probe"))
            assert result.exit_code == 0, result.output
            assert "in a row came out right" in result.output or verify("model.onnx", "fitted.onnx", on="acme.py")


@pytest.mark.parametrize("runner", ["mnn", RUNNERS / "on_tract.py"], ids=["mnn", "tract"])
def test_a_real_backend(runner):
    python = toolchains.mnn() if runner == "mnn" else python_with("tract-0.23.9", "3.11", "tract==0.23.9")
    operators = ["Conv", "MaxPool", "LpPool", "Pad", "Abs", "Add", "Mul", "Pow", "Reshape", "Slice", "Concat"]
    report = probe(runner=runner, python=python, operators=operators, streak=12, **PATIENT)
    assert report.streak == 12 and {"Conv", "Pad"} <= set(report.accepted)
    assert_witnesses_fail(report, runner, python)
