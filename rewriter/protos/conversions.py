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


def channel_axis(declared: onnx.ValueInfoProto) -> int:
    """Channels come before height and width, unless only the last axis is short enough to hold them."""
    sizes = [dim.dim_value for dim in declared.type.tensor_type.shape.dim]
    if len(sizes) not in (3, 4):
        return min(len(sizes) - 1, 1)
    is_first, is_last = (0 < sizes[axis] <= MAX_CHANNELS for axis in (-3, -1))
    return len(sizes) - (1 if is_last and not is_first else 3)


def new_order(declared: onnx.ValueInfoProto, conversion: Conversion) -> list[int]:
    """For each axis of the new input, the old input's."""
    order = list(range(rank := len(declared.type.tensor_type.shape.dim)))
    if conversion.layout:
        if rank not in (3, 4):
            raise UsageError(f"{declared.name!r} has {rank} axes, so it is no image, and has no layout")
        channels = order.pop(channel_axis(declared))
        order.insert(rank - (1 if conversion.layout == CHANNELS_LAST else 3), channels)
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
    new, order, axis = np.dtype(conversion.type or old), new_order(declared, conversion), channel_axis(declared)
    steps: list[tuple[str, Any, dict[str, Any]]] = []  # Each operator, with its constant and its attributes.
    if order != sorted(order):
        steps.append(("Transpose", None, {"perm": np.argsort(order).tolist()}))
    if conversion.reverse_channels:
        steps.append(("Gather", np.arange(_channels(declared, conversion), dtype=np.int64)[::-1], {"axis": axis}))
    for op, numbers, idle in (("Sub", conversion.mean, 0), ("Div", conversion.std, 1)):
        if any(number != idle for number in numbers):
            steps.append((op, _by_channel(declared, conversion, numbers, old), {}))
    if new != old:  # Backends move floats best.
        steps.insert(0 if old.kind == "f" else len(steps), ("Cast", None, {"to": tensor.elem_type}))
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


def _channels(declared: onnx.ValueInfoProto, conversion: Conversion) -> int:
    dims = declared.type.tensor_type.shape.dim
    if (count := dims[channel_axis(declared)].dim_value if dims else 0) > 0:
        return int(count)
    if dims and (count := max(len(conversion.mean), len(conversion.std))) > 1:
        return count
    raise UsageError(f"it is not known how many channels {declared.name!r} has")


def _by_channel(
    declared: onnx.ValueInfoProto, conversion: Conversion, numbers: tuple[float, ...], dtype: np.dtype[Any]
) -> Any:
    if dtype.kind != "f":
        raise UsageError(f"the model takes {declared.name!r} as {dtype}, which cannot hold (x - mean) / std")
    if len(numbers) not in (1, count := _channels(declared, conversion) if len(numbers) > 1 else 1):
        raise UsageError(f"{declared.name!r} has {count} channels, and {len(numbers)} numbers were given for them")
    if len(set(numbers)) == 1:
        return np.array(numbers[0], dtype)
    rank = len(declared.type.tensor_type.shape.dim)
    return np.array(numbers, dtype).reshape([-1 if axis == channel_axis(declared) else 1 for axis in range(rank)])


def _stored(proto: onnx.ModelProto, name: str, data: Any) -> str:
    proto.graph.initializer.append(numpy_helper.from_array(data, name))
    if proto.ir_version < FIRST_IR_WITH_DEFAULTS:
        proto.graph.input.append(helper.make_tensor_value_info(name, onnx_type(data.dtype), data.shape))
    return name
