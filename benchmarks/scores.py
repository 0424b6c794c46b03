"""Prints, in Markdown, how many models each real backend gets right, untouched and rewritten.

It installs the backends and builds the real models on first use. Each rewritten model that is not right is named on
standard error. It needs Linux, the `dev` extra, and a clone.
"""

import os
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import click
import pytest

from rewriter.running.agreement import TOLERANCE
from tests.backends import environments
from tests.backends.learnt import toolchains
from tests.backends.onnxruntime import kernels
from tests.backends.opencv import releases

from .learnt import Row, Setup, seeds
from .operators import operator_tests
from .zoo import real_models, zoo_option


@dataclass(frozen=True)
class Installation:
    runner: str
    python: Callable[[], Path]
    tolerance: float = TOLERANCE
    of_range: float = 0


def _opencv(target: str) -> Installation:
    """The newest release that the target covers."""
    return Installation("opencv", partial(releases.python_of, releases.releases_of(target)[-1]))


BACKENDS = {
    "bm1684x": Installation("bm1684x", toolchains.bm1684x, of_range=0.03),  # It computes in float16,
    "k230": Installation("k230", toolchains.k230, of_range=0.15),  # and this one in 8 bits.
    "ncnn": Installation("ncnn", toolchains.ncnn, tolerance=0.01),
    "mnn": Installation("mnn", toolchains.mnn, tolerance=0.01),
    **{f"onnxruntime-{line}": Installation("onnxruntime", partial(kernels.python, line)) for line in kernels.RELEASES},
    **{f"opencv-{line}": _opencv(f"opencv-{line}") for line in "4.1 4.2 4.5 4.6 4.7 4.8 4.10 4.14 5.1".split()},
}
USUAL = ("bm1684x", "k230", "ncnn", "mnn", "onnxruntime-1.10", "opencv-4.5", "opencv-4.14", "opencv-5.1")


def _percent(groups: Sequence[Sequence[Row]]) -> str:
    """The mean over the groups. It is 100% only if all are right."""
    shares = (
        statistics.mean(statistics.mean(getattr(row, state).works for row in group) for group in groups)
        for state in ("untouched", "rewritten")
    )
    return " → ".join(f"{share if share == 1 else min(share, 0.99):.0%}" for share in shares)


def _count(rows: Sequence[Row]) -> str:
    return f"{sum(row.untouched.works for row in rows)} → {sum(row.rewritten.works for row in rows)}"


def _by_operator(rows: Sequence[Row]) -> str:
    """Each operator weighs the same, since some have one test and some a hundred."""
    groups = defaultdict(list)
    for row in rows:
        groups[Path(row.source).parent].append(row)
    return _percent(list(groups.values()))


COLUMNS = {  # The heading, and the text of a cell.
    "export-like": ("random networks", _count),
    "real": ("real models", _count),
    "operators": ("operator tests", _by_operator),
}


def _setup(target: str) -> Setup:
    backend = BACKENDS[target]
    return Setup(backend.runner, backend.python(), target, backend.tolerance, backend.of_range)


def _line(*cells: str) -> None:
    click.echo(f"| {' | '.join(cells)} |")


def _table(targets: Sequence[str], sources: dict[str, list[str]], jobs: int) -> None:
    _line("Target", *(f"{len(sources[kind])} {COLUMNS[kind][0]}" for kind in sources), "Said to fit, but not right")
    _line(*["---"] * (len(sources) + 2))
    for target in targets:
        cells, false_promises = [], 0
        for kind in sources:
            rows = _setup(target).rows(kind, sources[kind], jobs)
            for row in (row for row in rows if not row.rewritten.works):
                click.echo(f"  {target}, {Path(row.source).stem}: {row.rewritten.outcome}", err=True)
            cells.append(COLUMNS[kind][1](rows))
            false_promises += sum(row.rewritten.outcome in ("refused", "wrong") for row in rows)
        _line(f"`{target}`", *cells, str(false_promises))


@click.command(help=__doc__)
@click.argument("targets", nargs=-1, type=click.Choice(list(BACKENDS)), metavar="[TARGET]...")
@click.option("--kind", "kinds", type=click.Choice(list(COLUMNS)), multiple=True, help="Only this column.")
@click.option("--networks", type=click.IntRange(1), default=100, help="How many random networks.")
@click.option("--seed", default="scores", help="Another word draws other networks.")
@click.option("--step", type=click.IntRange(1), default=1, metavar="N", help="Only every Nth operator test.")
@zoo_option
@click.option("--jobs", type=click.IntRange(1), default=os.cpu_count() or 1)
def main(
    targets: Sequence[str], kinds: Sequence[str], networks: int, seed: str, step: int, zoo: Path | None, jobs: int
) -> None:
    environments.wants_every_backend = True
    with tempfile.TemporaryDirectory() as scratch:
        find = {
            "export-like": lambda: seeds(seed, "export-like", networks),
            "real": lambda: real_models(zoo),
            "operators": lambda: operator_tests(Path(scratch), step),
        }
        try:
            _table(targets or USUAL, {kind: list(map(str, find[kind]())) for kind in kinds or COLUMNS}, jobs)
        except pytest.skip.Exception as error:  # The tests' installer says so that something cannot be installed.
            raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    main()
