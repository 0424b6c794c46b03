"""--min-cosine, --tolerance, and the error that a rule states."""

import numpy as np
import pytest

import rewriter
from rewriter import op, rule
from rewriter.running.agreement import cosine
from rewriter.testing import check_rule

from ..models import parse

SILU = "(float[256] x) => (y) { s = Sigmoid(x) y = Mul(x, s) }"
SWAPPED = "(float[256] x) => (y) { y = HardSwish(x) }"
FEED = {"x": np.linspace(-6, 6, 256, dtype=np.float32)}


def swap_stating(error):
    @rule("x * Sigmoid(x)", exactness="approximate", error=error)
    def swap(x):
        return op.HardSwish(x)

    return swap


@pytest.mark.parametrize(
    ("options", "agrees"),
    [
        ({}, False),
        ({"min_cosine": 0.99}, True),
        ({"min_cosine": 0.99999}, False),
        ({"tolerance": 0.05}, True),
        ({"tolerance": 0.005}, False),
        ({"min_cosine": 0.99, "tolerance": 0.005}, False),
    ],
)
def test_the_user_says_what_agrees(options, agrees):
    report = rewriter.verify(parse(SILU, 17), parse(SWAPPED, 17), inputs=FEED, **options)
    assert bool(report) == agrees
    assert 0.99 < report.outputs[0].cosine < 0.99999


def test_top_1_is_counted_by_row():
    feed = {"x": np.float32([[1, 2], [-3, 2], [1, 0], [4, 3]])}
    models = [parse(f"(float[4,2] x) => (y) {{ y = {op}(x) }}") for op in ("Identity", "Abs")]
    assert rewriter.verify(*models, inputs=feed).outputs[0].top1 == 0.75


@pytest.mark.parametrize("options", [{"min_cosine": 98}, {"min_cosine": float("nan")}, {"tolerance": -1}])
def test_a_bound_out_of_range_is_refused(options):
    with pytest.raises(rewriter.UsageError):
        rewriter.verify(parse(SILU, 17), **options)


def test_no_cosine_hides_a_lost_infinity():
    assert cosine(np.float32([1, -np.inf]), np.float32([1, -np.inf])) == 1
    assert cosine(np.float32([1, np.nan]), np.float32([1, -np.inf])) == 0
    assert cosine(np.zeros(2), np.ones(2)) == 0


def test_a_rule_is_held_to_the_error_that_it_states():
    model, options = parse(SILU, 17), {"allow_approximate": True, "inputs": FEED, "on_report": lambda _: None}
    check_rule(swap_stating(0.15), model, [FEED])
    assert rewriter.rewrite(model, rules=[swap_stating(0.15)], **options).graph.node[0].op_type == "HardSwish"
    with pytest.raises(AssertionError):
        check_rule(swap_stating(0.1), model, [FEED])
    with pytest.raises(rewriter.VerificationError, match=r"states an error of 0\.1"):
        rewriter.rewrite(model, rules=[swap_stating(0.1)], **options)
    with pytest.raises(rewriter.VerificationError):
        rewriter.rewrite(model, rules=[swap_stating(0.15)], min_cosine=0.99999, **options)


def test_only_an_approximate_rule_states_an_error():
    with pytest.raises(rewriter.RuleError, match="approximate"):
        rule("Relu(x)", error=0.1)(lambda x: x)
