"""Reads a node of any opset into the form of the newest. `spelling` goes the other way.

Most differences follow from the schemas: an attribute became an input of the same name, or appeared
with a default that means what the operator did before. The tables hold the rest.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto

from ..protos.schemas import Signature, attribute_value, signature
from ..protos.scopes import qualified_name
from .graph import Absent, Node, Value

RENAMED_OPERATORS = {"Upsample": "Resize", "Scatter": "ScatterElements"}
RENAMED_OPERANDS = {("Pad", "value"): "constant_value", ("TopK", "k"): "K"}
SOFTMAXES = ("Softmax", "LogSoftmax", "Hardmax")
WINDOWED = ("Conv", "ConvTranspose", "ConvInteger", "MaxPool", "AveragePool", "LpPool")

# operator: (opset, what it did before that opset, as attributes). No schema has `flatten`, `per_group`
# or the rounding mode "legacy", which is "floor" on an axis that grows and "ceil" on one that shrinks.
FORMER_MEANING: dict[str, tuple[int, dict[str, Any]]] = {
    **{op: (13, {"flatten": 1}) for op in SOFTMAXES},
    "GroupNormalization": (21, {"per_group": 1}),
    "Resize": (11, {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "legacy"}),
    "RoiAlign": (16, {"coordinate_transformation_mode": "output_half_pixel"}),
}
WITHOUT_EFFECT = ("consumed_inputs", "is_test", "momentum", "seed")  # At inference, where a schema lacks them.


def former_attributes(op: str) -> list[str]:
    return list(FORMER_MEANING.get(op, (0, {}))[1])


def read_node(proto: onnx.NodeProto, inputs: list[Value], outputs: list[Value], opset: int) -> Node:
    attrs = {} if proto.op_type == "Constant" else {a.name: attribute_value(a) for a in proto.attribute[:]}
    op = qualified_name(proto)
    if written := signature(op, opset):
        op = RENAMED_OPERATORS.get(op, op)
        _modernize(op, written, inputs, attrs)
    elif "." not in op:
        op = f"ai.onnx.{op}"  # ONNX Runtime puts a few operators of its own into ONNX's domain.
    node = Node(op, inputs, outputs, attrs, opset)
    node.name, node.source, node.is_verbatim, node.is_given = proto.name, proto, True, True
    return node


def _modernize(op: str, written: Signature, inputs: list[Value], attrs: dict[str, Any]) -> None:
    newest = signature(op)
    assert newest
    if op == "Resize" and written.version < 11 and len(inputs) > 1:
        inputs.insert(1, Absent())
    for name, default in written.defaults.items():
        if name in newest.attributes or op == "DFT":
            attrs.setdefault(name, default)
    for name in [name for name in attrs if name not in newest.attributes]:
        if (operand := RENAMED_OPERANDS.get((op, name), name)) in newest.inputs:
            index = newest.inputs.index(operand)
            inputs += [Absent() for _ in range(len(inputs), index + 1)]
            inputs[index] = Value.of(_as_tensor(op, attrs.pop(name), written.attributes[name]))
        elif name in WITHOUT_EFFECT or attrs[name] == written.defaults.get(name):
            del attrs[name]
    changed_at, meaning = FORMER_MEANING.get(op, (0, {}))
    if written.version < changed_at:
        attrs.update(meaning)
    if op == "GridSample":
        attrs["mode"] = attrs["mode"].removeprefix("bi")


def _as_tensor(op: str, value: Any, kind: int) -> np.ndarray[Any, Any]:
    is_integer = kind in (AttributeProto.INT, AttributeProto.INTS)
    return np.array(value, np.int64 if is_integer else np.float32, ndmin=int(op == "TopK"))


def default_attributes(node: Node) -> dict[str, Any]:
    """What the node's attributes are when left out, as far as its operands' shapes tell."""
    newest = signature(node.op)
    if newest is None:
        return {}
    if node.op == "Split" and node["split"] is None:
        return {**newest.defaults, "num_outputs": len(node.outputs)}
    if node.op == "Transpose" and (shape := node.inputs[0].known_shape):
        return {"perm": list(reversed(range(len(shape))))}
    if node.op not in WINDOWED:
        return newest.defaults
    defaults = dict(newest.defaults)
    if "Conv" in node.op and node.inputs[1].is_static:
        defaults["kernel_shape"] = list(node.inputs[1].shape[2:])
    if axes := len(node["kernel_shape"] or defaults.get("kernel_shape", ())):
        defaults |= {"strides": [1] * axes, "dilations": [1] * axes, "pads": [0] * 2 * axes}
        if node.op == "ConvTranspose":
            defaults["output_padding"] = [0] * axes
    return defaults


def complete(node: Node) -> None:
    """Fills in defaults, and drops old meanings where the operands show them to equal today's."""
    attrs = node.attrs
    for name, default in default_attributes(node).items():
        attrs.setdefault(name, default)
    if "flatten" in attrs and is_last_axis(node):
        del attrs["flatten"]
        attrs["axis"] = -1
    elif attrs.get("auto_pad") == "VALID":
        attrs["auto_pad"] = "NOTSET"
    elif attrs.get("nearest_mode") == "legacy" and only_grows(node):
        attrs["nearest_mode"] = "floor"
    elif attrs.get("noop_with_empty_axes") and node["axes"] and node["axes"].is_static and node["axes"].size:
        attrs["noop_with_empty_axes"] = 0
    if node.op in ("Clip", "Pad") and (dtype := node.inputs[0].known_dtype):
        for value in node.inputs[1 + (node.op == "Pad") : 3]:
            if node.opset < 11 and node.is_verbatim and value.is_constant and value.dtype != dtype:
                value.adopt(Value.of(_saturated(value.data, dtype)))


def _saturated(data: np.ndarray[Any, Any], dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
    with np.errstate(over="ignore"):
        return data.astype(dtype)


def is_last_axis(node: Node) -> bool:
    shape = node.inputs[0].known_shape
    return bool(node["axis"] == -1 or (shape and node["axis"] == len(shape) - 1))


def only_grows(node: Node) -> bool:
    scales = node["scales"]
    return bool(scales and scales.is_constant and (scales.data >= 1).all())
