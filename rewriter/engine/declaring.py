"""States the shapes of a result's inner tensors."""

from __future__ import annotations

import onnx
from onnx import helper

from ..ir.graph import Graph, Node, Value
from ..protos.schemas import onnx_type
from ..targets.forms import drops_a_window


def declare_shapes(graph: Graph, proto: onnx.GraphProto) -> None:
    """Adds the type and shape of each inner tensor to the graph as it was written, so that a viewer shows them."""
    declared, disputed = {value.name for value in (*proto.value_info, *proto.output)}, set[Value]()
    names = {dim.dim_param for value in proto.input for dim in value.type.tensor_type.shape.dim}
    for node in graph:
        if _has_disputed_shape(node) or (disputed and not disputed.isdisjoint(node.inputs)):
            disputed.update(node.outputs)
        for value in node.outputs if node.output not in disputed else ():
            if value.known_dtype is not None and value.known_shape is not None and value.name not in declared:
                sizes = [x if isinstance(x, int) else str(x) if str(x) in names else None for x in value.shape]
                proto.value_info.append(helper.make_tensor_value_info(value.name, onnx_type(value.dtype), sizes))


def _has_disputed_shape(node: Node) -> bool:
    """Whether releases of ONNX infer different ones. A backend may refuse a file that states another."""
    if node.attrs.get("ceil_mode"):
        is_known = "." not in node.op and node.inputs[0].is_static and node.output.is_static
        return not is_known or bool(drops_a_window(node))
    return bool(node.attrs.get("output_shape"))
