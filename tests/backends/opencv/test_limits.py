"""No limit is folklore: each has a model on which the real backend fails."""

import subprocess
from contextlib import suppress
from functools import cache

import numpy as np
import onnx
import pytest

import rewriter
from rewriter.backends import opencv as profile
from rewriter.ir.model import FixedInputs
from rewriter.protos.runtime import RuntimeRefusal, Session
from rewriter.running.host import BackendFailure
from rewriter.running.reference import Reference
from rewriter.targets.registry import find_target
from rewriter.targets.target import Effect, Evidence, Scope, Target, parse_release
from rewriter.workflows.verifying import verify_on_backend

from ...models import parse
from ..witnesses import witnesses_of
from .evidence import AT_A_SECOND_SIZE, EXAMPLES, UNDEFINED
from .releases import WHEELS

LIMITS = {limit.name: limit for limit in profile.LIMITS}
SHOWN_BELOW = {"gemm_rank", "external_data", "rank_three_input", *AT_A_SECOND_SIZE}
WITNESSES = witnesses_of("opencv")


def cases(name):
    """The limit's models, each with its inputs if it needs special ones."""
    stored = [WITNESSES[name]] if name in WITNESSES else []
    return stored + [(model, None) for model in EXAMPLES.get(name, ())]


def failure(complaint):
    """A crash is no refusal: with other things in memory, the same access gives numbers."""
    return Effect.WRONG if "ended abruptly" in complaint else Effect.REFUSED


@cache
def reference(name, index):
    model, feed = cases(name)[index]
    with suppress(RuntimeRefusal):
        return Reference(model, FixedInputs(), feed)


def outcome(name, index, backend):
    """What the backend makes of an example. None if it computes it correctly."""
    model, _ = cases(name)[index]
    if reference(name, index) is None:  # With nothing to compare with, only a refusal counts.
        (declared,) = model.graph.input
        with pytest.raises(BackendFailure) as raised:
            backend.run(model, [{declared.name: np.ones([d.dim_value for d in declared.type.tensor_type.shape.dim])}])
        return failure(str(raised.value))
    if report := verify_on_backend(reference(name, index), model, backend):
        return None
    return failure(report.notices[0]) if report.outputs[0].problem == "is not computed" else Effect.WRONG


@pytest.mark.parametrize("name", [name for name in LIMITS if name not in SHOWN_BELOW])
def test_a_limit_is_real_on_every_release_that_it_names(name, opencv):
    limit = LIMITS[name]
    alone = Target(name, "Any operator, and only this limit", limit.evidence, limits=(limit,))
    for model, _ in cases(name):
        assert name in [blocker.limit for blocker in rewriter.check(model, alone).blockers]
    releases = [release for release in WHEELS if limit.holds_in(parse_release(release))]
    failures = {
        release: {outcome(name, index, opencv[release]) for index in range(len(cases(name)))} - {None}
        for release in releases
    }
    right = [release for release in releases if not failures[release]]
    allowed = len(releases) - 1 if limit.evidence is Evidence.INFERRED else len(releases) // 2 * (name in UNDEFINED)
    assert len(right) <= allowed, f"OpenCV {', '.join(right)} computes every example correctly"
    can_be_wrong = name in UNDEFINED or any(Effect.WRONG in effects for effects in failures.values())
    assert limit.effect is (Effect.WRONG if can_be_wrong else Effect.REFUSED)


@pytest.mark.parametrize(
    "name", [name for name, limit in LIMITS.items() if limit.scope is Scope.EDGE and name not in SHOWN_BELOW]
)
def test_parting_the_neighbours_cures_the_newest_release_that_a_limit_names(name, opencv):
    release = [release for release in WHEELS if LIMITS[name].holds_in(parse_release(release))][-1]
    for index, (model, _) in enumerate(cases(name)):
        result = rewriter.rewrite(model, f"opencv-{release}", verify=False)
        assert verify_on_backend(reference(name, index), result, opencv[release])


def test_no_example_is_left_over():
    assert set(EXAMPLES) | set(WITNESSES) | SHOWN_BELOW == set(LIMITS) >= UNDEFINED


def in_python(opencv, release, code, *arguments):
    return subprocess.run(
        [opencv.python(release), "-c", f"import sys, cv2, numpy as np\n{code}", *arguments],
        capture_output=True,
        text=True,
        timeout=60,
        check=False,
    )


@pytest.mark.parametrize("release", [r for r in WHEELS if LIMITS["external_data"].holds_in(parse_release(r))])
def test_external_data_is_not_read(release, opencv, tmp_path):
    model = parse("(float[2,3] x) => (float[2,4] y) { y = MatMul(x, w) }", 11)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((3, 4), np.float32), "w"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    code = "net = cv2.dnn.readNetFromONNX(sys.argv[1]); net.setInput(np.ones((2, 3), 'f')); print(net.forward().sum())"
    assert in_python(opencv, release, code, tmp_path / "m.onnx").stdout.strip() != "24.0"


@pytest.mark.parametrize("release", [r for r in WHEELS if LIMITS["rank_three_input"].holds_in(parse_release(r))])
def test_the_lines_in_the_advice_work_where_plain_feeding_does_not(release, opencv, tmp_path):
    first = "f = Cast<to = 1>(ids)" if "Cast" in find_target(f"opencv-{release}").operators else "f = Relu(ids)"
    model = parse(
        f"({'int64' if 'Cast' in first else 'float'}[2,3,4] ids) => (y) {{ {first} y = Transpose<perm = [2, 1, 0]>(f) }}",
        11,
    )
    reports = []
    onnx.save(rewriter.rewrite(model, f"opencv-{release}", on_report=reports.append), tmp_path / "fitted.onnx")
    onnx.save(
        parse("(float[2,3,4] ids) => (y) { y = Transpose<perm = [2, 1, 0]>(ids) }", 11),
        tmp_path / "plain.onnx",
    )
    (line,) = (notice.splitlines()[-1].strip() for notice in reports[0].notices if "setInput" in notice)
    code = "net = cv2.dnn.readNetFromONNX(sys.argv[1]); x = np.arange(24.0, dtype='f').reshape(2, 3, 4)\n{}\nprint(np.array_equal(net.forward('y'), x.T))"
    assert in_python(opencv, release, code.format(line), tmp_path / "fitted.onnx").stdout == "True\n"
    assert (
        in_python(opencv, release, code.format("net.setInput(x.astype('f'))"), tmp_path / "plain.onnx").stdout
        != "True\n"
    )


@pytest.mark.parametrize("release", ["4.5.5", "4.14.0", "5.1.0"])
def test_a_gemm_of_rank_three_is_rewritten(release, opencv):
    model, _ = WITNESSES["gemm_rank"]
    x, w = np.arange(24, dtype=np.float32).reshape(2, 4, 3), onnx.numpy_helper.to_array(model.graph.initializer[0])
    assert not rewriter.check(model, f"opencv-{release}")
    ((got,),) = opencv[release].run(rewriter.rewrite(model, f"opencv-{release}", verify=False), [{"x": x}])
    np.testing.assert_allclose(got, x.swapaxes(1, 2) @ w, 1e-5)


@pytest.mark.parametrize(
    ("name", "release"),
    [(name, r) for name in AT_A_SECOND_SIZE for r in WHEELS if LIMITS[name].holds_in(parse_release(r))],
)
def test_a_limit_that_shows_only_at_a_second_size(name, release, opencv):
    model, shapes = AT_A_SECOND_SIZE[name]
    feeds = [{"x": np.random.default_rng(0).standard_normal(shape, np.float32)} for shape in shapes]

    def is_right(candidate, feeds):
        with suppress(BackendFailure):
            (got,), (wanted,) = opencv[release].run(candidate, feeds)[-1], Session(model).run(feeds[-1])
            return got.shape == wanted.shape and np.allclose(got, wanted, atol=1e-4)
        return False

    assert name in [blocker.limit for blocker in rewriter.check(model, f"opencv-{release}").blockers]
    assert is_right(model, feeds[1:]) and not is_right(model, feeds)
    assert is_right(rewriter.rewrite(model, f"opencv-{release}", verify=False), feeds)
