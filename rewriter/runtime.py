"""ONNX Runtime as the reference: no optimisation, so that each node is computed as it is written."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import onnx

from .quantization import unsaturated


class RuntimeRefusal(Exception):
    """ONNX Runtime cannot load the model, or cannot run it on these inputs."""


class Session:
    def __init__(self, model: onnx.ModelProto, threads: int = 0) -> None:
        import onnxruntime

        model = unsaturated(model)
        onnxruntime.set_default_logger_severity(4)
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = threads
        options.log_severity_level = 4
        try:
            self._session = onnxruntime.InferenceSession(
                model.SerializeToString(), options, providers=["CPUExecutionProvider"], enable_fallback=0
            )
        except Exception as error:  # Its errors share no base class.
            raise RuntimeRefusal(str(error).strip()) from None

    def run(self, feed: Mapping[str, Any]) -> list[Any]:
        try:
            return list(self._session.run(None, dict(feed)))
        except Exception as error:
            raise RuntimeRefusal(str(error).strip()) from None
