"""Runs that only quantized models need: for the ranges of new tensors, and for how far a tipped rounding carries."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from copy import deepcopy

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ..ir.inputs import declared_sizes
from ..protos.runtime import RuntimeRefusal
from ..protos.scopes import Names, fed_inputs
from ..support.errors import UsageError
from ..support.reports import OutputAgreement
from .feeds import Feed, feed_for
from .reference import Reference, verify_on_runtime
from .runtime import on_runtime, without_declarations

_NOISES = (2.0**-19, 2.0**-13)  # As backends differ, and more for a model so small that this tips nothing.
_QUANTIZERS = ("DynamicQuantizeLinear", "QuantizeLinear")


def ranges_on(feed: Feed, model: onnx.ModelProto, names: Sequence[str]) -> dict[str, tuple[float, float]]:
    exposed = without_declarations(model)
    del exposed.graph.output[:]
    exposed.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    try:
        with on_runtime(exposed) as compute:
            ends = np.array([[(x.min(), x.max()) for x in compute(each)] for each in _samples(model, feed)])
    except RuntimeRefusal as error:
        raise UsageError(f"the model does not run on the given inputs: {error}") from None
    return {name: (float(ends[:, at].min()), float(ends[:, at].max())) for at, name in enumerate(names)}


def _samples(model: onnx.ModelProto, feed: Feed) -> Iterator[Feed]:
    """One by one, where the model's batch was fixed at 1."""
    given, sizes = feed_for(model, feed), {name: declared_sizes(x) or [] for name, x in fed_inputs(model).items()}
    batched = {name: x for name, x in given.items() if [*sizes.get(name, ())][:1] == [1] and len(x) > 1}
    for at in range(min(map(len, batched.values()), default=1)):
        yield given | {name: x[at : at + 1] for name, x in batched.items()}


def after_tipping(reference: Reference, model: onnx.ModelProto) -> OutputAgreement | None:
    """The output that moves most if what is quantized differs in its last bits. None if none moves."""
    usual = reference.only([run for run in reference.runs if run.kind.is_ordinary])
    for noise in _NOISES:
        outputs = verify_on_runtime(usual, _with_noise(model, noise)).outputs
        moved = [output for output in outputs if noise < output.relative_error / 16 < np.inf]
        if moved:
            return max(moved, key=lambda output: output.relative_error)
    return None


def _with_noise(model: onnx.ModelProto, noise: float) -> onnx.ModelProto:
    """x becomes x + x * noise * sin(x * 10,000) before each quantizer, which is as good as random."""
    noisy = without_declarations(model)
    graph, names = noisy.graph, Names(noisy.graph)
    nodes = deepcopy(graph.node[:])
    del graph.node[:]

    def add(op: str, *inputs: str | float) -> str:
        for number in (each for each in inputs if isinstance(each, float)):
            graph.initializer.append(numpy_helper.from_array(np.array(number, np.float32), names.fresh("number")))
        operands = [each if isinstance(each, str) else graph.initializer[-1].name for each in inputs]
        graph.node.append(helper.make_node(op, operands, [names.fresh("noisy")]))
        return str(graph.node[-1].output[0])

    for node in nodes:
        if node.op_type in _QUANTIZERS:
            x = node.input[0]
            node.input[0] = add("Add", x, add("Mul", add("Mul", x, noise), add("Sin", add("Mul", x, 1e4))))
        graph.node.append(node)
    return noisy
