"""What running and comparing quantized models needs to know."""

from __future__ import annotations

from collections.abc import Iterator
from copy import deepcopy

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from .scopes import Names, all_nodes, qualified_name
from .weights import decode

# Which inputs of each integer product are its weights and their zero point.
_PRODUCTS = {
    "ConvInteger": (1, 3),
    "MatMulInteger": (1, 3),
    "QLinearConv": (3, 5),
    "QLinearMatMul": (3, 5),
    "com.microsoft.DynamicQuantizeMatMul": (1, 3),
    "com.microsoft.MatMulIntegerToFloat": (1, 5),
    "com.microsoft.QGemm": (3, 5),
}
_LOOKED_UP = ("com.microsoft.QLinearLeakyRelu", "com.microsoft.QLinearSigmoid")
_QUANTIZERS = ("DynamicQuantize", "QGemm", "QLinear", "QuantizeLinear")


def is_quantized(proto: onnx.ModelProto) -> bool:
    """Whether the model rounds values to steps, so that an error in a last bit can become a whole one."""
    return any(node.op_type.startswith(_QUANTIZERS) for node in all_nodes(proto))


def with_zero_points_listed(source: onnx.ModelProto) -> onnx.ModelProto:
    """ONNX Runtime aborts the process if these omit their last, optional input rather than give it an empty name."""

    def short_nodes(proto: onnx.ModelProto) -> list[onnx.NodeProto]:
        return [node for node in all_nodes(proto) if qualified_name(node) in _LOOKED_UP and len(node.input) == 4]

    if not short_nodes(source):
        return source
    for node in short_nodes(proto := deepcopy(source)):
        node.input.append("")
    return proto


def unsaturated(source: onnx.ModelProto) -> onnx.ModelProto:
    """An equal model in which no unsigned bytes are multiplied by signed weights.

    On x86 without VNNI, ONNX Runtime adds such products in pairs that saturate at 16 bits. It does not for unsigned
    weights, which are 128 higher, like their zero point.
    """
    if not any(_mixed_products(source)):
        return source
    proto = deepcopy(source)
    stored, names = {tensor.name: tensor for tensor in proto.graph.initializer}, Names(proto.graph)
    for node in list(_mixed_products(proto)):
        for index in _PRODUCTS[qualified_name(node)]:
            node.input.extend([""] * (index + 1 - len(node.input)))
            signed = decode(stored[node.input[index]]) if node.input[index] else np.zeros((), np.int8)
            node.input[index] = names.fresh("unsigned")
            unsigned = (signed.astype(np.int16) + 128).astype(np.uint8)
            proto.graph.initializer.append(numpy_helper.from_array(unsigned, node.input[index]))
    return proto


def _mixed_products(proto: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    """Those of the main graph whose weights are stored as int8, and whose other operand is known to be unsigned."""
    graph = proto.graph
    types = {value.name: value.type.tensor_type.elem_type for value in graph.input}
    signed = {tensor.name for tensor in graph.initializer if tensor.data_type == TensorProto.INT8} - set(types)
    types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "DynamicQuantizeLinear":
            types |= dict.fromkeys(node.output[::2], TensorProto.UINT8)
        if places := _PRODUCTS.get(qualified_name(node)):
            weights = {name for index, name in enumerate(node.input) if index in places and name}
            is_unsigned = "Dynamic" in node.op_type or TensorProto.UINT8 in map(types.get, node.input)
            if is_unsigned and weights and weights <= signed:
                yield node
