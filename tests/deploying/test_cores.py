import itertools
import json
import shlex

import numpy as np
import onnx
import pytest
from hypothesis import given

import rewriter
from rewriter import Target, UnsupportedModelError, UsageError, split, verify
from rewriter.drawing.models import network
from rewriter.engine.cuts import Load, _best_cut, is_core, running_nodes
from rewriter.ir.model import Model

from ..commands import run
from ..models import operators, shape_of
from ..strategies import seeds
from .models import voice, with_signed_weights
from .test_recipes import PHONEMES, speech

NO_DET = Target("npu").extended("npu", refuse=["Det"])
THREE_RUNS = with_signed_weights(
    """(float[4,4] x) => (y) <float[4,4] w = {?}> { [first] a = MatMul(x, w) b = Det(a) c = Mul(a, b) [second] d = MatMul(c, w)
    e = Det(d) f = Mul(d, e) g = MatMul(f, w) h = MatMul(g, w) [last] y = Add(h, a) }"""
)
FEED = {"x": np.random.default_rng(0).standard_normal((4, 4), np.float32)}
LATENT = "/Mul_7_output_0"


def cut(cores, **options):
    return split(THREE_RUNS, NO_DET, cores=cores, disable=[rule.name for rule in rewriter.rules()], **options)


@pytest.mark.parametrize(
    ("cores", "roles"),
    [(1, "pre core"), (3, "core1 between1 core2 between2 core3"), (99, "core1 between1 core2 between2 core3")],
)
def test_there_are_so_many_cores_at_most(cores, roles, tmp_path):
    cut(2, output=tmp_path)  # Its parts have to go.
    result, manifest = cut(cores, output=tmp_path), tmp_path / "model_split.json"
    assert list(result.parts) == roles.split() and all("Det" not in operators(core) for core in result.cores)
    assert {path.name for path in tmp_path.iterdir()} == {
        "model_split.json",
        *(f"model_{x}.onnx" for x in result.parts),
    }
    assert json.loads(manifest.read_text())["format"] == 1 + (cores > 1)
    np.testing.assert_allclose(rewriter.run(manifest, FEED)["y"], rewriter.run(THREE_RUNS, FEED)["y"], 1e-5)
    np.testing.assert_array_equal(rewriter.run(result, FEED)["y"], rewriter.run(manifest, FEED)["y"])
    assert verify(THREE_RUNS, manifest) and "last" in result.report.nodes[roles.split()[-1]]


@given(seeds)
def test_no_two_cores_are_better_than_those_found(random):
    graph = Model(network(random, largest=6).model).graph
    nodes, load = running_nodes(graph)[:5], Load.of(graph)
    unfit = set(random.sample(nodes, min(len(nodes), 2)))

    def is_valid(stages):
        flows = all(stages.get(x.producer, 0) <= stage for node, stage in stages.items() for x in node.inputs)
        return flows and not any(is_core(stages[node]) for node in unfit)

    def work(stages):
        return sum(load.work[node.origin] for node in nodes if is_core(stages[node]))

    every = (dict(zip(nodes, stages, strict=True)) for stages in itertools.product(range(5), repeat=len(nodes)))
    assert is_valid(found := _best_cut(nodes, unfit, 2, load)) and work(found) == max(
        map(work, filter(is_valid, every))
    )


def test_cores_run_by_the_runner_and_a_fault_in_one_is_located(tmp_path):
    cut(3, output=tmp_path)
    (runner := tmp_path / "off.py").write_text(
        "import onnx, onnxruntime\ndef load(path):\n    model = onnx.load(path)\n    for node in model.graph.node:\n"
        "        assert node.op_type != 'Det'\n        node.op_type = node.op_type.replace('Add', 'Sub')\n"
        "    return onnxruntime.InferenceSession(model.SerializeToString()).run\n"
    )
    assert verify(THREE_RUNS, tmp_path / "model_split.json", on="onnxruntime")
    report = verify(THREE_RUNS, tmp_path / "model_split.json", on=runner)
    assert not report and report.fault.node == "last"


def test_parts_are_weighed_by_the_sizes_of_a_real_run():
    share = split(voice(), inputs=[LATENT], feed=speech(PHONEMES), verify=False).report.share_in_core
    # The multiply-adds for each frame.
    vocoder, attention = 8 * 192 * 3 + 8 * 8 * 4 + 2 * 8 * 8 * 3 + 2 * 8 * 4 * 4 + 4 * 4 * 7, len(PHONEMES) * 192
    assert share == pytest.approx(vocoder / (vocoder + attention), abs=0.03)


def test_split_names_the_tensor_whose_size_keeps_the_vocoder_out(tmp_path):
    (target := tmp_path / "npu.toml").write_text('static-shapes = true\nrefuse = ["RandomNormalLike"]')
    (notice,) = (x for x in split(voice(), target, feed=speech(PHONEMES)).report.notices if "fits once" in x)
    onnx.save(voice(), path := tmp_path / "voice.onnx")
    option = shlex.split(notice.removesuffix("."))[-2:]
    assert run("split", path, "-t", target, *option, "-o", tmp_path).exit_code == 0
    assert "ConvTranspose" in operators(onnx.load(tmp_path / "voice_core.onnx"))
    assert verify(path, tmp_path / "voice_split.json", inputs=speech(PHONEMES))
    with pytest.raises(UnsupportedModelError, match=f"takes '{LATENT}' in the shape"):
        rewriter.run(tmp_path / "voice_split.json", speech(PHONEMES[:9]))
    with pytest.raises(UsageError, match="Pass --inputs that give that size"):
        verify(path, tmp_path / "voice_split.json")


def test_a_dimension_at_a_cut_goes_by_its_name_there_or_in_the_model():
    name = shape_of(split(voice(), inputs=[LATENT], dims={"batch_size": 1}, verify=False).core.graph.input[0])[2]
    result = split(voice(), "opencv-4.5", inputs=[LATENT], dims={"batch_size": 1, name: 20})
    assert shape_of(result.core.graph.input[0]) == [1, 192, 20] and result.report.verification
    (model := voice()).graph.value_info.append(
        onnx.helper.make_tensor_value_info(LATENT, 1, ["batch_size", 192, "frames"])
    )
    core = split(model, "opencv-4.5", dims={"frames": 20}).core
    assert {x.name: shape_of(x) for x in core.graph.input} == {LATENT: [1, 192, 20]}
    with pytest.raises(UsageError, match="did you mean 'frames'"):
        split(model, "opencv-4.5", dims={"frame": 20})


def test_a_core_that_is_not_worth_having_is_warned_of_and_not_advised(tmp_path):
    model = with_signed_weights("(float[1,4,32,32] x, float[8,4,5,5] k) => (y) { a = Conv(x, k) y = Relu(a) }")
    target = tmp_path / "npu.toml"
    target.write_text('operators = ["Relu"]')
    with pytest.raises(UnsupportedModelError, match="Too little of its work") as refusal:
        rewriter.rewrite(model, target)
    assert "rewriter split" not in str(refusal.value)
    assert "hardly worth having" in " ".join(split(model, target).report.notices)


def test_a_refusal_offers_several_cores_where_each_is_worth_it(tmp_path):
    with pytest.raises(UnsupportedModelError, match=r"rewriter split .* --cores 3 -o parts"):
        rewriter.rewrite(THREE_RUNS, "opencv-4.5")


@pytest.mark.parametrize("cores", [0, 1.5, "2"])
def test_a_count_of_cores_that_is_none(cores):
    with pytest.raises(UsageError, match="--cores"):
        cut(cores)


def test_the_work_inside_a_branch_counts_against_a_core():
    branch = "() => (float[64,64] p) { p = MatMul(a, a) }"
    body = f"a = Relu(x) y = If(go) <then_branch = t {branch}, else_branch = e {branch}>"
    with pytest.raises(UnsupportedModelError, match="Too little of its work"):
        rewriter.rewrite(
            with_signed_weights(f"(float[64,64] x, bool go) => (float[64,64] y) {{ {body} }}"), "opencv-4.5"
        )
