"""Puts models to a compiler: in parallel, never twice, and several in one where that saves runs."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import onnx

from .compiler import MODEL, Compiler, Verdict
from .journal import Journal
from .trials import Trial, joined

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_WAYS = 4  # Into how many parts a refused model is cut.


class Examiner:
    def __init__(self, compiler: Compiler, journal: Journal, jobs: int) -> None:
        self._compiler, self._journal, self._jobs = compiler, journal, jobs
        self._slots = threading.Semaphore(jobs)
        self._failures: list[BaseException] = []
        self.verdicts: dict[str, Verdict] = {}
        self.resumed: set[str] = set()
        self.can_join = False  # Whether the compiler takes a model of several separate parts.

    def ask(self, model: onnx.ModelProto | Mapping[str, bytes]) -> Verdict:
        files = model if isinstance(model, Mapping) else {MODEL: model.SerializeToString(deterministic=True)}
        key = self._journal.key(files)
        if (verdict := self._journal.recall(key)) is None:
            with self._slots:
                verdict = self._compiler.compile(files)
                self.verdicts[key] = verdict
                self._journal.record(key, verdict)
        elif key not in self.verdicts:
            self.verdicts[key] = verdict
            self.resumed.add(key)
        return verdict

    def ask_again(self, model: onnx.ModelProto) -> Verdict:
        return self._compiler.compile({MODEL: model.SerializeToString()})

    def accepts(self, trial: Trial | None) -> bool:
        return trial is not None and self.ask(trial.model).is_accepted

    def accepted_among(self, trials: Sequence[Trial]) -> list[Trial]:
        """Those that are accepted. None is taken as refused unless it was refused alone."""
        if len(trials) <= 1:
            return list(filter(self.accepts, trials))
        if self.can_join and self.ask(joined(trials)).is_accepted:
            return list(trials)
        size = -(-len(trials) // _WAYS) if self.can_join and len(trials) > 2 * _WAYS else 1
        parts = [trials[start : start + size] for start in range(0, len(trials), size)]
        return [trial for accepted in self.each(self.accepted_among, parts) for trial in accepted]

    def each(self, act: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
        """In parallel. The first failure, Ctrl-C included, ends every run, and is what every caller gets."""
        with ThreadPoolExecutor(self._jobs) as pool:
            try:
                return list(pool.map(act, items))
            except BaseException as failure:
                self._failures.append(failure)
                self._compiler.stop()
                raise self._failures[0] from None
