"""Gives a model's input another type, layout or scale, by steps in front of it that make the old input of the new."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ..support.errors import UsageError
from .renaming import rename_values
from .schemas import numpy_type, onnx_type
from .scopes import Names, fed_inputs
from .versions import FIRST_IR_WITH_DEFAULTS

CHANNELS_FIRST, CHANNELS_LAST = LAYOUTS = ("nchw", "nhwc")
MAX_CHANNELS = 4  # Of a frame.

_KEEP_AXES = frozenset(
    "Add BatchNormalization Cast Clip DequantizeLinear Div Identity Mul Pad QuantizeLinear Sub".split()
)
# A line of the input's doc_string, which stays with it under any name and in any part of a split.
_STAMP = "rewriter converted this input: "


@dataclass(frozen=True)
class Conversion:
    """The new input is reordered, and then `(x - mean) / std` in the model's order of channels gives the old one."""

    type: str = ""
    layout: str = ""
    reverse_channels: bool = False
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()


def _stamps(declared: onnx.ValueInfoProto) -> list[tuple[Conversion, np.dtype[Any]]]:
    """Each conversion that the input went through, with its type before that."""
    found = []
    for text in re.findall(f"^{_STAMP}(.*)", declared.doc_string, re.M):
        with suppress(ValueError, TypeError, KeyError):  # It is only documentation, which anybody may edit.
            said = json.loads(text)
            asked = {**said["to"], **{key: tuple(map(float, said["to"][key])) for key in ("mean", "std")}}
            found.append((Conversion(**asked), np.dtype(said["from"])))
    return found


def conversions_of(declared: onnx.ValueInfoProto) -> list[Conversion]:
    return [conversion for conversion, _ in _stamps(declared)]


def integers_in(declared: onnx.ValueInfoProto) -> np.dtype[Any] | None:
    """The type that the model had here, if its input still has to hold only what that does."""
    return next((dtype for _, dtype in _stamps(declared)[-1:] if dtype.kind in "iub"), None)


def stated_layout(declared: onnx.ValueInfoProto) -> str:
    return next((each.layout for each in reversed(conversions_of(declared)) if each.layout), "")


def axis_in(layout: str, rank: int) -> int:
    return rank - (1 if layout == CHANNELS_LAST else 3)


def channel_axis(graph: onnx.GraphProto, declared: onnx.ValueInfoProto) -> int | None:
    """By an earlier conversion, by the first Conv, or else by which axis is short enough. None if nothing tells."""
    sizes = [dim.dim_value for dim in declared.type.tensor_type.shape.dim]
    if layout := stated_layout(declared):
        return axis_in(layout, len(sizes))
    if (axis := _axis_at_a_conv(graph, declared.name, len(sizes))) is not None or len(sizes) not in (3, 4):
        return 1 if len(sizes) == 2 else axis
    least = 1 if len(sizes) == 4 else 3  # With three axes, a short one may as well be a batch.
    axes = (axis_in(layout, len(sizes)) for layout in LAYOUTS)
    return next((axis for axis in axes if least <= sizes[axis] <= MAX_CHANNELS), None)


def _axis_at_a_conv(graph: onnx.GraphProto, name: str, rank: int) -> int | None:
    orders = {name: list(range(rank))}  # For each tensor, the axes of the input that it has.
    for node in graph.node:
        if (order := next((orders[x] for x in node.input[:2] if x in orders), None)) is None:
            continue
        if node.op_type == "Conv" and node.input[0] in orders and len(order) > 1:
            return order[1]
        perm = next((list(attribute.ints) for attribute in node.attribute if attribute.name == "perm"), [])
        if node.op_type == "Transpose" and sorted(perm) == list(range(len(order))):
            orders[node.output[0]] = [order[axis] for axis in perm]
        elif node.op_type in _KEEP_AXES and rank > 3:  # With fewer, a constant may broadcast it to more.
            orders[node.output[0]] = order
    return None


def _channels(graph: onnx.GraphProto, declared: onnx.ValueInfoProto) -> tuple[int, int]:
    """Their axis, and their number or 0."""
    if (axis := channel_axis(graph, declared)) is None:
        raise UsageError(f"neither its shape nor a Conv tells which axis of {declared.name!r} holds the channels")
    return axis, max(declared.type.tensor_type.shape.dim[axis].dim_value, 0)


def _new_order(graph: onnx.GraphProto, declared: onnx.ValueInfoProto, layout: str) -> list[int]:
    """For each axis of the new input, the old input's."""
    order = list(range(rank := len(declared.type.tensor_type.shape.dim)))
    if layout:
        if rank not in (3, 4) or (axis := _channels(graph, declared)[0]) not in (rank - 3, rank - 1):
            raise UsageError(f"{declared.name!r} is no image, so it has no layout")
        order.insert(axis_in(layout, rank), order.pop(axis))
    return order


def converted(source: onnx.ModelProto, conversions: Mapping[str, Conversion]) -> onnx.ModelProto:
    proto = deepcopy(source)
    for name, conversion in conversions.items():
        if any(value.name == name for value in proto.graph.output):
            raise UsageError(f"the input {name!r} is also an output, so it cannot be converted")
        _convert(proto, next(value for value in proto.graph.input if value.name == name), conversion)
    return proto


def conversions_since(original: onnx.ModelProto, others: list[onnx.ModelProto]) -> Iterator[dict[str, Conversion]]:
    """Those that the inputs of a result, or of its parts, went through. A renamed input goes by its place."""
    fed = [value for other in others for value in other.graph.input if value.name in fed_inputs(other)]
    theirs, own = {x.name: x for x in fed}, [x for x in original.graph.input if x.name in fed_inputs(original)]
    for place, value in enumerate(own):
        twin = theirs.get(value.name) or (fed[place] if len(fed) == len(own) else None)
        for conversion in conversions_of(twin)[len(conversions_of(value)) :] if twin else ():
            yield {value.name: conversion}


def _convert(proto: onnx.ModelProto, declared: onnx.ValueInfoProto, conversion: Conversion) -> None:
    graph, name, tensor = proto.graph, declared.name, declared.type.tensor_type
    if not tensor.elem_type or (old := numpy_type(tensor.elem_type)).kind not in "fiub":
        raise UsageError(f"the input {name!r} is not a tensor of numbers")
    new, order = np.dtype(conversion.type or old), _new_order(graph, declared, conversion.layout)
    steps: list[tuple[str, Any, dict[str, Any]]] = []  # Each operator, with its constant and its attributes.
    # Backends move floats best, and a pixel may be past what float16 holds until it is scaled.
    work = new if old.kind != "f" else np.promote_types(old, np.float32) if conversion.mean or conversion.std else old
    if new != work:
        steps.append(("Cast", None, {"to": onnx_type(work)}))
    if order != sorted(order):
        steps.append(("Transpose", None, {"perm": np.argsort(order).tolist()}))
    if conversion.reverse_channels:
        axis, count = _channels(graph, declared)
        if not count:
            raise UsageError(f"it is not known how many channels {name!r} has")
        steps.append(("Gather", np.arange(count, dtype=np.int64)[::-1], {"axis": axis}))
    for op, numbers, idle in (("Sub", conversion.mean, 0), ("Div", conversion.std, 1)):
        if any(number != idle for number in numbers):
            if old.kind != "f":
                raise UsageError(f"the model takes {name!r} as {old}, which cannot hold (x - mean) / std")
            steps.append((op, _by_channel(graph, declared, numbers, work), {}))
    if work != old:
        steps.append(("Cast", None, {"to": tensor.elem_type}))
    names, current = Names(graph), name
    if steps:
        rename_values(graph, {name: (inner := names.like(f"{name}/converted"))})
    for place, (op, constant, attributes) in enumerate(steps):
        node = helper.make_node(op, [current], [], names.like(f"{name}/{op}"), **attributes)
        node.output.append(current := names.like(f"{node.name}_output") if place + 1 < len(steps) else inner)
        if constant is not None:
            node.input.append(_stored(proto, names.like(f"{node.name}_constant"), constant))
        graph.node.insert(place, node)
    dims = [deepcopy(tensor.shape.dim[old_axis]) for old_axis in order]
    for dim, moved in zip(tensor.shape.dim, dims, strict=True):
        dim.CopyFrom(moved)
    declared.name, tensor.elem_type = name, onnx_type(new)
    stamp = _STAMP + json.dumps({"from": old.name, "to": asdict(conversion)})
    declared.doc_string = f"{declared.doc_string}\n{stamp}".lstrip()


def _by_channel(
    graph: onnx.GraphProto, declared: onnx.ValueInfoProto, numbers: tuple[float, ...], dtype: np.dtype[Any]
) -> Any:
    if beyond := [x for x in numbers if x and not float(np.finfo(dtype).tiny) <= abs(x) <= float(np.finfo(dtype).max)]:
        raise UsageError(f"{dtype} does not hold {beyond[0]:g}")
    if len(set(numbers)) == 1 and (len(numbers) == 1 or channel_axis(graph, declared) is None):
        return np.array(numbers[0], dtype)
    axis, count = _channels(graph, declared)
    if count not in (0, len(numbers)):
        raise UsageError(f"{declared.name!r} has {count} channels, and {len(numbers)} numbers were given for them")
    rank = len(declared.type.tensor_type.shape.dim)
    return np.array(numbers, dtype).reshape([-1 if place == axis else 1 for place in range(rank)])


def _stored(proto: onnx.ModelProto, name: str, data: Any) -> str:
    proto.graph.initializer.append(numpy_helper.from_array(data, name))
    if proto.ir_version < FIRST_IR_WITH_DEFAULTS:
        proto.graph.input.append(helper.make_tensor_value_info(name, onnx_type(data.dtype), data.shape))
    return name
