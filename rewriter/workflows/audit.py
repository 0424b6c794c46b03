"""Names the rule that changed a model's numbers, by checking each application on real values."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from ..analysis.dataflow import Dataflow
from ..analysis.evaluation import evaluate
from ..analysis.folding import RANDOM
from ..ir.graph import Array, Node, Value, nodes_behind
from ..ir.spelling import spell
from ..language.matching import describe
from ..language.rewriting import Exactness, Step
from ..protos.schemas import operator_names
from ..running.agreement import difference, where_defined
from ..running.reference import Run
from ..support.errors import Declined, Interruption, require

_LONG_SUMS = ("GlobalAveragePool", "InstanceNormalization", "MeanVarianceNormalization", "Reduce")
_PRECISE_OPSET = 21
_ROUNDING = 1e-5


class RuleAtFault(Interruption):
    """Ends the audited rewrite at the first application that changes a value."""


class Audit:
    """Inner applications finish first, so the first to differ is the culprit and not one that used it."""

    def __init__(self, run: Run) -> None:
        self._feed, self._least_scale = run.feed, run.kind.least_scale
        self.imprecise: list[str] = []  # Nodes at which ONNX Runtime, not the rule, is the one that is off.
        self.approximations: list[str] = []  # The rules that state an error, and keep to it.
        self._approximated: set[Value | None] = set()
        self._values = Dataflow(self._compute, set(operator_names()) - RANDOM)

    def _compute(self, value: Value, inputs: Sequence[Array | None]) -> Array | None:
        if value.is_constant or value.stored:
            return value.data
        if value.producer is None:
            return self._feed.get(value.name)
        node = value.producer
        with suppress(Declined):
            require(len(inputs) == len(node.inputs) and not node.subgraphs)
            require(all(data is not None or v.is_absent for data, v in zip(inputs, node.inputs, strict=True)))
            return evaluate(node, dict(zip(node.inputs, inputs, strict=True)))[node.outputs.index(value)]
        return None

    def __call__(self, rule: Step, node: Node, results: Sequence[Value | None]) -> None:
        if self._approximated and any(not self._approximated.isdisjoint(x.outputs) for x in nodes_behind(results)):
            return  # A rule that it used in turn has answered for the difference.
        if rule.error:
            self._approximated.update(results)
            self.approximations.append(rule.name)
        for index, (old, new) in enumerate(zip(node.outputs, results, strict=True)):
            # Quantized results are a step apart by design, and ONNX Runtime lets sums with a large bias wrap around.
            if rule.exactness is Exactness.APPROXIMATE and getattr(old.known_dtype, "kind", "") in ("i", "u"):
                continue
            wanted = self._values(old) if new and node.needs(index) else None
            actual = self._values(new) if new and wanted is not None else None
            if actual is None or wanted is None:
                continue
            actual = where_defined(actual, wanted, node.op.endswith("MaxPool"))
            is_comparable = rule.error and actual.shape == wanted.shape
            if is_comparable and np.allclose(actual, wanted, _ROUNDING, rule.error or 0, equal_nan=True):
                continue
            if found := difference(actual, wanted, self._least_scale):
                if index or not self._is_right_in_float64(node, actual):
                    stated = f", and it states an error of {rule.error:g}" if rule.error else ""
                    raise RuleAtFault(
                        f"The {rule.kind} {rule.name} is at fault: its result at {describe(node)} {found[1]}{stated}."
                    )
                self.imprecise.append(describe(node))

    def _is_right_in_float64(self, node: Node, actual: Array) -> bool:
        """ONNX Runtime's own long sums drift too."""
        with suppress(Declined):
            require(node.op.startswith(_LONG_SUMS))
            from onnx.reference import ReferenceEvaluator

            spelling = spell(node, _PRECISE_OPSET)
            feed = {f"x{index}": self._values(value) for index, value in enumerate(spelling.inputs)}
            feed = {name: x.astype(float) if x is not None and x.dtype.kind == "f" else x for name, x in feed.items()}
            evaluator = ReferenceEvaluator(spelling.to_proto(list(feed), ["y"]), opsets={"": _PRECISE_OPSET})
            precise = np.asarray(next(iter(evaluator.run(None, feed))))
            return not difference(actual, precise.astype(actual.dtype), self._least_scale)
        return False
