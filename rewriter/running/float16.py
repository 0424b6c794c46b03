"""Shows what a backend that computes in float16 makes of a model, by rounding each of its tensors on ONNX Runtime."""

from __future__ import annotations

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from ..analysis.precision import Precision
from ..ir.model import read_graph
from ..protos.scopes import Names
from .agreement import errors, where_defined
from .feeds import feed_for
from .reference import Run
from .runtime import all_on_runtime, without_declarations


def errors_in_float16(model: onnx.ModelProto, runs: Sequence[Run]) -> list[float]:
    """For each run, the largest error as a share of its output's largest value. Empty if it does not run so."""
    (results,) = all_on_runtime([(_rounded(model), [feed_for(model, run.feed) for run in runs])])
    return [max(map(_error, got, run.outputs), default=0) for got, run in zip(results or (), runs, strict=False)]


def _error(got: Any, wanted: Any) -> float:
    """Only that of floats, since a place or a truth value may tip at any precision."""
    if not (isinstance(wanted, np.ndarray) and wanted.dtype.kind == "f" and np.shape(got) == wanted.shape):
        return 0
    largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=np.finfo(np.float16).smallest_normal)
    return float(errors(where_defined(got, wanted, pools_maxima=True), wanted)[0].max(initial=0) / largest)


def _rounded(model: onnx.ModelProto) -> onnx.ModelProto:
    """Each node of the main graph reads float16, and computes in float32. A constant that is too large saturates."""
    graph, rounded = read_graph(model), without_declarations(model)
    floats = {value.name: value for node in graph for value in node.inputs if value.known_dtype == np.float32}
    names, nodes, stand_ins = Names(rounded.graph), deepcopy(rounded.graph.node[:]), dict[str, str]()
    del rounded.graph.node[:]

    def cast(name: str, to: int) -> str:
        rounded.graph.node.append(helper.make_node("Cast", [name], [result := names.fresh("rounded")], to=to))
        return result

    def saturated(name: str) -> str:
        data, largest = floats[name].data, Precision.FLOAT16.largest
        if not (is_past := np.isfinite(data) & (np.abs(data) > largest)).any():
            return name
        held = onnx.numpy_helper.from_array(np.asarray(np.where(is_past, np.sign(data) * largest, data), np.float32))
        rounded.graph.node.append(helper.make_node("Constant", [], [result := names.fresh("saturated")], value=held))
        return result

    for node in nodes:
        # The scales of these are settings, which never reach the arithmetic unit.
        for place, name in enumerate(node.input[: 1 if node.op_type in _TAKE_SCALES else None]):
            if name in floats and name not in stand_ins:
                source = saturated(name) if floats[name].is_constant else name
                stand_ins[name] = cast(cast(source, TensorProto.FLOAT16), TensorProto.FLOAT)
            node.input[place] = stand_ins.get(name, name)
        rounded.graph.node.append(node)
    return rounded


_TAKE_SCALES = ("DequantizeLinear", "QuantizeLinear", "Resize", "Upsample")
