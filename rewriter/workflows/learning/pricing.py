"""Measures what each operator costs on the backend: in cycles where the runner gives them, and else in seconds."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import combinations
from statistics import median

import numpy as np

from ...drawing.net import Case
from ...drawing.workloads import chain, workloads
from ...engine.fitting import fit
from ...engine.request import Request
from ...ir.graph import Node
from ...ir.model import read_graph
from ...ir.shapes import VIEWS
from ...protos.files import ModelFile
from ...running.host import BackendFailure
from ...targets.cost import DEFAULT, Prices, Work, elements, kind_of, work_of
from ...targets.forms import is_idle
from ...targets.target import Target
from .bench import Bench, OutOfTime

_SHARE_OF_TIME = {"seconds": 0.05, "cycles": 0.3}  # A compiler is slow, and its costs differ the most.
_CHAIN = 200
_REPEATS = 6  # Of a run that is timed. The quickest counts.
_FEWEST_SIZES = 3
_WORTH_A_PRICE = 0.9  # One more price has to bring the error down to this share.
_LIKE_THE_REST = "Sigmoid"


@dataclass(frozen=True)
class _Sample:
    nodes: Sequence[Node]  # Those that do something.
    crossing: int  # The elements of the inputs and outputs.
    running: float
    loading: float


def measure_prices(bench: Bench, target: Target, seconds: float, jobs: int) -> Prices | None:
    """None if that takes more than a share of so many seconds, or if a simulator's time is all there is to go by."""
    start, meter = time.monotonic(), _Meter(bench, replace(target, prices=None))
    if not (short := meter.measure(chain(1))) or (meter.unit == "seconds" and not bench.precision.is_full):
        return None
    meter.deadline = start + seconds * _SHARE_OF_TIME[meter.unit]
    if not (long := meter.measure(chain(_CHAIN))):
        return None
    with ThreadPoolExecutor(jobs if meter.unit == "cycles" else 1) as pool:
        samples = [sample for sample in pool.map(meter.measure, workloads()) if sample and len(sample.nodes) == 1]
    by_kind: dict[str, list[_Sample]] = defaultdict(list)
    for sample in samples:
        by_kind[kind_of(sample.nodes[0])].append(sample)
    if len(by_kind[_LIKE_THE_REST]) < _FEWEST_SIZES:
        return None
    loads, is_timed = [sample.loading for sample in samples], meter.unit == "seconds"
    per_copy = min((x.running / x.crossing for x in by_kind["Reshape"]), default=0)  # Of an input or an output.
    per_node = max(long.running + long.loading - short.running - min(loads), 0) / _CHAIN
    heaviest = max(samples, key=lambda sample: work_of(sample.nodes[0]).weight)
    per_weight = max(heaviest.loading - median(loads), 0) / (work_of(heaviest.nodes[0]).weight or 1)

    def priced(some: Sequence[_Sample]) -> Work:
        works = [work_of(x.nodes[0])._replace(**{"weight": 0} if is_timed else {}) for x in some]
        found = _fitted(works, [x.running for x in some], [short.running + per_copy * x.crossing for x in some])
        # Quick work is lost in the noise of those copies, so a node is taken to need at least one of its own.
        floor = Work(per_node, per_weight, 0 if some[0].nodes[0].op in VIEWS else per_copy)
        return Work(*(float(f"{price:.2g}") for price in np.add(found, floor)))

    prices = {kind: priced(some) for kind, some in sorted(by_kind.items()) if len(some) >= _FEWEST_SIZES}
    return Prices(meter.unit, {DEFAULT: prices.pop(_LIKE_THE_REST), **prices})


class _Meter:
    def __init__(self, bench: Bench, target: Target) -> None:
        self._bench, self._request, self.unit, self.deadline = bench, Request(target), "seconds", np.inf

    def measure(self, case: Case) -> _Sample | None:
        """None if it does not run, or if the time is up."""
        if time.monotonic() > self.deadline or (outcome := fit(ModelFile(case.model), self._request)).blockers:
            return None
        model = outcome.proto or case.model
        try:
            notes = self._bench.notes_on(model, case.feeds * (1 if self.unit == "cycles" else _REPEATS))
        except (BackendFailure, OutOfTime):
            return None
        self.unit, graph = "cycles" if notes.get("cycles") else self.unit, read_graph(model)
        nodes = [node for node in graph if node.op != "Constant"]
        working = [node for node in nodes if node.op not in VIEWS and not is_idle(node)] or nodes
        costs = (notes.get("cycles"), 0) if self.unit == "cycles" else (notes["running"], notes["loading"])
        return _Sample(working, sum(map(elements, (*graph.inputs, *graph.outputs))), *costs) if costs[0] else None


def _fitted(works: Sequence[Work], costs: Sequence[float], overheads: Sequence[float]) -> Work:
    """The fewest prices, none of them negative, that explain each cost, less its overhead, to a share of itself."""
    amounts, wanted = np.array(works) / np.array(costs)[:, None], 1 - np.divide(overheads, costs)
    best, least = np.zeros(len(Work._fields)), float(np.linalg.norm(wanted))
    for count in range(1, min(len(works) - 1, len(best))):
        enough = _WORTH_A_PRICE * least
        for chosen in map(list, combinations(range(len(best)), count)):
            prices = np.linalg.lstsq(amounts[:, chosen], wanted)[0]
            if prices.min() > 0 and (error := float(np.linalg.norm(amounts[:, chosen] @ prices - wanted))) < enough:
                best, enough, least = np.bincount(chosen, prices, len(best)).astype(float), error, error
    return Work(*best)
