"""Steps that the rules for ONNX Runtime's own operators share."""

import numpy as np

from rewriter import Value, op


def biased(x: Value, bias: Value | None) -> Value:
    return x + bias if bias else x


def positions(x: Value, axis: int) -> Value:
    """0, 1, 2 and so on along an axis of `x`, whose length may be free."""
    if isinstance(length := x.shape[axis], int):
        return Value.of(np.arange(length, dtype=np.int64))
    counted = op.Range(np.int64(0), op.Gather(op.Shape(x), np.int64(axis)), np.int64(1))
    counted.known_shape = (length,)
    return counted
