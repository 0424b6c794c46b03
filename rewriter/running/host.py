"""The one way in which a model is run: by a runner, in a process of its own, since it may crash or hang there."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Thread
from typing import IO, Any, Generic, Self, TypeAlias, TypeVar

from ..support.errors import UsageError
from ..support.programs import find_program, kill_tree
from . import worker

DEFAULT_TIMEOUT = 120.0  # Seconds for loading a model, and for each run.
MEMORY_CAP = 16 << 30
OWN_RUNNERS = Path(__file__).with_name("runners")

_START_TIMEOUT = 120.0

Infer: TypeAlias = Callable[[Sequence[str], Mapping[str, Any]], list[Any]]  # From the outputs' names and a feed.


class BackendFailure(Exception):
    """The backend refused the model, crashed or hung."""


class BackendTimeout(BackendFailure):
    pass


class Host:
    """After a crash or a hang, the next model gets a new process.

    `python` is where the backend is installed. A runner that `is_trusted` runs in this Python's environment,
    with no cap on its memory, and may run one model after another in the same process.
    """

    def __init__(
        self,
        runner: Path,
        python: str | os.PathLike[str] = sys.executable,
        timeout: float = DEFAULT_TIMEOUT,
        is_trusted: bool = False,
        variables: Mapping[str, str] | None = None,  # Of the environment, where that does not set them.
    ) -> None:
        if (found := find_program(python)) is None:
            raise UsageError(f"{os.fspath(python)} is not a program")
        self.notes: dict[str, Any] = {}  # Of the last model: `on_cpu`, `cycles`, and seconds `loading` and `running`.
        self._python, self._runner, self.timeout, self._is_trusted = found, runner.absolute(), timeout, is_trusted
        self._has_model, self._variables = False, variables or {}
        self.version = self._start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _start(self) -> str:
        settings = {
            "runner": str(self._runner),
            "path": sys.path if self._is_trusted else [str(self._runner.parent)],
            "memory": 0 if self._is_trusted else MEMORY_CAP,
            "isolates": not self._is_trusted,
        }
        # A backend's converters are programs beside its Python.
        path = os.environ.get("PATH", "") if self._is_trusted else os.pathsep.join(_search_path(self._python))
        try:
            self._process = subprocess.Popen(
                [self._python, worker.__file__, json.dumps(settings, default=str)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env={**self._variables, **os.environ, "PATH": path},
                encoding="ascii",
                errors="replace",
                start_new_session=True,
            )
            self.stop = weakref.finalize(self, _end, self._process, os.getpid())
            self._answers: SimpleQueue[dict[str, Any] | None] = SimpleQueue()
            Thread(target=_listen, args=(self._process.stdout, self._answers), daemon=True).start()
            return str(self._answer(_START_TIMEOUT)["version"])
        except (BackendFailure, OSError) as error:
            wanted = f"a Python 3.7 or later with what {self._runner} imports"
            raise UsageError(f"{self._python} is not {wanted}: {error}") from None

    def _ask(self, **request: object) -> dict[str, Any]:
        if not (self.stop.alive and self._has_model):
            raise BackendFailure("it ended abruptly")
        with suppress(OSError, ValueError):  # If it has ended, the answer says so.
            print(json.dumps(request, default=str), file=self._process.stdin, flush=True)
        return self._answer(self.timeout, is_last=not request)

    def _answer(self, timeout: float, is_last: bool = False) -> dict[str, Any]:
        try:
            answer = self._answers.get(timeout=timeout)
        except BaseException as interruption:
            self.stop()
            if isinstance(interruption, Empty):
                raise BackendTimeout(f"it gave no answer within {timeout:g} s") from None
            raise
        if answer is None:
            self.stop()
            raise BackendFailure(f"it ended abruptly, with status {self._process.wait()}")
        if "ended" in answer:  # Only the model's own process has. The one that forked it can take the next.
            self._has_model = False
            if answer["ended"] or not is_last:
                raise BackendFailure(f"it ended abruptly, with status {answer['ended']}")
        if "error" in answer:
            raise BackendFailure(answer["error"])
        return answer

    @contextmanager
    def loaded(self, model: Path) -> Iterator[Infer]:
        """Raises `BackendFailure`, as does the function that it gives. The model's folder is used for scratch files."""
        if not self.stop.alive or self._process.poll() is not None:
            self.stop()
            self._start()

        def infer(outputs: Sequence[str], feed: Mapping[str, Any]) -> list[Any]:
            given, results = str(model.with_name("feed")), str(model.with_name("results"))
            worker.write_values(given, dict(feed))
            self.notes = self._ask(outputs=list(outputs), feed=given, results=results)
            return list(worker.read_values(results))

        try:
            self._has_model = True
            self._ask(model=model)
            yield infer
        finally:
            if self.stop.alive and self._has_model and self._ask().get("is_spent"):
                self.stop()


def _search_path(python: Path) -> list[str]:
    return [str(python.parent), *os.get_exec_path()]


def _end(process: subprocess.Popen[str], owner: int) -> None:
    if os.getpid() == owner:  # A forked copy of this process must leave it alone.
        kill_tree(process)
        with suppress(OSError):
            assert process.stdin
            process.stdin.close()
        process.wait()


def _listen(lines: IO[str], answers: SimpleQueue[dict[str, Any] | None]) -> None:
    with lines:
        for line in lines:
            if line.startswith(worker.MARK):
                answers.put(json.loads(line.removeprefix(worker.MARK)))
    answers.put(None)


_Host = TypeVar("_Host", bound=Host)


class HostPool(Generic[_Host]):
    """Lends each thread a host of its own. Starting one takes far longer than a small model does."""

    def __init__(self, start: Callable[[], _Host]) -> None:
        self._start = start
        self._idle: dict[int, list[_Host]] = {}  # By the process that started them.
        self._all: weakref.WeakSet[_Host] = weakref.WeakSet()

    @contextmanager
    def borrowed(self) -> Iterator[_Host]:
        idle = self._idle.setdefault(os.getpid(), [])
        try:
            host = idle.pop()
        except IndexError:
            self._all.add(host := self._start())
        try:
            yield host
        finally:
            idle.append(host)

    def stop(self) -> None:
        self._idle.clear()
        for host in list(self._all):
            host.stop()
