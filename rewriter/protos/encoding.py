"""A model's bytes piece by piece. Protobuf's own serializer would hold all the weights three times over."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import onnx
from google.protobuf.message import Message

from .copying import copy_fields
from .weights import byte_size, embed, inner_tensors, is_external, span_of

_WORTH_DEFERRING = 1 << 16  # Bytes.
_LENGTH_DELIMITED = 2  # The wire type of bytes and of messages.


@dataclass(frozen=True)
class _Encoded:
    """Bytes whose length is known before they are read."""

    length: int
    chunks: Iterable[bytes]


def encode(proto: onnx.ModelProto) -> Iterable[bytes]:
    """What `SerializeToString` would give if all external data were embedded. The inner tensors' then is."""
    for tensor in inner_tensors(proto):
        embed(tensor)
    graph = _with_field(proto.graph, "initializer", [_tensor(tensor) for tensor in proto.graph.initializer])
    return _with_field(proto, "graph", [graph]).chunks


def _tensor(tensor: onnx.TensorProto) -> _Encoded:
    size = byte_size(tensor)
    if is_external(tensor):
        content = _Encoded(size, span_of(tensor).chunks())
        return _with_field(tensor, "raw_data", [content], but=("external_data", "data_location"))
    if size >= _WORTH_DEFERRING and tensor.HasField("raw_data"):
        return _with_field(tensor, "raw_data", [_Encoded(size, _raw_data(tensor))])
    return _whole(tensor.SerializeToString())


def _raw_data(tensor: onnx.TensorProto) -> Iterator[bytes]:
    yield tensor.raw_data  # Reading the field makes a copy, so it waits for its turn.


def _whole(content: bytes) -> _Encoded:
    return _Encoded(len(content), [content])


def _with_field(message: Message, name: str, entries: Sequence[_Encoded], but: Container[str] = ()) -> _Encoded:
    """The message, with these entries for one of its fields."""
    numbers = {field.name: field.number for field in message.DESCRIPTOR.fields}
    head, tail = type(message)(), type(message)()
    copy_fields(message, head, but={key for key in numbers if numbers[key] >= numbers[name] or key in but})
    copy_fields(message, tail, but={key for key in numbers if numbers[key] <= numbers[name] or key in but})
    tag = _varint(numbers[name] << 3 | _LENGTH_DELIMITED)
    tagged = [part for entry in entries for part in (_whole(tag + _varint(entry.length)), entry)]
    parts = [_whole(head.SerializeToString()), *tagged, _whole(tail.SerializeToString())]
    return _Encoded(sum(part.length for part in parts), chain.from_iterable(part.chunks for part in parts))


def _varint(number: int) -> bytes:
    """Seven bits a byte, the lowest first. The eighth says that more follow."""
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)
