import json
import os
import shlex
import signal
import subprocess
import sys
import time
import tomllib
import zlib
from pathlib import Path
from random import Random

import pytest

import rewriter
from rewriter import Scope, UnsupportedModelError, UsageError, check, rewrite
from rewriter.drawing.models import network, single_operator
from rewriter.engine.checking import find_blockers
from rewriter.ir.shapes import VIEWS
from rewriter.protos.files import ModelFile
from rewriter.protos.schemas import NEWEST_OPSET
from rewriter.workflows.probing.compiler import MODEL, Command, Verdict
from rewriter.workflows.probing.forms import ROWS
from rewriter.workflows.probing.journal import Journal
from rewriter.workflows.probing.trials import Form, make, variations

from ..commands import assert_refused, run
from ..models import parse
from .compilers import Mock, npu

on_posix = pytest.mark.skipif(os.name != "posix", reason="The mock compilers are shell scripts.")


def saved(report, folder):
    (folder / "probed.toml").write_text(report.profile, "utf-8")
    return rewriter.find_target(folder / "probed.toml")


@pytest.fixture(scope="module")
def probed(tmp_path_factory):
    report = npu().probe("Erf", "Gemm", "LSTM")
    return report, tomllib.loads(report.profile), saved(report, tmp_path_factory.mktemp("npu"))


def test_every_form_in_the_table_is_a_valid_model():
    for op, row in ROWS.items():
        plain = Form.plain(op)
        forms = [plain, *map(plain.changed, row.changes), *(Form(op, rank, plain.dtype) for rank in row.ranks)]
        assert [form for form in forms if not make(form, NEWEST_OPSET)] == []


def test_the_limits_of_the_whole_compiler_are_found(probed):
    report, profile, _ = probed
    assert profile["operators"] == npu().operators
    assert report.refused == {op: f"cannot compile {op}" for op in ("Erf", "Gemm", "LSTM")}
    wanted = {"opset": 13, "min-opset": 11, "ir-version": 8, "types": ["float32"], "max-rank": 4}
    assert (wanted | {"static-shapes": True, "external-data": False}).items() <= profile.items()
    assert "does not prove" in profile["caveat"] and "# Acceptance does not prove correct numbers" in report.profile


def test_the_limits_of_operators_are_found(probed):
    operators = probed[1]["operator"]
    conv = operators["Conv"]
    assert (conv["ranks"], conv["constant-inputs"], conv["explicit"]) == ([4], ["W", "B"], True)
    assert conv["attributes"]["kernel_shape"] == {"min": 1, "max": 7}
    assert (conv["attributes"]["strides"], conv["attributes"]["group"]) == ([1, 2], [1, "depthwise"])
    assert operators["MaxPool"]["attributes"]["ceil_mode"] == [0]
    assert operators["Softmax"]["axes"] == [-1]
    assert operators["Add"] == {"broadcasting": ["same"]}
    assert operators["Resize"]["attributes"]["mode"] == ["nearest"]
    assert operators["MatMul"]["constant-inputs"] == ["B"]
    assert "Relu" not in operators


def test_the_profile_allows_just_those_of_the_probes_models_that_the_compiler_does(probed):
    compiler = npu()
    for op in compiler.operators:
        for trial in filter(None, (make(form, 13) for form in variations(Form.plain(op)))):
            ends = [trial.node.inputs[0], trial.node.output] if op in VIEWS else []  # A view is judged by its ends.
            is_allowed = not (probed[2].refusal(trial.node) or any(probed[2].exceeded(Scope.OUTPUT, x) for x in ends))
            is_known = all(value.is_static for value in trial.node.outputs)
            assert is_allowed == (is_known and not compiler.objection(trial.model)), trial.form


@pytest.mark.slow
def test_the_compiler_accepts_models_that_were_rewritten_for_its_profile(probed):
    compiler, mended = npu(), 0
    for seed in range(45):
        model = (single_operator if seed % 3 else network)(Random(seed)).model
        try:
            result = rewrite(model, probed[2], verify=False, on_report=lambda _: None)
        except UnsupportedModelError:
            continue
        assert compiler.objection(result) is None, seed
        mended += compiler.objection(model) is not None
    assert mended >= 10


def test_the_profile_is_the_same_however_many_jobs_there_are():
    compiler = Mock("Relu Softmax Add", lambda node: node.get("axis") == 1)
    assert compiler.probe(jobs=4).profile == compiler.probe().profile


def test_a_refused_operator_costs_few_runs():
    compiler = Mock("Relu")
    compiler.probe("AveragePool")
    assert 1 < sum(model.graph.node[0].op_type == "AveragePool" for model in compiler.models) <= 7


@pytest.mark.parametrize(
    ("op", "objects", "learnt"),
    [
        ("Softmax", lambda node: node.get("axis") != 1, {"axes": [1]}),
        ("Softmax", lambda node: len(node.shapes[0]) != 2, {"ranks": [2]}),
        ("Mul", lambda node: not node.is_constant[1], {"constant-inputs": ["B"]}),
        ("Conv", lambda node: len(node.shapes) > 2, {"inputs": {"B": ["absent"]}}),
        ("Concat", lambda node: len(node.shapes) > 4, {"max-inputs": 4}),
        ("Conv", lambda node: (pads := node.get("pads", [0, 0]))[: len(pads) // 2] != pads[len(pads) // 2 :], {"symmetric-pads": True}),
        ("Transpose", lambda node: node.get("perm") not in ([0, 2, 3, 1], [0, 3, 1, 2]), {"attributes": {"perm": [[0, 2, 3, 1], [0, 3, 1, 2]]}}),
        ("LeakyRelu", lambda node: node.get("alpha", 0) > 1, {"attributes": {"alpha": {"min": 0.01, "max": 0.1}}}),
        ("Sigmoid", lambda node: None in node.shapes[0], {"static-shapes": True}),
    ],
)  # fmt: skip
def test_one_refused_form_does_not_condemn_an_operator(op, objects, learnt, tmp_path):
    compiler = Mock(f"Relu {op}", lambda node: node.op == op and objects(node))
    report = compiler.probe()
    assert learnt.items() <= tomllib.loads(report.profile)["operator"][op].items()
    target = saved(report, tmp_path)
    refused = [model for model in compiler.models if compiler.objection(model) == f"cannot compile {op}"]
    assert refused and not any(check(model, target) for model in refused)


def test_whatever_a_compiler_refused_stays_refused(tmp_path):
    """Its whims follow no trait, so the probe has to give up much that worked."""

    def objects(node):
        return node.op != "Relu" and zlib.crc32(repr((node.attributes, node.shapes, node.live_types)).encode()) % 5 == 0

    compiler = Mock("Relu AveragePool Concat Gather MatMul Pad ReduceSum Resize Split Sub", objects)
    report = compiler.probe(opset=13)
    target = saved(report, tmp_path)
    alone = [model for model in compiler.models if len(model.graph.node) == 1 and model.opset_import[0].version == 13]
    refused = [model for model in alone if (compiler.objection(model) or "").startswith("cannot compile")]
    assert len(report.accepted) > 5 and len(refused) > 20
    assert all(any(find_blockers(ModelFile(model), target)) for model in refused)


def test_a_form_that_only_an_older_opset_lacks_raises_the_oldest():
    compiler = Mock("Relu Pad", lambda node: min(node.get("pads", [0])) < 0)  # An attribute up to opset 10.
    assert compiler.probe().opsets == (11, 13)


def test_axes_of_mixed_signs_are_tried():
    compiler = Mock("Relu ReduceMax", lambda node: min(axes := node.get("axes", [0])) < 0 < max(axes))
    assert tomllib.loads(compiler.probe().profile)["operator"]["ReduceMax"]["explicit"]


def test_axis_1_is_not_mistaken_for_the_last_axis_of_a_matrix(tmp_path):
    target = saved(Mock("Relu Softmax", lambda node: node.op == "Softmax" and node.get("axis") != 1).probe(), tmp_path)
    fits = [bool(check(parse(f"(float[{shape}] x) => (y) {{ y = Softmax<axis={axis}>(x) }}"), target)) for shape, axis in [("1,9", 1), ("1,2,9", 1), ("1,2,9", 2)]]  # fmt: skip
    assert fits == [True, True, False]


def test_traits_that_work_alone_but_not_together_are_not_both_allowed(tmp_path):
    def objects(node):
        return node.get("count_include_pad") and any(node.get("pads", ()))

    target = saved(Mock("Relu AveragePool", objects).probe(), tmp_path)
    text = (
        "(float[1,2,6,6] x) => (y) {{ y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad={}>(x) }}"
    )
    assert check(parse(text.format(0)), target) and not check(parse(text.format(1)), target)


def test_a_compiler_that_takes_one_input_is_asked_about_each_node_alone():
    one, many = (Mock("Relu Softmax", most_inputs=count).probe() for count in (1, 1000))
    assert one.profile == many.profile and one.models > many.models


def test_a_compiler_that_ignores_the_opset_is_probed_at_one_whose_forms_it_knows():
    compiler = Mock("Relu Squeeze", lambda node: len(node.shapes) > 1, opsets=range(99), ir=99)
    report = compiler.probe()
    assert report.opsets == (7, 12) and "Squeeze" in report.accepted
    assert compiler.probe(opset=11).opsets == (7, 11)


@pytest.mark.parametrize(("operators", "opsets"), [("Relu", [9]), ("Gemm", [11]), ("Tanh", [13])])
def test_a_narrow_compiler_is_found(operators, opsets):
    report = Mock(operators, opsets=opsets).probe()
    assert report.accepted == (operators,) and report.opsets == (*opsets, *opsets)


def test_a_compiler_that_accepts_any_operator_is_doubted():
    assert "does not exist" in Mock("Relu NoSuchOperator").probe().notices[0]
    assert len(Mock("Relu").probe().notices) == 1


def test_a_compiler_that_breaks_down_midway_is_an_error():
    compiler = Mock("Relu Softmax", lambda _: len(compiler.models) > 30)
    with pytest.raises(UsageError, match="now refuses a model that it accepted"):
        compiler.probe()


def script(folder, body):
    """A shell script is the cheapest of processes, and can tell an operator by its name in the file."""
    (folder / "cc").write_text(f"#!/bin/sh\n{body}\n")
    (folder / "cc").chmod(0o755)
    return shlex.quote(str(folder / "cc"))


ONLY_RELU = 'grep -qa Relu "$1" || { echo "unsupported layer in $1" >&2; exit 3; }'
FEW = ("--operators", "Relu,Erf", "--opset", 13)


@on_posix
def test_the_command(tmp_path):
    result = run("probe", "--command", script(tmp_path, ONLY_RELU) + " {}", "-o", tmp_path / "t.toml", *FEW)
    assert "accepts 1 of 2 operators, at opsets 7 to 13" in result.stdout and "does not prove" in result.stdout
    assert (result.exit_code, result.stderr) == (0, "")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cc", "t.toml"]
    assert rewriter.find_target(tmp_path / "t.toml").operators == {"Relu"}
    report = json.loads(
        run("probe", "--command", f"{tmp_path}/cc {{}}", "-o", tmp_path / "t.toml", "--json", *FEW).stdout
    )
    assert report["refused"] == {"Erf": "unsupported layer in model.onnx"}


@on_posix
def test_relative_paths_work_and_litter_is_kept_away(tmp_path, monkeypatch):
    (here := tmp_path / "my project").mkdir()
    monkeypatch.chdir(here)
    (here / "config").touch()
    (tmp_path / "licence").touch()
    body = """test -f config && test -f "${2#*=}" && test "$3" = '$HOME; *é"' && test ! -e out.bin && ! read line || exit 1
        touch out.bin; set -- "${1#--model=}"; touch "$1.engine"\n"""
    script(here, body + ONLY_RELU)
    command = """./cc --model={} --licence=../licence '$HOME; *é"'"""
    report = rewriter.probe(command, operators=["Relu"], opset=13)
    assert report.accepted == ("Relu",) and tomllib.loads(report.profile)["description"].endswith(command)
    assert sorted(path.name for path in here.iterdir()) == ["cc", "config"]


@on_posix
@pytest.mark.parametrize(
    ("command", "options", "words"),
    [
        ("no-such-compiler {}", (), "'no-such-compiler' was not found"),
        ("./plain {}", (), "is not executable"),
        ("./cc model.onnx", (), "needs a program, and {}"),
        ("", (), "needs a program"),
        ("./cc '{}", (), "no closing quotation"),
        ("./cc {} | tee log", (), "without a shell"),
        ("true {}", (), "even on a file that is not ONNX"),
        ("./cc {}", ("--operators", "Rellu"), "did you mean 'Relu'"),
        ("./cc {}", ("--operators", "Loop"), "cannot test Loop"),
        ("./cc {}", ("--jobs", 0), "above 0"),
        ("./cc {}", ("--opset", 3), "from 7"),
        ("./cc {}", ("-o", "missing/t.toml"), "cannot write missing"),
        ("./cc {}", ("-o", "model.onnx"), "is a TOML file"),
    ],
)
def test_a_mistake_is_one_line(command, options, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script(tmp_path, ONLY_RELU)
    (tmp_path / "plain").touch()
    assert_refused(run("probe", "--command", command, "-o", "t.toml", *options), words)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cc", "plain"]


@on_posix
def test_refusing_everything_is_an_error_that_keeps_the_old_profile(tmp_path):
    (tmp_path / "t.toml").write_text("opset = 11")
    command = script(tmp_path, "echo 'no licence [server]'; exit 1") + " {}"
    result = run("probe", "--command", command, "-o", tmp_path / "t.toml")
    assert result.exit_code == 2 and "refused all" in result.stderr and "no licence [server]" in result.stderr
    assert (tmp_path / "t.toml").read_text() == "opset = 11" and not (tmp_path / "t.toml.journal").exists()


def wait_until(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.05)
    raise AssertionError("it never happened")


def has_ended(pid):
    """A container may have nobody to collect an orphan."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except OSError:
        return True


on_linux = pytest.mark.skipif(sys.platform != "linux", reason="It looks into /proc.")


@on_linux
def test_a_timeout_ends_the_compilers_children_too(tmp_path):
    command = script(tmp_path, f"sleep 600 & echo $! > {tmp_path}/child; wait") + " {}"
    child = tmp_path / "child"
    for timeout in (0.3, 3, 30):  # On a busy machine, the script may not have got that far.
        verdict = Command(command, timeout).compile({MODEL: b""})
        assert not verdict.is_accepted and verdict.timeout == timeout
        if child.exists() and child.read_text():
            break
    wait_until(lambda: has_ended(int(child.read_text())))


@on_posix
def test_a_crash_is_a_refusal(tmp_path):
    verdict = Command(script(tmp_path, "kill -KILL $$") + " {}", 60).compile({MODEL: b""})
    assert verdict == Verdict(False, "It was ended by signal 9.")


@on_linux
@pytest.mark.parametrize("ending", ["SIGTERM", "SIGKILL"])
def test_an_interrupted_probe_goes_on_where_it_was(ending, tmp_path):
    body = f"""cd {tmp_path}; echo >> runs
        if grep -qa Erf "$1" && test ! -e hung; then echo $$ > pid; mv pid hung; exec sleep 600; fi
        grep -qa -e Relu -e Erf "$1" """
    arguments = ["probe", "--command", script(tmp_path, body) + " {}", "-o", tmp_path / "t.toml", "-j1", *FEW]
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-m", "rewriter", *map(str, arguments)], env=environment) as process:
        try:
            wait_until((tmp_path / "hung").exists)
        finally:
            process.send_signal(signal.Signals[ending])
    compiler = int((tmp_path / "hung").read_text())
    if ending == "SIGKILL":
        os.kill(compiler, signal.SIGKILL)
    else:
        assert process.returncode == 130
    wait_until(lambda: has_ended(compiler))
    before = len((tmp_path / "runs").read_text())
    assert not (tmp_path / "t.toml").exists()

    resumed = json.loads(run(*arguments, "--json").stdout)
    assert resumed["resumed"] == before - 1 > 5 and resumed["accepted"] == ["Erf", "Relu"]
    assert len((tmp_path / "runs").read_text()) == resumed["models"] + 2  # The one cut short, and the last look.
    afresh = json.loads(run(*arguments, "--json").stdout)
    assert (afresh["resumed"], afresh["profile"]) == (0, resumed["profile"])


def test_the_journal_is_for_one_command_and_survives_a_torn_line(tmp_path):
    path, late, files = tmp_path / "journal", Verdict(False, "late", 5), [{MODEL: bytes([n])} for n in range(2)]

    def recalled(command, timeout):
        journal = Journal(path, command, timeout)
        return [journal.recall(journal.key(each)) for each in files]

    journal = Journal(path, "cc {}", 5)
    journal.record(journal.key(files[0]), Verdict(True))
    path.write_bytes(path.read_bytes() + b'\n["abc", {"is_acc\xff')
    journal.record(journal.key(files[1]), late)
    assert recalled("cc {}", 5) == [Verdict(True), late]
    assert recalled("cc {}", 6) == [Verdict(True), None]
    assert recalled("cc -O2 {}", 5) == [None, None]


def test_other_commands_do_not_load_the_probe():
    code = "import sys, rewriter.cli; print(*sorted(m for m in sys.modules if '.prob' in m))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["rewriter.cli.probe"]
