"""Limits on how a model is written."""

from __future__ import annotations

import numpy as np
import onnx

from rewriter import Effect, Node, Scope, Value, limit
from rewriter.authoring import ModelFile

_READ_SINCE = {
    11: "Concat ConvTranspose Flatten Resize",
    12: "MaxPool",
    13: """Ceil Erf Floor GatherElements GatherND Less LogSoftmax Mod ReduceMax ReduceMin ReduceProd Slice Softmax Split
        Squeeze Unsqueeze""",
    15: "BatchNormalization",
    16: "GreaterOrEqual",
}
_FIRST_OPSET = {op: opset for opset, names in _READ_SINCE.items() for op in names.split()}
_OLDEST_OPSET = 7


@limit(Effect.REFUSED, scope=Scope.MODEL)
def invalid_model(file: ModelFile) -> bool:
    """The importer insists on ONNX's checker, which wants sorted nodes, a named graph and declared shapes."""
    try:
        onnx.checker.check_model(file.proto)
    except onnx.checker.ValidationError:
        return True
    except ValueError:  # Past 2 GiB, where the importer does without it too.
        pass
    return False


@limit(Effect.REFUSED)
def old_opset(node: Node) -> bool:
    """The operator is read only from a later opset on."""
    return node.opset < _FIRST_OPSET.get(node.op, _OLDEST_OPSET)


@limit(Effect.REFUSED, scope=Scope.EDGE)
def stored_form(value: Value, reader: Node) -> bool:
    """A weight must be dense, and one of float16 must be stored as raw data."""
    if isinstance(value.stored, onnx.TensorProto):
        return value.dtype == np.float16 and not value.stored.HasField("raw_data")
    return value.stored is not None
