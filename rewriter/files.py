"""Models on disk."""

from __future__ import annotations

import os
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import onnx
from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError
from onnx import external_data_helper

from .errors import InvalidModelError, UsageError
from .schemas import NEWEST_OPSET
from .scopes import all_graphs
from .versions import default_opset

ModelSource: TypeAlias = onnx.ModelProto | str | os.PathLike[str]

_PARSE_ERRORS = (
    DecodeError,
    UnicodeError,
    onnx.parser.ParseError,
    text_format.ParseError,
    json_format.ParseError,
)


@dataclass(frozen=True)
class ModelFile:
    """A model with its weights in memory, and how it was stored."""

    proto: onnx.ModelProto
    path: Path | None = None
    has_external_data: bool = False

    @property
    def label(self) -> str:
        return str(self.path or "the model")


def load(source: ModelSource) -> ModelFile:
    if isinstance(source, onnx.ModelProto):
        file = ModelFile(source)
        if _has_external_data(source):
            raise InvalidModelError("the model's external data is not loaded: pass its path instead")
    elif isinstance(source, str | os.PathLike):
        file = _read(Path(source))
    else:
        raise UsageError(f"a model is a ModelProto or a path, not a {type(source).__name__}")
    if not file.proto.graph.output or not file.proto.opset_import:
        raise InvalidModelError(f"{file.label} is not an ONNX model: it has no graph with outputs, or no opset")
    if (opset := default_opset(file.proto) or 0) > NEWEST_OPSET:
        raise InvalidModelError(f"{file.label} has opset {opset}, and the newest known is {NEWEST_OPSET}")
    return file


def _read(path: Path) -> ModelFile:
    try:
        with warnings.catch_warnings(action="ignore"):  # ONNX calls its text syntax experimental.
            proto = onnx.load(path, load_external_data=False)
        if is_external := _has_external_data(proto):
            external_data_helper.load_external_data_for_model(proto, str(path.parent))
    except OSError as error:
        raise InvalidModelError(f"{path}: {error.strerror or error}") from None
    except _PARSE_ERRORS as error:
        raise InvalidModelError(f"{path} is not an ONNX model: {error}") from None
    except (onnx.checker.ValidationError, ValueError) as error:
        raise InvalidModelError(f"{path}: cannot read its external data: {error}") from None
    return ModelFile(proto, path, is_external)


def _has_external_data(proto: onnx.ModelProto) -> bool:
    return any(
        tensor.data_location == onnx.TensorProto.EXTERNAL
        for graph in all_graphs(proto.graph)
        for tensor in (*graph.initializer, *(a.t for node in graph.node for a in node.attribute))
    )


def file_format(path: Path) -> str:
    return onnx.serialization.registry.get_format_from_file_extension(path.suffix) or "protobuf"


def save(proto: onnx.ModelProto, path: Path) -> None:
    with warnings.catch_warnings(action="ignore"):
        write_atomically(onnx.serialization.registry.get(file_format(path)).serialize_proto(proto), path)


def write_atomically(content: bytes, path: Path) -> None:
    """Whatever happens, the path holds either what it held before or all of `content`."""
    destination = path.resolve()
    partial = destination.with_name(f".{destination.name}.{os.getpid()}.partial")
    try:
        partial.write_bytes(content)
        if destination.exists():
            partial.chmod(destination.stat().st_mode)
        partial.replace(destination)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
    finally:
        if partial.exists():
            partial.unlink()
