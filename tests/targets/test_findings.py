"""Limits with conditions, and the traits that they name."""

from pathlib import Path
from random import Random

import pytest

from rewriter import UnsupportedModelError, UsageError, check, find_target, rewrite
from rewriter.drawing.models import free_network, single_operator
from rewriter.ir.model import read_graph
from rewriter.support.errors import Declined
from rewriter.targets import vocabulary
from rewriter.targets.conditions import Condition, read_condition, suited

from ..generated_docs import DOCS
from ..models import assert_equivalent, operators, parse

STORED = Path(__file__).parents[1] / "engine" / "stored" / "format_2.toml"
PRODUCT = "(float[4,6] x) => (y) <float[6,5] w = {{?}}, float[5] c = {{1, 2, 3, 4, 5}}> {{ m = MatMul(x, w) {} }}"


@pytest.fixture
def limited(tmp_path):
    def target(text):
        (path := tmp_path / "t.toml").write_text(f"[[limit]]\n{text}", "utf-8")
        return find_target(path)

    return target


def test_the_stored_profile_of_format_2_opens_whole():
    target = find_target(STORED)
    assert target.preferred_opsets == (17, None)
    assert {limit.name: (limit.effect, limit.reason) for limit in target.limits} == {
        "listed-weights": ("refused", "A weight cannot also be listed as an input."),
        "Conv-1": ("silently wrong", "Conv pads the wrong end."),
        "limit-2": ("refused", "Relu or Tanh after MatMul is refused when the MatMul's rank is 2 and the tensor is not read elsewhere too."),
        "limit-3": ("refused", "A tensor is refused when the largest of the shape of the tensor is above 65535."),
        "limit-4": ("left to the CPU", "Softsign is left to the CPU."),
    }  # fmt: skip
    assert (target.limits[1].evidence, target.limits[1].since, target.limits[1].until) == ("reported", (2,), (2, 1))
    assert (
        "Never tried on the backend: Abs when its rank is 5."
        in check(parse("(float[1,1,1,1,2] x) => (y) { y = Abs(x) }"), target).notices
    )
    assert not check(parse("(float[70000] x) => (y) { y = Abs(x) }"), target)
    assert operators(rewrite(parse(PRODUCT.format("y = Tanh(m)")), target)) == ["MatMul", "Reshape", "Tanh"]


def test_each_trait_that_is_learnt_from_can_be_written_read_and_said():
    for case in (
        draw(Random(seed)) for seed in range(150) for draw in [single_operator, *[free_network] * (seed < 15)]
    ):
        for node in read_graph(case.model):
            for path, value in vocabulary.traits_of_node(node).items():
                vocabulary.require_trait(path, [node.op], has_tensor=False, is_of_neighbours=False)
                if value is vocabulary.UNKNOWN:
                    with pytest.raises(Declined):
                        vocabulary.measure(path, node)
                    continue
                condition = suited(read_condition(str(Condition(path, "==", value))), node.op)
                assert condition.holds_for(vocabulary.measure(path, node)), (node.op, path)
                assert (" not " in condition.in_words()) == (value is False), condition.in_words()


def test_the_manual_names_every_trait():
    manual = (DOCS / "own-targets.md").read_text("utf-8")
    tables = (
        vocabulary.OF_NODES,
        vocabulary.OF_TENSORS,
        vocabulary.OF_EDGES,
        vocabulary.OF_LISTS,
        vocabulary.OF_NUMBERS,
    )
    assert not [name for table in tables for name in table if f"`{name}`" not in manual]


def test_what_cannot_be_known_counts_only_if_the_rest_holds(limited):
    target = limited('operator = "Softmax"\nwhen = ["lengths.largest > 100", "rank == 2"]')
    shapes = {"[2,100]": True, "[2,101]": False, "[2,n]": False, "[n,100]": True, "[1,2,n]": True}
    assert {s: check(parse(f"(float{s} x) => (y) {{ y = Softmax(x) }}"), target).fits for s in shapes} == shapes
    fed = parse("(float[4] x, int64[2] i) => (y) { y = Gather(x, i) }")
    assert not check(fed, limited('operator = "Gather"\nwhen = "indices.smallest < 0"'))


def test_a_pair_that_nothing_parts_is_lowered_to_other_operators(limited):
    through = '["Identity", "Reshape", "Transpose", "Concat", "Mul", "Max"]'
    target, model = (
        limited(f'operator = "Softsign"\nafter = "MatMul"\nthrough = {through}'),
        parse(PRODUCT.format("y = Softsign(m)")),
    )
    assert_equivalent(model, result := rewrite(model, target))
    assert "Softsign" not in operators(result)
    with pytest.raises(UnsupportedModelError, match="Softsign after MatMul is refused"):
        rewrite(model, target, disable=["separate_neighbours"])


def test_a_node_that_fails_after_any_other_is_lowered_to_a_form_that_does_not(limited):
    strided = '\nafter = "any"\nwhen = "{}.largest >= 2"\n'.format
    target = limited(f'operator = "Slice"{strided("steps")}[[limit]]\noperator = "Conv"{strided("strides")}')
    graph = "(float[1,2,6,6] x) => (y) <float[3,2,1,1] w = {{?}}> {{ a = Abs(x) y = Conv<strides = [2, 2]>({}, w) }}"
    model = parse(graph.format("a"))
    assert check(parse(graph.format("x")), target) and not check(model, target)
    assert_equivalent(model, result := rewrite(model, target))
    assert check(result, target)


def test_an_output_that_is_read_too(limited):
    target = limited('operator = "output"\nafter = "any"\nthrough = "Identity"\nwhen = "tensor.shared == true"')
    graph = "(float[2] x) => ({}) {{ t = Tanh(x) y = Abs(t) }}".format
    model = parse(graph("t, y"))
    assert check(parse(graph("y")), target) and not check(model, target)
    assert_equivalent(model, result := rewrite(model, target))
    assert sorted(operators(result)) == ["Abs", "Reshape", "Tanh"]


@pytest.mark.parametrize(
    ("text", "graph"),
    [
        ('operator = "output"\nafter = "Tanh"', "(float[2] x) => (y) { y = Tanh(x) }"),
        ('operator = "Tanh"\nafter = "input"', "(float[2] x) => (y) { y = Tanh(x) }"),
        ('operator = "nothing"\nafter = "input"', "(float[2] x, float[2] unread) => (y) { y = Tanh(x) }"),
    ],
)
def test_the_ends_of_a_graph(text, graph, limited):
    assert not check(model := parse(graph), target := limited(text))
    assert sorted(operators(rewrite(model, target))) == ["Identity", "Tanh"]


@pytest.mark.parametrize(
    "text",
    ["group>=2", "  group  >= 2 ", "group != 1", "group in [2, 4]", "group not in [1]", "group = 2", "group > 1.5"],
)
def test_ways_to_type_a_condition(text):
    assert read_condition(text).holds_for(2) and not read_condition(text).holds_for(1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('operator = "Conv"\nwhen = "stride.largest > 1"', "did you mean 'strides'"),
        ('operator = "Conv"\nwhen = "strides.max > 1"', "no measure 'max'"),
        ('operator = "Conv"\nwhen = "strides > 1"', "is a list"),
        ('operator = "Conv"\nwhen = "X > 1"', "is a list"),
        ('operator = "Conv"\nwhen = "auto_pad == VALID"', "text in quotes"),
        ('operator = "Conv"\nwhen = "auto_pad > 1"', "is text"),
        ('operator = "Conv"\nwhen = \'group == "2"\'', "is a number"),
        ('operator = "Conv"\nwhen = \'type == "float33"\'', "no type"),
        ('operator = "Conv"\nwhen = \'W.state == "fed"\'', "none of constant"),
        ('operator = "Conv"\nwhen = "group in 2"', "takes a list"),
        ('operator = "Conv"\nwhen = "depthwise"', "not a condition"),
        ('operator = "Conv"\nwhen = "X.shared == true"', "no measure 'shared'"),
        ('operator = "Conv"\nwhen = "after.rank == 2"', "no trait 'after'"),
        ('operator = "Konv"', "did you mean 'Conv'"),
        ('operator = "Conv."', "ends with a dot"),
        ('operator = "output"', "needs 'after'"),
        ('after = "Conv"', "needs 'operator'"),
        ('operator = "Relu"\nafter = ["any", "input"]', "stands alone"),
        ('operator = "Conv"\neffect = "slow"', "none of"),
        ('operator = "Conv"\nsince = "new"', "not a release"),
        ('name = "empty"', "needs an 'operator'"),
    ],
)
def test_a_mistake_is_named_with_its_place(text, message, limited):
    with pytest.raises(UsageError, match=rf"t\.toml: 'limit\[1\]\..*{message}"):
        limited(text)


def test_a_limit_holds_in_any_of_its_cases_and_compares_traits(limited):
    target = limited(
        'operator = "MatMul"\nwhen = "rank > 2"\neither = ["A.rank < B.rank", ["A.shape[0] == 1", "B.rank == 3"]]'
    )

    def fits(a, b):
        return bool(check(parse(f"(float{a} a, float{b} b) => (y) {{ y = MatMul(a, b) }}"), target))

    assert not fits([4, 5], [2, 5, 6]) and not fits([1, 4, 5], [2, 5, 6]) and not fits("[n,4,5]", [2, 5, 6])
    assert fits([2, 4, 5], [2, 5, 6]) and fits([1, 4, 5], [5, 6]) and fits([5], [5, 6]) and fits("[n,4,5]", [5, 6])
    assert target.limits[0].reason == (
        "MatMul is refused when its rank is above 2, and either the rank of its `A` is below the rank of its `B`, "
        "or entry 0 of the shape of its `A` is 1 and the rank of its `B` is 3."
    )


@pytest.mark.parametrize(
    "cases", ['"rank == 2"', "[]", '["rank == 2", []]', '["rank == 2", [3]]', '["rank == 2", "rnk == 3"]']
)
def test_cases_that_are_no_choice(cases, limited):
    with pytest.raises(UsageError, match="either"):
        limited(f'operator = "Relu"\neither = {cases}')


def test_an_exception_spares_only_what_is_known_to_fall_under_it(limited):
    target = limited('operator = "Relu"\nunless = ["rank == 1", ["rank == 2", "X.shape[0] <= 4"]]')
    fitting = [
        bool(check(parse(f"(float[{shape}] x) => (y) {{ y = Relu(x) }}"), target))
        for shape in ("9", "4,9", "5,9", "n,9", "1,1,1")
    ]
    assert fitting == [True, True, False, False, False]
    assert (
        target.limits[0].reason
        == "Relu is refused, unless its rank is 1, or its rank is 2 and entry 0 of the shape of its `X` is at most 4."
    )


def test_an_image_stays_one_until_its_axes_are_moved(limited):
    target = limited('operator = "Neg"\nafter = "any"\nwhen = "tensor.is-image == true"')

    def fits(body):
        return bool(
            check(
                parse(f"(float[1,2,4,4] x) => (y) {{ p = MaxPool<kernel_shape = [1, 1]>(x) {body} y = Neg(t) }}"),
                target,
            )
        )

    assert not fits("a = Abs(p) t = Add(x, a)") and not fits("t = Concat<axis = 1>(x, p)")
    assert fits("t = Transpose(p)") and fits("t = Abs(x)")


@pytest.mark.parametrize(
    ("trait", "body", "holds"),
    [
        ("drops-window", "y = MaxPool<kernel_shape = [2], strides = [2], pads = [1, 1], ceil_mode = 1>(x)", True),
        ("drops-window", "y = MaxPool<kernel_shape = [2], strides = [2], ceil_mode = 1>(x)", False),
        ("diagonal", 'y = Einsum<equation = "abb->a">(x)', True),
        ("diagonal", 'y = Einsum<equation = "...b,...b->...">(x, x)', False),
        ("starts-in-range", "y = Slice(x, near, far)", True),
        ("starts-in-range", "y = Slice(x, far, near)", False),
        ("masked", "y = Add(x, mask)", True),
        ("masked", "y = Add(x, x)", False),
    ],
)
def test_traits_that_take_working_out(trait, body, holds):
    constants = "int64[1] near = {1}, int64[1] far = {-9}, float[3] mask = {0, 0, -inf}"
    (node,) = read_graph(parse(f"(float[2,3,3] x) => (y) <{constants}> {{ {body} }}", 22))
    assert vocabulary.measure(trait, node) is holds
