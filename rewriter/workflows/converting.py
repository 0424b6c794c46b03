"""The options that give an input another type, layout or scale."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any, TypeAlias, TypedDict, TypeVar, Unpack

import numpy as np
import onnx

from ..ir.amending import amend
from ..ir.inputs import find_input
from ..protos.conversions import (
    LAYOUTS,
    MAX_CHANNELS,
    Conversion,
    axis_in,
    channel_axis,
    conversions_of,
    converted,
    integers_in,
    stated_layout,
)
from ..protos.files import ModelFile
from ..protos.scopes import fed_inputs
from ..protos.summary import interface_of
from ..protos.versions import OLDEST_OPSET, default_opset
from ..support.errors import UsageError
from ..support.tables import one_of

TYPES = "uint8 int8 uint16 int16 int32 int64 float16 float32 float64".split()

_Setting = TypeVar("_Setting")
_ByInput: TypeAlias = _Setting | Mapping[str, _Setting] | None


class InputOptions(TypedDict, total=False):
    """Each is for the only input or the only image, or is a mapping by the names of inputs."""

    input_type: _ByInput[Any]
    input_layout: _ByInput[str]
    reverse_channels: _ByInput[bool] | str | Sequence[str]
    input_mean: _ByInput[float | Sequence[float]]
    input_std: _ByInput[float | Sequence[float]]


def read_type(given: Any) -> str:
    name = given.strip() if isinstance(given, str) else getattr(given, "__name__", str(given))
    return "float32" if name.lower() == "float" else one_of(TYPES, name)


def read_layout(given: Any) -> str:
    text = str(given).strip().lower()
    return one_of(LAYOUTS, f"n{text}" if f"n{text}" in LAYOUTS else text)


def read_flag(given: Any) -> bool:
    if not isinstance(given, bool):
        raise UsageError(f"it takes true or false, not {given!r}")
    return given


def _read_means(given: Any) -> tuple[float, ...]:
    try:
        numbers = tuple(np.ravel(np.asarray(given, float)).tolist())
    except (TypeError, ValueError):
        numbers = ()
    if not numbers or not all(map(math.isfinite, numbers)):
        raise UsageError(f"it takes one number, or one for each channel, not {given!r}")
    return numbers


def _read_deviations(given: Any) -> tuple[float, ...]:
    if 0 in (numbers := _read_means(given)):
        raise UsageError("nothing can be divided by 0")
    return numbers


_FIELDS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "input_type": ("type", read_type),
    "input_layout": ("layout", read_layout),
    "reverse_channels": ("reverse_channels", read_flag),
    "input_mean": ("mean", _read_means),
    "input_std": ("std", _read_deviations),
}


def _flag(keyword: str) -> str:
    return f"--{keyword.replace('_', '-')}"


def read_conversions(proto: onnx.ModelProto, **options: Unpack[InputOptions]) -> dict[str, Conversion]:
    """Leaves out what an input has gone through already, so that a second run changes nothing."""
    asked: dict[str, dict[str, Any]] = {}
    for keyword, given in options.items():
        if keyword not in _FIELDS:
            raise TypeError(f"got an unexpected keyword argument {keyword!r}")
        if keyword == "reverse_channels" and isinstance(given, str | list | tuple):
            given = dict.fromkeys([given] if isinstance(given, str) else given, True)
        field, read = _FIELDS[keyword]
        for name, setting in (given if isinstance(given, Mapping) else {"": given}).items():
            try:
                if setting is not None and setting is not False:
                    asked.setdefault(_input_meant(proto, name), {})[field] = read(setting)
            except UsageError as error:
                raise UsageError(f"{_flag(keyword)}: {error}") from None
    left = {name: _still_to_do(find_input(proto, name), fields) for name, fields in asked.items()}
    return {name: Conversion(**fields) for name, fields in left.items() if fields}


def _still_to_do(declared: onnx.ValueInfoProto, asked: dict[str, Any]) -> dict[str, Any]:
    done = {field: x for each in conversions_of(declared) for field, x in asdict(each).items() if x}
    left = {field: setting for field, setting in asked.items() if setting != done.get(field)}
    if {"mean", "std"} & left.keys() and {"mean", "std", "reverse_channels"} & done.keys():
        raise UsageError(f"{declared.name!r} was converted before. For another mean or scale, start from the original")
    return left


def images_of(proto: onnx.ModelProto) -> list[str]:
    def is_image(declared: onnx.ValueInfoProto) -> bool:
        dims, axis = declared.type.tensor_type.shape.dim, channel_axis(proto.graph, declared)
        if axis is None:
            return False
        return len(dims) in (3, 4) and axis in (len(dims) - 3, len(dims) - 1) and dims[axis].dim_value <= MAX_CHANNELS

    return [name for name in fed_inputs(proto) if is_image(find_input(proto, name))]


def _input_meant(proto: onnx.ModelProto, name: str) -> str:
    images = images_of(proto)
    found = find_input(proto, name or (images[0] if len(images) == 1 else "")).name
    if found not in fed_inputs(proto):
        raise UsageError(f"{found!r} is a weight that is listed as an input")
    return found


def with_conversions(file: ModelFile, conversions: Mapping[str, Conversion]) -> ModelFile:
    if not conversions:
        return file
    is_legacy = (default_opset(file.proto) or OLDEST_OPSET) < OLDEST_OPSET  # Its arithmetic does not broadcast.
    source = amend(file.proto).proto if is_legacy else file.proto
    return replace(file, proto=converted(source, conversions), original=file.proto)


def in_new_layout(
    proto: onnx.ModelProto, conversions: Mapping[str, Conversion], shapes: Mapping[str, Sequence[Any]]
) -> dict[str, Sequence[Any]]:
    """A shape may be given in either. The channels are the shorter of the two axes that could hold them."""
    moved = dict(shapes)
    for name, shape in shapes.items():
        declared = find_input(proto, name)
        layout = conversions.get(declared.name, Conversion()).layout or stated_layout(declared)
        if layout and np.shape(shape) in ((3,), (4,)):
            own, other = (axis_in(each, len(shape)) for each in sorted(LAYOUTS, key=lambda each: each != layout))
            if (shape[other] or math.inf) < (shape[own] or math.inf):
                moved[name] = sizes = list(shape)
                sizes.insert(own, sizes.pop(other))
    return moved


def as_options(proto: onnx.ModelProto, conversions: Mapping[str, Conversion]) -> Iterator[str]:
    for name, conversion in conversions.items():
        prefix = f"{name}:" * (len(fed_inputs(proto)) > 1)
        for keyword, (field, _) in _FIELDS.items():
            if (setting := getattr(conversion, field)) is True:
                yield from filter(None, (_flag(keyword), prefix))
            elif setting:
                yield from (_flag(keyword), prefix + (setting if isinstance(setting, str) else _listed(setting)))


def _listed(numbers: Sequence[float]) -> str:
    return ",".join(f"{number:.9g}" for number in numbers)


def feeding_notices(proto: onnx.ModelProto, conversions: Mapping[str, Conversion]) -> Iterator[str]:
    for tensor in interface_of(proto)[0] if conversions else ():
        if conversion := conversions.get(tensor.name):
            said = [f"Feed {tensor.name!r} as {tensor.type}", *[conversion.layout.upper()] * bool(conversion.layout)]
            said += ["with its channels in reverse order"] * conversion.reverse_channels
            said += ["without taking off a mean or scaling it"] * bool(conversion.mean or conversion.std)
            if (held := integers_in(find_input(proto, tensor.name))) is not None and held.name != tensor.type:
                said.append(f"holding only numbers that {held} does")
            yield f"{', '.join(said)}."
