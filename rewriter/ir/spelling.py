"""Writes a node, which is held in the form of the newest opset, as any opset has it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, helper

from ..protos.schemas import NEWEST_OPSET, Signature, is_deprecated, make_attribute, signature
from ..protos.scopes import DEFAULT_DOMAINS
from ..support.errors import Declined, require
from .dims import Dim
from .graph import Absent, Node, Value
from .opsets import (
    FORMER_MEANING,
    RENAMED_OPERANDS,
    RENAMED_OPERATORS,
    SOFTMAXES,
    WINDOWED,
    WITHOUT_EFFECT,
    default_attributes,
    is_last_axis,
    only_grows,
)

_FIRST_OPSET_OF_CHOICE = {
    ("Pad", "wrap"): 19,
    ("Resize", "cubic"): 11,
    ("Resize", "half_pixel_symmetric"): 19,
    **{(op, choice): 18 for op in ("ScatterElements", "ScatterND") for choice in ("max", "min")},
}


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
    """The inputs as the file has them: without those that the node's opset has as attributes."""
    if not (node.source and node.is_verbatim):
        return spell(node, node.opset).inputs
    gained_roi = node.op == "Resize" and node.opset < 11
    return (node.inputs[::2] if gained_roi else node.inputs)[: len(node.source.input)]


def move(node: Node, opset: int) -> None:
    """Has the node written in another opset from now on. `spell` tells whether it can be."""
    if _fails_the_checker(node) or signature(node.written_op, opset) is not signature(node.written_op, node.opset):
        node.is_verbatim = False
    node.opset = opset


def as_written(node: Node) -> onnx.NodeProto | None:
    """But for the names. None for a new node that its opset has with other inputs than the newest does."""
    if node.is_verbatim:
        return node.source
    with suppress(Declined):
        if (spelling := spell(node, node.opset)).inputs == node.inputs and spelling.op == node.op:
            return spelling.to_proto([""] * len(node.inputs), [])
    return None


def without_defaults(written: onnx.NodeProto, opset: int) -> onnx.NodeProto:
    """A copy with only the attributes that say something."""
    known = signature(written.op_type, opset) if written.domain in DEFAULT_DOMAINS else None
    defaults = {name: each.default_value for name, each in known.schema.attributes.items()} if known else {}

    def is_default(given: onnx.AttributeProto) -> bool:
        default = defaults.get(given.name)
        return bool(
            default and default.type and helper.get_attribute_value(default) == helper.get_attribute_value(given)
        )

    bare = deepcopy(written)
    del bare.attribute[:]
    bare.attribute.extend(each for each in written.attribute if not is_default(each))
    return bare


def _fails_the_checker(node: Node) -> bool:
    """Whether ONNX's checker would refuse the node as the file has it, though it runs."""
    if node.op == "MeanVarianceNormalization":
        return not node.writes("axes")
    if node.attrs.get("ceil_mode") and node.op in WINDOWED and node.opset < 22:
        return node["auto_pad"] != "NOTSET" or _drops_a_window(node)
    return is_deprecated(node.op, node.opset)


def spell(node: Node, opset: int) -> Spelling:
    """The one node that means the same at `opset`, with every default spelt out. Declines if there is none."""
    if node.spelt is None or node.spelt[0] != opset:
        require(not is_deprecated(node.op, opset), f"ONNX has withdrawn the {node.op} of opset {opset}")
        node.spelt = opset, spell_for_runtime(node, opset)
    spelling: Spelling = node.spelt[1]
    return spelling


def spell_for_runtime(node: Node, opset: int) -> Spelling:
    """The same, but also in a version that ONNX has withdrawn and that runtimes still take."""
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
    if node.op in WINDOWED:
        _write_windowed(node, spelling, NEWEST_OPSET)
    if node.attrs.get("per_group") or node.attrs.get("spatial") == 0:  # Its parameters have another shape today.
        return Spelling("Identity", node.inputs[:1], {}, signature("Identity")) if len(node.outputs) == 1 else spelling
    return spelling


def _drop_newer_attributes(node: Node, spelling: Spelling, newest: Signature, written: Signature, opset: int) -> None:
    changed_at, meaning = FORMER_MEANING.get(node.op, (0, {}))
    implied = default_attributes(node) | (meaning if written.version < changed_at else {})
    for name in [name for name in spelling.attrs if name not in written.attributes]:
        value = spelling.attrs.pop(name)
        require(name in WITHOUT_EFFECT or value == implied.get(name), f"opset {opset} has no {name}={value}")
    for name, value in spelling.attrs.items():
        if isinstance(value, str):
            first = _FIRST_OPSET_OF_CHOICE.get((node.op, value), 0)
            require(opset >= first and value != "legacy", f"opset {opset} has no {name}={value}")
    if written.version < changed_at and node.op not in (*SOFTMAXES, "Resize"):
        require(meaning.items() <= node.attrs.items(), f"{node.op} means something else at opset {opset}")


def _turn_inputs_into_attributes(
    node: Node, spelling: Spelling, newest: Signature, written: Signature, opset: int
) -> None:
    if not written.is_variadic:
        former = {new: old for (op, old), new in RENAMED_OPERANDS.items() if op == node.op}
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


def _window_counts(node: Node) -> Iterator[tuple[int, float]]:
    """For each axis of fixed size: how many windows it has, and how many it has room for before rounding."""
    sizes, counts = ((value.known_shape or ())[2:] for value in (node.inputs[0], node.output))
    for axis, (size, count) in enumerate(zip(sizes, counts, strict=False)):
        if isinstance(size, int) and isinstance(count, int):
            span = (node["kernel_shape"][axis] - 1) * node["dilations"][axis] + 1
            yield count, (size + sum(node["pads"][axis :: len(sizes)]) - span) / node["strides"][axis] + 1


def _drops_a_window(node: Node) -> bool:
    """Before opset 22, inference also counts a last window that begins in the padding, and runtimes do not."""
    return any(count != math.ceil(room) for count, room in _window_counts(node))


def _write_windowed(node: Node, spelling: Spelling, version: int) -> None:
    if node["auto_pad"] != "NOTSET" or node["output_shape"]:
        spelling.attrs.pop("pads", None)
        if node["ceil_mode"]:  # SAME leaves nothing to round, but inference before opset 22 counts one window more.
            spelling.attrs["ceil_mode"] = 0
    elif node["ceil_mode"] and version < 22:
        counts = list(_window_counts(node))
        if len(counts) == len(node["kernel_shape"]) and all(count == math.floor(room) for count, room in counts):
            spelling.attrs["ceil_mode"] = 0
        else:
            require(not _drops_a_window(node), "before opset 22, `ceil_mode` gives another shape")


def _write_conv_transpose(node: Node, spelling: Spelling, version: int) -> None:
    _write_windowed(node, spelling, version)
    pairs = zip(node["output_padding"] or (), node["strides"] or (), strict=False)
    require(all(extra < stride for extra, stride in pairs), "`output_padding` must be less than the stride")


def _write_softmax(node: Node, spelling: Spelling, version: int) -> None:
    if version < 13 and "flatten" not in node.attrs and not is_last_axis(node):
        behind = node.inputs[0].shape[node["axis"] :][1:]
        require(all(size == 1 for size in behind), f"before opset 13, {node.op} spans all axes from `axis` on")


def _write_resize(node: Node, spelling: Spelling, version: int) -> None:
    attrs, inputs = spelling.attrs, spelling.inputs
    if version < 11:
        require(node["sizes"] is None, "before opset 11, Resize takes only scales")
        if attrs["mode"] != "nearest" or (attrs["nearest_mode"] == "floor" and only_grows(node)):
            attrs["nearest_mode"] = "legacy"
        require(version == 10 or only_grows(node), "before opset 10, Resize only enlarges")
        spelling.inputs = [inputs[0], inputs[2]]
        if version < 9:
            attrs["scales"] = spelling.inputs.pop().data.tolist()
        return
    if attrs["mode"] != "nearest":
        attrs["nearest_mode"] = "floor"  # It has no effect. Torch writes this one, so every importer takes it.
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
    **dict.fromkeys(WINDOWED, _write_windowed),
    **dict.fromkeys(SOFTMAXES, _write_softmax),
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
