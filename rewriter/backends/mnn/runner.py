"""Runs a model on MNN: on the CPU, in float32, on one thread. It needs `pip install --no-deps MNN` and NumPy."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import _tools  # The converter. The `mnnconvert` script around it also runs pip and sends usage logs.
import MNN
import numpy
from MNN import expr

VERSION = MNN.version()


def _to_mnn(array: Any) -> Any:
    is_float = array.dtype.kind == "f"  # MNN holds every other type as int32.
    data = numpy.ascontiguousarray(array, "float32" if is_float else "int32")
    return expr.const(data, list(array.shape), expr.NCHW, expr.float if is_float else expr.int)


def _from_mnn(variable: Any) -> Any:
    plain = expr.convert(variable, expr.NCHW) if variable.data_format == expr.NC4HW4 else variable
    return numpy.array(plain.read()).reshape(plain.shape)


def load(path: str) -> Any:
    compiled = f"{path}.mnn"
    _tools.mnnconvert(["", "--framework", "ONNX", "--modelFile", path, "--MNNModel", compiled, "--bizCode", "rewriter"])
    if not Path(compiled).exists():
        raise RuntimeError("the converter writes no file")

    def infer(output_names: list[str], feed: dict[str, Any]) -> list[Any]:
        manager = MNN.nn.create_runtime_manager(({"backend": 0, "precision": "high", "numThread": 1},))
        module = MNN.nn.load_module_from_file(compiled, list(feed), output_names, runtime_manager=manager)
        return [_from_mnn(variable) for variable in module.forward([_to_mnn(array) for array in feed.values()])]

    return infer
