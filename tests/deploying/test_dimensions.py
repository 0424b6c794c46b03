import onnx
import pytest

from rewriter import UnsupportedModelError, UsageError, check, rewrite

from ..commands import assert_refused, run
from ..models import parse, shape_of
from .models import gpt2, minilm

MASK_DECODER = """(float[1,2,4,4] masks, float[2] size) => (float[?,?,?,?] y) <int64[2] front = {1, 2}> {
    whole = Cast<to = 7>(size) all = Concat<axis = 0>(front, whole) y = Resize<mode = "linear">(masks, , , all) }"""


@pytest.mark.parametrize("dims", [{"seq": 2, "past": 11}, {"seq": 2, "total": 13}, {"past": 11, "total": 13}])
def test_the_third_dimension_follows_from_the_graph(dims):
    reports = []
    result = rewrite(gpt2(), dims=dims, on_report=reports.append)
    assert [shape_of(x) for x in result.graph.input[:4]] == [[1, 2], [1, 13], [1, 2], [1, 2, 11, 4]]
    assert f"follows {({'seq', 'past', 'total'} - set(dims)).pop()} =" in reports[0].notices[0]


def test_dimensions_that_are_not_given_stay_free():
    assert shape_of(rewrite(minilm(), dims={"sequence_length": 7}).graph.input[1]) == ["batch_size", 7]


def test_a_dimension_follows_through_a_pool_and_from_a_formula_in_its_name():
    model = parse(
        """(float[1,1,n] x, float[1,1,half] z, float[1,"n + 1"] m) => (y, k) { p = MaxPool<kernel_shape = [2], strides = [2]>(x) y = Add(p, z) k = Neg(m) }"""
    )
    assert [shape_of(x)[-1] for x in rewrite(model, dims={"n": 9}).graph.input] == [9, 4, 10]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dims": {"sqe": 1}}, "did you mean 'seq'"),
        ({"dims": {"seq": 0}}, "from 1 on"),
        ({"dims": {"seq": 1, "past": 3, "total": 9}}, "it is 4 and not 9"),
        ({"dims": {"seq": 2, "total": 2}}, "'past' would be 0"),
        ({"dims": {"seq": 5, "total": 3}}, "'past' would be -2"),
        ({"dims": {"seq": 1}, "input_shapes": {"input_ids": (1, 2)}}, "'seq' is 1, and the shape given"),
    ],
)
def test_dimensions_that_contradict_the_model(options, message):
    with pytest.raises(UsageError, match=message):
        rewrite(gpt2(), **options)


def test_sizes_that_block_a_model_are_named_first_and_alone(tmp_path):
    onnx.save(gpt2(), path := tmp_path / "m.onnx")
    refused = run("rewrite", path, "-t", "opencv-4.5", "-o", tmp_path / "out.onnx")
    assert refused.stderr.splitlines()[1:] == [
        "  It needs fixed sizes, and some dimensions are free. Fix them with --dim seq=N --dim past=N."
    ]
    lines = run("check", path, "-t", "opencv-4.5").output.splitlines()
    assert len(lines) == 4 and "--dim seq=N --dim past=N -o" in lines[1]
    assert_refused(run("check", path, "-t", "opencv-4.5", "--dim", "seq=N"), "--dim", "seq=128")
    assert "can make it fit" in run("check", path, "-t", "opencv-4.5", "--dim", "seq=1, past=3").output


def test_a_size_that_is_fed_is_asked_for_as_a_value():
    with pytest.raises(
        UnsupportedModelError, match=r"'size' sets the size of a tensor. Fix them with --input-value size=N,N.$"
    ):
        rewrite(model := parse(MASK_DECODER), "opencv-4.5")
    assert check(rewrite(model, "opencv-4.5", input_values={"size": [9, 7]}), "opencv-4.5")


def test_sizes_are_not_blamed_alone_for_what_they_would_not_mend():
    with pytest.raises(UnsupportedModelError, match=r"(?s)NonZero.*--dim n=N"):
        rewrite(parse("(float[2,n] x) => (int64[2,?] y) { y = NonZero(x) }"), "opencv-4.5")


def test_an_output_may_reuse_the_name_of_the_axis_that_it_is_made_from():
    model = parse("(float[1,1,h,w] x) => (float[1,1,h,w] y) <float[1,1,3,3] k = {?}> { y = Conv(x, k) }")
    assert shape_of(rewrite(model, dims={"h": 16}).graph.input[0]) == [1, 1, 16, "w"]


def test_the_command_line_wins_over_settings_that_say_it_the_other_way(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(parse("(float[1,1,h,w] x) => (y) { y = Abs(x) }"), "m.onnx")
    for setting, option, shape in (
        ("dims = { h = 8, w = 8 }", "--input-shape=1,1,5,6", [5, 6]),
        ("input-shape = [1, 1, 8, 8]", "--dim=h=5", [5, 8]),
    ):
        (tmp_path / "pyproject.toml").write_text(f"[tool.rewriter]\n{setting}")
        assert run("rewrite", "m.onnx", option, "-o", "out.onnx").exit_code == 0
        assert shape_of(onnx.load("out.onnx").graph.input[0])[2:] == shape
    assert [run("fix", "m.onnx", "-t", "opencv-4.5", "--dim", "h=5").exit_code for _ in range(2)] == [1, 0]
