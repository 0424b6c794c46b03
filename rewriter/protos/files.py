"""Reads a model, and says in one line what is wrong with a file that is none."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

import onnx
import onnx_graphsurgeon
from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError

from ..support.errors import InvalidModelError, UsageError
from .scopes import defined_names, in_running_order
from .validation import validate
from .weights import SMALL_BYTES, Span, all_tensors, embed, is_external, refer, span_of

ModelSource: TypeAlias = onnx.ModelProto | onnx_graphsurgeon.Graph | str | os.PathLike[str]

MAX_MODEL_BYTES = 2**31 - 1  # Protobuf's own limit on one file.
MODEL_SUFFIXES = (".onnx", ".onnxtxt")

_LOCATION_KEY = b"location"  # In every format, a model with external data holds this word.
_FIRST_BYTE = b"\x08"  # The tag of ir_version, with which writers begin a binary model.
_HEAD_BYTES = 256  # Enough to tell other formats by.
_PARSE_ERRORS = (
    DecodeError,
    UnicodeError,
    RecursionError,
    onnx.parser.ParseError,
    text_format.ParseError,
    json_format.ParseError,
)
_NOT_ONNX = {
    rb"\Z": "it is empty",
    rb"(\xef\xbb\xbf)?version https://git-lfs": "it is a Git LFS pointer; fetch the real file with `git lfs pull`",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|\?xml)": "it is a web page, probably from a failed download",
    rb"PK\x03\x04": "it is a zip archive, as PyTorch and Keras write; export the model to ONNX first",
    rb"\x80[\x02-\x05]": "it is a pickle, as PyTorch writes; export the model to ONNX first",
    rb"(?s)....TFL3": "it is a TFLite model",
    rb"(?s)....ORTM": "it is in ONNX Runtime's own format; pass the .onnx file that it was made from",
    rb"\x89HDF": "it is an HDF5 file, as Keras writes; export the model to ONNX first",
    rb"\x1f\x8b": "it is compressed with gzip; unpack it first",
}


@dataclass(frozen=True)
class ModelFile:
    """A model, and how it was stored."""

    proto: onnx.ModelProto
    path: Path | None = None
    data_files: frozenset[Path] = frozenset()  # Those that hold its external data.
    original: onnx.ModelProto | None = None  # As it was read, if `proto` has inputs that were converted since.

    @property
    def has_external_data(self) -> bool:
        return bool(self.data_files)

    @property
    def files(self) -> frozenset[Path]:
        return self.data_files | ({self.path.resolve()} if self.path else set())

    @property
    def as_read(self) -> ModelFile:
        return replace(self, proto=self.original, original=None) if self.original else self

    @property
    def label(self) -> str:
        return str(self.path or "the model")


def file_format(path: Path) -> str:
    return onnx.serialization.registry.get_format_from_file_extension(path.suffix.lower()) or "protobuf"


def in_real_folder(path: Path) -> Path:
    """Resolved, except for a link at its very end."""
    return path.parent.resolve() / path.name


def data_files_of(path: Path) -> frozenset[Path]:
    """The files that a model names, resolved, whether they exist or not. What is no model names none."""
    if not path.is_file() or not _may_name_data(path):
        return frozenset()
    with suppress(InvalidModelError, ValueError):
        locations = {span_of(tensor).path for tensor in all_tensors(_read(path)) if is_external(tensor)}
        return frozenset(Path(os.path.realpath(path.parent / location)) for location in locations)
    return frozenset()


def _may_name_data(path: Path) -> bool:
    """Spares the memory that it takes to parse a large file."""
    with path.open("rb") as file:
        window = file.read(_HEAD_BYTES)
        is_model = window.startswith(_FIRST_BYTE) or path.suffix.lower() == ".onnx" or file_format(path) != "protobuf"
        if not is_model or os.fstat(file.fileno()).st_size > MAX_MODEL_BYTES:
            return False
        while _LOCATION_KEY not in window and (chunk := file.read(1 << 20)):
            window = window[-len(_LOCATION_KEY) :] + chunk
        return _LOCATION_KEY in window


def load(source: ModelSource | ModelFile) -> ModelFile:
    if isinstance(source, ModelFile):
        return source
    if isinstance(source, onnx_graphsurgeon.Graph):
        source = _exported(source)
    if not isinstance(source, onnx.ModelProto | str | os.PathLike):
        raise UsageError(f"a model is a ModelProto, a graphsurgeon Graph or a path, not a {type(source).__name__}")
    path = None if isinstance(source, onnx.ModelProto) else Path(source)
    try:
        proto = source if isinstance(source, onnx.ModelProto) else parse(Path(source))
        validate(proto)
        return ModelFile(proto, path, _attach_external_data(proto, path))
    except InvalidModelError as error:
        raise type(error)(f"{path or 'the model'}: {error}") from None


def _exported(graph: onnx_graphsurgeon.Graph) -> onnx.ModelProto:
    try:
        return onnx_graphsurgeon.export_onnx(graph, do_type_check=False)
    except Exception as error:  # A graph that was edited by hand can upset it in any way.
        raise InvalidModelError(f"the graph cannot be exported: {error}") from None


def load_connected(source: ModelSource | ModelFile) -> ModelFile:
    """For a model that the engine will not read, where a cycle or a dangling input would go unnoticed."""
    file = load(source)
    try:
        in_running_order(file.proto.graph.node, defined_names(file.proto.graph))
    except InvalidModelError as error:
        raise InvalidModelError(f"{file.label}: {error}") from None
    return file


def parse(path: Path) -> onnx.ModelProto:
    """The proto as it is stored, unchecked."""
    try:
        return _read(path)
    except OSError as error:
        raise InvalidModelError(error.strerror or str(error)) from None


def _read(path: Path) -> onnx.ModelProto:
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            content = file.read(_HEAD_BYTES if size > MAX_MODEL_BYTES else -1)  # A peek would cost a second copy.
        if cause := _foreign_content(content[:_HEAD_BYTES]):
            raise InvalidModelError(f"not an ONNX model: {cause}")
        if size > MAX_MODEL_BYTES:
            raise InvalidModelError(f"its {size:,} bytes are past protobuf's limit of 2 GiB")
        syntax = file_format(path)
        text = content if syntax == "protobuf" else with_unix_line_ends(content.decode("utf-8-sig").encode())
        if syntax == "onnxtxt":  # The registry's reader warns that this syntax is experimental.
            return onnx.parser.parse_model(text.decode())
        return onnx.load_model_from_string(text, syntax)
    except _PARSE_ERRORS as error:
        if isinstance(error, DecodeError):
            raise InvalidModelError(f"truncated, damaged or not an ONNX model ({error})") from None
        raise InvalidModelError(f"not ONNX in the text format of {path.suffix} files: {error}") from None


def with_unix_line_ends(text: bytes) -> bytes:
    """Undoes Git's `core.autocrlf`, which also reaches into strings of several lines. It leaves mixed files alone."""
    return text.replace(b"\r\n", b"\n") if text.count(b"\r\n") == text.count(b"\n") else text


def _foreign_content(head: bytes) -> str:
    return next((cause for start, cause in _NOT_ONNX.items() if re.match(start, head)), "")


def _attach_external_data(proto: onnx.ModelProto, path: Path | None) -> frozenset[Path]:
    """Checks that every external tensor is there, without reading any but the smallest."""
    found: dict[Path, tuple[Path, int]] = {}
    for tensor in filter(is_external, all_tensors(proto)):
        if path is None:
            raise InvalidModelError("its external data is not loaded: pass its path instead")
        span = span_of(tensor)
        if span.path not in found:
            found[span.path] = _find_data_file(span.path, path)
        data_file, size = found[span.path]
        if span.offset + span.length > size:
            needed = f"{tensor.name!r} ends at byte {span.offset + span.length:,} of {size:,}"
            cause = _foreign_content(Span(data_file, 0, min(size, _HEAD_BYTES)).read())
            raise InvalidModelError(f"its external data {str(span.path)!r} is too short: {cause or needed}")
        refer(tensor, Span(data_file, span.offset, span.length))
        if span.length <= SMALL_BYTES:
            embed(tensor)
    return frozenset(data_file for data_file, _ in found.values())


def _find_data_file(location: Path, model: Path) -> tuple[Path, int]:
    """A model may itself be a link, as in Hugging Face's cache, and its data then a link into the same store."""
    named = f"its external data {str(location)!r}"
    try:
        data_file = (model.parent / location).resolve()
        folders = (model.parent.resolve(), model.resolve().parent)
        if location.is_absolute() or not any(map(data_file.is_relative_to, folders)):
            raise InvalidModelError(f"{named} points outside the model's folder")
        if not data_file.is_file():
            raise InvalidModelError(f"{named} is missing")
        return data_file, data_file.stat().st_size
    except (OSError, ValueError, RuntimeError) as error:  # A null in the name, or links in a circle.
        raise InvalidModelError(f"{named} cannot be read: {error}") from None
