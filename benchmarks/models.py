"""Synthetic models of any size."""

import math

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

TOKENS, WIDTH, HEADS = 16, 32, 4


class Builder:
    """Writes nodes as PyTorch's exporter does: each with a name, and each small constant as a node."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []
        self._rng = np.random.default_rng(0)

    def add(self, op: str, *inputs: str, **attributes: object) -> str:
        name = f"/{op}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [f"{name}_output_0"], name, **attributes))
        return f"{name}_output_0"

    def constant(self, value: object, dtype: type = np.int64) -> str:
        return self.add("Constant", value=numpy_helper.from_array(np.array(value, dtype)))

    def number(self, value: float) -> str:
        return self.constant(value, np.float32)

    def weight(self, *shape: int) -> str:
        data = self._rng.standard_normal(shape, np.float32) / np.float32(math.sqrt(shape[0]))
        self.weights.append(numpy_helper.from_array(data, f"weight_{len(self.weights)}"))
        return self.weights[-1].name

    def model(self, shape: list[int], output: str) -> onnx.ModelProto:
        x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name in ("x", output))
        graph = helper.make_graph(self.nodes, "benchmark", [x], [y], self.weights)
        return helper.make_model(
            graph, ir_version=8, opset_imports=[helper.make_opsetid("", 14)], producer_name="pytorch"
        )


def _dense(b: Builder, x: str, inputs: int, outputs: int) -> str:
    return b.add("Add", b.weight(outputs), b.add("MatMul", x, b.weight(inputs, outputs)))


def _normalized(b: Builder, x: str) -> str:
    centred = b.add("Sub", x, b.add("ReduceMean", x, axes=[-1]))
    variance = b.add("ReduceMean", b.add("Pow", centred, b.number(2)), axes=[-1])
    y = b.add("Div", centred, b.add("Sqrt", b.add("Add", variance, b.number(1e-5))))
    return b.add("Add", b.add("Mul", y, b.weight(WIDTH)), b.weight(WIDTH))


def _viewed(b: Builder, x: str, *last: int) -> str:
    """x.view(x.size(0), x.size(1), *last)"""
    sizes = [b.add("Gather", b.add("Shape", x), b.constant(axis), axis=0) for axis in (0, 1)]
    parts = [b.add("Unsqueeze", size, b.constant([0])) for size in sizes] + [b.constant([size]) for size in last]
    return b.add("Reshape", x, b.add("Concat", *parts, axis=0))


def _block(b: Builder, x: str) -> str:
    normal = _normalized(b, x)
    q, k, v = (
        b.add("Transpose", _viewed(b, _dense(b, normal, WIDTH, WIDTH), HEADS, WIDTH // HEADS), perm=perm)
        for perm in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
    )
    weights = b.add("Softmax", b.add("Div", b.add("MatMul", q, k), b.number(math.sqrt(WIDTH // HEADS))), axis=-1)
    mixed = _viewed(b, b.add("Transpose", b.add("MatMul", weights, v), perm=[0, 2, 1, 3]), WIDTH)
    x = b.add("Add", x, _dense(b, mixed, WIDTH, WIDTH))
    hidden = _dense(b, _normalized(b, x), WIDTH, 2 * WIDTH)
    gate = b.add("Add", b.add("Erf", b.add("Div", hidden, b.number(math.sqrt(2)))), b.number(1))
    return b.add("Add", x, _dense(b, b.add("Mul", b.add("Mul", hidden, gate), b.number(0.5)), 2 * WIDTH, WIDTH))


def deep(nodes: int) -> onnx.ModelProto:
    """Attention blocks, one after another."""
    b, x = Builder(), "x"
    while len(b.nodes) < nodes:
        x = _block(b, x)
    return b.model([1, TOKENS, WIDTH], x)


def wide(nodes: int) -> onnx.ModelProto:
    """Branches that all read the input, and each need a rewrite."""
    b, total = Builder(), "x"
    while len(b.nodes) < nodes:
        total = b.add("Add", total, b.add("Abs", b.add("Sub", b.number(len(b.nodes)), "x")))
    return b.model([1, TOKENS, WIDTH], total)


def heavy(megabytes: int) -> onnx.ModelProto:
    """Dense layers of 16 MB. Every other one has its weights transposed by a rewrite."""
    b, x, width = Builder(), "x", 2000
    for index in range(megabytes // 16):
        x = b.add("Abs", b.add("Gemm" if index % 2 else "MatMul", x, b.weight(width, width)))
    return b.model([1, width], x)
