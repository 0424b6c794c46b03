"""Measures time and memory, as ratios within one run. It needs Linux, the `bench` extra, and a clone."""

import compileall
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import click
import numpy as np
import onnx

import rewriter
from rewriter.ir.model import FixedInputs
from rewriter.running.backend import Backend
from rewriter.running.reference import Reference
from rewriter.workflows.verifying import verify_on_backend
from tests.backends import environments
from tests.backends.opencv.releases import python_of

from . import models
from .processes import MAX_SECONDS, Cost, capped, measure
from .zoo import real_models, zoo_option

TARGET = "opencv-4.5"
CLONE = Path(__file__).parents[1]
_ONNXSCRIPT = """
import sys, onnx_ir as ir, onnxscript.optimizer
model = ir.load(sys.argv[1])
shapes = dict(text.rsplit(":", 1) for text in sys.argv[3:])
for value in model.graph.inputs:
    if value.name in shapes:
        value.shape = ir.Shape(list(map(int, shapes[value.name].split(","))))
onnxscript.optimizer.optimize(model)
ir.save(model, sys.argv[2])
"""

Shapes = Mapping[str, Sequence[int]]
Row = tuple[str, float, float]  # What was measured, the ratio, and the ratio to reach.


@dataclass
class Bench:
    folder: Path
    own_zoo: Path | None
    peers: str  # The Python that has them.

    @cached_property
    def zoo(self) -> list[Path]:
        return real_models(self.own_zoo)

    def saved(self, model: onnx.ModelProto, external: bool = False) -> Path:
        onnx.save(model, path := self.folder / "model.onnx", save_as_external_data=external)
        return path

    def rewrite(self, path: Path, shapes: Shapes, target: str = TARGET) -> Cost:
        fixed = [word for text in _spelt(shapes) for word in ("--input-shape", text)]
        options = ["--target", target, "--no-verify", "--no-settings", "-o", self.folder / "out.onnx", *fixed]
        return measure([sys.executable, "-m", "rewriter", "rewrite", path, *options])

    def peer_times(self, path: Path, shapes: Shapes) -> dict[str, float]:
        """Of those that finish, or are stopped at the limit."""
        out, fixed = self.folder / "peer.onnx", _spelt(shapes)
        commands = {
            "onnxsim": ["-m", "onnxsim", path, out, *(["--overwrite-input-shape", *fixed] if fixed else [])],
            "onnxslim": ["-m", "onnxslim", path, out, *(["--input-shapes", *fixed] if fixed else [])],
            "onnxscript": ["-c", _ONNXSCRIPT, path, out, *fixed],
        }
        costs = {peer: measure([self.peers, *command]) for peer, command in commands.items()}
        return {peer: c.seconds for peer, c in costs.items() if not c.status or c.seconds >= MAX_SECONDS - 1}

    def against_peers(self, name: str, path: Path, shapes: Shapes, rounds: int) -> float | None:
        """Each tool counts with its best time. They take turns, so that a busy spell hits all alike."""
        best: dict[str, float] = {}
        for _ in range(rounds):
            if (ours := self.rewrite(path, shapes)).status:
                return _say(f"{name}: declined")
            for tool, seconds in ({"rewriter": ours.seconds} | self.peer_times(path, shapes)).items():
                best[tool] = min(seconds, best.get(tool, seconds))
        _say(f"{name}: " + ", ".join(f"{tool} {seconds:.2f} s" for tool, seconds in best.items()))
        if len(best) == 1:
            raise click.ClickException(f"no peer ran on {name}; are they installed in {self.peers}?")
        return best.pop("rewriter") / min(best.values())


def _say(text: str) -> None:
    click.echo(f"  {text}", err=True)


def _spelt(shapes: Shapes) -> list[str]:
    return [f"{name}:{','.join(map(str, shape))}" for name, shape in shapes.items() if shape]


def _shapes(model: Path) -> Shapes:
    return {name: array.shape for name, array in np.load(model.with_suffix(".npz")).items()}


def _done(cost: Cost) -> Cost:
    if cost.status:
        raise click.ClickException(f"a run ended with status {cost.status}")
    return cost


def attention(bench: Bench) -> Iterator[Row]:
    if ratio := bench.against_peers("attention", bench.saved(models.deep(10_000)), {}, rounds=1):
        yield "rewrite, 10,000 nodes of attention / the fastest peer", ratio, 0.5


def zoo(bench: Bench) -> Iterator[Row]:
    if ratios := [r for path in bench.zoo if (r := bench.against_peers(path.stem, path, _shapes(path), rounds=3))]:
        yield f"rewrite, {len(ratios)} real models / the fastest peer", statistics.geometric_mean(ratios), 0.75


def scaling(bench: Bench) -> Iterator[Row]:
    for build in (models.deep, models.wide):
        small, large = (_done(bench.rewrite(bench.saved(build(nodes)), {})).seconds for nodes in (5_000, 50_000))
        _say(f"{build.__name__}: {small:.2f} s and {large:.2f} s")
        yield f"rewrite, 50,000 nodes / 5,000, {build.__name__}", large / small, 12


def verifying(bench: Bench) -> Iterator[Row]:
    for build in (models.deep, models.wide):
        commands = (
            [sys.executable, "-m", "rewriter", "verify", bench.saved(build(nodes))] for nodes in (5_000, 50_000)
        )
        small, large = map(_elapsed, commands)
        _say(f"{build.__name__}: {small:.2f} s and {large:.2f} s")
        yield f"verify, 50,000 nodes / 5,000, {build.__name__}", large / small, 12


def _elapsed(command: Sequence[str | Path]) -> float:
    """By the clock, since most of the work is in processes of its own."""
    start = time.monotonic()
    _done(measure(command))
    return time.monotonic() - start


def memory(bench: Bench) -> Iterator[Row]:
    path, code = bench.saved(models.heavy(400)), "import sys, onnx; onnx.save(onnx.load(sys.argv[1]), sys.argv[2])"
    floor = _done(measure([sys.executable, "-c", code, path, bench.folder / "out.onnx"])).megabytes
    ours = _done(bench.rewrite(path, {})).megabytes
    (profile := bench.folder / "profile.toml").write_text('refuse = ["Abs"]')
    external = _done(bench.rewrite(bench.saved(models.heavy(400), external=True), {}, target=str(profile))).megabytes
    _say(f"load and save {floor:.0f} MB, rewrite {ours:.0f} MB, with untouched external data {external:.0f} MB")
    yield "peak memory, 400 MB of weights / onnx.load and onnx.save", ours / floor, 1.15


def startup(bench: Bench) -> Iterator[Row]:
    path = CLONE / "fixtures" / "focus.onnxtxt"
    for state, model in (("fits", rewriter.rewrite(path, TARGET)), ("does not fit", rewriter.rewrite(path, opset=13))):
        command = [sys.executable, "-m", "rewriter", "check", bench.saved(model), "--target", TARGET]
        pairs = [(measure(command).seconds, measure([sys.executable, "-c", "import onnx"]).seconds) for _ in range(10)]
        ours, floor = map(min, zip(*pairs, strict=True))
        _say(f"check {ours:.3f} s, import onnx {floor:.3f} s")
        yield f"check, a small model that {state} / import onnx", ours / floor, 1.75


def inference(bench: Bench) -> Iterator[Row]:
    ratios: dict[str, list[float]] = {"4.14.0": [], "4.5.5": []}
    for path in bench.zoo:
        if bench.rewrite(path, _shapes(path)).status:
            continue
        original, feed = bench.folder / "pinned.onnx", path.with_suffix(".npz")
        onnx.save(rewriter.rewrite(path, input_shapes=_shapes(path), verify=False), original)
        for release, found in ratios.items():
            python = python_of(release)
            # On 4.5 only what is right already is compared. On 4.14, all that runs.
            if release == "4.5.5" and not _is_right(original, feed, python):
                continue
            command = [python, Path(__file__).with_name("inference.py"), feed, original, bench.folder / "out.onnx"]
            if times := subprocess.run(command, capture_output=True, check=False, preexec_fn=capped).stdout.split():
                before, after = map(float, times[-2:])
                _say(f"{path.stem} on {release}: {before * 1000:.1f} ms, rewritten {after * 1000:.1f} ms")
                found.append(after / before)
    for (release, found), goal in zip(ratios.items(), (1.3, 1.0), strict=True):
        if found:
            yield (
                f"load and run on OpenCV {release}, {len(found)} real models / the originals",
                statistics.geometric_mean(found),
                goal,
            )


def _is_right(model: Path, feed: Path, python: Path) -> bool:
    with Backend("opencv", python) as backend:
        return bool(verify_on_backend(Reference(proto := onnx.load(model), FixedInputs(), feed), proto, backend))


WORK: dict[str, Callable[[Bench], Iterator[Row]]] = {
    work.__name__: work for work in (attention, zoo, scaling, verifying, memory, startup, inference)
}


@click.command(help=__doc__)
@click.argument("only", nargs=-1, type=click.Choice(list(WORK)))
@zoo_option
@click.option(
    "--peers", default=sys.executable, metavar="EXE", help="The Python that has the peers. Default: this one."
)
def main(only: Sequence[str], zoo: Path | None, peers: str) -> None:
    environments.wants_every_backend = True
    for package in ("rewriter", "patterns", "passes"):  # As pip does for the peers, and not for a clone.
        compileall.compile_dir(CLONE / package, quiet=1)
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch), zoo, peers)
        for name in only or WORK:
            for work, ratio, goal in WORK[name](bench):
                click.echo(f"{ratio:6.2f}  {'within' if ratio <= goal else 'PAST'} {goal:<5} {work}")


main()
