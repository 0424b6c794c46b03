"""Runs the user's command on one model at a time, from any number of threads."""

from __future__ import annotations

import json
import os
import shlex
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from ...running.host import OWN_RUNNERS, BackendFailure, BackendTimeout, Host, HostPool
from ...support.errors import UsageError
from ...support.programs import find_program

MODEL = "model.onnx"


@dataclass(frozen=True)
class Verdict:
    is_accepted: bool
    message: str = ""
    timeout: float | None = None  # If that is what ended it.


class Stopped(Exception):
    """The probe is ending, so a run that it cut short says nothing of the model."""


class Compiler(Protocol):
    def compile(self, files: Mapping[str, bytes]) -> Verdict: ...

    def stop(self) -> None: ...


class Command:
    def __init__(self, text: str, timeout: float) -> None:
        self.timeout, self._words, self._is_stopped = timeout, _split(text), False
        self._hosts = HostPool(lambda: Host(OWN_RUNNERS / "command.py", timeout=timeout, is_trusted=True))

    def compile(self, files: Mapping[str, bytes]) -> Verdict:
        with tempfile.TemporaryDirectory(prefix="rewriter-", ignore_cleanup_errors=True) as name:
            words = [word.replace("{}", str(Path(name, MODEL))) for word in self._words]
            job = json.dumps({"words": words, "folder": str(_mirror(Path(name, "work")))}).encode()
            for file, content in {**files, "command.json": job}.items():
                Path(name, file).write_bytes(content)
            verdict = self._verdict(Path(name, MODEL))
        if self._is_stopped and not verdict.is_accepted:
            raise Stopped
        if verdict.message.startswith(f"cannot run {self._words[0]}:"):
            raise UsageError(verdict.message)
        return verdict

    def _verdict(self, model: Path) -> Verdict:
        try:
            with self._hosts.borrowed() as host:
                if self._is_stopped:
                    raise Stopped
                with host.loaded(model):
                    return Verdict(True)
        except BackendTimeout:
            return Verdict(False, f"The command did not finish within {self.timeout:g} s; see --timeout.", self.timeout)
        except BackendFailure as refusal:
            return Verdict(False, str(refusal))

    def stop(self) -> None:
        self._is_stopped = True
        self._hosts.stop()


def _split(text: str) -> list[str]:
    try:
        words = shlex.split(text.replace("\\", "\\\\") if os.name == "nt" else text)
    except ValueError as error:
        raise UsageError(f"--command: {str(error).lower()} in {text!r}") from None
    if not any("{}" in word for word in words[1:]):
        raise UsageError("--command needs a program, and {} where the model's path goes, as in 'compiler {}'")
    if operator := next((word for word in words if word in ("|", "||", "&&", ">", ">>", "<", "2>&1")), None):
        raise UsageError(f"--command runs without a shell, so {operator} would be an argument; use a script")
    if not (program := find_program(words[0])):
        problem = "is not executable" if os.path.isfile(words[0]) and os.sep in words[0] else "was not found"  # noqa: PTH113
        raise UsageError(f"--command: the program {words[0]!r} {problem}")
    return [str(program), *map(_absolute_if_outside, words[1:])]


def _absolute_if_outside(word: str) -> str:
    """A path that leaves the user's folder cannot be followed from its mirror."""
    option, equals, value = word.rpartition("=")
    return f"{option}{equals}{Path.cwd() / value}" if Path(value).parts[:1] == ("..",) else word


def _mirror(folder: Path) -> Path:
    """Links to all that the user's folder holds, so that relative paths work and new files stay out of it."""
    try:
        folder.mkdir()
        for entry in Path.cwd().iterdir():
            (folder / entry.name).symlink_to(entry, entry.is_dir())
    except OSError:  # Windows may not allow links.
        return Path.cwd()
    return folder
