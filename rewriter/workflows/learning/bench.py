"""Runs models on the backend, and says of each whether it came out right."""

from __future__ import annotations

import math
import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Semaphore
from typing import Any, Self

import numpy as np
import onnx

from ...ir.graph import Array
from ...running.agreement import difference
from ...running.backend import Backend
from ...running.feeds import Feed
from ...running.host import BackendFailure, HostPool
from ...support.errors import UsageError
from ...support.reports import printable
from ...targets.target import Effect
from .precision import FLOAT32
from .sketch import Sketch
from .trials import Trial, side_by_side, trials
from .workers import Workers

_MAX_MESSAGE = 200
_MAX_JOINED, _MAX_FAILED_JOINS = 12, 5
_MAX_FLAKY = 5  # Beyond these, only a share of the failures may fail to reproduce.
_MAX_FLAKY_SHARE = 0.35
POISONED_HEAP = {"MALLOC_PERTURB_": "165"}  # glibc then fills unused memory, so reading it is not right by luck.


class OutOfTime(Exception):
    """Ends whatever is being tried."""


class Nondeterministic(UsageError):
    def __init__(self, backend: str) -> None:
        super().__init__(
            f"{backend} gives different results each time it runs the same model, so nothing can be learnt from it. "
            "Turn off whatever is random in it. If it cannot run twice at once, pass --jobs 1"
        )


@dataclass(frozen=True)
class Verdict:
    effect: Effect | None = None  # None if it is right, and wholly where it should run.
    message: str = ""
    was_alone: bool = True  # Or else it ran beside other models, which may have had a part in it.

    @property
    def is_right(self) -> bool:
        return self.effect in (None, Effect.CPU)


class Bench:
    """Use it in a `with` block. Threads may share it, and `jobs` of them run a model at once."""

    def __init__(
        self, runner: str | os.PathLike[str], python: str | os.PathLike[str], timeout: float, jobs: int = 1
    ) -> None:
        self.precision, self.timeout, self.deadline, self.runs = FLOAT32, timeout, math.inf, 0
        self.variables: Mapping[str, str] = POISONED_HEAP
        self.hosts = HostPool(lambda: Backend(runner, python, timeout, self.variables))
        self.workers = Workers()
        self.tells_of_cpu, self._turns = False, Semaphore(jobs)
        self._rerun = self._flaky = self._failed_joins = 0
        with self.hosts.borrowed() as backend:
            self.name = str(backend)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        """Also ends what other threads are running."""
        self.deadline = 0
        self.hosts.stop()
        self.workers.stop()

    def restart(self, variables: Mapping[str, str]) -> None:
        """With those environment variables."""
        self.variables = variables
        self.hosts.stop()

    @contextmanager
    def without_poison(self) -> Iterator[None]:
        """Filling the heap takes time of its own."""
        variables = self.variables
        self.restart({})
        yield
        self.restart(variables)

    def require_time(self) -> None:
        if time.monotonic() > self.deadline:
            raise OutOfTime

    def results(
        self, model: onnx.ModelProto, feeds: Sequence[Feed], wanted: Sequence[Sequence[Array]]
    ) -> tuple[list[list[Array]], list[str]]:
        """What the backend computes, and what it leaves to the CPU."""
        with self._turns, self.hosts.borrowed() as backend:
            self.require_time()
            backend.timeout = self.timeout
            try:
                results = backend.results(model, feeds, wanted)
                self.tells_of_cpu |= "on_cpu" in backend.notes
                return results, list(backend.notes.get("on_cpu") or ())
            finally:
                self.runs += 1

    def notes_on(self, model: onnx.ModelProto, feeds: Sequence[Feed]) -> Mapping[str, Any]:
        """What the runner tells of a run, whatever it computes."""
        with self._turns, self.hosts.borrowed() as backend:
            self.require_time()
            backend.run(model, feeds)
            return backend.notes

    def verdict(self, sketch: Sketch) -> Verdict | None:
        return self.verdict_on(sketch.model, sketch.feeds)

    def verdict_on(self, model: onnx.ModelProto, feeds: Sequence[Feed]) -> Verdict | None:
        """None if the model has no right answer to compare with."""
        (trial,) = trials([(model, feeds)])
        return self._verdicts([trial])[0] if trial else None

    def verdicts(self, some: Sequence[Trial | None], apart: bool = False) -> list[Verdict | None]:
        """Unless `apart`, they run side by side in one model, since a run costs far more than a node."""
        groups: dict[object, list[Trial]] = {}
        for trial in filter(None, some):
            is_apart = apart or self._failed_joins > _MAX_FAILED_JOINS or not trial.can_be_joined
            groups.setdefault(trial if is_apart else trial.kind, []).append(trial)
        verdicts: dict[Trial | None, Verdict] = {}
        for group in groups.values():
            for start in range(0, len(group), _MAX_JOINED):
                verdicts.update(zip(part := group[start : start + _MAX_JOINED], self._verdicts(part), strict=True))
        return list(map(verdicts.get, some))

    def _verdicts(self, some: Sequence[Trial]) -> list[Verdict]:
        whole = side_by_side(some) if len(some) > 1 else some[0]
        try:
            results, on_cpu = self.results(whole.model, whole.feeds, whole.wanted)
        except BackendFailure as failure:
            if not self.deadline:  # It was stopped from here.
                raise OutOfTime from None
            if len(some) == 1:
                return [Verdict(Effect.REFUSED, _shortened(str(failure)))]
            apart = self._verdicts(some[: len(some) // 2]) + self._verdicts(some[len(some) // 2 :])
            self._failed_joins += all(verdict.is_right for verdict in apart)  # It may take only one input.
            return apart
        if len(some) > 1:
            self._failed_joins = 0
        verdicts, start = [], 0
        for trial in some:
            end = start + len(trial.model.graph.output)
            runs = zip(trial.feeds, results, trial.wanted, strict=True)
            problem = next(filter(None, (self._problem(trial.model, x, got[start:end], y) for x, got, y in runs)), "")
            effect = Effect.WRONG if problem else Effect.CPU if on_cpu else None
            verdicts.append(Verdict(effect, problem or ", ".join(map(str, on_cpu)), was_alone=len(some) == 1))
            start = end
        return verdicts

    def _problem(self, model: onnx.ModelProto, feed: Feed, got: Sequence[Array], wanted: Sequence[Array]) -> str:
        precision, got = self.precision, [np.asarray(result) for result in got]
        if any(a.shape == b.shape and a.dtype.kind not in "fiub" for a, b in zip(got, wanted, strict=True)):
            return "its output is not numeric"
        off = [at for at, pair in enumerate(zip(got, wanted, strict=True)) if not precision.is_close(*pair)]
        if off and not any(precision.is_beyond_rounding(got[at], wanted[at]) for at in off):
            spreads = precision.spreads(model, feed, wanted)
            off = [at for at in off if not precision.is_close(got[at], wanted[at], spreads[at])]
        return f"its output {(difference(got[off[0]], wanted[off[0]]) or (0, 'is off'))[1]}" if off else ""

    def confirms(self, model: onnx.ModelProto, feeds: Sequence[Feed], failure: Verdict) -> bool:
        """Whether the failure reproduces. If too many do not, the runner is at fault."""
        again = self.verdict_on(model, feeds)
        is_flaky = again is None or (again.effect is None if failure.is_right else again.is_right)
        self._rerun, self._flaky = self._rerun + 1, self._flaky + is_flaky
        if self._flaky > _MAX_FLAKY + _MAX_FLAKY_SHARE * self._rerun:
            raise Nondeterministic(self.name)
        return not is_flaky


def _shortened(message: str) -> str:
    """Without the scratch folder's name, which means nothing to a reader."""
    text = printable(re.sub(r"[^\s'\"]*rewriter-\w+[/\\]", "", message))
    return text if len(text) <= _MAX_MESSAGE else f"{text[: _MAX_MESSAGE // 2]} ... {text[-_MAX_MESSAGE // 2 :]}"
