import subprocess
import sys

import numpy as np
import onnx

from benchmarks.learnt import Result, Row
from benchmarks.scores import COLUMNS

from .backends.opencv.releases import python_of
from .generated_docs import DOCS
from .models import parse


def test_the_table_counts_what_the_backend_gets_right(tmp_path):
    python_of("4.5.5")
    for op in ("Relu", "Hardmax", "NonZero"):  # OpenCV has the first, the second is lowered, and the third is declined.
        onnx.save(parse(f"(float[2,3] x) => (y) {{ y = {op}(x) }}", 13), tmp_path / f"{op}.onnx")
        np.savez(tmp_path / f"{op}.npz", x=np.float32([[-1, 0, 2], [3, -4, 5]]))
    options = "--networks", "2", "--step", "200", "--jobs", "1", "--zoo", tmp_path
    command = [sys.executable, "-m", "benchmarks.scores", "opencv-4.5", *options]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", cwd=DOCS.parent, check=False)
    assert done.returncode == 0, done.stderr
    head, _, row = (line.strip("| ").split(" | ") for line in done.stdout.splitlines())
    assert head[1:3] == ["2 random networks", "3 real models"] and head[3].endswith(" operator tests")
    target, networks, real, operators, false_promises = row
    assert (target, networks[-1], real, false_promises) == ("`opencv-4.5`", "2", "1 → 2", "0")
    untouched, rewritten = (int(share.rstrip("%")) for share in operators.split(" → "))
    assert untouched < rewritten
    assert "opencv-4.5, NonZero: declined" in done.stderr


def test_each_operator_weighs_the_same_and_a_failure_never_rounds_to_100():
    def row(operator, untouched, rewritten):
        return Row(f"{operator}/test.onnx", Result(untouched), False, Result(rewritten))

    rows = [row("Abs", "right", "right"), row("Conv", "wrong", "declined"), *[row("Conv", "refused", "right")] * 199]
    assert COLUMNS["operators"][1](rows) == "50% → 99%"
