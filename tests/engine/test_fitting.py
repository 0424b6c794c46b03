"""The promises of `rewrite` and `check`."""

import sys

import numpy as np
import onnx
import pytest
from onnx import helper

import rewriter
from rewriter import InvalidModelError, UnsupportedModelError, UsageError, check, rewrite
from rewriter.engine.job import Job
from rewriter.engine.legalizer import Legalizer
from rewriter.ir.dims import Dim
from rewriter.ir.model import Model
from rewriter.language.rule_set import RuleSet
from rewriter.protos.runtime import Session
from rewriter.support.errors import Declined
from rewriter.targets.target import Effect, Evidence, Scope, Target, limit

from ..models import FIXTURES, assert_equivalent, operators, parse, shape_of

OPENCV = "opencv-4.5"


def only(*names, limits=(), opset=None):
    return Target("test", "", Evidence.DOCUMENTED, frozenset(names), tuple(limits), max_opset=opset)


def test_a_model_that_fits_comes_back_byte_for_byte():
    model = parse(
        "(float[n,2,4,4] x, float[2,2,1,1] w = {?}) => (y) { t = Conv<kernel_shape = [1, 1]>(x, w) y = Identity(t) }",
        17,
    )
    result = rewrite(model, OPENCV)
    assert result is not model
    assert result.SerializeToString() == model.SerializeToString()
    assert check(model, OPENCV).fits


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: path.stem)
def test_a_second_run_changes_nothing(path):
    report = check(path, OPENCV)
    assert not report.fits and report.mendable and all(blocker.mendable for blocker in report.blockers)
    once = rewrite(path, OPENCV)
    assert rewrite(once, OPENCV).SerializeToString() == once.SerializeToString()
    assert rewrite(path, OPENCV).SerializeToString() == once.SerializeToString()


def test_every_blocker_is_reported_and_nothing_else():
    model = parse("(float[3,3] x) => (y, z, w) { y = Det(x) z = IsNaN(x) w = Abs(x) }")
    with pytest.raises(UnsupportedModelError) as raised:
        rewrite(model, OPENCV)
    assert [(blocker.op, blocker.output) for blocker in raised.value.blockers] == [
        ("Det", "y"),
        ("IsNaN", "z"),
    ]
    assert {b.op: b.mendable for b in check(model, OPENCV).blockers} == {
        "Det": False,
        "IsNaN": False,
        "Abs": True,
    }


def test_check_says_what_would_be_silently_wrong():
    (blocker,) = check(parse("(float[2,3] x) => (y) <float c = {1}> { y = Sub(c, x) }"), OPENCV).blockers
    assert (blocker.limit, blocker.effect, blocker.evidence) == ("constant_first", "silently wrong", "ran")


def test_a_free_batch_stays_where_it_can_and_becomes_one_where_it_cannot(caplog):
    assert shape_of(rewrite(parse("(float[n,3] x) => (y) { y = Abs(x) }"), OPENCV).graph.input[0]) == ["n", 3]
    assert not caplog.text
    result = rewrite(parse("(float[n,3] x) => (y) { y = Exp(x) }"), OPENCV)
    assert [shape_of(value) for value in (*result.graph.input, *result.graph.output)] == [[1, 3], [1, 3]]
    assert "'x' became 1" in caplog.text


@pytest.mark.parametrize(
    "nodes",
    [
        "t = Gemm(x, square, rows)",
        "t = LayerNormalization(x, rows)",
        "t = LayerNormalization(x, row, rows)",
        "t = RMSNormalization(x, rows)",
        "t = com.microsoft.FusedMatMul<transA = 1>(x, rows)",
        "q = QuantizeLinear<axis = 0>(x, pair) t = DequantizeLinear<axis = 0>(q, pair)",
    ],
)
def test_a_batch_that_the_weights_rule_out_does_not_become_one(nodes):
    weights = "float[3,3] square = {?}, float[2,3] rows = {?}, float[3] row = {?}, float[2] pair = {0.5, 0.25}"
    model = parse(f"(float[n,3] x) => (float[a,3] y) <{weights}> {{ {nodes} y = Exp(t) }}", 23)
    with pytest.raises(UnsupportedModelError, match="--input-shape x:N,3"):
        rewrite(model, OPENCV, verify=False)
    with pytest.raises(InvalidModelError, match=r"does not take|does not run with the given input shapes"):
        rewrite(model, OPENCV, input_shapes={"x": (1, 3)})
    assert_equivalent(model, rewrite(model, OPENCV, input_shapes={"x": (2, 3)}))


def test_a_batch_of_one_that_only_a_run_rules_out_is_not_handed_out():
    branch = "b () => (float[2,3] u) { u = Exp(x) }"
    model = parse(
        f"(float[n,3] x) => (float[a,3] y) <bool on = {{1}}> {{ y = If<then_branch = {branch}, else_branch = {branch}>(on) }}"
    )
    with pytest.raises(UnsupportedModelError, match="does not run on a batch of 1"):
        rewrite(model, OPENCV)


def test_another_free_dimension_is_an_error_that_shows_the_option():
    model = parse("(float[n,width] x) => (y) { m = ReduceMax<axes = [1]>(x) y = Sub(x, m) }")
    with pytest.raises(UnsupportedModelError, match="--input-shape x:1,WIDTH"):
        rewrite(model, OPENCV)
    assert shape_of(rewrite(model, OPENCV, input_shapes={"x": (2, 5)}).graph.output[0]) == [2, 5]


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"z": (1, 3)}, "no input 'z'"),
        ({"x": (1, 4)}, "contradicts"),
        ({"x": (3,)}, "contradicts"),
        ({"x": (0, 3)}, "positive"),
    ],
)
def test_a_wrong_shape_is_refused(shapes, message):
    with pytest.raises(UsageError, match=message):
        rewrite(parse("(float[n,3] x) => (y) { y = Abs(x) }"), OPENCV, input_shapes=shapes)


def test_a_pinned_value_picks_the_branch():
    model = parse("""(float[2,3] x, int64 sr, float[2,n] unsized) => (float[2,3] y) <int64 usual = {16000}> { c = Equal(sr, usual)
        y = If(c) <then_branch = a () => (float[2,3] p) { p = Abs(x) }, else_branch = b () => (float[2,3] q) { q = Neg(x) }> }""")
    with pytest.raises(UnsupportedModelError, match=r"(?s)--input-value sr=16000.*--input-shape unsized:2,N"):
        rewrite(model, OPENCV)
    result = rewrite(model, OPENCV, input_values={"sr": 16000, "unsized": np.ones((2, 2))})
    assert (operators(result), [value.name for value in result.graph.input]) == (["LeakyRelu"], ["x"])


def test_the_cheapest_legal_lowering_wins_and_the_others_leave_no_trace():
    model = parse("(float[64,1] x) => (y) <int64[2] s = {64, 64}> { y = Expand(x, s) }")
    assert operators(rewrite(model, only("Concat", "MatMul", "Reshape"))) == ["MatMul"]
    result = rewrite(model, only("Concat", "Reshape"))
    assert set(operators(result)) == {"Concat"} and not result.graph.initializer


def test_a_circle_of_lowerings_is_named():
    names = ("relu_by_clip", "clip_by_extrema")
    model = Model(parse("(float[2] x) => (y) { y = Relu(x) }"))
    job = Job(model, only("Add"))
    Legalizer(job, job.target, RuleSet(rule for rule in rewriter.rules() if rule.name in names)).run(model.graph)
    assert job.advice == {("y", "y"): "the rules go in a circle: relu_by_clip -> clip_by_extrema"}


def test_a_limit_on_a_pair_gets_a_node_between():
    @limit(Effect.WRONG, "Tanh", scope=Scope.EDGE)
    def after_relu(value, reader):
        """Relu and Tanh are merged."""
        return value.producer and value.producer.op == "Relu"

    model, target = (
        parse("(float[2] x) => (y) { t = Relu(x) y = Tanh(t) }"),
        only("Relu", "Tanh", "Reshape", limits=[after_relu]),
    )
    assert [blocker.reason for blocker in check(model, target).blockers] == ["Relu and Tanh are merged."]
    assert operators(rewrite(model, target)) == ["Relu", "Reshape", "Tanh"]


def test_a_free_shuffle_needs_no_fixed_size_where_shapes_can_be_computed():
    for graph in (
        "(float[n,8,h,w] x) => (y) { y = DepthToSpace<blocksize = 2>(x) }",
        "(float[n,2,h,w] x) => (y) { y = SpaceToDepth<blocksize = 2>(x) }",
    ):
        model = parse(graph)
        result = rewrite(model, only("Reshape", "Transpose", "Shape", "Gather", "Concat", "Mul", "Div"))
        assert shape_of(result.graph.input[0]) == shape_of(model.graph.input[0])
        assert_equivalent(model, result)


@pytest.mark.parametrize("opset", [9, 11, 13, 18, 21])
def test_a_model_moves_between_opsets(opset):
    body = "s = Softmax<axis = 1>(x) c = Clip<min = 0.1>(s) a, b = Split<axis = 2, split = [1, 3]>(c) y = ReduceSum<axes = [1]>(b)"
    model = parse(f"(float[2,3,4] x) => (y) {{ {body} }}", 10)
    result = rewrite(model, opset=opset)
    assert result.opset_import[0].version == opset
    assert_equivalent(model, result)


def chain(length, op_type="Abs"):
    nodes = [helper.make_node(op_type, [f"t{index}"], [f"t{index + 1}"]) for index in range(length)]
    ends = [[helper.make_tensor_value_info(f"t{index}", onnx.TensorProto.FLOAT, [2, 2])] for index in (0, length)]
    return helper.make_model(
        helper.make_graph(nodes[::-1], "chain", *ends),
        ir_version=8,
        opset_imports=[helper.make_opsetid("", 13)],
    )


def test_a_deep_unsorted_graph_needs_no_deep_stack():
    length = 3 * sys.getrecursionlimit()
    result = rewrite(chain(length), OPENCV, verify=False)
    assert operators(result) == ["LeakyRelu"] * length
    onnx.checker.check_model(result)


def test_the_work_grows_in_proportion_to_the_graph():
    def calls(length):
        model, count = chain(length), [0]

        def tally(*_):
            count[0] += 1

        sys.setprofile(tally)
        try:
            rewrite(model, OPENCV, verify=False)
        finally:
            sys.setprofile(None)
        return count[0]

    calls(1)
    assert calls(800) < 8.5 * calls(100)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("t = Relu(y) y = Relu(t)", "cycle"),
        ("y = Relu(nothing)", "'nothing', which nothing produces"),
        ("t = Transpose(x) y = Add(x, t)", "does not take"),
    ],
)
def test_an_invalid_graph_is_a_typed_error(body, message):
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["" : 13]> g (float[2,3] x) => (float[2,3] y) {{ {body} }}'
    )
    with pytest.raises(InvalidModelError, match=message):
        rewrite(model, OPENCV)


def test_external_data_is_a_blocker_and_gets_embedded(tmp_path):
    model = parse("(float[2,3] x) => (y) { y = MatMul(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((3, 4), np.float32), "w"))
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [2, 4]))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    assert [blocker.limit for blocker in check(tmp_path / "m.onnx", OPENCV).blockers] == ["external_data"]
    assert len(rewrite(tmp_path / "m.onnx", OPENCV).graph.initializer[0].raw_data) == 48


def test_a_conv_transpose_may_shrink_an_axis():
    body = "t = ConvTranspose<output_shape = [6, 2]>(x, w) y = Reshape(t, s)"
    model = parse(
        f"(float[1,1,3,3] x) => (float[3,4] y) <float[1,1,4,1] w = {{?}}, int64[2] s = {{3, 4}}> {{ {body} }}"
    )
    assert_equivalent(model, rewrite(model, OPENCV))


def one_window(operator, side, length):
    attributes = f'auto_pad = "SAME_{side}", kernel_shape = [1, 1], strides = [{length}, {length}]'
    node = f"{operator}<{attributes}>({'x, w' if operator == 'Conv' else 'x'})"
    return parse(f"(float[1,1,{length},{length}] x) => (y) <float[1,1,1,1] w = {{2}}> {{ y = {node} }}")


@pytest.mark.parametrize("target", [OPENCV, "opencv-5.1", "iree", "onnxruntime-1.17"])
@pytest.mark.parametrize(("side", "stride"), [("UPPER", 4), ("LOWER", 5)])
def test_same_padding_that_runtimes_read_differently_is_declined(side, stride, target):
    with pytest.raises(UnsupportedModelError, match="SAME padding is negative"):
        rewrite(one_window("Conv", side, stride), target, verify=False)
    agreed = one_window("Conv", side, stride - 1)
    assert_equivalent(agreed, rewrite(agreed, target, rules=["explicit_padding"]))


def test_a_pool_with_negative_same_padding_is_declined():
    with pytest.raises(UnsupportedModelError, match="SAME padding is negative"):
        rewrite(one_window("AveragePool", "UPPER", 3), OPENCV, verify=False)


def test_free_dimensions_compare_by_what_they_must_be():
    h, w = Dim.named("h"), Dim.named("w")
    assert (h + 2 - 3) // 1 + 1 == h
    assert (h * 4 + 3) // 2 == h * 2 + 1
    assert (h * w * 6) // (w * 2) == h * 3
    assert h // 2 * 2 != h
    assert h != w and Dim.unknown() != Dim.unknown()


@pytest.mark.parametrize("use", [int, abs, np.ones, lambda n: n * 1.5, lambda n: 0.5 + n, lambda n: n**2])
def test_arithmetic_that_needs_the_number_of_a_free_dimension_declines(use):
    with pytest.raises(Declined, match="a dimension is free"):
        use(Dim.named("n"))


def test_the_listings_are_functions_too():
    assert OPENCV in [target.name for target in rewriter.targets()]
    assert "depth_to_space" in [rule.name for rule in rewriter.rules()]
    assert rewriter.inspect(FIXTURES[0]).operators["Slice"] == 8


def test_new_names_may_be_swapped_or_taken_in_any_scope():
    model = parse(
        """(float[2] x, bool go) => (float[2] a, float[2] b) { t = Relu(x) a = Neg(t)
            b = If(go) <then_branch = g1 () => (float[2] p) { u = Exp(x) p = Add(u, a) }, else_branch = g2 () => (float[2] q) { q = Abs(t) }> }"""
    )
    result = rewrite(model, rename={"a": "b", "b": "a", "x": "u", "go": "t"})
    onnx.checker.check_model(result, full_check=True)
    assert [value.name for value in (*result.graph.input, *result.graph.output)] == ["u", "t", "b", "a"]
    x = np.array([1, -2], np.float32)
    for go in map(np.array, (True, False)):
        np.testing.assert_array_equal(Session(result).run({"u": x, "t": go}), Session(model).run({"x": x, "go": go}))


def test_a_new_name_has_to_suit_the_target():
    with pytest.raises(UnsupportedModelError, match="with the new names"):
        rewrite(parse("(float[2,3] x) => (y) { y = Relu(x) }"), "opencv-4.5", rename={"y": "dequantized"})


def test_integers_that_a_rule_computes_as_floats_get_a_notice_or_are_declined():
    target, reports = Target("npu", operators=["Cast", "LeakyRelu", "Mul"]), []
    rewrite(parse("(int64[2,2] x) => (y) { y = Abs(x) }"), target, on_report=reports.append)
    assert "computed in float32" in reports[0].notices[0]
    with pytest.raises(UnsupportedModelError, match="past 16,777,216"):
        rewrite(parse("(int64[2,2] x) => (y) <int64 c = {1000000}> { t = Mul(x, c) y = Abs(t) }"), target)
