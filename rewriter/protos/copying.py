"""Copies part of a protobuf message."""

from __future__ import annotations

from collections.abc import Container
from typing import TypeVar

from google.protobuf.message import Message

_Proto = TypeVar("_Proto", bound=Message)


def copy_fields(source: _Proto, copy: _Proto, but: Container[str]) -> None:
    """The fields that are left out are not even read, which for weights would be a copy."""
    wanted = [field for field in source.DESCRIPTOR.fields if field.name not in but]
    fields = {f.name: getattr(source, f.name) for f in wanted if not f.has_presence or source.HasField(f.name)}
    for name, value in fields.items():
        if isinstance(value, bytes):  # It is text, and protobuf cannot set what is not UTF-8.
            fields[name] = value.decode(errors="replace")
    copy.MergeFrom(type(source)(**fields))
