"""Reads a node of any opset into the form of the newest, and writes that form for any opset.

Most differences follow from the schemas: an attribute became an input of the same name, or appeared
with a default that means what the operator did before. The tables hold the rest.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto

from .dims import Dim, is_static
from .errors import Declined, require
from .graph import Absent, Node, Value
from .schemas import NEWEST_OPSET, Signature, attribute_value, make_attribute, signature
from .scopes import DEFAULT_DOMAINS, qualified_name

RENAMED_OPERATORS = {"Upsample": "Resize", "Scatter": "ScatterElements"}
_RENAMED_OPERANDS = {("Pad", "value"): "constant_value", ("TopK", "k"): "K"}
_SOFTMAXES = ("Softmax", "LogSoftmax", "Hardmax")
_WINDOWED = ("Conv", "ConvTranspose", "ConvInteger", "MaxPool", "AveragePool", "LpPool")

# operator: (opset, what it did before that opset, as attributes). No schema has `flatten`, `per_group`
# or the rounding mode "legacy", which is "floor" on an axis that grows and "ceil" on one that shrinks.
_FORMER_MEANING: dict[str, tuple[int, dict[str, Any]]] = {
    **{op: (13, {"flatten": 1}) for op in _SOFTMAXES},
    "GroupNormalization": (21, {"per_group": 1}),
    "Resize": (11, {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "legacy"}),
    "RoiAlign": (16, {"coordinate_transformation_mode": "output_half_pixel"}),
}
_FIRST_OPSET_OF_CHOICE = {
    ("Pad", "wrap"): 19,
    ("Resize", "cubic"): 11,
    ("Resize", "half_pixel_symmetric"): 19,
    **{(op, choice): 18 for op in ("ScatterElements", "ScatterND") for choice in ("max", "min")},
}
_WITHOUT_EFFECT = (
    "consumed_inputs",
    "is_test",
    "momentum",
    "seed",
)  # At inference, where a schema lacks them.


def former_attributes(op: str) -> list[str]:
    return list(_FORMER_MEANING.get(op, (0, {}))[1])


# Reading


def read_node(proto: onnx.NodeProto, inputs: list[Value], outputs: list[Value], opset: int) -> Node:
    attrs = {} if proto.op_type == "Constant" else {a.name: attribute_value(a) for a in proto.attribute[:]}
    op = qualified_name(proto)
    if written := signature(op, opset):
        op = RENAMED_OPERATORS.get(op, op)
        _modernize(op, written, inputs, attrs)
    elif "." not in op:
        op = f"ai.onnx.{op}"  # ONNX Runtime puts a few operators of its own into ONNX's domain.
    node = Node(op, inputs, outputs, attrs, opset)
    node.name, node.source, node.is_verbatim = proto.name, proto, True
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
        if (operand := _RENAMED_OPERANDS.get((op, name), name)) in newest.inputs:
            index = newest.inputs.index(operand)
            inputs += [Absent() for _ in range(len(inputs), index + 1)]
            inputs[index] = Value.of(_as_tensor(op, attrs.pop(name), written.attributes[name]))
        elif name in _WITHOUT_EFFECT or attrs[name] == written.defaults.get(name):
            del attrs[name]
    changed_at, meaning = _FORMER_MEANING.get(op, (0, {}))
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
    if node.op not in _WINDOWED:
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
    if "flatten" in attrs and _is_last_axis(node):
        del attrs["flatten"]
        attrs["axis"] = -1
    elif attrs.get("auto_pad") == "VALID":
        attrs["auto_pad"] = "NOTSET"
    elif attrs.get("nearest_mode") == "legacy" and _only_grows(node):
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


def _is_last_axis(node: Node) -> bool:
    shape = node.inputs[0].known_shape
    return bool(node["axis"] == -1 or (shape and node["axis"] == len(shape) - 1))


def _only_grows(node: Node) -> bool:
    scales = node["scales"]
    return bool(scales and scales.is_constant and (scales.data >= 1).all())


# Writing


@dataclass
class Spelling:
    """A node as one opset has it."""

    op: str
    inputs: list[Value]
    attrs: dict[str, Any]
    signature: Signature | None

    def to_proto(self, inputs: Sequence[str], outputs: Sequence[str]) -> onnx.NodeProto:
        domain, _, op_type = self.op.rpartition(".")
        kinds = self.signature.attributes if self.signature else {}
        attributes = [make_attribute(name, self.attrs[name], kinds.get(name)) for name in sorted(self.attrs)]
        return onnx.NodeProto(
            op_type=op_type,
            domain=None if domain in DEFAULT_DOMAINS else domain,
            input=inputs,
            output=outputs,
            attribute=attributes,
        )


def written_inputs(node: Node) -> list[Value]:
    """The inputs of a verbatim node in the places that its proto has them."""
    assert node.source
    gained_roi = node.op == "Resize" and node.opset < 11
    return (node.inputs[::2] if gained_roi else node.inputs)[: len(node.source.input)]


def move(node: Node, opset: int) -> None:
    """Has the node written in another opset from now on. `spell` tells whether it can be."""
    lacks_axes = node.op == "MeanVarianceNormalization" and not node.writes("axes")  # ONNX's checker needs them.
    if lacks_axes or signature(node.written_op, opset) is not signature(node.written_op, node.opset):
        node.is_verbatim = False
    node.opset = opset


def spell(node: Node, opset: int) -> Spelling:
    """The one node that means the same at `opset`, with every default spelt out. Declines if there is none."""
    if node.spelt is None or node.spelt[0] != opset:
        node.spelt = opset, _spell(node, opset)
    spelling: Spelling = node.spelt[1]
    return spelling


def _spell(node: Node, opset: int) -> Spelling:
    newest = signature(node.op)
    if newest is None:
        return Spelling(node.op, node.operands, node.attrs, None)
    op = next((old for old, new in RENAMED_OPERATORS.items() if new == node.op and signature(old, opset)), None)
    written = signature(node.op, opset) or (signature(op, opset) if op else None)
    if written is None:
        raise Declined(f"opset {opset} has no {node.op}")
    spelling = Spelling(written.schema.name, node.operands, dict(node.attrs), written)
    if adapt := _WRITERS.get(node.op):
        adapt(node, spelling, written.version)
    _count_axes_from_the_front(node, spelling)
    _drop_newer_attributes(node, spelling, newest, written, opset)
    _turn_inputs_into_attributes(node, spelling, newest, written, opset)
    _require_types(node, spelling, written, opset)
    return spelling


def spell_newest(node: Node) -> Spelling:
    """The form from which types are inferred. Old meanings have the same types, so they are left out."""
    newest = signature(node.op)
    assert newest
    attrs = {name: value for name, value in node.attrs.items() if name in newest.attributes}
    spelling = Spelling(node.op, node.operands, attrs, newest)
    if node.op in _WINDOWED:
        _write_windowed(node, spelling, NEWEST_OPSET)
    return spelling


def _drop_newer_attributes(node: Node, spelling: Spelling, newest: Signature, written: Signature, opset: int) -> None:
    changed_at, meaning = _FORMER_MEANING.get(node.op, (0, {}))
    implied = default_attributes(node) | (meaning if written.version < changed_at else {})
    for name in [name for name in spelling.attrs if name not in written.attributes]:
        value = spelling.attrs.pop(name)
        require(name in _WITHOUT_EFFECT or value == implied.get(name), f"opset {opset} has no {name}={value}")
    for name, value in spelling.attrs.items():
        if isinstance(value, str):
            first = _FIRST_OPSET_OF_CHOICE.get((node.op, value), 0)
            require(opset >= first and value != "legacy", f"opset {opset} has no {name}={value}")
    if written.version < changed_at and node.op not in (*_SOFTMAXES, "Resize"):
        require(meaning.items() <= node.attrs.items(), f"{node.op} means something else at opset {opset}")


def _turn_inputs_into_attributes(
    node: Node, spelling: Spelling, newest: Signature, written: Signature, opset: int
) -> None:
    if not written.is_variadic:
        former = {new: old for (op, old), new in _RENAMED_OPERANDS.items() if op == node.op}
        kept = len(written.inputs)
        for name, value in zip(newest.inputs[kept:], spelling.inputs[kept:], strict=False):
            name = former.get(name, name)
            if value.is_absent:
                continue
            require(name in written.attributes, f"opset {opset} has no input {name!r} of {node.op}")
            require(value.is_constant, f"opset {opset} needs {name!r} of {node.op} to be constant")
            is_list = written.attributes[name] in (AttributeProto.INTS, AttributeProto.FLOATS)
            if value.size:
                spelling.attrs[name] = value.data.ravel().tolist() if is_list else value.data.item()
            else:
                require(node.op.startswith("Reduce"), f"opset {opset} cannot hold an empty {name!r}")
        del spelling.inputs[kept:]
    while spelling.inputs and spelling.inputs[-1].is_absent:
        spelling.inputs.pop()
    require(len(spelling.inputs) >= written.required_inputs, f"opset {opset} needs every input of {node.op}")
    require(len(node.outputs) <= written.schema.max_output, f"{node.op} has fewer outputs at opset {opset}")
    for name, default in written.defaults.items():
        spelling.attrs.setdefault(name, default)


def _require_types(node: Node, spelling: Spelling, written: Signature, opset: int) -> None:
    bound: dict[str, np.dtype[Any]] = {}
    formals = [written.input_type(index) for index in range(len(spelling.inputs))]
    operands = [
        *zip(spelling.inputs, formals, strict=True),
        *zip(node.outputs, written.output_types, strict=False),
    ]
    for value, (variable, allowed) in operands:
        if (dtype := value.known_dtype) is None:
            continue
        if dtype not in allowed or (bound.setdefault(variable, dtype) != dtype and not node.subgraphs):
            raise Declined(f"{node.op} takes no {dtype} there at opset {opset}")


def _count_axes_from_the_front(node: Node, spelling: Spelling) -> None:
    """Negative axes came with opset 11, and many backends never learnt them."""
    if not spelling.inputs or node.op in ("ConcatFromSequence", "DFT"):
        return
    grows = node.op in ("Unsqueeze", "OneHot")
    shape = (node.output if grows else spelling.inputs[0]).known_shape
    if not shape:
        return
    if spelling.attrs.get("axis", 0) < 0:
        spelling.attrs["axis"] += len(shape)
    axes = node["axes"]
    if isinstance(axes, Value) and axes.is_constant and axes in spelling.inputs:
        # Inference for the old Squeeze also needs them in order.
        counted = axes.data.ravel() % len(shape)
        counted = np.sort(counted) if node.op.endswith("queeze") else counted
        if not np.array_equal(counted, axes.data):
            spelling.inputs[spelling.inputs.index(axes)] = Value.of(counted)


def _write_windowed(node: Node, spelling: Spelling, version: int) -> None:
    if node["auto_pad"] != "NOTSET" or node["output_shape"]:
        spelling.attrs.pop("pads", None)
        if node["ceil_mode"]:  # SAME leaves nothing to round, but inference before opset 22 counts one window more.
            spelling.attrs["ceil_mode"] = 0
    elif node["ceil_mode"] and version < 22 and is_static(node.inputs[0].shape[2:]):
        # Before opset 22, inference also counts a last window that begins in the padding, and runtimes do not.
        axes, lengths = len(node["kernel_shape"]), list(node.output.shape[2:])
        spans = np.multiply(np.subtract(node["kernel_shape"], 1), node["dilations"]) + 1
        places = (
            np.add([*map(int, node.inputs[0].shape[2:])], node["pads"][:axes]) + node["pads"][axes:] - spans
        ) / node["strides"] + 1
        if lengths == np.floor(places).tolist():
            spelling.attrs["ceil_mode"] = 0
        else:
            require(lengths == np.ceil(places).tolist(), "before opset 22, `ceil_mode` gives another shape")


def _write_conv_transpose(node: Node, spelling: Spelling, version: int) -> None:
    _write_windowed(node, spelling, version)
    pairs = zip(node["output_padding"] or (), node["strides"] or (), strict=False)
    require(all(extra < stride for extra, stride in pairs), "`output_padding` must be less than the stride")


def _write_softmax(node: Node, spelling: Spelling, version: int) -> None:
    if version < 13 and "flatten" not in node.attrs and not _is_last_axis(node):
        behind = node.inputs[0].shape[node["axis"] :][1:]
        require(all(size == 1 for size in behind), f"before opset 13, {node.op} spans all axes from `axis` on")


def _write_resize(node: Node, spelling: Spelling, version: int) -> None:
    attrs, inputs = spelling.attrs, spelling.inputs
    if version < 11:
        require(node["sizes"] is None, "before opset 11, Resize takes only scales")
        if attrs["mode"] != "nearest" or (attrs["nearest_mode"] == "floor" and _only_grows(node)):
            attrs["nearest_mode"] = "legacy"
        require(version == 10 or _only_grows(node), "before opset 10, Resize only enlarges")
        spelling.inputs = [inputs[0], inputs[2]]
        if version < 9:
            attrs["scales"] = spelling.inputs.pop().data.tolist()
        return
    if attrs["mode"] != "nearest":
        attrs["nearest_mode"] = "round_prefer_floor"
    require(version < 13 or attrs["coordinate_transformation_mode"] != "tf_half_pixel_for_nn")
    for index in (1, 2):
        if version < 13 and inputs[index].is_absent:
            inputs[index] = Value.of(np.zeros(0, np.float32))
        elif version >= 13 and inputs[index].known_shape == (0,):
            inputs[index] = Absent()


def _write_split(node: Node, spelling: Spelling, version: int) -> None:
    shape, parts = node.inputs[0].known_shape, node["num_outputs"]
    was_even = node.source and all(written.name != "num_outputs" for written in node.source.attribute)
    if version < 18 and parts and not (was_even and shape is None):
        length = node.inputs[0].shape[node["axis"]]
        if not (was_even and isinstance(length, Dim)) and length % parts:
            lengths = np.array([part.shape[node["axis"]] for part in node.outputs], np.int64)
            spelling.inputs = [node.inputs[0], Value.of(lengths)]


def _write_slice(node: Node, spelling: Spelling, version: int) -> None:
    if version < 10 and node["steps"] and node["steps"].is_constant and (node["steps"].data == 1).all():
        spelling.inputs.pop()
    elif node["steps"] and not node["axes"] and node["starts"].is_static:
        spelling.inputs[3] = Value.of(np.arange(node["starts"].size, dtype=node["starts"].dtype))


def _write_grid_sample(node: Node, spelling: Spelling, version: int) -> None:
    if version < 20:
        require(node.inputs[0].rank == 4, "before opset 20, GridSample takes only images")
        spelling.attrs["mode"] = {"linear": "bilinear", "cubic": "bicubic"}.get(node["mode"], node["mode"])


def _write_extremum(node: Node, spelling: Spelling, version: int) -> None:
    if version < 8:
        require(len({value.shape for value in node.inputs}) == 1, f"before opset 8, {node.op} does not broadcast")


def _write_mod(node: Node, spelling: Spelling, version: int) -> None:
    require(version >= 28 or node["fmod"] or node.output.dtype.kind != "f", "before opset 28, floats need fmod=1")


def _write_clip(node: Node, spelling: Spelling, version: int) -> None:
    if version < 11 and node["min"] and node["max"]:
        require(node["min"].data <= node["max"].data, "before opset 11, the bounds cannot cross")


def _write_gemm(node: Node, spelling: Spelling, version: int) -> None:
    shape = node.inputs[0].known_shape
    require(version >= 29 or shape is None or len(shape) == 2, "before opset 29, Gemm takes only matrices")


def _write_scan(node: Node, spelling: Spelling, version: int) -> None:
    require((version < 9) == (node.body_opset < 9), "before opset 9, Scan has a batch axis")


def _write_gather(node: Node, spelling: Spelling, version: int) -> None:
    x, indices = node.inputs[:2]
    if version < 11 and indices.is_constant and (indices.data < 0).any():  # Negative ones came with opset 11.
        spelling.inputs[1] = Value.of(np.asarray(indices.data % int(x.shape[node["axis"]])))


def _write_dft(node: Node, spelling: Spelling, version: int) -> None:
    if version < 20 and node["axis"] is None:
        spelling.attrs["axis"] = node.inputs[0].rank - 2


_WRITERS: dict[str, Callable[[Node, Spelling, int], None]] = {
    **dict.fromkeys(_WINDOWED, _write_windowed),
    **dict.fromkeys(_SOFTMAXES, _write_softmax),
    **dict.fromkeys(("Max", "Min", "Sum", "Mean"), _write_extremum),
    "ConvTranspose": _write_conv_transpose,
    **dict.fromkeys(("Gather", "ScatterElements"), _write_gather),
    "Clip": _write_clip,
    "DFT": _write_dft,
    "Gemm": _write_gemm,
    "Mod": _write_mod,
    "Scan": _write_scan,
    "GridSample": _write_grid_sample,
    "Resize": _write_resize,
    "Slice": _write_slice,
    "Split": _write_split,
}
