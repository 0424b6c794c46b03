"""Runs two models on the same inputs and compares what they give."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from itertools import starmap
from typing import Any

import numpy as np
import onnx

from ..ir.graph import Array
from ..ir.model import FixedInputs
from ..protos.element_types import HALVES, element_types
from ..protos.runtime import RuntimeRefusal
from ..protos.scopes import all_nodes
from ..support.errors import UsageError
from ..support.reports import OutputAgreement, Verification
from .agreement import TOLERANCE, Criterion, cosine, errors, same_tops, tolerance_for, where_defined
from .feeds import Feed, FeedSource, feed_for, first_sample, read_feed
from .generation import FeedMaker, Kind
from .runtime import Compute, on_runtime, without_declarations

_RUNS = 3  # On ordinary inputs.
_NUDGE = 2.0**-20  # A change of the inputs that only makes everything round differently.
_HEADROOM = 16  # A model that such a change moves by this fraction of the tolerance cannot be held to it.


@dataclass(eq=False)
class Run:
    feed: Feed
    outputs: list[Any]
    kind: Kind = Kind.NORMAL
    nudged: list[Any] | None = None  # The outputs for inputs that differ in their last bits.


class Reference:
    """What a model computes on ONNX Runtime. Raises `RuntimeRefusal` if it does not run there."""

    def __init__(
        self,
        proto: onnx.ModelProto,
        fixed: FixedInputs,
        inputs: FeedSource | None = None,
        criterion: Criterion | None = None,
    ) -> None:
        self.names, self.criterion = [value.name for value in proto.graph.output], criterion or Criterion()
        feed = None if inputs is None else read_feed(inputs, proto, fixed)
        self._proto = proto
        self.differing: list[Run] = []  # The runs on which the last result to be compared differed.
        # No result is more precise than the coarsest float that it was computed in.
        self.is_coarse = bool(HALVES & element_types(proto))
        self._pools_maxima = any(node.op_type.endswith("MaxPool") for node in all_nodes(proto))
        with on_runtime(without_declarations(proto)) as compute:
            if feed is None:
                self._maker = FeedMaker(proto, fixed)
                self._probes = self._on_ordinary_inputs(compute)
                self.runs = [*self._probes, *self._at_named_sizes(compute), *self._on_real_data(compute)]
                self.origin = f"{len(self.runs)} generated inputs"
            else:
                sample = first_sample(feed, fixed)
                self.runs = [Run(sample or feed, compute(sample or feed))]
                self.origin = "the first sample of the given inputs" if sample else "the given inputs"
                self._probes = [*self.runs, *self._on_inputs_like(compute, sample or feed, fixed)]

    def run(self, feed: Feed, kind: Kind = Kind.NORMAL) -> Run:
        with on_runtime(without_declarations(self._proto)) as compute:
            return Run(feed, compute(feed), kind)

    def only(self, runs: Sequence[Run]) -> Reference:
        fewer = copy(self)
        fewer.runs, fewer.origin = list(runs), f"{len(runs)} generated inputs"
        return fewer

    def _on_ordinary_inputs(self, compute: Compute) -> list[Run]:
        runs: list[Run] = []
        refusal: Exception = RuntimeRefusal()
        for shapes in self._maker.shapes():
            # Two runs of one shape show whether the outputs respond. One of another tries the free sizes.
            for kind in (Kind.NORMAL, Kind.POSITIVE, Kind.POSITIVE, Kind.NORMAL)[: 1 if runs else None]:
                try:
                    runs.append(Run(feed := self._maker.make(shapes, kind), compute(feed), kind))
                except (RuntimeRefusal, UsageError) as error:  # Smaller sizes may still be within the limits.
                    refusal = error
            if len({tuple(value.shape for value in run.feed.values()) for run in runs}) > 1:
                break
        if not runs:
            raise refusal
        # Rules may assume finite values, so inputs outside the model's domain prove nothing.
        finite = [run for run in runs if all(map(_is_finite, run.outputs))] or runs
        return finite[: _RUNS - 1] + finite[_RUNS - 1 :][-1:]

    def _at_named_sizes(self, compute: Compute) -> Iterator[Run]:
        tried = [_shapes_of(run.feed) for run in self._probes]
        for shapes in self._maker.named_shapes():
            yield from self._in_domain(compute, shapes, self._probes[0].kind) if shapes not in tried else ()

    def _on_real_data(self, compute: Compute) -> Iterator[Run]:
        for kind in self._maker.real_kinds():
            yield from self._in_domain(compute, _shapes_of(self._probes[0].feed), kind)

    def _in_domain(self, compute: Compute, shapes: Mapping[str, Sequence[int]], kind: Kind) -> Iterator[Run]:
        """The run, unless the model is not made for such inputs."""
        with suppress(RuntimeRefusal, UsageError):
            run = Run(feed := self._maker.make(shapes, kind), compute(feed), kind)
            if kind is Kind.MASKS or all(map(_is_finite, run.outputs)):
                yield run

    def _on_inputs_like(self, compute: Compute, feed: Feed, fixed: FixedInputs) -> Iterator[Run]:
        for kind in (Kind.NORMAL, Kind.POSITIVE):
            with suppress(RuntimeRefusal, UsageError):
                yield Run(other := FeedMaker(self._proto, fixed).make(_shapes_of(feed), kind), compute(other))

    def depends_on_input(self, index: int) -> bool:
        """False only if several inputs of one shape were tried, and all gave the same."""
        first, *others = dict.fromkeys([*self._probes, *self.runs])
        alike = [run for run in others if all(v.shape == first.feed[k].shape for k, v in run.feed.items())]
        return not alike or any(not _is_same(run.outputs[index], first.outputs[index]) for run in alike)

    def failure(self, notice: str) -> Verification:
        self.differing = list(self.runs)
        failed = [OutputAgreement(name, False, np.inf, np.inf, True, "is not computed") for name in self.names]
        return Verification(False, tuple(failed), self.origin, (notice,))

    def compare_known(self, parts: Sequence[onnx.ModelProto], known: Sequence[Mapping[str, Any]]) -> Verification:
        """`known` holds, for each of the runs, its feed and all that the parts gave."""
        made = {value.name for part in parts for value in part.graph.output}
        names = [name for name in self.names if name in made or (len(parts) > 1 and name in known[0])]
        return self.compare(names, [[values[name] for name in names] for values in known])

    def compare(self, names: Sequence[str], results: Sequence[Sequence[Any]]) -> Verification:
        """`results` holds, for each of the runs, the outputs of those names."""
        outputs, notices, self.differing = [], [], []
        for index, name in enumerate(self.names):
            if name in names:
                found = [
                    self._verdict(index, run, got[names.index(name)])
                    for run, got in zip(self.runs, results, strict=True)
                ]
                pairs = zip(self.runs, found, strict=True)
                self.differing += [run for run, verdict in pairs if not verdict.agrees and run not in self.differing]
                worst = max(found, key=lambda agreement: (not agreement.agrees, agreement.relative_error))
                cosines, tops = (
                    [x for each in found if (x := getattr(each, key)) is not None] for key in ("cosine", "top1")
                )
                worst = replace(worst, cosine=min(cosines, default=None), top1=float(np.mean(tops)) if tops else None)
            else:
                worst = OutputAgreement(name, False, np.inf, np.inf, True, "is missing")
            outputs.append(replace(worst, depends_on_input=self.depends_on_input(index)))
            if not outputs[-1].depends_on_input:
                notices.append(f"The output {name!r} does not depend on the input, so its agreement shows little.")
            elif not all(_is_finite(run.outputs[index]) for run in self.runs if run.kind is not Kind.MASKS):
                notices.append(f"The output {name!r} holds NaN or infinity for these inputs.")
        return Verification(all(output.agrees for output in outputs), tuple(outputs), self.origin, tuple(notices))

    def _verdict(self, index: int, run: Run, actual: Any) -> OutputAgreement:
        found = self._agreement(index, run, actual)
        if found.agrees or run.kind.is_ordinary:
            return found
        if run.kind.is_extreme and self._is_unstable(index, run):
            return OutputAgreement(found.name, True, 0.0, 0.0, True, "", 0.0)
        return replace(found, problem=f"{found.problem} on {run.kind}")

    def _is_unstable(self, index: int, run: Run) -> bool:
        if run.nudged is None:
            run.nudged = self.run(self._maker.nudged(run.feed, _NUDGE)).outputs
        return self._agreement(index, run, run.nudged[index]).relative_error > TOLERANCE / _HEADROOM

    def _agreement(self, index: int, run: Run, actual: Any) -> OutputAgreement:
        name, got, wanted = self.names[index], _tensors(actual), _tensors(run.outputs[index])
        if len(got) != len(wanted) or not all(map(_is_comparable, got, wanted)):
            forms = [", ".join(f"{t.dtype}{list(t.shape)}" for t in tensors) for tensors in (got, wanted)]
            return OutputAgreement(name, False, np.inf, np.inf, True, f"is {forms[0]} instead of {forms[1]}")
        if run.kind is Kind.MASKS:
            got = [where_defined(a, b, self._pools_maxima) for a, b in zip(got, wanted, strict=True)]
        found = [errors(a, b, run.kind.least_scale) for a, b in zip(got, wanted, strict=True)]
        error, share = (max((float(pair[i].max(initial=0)) for pair in found), default=0.0) for i in (0, 1))
        differing = sum(int((shares > self._tolerance(t)).sum()) for (_, shares), t in zip(found, wanted, strict=True))
        pairs = [(a, b) for a, b in zip(got, wanted, strict=True) if b.dtype.kind in "fiub"]
        least, tops = min(starmap(cosine, pairs), default=None), [x.mean() for x in starmap(same_tops, pairs) if x.size]
        problem = f"is off by {error:.3g}" if differing else ""
        if (floor := self.criterion.min_cosine) and least is not None and least < floor:
            problem = f"has a cosine of {least:.6g} to the original, below {floor:g}"
        spread, top1 = differing / max(sum(t.size for t in wanted), 1), float(np.mean(tops)) if tops else None
        return OutputAgreement(name, not problem, error, share, True, problem, spread, least, top1)

    def _tolerance(self, tensor: Array) -> float:
        if self.criterion.tolerance is not None:
            return self.criterion.tolerance
        is_left_to_the_cosine = self.criterion.min_cosine and tensor.dtype.kind in "fiub"
        return np.inf if is_left_to_the_cosine else tolerance_for(tensor.dtype, self.is_coarse)


def _shapes_of(feed: Feed) -> dict[str, tuple[int, ...]]:
    return {name: value.shape for name, value in feed.items()}


def _tensors(output: Any) -> list[Array]:
    """The tensors in an output, which may also be a sequence, a map or an empty optional."""
    if isinstance(output, list):
        return [tensor for item in output for tensor in _tensors(item)]
    if isinstance(output, dict):
        return [np.array(list(output)), np.array(list(output.values()))]
    return [] if output is None else [np.asarray(output)]


def _is_comparable(got: Array, wanted: Array) -> bool:
    """Any float may have become float32, for a backend that has no other."""
    is_retyped = got.dtype == np.float32 and wanted.dtype.kind == "f"
    return got.shape == wanted.shape and (got.dtype == wanted.dtype or is_retyped)


def _is_finite(output: Any) -> bool:
    return all(tensor.dtype.kind != "f" or np.isfinite(tensor).all() for tensor in _tensors(output))


def _is_same(a: Any, b: Any) -> bool:
    return [(t.shape, t.tobytes()) for t in _tensors(a)] == [(t.shape, t.tobytes()) for t in _tensors(b)]


def verify_on_runtime(reference: Reference, *parts: onnx.ModelProto) -> Verification:
    """Of one model, or of several in a chain, each of which reads the inputs and the outputs of those before it."""
    known: list[dict[str, Any]] = [dict(run.feed) for run in reference.runs]
    try:
        for part in parts:
            run_on_runtime(part, known)
    except RuntimeRefusal as error:
        return reference.failure(f"ONNX Runtime refuses {'a part' if len(parts) > 1 else 'it'}: {error}")
    return reference.compare_known(parts, known)


def run_on_runtime(model: onnx.ModelProto, known: Sequence[dict[str, Any]]) -> None:
    """Feeds the model from each of those, and adds its outputs to it."""
    with on_runtime(model) as compute:
        for values in known:
            values.update(zip((x.name for x in model.graph.output), compute(feed_for(model, values)), strict=True))
