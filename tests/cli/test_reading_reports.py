"""What `check` and `targets` print, and what a result says of where its nodes come from."""

import json
import re
import shlex

import onnx
import pytest
from hypothesis import given, settings

import rewriter
from rewriter import UnsupportedModelError, check, rewrite, split
from rewriter.cli.verdict import MAX_CHARACTERS, MAX_LINES
from rewriter.drawing.blocks import block_network
from rewriter.drawing.models import network
from rewriter.protos.scopes import label

from ..commands import assert_refused, run
from ..deploying.models import detector, gpt2, voice
from ..models import parse, shape_of
from ..strategies import seeds

SIZES = {"dims": {"batch": 1, "height": 8, "width": 8}}
UNARY = "Abs Acos Asin Atan Ceil Cos Cosh Erf Exp Floor HardSigmoid Log Reciprocal Round Selu Sign Sin Sinh Softsign Sqrt Tan"


def labels(*models):
    return {label(node) for model in models for node in model.graph.node}


@pytest.fixture
def checked(tmp_path, monkeypatch):
    def lines(model, *options):
        onnx.save(model, "my model.onnx")
        return run("check", "my model.onnx", *options).output.splitlines()

    monkeypatch.chdir(tmp_path)
    return lines


def test_the_verdict_comes_with_a_command_that_works_and_folding_takes_one_line(checked):
    first, command, *rest = checked(gpt2(), "-t", "opencv-4.5", "--dim", "seq=2", "--dim", "past=3")
    assert first == "my model.onnx does not fit opencv-4.5. `rewriter rewrite` can make it fit:"
    assert run(*shlex.split(command)[1:]).exit_code == 0 and check("my model.fitted.onnx", "opencv-4.5")
    assert sum("of shape arithmetic, which `rewrite` folds" in line for line in rest) == 1
    assert not any(line.startswith(("Shape", "Range")) for line in rest)
    is_wrong = ["[silently wrong" in line for line in rest if re.search(r" \[\w.*\]: ", line)]
    assert is_wrong == sorted(is_wrong, reverse=True) and len(set(is_wrong)) == 2


@pytest.mark.parametrize("name_length", [1, 400])
def test_many_causes_fit_one_screen_and_verbose_has_them_all(name_length, checked):
    nodes = (f"[{'n' * name_length}{at}] t{at + 1} = {op}(t{at})" for at, op in enumerate(UNARY.split()))
    model = parse(f"(float[2,3] t0) => (t{len(UNARY.split())}) {{ {' '.join(nodes)} }}")
    lines = checked(model, "-t", "opencv-4.1")
    assert len(lines) <= MAX_LINES == 30 and len("\n".join(lines)) <= MAX_CHARACTERS == 3000
    assert re.match(r"--verbose shows \d+ more causes", lines[-1])
    whole = "\n".join(checked(model, "-t", "opencv-4.1", "--verbose"))
    assert all(repr(blocker.node) in whole for blocker in check(model, "opencv-4.1").blockers if blocker.node)


def test_a_cause_says_what_the_node_has_what_is_needed_and_the_rule(checked, tmp_path):
    (tmp_path / "npu.toml").write_text('[[limit]]\noperator = "Conv"\nwhen = ["strides.largest >= 2"]')
    model = parse("(float[1,1,4,4] x) => (y) <float[1,1,1,1] w = {?}> { y = Conv<strides = [1, 2]>(x, w) }")
    (blocker,) = check(model, tmp_path / "npu.toml").blockers
    assert blocker.detail == "the largest of its `strides` is 2, where it must be less than 2"
    assert blocker.rule in [rule.name for rule in rewriter.rules()]
    assert checked(model, "-t", "npu.toml")[3] == f"    Here {blocker.detail}. `rewrite` mends this by {blocker.rule}."


def test_a_limit_in_python_tells_what_it_read():
    @rewriter.limit(rewriter.Effect.REFUSED, "LeakyRelu")
    def steep(node):
        """The slope must be below 1."""
        return node["alpha"] >= 1

    model = parse("(float[2,3] x) => (y) { y = LeakyRelu<alpha = 1.5>(x) }")
    assert (
        check(model, rewriter.Target("npu", limits=[steep])).blockers[0].detail == "alpha = 1.5; it reads float32[2, 3]"
    )


@given(seeds)
@settings(max_examples=12)
def test_only_nodes_of_the_file_are_named_and_no_circle(random):
    model = network(random).model
    held = labels(model) | {value.name for value in (*model.graph.input, *model.graph.output)} | {""}
    for blocker in check(model, random.choice(["opencv-4.2", "ncnn", "mdla-2.0"])).blockers:
        assert blocker.node in held and "circle" not in blocker.advice


def assert_complete(changes, source, *results):
    old, new = ([name for change in changes for name in getattr(change, side)] for side in ("old", "new"))
    before, after = labels(source), labels(*results)
    assert before - after <= set(old) <= before and after - before <= set(new) <= after and len(set(old)) == len(old)


@given(seeds)
def test_every_change_is_listed(random):
    model, reports = random.choice([network, block_network])(random).model, []
    try:
        result = rewrite(model, random.choice(["opencv-4.5", "mdla-3.0"]), verify=False, on_report=reports.append)
    except UnsupportedModelError:
        return
    assert_complete(reports[0].changes, model, result)
    onnx.checker.check_model(result, full_check=True)


def test_the_changes_of_a_split_are_those_of_all_its_steps():
    result = split(model := voice(), "opencv-4.5", input_shapes={"/Mul_7_output_0": (1, 192, 9)}, verify=False)
    assert_complete(result.report.changes, model, *result.parts.values())
    assert "c2" in result.report.nodes["core"] and "noise" in result.report.nodes["pre"]


def test_new_nodes_and_tensors_keep_their_scope_and_have_shapes(tmp_path):
    onnx.save(detector(), path := tmp_path / "m.onnx")
    words = ["-t", "opencv-4.5", "--input-shape", "1,3,8,8", "--input-type", "uint8", "--json"]
    changes = json.loads(run("rewrite", path, *words, "-o", tmp_path / "out.onnx").stdout)["changes"]
    (change,) = (change for change in changes if change["old"] == ["/stem/HardSwish"])
    result = onnx.load(tmp_path / "out.onnx")
    made = [node for node in result.graph.node if node.name in change["new"]]
    assert len(made) > 1 and all(node.name.startswith("/stem/HardSwish") for node in made)
    assert all(node.output[0].startswith("/stem/HardSwish/") for node in made[:-1])
    shapes = {value.name: shape_of(value) for value in result.graph.value_info}
    assert all(shapes[node.output[0]] == [1, 8, 4, 4] for node in made)
    assert [change["rule"] for change in changes if not change["old"]] == ["convert_input"]


def test_no_shape_is_stated_on_which_releases_of_onnx_differ():
    pool = "MaxPool<kernel_shape = [2, 2], strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1>"
    model = parse(f"(float[1,2,3,3] x) => (y) {{ a = Mish(x) p = {pool}(a) r = Relu(p) y = GlobalMaxPool(r) }}", 18)
    result = rewrite(model, rewriter.Target("npu").extended("npu", refuse=["Mish"]))
    onnx.checker.check_model(result, full_check=True)
    assert {"a", "p", "r"} & {value.name for value in result.graph.value_info} == {"a"}


@pytest.mark.parametrize("target", ["bm1684x", "k230", "mdla-3.0", "memryx-mx3"])
def test_a_result_for_an_npu_has_the_lowest_ir_version(target):
    (model := detector()).ir_version = 11
    result = rewrite(model, target, verify=False, **SIZES)
    assert result.ir_version == onnx.helper.find_min_ir_version_for(result.opset_import) <= 8


@pytest.mark.parametrize(
    ("words", "status"),
    [
        ("check", 1),
        ("rewrite -o out.onnx", 1),
        ("split -o parts", 0),
        ("rewrite -o out.onnx --rules cure.py", 0),
    ],
)
def test_each_command_writes_its_page_even_for_a_model_that_is_declined(words, status, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cure.py").write_text(
        "from rewriter import op, rule\n@rule('acme.Gate(x)')\ndef cure(x):\n    return op.Abs(x)\n"
    )
    onnx.save(parse("(float[2,3] x) => (float[2,3] y) { a = Relu(x) [the_gate] y = acme.Gate(a) }"), "m.onnx")
    assert run(*words.split(), "m.onnx", "-t", "opencv-4.5", "--html", "page.html").exit_code == status
    assert "the_gate" in (tmp_path / "page.html").read_text("utf-8")
    assert_refused(run(*words.split(), "m.onnx", "-t", "opencv-4.5", "--html", "m.onnx"), "--html")


def test_targets_are_listed_by_family():
    lines = run("targets").output.splitlines()
    assert [line.split()[0] for line in lines].count("opencv") == 1 and len(lines) < 16 and "opencv-4.5," in lines[1]
    assert "opencv-4.5.5" in run("targets", "opencv").output and "mnn" not in run("targets", "opencv").output
    assert len(run("targets", "--verbose").output.splitlines()) == len(rewriter.targets()) + 1
    assert_refused(run("targets", "tensorrt-9"), "'tensorrt-7'", "--on")
    assert_refused(run("targets", "hailo"), "--on")
