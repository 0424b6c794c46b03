"""Writes a model in steps after each of which its path holds the whole old model or the whole new one."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import onnx
from onnx import numpy_helper

from ..support.errors import UsageError
from .data_files import DataFiles
from .encoding import encode
from .files import MAX_MODEL_BYTES, ModelFile, data_files_of, file_format, in_real_folder
from .transaction import Staged, Transaction, writing
from .weights import (
    SMALL_BYTES,
    Span,
    all_tensors,
    byte_size,
    decode,
    embed_all,
    is_external,
    refer,
    span_of,
    weight_bytes,
)

MAX_EMBEDDED_BYTES = MAX_MODEL_BYTES - (64 << 20)  # The rest is room for the nodes.

# Windows maps files into memory at multiples of 64 KiB. As in ONNX's own writer, only large tensors are worth the gap.
_WORTH_MAPPING = 1 << 20
_MAPPING_ALIGNMENT = 1 << 16
_ELEMENT_ALIGNMENT = 16


def fits_one_file(proto: onnx.ModelProto) -> bool:
    return weight_bytes(proto) <= MAX_EMBEDDED_BYTES


class ModelWriter:
    """Spends the proto. Weights go into a file beside it if they are to be `external`, or have to be.

    The source's data files are never changed, as a copy of the model may read them too. In place, the model goes
    on reading those in its folder.
    """

    def __init__(
        self, proto: onnx.ModelProto, path: Path, transaction: Transaction, source: ModelFile, external: bool
    ) -> None:
        self._proto, self._transaction, self._source = proto, transaction, source
        self._path, self._syntax = path, file_format(path)
        self._is_external = self._syntax == "protobuf" and (external or not fits_one_file(proto))
        self._moved: list[onnx.TensorProto] = []
        self._written: dict[Path, Staged] = {}
        with writing(path):
            self._place = _destination(path, source, self._is_external)
            self._data_files = DataFiles(self._place, source.files)
            if self._is_external:
                self._sort_weights()

    def write(self) -> None:
        with writing(self._path):
            data_file = next(self._data_files.usable()) if self._moved else None
            if data_file and self._data_files.is_read_now(data_file):  # Two files cannot be replaced at once.
                self.write_stand_in(self._place)
            self._write(self._place, data_file)
            _tidy_afterwards(self._place, self._transaction, self._source)

    def copy(self, original: Path) -> None:
        """Instead of `write`, where a file with no external data holds the model already."""
        with writing(self._path):
            self._transaction.write(
                self._place, Span(original, 0, original.stat().st_size).chunks(), through_link=False
            )
            _tidy_afterwards(self._place, self._transaction, self._source)

    def write_stand_in(self, path: Path) -> None:
        """The same model, in the same folder, with a copy of the weights that disturbs no file in use."""
        with writing(path):
            names = self._data_files.usable()
            spare = (name for name in names if not self._data_files.is_read_now(name))
            if self._moved:
                next(names)  # That one is for good.
            self._write(path, next(spare) if self._moved else None)

    def _sort_weights(self) -> None:
        source, folder = self._source, self._place.parent
        is_in_place = source.path is not None and source.path.resolve() == self._place.resolve()
        kept = {file for file in source.data_files if is_in_place and file.is_relative_to(folder)}
        for tensor in all_tensors(self._proto):
            if is_external(tensor) and (span := span_of(tensor)).path in kept:
                refer(tensor, replace(span, path=span.path.relative_to(folder)))
            elif byte_size(tensor) > SMALL_BYTES and tensor.data_type != onnx.TensorProto.STRING:
                self._moved.append(tensor)

    def _write(self, path: Path, data_file: Path | None) -> None:
        if data_file:
            self._write_weights(data_file)
        self._transaction.write(path, self._content(), through_link=False)

    def _write_weights(self, data_file: Path) -> None:
        location = Path(data_file.name)
        if data_file not in self._written:
            # A copy, since ONNX refuses data behind a link of either kind.
            earlier = next(iter(self._written.values()), None)
            chunks = earlier.chunks() if earlier else _external_chunks(self._moved, location)
            self._transaction.remove(data_file)
            self._written[data_file] = self._transaction.write(data_file, chunks, through_link=False)
        for tensor in self._moved:
            refer(tensor, replace(span_of(tensor), path=location))

    def _content(self) -> Iterable[bytes]:
        if self._syntax != "protobuf":
            return [_as_text(self._proto, self._path, self._syntax)]
        return [self._proto.SerializeToString()] if self._is_external else encode(self._proto)


def _destination(path: Path, source: ModelFile, is_external: bool) -> Path:
    """Data is looked for beside a link, not beside what it leads to. So where there is any, the link is replaced."""
    is_replaced = path.is_symlink() and (is_external or data_files_of(path))
    place = in_real_folder(path) if is_replaced else path.resolve()
    if path.resolve() in source.data_files:
        raise UsageError(f"cannot write {path}: it holds the weights of {source.label}")
    if is_external and source.path and source.path.resolve() == place and source.path.parent.resolve() != place.parent:
        raise UsageError(f"cannot write {path}: the link {source.path} would not find the weights; use --in-place")
    return place


def _tidy_afterwards(model: Path, transaction: Transaction, source: ModelFile) -> None:
    before = DataFiles(model, source.files).left_over()

    def tidy() -> None:
        now = DataFiles(model, source.files)
        now.remove_unread({*before, *now.numbered()})

    transaction.afterwards(tidy)


def remove_model(path: Path, transaction: Transaction, source: ModelFile) -> None:
    """With the data files that were written for it, unless another model reads them."""
    with writing(path):
        transaction.remove(path)
        _tidy_afterwards(in_real_folder(path), transaction, source)


def _as_text(proto: onnx.ModelProto, path: Path, syntax: str) -> bytes:
    if not fits_one_file(proto):
        raise UsageError(f"cannot write {path}: a model of over 2 GiB has no text form")
    embed_all(proto)
    if syntax == "onnxtxt":  # The registry's writer warns that this syntax is experimental.
        return onnx.printer.to_text(proto).encode()
    return bytes(onnx.serialization.registry.get(syntax).serialize_proto(proto))


def _external_chunks(tensors: Iterable[onnx.TensorProto], location: Path) -> Iterator[bytes]:
    offset = 0
    for tensor in tensors:
        size = byte_size(tensor)
        yield bytes(gap := -offset % (_MAPPING_ALIGNMENT if size >= _WORTH_MAPPING else _ELEMENT_ALIGNMENT))
        if is_external(tensor):
            yield from span_of(tensor).chunks()
        else:
            yield tensor.raw_data or numpy_helper.from_array(decode(tensor)).raw_data
            tensor.ClearField(onnx.helper.tensor_dtype_to_field(tensor.data_type))
        refer(tensor, Span(location, offset + gap, size))
        offset += gap + size


def write_model(proto: onnx.ModelProto, path: Path, is_durable: bool = False) -> None:
    """Saves a copy, in one file if it fits."""
    with Transaction(is_durable) as transaction:
        ModelWriter(deepcopy(proto), path, transaction, ModelFile(proto), external=False).write()
