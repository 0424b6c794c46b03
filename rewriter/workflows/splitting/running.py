"""Runs the parts of a split in a chain: its cores on a backend, and the rest on ONNX Runtime."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import onnx

from ...ir.inputs import declared_sizes
from ...ir.model import FixedInputs
from ...protos.files import ModelSource, load
from ...protos.runtime import RuntimeRefusal
from ...protos.scopes import fed_inputs
from ...running.backend import Backend
from ...running.feeds import FeedSource, feed_for, read_feed
from ...running.host import BackendFailure
from ...running.reference import run_on_runtime
from ...support.errors import UnsupportedModelError
from ...support.reports import names_a_core
from .manifest import is_manifest, read_manifest
from .parts import Split


class PartFailure(UnsupportedModelError):
    """A part does not run on what it was given."""


class OtherSize(PartFailure):
    """A tensor that was fixed at a cut comes in another size."""


def run_source(
    source: ModelSource | Split,
    inputs: FeedSource,
    on: str | os.PathLike[str] | None,
    python: str | os.PathLike[str],
    timeout: float,
) -> dict[str, Any]:
    """A plain model is one core."""
    if isinstance(source, Split):
        parts, outputs = {role: load(part).proto for role, part in source.parts.items()}, list(source.report.outputs)
    elif is_manifest(source):
        manifest = read_manifest(Path(str(source)))
        parts, outputs = manifest.load_parts(), manifest.outputs
    else:
        parts = {"core": load(source).proto}
        outputs = [value.name for value in parts["core"].graph.output]
    known = read_feed(inputs, _interface(list(parts.values())), FixedInputs(), skips_others=len(parts) > 1)
    with Backend(on, python, timeout) if on else nullcontext() as backend:
        run_parts(parts, [known], backend)
    return {name: known[name] for name in outputs}


def _interface(parts: Sequence[onnx.ModelProto]) -> onnx.ModelProto:
    """A model with the inputs that no part gives to a later one."""
    inputs, made = dict[str, onnx.ValueInfoProto](), set[str]()
    for part in parts:
        fed = fed_inputs(part).keys() - made
        inputs |= {x.name: x for x in part.graph.input if x.name in fed}
        made.update(value.name for value in part.graph.output)
    return onnx.ModelProto(graph=onnx.GraphProto(input=inputs.values()))


def run_parts(parts: Mapping[str, onnx.ModelProto], known: Sequence[dict[str, Any]], backend: Backend | None) -> None:
    """Each of `known` is a feed, to which the outputs of all parts are added."""
    for role, part in parts.items():
        subject = "The model" if len(parts) == 1 else f"The part {role!r}"
        if problem := next(filter(None, (_mismatch(part, values) for values in known)), None):
            is_at_a_cut = role != next(iter(parts)) and all(name in known[0] for name in fed_inputs(part))
            raise (OtherSize if is_at_a_cut else PartFailure)(f"{subject} {problem}.")
        try:
            if not (backend and names_a_core(role)):
                run_on_runtime(part, known)
                continue
            results = backend.results_as_declared(part, [feed_for(part, values) for values in known])
        except RuntimeRefusal as error:
            raise PartFailure(f"{subject} fails on ONNX Runtime: {error}") from None
        except BackendFailure as error:
            raise PartFailure(f"{subject} fails on {backend}: {error}") from None
        for values, outputs in zip(known, results, strict=True):
            values.update(zip((value.name for value in part.graph.output), outputs, strict=True))


def can_feed(part: onnx.ModelProto, values: Mapping[str, Any]) -> bool:
    return not _mismatch(part, values)


def _mismatch(part: onnx.ModelProto, values: Mapping[str, Any]) -> str:
    """A backend may well take a tensor of another shape than it was built for, and compute something else."""
    for name, tensor in fed_inputs(part).items():
        if name not in values:
            return f"reads {name!r}, which nothing gives"
        sizes, shape = declared_sizes(tensor), getattr(values[name], "shape", ())
        if sizes and (len(sizes) != len(shape) or any(a not in (None, b) for a, b in zip(sizes, shape, strict=True))):
            fixed = ", ".join(str(size or "?") for size in sizes)
            return f"takes {name!r} in the shape [{fixed}], and these inputs give it {list(shape)}"
    return ""
