"""Draws networks and rewrites them. That is most of a probe's work, so it is done in other processes."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import TypeVar

import cloudpickle
import numpy as np
import onnx

from ...drawing.net import Case
from ...engine.concessions import fit
from ...engine.request import Request
from ...protos.files import ModelFile
from ...running.host import OWN_RUNNERS, BackendFailure, Host, HostPool
from ...support.reports import Blocker
from ...targets.registry import steps_for
from ...targets.target import Target
from .knowledge import Knowledge
from .sketch import MALFORMED

Draw = Callable[[Random], Case]
_Result = TypeVar("_Result")

_MAX_NODES = 1000  # Of a rewritten model that is still run.
_TIMEOUT = 30.0
_SHARE_AT_FIRST_OPSET = 0.7


@dataclass(frozen=True)
class Fitting:
    model: onnx.ModelProto | None  # The same object if it needs nothing, and None if there is nothing to run.
    blockers: Sequence[Blocker] = ()


def fitted(model: onnx.ModelProto, target: Target, random: Random) -> Fitting:
    """Weighing the target's opsets takes longer than the rewrite, so one is drawn. Over time, that tries them all."""
    opsets = target.preferred_opsets
    drawn = opsets[0] if random.random() < _SHARE_AT_FIRST_OPSET else random.choice(opsets)
    try:
        for tried in dict.fromkeys([(drawn,), opsets]):
            request = Request(replace(target, preferred_opsets=tried), backend_steps=steps_for(target))
            if not (outcome := fit(ModelFile(model), request)).blockers:
                result = outcome.proto or model
                return Fitting(None if outcome.fixed.shapes or len(result.graph.node) > _MAX_NODES else result)
    except MALFORMED:
        return Fitting(None)
    return Fitting(None, outcome.blockers)


class Scouts:
    """Threads may share them. They work in this process unless they are `apart`, and the target can be sent there."""

    def __init__(self, knowledge: Knowledge, apart: bool) -> None:
        self._knowledge, self._base = knowledge, b""
        self._hosts = HostPool(lambda: Host(OWN_RUNNERS / "calls.py", timeout=_TIMEOUT, is_trusted=True))
        with suppress(BackendFailure, pickle.PicklingError, TypeError):  # A user's limits may hold anything.
            if apart and self._call(_is_readable, base := cloudpickle.dumps(knowledge.base)):
                self._base = base

    def network(self, draw: Draw, random: Random) -> tuple[Case, Fitting] | None:
        """None if it takes too long, or crashes ONNX Runtime."""
        if not self._base:
            return _network(draw, self._knowledge.target, random)
        findings = pickle.dumps([replace(each.finding) for each in self._knowledge.explanations])  # Without limits.
        with suppress(BackendFailure):
            return self._call(_network_from_pickles, draw, self._base, findings, random.getrandbits(64))
        return None

    def _call(self, function: Callable[..., _Result], *arguments: object) -> _Result:
        call = np.frombuffer(pickle.dumps(partial(function, *arguments)), np.uint8)
        with (
            TemporaryDirectory(prefix="rewriter-") as folder,
            self._hosts.borrowed() as host,
            host.loaded(Path(folder, "call")) as infer,
        ):
            result: _Result = pickle.loads(infer([], {"call": call})[0])
        return result

    def stop(self) -> None:
        self._hosts.stop()


def _network(draw: Draw, target: Target, random: Random) -> tuple[Case, Fitting]:
    return (case := draw(random)), fitted(case.model, target, random)


_unpickled = lru_cache(2)(pickle.loads)


def _is_readable(base: bytes) -> bool:
    return isinstance(_unpickled(base), Target)


def _network_from_pickles(draw: Draw, base: bytes, findings: bytes, seed: int) -> tuple[Case, Fitting]:
    target: Target = _unpickled(base)
    limits = [limit for finding in _unpickled(findings) for limit in finding.limits]
    return _network(draw, target.extended(target.name, limits=limits), Random(seed))
