"""Every rule, over shapes, attributes, types and opsets."""

import numpy as np
import pytest
from hypothesis import given, settings

import rewriter
from rewriter.protos.schemas import NEWEST_OPSET
from rewriter.runtime import RuntimeRefusal, Session
from rewriter.testing import check_rule, fires

from ..models import parse
from ..strategies import TYPES, seeds, single
from .strategies import SPECIAL, generator_for

RULES = {rule.name: rule for rule in rewriter.rules()}
MAX_DRAWS = 1500
AHEAD_OF_THE_RUNTIME = {"expm1_by_tanh": np.expm1, "log1p_by_log": np.log1p}  # It has no opset with these.


def drawn(random, generator, dtypes=TYPES):
    cases = (single(random, generator, dtypes) for _ in range(MAX_DRAWS))
    return (case for case in cases if case)


@pytest.mark.parametrize("name", [name for name in RULES if name not in AHEAD_OF_THE_RUNTIME])
@given(random=seeds)
@settings(max_examples=8)
def test_rule_holds(name, random):
    rule = RULES[name]
    generator = generator_for(rule)
    assert generator, f"{name} has no strategy: add one to tests/patterns/strategies.py"
    for case in drawn(random, generator):
        try:
            if fires(rule, case.model):
                return check_rule(rule, case.model, case.feeds)
        except rewriter.UnsupportedModelError:
            continue  # This opset cannot spell what the rule builds.
        except RuntimeRefusal as refusal:
            if "NOT_IMPLEMENTED" not in str(refusal) or all(x.dtype == np.float32 for x in case.feeds[0].values()):
                raise
    pytest.fail(f"{name} never fired")


@pytest.mark.parametrize(
    ("name", "is_applicable"),
    [
        ("depth_to_space", lambda node, ranks: True),
        ("space_to_depth", lambda node, ranks: True),
        ("fold_matmul_batch", lambda node, ranks: max(ranks) > 3 or min(ranks) == 1),
    ],
)
@given(random=seeds)
@settings(max_examples=60)
def test_rule_fires_on_every_form(name, is_applicable, random):
    for case in drawn(random, generator_for(RULES[name])):
        graph = case.model.graph
        ranks = [len(value.type.tensor_type.shape.dim) for value in graph.input] + [
            len(t.dims) for t in graph.initializer
        ]
        if is_applicable(graph.node[-1], ranks):
            return check_rule(RULES[name], case.model, case.feeds)
    pytest.fail("no model was drawn")


@pytest.mark.parametrize("name", AHEAD_OF_THE_RUNTIME)
@given(random=seeds)
def test_rule_agrees_with_numpy(name, random):
    x = np.random.default_rng(random.getrandbits(32)).uniform(-0.9, 9, random.randint(1, 9)).astype(np.float32)
    model = parse(f"(float[{len(x)}] x) => (y) {{ y = {RULES[name].pattern.operators[0]}(x) }}", opset=NEWEST_OPSET)
    result = rewriter.rewrite(model, opset=13, verify=False)
    result.ir_version = 8
    np.testing.assert_allclose(Session(result).run({"x": x})[0], AHEAD_OF_THE_RUNTIME[name](x), 2e-6, 1e-6)


def test_names_are_unique_and_no_strategy_is_left_over():
    assert len(RULES) == len(rewriter.rules())
    assert set(SPECIAL) <= set(RULES)


def test_every_rule_states_its_identity():
    assert [rule.name for rule in rewriter.rules() if not rule.identity] == []
