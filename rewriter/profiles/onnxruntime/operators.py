"""Limits on single nodes."""

from __future__ import annotations

import numpy as np

from ...files import ModelFile
from ...graph import Node
from ...target import Effect, Scope, limit
from .kernels import NEWEST_ML_OPSET, has_kernel

EXPANDED = "CastLike Gelu HardSwish Mish"  # These have no kernel, and it replaces them by their definitions.


@limit(Effect.REFUSED, scope=Scope.MODEL)
def newer_domain(file: ModelFile) -> bool:
    """ai.onnx.ml is read up to version 4, even where no node uses it."""
    return any(entry.domain == "ai.onnx.ml" and entry.version > NEWEST_ML_OPSET for entry in file.proto.opset_import)


@limit(Effect.REFUSED)
def missing_kernel(node: Node) -> bool:
    """It has no kernel for these types at this opset."""
    if node.op in EXPANDED.split():
        return node.op != "CastLike" and node.output.dtype != np.float32
    return node.op != "Constant" and not has_kernel(node)
