"""What a model takes, gives and is made of."""

from __future__ import annotations

import math
from collections import Counter

import onnx

from .pins import fed_inputs
from .reports import ModelSummary, TensorSummary
from .schemas import numpy_type
from .scopes import all_graphs, qualified_name


def summarize(proto: onnx.ModelProto) -> ModelSummary:
    graphs, fed = list(all_graphs(proto.graph)), fed_inputs(proto)
    nodes = [node for graph in graphs for node in graph.node]
    weights = [tensor for graph in graphs for tensor in graph.initializer]
    weights += [attribute.t for node in nodes for attribute in node.attribute if attribute.HasField("t")]
    return ModelSummary(
        inputs=tuple(_tensor(value) for value in proto.graph.input if value.name in fed),
        outputs=tuple(map(_tensor, proto.graph.output)),
        weights_listed_as_inputs=len(proto.graph.input) - len(fed),
        ir_version=proto.ir_version,
        opsets={entry.domain or "ai.onnx": entry.version for entry in proto.opset_import},
        producer=f"{proto.producer_name} {proto.producer_version}".strip(),
        operators=dict(Counter(map(qualified_name, nodes)).most_common()),
        weight_bytes=sum(math.prod(t.dims) * numpy_type(t.data_type).itemsize for t in weights),
    )


def _tensor(value: onnx.ValueInfoProto) -> TensorSummary:
    tensor = value.type.tensor_type
    if not tensor.elem_type:
        return TensorSummary(value.name, (value.type.WhichOneof("value") or "unknown").removesuffix("_type"), None)
    shape = tuple(dim.dim_value if dim.dim_value > 0 else dim.dim_param or "?" for dim in tensor.shape.dim)
    return TensorSummary(value.name, str(numpy_type(tensor.elem_type)), shape if tensor.HasField("shape") else None)
