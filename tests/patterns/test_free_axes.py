"""Every lowering rule, with one axis of its models free at a time."""

from random import Random

import numpy as np
import pytest

from rewriter import UnsupportedModelError
from rewriter.authoring import declared_sizes, is_static, read_graph
from rewriter.drawing.models import TYPES, single
from rewriter.drawing.net import FEEDS, Case
from rewriter.testing import fires, parse

from .accelerators import TARGETS
from .free_axes import with_one_free_axis
from .needed_sizes import NEEDS, NEVER_FREE
from .strategies import generator_for
from .test_rules import MAX_DRAWS, RULES, TESTED, holds, on_its_feeds

LOWERING = [name for name in TESTED if RULES[name].stage in ("lower", "fallback", "expand", "prepare")]
FEWEST_MODELS, MOST_MODELS = 2, 60
# The drawn models of these rules name all their sizes, in a subgraph or a constant, or have no room for another axis.
WRITTEN = {
    "affine_grid_by_matmul": """(float[2,2,3] x) => (y) <int64[3] image = {1, 4, 5}> {
        batch = Shape<end = 1>(x) size = Concat<axis = 0>(batch, image) y = AffineGrid(x, size) }""",
    "sum_in_blocks": "(float[2,17000] x) => (y) <int64[1] last = {1}> { y = ReduceMean(x, last) }",
    "take_known_branch": """(float[2,3] x) => (float[2,3] y) <bool c = {1}> { y = If(c) <
        then_branch = a () => (float[?,?] p) { p = Neg(x) }, else_branch = b () => (float[?,?] q) { q = Abs(x) }> }""",
    "unroll_scan": """(float[2] start, float[3,2] x) => (float[2] end, float[3,2] y) {
        end, y = Scan(start, x) <num_scan_inputs = 1, body = b (float[?] sum, float[?] step) => (float[?] p, float[?] q) {
            p = Add(sum, step) q = Neg(p) }> }""",
}


def written(text):
    model, rng = parse(text, opset=20), np.random.default_rng(0)
    sizes = {value.name: declared_sizes(value.type.tensor_type) for value in model.graph.input}
    case = Case(model, [{name: rng.random(shape, np.float32) for name, shape in sizes.items()} for _ in range(FEEDS)])
    case.target = None
    return case


def applies(rule, case):
    """None where the opset cannot spell what the rule builds."""
    try:
        return fires(rule, case.model, target=case.target)
    except UnsupportedModelError:
        return None


def lowered_with_fixed_sizes(rule):
    if rule.name in WRITTEN:
        yield written(WRITTEN[rule.name])
    random = Random(rule.name)
    for draw in range(MAX_DRAWS):
        if case := single(random, generator_for(rule), TYPES if draw % 4 == 3 else [np.float32]):
            case.target = TARGETS[rule.name](random, case) if rule.name in TARGETS else None
            if applies(rule, case):
                yield case


def is_needed(rule, case):
    """Whether the free axis is one that the rule is said to need fixed."""
    nodes = [node for node in read_graph(case.model) if rule.matches(node)]
    return rule.name in NEEDS and not all(is_static(NEEDS[rule.name].sizes(node)) for node in nodes)


def is_refused(rule, case):
    """A bound on a size does not refuse a free one."""
    nodes = [node for node in read_graph(case.model) if rule.matches(node)]
    return rule.name not in TARGETS or not case.target or any(map(case.target.refusal, nodes))


@pytest.mark.parametrize("name", LOWERING)
def test_rule_is_right_at_two_lengths_or_needs_the_axis(name):
    rule, has_fired, has_declined = RULES[name], False, False
    for count, fixed in enumerate(lowered_with_fixed_sizes(rule), 1):
        for case in with_one_free_axis(fixed):
            if applied := applies(rule, case):
                has_fired |= holds(rule, case, on_its_feeds)
            elif applied is False and case.length > 1 and is_refused(rule, case):  # Many rules are about axes of 1.
                assert is_needed(rule, case), f"{name} gives up on the free axis of\n{case!r:.3000}"
                has_declined = True
        is_shown = (has_fired or name in NEVER_FREE) and (has_declined or name not in NEEDS)
        if count >= (FEWEST_MODELS if is_shown else MOST_MODELS):
            break
    assert has_declined == (name in NEEDS), f"{name} no longer needs a fixed size: take it off NEEDS"
    assert has_fired == (name not in NEVER_FREE), f"NEVER_FREE is wrong about {name}"


def test_only_lowering_rules_are_listed():
    assert {*NEEDS, *NEVER_FREE, *WRITTEN} <= set(LOWERING)
