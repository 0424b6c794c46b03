"""Every rule, over shapes, attributes, types and opsets."""

from contextlib import suppress
from random import Random

import numpy as np
import pytest
from hypothesis import given, settings

import rewriter
from rewriter.drawing.models import TYPES, single
from rewriter.engine.request import Request
from rewriter.ir.model import FixedInputs
from rewriter.language.rewriting import Exactness
from rewriter.protos.files import ModelFile
from rewriter.protos.renaming import rename_values
from rewriter.protos.runtime import RuntimeRefusal, Session
from rewriter.protos.schemas import NEWEST_OPSET
from rewriter.running.reference import Reference, verify_on_runtime
from rewriter.testing import _for_target, check_rule, fires
from rewriter.workflows.accepting import _audit

from ..models import parse
from ..strategies import seeds
from .accelerators import TARGETS
from .shrinking import shrinking
from .strategies import SPECIAL, generator_for

RULES = {rule.name: rule for rule in rewriter.rules()}
MAX_DRAWS = 1500
SUMMING = {
    "CumSum",
    "GlobalAveragePool",
    "InstanceNormalization",
    "LayerNormalization",
    "MatMul",
    "ReduceMean",
    "ReduceSum",
    "Softmax",
}
AHEAD_OF_THE_RUNTIME = {"expm1_by_tanh": np.expm1, "log1p_by_log": np.log1p}  # It has no opset with these.
# ONNX Runtime lacks these operators, so test_foreign.py checks them against NumPy.
OF_PLUGINS = {"adopt_grid_sampler", "adopt_modulated_deform_conv", "adopt_plugin_instance_norm"}


def drawn(random, generator, dtypes=TYPES):
    cases = (single(random, generator, dtypes) for _ in range(MAX_DRAWS))
    return (case for case in cases if case)


def holds(rule, case, check):
    """False if the rule does not apply."""
    try:
        if case and fires(rule, case.model, target=case.target):
            check(rule, case)
            return True
    except rewriter.UnsupportedModelError:
        pass  # This opset cannot spell what the rule builds.
    except RuntimeRefusal as refusal:
        if "NOT_IMPLEMENTED" not in str(refusal) or all(x.dtype == np.float32 for x in case.feeds[0].values()):
            raise
    return False


def try_rule(rule, random, draw, check, draws=MAX_DRAWS):
    """Checks the first model drawn to which the rule applies, and tells if there was one. A failure is shrunk."""
    generator = generator_for(rule)
    assert generator, f"{rule.name} has no strategy: add one to tests/patterns/strategies.py"

    def draw_with_target(choices):
        if case := draw(choices, generator):
            case.target = TARGETS[rule.name](choices, case) if rule.name in TARGETS else None
        return case

    return any(shrinking(random, draw_with_target, lambda case: holds(rule, case, check)) for _ in range(draws))


def on_its_feeds(rule, case):
    check_rule(rule, case.model, case.feeds, target=case.target)


def agrees(rule, case, shapes):
    """On the inputs that `verify` generates. Where only the case's own feeds suit the model, those have to do."""
    step = _for_target(rule, case.model, case.target)
    options = {"allow_approximate": True, "disable": ["round_new_tensors"], "verify": False}
    result = rewriter.rewrite(case.model, rules=[step], on_report=lambda _: None, **options)
    for fixed in shapes if rule.exactness is not Exactness.APPROXIMATE else ():
        with suppress(RuntimeRefusal, rewriter.InvalidModelError):
            report = verify_on_runtime(reference := Reference(case.model, FixedInputs(fixed)), result)
            assert report or is_right_in_float64(step, case, reference), (
                fixed,
                [output.problem for output in report.outputs],
                report.notices,
            )


def is_right_in_float64(step, case, reference):
    """Where the two differ, it may be ONNX Runtime that loses digits."""
    blame, imprecise, _ = _audit(ModelFile(case.model), Request(rules=[step]), reference)
    return imprecise and not blame


def on_real_data(rule, case):
    agrees(rule, case, [{}])


def at_other_sizes(rule, case):
    on_its_feeds(rule, case)
    dims = {value.name: value.type.tensor_type.shape.dim for value in case.model.graph.input}

    def changed(change):
        sizes = {name: zip(dims[name], x.shape, strict=True) for name, x in case.feeds[0].items()}
        return {name: [change(n) if dim.dim_param else n for dim, n in pairs] for name, pairs in sizes.items()}

    agrees(rule, case, [changed(lambda _: 1), changed(lambda n: 2 * n)])


def with_masks(random, generator):
    """Each float input is named as a mask, so -inf is tried in those that the model can take it in."""
    if case := single(random, generator, [np.float32]):
        rename_values(case.model.graph, renamed := {name: f"mask_{name}" for name in case.feeds[0]})
        case.feeds = [{renamed[name]: x for name, x in feed.items()} for feed in case.feeds]
    return case


def with_free_axes(random, generator):
    """The case's own feeds then have the very sizes that its constants name. Equal sizes may share a name."""
    if case := single(random, generator, [np.float32]):
        free = {size for x in case.feeds[0].values() for size in x.shape if random.random() < 0.4}
        for value in case.model.graph.input:
            for axis, dim in enumerate(value.type.tensor_type.shape.dim):
                if dim.dim_value in free and random.random() < 0.8:
                    dim.dim_param = f"n{dim.dim_value}" if random.random() < 0.7 else f"{value.name}_{axis}"
        for value in case.model.graph.output:
            for dim in value.type.tensor_type.shape.dim:
                dim.Clear()
    return case if case and case.is_valid() else None


def with_long_axis(random, generator):
    return single(random, generator, [np.float32], has_long_axis=True)


TESTED = [name for name in RULES if name not in AHEAD_OF_THE_RUNTIME and name not in OF_PLUGINS]


@pytest.mark.parametrize("name", TESTED)
@given(random=seeds)
@settings(max_examples=12)
def test_rule_holds(name, random):
    assert try_rule(RULES[name], random, single, on_its_feeds), f"{name} never fired"


@pytest.mark.parametrize("name", TESTED)
def test_rule_holds_on_real_data(name):
    """A rule may decline a mask, so it need not fire."""
    random = Random(name)
    for _ in range(3):
        try_rule(RULES[name], random, with_masks, on_real_data, 60)


@pytest.mark.slow
@pytest.mark.parametrize("name", TESTED)
def test_rule_holds_on_free_axes(name):
    """Many rules decline a free axis, so it need not fire."""
    random = Random(name)
    for _ in range(6):
        try_rule(RULES[name], random, with_free_axes, at_other_sizes, 10)


@pytest.mark.parametrize("name", [name for name in TESTED if SUMMING & {*RULES[name].pattern.operators}])
def test_rule_holds_on_a_long_axis(name):
    try_rule(RULES[name], Random(name), with_long_axis, on_real_data, 30)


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
    assert {*SPECIAL, *TARGETS} <= set(RULES)


def test_every_rule_states_its_identity():
    assert [rule.name for rule in rewriter.rules() if not rule.identity] == []
