"""Has other processes draw and rewrite models. That is most of a probe's work, and threads would take turns at it."""

from __future__ import annotations

import logging
import pickle
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from threading import Semaphore
from typing import TypeVar

import cloudpickle
import numpy as np

from ...running.host import OWN_RUNNERS, BackendFailure, Host, HostPool
from ...targets.findings import Finding
from ...targets.target import Target

LOGGER = logging.getLogger("rewriter.probe")

_Result = TypeVar("_Result")
_TIMEOUT = 60.0
_MOST_AT_ONCE = 4  # The probe cannot take in what more would find.


@dataclass(frozen=True)
class LearntTarget:
    """A base and the limits learnt so far, kept apart so that each is pickled only once."""

    base: Target
    findings: Sequence[Finding]

    @cached_property
    def target(self) -> Target:
        return self.base.extended(self.base.name, limits=[limit for each in self.findings for limit in each.limits])


class Workers:
    """Threads may share them. Only work on a base that they were sent leaves this process."""

    def __init__(self) -> None:
        self._hosts = HostPool(lambda: Host(OWN_RUNNERS / "calls.py", timeout=_TIMEOUT, is_trusted=True))
        self._base: Target | None = None
        self._pickled_base, self._turns = b"", Semaphore(_MOST_AT_ONCE)

    def send(self, base: Target) -> None:
        with suppress(BackendFailure, pickle.PicklingError, TypeError):  # A user's limits may hold anything.
            self._call(partial(_is_readable, pickled := cloudpickle.dumps(base)))
            self._base, self._pickled_base = base, pickled

    def run(self, job: Callable[[Target, Random], _Result], learnt: LearntTarget, random: Random) -> _Result | None:
        """None if it fails, hangs, or crashes ONNX Runtime."""
        if learnt.base is not self._base:
            return job(learnt.target, random)
        parts = [self._pickled_base, *map(_pickled, learnt.findings)]
        try:
            return self._call(partial(_run, job, parts, random.getrandbits(64)))
        except BackendFailure as failure:
            LOGGER.debug("A model was passed over: %s", failure)
            return None

    def _call(self, function: Callable[[], _Result]) -> _Result:
        with (
            self._turns,
            TemporaryDirectory(prefix="rewriter-") as folder,
            self._hosts.borrowed() as host,
            host.loaded(Path(folder, "call")) as infer,
        ):
            (answer,) = infer([], {"call": np.frombuffer(pickle.dumps(function), np.uint8)})
        result: _Result = pickle.loads(answer)
        return result

    def stop(self) -> None:
        self._hosts.stop()


@lru_cache(2000)
def _pickled(finding: Finding) -> bytes:
    return pickle.dumps(replace(finding))  # The copy does not hold its limits.


_unpickled = lru_cache(2000)(pickle.loads)


def _is_readable(base: bytes) -> bool:
    return bool(_unpickled(base))


def _run(job: Callable[[Target, Random], _Result], parts: Sequence[bytes], seed: int) -> _Result:
    base, *findings = map(_unpickled, parts)
    return job(LearntTarget(base, findings).target, Random(seed))
