"""Checks the shapes and values that a user gives against the model's inputs."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import onnx

from ..protos.schemas import numpy_type
from ..protos.scopes import fed_inputs
from ..support.errors import UsageError, suggest
from .amending import amend
from .free_sizes import dimension_names, implied_sizes, with_dimensions
from .graph import Array
from .model import FixedInputs, Model


def declared_sizes(tensor: onnx.TypeProto.Tensor) -> list[int | None] | None:
    """None stands for what is free. Exporters also write that as -1 or 0."""
    sizes = [dim.dim_value if dim.dim_value > 0 else None for dim in tensor.shape.dim]
    return sizes if tensor.HasField("shape") else None


def find_input(proto: onnx.ModelProto, name: str) -> onnx.ValueInfoProto:
    """The input of that name. The empty name means the only input."""
    fed = list(fed_inputs(proto))
    wanted = fed[0] if not name and len(fed) == 1 else name
    for value in proto.graph.input:
        if value.name == wanted:
            return value
    problem = f"the model has no input {name!r}" if name else "the model has several inputs, so name one"
    raise UsageError(problem + (suggest(name, fed) or f"; its inputs are {', '.join(map(repr, fed))}"))


def read_fixed_inputs(
    proto: onnx.ModelProto,
    shapes: Mapping[str, Sequence[int]] | None,
    values: Mapping[str, Any] | None,
    dims: Mapping[str, int] | None = None,
) -> FixedInputs:
    """Leaves out shapes that the model has already."""
    pinned_shapes = {}
    for name, shape in (shapes or {}).items():
        declared = find_input(proto, name)
        sizes = checked_shape(declared, shape)
        if declared_sizes(declared.type.tensor_type) != list(sizes):
            pinned_shapes[declared.name] = sizes
    inputs = {name: find_input(proto, name) for name in values or {}}
    fixed = FixedInputs(pinned_shapes, {inputs[n].name: checked_value(inputs[n], v) for n, v in (values or {}).items()})
    return with_named_sizes(proto, fixed, dims)


def with_named_sizes(proto: onnx.ModelProto, fixed: FixedInputs, dims: Mapping[str, int] | None) -> FixedInputs:
    """Dimensions that follow from the `dims` are fixed too."""
    if not dims:
        return fixed
    given = {name: checked_size(name, size, dimension_names(proto)) for name, size in dims.items()}
    return with_dimensions(proto, fixed, given | implied_sizes(amend(proto).proto, fixed, given))


def checked_size(name: str, size: Any, names: Sequence[str], holder: str = "input") -> int:
    if name not in names:
        known = f"; it has {', '.join(map(repr, names))}" if names else "; none has a name, so use --input-shape"
        raise UsageError(f"no {holder} has a dimension {name!r}{suggest(name, names) or known}")
    if isinstance(size, bool) or not isinstance(size, Integral) or size < 1:
        raise UsageError(f"the dimension {name!r} must be a whole number from 1 on, not {size!r}")
    return int(size)


def checked_shape(declared: onnx.ValueInfoProto, shape: Sequence[int]) -> tuple[int, ...]:
    try:
        sizes = tuple(map(operator.index, shape))
    except TypeError:
        raise UsageError(f"the shape of {declared.name!r} must be whole numbers, not {shape!r}") from None
    if min(sizes, default=1) < 1:
        raise UsageError(f"the shape of {declared.name!r} must be positive, not {list(sizes)}")
    have = declared_sizes(declared.type.tensor_type)
    if have is not None and (
        len(have) != len(sizes) or any(a not in (None, b) for a, b in zip(have, sizes, strict=True))
    ):
        spelt = ", ".join("?" if size is None else str(size) for size in have)
        raise UsageError(f"the input {declared.name!r} has the shape [{spelt}], which {list(sizes)} contradicts")
    return sizes


def checked_value(declared: onnx.ValueInfoProto, value: Any) -> Array:
    """The value in the input's own type. Floats may be rounded; nothing else may change."""
    tensor = declared.type.tensor_type
    if not tensor.elem_type:
        raise UsageError(f"the input {declared.name!r} is not a tensor")
    dtype = numpy_type(tensor.elem_type)
    try:
        with np.errstate(invalid="ignore"):
            data = np.asarray(value).astype(dtype)
        if dtype.kind in "iub" and not np.array_equal(data, value):
            raise ValueError
    except (ValueError, TypeError, OverflowError):
        raise UsageError(f"the input {declared.name!r} holds {dtype}, and the value given does not fit") from None
    sizes = declared_sizes(tensor)
    if sizes and data.size == 1 and set(sizes) <= {1, None}:
        data = data.reshape([1] * len(sizes))
    if data.size:
        checked_shape(declared, data.shape)
    return data


def batch_of_one(proto: onnx.ModelProto, fixed: FixedInputs) -> dict[str, list[int | None]]:
    """Shapes that set each first axis that is still free to 1."""
    model = Model(onnx.ModelProto(graph=onnx.GraphProto(input=proto.graph.input)), FixedInputs(fixed.shapes))
    return {
        value.name: [1, *(fixed.shapes.get(value.name) or [None] * value.rank)[1:]]
        for value in model.inputs
        if value.name in fed_inputs(proto) and value.name not in fixed.values
        if value.known_shape and not isinstance(value.shape[0], int)
    }
