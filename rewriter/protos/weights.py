"""Stored tensors. Those in external data stay on disk until a rule reads them.

In memory, the location of external data is an absolute path. So a proto can be copied or cut up, and
still finds its weights.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import AttributeProto, TensorProto, numpy_helper

from ..support.errors import InvalidModelError, require
from .schemas import numpy_type

MAX_CONSTANT_BYTES = 256 << 20  # No folded or generated constant grows past this.
SMALL_BYTES = 1024  # Shapes and axes are smaller, and inference needs those inside the model.
_HOLD_TENSORS = frozenset(map(AttributeProto.AttributeType.Value, "GRAPH GRAPHS SPARSE_TENSOR TENSOR TENSORS".split()))
_PACKED_BITS = {"INT2": 2, "UINT2": 2, "INT4": 4, "UINT4": 4, "FLOAT4E2M1": 4, "FLOAT6E2M3": 6, "FLOAT6E3M2": 6}


@dataclass(frozen=True)
class Span:
    """Where in a file a tensor's bytes lie."""

    path: Path
    offset: int
    length: int

    def chunks(self, size: int = 8 << 20) -> Iterator[bytes]:
        try:
            with self.path.open("rb") as file:
                file.seek(self.offset)
                for start in range(0, self.length, size):
                    chunk = file.read(wanted := min(size, self.length - start))
                    if len(chunk) < wanted:
                        raise InvalidModelError(f"its external data {self.path} is truncated")
                    yield chunk
        except OSError as error:
            raise InvalidModelError(f"its external data {self.path} cannot be read: {error.strerror}") from None

    def read(self) -> bytes:
        return b"".join(self.chunks(self.length or 1))


def require_constant_size(size: float, limit: int = MAX_CONSTANT_BYTES) -> None:
    """Declines if a constant of so many bytes is too large to make."""
    require(size <= limit, f"a constant of {size / 2**20:,.0f} MiB is past the limit of {limit >> 20} MiB")


def all_tensors(proto: onnx.ModelProto) -> Iterator[TensorProto]:
    """Initializers and tensor attributes, in every scope and function."""
    return chain(proto.graph.initializer, inner_tensors(proto))


def inner_tensors(proto: onnx.ModelProto) -> Iterator[TensorProto]:
    """All but the main graph's dense initializers."""
    yield from _parts(proto.graph.sparse_initializer)
    pending = [*(function.node for function in proto.functions), proto.graph.node]
    while pending:
        for attribute in (attribute for node in pending.pop() for attribute in node.attribute[:]):
            if (kind := attribute.type) not in _HOLD_TENSORS or attribute.ref_attr_name:
                continue
            if kind == AttributeProto.TENSOR:
                yield attribute.t
                continue
            yield from attribute.tensors
            yield from _parts([attribute.sparse_tensor] if kind == AttributeProto.SPARSE_TENSOR else [])
            for graph in [attribute.g] if kind == AttributeProto.GRAPH else attribute.graphs:
                yield from (*graph.initializer, *_parts(graph.sparse_initializer))
                pending.append(graph.node)


def _parts(sparse_tensors: Iterable[onnx.SparseTensorProto]) -> list[TensorProto]:
    return [part for sparse in sparse_tensors for part in (sparse.values, sparse.indices)]


def byte_size(tensor: TensorProto) -> int:
    """What its shape and type call for."""
    return -(-math.prod(tensor.dims[:]) * _bits(tensor.data_type) // 8)


@cache
def _bits(element_type: int) -> int:
    return _PACKED_BITS.get(TensorProto.DataType.Name(element_type)) or 8 * numpy_type(element_type).itemsize


def weight_bytes(proto: onnx.ModelProto) -> int:
    return sum(map(byte_size, all_tensors(proto)))


def is_external(tensor: TensorProto) -> bool:
    return tensor.data_location == TensorProto.EXTERNAL


def span_of(tensor: TensorProto) -> Span:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    return Span(Path(entries.get("location", "")), int(entries.get("offset") or 0), byte_size(tensor))


def refer(tensor: TensorProto, span: Span) -> None:
    """Has the tensor's bytes be those of the span."""
    tensor.ClearField("raw_data")
    tensor.ClearField("external_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in (("location", span.path.as_posix()), ("offset", span.offset), ("length", span.length)):
        tensor.external_data.add(key=key, value=str(value))


def embed(tensor: TensorProto) -> None:
    if is_external(tensor):
        tensor.raw_data = span_of(tensor).read()
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")


def embed_all(proto: onnx.ModelProto) -> None:
    for tensor in all_tensors(proto):
        embed(tensor)


def decode(tensor: TensorProto | onnx.SparseTensorProto) -> NDArray[Any]:
    if isinstance(tensor, onnx.SparseTensorProto):
        require_constant_size(math.prod(tensor.dims) * numpy_type(tensor.values.data_type).itemsize)
        values, indices = decode(tensor.values), decode(tensor.indices)
        dense = np.zeros(tensor.dims, values.dtype)
        dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(indices.T, dense.shape)] = values
        return dense
    if is_external(tensor):
        tensor = TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=span_of(tensor).read())
    return numpy_helper.to_array(tensor)
