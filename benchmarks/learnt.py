"""Counts how many fresh random networks a target gets right on a real backend.

    python -m benchmarks.learnt RUNNER.py --python EXE [--target PROFILE.toml]

Without a target, the networks run untouched.
"""

import logging
import os
import sys
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from random import Random

import click
import numpy as np

from rewriter import Array, Target, UnsupportedModelError, find_target, rewrite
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

KINDS: dict[str, Callable[[Random], Case]] = {"export-like": block_network, "varied": varied_network, "odd": network}
OUTCOMES = ("right", "declined", "refused", "wrong")
PARTLY_ON_CPU = "right but partly on the CPU"


def outcome(bench: Bench, target: Target | None, tolerance: float, of_range: float, case: Case) -> str:
    """By a fixed tolerance, and not by the probe's own way of excusing rounding."""
    (original,) = trials([(case.model, case.feeds)])
    if original is None:
        return "without an answer"
    try:
        model = rewrite(case.model, target=target, verify=False) if target else case.model
        results, on_cpu = bench.results(model, [feed_for(model, feed) for feed in case.feeds], original.wanted)
    except UnsupportedModelError:
        return "declined"
    except BackendFailure:
        return "refused"
    pairs = [pair for run in zip(results, original.wanted, strict=True) for pair in zip(*run, strict=True)]
    if not all(is_close(got, want, tolerance, of_range) for got, want in pairs):
        return "wrong"
    return PARTLY_ON_CPU if on_cpu else "right"


def is_close(got: Array, wanted: Array, tolerance: float, of_range: float) -> bool:
    if np.shape(got) != wanted.shape:
        return False
    absolute, shares = errors(got, wanted)
    return bool(
        ((shares <= tolerance) | (absolute <= of_range * np.abs(wanted[np.isfinite(wanted)]).max(initial=0))).all()
    )


def outcomes(
    runner: str, python: str, name: str | None, tolerances: tuple[float, float], kind: str, seeds: list[str]
) -> Counter[str]:
    logging.disable(logging.WARNING)  # A learnt target has a notice for every model.
    target = find_target(name) if name else None
    with Bench(runner, python, timeout=120) as bench:
        poison_only_if_cheap(bench)
        return Counter(outcome(bench, target, *tolerances, KINDS[kind](Random(seed))) for seed in seeds)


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
@click.option("--kind", "kinds", type=click.Choice(list(KINDS)), multiple=True, default=list(KINDS))
def main(
    runner: str,
    python: str,
    target: str | None,
    networks: int,
    seed: str,
    tolerance: float,
    of_range: float,
    kinds: list[str],
) -> None:
    with ProcessPoolExecutor(jobs := os.cpu_count() or 1) as pool:
        for kind in kinds:
            shares = ([f"{seed} {kind} {number}" for number in range(job, networks, jobs)] for job in range(jobs))
            counts = sum(
                pool.map(partial(outcomes, runner, python, target, (tolerance, of_range), kind), shares), Counter[str]()
            )
            click.echo(f"{kind}: {', '.join(f'{counts[name]} {name}' for name in dict.fromkeys([*OUTCOMES, *counts]))}")


if __name__ == "__main__":
    main()
