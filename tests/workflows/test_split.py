import itertools
import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given, settings

from rewriter import Effect, Scope, Target, UnsupportedModelError, UsageError, check, limit, rules, split, verify
from rewriter.drawing.models import network
from rewriter.engine.cuts import CORE, HEAD, TAIL, best_cut, running_nodes
from rewriter.ir.model import Model
from rewriter.protos.runtime import Session
from rewriter.targets.cost import arithmetic

from ..commands import assert_refused, run
from ..models import fixture, operators, parse, shape_of
from ..strategies import seeds

DETECTOR = """(float[1,3,8,8] image) => (int64[?,3] kept, float[1,64,4] boxes) <float[5,3,3,3] w = {?}, int64[3] flat = {1, 5, 64},
    int64[2] sizes = {4, 1}, int64[1] most = {9}, float[1] overlap = {0.5}> {
        [stem] c = Conv<pads = [1, 1, 1, 1]>(image, w) f = Reshape(c, flat) b, s = Split<axis = 1>(f, sizes)
        boxes = Transpose<perm = [0, 2, 1]>(b) [squash] scores = Tanh(s) [nms] kept = NonMaxSuppression(boxes, scores, most, overlap) }"""
SKIPS = """(float[2,4] x) => (y) <float[4,4] w = {?}> {
    [first] a = MatMul(x, w) b = Det(w) [middle] c = Mul(a, b) d = MatMul(c, w) e = Tanh(d) f = MatMul(e, w) g = Add(f, a) y = Add(g, x) }"""
EVERY_RULE = [rule.name for rule in rules()]


def without(*refused):
    return Target("npu").extended("npu", refuse=refused)


def names(values):
    return [value.name for value in values]


def assert_chain_equals(model, parts, feed):
    known = dict(feed)
    for part in parts:
        onnx.checker.check_model(part, full_check=True)
        outputs = Session(part).run({name: known[name] for name in names(part.graph.input) if name in known})
        known.update(zip(names(part.graph.output), outputs, strict=True))
    for name, wanted in zip(names(model.graph.output), Session(model).run(feed), strict=True):
        np.testing.assert_allclose(known[name], wanted, 1e-4, 1e-5)


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def test_the_command_that_a_refusal_offers_leaves_only_the_suppression_to_the_tail(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(model := parse(DETECTOR), "my model.onnx")
    refused = run("rewrite", "my model.onnx", "-t", "opencv-4.5", "-o", "out.onnx")
    assert refused.exit_code == 1
    result = run(*shlex.split(refused.stderr.splitlines()[-1])[1:])
    assert result.exit_code == 0 and "NonMaxSuppression 'nms'" in result.output and "scores" in result.output
    core, post = onnx.load("parts/my model_core.onnx"), onnx.load("parts/my model_post.onnx")
    assert len(list(Path("parts").iterdir())) == 3
    assert check(core, "opencv-4.5") and operators(post) == ["NonMaxSuppression"]
    assert_chain_equals(model, [core, post], {"image": normal(1, 3, 8, 8)})
    assert run("verify", "my model.onnx", "parts/my model_split.json").exit_code == 0


def test_skip_connections_and_shared_weights_cross_named_cuts():
    model = parse(SKIPS)
    result = split(model, inputs=["c"], outputs=["e"])
    assert [names(part.graph.input) for part in result.parts.values()] == [["x"], ["c"], ["x", "e", "a"]]
    assert all("w" in names(part.graph.initializer) for part in result.parts.values())
    assert result.report.parts[2].sources == {"x": "input", "e": "core", "a": "pre"}
    assert_chain_equals(model, result.parts.values(), {"x": normal(2, 4)})


def test_a_named_node_is_inside_the_core():
    result = split(parse(SKIPS), inputs=["middle"], outputs=["middle"])
    assert operators(result.core) == ["Det", "Mul"] and operators(result.pre) == ["MatMul"]


def test_the_vendors_crop_before_the_attention_block(tmp_path):
    model = onnx.load(fixture("gated_attention"))
    product = next(node for node in model.graph.node if node.op_type == "MatMul")
    assert run("split", fixture("gated_attention"), "--outputs", product.output[0], "-o", tmp_path).exit_code == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        f"gated_attention_{part}" for part in ("core.onnx", "post.onnx", "split.json")
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outputs": ["midle"]}, "did you mean 'middle'"),
        ({"inputs": ["e"], "outputs": ["c"]}, "cannot end at 'c'"),
        ({"inputs": ["y"]}, "nothing in the core"),
        ({}, "nothing says where to cut"),
    ],
)
def test_cuts_that_make_no_sense(options, message):
    with pytest.raises(UsageError, match=message):
        split(parse(SKIPS), **options)


@pytest.mark.parametrize(("before", "after", "parts"), [(8, 2, ["core", "post"]), (2, 8, ["pre", "core"])])
def test_the_heavier_side_of_a_refused_node_is_the_core(before, after, parts):
    model = parse(
        f"(float[4,{before}] x) => (y) <float[{before},4] v = {{?}}, float[4,{after}] w = {{?}}> {{ a = MatMul(x, v) b = IsNaN(a) c = Where(b, a, a) y = MatMul(c, w) }}"
    )
    assert list(split(model, without("IsNaN"), disable=EVERY_RULE).parts) == parts


def test_the_cut_is_where_least_crosses():
    model = parse(
        """(float[2,4] x) => (y) <int64[2] many = {8, 1}, int64[1] zero = {0}, int64[1] one = {1}> {
            a = Relu(x) b = Slice(a, zero, one) c = Tile(b, many) y = NonZero(c) }"""
    )
    assert names(split(model, without("NonZero")).core.graph.output) == ["b"]


def test_a_subgraph_takes_what_it_captures_across_the_cut():
    model = parse(
        """(float[2,4] x, bool go) => (float[2,4] y) <float[4,4] w = {?}> { a = MatMul(x, w) b = Relu(a)
            y = If(go) <then_branch = t () => (float[2,4] p) { p = MatMul(b, w) }, else_branch = e () => (float[2,4] q) { q = Neg(a) }> }"""
    )
    result = split(model, "opencv-4.5")
    assert sorted(names(result.post.graph.input)) == ["a", "b", "go"] and check(result.core, "opencv-4.5")
    for go in (True, False):
        assert_chain_equals(model, result.parts.values(), {"x": normal(2, 4), "go": np.array(go)})


def test_what_crosses_has_to_suit_the_target_too():
    @limit(Effect.REFUSED, scope=Scope.OUTPUT)
    def boolean_output(value):
        return value.dtype == bool

    model = parse("(float[2,4] x) => (y) <float zero = {0}> { a = Tanh(x) b = Greater(a, zero) y = NonZero(b) }")
    result = split(model, without("NonZero").extended("npu", limits=[boolean_output]))
    assert operators(result.post) == ["Greater", "NonZero"]


def test_free_sizes_stay_free_and_keep_their_names():
    model = parse(
        "(float[n,4] x) => (int64[2,?] y) { a = Relu(x) b = Concat<axis = 0>(a, a) c = Exp(b) y = NonZero(c) z = Neg(a) }"
    )
    result = split(model, without("NonZero"))
    assert shape_of(result.core.graph.input[0]) == ["n", 4] and shape_of(result.post.graph.input[0]) == [
        "free_size_1",
        4,
    ]


def test_a_model_that_can_be_fitted_is_all_core_and_one_that_cannot_at_all_is_declined():
    assert list(split(fixture("focus"), "opencv-4.5").parts) == ["core"]
    with pytest.raises(UnsupportedModelError, match="no part"):
        split(parse("(float[2,4] x) => (y) { y = NonZero(x) }"), "opencv-4.5")


def test_a_part_that_an_earlier_split_left_is_removed(tmp_path):
    split(parse(SKIPS), inputs=["c"], outputs=["e"], output=tmp_path)
    split(parse(SKIPS), outputs=["e"], output=tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "model_core.onnx",
        "model_post.onnx",
        "model_split.json",
    ]


def test_a_manifest_of_format_1_is_written_and_read(tmp_path):
    stored = Path(__file__).parents[1] / "engine/stored" / "model_split.json"
    split(parse(SKIPS), inputs=["c"], outputs=["e"], output=tmp_path)
    assert json.loads((tmp_path / stored.name).read_text()) == json.loads(stored.read_text())
    shutil.copy(stored, tmp_path)
    assert verify(parse(SKIPS), tmp_path / stored.name)
    assert not verify(parse(SKIPS.replace("Tanh", "Relu")), tmp_path / stored.name)
    onnx.save(parse(SKIPS), tmp_path / "model.onnx")
    (tmp_path / stored.name).write_text('{"format": 3}')
    assert_refused(run("verify", tmp_path / "model.onnx", tmp_path / stored.name), "newer")


@given(seeds)
def test_no_cut_is_better_than_the_one_found(random):
    graph = Model(network(random, largest=6).model).graph
    nodes = running_nodes(graph)[:7]
    unfit = {*random.sample(nodes, min(len(nodes), 1)), *running_nodes(graph)[7:]}
    found = best_cut(graph, unfit)

    def is_valid(roles):
        flows = all(roles.get(v.producer, HEAD) <= role for node, role in roles.items() for v in node.inputs)
        return flows and not any(roles[node] == CORE for node in unfit)

    def work(roles):
        return sum(arithmetic(node) for node, role in roles.items() if role == CORE)

    tail = dict.fromkeys(found, TAIL)
    every = (tail | dict(zip(nodes, roles, strict=True)) for roles in itertools.product(range(3), repeat=len(nodes)))
    assert is_valid(found) and work(found) >= max(map(work, filter(is_valid, every)))


@given(seeds)
@settings(max_examples=25)
def test_a_random_network_is_split_around_what_is_refused(random):
    case = network(random)
    stuck = random.choice(sorted(set(operators(case.model)) - {"Constant"}))
    target = without(stuck)
    try:
        result = split(case.model, target, disable=EVERY_RULE, feed=case.feeds[0])
    except UnsupportedModelError as error:
        assert "no part" in str(error)
    else:
        assert stuck not in operators(result.core) and result.report.verification
        for part in result.parts.values():
            onnx.checker.check_model(part, full_check=True)


def test_a_fused_operator_that_expands_to_one_of_a_later_opset():
    model = parse(
        "(float[2,8] x) => (int64[2,n] y) <float[8] g = {?}> { t = LayerNormalization<axis = -1>(x, g, g) r = Relu(t) y = NonZero(r) }",
        12,
    )
    parts = split(model, "opencv-4.5")
    assert parts.report.verification and operators(parts.post) == ["NonZero"]
