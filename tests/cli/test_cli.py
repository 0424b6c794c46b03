import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress

import onnx
import pytest

from ..commands import assert_refused, run
from ..models import fixture, operators, parse, shape_of

TARGET = ("--target", "opencv-4.5")


@pytest.fixture
def saved(tmp_path):
    def save(graph, name="model.onnx"):
        onnx.save(parse(graph), tmp_path / name)
        return tmp_path / name

    return save


def test_rewrite_says_what_it_changed_and_how_closely_it_agrees(tmp_path):
    result = run("rewrite", fixture("upscaler"), *TARGET, "-o", tmp_path / "out.onnx")
    assert result.exit_code == 0
    assert "depth_to_space" in result.output and "largest error is 0" in result.output
    assert run("check", tmp_path / "out.onnx", "--target", "OpenCV-4.5").exit_code == 0
    assert run("verify", fixture("upscaler"), tmp_path / "out.onnx").exit_code == 0


def test_a_file_that_fits_is_copied_or_left_alone(saved, tmp_path):
    path = saved("(float[2,3] x) => (y) { y = Relu(x) }")
    path.write_bytes(path.read_bytes() + b"\x28\x07")  # A field out of its usual order.
    before = path.stat()
    assert run("rewrite", path, *TARGET, "--in-place").exit_code == 0
    assert (path.stat().st_ino, path.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)
    run("rewrite", path, *TARGET, "-o", tmp_path / "copy.onnx")
    assert (tmp_path / "copy.onnx").read_bytes() == path.read_bytes()


def test_a_failed_verification_names_the_rule_and_writes_nothing(saved, tmp_path):
    path = saved("(float[2,3] x) => (y) { y = Tanh(x) }")
    before = path.read_bytes()
    (tmp_path / "mine.py").write_text(
        "from rewriter import op, rule\n@rule('Tanh(x)')\ndef sloppy(x):\n    return op.Sigmoid(x)\n"
    )
    result = run("rewrite", path, "--rules", tmp_path / "mine.py", "--in-place")
    assert result.exit_code == 1 and "sloppy is at fault" in result.stderr
    assert path.read_bytes() == before and {p.name for p in tmp_path.iterdir()} == {"model.onnx", "mine.py"}


@pytest.mark.parametrize("text", ["in:0:2,3", "in:0=2,3", "in:0: 2, 3", "in:0:2x3", "in:0:[2,3]", "2,3"])
def test_shapes_as_people_type_them(saved, text):
    path = saved('(float[n,m] "in:0") => (y) { y = Relu("in:0") }')
    assert run("rewrite", path, "--input-shape", text, "--in-place").exit_code == 0
    assert shape_of(onnx.load(path).graph.input[0]) == [2, 3]


def test_a_profile_in_toml(tmp_path):
    text = 'opset = 11\r\noperators = ["Conv", "Relu", "Reshape", "Transpose"]\r\n'
    (tmp_path / "npu.toml").write_text(text, "utf-8-sig")
    assert (
        run("rewrite", fixture("upscaler"), "--target", tmp_path / "npu.toml", "-o", tmp_path / "out.onnx").exit_code
        == 0
    )
    assert set(operators(onnx.load(tmp_path / "out.onnx"))) == {"Conv", "Relu", "Reshape", "Transpose"}
    (tmp_path / "npu.toml").write_text(text.replace("Relu", "ReLU"))
    assert "did you mean 'Relu'" in run("check", fixture("upscaler"), "--target", tmp_path / "npu.toml").stderr


def test_check_answers_for_every_file(tmp_path):
    result = run("check", tmp_path / "absent.onnx", fixture("yolov3"), *TARGET)
    assert result.exit_code == 2
    assert "absent.onnx" in result.stderr and "silently wrong" in result.stdout
    assert run("check", fixture("yolov3"), *TARGET).exit_code == 1


@pytest.mark.parametrize(
    "arguments",
    [
        ("inspect", __file__),
        ("inspect", "."),
        ("check", fixture("focus"), "--target", "opencv4"),
        ("rewrite", fixture("focus"), *TARGET),
        ("rewrite", fixture("focus"), *TARGET, "-o", "absent/out.onnx"),
        ("rewrite", fixture("focus"), *TARGET, "-o", "out.onnx", "--input-shape", "images:1,3,H,W"),
        ("rewrite", fixture("focus"), "-o", "out.onnx", "--rules", "absent.py"),
        ("rewrite", fixture("focus"), "-o", "out.onnx", "--opset", "99"),
        ("verify", fixture("focus"), fixture("yolov3")),
        ("verify", fixture("focus"), "--on", "opencv", "--python", "absent"),
    ],
)
def test_a_mistake_is_status_2_with_a_message(arguments, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = run(*arguments)
    assert result.exit_code == 2 and "rror: " in result.stderr
    assert not list(tmp_path.iterdir())


def test_every_report_is_also_json(tmp_path):
    model = shutil.copy(fixture("yolov3"), tmp_path)
    reports = {
        command: json.loads(run(command, *arguments, "--json").stdout)
        for command, arguments in {
            "check": (model, *TARGET),
            "rewrite": (model, *TARGET, "-o", tmp_path / "out.onnx"),
            "verify": (model, tmp_path / "out.onnx"),
            "inspect": (model,),
            "targets": (),
            "rules": (),
        }.items()
    }
    assert reports["check"][model]["blockers"][0]["effect"] == "silently wrong"
    assert reports["rewrite"]["verification"]["agrees"] and reports["verify"]["agrees"]
    assert reports["inspect"]["inputs"] == [{"name": "image", "type": "float32", "shape": [1, 3, 16, 16]}]
    assert {t["name"]: t["evidence"] for t in reports["targets"]}["opencv-4.5"] == "ran"
    assert {rule["exactness"] for rule in reports["rules"]} == {"exact", "rounding", "approximate"}


def test_the_listings_print():
    assert "opencv-4.5" in run("targets").output
    assert "SAME_LOWER" in run("targets", "opencv-4.5").output
    assert "slice_in_unit_steps" in run("rules").output


def test_names_stay_text(saved):
    path = saved('(float[2] "[red]\x1b[2J") => (y) { y = Relu("[red]\x1b[2J") }')
    assert r"[red]\x1b[2J" in run("inspect", path).output


def test_slow_libraries_are_imported_only_when_needed():
    code = "import sys, rewriter.cli; print(sorted({'onnxruntime', 'rich', 'hypothesis'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"


def test_the_driveworks_story(tmp_path):
    blobs = json.loads(run("inspect", fixture("yolov3"), "--json").output)
    (image,), (first, *_) = ([tensor["name"] for tensor in blobs[role]] for role in ("inputs", "outputs"))
    fitted, metadata = tmp_path / "fitted.onnx", tmp_path / "fitted.bin.json"
    renames = ("--rename", f"{first}=coverage", "--rename", f"{image} = data")
    options = ("--driveworks-json", metadata, "--mean", "104, 117, 123", "--scale", "1/255")
    assert run("rewrite", fixture("yolov3"), "-t", "driveworks-3.5", *renames, "-o", fitted, *options).exit_code == 0
    graph = onnx.load(fitted).graph
    assert (graph.input[0].name, graph.output[0].name) == ("data", "coverage")
    assert json.loads(metadata.read_text()) == {
        "dataConditionerParams": {
            "meanValue": [104, 117, 123],
            "splitPlanes": True,
            "pixelScaleCoefficient": 1 / 255,
            "ignoreAspectRatio": False,
            "doPerPlaneMeanNormalization": False,
        },
        "tonemapType": "none",
    }
    assert "Matched by position" in (verified := run("verify", fixture("yolov3"), fitted)).output
    assert verified.exit_code == 0


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (("--rename", "featurs=a"), "did you mean 'features'"),
        (("--rename", "features=images"), "both be named 'images'"),
        (("--rename", "features"), "OLD=NEW"),
        (("--opset", "11", "--mean", "1"), "--driveworks-json"),
        (("--opset", "11", "--driveworks-json", "m.json", "--mean", "1,2"), "one number or three"),
        (("--opset", "11", "--driveworks-json", "out.onnx"), "overwrite"),
    ],
)
def test_a_wrong_name_or_number_writes_nothing(options, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert_refused(run("rewrite", fixture("focus"), "-o", "out.onnx", *options), words)
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_on_a_terminal_rewrite_shows_its_steps_and_the_sizes_before_and_after(tmp_path):
    import pty

    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "rewriter", "rewrite", fixture("focus"), *TARGET, "-o", tmp_path / "out.onnx"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=theirs, text=True, env={**os.environ, "TERM": "xterm", "COLUMNS": "500"}
    ) as process:
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # Linux ends a terminal's output with an error.
            while chunk := os.read(ours, 4096):
                shown += chunk
        report = process.stdout.read()
    os.close(ours)
    assert b"verifying" in shown
    assert re.search(r"nodes +12 +3\nweight bytes +[\d,]+ +[\d,]+\narithmetic +[\d,]+ +[\d,]+", report), report
