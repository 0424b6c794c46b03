"""The targets that have a profile, on their real toolchains."""

import os
import re
import shlex
import subprocess
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache
from pathlib import Path
from random import Random

import numpy as np
import onnx
import pytest

import rewriter
from rewriter import Effect
from rewriter.drawing.blocks import block_network
from rewriter.ir.model import FixedInputs
from rewriter.running.feeds import feed_for
from rewriter.running.reference import Reference
from rewriter.workflows.learning.bench import Bench
from rewriter.workflows.learning.survey import survey
from rewriter.workflows.learning.witnesses import read_witness

from ...commands import run
from ...generated_docs import DOCS
from ...models import fixture, parse
from ..opencv.releases import POISONED_HEAP
from ..witnesses import FINDINGS
from . import toolchains

NETWORKS = {
    "mnn": (60, 0.95),
    "ncnn": (30, 0.7),
    "bm1684x": (12, 0.9),
    "k230": (6, 0.8),
}  # With the least share fitted.
QUICK_TO_START = ("mnn", "ncnn")
WITNESSES = {f"{name}-{finding.name}": (name, finding) for name in NETWORKS for finding in FINDINGS[name]}


@pytest.fixture(scope="module")
def benches():
    with ExitStack() as stack:

        @cache
        def started(name):
            survey(bench := stack.enter_context(Bench(name, getattr(toolchains, name)(), timeout=300)))
            assert bench.precision.name is rewriter.find_target(name).precision
            return bench

        yield started


@contextmanager
def in_a_fresh_process(bench):
    """Some witnesses read memory that they never wrote, and some spoil the heap for whichever model comes next."""
    usual = bench.variables
    bench.restart(POISONED_HEAP)
    try:
        yield
    finally:
        bench.restart(usual)


def fit(model, name):
    return rewriter.rewrite(model, name, verify=False, on_report=lambda _: None)


@pytest.mark.parametrize(("name", "finding"), WITNESSES.values(), ids=WITNESSES)
def test_a_limit_is_real(name, finding, benches):
    (model, feeds), bench = read_witness(finding), benches(name)
    with in_a_fresh_process(bench) if name in QUICK_TO_START else nullcontext():
        verdict = bench.verdict_on(model, feeds[: 1 if name == "k230" else None])  # It compiles anew for each.
    assert verdict.effect is Effect.CPU if finding.effect is Effect.CPU else not verdict.is_right


def test_ncnn_needs_floor_as_the_idle_rounding_of_a_resize(benches):
    body = 'y = Resize<mode = "linear", nearest_mode = "round_prefer_floor">(x, , s)'
    model = parse(f"(float[1,2,3,4] x) => (float[1,2,6,8] y) <float[4] s = {{1, 1, 2, 2}}> {{ {body} }}", 17)
    python = toolchains.ncnn()
    assert not rewriter.verify(model, on="ncnn", python=python)
    assert rewriter.verify(model, fit(model, "ncnn"), on="ncnn", python=python)


def test_ncnn_says_that_fed_indices_must_not_be_negative():
    model = parse("(int64[1,3] ids) => (y) <float[28,6] table = {?}> { y = Gather(table, ids) }", 17)
    assert "'ids' must not be negative" in rewriter.check(model, "ncnn").notices[-1]
    agree = [
        rewriter.verify(model, inputs={"ids": [[23, at, 8]]}, on="ncnn", python=toolchains.ncnn()) for at in (3, -3)
    ]
    assert list(map(bool, agree)) == [True, False]


@pytest.mark.parametrize("body", ["y = Div(x, f)", "r = Sqrt(f) y = Div(x, r)"])
def test_mnn_divides_by_a_free_batch_as_if_it_were_1(body):
    model = parse(
        f"(float[n,3] x) => (y) <int64 at = {{0}}> {{ s = Shape(x) g = Gather(s, at) f = Cast<to = 1>(g) {body} }}",
        17,
    )
    options = {"inputs": {"x": np.ones((2, 3))}, "on": "mnn", "python": toolchains.mnn()}
    assert not rewriter.verify(model, **options) and rewriter.verify(model, fit(model, "mnn"), **options)


def test_the_bm1684x_merges_a_transpose_into_one_head_wrongly(benches):
    body = "a = Add(x, b) q = Reshape(a, s) t = Transpose<perm = [0, 2, 3, 1]>(k) y = MatMul(q, t)"
    constants = "float[3] b = {?}, int64[4] s = {1, 1, 60, 3}"
    model = parse(f"(float[1,60,3] x, float[1,60,1,3] k) => (y) <{constants}> {{ {body} }}", 17)
    feeds = [Reference(model, FixedInputs()).runs[0].feed]
    assert not benches("bm1684x").verdict_on(model, feeds).is_right
    assert benches("bm1684x").verdict_on(fit(model, "bm1684x"), feeds).is_right


def test_the_bm1684x_drops_a_constant_output(benches):
    model = parse("(float[1,4] x) => (y, z) <float[1,2] c = {?}> { y = Sigmoid(x) z = Max(c, c) }", 17)
    assert not benches("bm1684x").verdict_on(model, [{"x": np.ones((1, 4), np.float32)}]).is_right
    assert not rewriter.check(model, "bm1684x")


@pytest.mark.parametrize(("name", "most"), [("upscaler", 0.1), ("focus", 0.3), ("yolov3", 1), ("gated_attention", 1)])
def test_cycles_on_the_bm1684x(name, most, benches):
    model = rewriter.rewrite(fixture(name), input_shapes={}, verify=False)
    for value in model.graph.input:
        value.type.tensor_type.shape.dim[0].dim_value = 1
    feeds = [Reference(model, FixedInputs()).runs[0].feed]
    before, after = (benches("bm1684x").notes_on(each, feeds)["cycles"] for each in (model, fit(model, "bm1684x")))
    assert 0 < after <= most * before


def test_the_k230_leaves_only_an_inner_concat_to_the_cpu(benches):
    for last, effect in (
        ("y = Concat<axis = 1>(c, r)", None),
        ("j = Concat<axis = 2>(c, r) y = Conv(j, w)", Effect.CPU),
    ):
        model = parse(
            f"(float[1,8,6,6] x) => (y) <float[8,8,1,1] w = {{?}}> {{ c = Conv(x, w) r = Relu(x) {last} }}", 17
        )
        feeds = [Reference(model, FixedInputs()).runs[0].feed]
        assert benches("k230").verdict_on(model, feeds).effect is effect
        assert bool(rewriter.check(model, "k230").on_cpu) == bool(effect)
        assert benches("k230").verdict_on(fit(model, "k230"), feeds).effect is None


@pytest.mark.parametrize("name", NETWORKS)
def test_networks_like_real_ones(name, benches, request):
    count, least = NETWORKS[name]
    count, fitted, bench = request.config.getoption("--networks") or count, 0, benches(name)
    for number in range(count):
        case = block_network(Random(f"{name} {request.config.getoption('--network-seed')} {number}"))
        try:
            result = fit(case.model, name)
        except rewriter.UnsupportedModelError:
            continue
        verdict = bench.verdict_on(result, [feed_for(result, case.feeds[0])])
        assert verdict is None or verdict.is_right, (number, verdict)
        fitted += 1
    assert fitted >= least * count


def test_a_focus_stem_and_a_pixel_shuffle_move_onto_the_k230(benches):
    slices = " ".join(f"q{place} = Slice(x, at{place}, end, axes, two)" for place in range(4))
    corners = ", ".join(f"int64[2] at{place} = {{{place % 2}, {place // 2}}}" for place in range(4))
    model = parse(
        f"""(float[1,3,8,8] x) => (y) <{corners}, int64[2] end = {{8, 8}}, int64[2] axes = {{2, 3}}, int64[2] two = {{2, 2}}, float[8,12,1,1] w = {{?}}>
        {{ {slices} j = Concat<axis = 1>(q0, q1, q2, q3) c = Conv(j, w) y = DepthToSpace<blocksize = 2>(c) }}""",
        13,
    )
    assert {blocker.op for blocker in rewriter.check(model, "k230").on_cpu} == {"Slice", "Concat", "DepthToSpace"}
    assert not rewriter.check(result := fit(model, "k230"), "k230").on_cpu
    feed = {"x": np.random.default_rng(0).standard_normal((1, 3, 8, 8), np.float32)}
    assert benches("k230").verdict_on(result, [feed]).effect is None


@pytest.mark.parametrize(
    ("name", "device_file"),
    [("mnn", "model.mnn"), ("ncnn", "fitted.ncnn.bin"), ("bm1684x", "model.bmodel"), ("k230", "model.kmodel")],
)
def test_the_recipe_in_the_manual(name, device_file, tmp_path, monkeypatch):
    (tmp_path / "sdk").symlink_to(getattr(toolchains, name)().parents[1])
    monkeypatch.chdir(tmp_path)
    onnx.save(
        parse(
            "(float[1,3,8,8] images) => (y) <float[8,3,3,3] w = {?}> { c = Conv<pads = [1, 1, 1, 1]>(images, w) g = Mish(c) y = DepthToSpace<blocksize = 2>(g) }",
            18,
        ),
        "model.onnx",
    )
    sections = re.split(r"^## ", (DOCS / "phones-and-npus.md").read_text("utf-8"), flags=re.M)
    (section,) = (text for text in sections if f"--target {name} " in text)
    for language, block in re.findall(r"```(\w*)\n(.*?)```", section, re.S):
        if language == "python":
            Path("compile.py").write_text(block)
        for line in block.splitlines() if language == "sh" else ():
            if line.startswith("rewriter "):
                assert (result := run(*shlex.split(line)[1:])).exit_code == 0, result.output
            else:
                path = os.pathsep.join([str(tmp_path / "sdk" / "bin"), os.environ["PATH"]])
                subprocess.run(line, shell=True, check=True, timeout=600, env={**os.environ, "PATH": path})
    assert Path(device_file).stat().st_size
