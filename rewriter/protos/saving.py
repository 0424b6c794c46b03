"""Writes files so that a kill, a full disk or an error leaves what was there whole, and nothing else."""

from __future__ import annotations

import itertools
import os
import signal
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO, Self

import onnx
from onnx import numpy_helper

from ..errors import UsageError
from .encoding import encode
from .files import MAX_MODEL_BYTES, ModelFile, file_format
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

_ALIGNMENT = 4096  # So that a runtime can map each tensor into memory.


@dataclass
class _Staged:
    file: BinaryIO
    destination: Path
    partial: Path
    is_nameless: bool


class Transaction:
    """Files are written aside, and put in their places together when the `with` block ends well.

    Where the system allows it, they have no name until then, so that not even a kill leaves one behind.
    """

    def __init__(self, is_durable: bool = True) -> None:
        self._is_durable = is_durable  # Against a loss of power. Scratch files need not be.
        self._staged: list[_Staged] = []
        self._removed: list[Path] = []
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        with self._cleanup:
            if kind is None:
                self._commit()

    def write(self, path: Path, chunks: Iterable[bytes]) -> None:
        with _blaming(path):
            destination = path.resolve()
            if destination.exists() and not destination.is_file():
                raise UsageError(f"cannot write {path}: it is not a regular file")
            staged = self._open(destination)
            staged.file.writelines(chunks)
            staged.file.flush()
            if self._is_durable:
                os.fsync(staged.file.fileno())

    def make_folder(self, path: Path) -> None:
        """It is taken away again if nothing comes to be in it."""
        with _blaming(path):
            for missing in [folder for folder in (path, *path.parents) if not folder.exists()][::-1]:
                missing.mkdir()
                self._cleanup.callback(_quietly, missing.rmdir)

    def remove(self, path: Path) -> None:
        self._removed.append(path)

    def _open(self, destination: Path) -> _Staged:
        partial = destination.with_name(f".{os.getpid()}-{len(self._staged)}.partial")
        self._cleanup.callback(_quietly, partial.unlink)
        try:
            descriptor = os.open(destination.parent, os.O_TMPFILE | os.O_WRONLY, 0o666)
            staged = _Staged(os.fdopen(descriptor, "wb"), destination, partial, True)
        except (AttributeError, OSError):  # Only Linux has nameless files, and not on every file system.
            staged = _Staged(partial.open("wb"), destination, partial, False)
        self._cleanup.callback(_quietly, staged.file.close)  # On a full disk, closing tries once more to write.
        self._staged.append(staged)
        return staged

    def _commit(self) -> None:
        with _uninterrupted():
            for staged in self._staged:
                with _blaming(staged.destination):
                    if staged.is_nameless:
                        # With a descriptor, Python calls the linkat that follows the link in /proc.
                        os.link(
                            f"/proc/self/fd/{staged.file.fileno()}", staged.partial, src_dir_fd=staged.file.fileno()
                        )
                    staged.file.close()
                    if staged.destination.exists():
                        staged.partial.chmod(staged.destination.stat().st_mode)
            for path in self._removed:
                with _blaming(path):
                    path.unlink(missing_ok=True)
            for staged in self._staged:
                with _blaming(staged.destination):
                    staged.partial.replace(staged.destination)


def _quietly(action: Callable[[], object]) -> None:
    with suppress(OSError):
        action()


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None


@contextmanager
def _uninterrupted() -> Iterator[None]:
    with ExitStack() as stack:
        if os.name == "posix":
            before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGHUP, signal.SIGINT, signal.SIGTERM})
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, before)
        yield


def fits_one_file(proto: onnx.ModelProto) -> bool:
    return weight_bytes(proto) <= MAX_EMBEDDED_BYTES


def save(
    proto: onnx.ModelProto,
    path: Path,
    transaction: Transaction,
    source: ModelFile | None = None,
    external: bool = False,
) -> None:
    """Spends the proto. Weights go into a file beside it if they are to be `external`, or have to be."""
    if (syntax := file_format(path)) != "protobuf":
        transaction.write(path, [_as_text(proto, path, syntax)])
    elif external or not fits_one_file(proto):
        _save_weights(proto, path.resolve(), transaction, source or ModelFile(proto))
        transaction.write(path, [proto.SerializeToString()])
    else:
        transaction.write(path, encode(proto))


def _as_text(proto: onnx.ModelProto, path: Path, syntax: str) -> bytes:
    if not fits_one_file(proto):
        raise UsageError(f"cannot write {path}: a model of over 2 GiB has no text form")
    embed_all(proto)
    with warnings.catch_warnings(action="ignore"):  # ONNX calls its text syntax experimental.
        return bytes(onnx.serialization.registry.get(syntax).serialize_proto(proto))


def _save_weights(proto: onnx.ModelProto, path: Path, transaction: Transaction, source: ModelFile) -> None:
    """The source's data files are never changed, as a copy of the model may read them too.

    In place, the model goes on reading them, and what is new gets a file that did not exist.
    """
    is_in_place = source.path is not None and source.path.resolve() == path
    kept = {file for file in source.data_files if is_in_place and file.is_relative_to(path.parent)}
    names = (path.with_name(f"{path.name}{f'.{count}' if count else ''}.data") for count in itertools.count())
    data_file = next(
        name for name in names if not (name.exists() and (is_in_place or name.resolve() in source.data_files))
    )
    moved = []
    for tensor in all_tensors(proto):
        if is_external(tensor) and (span := span_of(tensor)).path in kept:
            refer(tensor, replace(span, path=span.path.relative_to(path.parent)))
        elif byte_size(tensor) > SMALL_BYTES and tensor.data_type != onnx.TensorProto.STRING:
            moved.append(tensor)
    if moved:
        if data_file.exists():  # Better no model for an instant than one that reads another's weights.
            transaction.remove(path)
        transaction.write(data_file, _moved_out(moved, Path(data_file.name)))


def _moved_out(tensors: Iterable[onnx.TensorProto], location: Path) -> Iterator[bytes]:
    offset = 0
    for tensor in tensors:
        yield bytes(gap := -offset % _ALIGNMENT)
        if is_external(tensor):
            yield from span_of(tensor).chunks()
        else:
            yield tensor.raw_data or numpy_helper.from_array(decode(tensor)).raw_data
            tensor.ClearField(onnx.helper.tensor_dtype_to_field(tensor.data_type))
        refer(tensor, span := Span(location, offset + gap, byte_size(tensor)))
        offset = span.offset + span.length


def write_model(proto: onnx.ModelProto, path: Path, is_durable: bool = False) -> None:
    """Saves a copy, in one file if it fits."""
    with Transaction(is_durable) as transaction:
        save(deepcopy(proto), path, transaction)
