"""What has to be known before anything else is tried: that the runner works, how it rounds, which files it reads."""

from __future__ import annotations

import bisect
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np
import onnx
from onnx import helper

from ...analysis.precision import Precision
from ...ir.graph import Array
from ...protos.schemas import NEWEST_IR, NEWEST_OPSET
from ...protos.versions import OLDEST_OPSET, oldest_ir
from ...running.host import BackendFailure
from ...support.errors import UsageError
from ...targets.target import Limit, Target
from ...targets.toml import FILE_LIMITS
from .bench import POISONED_HEAP, Bench, Nondeterministic
from .precision import EIGHT_BITS, plain_error, precision_of
from .sketch import Sketch
from .trials import trials

_FIRST_OPSETS = (13, 11, 17, 9, 21, 7)
# What has to be rewritten anyway goes to one opset, whose faults are then known best.
_PREFERRED_OPSETS = (17, None, 13, 11)
_FIRST_LAYERS = 3  # If none of them works at an opset, the rest are not tried there.
_COARSEST_CONVOLUTION = 1e-3  # A larger error is a fault.
_LEAST_TIMEOUT = 5.0
_PATIENCE = 50  # A small model that takes so many times as long as a plain one has hung.

_IMAGE = (1, 8, 8, 8)
_PLAIN_LAYERS: dict[str, Sequence[tuple[int, ...]]] = {  # The shapes of the input, and of the constants.
    "Conv": (_IMAGE, (8, 8, 1, 1), (8,)),
    "Relu": (_IMAGE,),
    "Add": (_IMAGE, _IMAGE),
    "Mul": (_IMAGE, _IMAGE),
    "Sigmoid": (_IMAGE,),
    "MatMul": ((8, 16), (16, 8)),
    "Gemm": ((8, 16), (16, 8), (8,)),
}


@dataclass(frozen=True)
class Files:
    """Those that the backend reads, and what it computes them in."""

    oldest_opset: int
    newest_opset: int
    newest_ir: int
    limits: tuple[Limit, ...]
    precision: Precision

    def applied_to(self, target: Target) -> Target:
        oldest = max(target.min_opset, self.oldest_opset * (self.oldest_opset > OLDEST_OPSET))
        newest = min(target.max_opset or NEWEST_OPSET, self.newest_opset)
        usable = tuple(opset for opset in _PREFERRED_OPSETS if opset is None or oldest <= opset <= newest)
        return replace(
            target,
            limits=(
                *target.limits,
                *(new for new in self.limits if all(new.name != old.name for old in target.limits)),
            ),
            min_opset=oldest,
            precision=target.precision if target.precision.is_narrow else self.precision,
            max_opset=target.max_opset if newest == NEWEST_OPSET else newest,
            max_ir=target.max_ir if self.newest_ir == NEWEST_IR else min(target.max_ir or NEWEST_IR, self.newest_ir),
            preferred_opsets=usable if target.preferred_opsets == (None,) else target.preferred_opsets,
        )


def header(opset: int, ir: int | None = None) -> onnx.ModelProto:
    model = onnx.ModelProto(opset_import=[helper.make_opsetid("", opset)])
    model.ir_version = ir or oldest_ir(model)
    return model


def _plain_layer(op: str, opset: int, ir: int | None = None, shapes: Sequence[tuple[int, ...]] = ()) -> Sketch:
    rng = np.random.default_rng(0)
    x, *weights = (rng.standard_normal(shape).astype(np.float32) for shape in shapes or _PLAIN_LAYERS[op])
    constants = {f"w{place}": data for place, data in enumerate(weights)}
    node = helper.make_node(op, ["x", *constants], ["y"])
    if op == "Conv":
        window = {
            "kernel_shape": weights[0].shape[2:],
            "strides": [1, 1],
            "dilations": [1, 1],
            "pads": [0] * 4,
            "group": 1,
        }
        node.attribute.extend(helper.make_attribute(name, value) for name, value in window.items())
    return Sketch(header(opset, ir), (node,), {"x": [x]}, ("y",), constants)


def _run(bench: Bench, sketch: Sketch) -> tuple[Array, Array]:
    (trial,) = trials([(sketch.model, sketch.feeds)])
    assert trial
    wanted = trial.wanted
    got = np.asarray(bench.results(sketch.model, sketch.feeds, wanted)[0][0][0])
    if got.dtype.kind not in "fiu":
        raise BackendFailure(f"it returns {got!r:.80} instead of a numeric array")
    return got, wanted[0][0]


def calibrate(bench: Bench) -> tuple[int, list[str]]:
    """Sets the bench's precision. Gives an opset at which the backend works, and the plain layers that do there."""
    complaints: list[str] = []
    for opset in _FIRST_OPSETS:
        found, unsteady = dict[str, float](), 0
        for place, op in enumerate(_PLAIN_LAYERS):
            if place == _FIRST_LAYERS and min(found.values(), default=np.inf) > EIGHT_BITS.plain_error:
                break
            try:
                (got, wanted), (again, _) = (_run(bench, _plain_layer(op, opset)) for _ in range(2))
            except BackendFailure as failure:
                complaints.append(f"On a single {op}, it says: {failure}")
                if "no answer" in str(failure) and not found:
                    raise UsageError(
                        f"{bench.name} hangs. {complaints[-1]}. If it is only slow, raise --timeout"
                    ) from None
                continue
            found[op] = plain_error(got, wanted)
            unsteady += got.shape != again.shape or not np.allclose(got, again, 1e-4, 1e-4 * np.abs(wanted).max(), True)
            complaints.append(f"A single {op} gives wrong numbers")
        if unsteady > 1:
            raise Nondeterministic(bench.name)
        if len(working := [op for op, error in found.items() if error <= EIGHT_BITS.plain_error]) > 1:
            bench.precision = precision_of(found.values())
            return opset, working
    raise UsageError(f"{bench.name} fails on everything, so the runner may be at fault. {complaints[0]}")


def _convolution_step(bench: Bench, opset: int) -> float:
    errors = [0.0]
    for kernel in (3, 5, 7):
        with suppress(BackendFailure):
            layer = _plain_layer("Conv", opset, shapes=((1, 16, 24, 24), (32, 16, kernel, kernel), (32,)))
            errors.append(plain_error(*_run(bench, layer)))
    return max(error for error in errors if error <= _COARSEST_CONVOLUTION)


def poison_only_if_cheap(bench: Bench) -> None:
    """A simulator takes all the memory that its chip has, and filling that can take far longer than a model does."""

    def seconds() -> float:
        with bench.hosts.borrowed():  # Its start does not count.
            start = time.monotonic()
        with suppress(BackendFailure):
            _run(bench, _plain_layer("Relu", _FIRST_OPSETS[0]))
        return time.monotonic() - start

    if _LEAST_TIMEOUT < (poisoned := seconds()) < bench.timeout:
        bench.restart({})
        if 2 * seconds() > poisoned:
            bench.restart(POISONED_HEAP)


def survey(bench: Bench, shortens_timeout: bool = False) -> Files:
    poison_only_if_cheap(bench)
    start, runs = time.monotonic(), bench.runs
    usual, working = calibrate(bench)
    if shortens_timeout:
        patience = _PATIENCE * (time.monotonic() - start) / (bench.runs - runs)
        bench.timeout = min(bench.timeout, max(_LEAST_TIMEOUT, patience))

    if bench.precision.is_full:
        bench.precision = replace(bench.precision, convolution_step=_convolution_step(bench, usual))
    layer = next((_plain_layer(op, usual) for op in working if len(_PLAIN_LAYERS[op]) > 1), None)

    def works(opset: int, ir: int | None = None) -> bool:
        verdicts = (bench.verdict(_plain_layer(op, opset, ir)) for op in working[:_FIRST_LAYERS])
        return any(verdict and verdict.is_right for verdict in verdicts)

    return Files(
        _last(range(usual, OLDEST_OPSET - 1, -1), works),
        _last(range(usual, NEWEST_OPSET + 1), works),
        _last(range(header(usual).ir_version, NEWEST_IR + 1), lambda ir: works(usual, ir)),
        tuple(limit for limit in FILE_LIMITS if layer and not _reads(bench, layer, limit.name)),
        bench.precision.name,
    )


def _reads(bench: Bench, layer: Sketch, form: str) -> bool:
    """Whether a layer that works still does with its weights in that form."""
    (trial,), model = trials([(layer.model, layer.feeds)]), deepcopy(layer.model)
    assert trial
    if form == "listed-weights":
        model.graph.input.extend(
            helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in model.graph.initializer
        )
    with suppress(BackendFailure, ValueError), bench.hosts.borrowed() as backend:
        ((got,),) = backend.run(model, layer.feeds, external=form == "external-data")
        return bench.precision.is_close(np.reshape(got, trial.wanted[0][0].shape), trial.wanted[0][0])
    return False


def _last(numbers: Sequence[int], works: Callable[[int], bool]) -> int:
    """The first is known to work."""
    if works(numbers[-1]):
        return numbers[-1]
    return numbers[bisect.bisect(numbers[1:-1], False, key=lambda number: not works(number))]
