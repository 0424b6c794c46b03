import pytest

from rewriter import RuleError, UnsupportedModelError, op, rewrite, rule, verify
from rewriter.authoring import Declined, Dim, provably_different, provably_equal, read_graph, with_shape
from rewriter.ir.model import FixedInputs, Model

from ..models import operators, parse

n, m, unknown = Dim.named("n"), Dim.named("m"), Dim.unknown()


@pytest.mark.parametrize(
    ("a", "b"), [(n, 0), (n, -1), (n + 1, n), (n + m, 1), (2 * n, 3), (n * m + n, n), (unknown, -1)]
)
def test_provably_different(a, b):
    assert provably_different(a, b) and provably_different(b, a) and not provably_equal(a, b)


@pytest.mark.parametrize(("a", "b"), [(n, 3), (n, 1), (n, m), (2 * n, 4), (n - m, 0), (unknown, 0), (n // 2, 0)])
def test_neither_equal_nor_different(a, b):
    assert not provably_different(a, b) and not provably_equal(a, b)


def test_comparisons_answer_where_the_bounds_decide():
    assert n > 0 and n + m >= 2 and n < n + m and not n <= 0 and provably_equal((n + 1) * 2, 2 * n + 2)
    for undecided in (lambda: n > 1, lambda: n < m, lambda: unknown > 0, lambda: (n - 3) // 2 >= 0):
        with pytest.raises(Declined):
            undecided()


def with_names(*names):
    model = parse(
        "(float[a] past, float[b] new, float[c] mask) => (y) { j = Concat<axis = 0>(past, new) y = Add(j, mask) }"
    )
    for value, name in zip(model.graph.input, names, strict=True):
        value.type.tensor_type.shape.dim[0].dim_param = name
    return model


def test_a_name_may_be_a_sum_of_others():
    model = with_names("past", "seq", "past + seq")
    assert read_graph(model).outputs[0].shape == (Dim.named("past") + Dim.named("seq"),)
    assert Model(model, FixedInputs({"past": [5], "new": [3]})).inputs[2].shape == (8,)
    assert verify(model)


def test_a_name_that_only_looks_like_a_sum_stays_a_name():
    assert read_graph(with_names("batch", "seq", "batch-size")).inputs[2].shape == (Dim.named("batch-size"),)


def test_a_range_up_to_a_size_has_that_length():
    text = "(float[n] x) => (y) <int64 zero = {0}, int64 one = {1}> { s = Size(x) y = Range(zero, s, one) }"
    assert read_graph(parse(text)).outputs[0].shape == (n,)


def test_pytorchs_test_of_a_size_against_minus_one_is_folded():
    model = parse("""(float[n,3] x, float[1,3] r) => (y) <int64[2] ones = {1, 1}, int64[2] marks = {-1, -1}> {
        s = Shape(x) e = Equal(s, marks) w = Where(e, ones, s) y = Expand(r, w) }""")
    assert read_graph(model).outputs[0].shape == (n, 3)
    assert not {"Equal", "Where"} & set(operators(rewrite(model, "tensorrt-7", opset=11)))


def test_a_free_axis_may_equal_the_size_that_it_is_expanded_to():
    model = parse("(float[3,n,3] x) => (y) <int64[3] s = {1, 3, 1}> { y = Expand(x, s) }")
    assert verify(model, rewrite(model, "driveworks-3.5", input_shapes={"x": (3, 3, 3)}))
    with pytest.raises(UnsupportedModelError, match="free"):  # No Concat is right for both n = 1 and n = 3.
        rewrite(model, "driveworks-3.5", verify=False)


def test_a_rule_cannot_claim_a_shape_that_is_provably_another():
    @rule("Relu(x)")
    def boast(x):
        return with_shape(op.Abs(x), (x.shape[0] + 1,))

    with pytest.raises(RuleError, match="is said to have the shape"):
        rewrite(parse("(float[n] x) => (y) { y = Relu(x) }"), rules=[boast])


def test_a_polynomial_is_divided_by_its_factor():
    assert (384 * n + 384) // (n + 1) == 384 and ((n + 1) * (m + 2) * n) // (m + 2) == n * n + n
    assert (6 * n + 5).divided_by(2 * n + 1) == (3, 2)
    assert isinstance(((n + 2) // (n + 1)).at({n: 1}), Dim)
