"""Counts how many fresh random networks, or real models, a target gets right on a real backend.

    python -m benchmarks.learnt RUNNER.py --python EXE --target PROFILE.toml

Each also runs untouched. For those that work so, it tells how often `check` objects, and what the rewrite does to their
cost: the cycles where the runner gives them, and else the time to load and run once.
"""

import logging
import os
import statistics
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from random import Random
from typing import NamedTuple

import click
import numpy as np
import onnx

from rewriter import Array, Target, UnsupportedModelError, check, find_target, rewrite
from rewriter.drawing.blocks import block_network
from rewriter.drawing.exports import varied_network
from rewriter.drawing.models import network
from rewriter.drawing.net import Case
from rewriter.running.agreement import TOLERANCE, errors
from rewriter.running.feeds import feed_for
from rewriter.running.host import BackendFailure
from rewriter.workflows.learning.bench import Bench
from rewriter.workflows.learning.survey import poison_only_if_cheap
from rewriter.workflows.learning.trials import trials
from tests.backends import environments

from .zoo import real_models, zoo_option

KINDS: dict[str, Callable[[Random], Case]] = {"export-like": block_network, "varied": varied_network, "odd": network}
OUTCOMES = ("right", "declined", "refused", "wrong")
PARTLY_ON_CPU = "right but partly on the CPU"
LEAST_SECONDS = 0.02  # Shorter times are noise.


@dataclass(frozen=True)
class Result:
    outcome: str
    cost: float = 0

    @property
    def works(self) -> bool:
        return self.outcome in ("right", PARTLY_ON_CPU)


def result(bench: Bench, target: Target | None, tolerance: float, of_range: float, case: Case) -> Result:
    """By a fixed tolerance, and not by the probe's own way of excusing rounding."""
    (original,) = trials([(case.model, case.feeds)])
    if original is None:
        return Result("without an answer")
    try:
        model = rewrite(case.model, target=target, verify=False) if target else case.model
        results, on_cpu = bench.results(model, [feed_for(model, feed) for feed in case.feeds], original.wanted)
    except UnsupportedModelError:
        return Result("declined")
    except BackendFailure:
        return Result("refused")
    pairs = [pair for run in zip(results, original.wanted, strict=True) for pair in zip(*run, strict=True)]
    if not all(is_close(got, want, tolerance, of_range) for got, want in pairs):
        return Result("wrong")
    with bench.hosts.borrowed() as backend:
        notes = backend.notes
    cost = notes["cycles"] if "cycles" in notes else max(notes["loading"] + notes["running"], LEAST_SECONDS)
    return Result(PARTLY_ON_CPU if on_cpu else "right", cost)


def is_close(got: Array, wanted: Array, tolerance: float, of_range: float) -> bool:
    if np.shape(got) != wanted.shape:
        return False
    absolute, shares = errors(got, wanted)
    largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
    return bool(((shares <= tolerance) | (absolute <= of_range * largest)).all())


def case_of(kind: str, source: str) -> Case:
    """With one feed. A real model is given the sizes of its own."""
    if kind in KINDS:
        return Case((drawn := KINDS[kind](Random(source))).model, drawn.feeds[:1])
    model, feed = onnx.load(source), dict(np.load(Path(source).with_suffix(".npz")))
    for value in (value for value in model.graph.input if value.name in feed):
        for dim, size in zip(value.type.tensor_type.shape.dim, feed[value.name].shape, strict=False):
            dim.dim_value = size
    return Case(model, [feed])


class Row(NamedTuple):
    source: str  # The network's seed, or the model's file.
    untouched: Result
    is_alarm: bool  # Whether `check` objects to a model that works untouched.
    rewritten: Result


@dataclass(frozen=True)
class Setup:
    runner: str
    python: str | Path
    target: str | None
    tolerance: float = TOLERANCE
    of_range: float = 0

    def rows(self, kind: str, sources: Sequence[str], jobs: int) -> list[Row]:
        with ProcessPoolExecutor(jobs) as pool:
            shares = pool.map(partial(self._rows, kind), (sources[job::jobs] for job in range(jobs)))
            return [row for share in shares for row in share]

    def _rows(self, kind: str, sources: Sequence[str]) -> list[Row]:
        logging.disable(logging.WARNING)  # A learnt target has a notice for every model.
        target, found = find_target(self.target) if self.target else None, []
        with Bench(self.runner, self.python, timeout=600) as bench:
            poison_only_if_cheap(bench) if kind in KINDS else bench.restart({})
            for source in sources:
                case = case_of(kind, source)
                untouched = result(bench, None, self.tolerance, self.of_range, case)
                is_alarm = bool(target and untouched.works and not check(case.model, target))
                rewritten = result(bench, target, self.tolerance, self.of_range, case) if target else untouched
                found.append(Row(source, untouched, is_alarm, rewritten))
        return found


def seeds(seed: str, kind: str, networks: int) -> list[str]:
    return [f"{seed} {kind} {number}" for number in range(networks)]


def report(kind: str, found: Sequence[Row]) -> None:
    for state in ("untouched", "rewritten"):
        counts = Counter(getattr(row, state).outcome for row in found)
        click.echo(
            f"{kind}, {state}: {', '.join(f'{counts[name]} {name}' for name in dict.fromkeys([*OUTCOMES, *counts]))}"
        )
    working = [row for row in found if row.untouched.works]
    if ratios := [after.cost / before.cost for _, before, _, after in working if before.cost and after.cost]:
        alarms, lost = sum(row.is_alarm for row in working), sum(not row.rewritten.works for row in working)
        costs = f"cost {statistics.geometric_mean(ratios):.2f}, at worst {max(ratios):.2f}"
        click.echo(f"{kind}, of {len(working)} that work: {alarms} objected to, {lost} lost, {costs}")


@click.command(help=__doc__)
@click.argument("runner")
@click.option("--python", default=sys.executable, help="The Python that has the backend.")
@click.option("--target")
@click.option("--networks", default=1000, help="Of each kind.")
@click.option("--seed", default="benchmark", help="The probe's own seeds are numbers.")
@click.option("--tolerance", default=TOLERANCE, help="As a share of a channel's largest value.")
@click.option(
    "--of-range", default=0.0, help="For float16 and 8 bits: what also passes, as a share of an output's largest value."
)
@click.option("--kind", "kinds", type=click.Choice([*KINDS, "real"]), multiple=True, default=list(KINDS))
@zoo_option
@click.option("--jobs", default=os.cpu_count() or 1)
def main(
    runner: str,
    python: str,
    target: str | None,
    networks: int,
    seed: str,
    tolerance: float,
    of_range: float,
    kinds: list[str],
    zoo: Path | None,
    jobs: int,
) -> None:
    environments.wants_every_backend = True
    setup = Setup(runner, python, target, tolerance, of_range)
    for kind in ["real"] if zoo else kinds:
        sources = seeds(seed, kind, networks) if kind in KINDS else list(map(str, real_models(zoo)))
        report(kind, setup.rows(kind, sources, jobs))


if __name__ == "__main__":
    main()
