"""A model's nodes, inputs and outputs, as the boxes of the picture."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

import onnx
from onnx import AttributeProto, TensorProto, helper, numpy_helper

from ..ir.model import read_graph
from ..protos.scopes import all_graphs, in_running_order, names_read, qualified_name, subgraphs
from ..protos.summary import interface_of
from ..protos.weights import is_external
from ..support.errors import RewriterError
from .text import counted, shown

_DYNAMO_SCOPES = "pkg.torch.onnx.name_scopes"
_DEEPEST_SCOPE = 12
_MOST_NUMBERS = 8  # A longer constant is a weight, and is not read.


@dataclass(eq=False)
class Box:
    kind: Literal["node", "constant", "input", "output"]
    name: str
    op: str
    reads: tuple[str, ...] = ()
    gives: tuple[str, ...] = ()
    scope: tuple[str, ...] = ()
    attributes: tuple[str, ...] = ()
    sources: list[Box] = field(default_factory=list, repr=False)  # The boxes that give what it reads.


@dataclass(frozen=True)
class Flow:
    """The main graph of a model."""

    boxes: list[Box]  # In running order.
    types: dict[str, str]  # For each tensor, what is known of it, as in "constant int64[2] = [1, -1]".


def read_flow(model: onnx.ModelProto) -> Flow:
    graph, (inputs, outputs) = model.graph, interface_of(model)
    stored = {tensor.name for tensor in graph.initializer} | {each.values.name for each in graph.sparse_initializer}
    boxes = [Box("input", value.name, "input", gives=(value.name,)) for value in inputs]
    boxes += [_node_box(node, stored) for node in in_running_order(graph.node, stored | {v.name for v in inputs})]
    boxes += [Box("output", value.name, "output", reads=(value.name,)) for value in outputs]
    givers = {name: box for box in boxes for name in box.gives}
    for box in boxes:
        box.sources = list(dict.fromkeys(givers[name] for name in box.reads if name in givers))
    declared = {value.name: type_text(value.type, value.shape) for value in (*inputs, *outputs)}
    return Flow(boxes, declared | _inferred_types(model) | _constants(graph))


def _node_box(node: onnx.NodeProto, stored: set[str]) -> Box:
    op, reads, gives = qualified_name(node), tuple(names_read(node)), tuple(filter(None, node.output))
    name = node.name or next(iter(gives), "")
    is_constant = op == "Constant" or (op == "Identity" and stored.issuperset(reads))
    attributes = tuple(shown(f"{each.name} = {_attribute(each)}") for each in node.attribute)
    if inner := [graph for outer in subgraphs(node) for graph in all_graphs(outer)]:
        attributes += (f"It holds {counted(sum(len(graph.node) for graph in inner), 'node')}.",)
    return Box("constant" if is_constant else "node", name, op, reads, gives, _scope(node, name), attributes)


def _scope(node: onnx.NodeProto, name: str) -> tuple[str, ...]:
    """The modules around a node, from the outermost."""
    recorded = next((str(entry.value) for entry in node.metadata_props if entry.key == _DYNAMO_SCOPES), "")
    if modules := re.findall("'([^']*)'", recorded)[:-1]:  # As in ['', 'layers.0', 'layers.0.attn', 'softmax'].
        path = _dotted(modules[-1])
    elif "/" in (first := str(name).partition(";")[0]):  # TensorFlow joins the names of fused nodes by semicolons.
        path = first.split("/")[:-1]
    else:
        path = _dotted(first)[:-1]
    return tuple(filter(None, path))[:_DEEPEST_SCOPE]


def _dotted(name: str) -> list[str]:
    """An index stays with its list, as in layers.0."""
    return re.split(r"\.(?!\d)", name)


def _attribute(attribute: AttributeProto) -> str:
    match attribute.type:
        case AttributeProto.TENSOR:
            return _tensor(attribute.t)
        case AttributeProto.STRING:
            return attribute.s.decode(errors="replace")
        case AttributeProto.STRINGS:
            return _listed(text.decode(errors="replace") for text in attribute.strings)
        case AttributeProto.INT | AttributeProto.FLOAT:
            return _number(helper.get_attribute_value(attribute))
        case AttributeProto.INTS | AttributeProto.FLOATS:
            return _listed(helper.get_attribute_value(attribute))
    return f"({AttributeProto.AttributeType.Name(attribute.type).lower()})"


def _inferred_types(model: onnx.ModelProto) -> dict[str, str]:
    with suppress(RewriterError):  # A model that cannot be read is still worth a picture.
        values = (value for node in read_graph(model) for value in node.outputs)
        types = {v.name: type_text(v.known_dtype, v.known_shape) for v in values if v.known_dtype is not None}
        return {name: re.sub(r"\?\d+", "?", text) for name, text in types.items()}  # Their numbers differ by run.
    return {}


def _constants(graph: onnx.GraphProto) -> dict[str, str]:
    nodes = (node for node in graph.node if qualified_name(node) == "Constant" and node.output)
    written = {node.output[0]: _attribute(attribute) for node in nodes for attribute in node.attribute}
    written |= {tensor.name: _tensor(tensor) for tensor in graph.initializer}
    return {name: f"constant {text}" for name, text in written.items()}


def _tensor(tensor: TensorProto) -> str:
    described = type_text(helper.tensor_dtype_to_np_dtype(tensor.data_type), tensor.dims)
    if is_external(tensor) or math.prod(tensor.dims) > _MOST_NUMBERS or tensor.data_type == TensorProto.STRING:
        return described
    numbers = numpy_helper.to_array(tensor).ravel().tolist()
    return f"{described} = {_listed(numbers) if tensor.dims else _number(numbers[0])}"


def type_text(element: object, shape: Iterable[object] | None) -> str:
    return f"{element}{'' if shape is None else _listed(shape)}"


def _listed(values: Iterable[Any]) -> str:
    return f"[{', '.join(map(_number, values))}]"


def _number(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)
