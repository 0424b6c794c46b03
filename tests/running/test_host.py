"""The runner's protocol, and the one host behind every run."""

import os
import signal
import sys

import numpy as np
import pytest

from rewriter import UsageError, verify
from rewriter.protos.runtime import RuntimeRefusal
from rewriter.running import runtime, worker
from rewriter.running.backend import Backend
from rewriter.running.host import BackendFailure, Host

from ..models import parse

RELU = parse("(float[2,3] x) => (y) { y = Relu(x) }")
FEED = {"x": np.float32([[-1, 2, 3], [4, -5, 6]])}


@pytest.fixture
def runner(tmp_path):
    def write(body, load="pass"):
        text = f"import sys\ndef load(path):\n    {load}\n    def infer(names, feed):\n        {body}\n"
        (tmp_path / "npu.py").write_text(text + "    infer.on_cpu, infer.cycles = ['Erf'], 12\n    return infer\n")
        return tmp_path / "npu.py"

    return write


def test_any_file_with_a_load_function_is_a_runner(runner):
    file = runner("print('chatter'); return [feed['x'].clip(0)]", load="sys.stdin.read()")
    assert verify(RELU, on=str(file)).backend == "npu"
    with Backend(file, sys.executable) as backend:
        assert backend.run(RELU, [FEED])[0][0].sum() == 15
        assert (backend.notes["on_cpu"], backend.notes["cycles"]) == (["Erf"], 12)


@pytest.mark.parametrize(
    ("body", "load", "complaint"),
    [
        ("return [feed['x']]", "pass", "off by"),
        ("return []", "pass", "does not give"),
        ("pass", "raise ValueError('no Relu here')", "no Relu here"),
        ("pass", "sys.exit(7)", "status 7"),
    ],
)
def test_what_goes_wrong_is_a_result(runner, body, load, complaint):
    report = verify(RELU, on=str(runner(body, load)))
    assert not report and report.fault.op == "Relu" and complaint in report.fault.problem


def test_a_file_that_is_no_runner_is_a_usage_error(tmp_path):
    (tmp_path / "empty.py").touch()
    for name, message in (("empty.py", "no function `load`"), ("absent.py", "no runner"), ("nothing", "can run on")):
        with pytest.raises(UsageError, match=message):
            verify(RELU, on=str(tmp_path / name))


@pytest.mark.skipif(os.name != "posix", reason="It sends a signal.")
def test_a_crash_of_the_reference_is_a_refusal_and_the_next_run_works():
    with runtime._hosts.borrowed() as host:
        pass
    with runtime.on_runtime(RELU) as compute:
        os.kill(host._process.pid, signal.SIGSEGV)
        with pytest.raises(RuntimeRefusal, match="ended abruptly"):
            compute(FEED)
        assert compute(FEED)[0].sum() == 15


def test_values_of_every_kind_pass_between_the_processes(tmp_path):
    values = [np.float16([1, 2]), np.array(3), [np.eye(2), None], {4: 0.5}, np.array([["a\\0", "é"]], object)]
    worker.write_values(path := str(tmp_path / "values"), values)
    np.testing.assert_equal(worker.read_values(path), values)


@pytest.mark.skipif(sys.platform == "win32", reason="A program cannot take the place of another there.")
def test_a_runner_may_start_its_python_anew(tmp_path):
    (runner := tmp_path / "restarting.py").write_text(
        "import os, sys\n"
        "if 'SDK_ROOT' not in os.environ:\n"
        "    os.execve(sys.executable, [sys.executable, *sys.argv], {**os.environ, 'SDK_ROOT': 'here'})\n"
        "VERSION = os.environ['SDK_ROOT']\n"
        "def load(path):\n"
        "    return lambda names, feed: [feed['x'] + 1]\n"
    )
    with Host(runner) as host, host.loaded(tmp_path / "model.onnx") as infer:
        assert host.version == "here" and infer(["y"], {"x": np.ones(1)})[0] == 2


@pytest.mark.skipif(sys.platform != "linux", reason="Elsewhere each model gets a new Python.")
def test_a_runner_may_keep_its_process_for_several_models(tmp_path):
    (runner := tmp_path / "warm.py").write_text(
        "import os\nMODELS_PER_PROCESS = 3\n"
        "def load(path):\n"
        "    return lambda names, feed: os.abort() if names else [os.getpid()]\n"
    )

    def process(*names):
        with host.loaded(tmp_path / "model.onnx") as infer:
            return infer(names, {})[0]

    with Host(runner) as host:
        first, second, third, fourth = (process() for _ in range(4))
        with pytest.raises(BackendFailure, match="ended abruptly"):
            process("crash")
        assert first == second == third != fourth != process()
