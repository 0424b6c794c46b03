"""Changes files in atomic steps, and takes them all back if one fails."""

from __future__ import annotations

import os
import re
import shutil
import signal
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO, Self

from ..support.errors import UsageError

_CHUNK_BYTES = 8 << 20
_ENDING_SIGNALS = [number for number in signal.Signals if number.name in ("SIGHUP", "SIGINT", "SIGTERM")]


@dataclass
class Staged:
    """A file that is written, and waits for its turn."""

    destination: Path
    backup: Path
    file: BinaryIO
    aside: Path
    is_nameless: bool
    mode: int | None
    replaces: bool = False
    is_ready: bool = False

    def chunks(self) -> Iterator[bytes]:
        self.file.seek(0)
        yield from iter(partial(self.file.read, _CHUNK_BYTES), b"")

    def apply(self, is_last: bool) -> None:
        if self.is_nameless:  # With a descriptor, Python calls the linkat that follows the link in /proc.
            os.link(f"/proc/self/fd/{self.file.fileno()}", self.aside, src_dir_fd=self.file.fileno())
        self.file.close()
        if self.mode is not None:
            self.aside.chmod(self.mode)
        self.replaces = _is_there(self.destination)
        if self.replaces and not is_last:
            try:
                os.link(self.destination, self.backup, follow_symlinks=False)
            except (OSError, NotImplementedError):  # Not every file system has hard links.
                shutil.copy2(self.destination, self.backup, follow_symlinks=False)
        self.is_ready = True
        self.aside.replace(self.destination)

    def undo(self) -> None:
        if self.is_ready and not _is_there(self.aside):
            self.backup.replace(self.destination) if self.replaces else self.destination.unlink()


@dataclass
class _Removal:
    destination: Path
    backup: Path

    def apply(self, is_last: bool) -> None:
        with suppress(FileNotFoundError):
            self.destination.replace(self.backup)

    def undo(self) -> None:
        if _is_there(self.backup):
            self.backup.replace(self.destination)


class Transaction:
    """Files are written aside. When the `with` block ends well, the steps are taken in the order given.

    A kill can come between any two, so the caller orders them such that each leaves something whole. Where the
    system allows it, a file has no name until its turn.
    """

    def __init__(self, is_durable: bool = True) -> None:
        self._is_durable = is_durable  # Against a loss of power. Scratch files need not be.
        self._steps: list[Staged | _Removal] = []
        self._chores: list[Callable[[], object]] = []
        self._cleanup = ExitStack()
        self._start = time.time()
        self._swept: set[tuple[Path, str]] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        with _uninterrupted(), self._cleanup:
            if kind is None:
                self._commit()

    def write(self, path: Path, chunks: Iterable[bytes], through_link: bool = True) -> Staged:
        with writing(path):
            staged = self._open(path.resolve() if through_link else path)
            staged.file.writelines(chunks)
            staged.file.flush()
            if self._is_durable:
                os.fsync(staged.file.fileno())
        return staged

    def remove(self, path: Path) -> None:
        with writing(path):
            self._steps.append(_Removal(path, self._scratch_name(path, "old")))

    def make_folder(self, path: Path) -> None:
        """It is taken away again if nothing comes to be in it."""
        with writing(path):
            for missing in [folder for folder in (path, *path.parents) if not folder.exists()][::-1]:
                missing.mkdir()
                self._cleanup.callback(_quietly, missing.rmdir)

    def afterwards(self, chore: Callable[[], object]) -> None:
        """Tidying up, once all steps are taken. It may fail."""
        self._chores.append(chore)

    def _scratch_name(self, destination: Path, kind: str) -> Path:
        """Also clears away those that a killed run left for this destination, or for a numbered form of it."""
        if destination.exists() and not destination.is_file():
            raise UsageError(f"cannot write {destination}: it is not a regular file")
        family = re.sub(r"\.\d+(?=\.data$)", "", destination.name)
        prefix = f".{zlib.crc32(os.fsencode(family)):08x}"  # The name itself may be as long as can be.
        if (destination.parent, prefix) not in self._swept:
            self._swept.add((destination.parent, prefix))
            with suppress(OSError):
                for left in list(destination.parent.glob(f"{prefix}-*.partial")):
                    if left.lstat().st_mtime < self._start:
                        left.unlink()
        name = destination.with_name(f"{prefix}-{os.getpid()}-{len(self._steps)}-{kind}.partial")
        self._cleanup.callback(_quietly, name.unlink)
        return name

    def _open(self, destination: Path) -> Staged:
        aside, backup = (self._scratch_name(destination, kind) for kind in ("new", "old"))
        mode = destination.stat().st_mode if destination.exists() else None
        file: BinaryIO
        try:
            file, is_nameless = os.fdopen(os.open(destination.parent, os.O_TMPFILE | os.O_RDWR, 0o666), "w+b"), True
        except (AttributeError, OSError):  # Only Linux has nameless files, and not on every file system.
            file, is_nameless = aside.open("w+b"), False
        self._cleanup.callback(_quietly, file.close)  # On a full disk, closing tries once more to write.
        self._steps.append(staged := Staged(destination, backup, file, aside, is_nameless, mode))
        return staged

    def _commit(self) -> None:
        begun = []
        try:
            for step in self._steps:
                begun.append(step)
                with writing(step.destination):
                    step.apply(is_last=step is self._steps[-1])
                self._sync_folder(step.destination.parent)
        except BaseException:
            with suppress(OSError):  # The way back leads through whole states only, so it may end at any.
                for step in reversed(begun):
                    step.undo()
                    self._sync_folder(step.destination.parent)
            raise
        for chore in self._chores:
            _quietly(chore)

    def _sync_folder(self, folder: Path) -> None:
        """So that the steps reach the disk in their order. Windows cannot open a folder."""
        if self._is_durable:
            with suppress(OSError), ExitStack() as stack:
                stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
                os.fsync(descriptor)


def _is_there(path: Path) -> bool:
    """Unlike `lexists`, it does not take an error for a no."""
    with suppress(FileNotFoundError):
        path.lstat()
        return True
    return False


def _quietly(action: Callable[[], object]) -> None:
    with suppress(OSError):
        action()


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Blames the path for what the system refuses."""
    try:
        yield
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror or error}") from None


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Puts signals off until the end. A mask would not do, as it leaves them to the other threads."""
    with ExitStack() as put_off, ExitStack() as handlers:
        with suppress(ValueError):  # Only the main thread can set handlers.
            for number in _ENDING_SIGNALS:
                if signal.getsignal(number) is not None:
                    before = signal.signal(number, lambda got, _: put_off.callback(signal.raise_signal, got))
                    handlers.callback(signal.signal, number, before)
        yield
