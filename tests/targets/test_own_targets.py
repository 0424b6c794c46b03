import os
import re
import shlex
import tomllib
from pathlib import Path

import numpy as np
import onnx
import pytest

from rewriter import Effect, Evidence, Scope, Target, UsageError, check, find_target, limit, rewrite
from rewriter.targets.toml import KEYS, OPERATOR_KEYS

from ..commands import assert_refused, run
from ..generated_docs import DOCS
from ..models import assert_equivalent, operators, parse

STORED = Path(__file__).parents[1] / "engine/stored" / "every_key.toml"


@pytest.fixture
def profile(tmp_path):
    def write(text, name="npu.toml"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text, "utf-8")
        return tmp_path / name

    return write


def one(node, inputs="float[1,4,6,6] x", constants="", opset=13):
    return parse(f"({inputs}) => (y) {f'<{constants}>' if constants else ''} {{ y = {node} }}", opset)


def conv(attributes="", weights="4,4,3,3"):
    return one(f"Conv{attributes and f'<{attributes}>'}(x, w)", constants=f"float[{weights}] w = {{?}}")


def add(shape, is_constant=True):
    if is_constant:
        return one("Add(x, c)", constants=f"float[{shape}] c = {{?}}")
    return one("Add(x, c)", f"float[1,4,6,6] x, float[{shape}] c")


def exceeded(model, target):
    return {blocker.limit for blocker in check(model, target).blockers if blocker.limit != "free_dimensions"}


RELU, ERF = one("Relu(x)"), one("Erf(x)")
LIVE_CONV = one("Conv(x, w)", "float[1,4,6,6] x, float[4,4,3,3] w")
BIASED_CONV = one("Conv(x, w, b)", constants="float[4,4,3,3] w = {?}, float[4] b = {?}")
POOL = "MaxPool<kernel_shape=[2,2]>(x)"


def pad(*pads):
    return one("Pad(x, p)", constants=f"int64[8] p = {{{','.join(map(str, pads))}}}")


# A profile, the limit's name, a model within it and one past it.
KEY_BY_KEY = [
    ("opset = 13", "opset", RELU, one("Relu(x)", opset=14)),
    ("min-opset = 13", "opset", RELU, one("Relu(x)", opset=12)),
    ("ir-version = 8", "ir_version", RELU, parse("(float[1] x) => (y) { y = Relu(x) }", ir=9)),
    ("operators = ['Relu']", "operator", RELU, ERF),
    ("operators = []\nallow = 'Relu'", "operator", RELU, ERF),
    ("refuse = ['Erf']", "operator", RELU, ERF),
    ("types = ['float']", "types", one("Reshape(x, s)", constants="int64[1] s = {-1}"), one("ArgMax(x)")),
    ("max-rank = 4", "max-rank", RELU, one("Unsqueeze(x, a)", constants="int64[1] a = {0}")),
    ("static-shapes = true", "static-shapes", RELU, one("Relu(x)", "float[n,4] x")),
    ("operator.Abs.types = ['float32']", "Abs.types", one("Abs(x)"), one("Abs(x)", "int32[2] x")),
    ("operator.Where.types = ['float32']", "Where.types", one("Where(c, x, x)", "bool[2] c, float[2] x"), one("Where(c, x, x)", "bool[2] c, int32[2] x")),
    ("operator.Relu.ranks = [2, 4]", "Relu.ranks", RELU, one("Relu(x)", "float[1,2,3] x")),
    ("operator.Sub.ranks = {min = 3}", "Sub.ranks", one("Sub(c, x)", constants="float c = {2}"), one("Sub(x, x)", "float[2] x")),
    ("operator.Relu.max-rank = 3", "Relu.max-rank", ERF, RELU),
    ("operator.Relu.static-shapes = true", "Relu.static-shapes", one("Erf(x)", "float[n] x"), one("Relu(x)", "float[n] x")),
    ("operator.Softmax.axes = [-1]", "Softmax.axes", one("Softmax<axis=3>(x)"), one("Softmax<axis=1>(x)")),
    ("operator.Softmax.attributes.axis = 1", "Softmax.axis", one("Softmax<axis=-3>(x)"), one("Softmax(x)")),
    ("operator.ReduceMax.axes = [[2, 3]]", "ReduceMax.axes", one("ReduceMax<axes=[2,-1]>(x)"), one("ReduceMax<axes=[2]>(x)")),
    ("operator.ReduceMax.axes = [2, 3]", "ReduceMax.axes", one("ReduceMax<axes=[2]>(x)"), one("ReduceMax(x)")),
    ("operator.Pad.axes = [2, 3]", "Pad.axes", pad(0, 0, 1, 1, 0, 0, 1, 1), pad(0, 1, 0, 0, 0, 0, 0, 0)),
    ("operator.Pad.attributes.pads = {min = 0}", "Pad.pads", pad(0, 0, 1, 1, 0, 0, 1, 1), pad(0, 0, 0, -1, 0, 0, 0, 0)),
    ("operator.Add.broadcasting = ['same']", "Add.broadcasting", add("4,1,1"), add("4,1,1", False)),
    ("operator.Add.broadcasting = ['same', 'one-way']", "Add.broadcasting", add("6,6", False), add("2,1,1,1", False)),
    ("operator.Add.constant-broadcasting = 'channel'", "Add.constant-broadcasting", add("4,1,1"), add("6")),
    ("operator.Add.constant-broadcasting = 'scalar'", "Add.constant-broadcasting", add("1,1"), add("4,1,1")),
    ("operator.MatMul.constant-broadcasting = 'scalar'", "MatMul.constant-broadcasting", one("MatMul(x, w)", constants="float[6,2] w = {?}"), one("MatMul(x, w)", constants="float[4,6,2] w = {?}")),
    ("operator.Conv.symmetric-pads = true", "Conv.symmetric-pads", conv("pads=[1,2,1,2]"), conv("pads=[0,0,1,1]")),
    ("operator.Softmax.explicit = true", "Softmax.explicit", one("Softmax<axis=3>(x)"), one("Softmax<axis=-1>(x)")),
    ("operator.Elu.explicit = true", "Elu.explicit", one("Elu<alpha=1.0>(x)"), one("Elu(x)")),
    ("operator.Sum.max-inputs = 2", "Sum.max-inputs", one("Sum(x, x)"), one("Sum(x, x, x)")),
    ("operator.MaxPool.max-outputs = 1", "MaxPool.max-outputs", one(POOL), parse(f"(float[1,1,4,4] x) => (y, i) {{ y, i = {POOL} }}")),
    ("operator.Conv.constant-inputs = ['w', 'B']", "Conv.W", conv(), LIVE_CONV),
    ("operator.Conv.inputs.B = 'absent'", "Conv.B", conv(), BIASED_CONV),
    ("operator.Conv.inputs.B = ['constant']", "Conv.B", BIASED_CONV, conv()),
    ("operator.Max.inputs.data_0 = 'run-time'", "Max.data_0", one("Max(x, x)"), one("Max(x, c)", constants="float c = {1}")),
    ("operator.Conv.attributes.strides = [1, 2]", "Conv.strides", conv("strides=[1,2]"), conv("strides=[1,3]")),
    ("operator.Conv.attributes.strides = 2", "Conv.strides", conv("strides=[2,2]"), conv()),
    ("operator.Conv.attributes.kernel-shape = {max = 2}", "Conv.kernel_shape", conv(weights="4,4,1,2"), conv()),
    ("operator.Conv.attributes.group = [1, 'depthwise']", "Conv.group", conv("group=4", "4,1,3,3"), conv("group=2", "4,2,3,3")),
    ("operator.Elu.attributes.alpha = {max = 0.1}", "Elu.alpha", one("Elu<alpha=0.1>(x)"), one("Elu<alpha=0.11>(x)")),
    ("operator.Elu.attributes.alpha = [0.1, 1]", "Elu.alpha", one("Elu(x)"), one("Elu<alpha=0.5>(x)")),
    ("operator.MaxPool.attributes.ceil_mode = false", "MaxPool.ceil_mode", one(POOL), one("MaxPool<kernel_shape=[2,2], ceil_mode=1>(x)")),
    ("operator.DepthToSpace.attributes.mode = 'CRD'", "DepthToSpace.mode", one('DepthToSpace<blocksize=2, mode="CRD">(x)'), one("DepthToSpace<blocksize=2>(x)")),
    ("operator.Cast.attributes.to = ['int32', 1]", "Cast.to", one("Cast<to=6>(x)"), one("Cast<to=7>(x)")),
    ("operator.Shape.attributes.end = []", "Shape.end", one("Shape(x)", opset=15), one("Shape<end=1>(x)", opset=15)),
]  # fmt: skip


@pytest.mark.parametrize(("text", "name", "within", "past"), KEY_BY_KEY, ids=[row[0] for row in KEY_BY_KEY])
def test_a_key_draws_its_line(text, name, within, past, profile):
    assert exceeded(within, profile(text)) == set()
    assert name in exceeded(past, profile(text))


@pytest.mark.parametrize(
    ("text", "model", "opset"),
    [
        ("opset = 11", one("Softmax<axis=1>(x)"), 11),
        ("min-opset = 13", one("Softmax<axis=1>(x)", opset=9), 13),
        ("extends = 'opencv-4.5'\nmin-opset = 13", one("Relu(x)", opset=9), 13),
        ("ir-version = 6", one("Relu(x)", opset=17), 11),
        ("operator.Conv.explicit = true", conv(), 13),
        ("operator.Squeeze.explicit = true", one("Squeeze(x, a)", "float[1,4,1] x", "int64[2] a = {2, 0}"), 13),
        ("operator.Conv.symmetric-pads = true", conv("pads=[0,0,1,1]"), 13),
        ("operator.Softmax.axes = [-1]", one("Softmax<axis=1>(x)"), 13),
        ("operator.Sum.max-inputs = 2", one("Sum(x, x, x)"), 13),
        ("operators = ['Add']", parse("(float[2] x) => (y) { c = Constant<value_float=2.0>() y = Add(x, c) }"), 13),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_model_is_rewritten_to_keep_to_a_key(text, model, opset, profile):
    result = rewrite(model, path := profile(text))
    assert not check(model, path) and check(result, path)
    assert result.opset_import[0].version == opset
    assert_equivalent(model, result)


def test_external_data_is_brought_in(profile, tmp_path):
    model = one("MatMul(x, w)", "float[1,64] x")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((64, 64), np.float32), "w"))
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", 1, [1, 64]))
    onnx.save(model, source := tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    assert check(source, profile("external-data = true"))
    assert exceeded(source, path := profile("external-data = false")) == {"external-data"}
    assert run("rewrite", source, "-t", path, "-o", tmp_path / "out.onnx").exit_code == 0
    assert check(tmp_path / "out.onnx", path)


def test_extending_a_built_in_target(profile):
    base = find_target("opencv-4.5")
    narrower = find_target(profile("extends = 'OpenCV-4.5'\nrefuse = 'Relu'\nmax-rank = 4"))
    assert (narrower.operators, narrower.evidence) == (base.operators - {"Relu"}, Evidence.RAN)
    assert narrower.limits[: len(base.limits)] == base.limits and len(narrower.limits) > len(base.limits)
    assert find_target(profile("extends = 'opencv-4.5'\nallow = 'Erf'")).evidence is Evidence.DOCUMENTED


@pytest.mark.parametrize(("line", "evidence"), [("opset = 17", "ran"), ("opset = 21", "documented"), ("ir-version = 10", "documented")])  # fmt: skip
def test_only_what_is_narrower_than_its_base_keeps_the_evidence(line, evidence, profile):
    assert find_target(profile(f"extends = 'onnxruntime-1.17'\n{line}")).evidence == evidence


def test_extending_files_is_relative_to_each_file(profile):
    profile("opset = 12\noperators = ['Relu', 'Erf']\ncaveat = 'Careful.'", "shared/chip.toml")
    profile("extends = 'chip.toml'\nrefuse = ['Erf', 'Relu']", "shared/board.toml")
    target = find_target(profile("extends = 'shared/board.toml'\nallow = ['Relu']"))
    assert (target.name, target.operators, target.max_opset, target.caveat) == ("npu", {"Relu"}, 12, "Careful.")
    assert check(one("Relu(x)", opset=12), target)


def test_a_circle_of_extensions_is_named(profile):
    profile("extends = 'npu.toml'", "other.toml")
    with pytest.raises(UsageError, match=r"npu\.toml extends itself"):
        find_target(profile("extends = 'other.toml'"))


MISTAKES = [
    ("opsett = 11", "'opsett'", "did you mean 'opset'"),
    ("opset = 'new'", "'opset'", "a whole number"),
    ("opset = 3", "'opset'", "from 7 on"),
    ("opset = 11\nmin-opset = 13", "'min-opset'", "past the newest opset, 11"),
    ("format = 3\nsome-new-key = 1", "'format'", "needs a newer one"),
    ("description = 'x'", "limits nothing", "'operators'"),
    ("opset = ", "is not TOML", "line 1"),
    ("extends = 'opencv4.5'", "'extends'", "did you mean 'opencv-4.5'"),
    ("extends = 'missing.toml'", "'extends'", "missing.toml"),
    ("operators = ['ReLU']", "'operators'", "did you mean 'Relu'"),
    ("allow = ['Convv']", "'allow'", "did you mean 'Conv'"),
    ("refuse = [3]", "'refuse'", "text in quotes"),
    ("allow = 'Erf'\nrefuse = 'Erf'", "'refuse'", "also in 'allow'"),
    ("types = ['fp32']", "'types'", "'float32'"),
    ("static-shapes = 'yes'", "'static-shapes'", "true or false"),
    ("opset = 11\nevidence = 'run'", "'evidence'", "did you mean 'ran'"),
    ("[operator.Conv2d]", "'operator.Conv2d'", "did you mean 'Conv'"),
    ("[operators.Conv]\nranks = [4]", "'operators'", "[operator.Conv]"),
    ("[operator.Conv]\nrank = [4]", "'operator.Conv.rank'", "did you mean 'ranks'"),
    ("[operator.Conv]\nstrides = [1]", "'operator.Conv.strides'", "'attributes.strides'"),
    ("[operator.Conv]\nranks = ['four']", "'operator.Conv.ranks'", "whole numbers"),
    ("[operator.Conv]\naxes = [1]", "'operator.Conv.axes'", "has no axis"),
    ("[operator.Conv]\nbroadcasting = []", "'operator.Conv.broadcasting'", "does not broadcast"),
    ("[operator.Add]\nbroadcasting = ['scaler']", "'operator.Add.broadcasting'", "did you mean 'scalar'"),
    ("[operator.Conv]\nconstant-inputs = ['weights']", "'operator.Conv.constant-inputs'", "it has B, W, X"),
    ("[operator.Conv]\ninputs.W = 'const'", "'operator.Conv.inputs.W'", "did you mean 'constant'"),
    ("[operator.Conv]\nattributes.stride = 1", "'operator.Conv.attributes.stride'", "did you mean 'strides'"),
    ("[operator.Conv]\nattributes.strides = 'one'", "'operator.Conv.attributes.strides'", "takes numbers"),
    ("[operator.Conv]\nattributes.strides = {from = 1}", "'operator.Conv.attributes.strides'", "a range is like"),
    ("[operator.Conv]\nattributes.strides = {min = 3, max = 1}", "'operator.Conv.attributes.strides'", "a range is like"),
    ("[operator.Resize]\nattributes.mode = [1]", "'operator.Resize.attributes.mode'", "text in quotes"),
    ("[operator.Cast]\nattributes.to = ['int46']", "'operator.Cast.attributes.to'", "did you mean"),
]  # fmt: skip


@pytest.mark.parametrize(("text", "key", "help_"), MISTAKES, ids=[row[0] for row in MISTAKES])
def test_a_mistake_gets_the_file_the_key_and_help(text, key, help_, profile):
    assert_refused(run("targets", path := profile(text + "\n")), path, key, help_)


def test_a_profile_as_people_type_it(tmp_path):
    text = '\ufeff# Mine\r\n  Opset = "11"\r\nMAX_RANK = 4\r\ntypes = " FLOAT "\r\noperators = [" Relu",]\r\n\r\n'
    (path := tmp_path / "My NPU.TOML").write_bytes(text.encode())
    target = find_target(path)
    assert (target.max_opset, target.operators) == (11, {"Relu"})
    assert {x.reason for x in target.limits} == {"A tensor has at most 4 axes.", "The types of tensors are: float32."}


def test_the_stored_profile_of_format_1_opens_whole():
    content = tomllib.loads(STORED.read_text("utf-8"))
    assert set(content) == set(KEYS) - {
        "cost",
        "limit",
        "listed-weights",
        "precision",
        "preferred-opsets",
        "probe",
        "quantized",
        "tried",
    }
    assert {key for table in content["operator"].values() for key in table} == set(OPERATOR_KEYS)
    target = find_target(STORED)
    assert (target.description, target.evidence, target.caveat) == ("Every key of format 1", "reported", "Nobody makes this chip.")  # fmt: skip
    assert (target.min_opset, target.max_opset, target.max_ir) == (11, 17, 8)
    assert target.operators == {"Add", "Cast", "Concat", "Conv", "MaxPool", "Softmax", "Transpose", "com.acme.Gate"}
    assert {x.name: x.reason for x in target.limits} == {
        "types": "The types of tensors are: float32, int32.",
        "max-rank": "A tensor has at most 5 axes.",
        "static-shapes": "A tensor must have fixed sizes.",
        "external-data": "Weights in a separate file are not read.",
        "Add.types": "Add computes in: float32.",
        "Add.broadcasting": "A run-time operand of Add is broadcast as: same, two-way.",
        "Add.constant-broadcasting": "A constant operand of Add is broadcast as: scalar, channel, last-axis, one-way.",
        "Cast.to": "Cast's `to` must be among: float32.",
        "Concat.max-inputs": "Concat has at most 2 inputs.",
        "Concat.max-rank": "A tensor of Concat has at most 4 axes.",
        "Concat.static-shapes": "A tensor of Concat must have fixed sizes.",
        "Conv.ranks": "The ranks of Conv's data are: 4.",
        "Conv.symmetric-pads": "Conv must pad both ends alike.",
        "Conv.explicit": "Conv needs its defaults written out, and no negative axis.",
        "Conv.W": "Conv's `W` must be constant.",
        "Conv.B": "Conv's `B` must be constant or absent.",
        "Conv.auto_pad": "Conv's `auto_pad` must be among: NOTSET.",
        "Conv.group": "Conv's `group` must be among: 1, depthwise.",
        "Conv.kernel_shape": "Conv's `kernel_shape` must be among: from 1 up to 3, 5.",
        "MaxPool.ceil_mode": "MaxPool's `ceil_mode` must be among: 0.",
        "MaxPool.max-outputs": "MaxPool has at most 1 outputs.",
        "Softmax.axes": "Softmax works along the axes: 1, -1.",
        "Transpose.perm": "Transpose's `perm` must be among: [0, 2, 3, 1], [0, 3, 1, 2].",
    }


def test_a_target_in_python():
    @limit(Effect.WRONG, "LeakyRelu")
    def steep(node):
        """A slope above 1 is cut off."""
        return node["alpha"] > 1

    target = Target("mine", operators=["LeakyRelu", "Relu", "Mul", "Add", "Sub", "Neg"], limits=[steep], max_opset=13)
    assert check(one("LeakyRelu(x)"), target)
    (blocker,) = check(model := one("LeakyRelu<alpha=2.0>(x)"), target).blockers
    assert (blocker.reason, blocker.effect, blocker.mendable) == ("A slope above 1 is cut off.", "silently wrong", True)
    assert_equivalent(model, result := rewrite(model, target))
    assert check(result, target)


def test_extending_in_python_leaves_the_base_alone():
    @limit(Effect.REFUSED, scope=Scope.INPUT)
    def wide(value):
        return value.shape[-1] > 6

    base = find_target("opencv-4.5")
    target = base.extended("mine", allow=["Erf"], refuse=["Relu"], limits=[wide])
    assert check(ERF, target) and "Relu" not in operators(rewrite(RELU, target))
    assert exceeded(one("Tanh(x)", "float[1,7] x"), target) == {"wide"}
    assert check(RELU, base) and not check(ERF, base)


def test_one_name_in_python_is_not_read_as_letters():
    assert Target("mine", operators="Conv Relu").extended("less", refuse="Relu", allow="Erf").operators == {"Conv", "Erf"}  # fmt: skip


HEAD = "from rewriter import *\n"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("x = 1", ["my.py defines no Target"]),
        ("def (", ["my.py", "SyntaxError"]),
        (HEAD + "t = Target('t', operators=['ReLU'])", ["my.py", "did you mean 'Relu'"]),
        (HEAD + "t = Target('t', refused={'ReLU'})", ["my.py", "did you mean 'Relu'"]),
        (HEAD + "t = Target('t', limits=[lambda node: True])", ["my.py", "@limit(...) missing"]),
        (HEAD + "@limit(Effect.WRONG, 'Rellu')\ndef f(node): pass", ["my.py", "did you mean 'Relu'"]),
        (HEAD + "@limit('Relu')\ndef f(node): pass", ["my.py", "Effect"]),
        (HEAD + "@limit(Effect.WRONG)\ndef f(node): return 1 / 0\nt = Target('t', limits=[f])", ["the limit f raised ZeroDivisionError", "Relu"]),
    ],
)  # fmt: skip
def test_a_mistake_in_python_is_one_line(text, words, profile, tmp_path):
    onnx.save(RELU, tmp_path / "m.onnx")
    assert_refused(run("check", tmp_path / "m.onnx", "--target", profile(text, "my.py")), *words)


def test_toml_extends_python(profile):
    profile(HEAD + "base = Target('a', operators=['Erf'])\nlast = base.extended('b', allow=['Relu'])", "my.py")
    assert find_target(profile("extends = 'my.py'\nrefuse = 'Erf'")).operators == {"Relu"}


@pytest.mark.skipif(os.name != "posix", reason="The manual's compiler is a shell script.")
def test_the_manual(tmp_path, monkeypatch):
    """A block that begins with a file's name is that file. Commands run in order, and have to succeed."""
    monkeypatch.chdir(tmp_path)
    text = "(float[1,4,8,8] x) => (y) <float[4,4,3,3] w = {?}> { c = Conv<pads=[0,0,1,1]>(x, w) h = HardSwish(c) y = Softmax<axis=1>(h) }"
    onnx.save(model := parse(text, 20, ir=9), "model.onnx")
    Path("npu-cc").write_text('#!/bin/sh\ngrep -qaE "Conv|Relu|Softmax" "$2" && ! grep -qa HardSwish "$2"\n')
    Path("npu-cc").chmod(0o755)
    manual = "".join((DOCS / name).read_text("utf-8") for name in ("own-targets.md", "probing-a-compiler.md"))
    for language, block in re.findall(r"```(\w+)\n(.*?)```", manual, re.S):
        if name := re.match(r"# (\S+\.(?:toml|py))\n", block):
            Path(name[1]).write_text(block, "utf-8")
        elif language == "python":
            exec(block, {})
        else:
            for line in block.splitlines():
                result = run(*shlex.split(line, comments=True)[1:])
                assert result.exit_code == 0, f"{line}\n{result.output}"
    for name, opset in {"fitted": 13, "board": 13, "model_18": 18, "model_21": 21}.items():
        assert_equivalent(model, result := onnx.load(f"{name}.onnx"))
        assert result.opset_import[0].version == opset and "HardSwish" not in operators(result)
    assert find_target("probed.toml").operators == {"Constant", "Conv", "Relu", "Softmax"}
    assert all(f"`{key}" in manual for key in (*KEYS, *OPERATOR_KEYS))
