"""Names the rule that changed a model's numbers, by checking each application on real values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress

from ..errors import Declined, Interruption, require
from ..ir.dataflow import Dataflow
from ..ir.evaluation import evaluate
from ..ir.folding import RANDOM
from ..ir.graph import Array, Node, Value
from ..language.matching import describe
from ..language.rewriting import Exactness, Step
from ..protos.schemas import operator_names
from .agreement import difference


class RuleAtFault(Interruption):
    """Ends the audited rewrite at the first application that changes a value."""


class Audit:
    """Inner applications finish first, so the first to differ is the culprit and not one that used it."""

    def __init__(self, feed: Mapping[str, Array]) -> None:
        self._feed = feed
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
        for index, (old, new) in enumerate(zip(node.outputs, results, strict=True)):
            # Quantized results are a step apart by design, and ONNX Runtime lets sums with a large bias wrap around.
            if rule.exactness is Exactness.APPROXIMATE and getattr(old.known_dtype, "kind", "") in ("i", "u"):
                continue
            wanted = self._values(old) if new and node.needs(index) else None
            actual = self._values(new) if new and wanted is not None else None
            if actual is not None and wanted is not None and (found := difference(actual, wanted)):
                raise RuleAtFault(
                    f"The {rule.kind} {rule.name} is at fault: its result at {describe(node)} {found[1]}."
                )
