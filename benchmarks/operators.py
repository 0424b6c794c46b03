"""ONNX's own operator tests, in the form in which models use the operators."""

import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.case.test_case import TestCase

from rewriter.drawing.net import Case
from rewriter.running.agreement import difference
from rewriter.workflows.learning.trials import trials

# Models compute all float operands of these. Of other operators, all but the first are weights or settings.
_WITHOUT_WEIGHTS = set(
    """Add Attention Concat Div Einsum Equal Greater GreaterOrEqual Less LessOrEqual MatMul Max Mean Min Mul Sub Sum
    Where""".split()
)
_FOR_TRAINING = {"Adagrad", "Adam", "Momentum", "NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"}


def as_deployed(test: TestCase) -> Case | None:
    """With its weights and settings as constants. None unless it is one inference operator on float32 data."""
    graph, (given, expected) = test.model.graph, test.data_sets[0]
    op = graph.node[0].op_type
    if len(graph.node) > 1 or op in _FOR_TRAINING or "_expanded" in test.name or "training" in test.name:
        return None
    if not all(isinstance(x, np.ndarray | np.generic) and x.dtype.kind in "fiub" for x in (*given, *expected)):
        return None
    arrays = {value.name: np.asarray(array) for value, array in zip(graph.input, given, strict=True)}
    computed = list(arrays) if op in _WITHOUT_WEIGHTS else list(arrays)[:1]
    feed = {name: arrays[name] for name in computed if arrays[name].dtype == np.float32}
    if not feed or not all(array.size for array in (*feed.values(), *expected)):
        return None
    model = onnx.ModelProto.FromString(test.model.SerializeToString())
    model.ir_version = max(model.ir_version, 4)  # Before that, every constant had to be an input too.
    del model.graph.input[:]
    model.graph.input.extend(value for value in graph.input if value.name in feed)
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(x, name) for name, x in arrays.items() if name not in feed
    )
    return Case(model, [feed])


def _has_answer(case: Case, test: TestCase) -> bool:
    """Whether ONNX Runtime, which is the reference, passes the test itself. That also rules out random operators."""
    (trial,) = trials([(case.model, case.feeds)])
    expected = map(np.asarray, test.data_sets[0][1])
    return bool(trial) and not any(map(difference, trial.wanted[0], expected))


def operator_tests(folder: Path, step: int = 1) -> Iterator[Path]:
    """Writes every `step`th as OPERATOR/TEST.onnx, with its feed in TEST.npz."""
    np.random.seed(0)  # The tests draw their data as they are imported.
    with warnings.catch_warnings(action="ignore"):
        tests = sorted(collect_testcases(None), key=lambda test: test.name)
    for test in tests[::step]:
        if (case := as_deployed(test)) and _has_answer(case, test):
            path = folder / case.model.graph.node[0].op_type / f"{test.name}.onnx"
            path.parent.mkdir(exist_ok=True)
            onnx.save(case.model, path)
            np.savez(path.with_suffix(".npz"), **case.feeds[0])
            yield path
