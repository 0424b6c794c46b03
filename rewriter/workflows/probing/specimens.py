"""Models that ask about the file as a whole. Each is an accepted model with one thing changed."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from dataclasses import replace

import onnx
from onnx import external_data_helper, helper

from .compiler import MODEL
from .trials import Form, Trial, make

BROKEN = b"This is no ONNX model.\n"


def has_weights(model: onnx.ModelProto) -> bool:
    return any(tensor.data_type != tensor.INT64 and tensor.dims for tensor in model.graph.initializer)


def with_ir(source: onnx.ModelProto, version: int) -> onnx.ModelProto:
    model = copy.deepcopy(source)
    model.ir_version = version
    return model


def with_unknown_operator(source: onnx.ModelProto) -> onnx.ModelProto:
    model = copy.deepcopy(source)
    model.graph.node[0].op_type = "NoSuchOperator"
    return model


def with_constant_nodes(source: onnx.ModelProto) -> onnx.ModelProto:
    model = copy.deepcopy(source)
    for tensor in source.graph.initializer:
        model.graph.node.insert(0, helper.make_node("Constant", [], [tensor.name], tensor.name, value=tensor))
    del model.graph.initializer[:]
    return model


def with_external_data(source: onnx.ModelProto) -> dict[str, bytes]:
    model = copy.deepcopy(source)
    tensor, name = max(model.graph.initializer, key=lambda tensor: len(tensor.raw_data)), f"{MODEL}.data"
    data = tensor.raw_data
    external_data_helper.set_external_data(tensor, name, 0, len(data))
    tensor.ClearField("raw_data")
    return {MODEL: model.SerializeToString(), name: data}


def with_free_sizes(baseline: Trial, has_add: bool) -> Iterator[onnx.ModelProto]:
    """With names, without, and with two names for sizes that have to be equal, as in a skip connection."""
    free = make(replace(baseline.form, is_free=True), baseline.opset)
    assert free
    yield free.model
    nameless = copy.deepcopy(free.model)
    for dim in nameless.graph.input[0].type.tensor_type.shape.dim:
        dim.ClearField("dim_param")
    yield nameless
    if has_add and (pair := make(replace(Form.plain("Add", baseline.form.dtype), is_free=True), baseline.opset)):
        pair.model.graph.input[1].type.tensor_type.shape.dim[2].dim_param = "other"
        yield pair.model
