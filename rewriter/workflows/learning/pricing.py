"""Measures what each operator costs on the backend: in cycles where the runner gives them, and else in seconds."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import combinations

import numpy as np

from ...drawing.net import Case
from ...drawing.workloads import chain, workloads
from ...engine.concessions import fit
from ...engine.request import Request
from ...ir.graph import Node
from ...ir.model import read_graph
from ...ir.shapes import VIEWS
from ...protos.files import ModelFile
from ...running.host import BackendFailure
from ...targets.cost import DEFAULT, Prices, Work, kind_of, work_of
from ...targets.forms import is_idle
from ...targets.target import Target
from .bench import Bench, OutOfTime

_SHARE_OF_TIME = {"seconds": 0.05, "cycles": 0.3}  # A compiler is slow, and its costs differ the most.
_CHAIN = 200
_REPEATS = 2  # Of a run that is timed. The quickest counts.
_FEWEST_SIZES = 3
_WORTH_A_PRICE = 0.9  # One more price has to bring the error down to this share.
_LIKE_THE_REST = "Sigmoid"


def measure_prices(bench: Bench, target: Target, seconds: float, jobs: int) -> Prices | None:
    """None if that takes more than a share of so many seconds, or if a simulator's time is all there is to go by."""
    start, meter = time.monotonic(), _Meter(bench, replace(target, prices=None))
    if not (short := meter.measure(chain(1))) or (meter.unit == "seconds" and not bench.precision.is_full):
        return None
    meter.deadline = start + seconds * _SHARE_OF_TIME[meter.unit]
    if not (long := meter.measure(chain(_CHAIN))):
        return None
    samples: dict[str, list[tuple[Work, float]]] = defaultdict(list)
    with ThreadPoolExecutor(jobs if meter.unit == "cycles" else 1) as pool:
        for nodes, cost in filter(None, pool.map(meter.measure, workloads())):
            if len(working := [node for node in nodes if node.op not in VIEWS and not is_idle(node)] or nodes) == 1:
                samples[kind_of(working[0])].append((work_of(working[0]), cost))
    if len(samples[_LIKE_THE_REST]) < _FEWEST_SIZES:
        return None
    idle = min(short[1], *(cost for some in samples.values() for _, cost in some))
    per_node = max(long[1] - idle, 0) / _CHAIN
    found = {
        op: _fitted(some, idle, per_node) for op, some in sorted(samples.items()) if len(some) >= _FEWEST_SIZES
    }
    return Prices(meter.unit, {DEFAULT: found.pop(_LIKE_THE_REST), **found})


class _Meter:
    def __init__(self, bench: Bench, target: Target) -> None:
        self._bench, self._request, self.unit, self.deadline = bench, Request(target), "seconds", np.inf

    def measure(self, case: Case) -> tuple[list[Node], float] | None:
        """The nodes that were run, and what that cost. None if they cannot be, or if the time is up."""
        if time.monotonic() > self.deadline or (outcome := fit(ModelFile(case.model), self._request)).blockers:
            return None
        model, costs = outcome.proto or case.model, list[float]()
        try:
            while len(costs) < (1 if self.unit == "cycles" else _REPEATS):
                notes = self._bench.notes_on(model, case.feeds)
                self.unit = "cycles" if notes.get("cycles") else self.unit
                costs.append(float(notes.get(self.unit) or 0))
        except (BackendFailure, OutOfTime):
            return None
        return ([node for node in read_graph(model) if node.op != "Constant"], min(costs)) if min(costs) else None


def _fitted(samples: Sequence[tuple[Work, float]], idle: float, per_node: float) -> Work:
    """The fewest prices, none of them negative, that explain each cost to within a share of itself."""
    costs = np.array([cost for _, cost in samples])
    amounts, wanted = np.array([work for work, _ in samples]) / costs[:, None], 1 - idle / costs
    best, least = np.zeros(len(Work._fields)), float(np.linalg.norm(wanted))
    for count in range(1, min(len(samples) - 1, len(best))):
        enough = _WORTH_A_PRICE * least
        for chosen in map(list, combinations(range(len(best)), count)):
            prices = np.linalg.lstsq(amounts[:, chosen], wanted)[0]
            if prices.min() > 0 and (error := float(np.linalg.norm(amounts[:, chosen] @ prices - wanted))) < enough:
                best, enough, least = np.bincount(chosen, prices, len(best)), error, error
    best[0] += per_node
    return Work(*(float(f"{price:.2g}") for price in best))
