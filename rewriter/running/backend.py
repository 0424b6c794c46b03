"""Runs models on a real backend, which a name or a runner's file stands for."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx

from ..ir.graph import Array
from ..ir.inputs import declared_sizes
from ..protos.saving import write_model
from ..protos.schemas import numpy_type
from ..protos.scopes import fed_inputs
from ..targets.registry import find_runner
from .feeds import Feed
from .host import DEFAULT_TIMEOUT, BackendFailure, Host


@contextmanager
def on_disk(model: onnx.ModelProto, external: bool = False) -> Iterator[Path]:
    """With `external`, its weights lie beside it, however small they are."""
    with TemporaryDirectory(prefix="rewriter-", ignore_cleanup_errors=True) as folder:
        path = Path(folder, "model.onnx")
        if external:
            onnx.save(deepcopy(model), path, save_as_external_data=True, location="model.onnx.data", size_threshold=0)
        else:
            write_model(model, path)
        yield path


class Backend(Host):
    """Use it in a `with` block."""

    def __init__(
        self,
        runner: str | os.PathLike[str],
        python: str | os.PathLike[str],
        timeout: float = DEFAULT_TIMEOUT,
        variables: Mapping[str, str] | None = None,
    ) -> None:
        self._found = find_runner(os.fspath(runner))
        super().__init__(self._found.file, python, timeout, variables=variables)
        self.release = tuple(map(int, re.findall(r"\d+", self.version)[:3]))

    def __str__(self) -> str:
        return f"{self._found.name} {self.version}".strip()

    def results(
        self, model: onnx.ModelProto, feeds: Sequence[Feed], wanted: Sequence[Sequence[Any]]
    ) -> list[list[Array]]:
        """The outputs for each feed, in the form of the wanted ones where it is only that that differs."""
        alike = groupby(feeds, lambda feed: [value.shape for value in feed.values()])
        results = [outputs for _, some in alike for outputs in self.run(model, list(some))]
        if self._found.has_exact_shapes:
            return results
        return [list(map(_in_the_form_of, got, want)) for got, want in zip(results, wanted, strict=True)]

    def results_as_declared(self, model: onnx.ModelProto, feeds: Sequence[Feed]) -> list[list[Array]]:
        """Where nothing tells what is wanted but the model's own outputs."""
        results = self.results(model, feeds, [[None] * len(model.graph.output)] * len(feeds))
        return [list(map(_as_declared, got, model.graph.output)) for got in results]

    def run(self, model: onnx.ModelProto, feeds: Sequence[Feed], external: bool = False) -> list[list[Array]]:
        """The outputs for each feed, as the backend gives them. It loads the model once."""
        inputs, outputs = list(fed_inputs(model)), [value.name for value in model.graph.output]
        try:
            with (
                on_disk(self._found.adapt(model, feeds[0], self.release), external) as path,
                self.loaded(path) as infer,
            ):
                results = [infer(outputs, {name: feed[name] for name in inputs}) for feed in feeds]
        except BackendFailure as failure:
            raise type(failure)(" ".join(str(failure).split())) from None
        if any(len(got) != len(outputs) for got in results):
            raise BackendFailure(f"it does not give the model's {len(outputs)} outputs")
        return results


def _as_declared(result: Any, declared: onnx.ValueInfoProto) -> Any:
    tensor = declared.type.tensor_type
    if not tensor.elem_type:
        return result
    result, sizes = np.asarray(result), declared_sizes(tensor)
    shape: Sequence[int] = result.shape
    if sizes is not None and len(sizes) != result.ndim:
        # Its axes are the declared ones, but for some of size 1. A free one is likeliest to be 1 in front.
        long, free = [size for size in result.shape if size != 1], [at for at, size in enumerate(sizes) if size is None]
        ones = free[: max(sum(size != 1 for size in sizes) - len(long), 0)]
        shape = [1 if size == 1 or at in ones or not long else long.pop(0) for at, size in enumerate(sizes)]
    return _in_the_form_of(result, np.broadcast_to(np.zeros((), numpy_type(tensor.elem_type)), shape))


def _in_the_form_of(result: Any, wanted: Any) -> Any:
    """Backends drop and add axes of size 1, hold integers as floats or in fewer bits, or know no unsigned ones."""
    if not isinstance(wanted, np.ndarray) or wanted.dtype.kind not in "fiub":
        return result
    result = np.asarray(result)
    if np.squeeze(result).shape == np.squeeze(wanted).shape:
        result = result.reshape(wanted.shape)
    if (result.dtype.kind, wanted.dtype.kind) == ("i", "u") and result.itemsize == wanted.itemsize:
        return result.view(wanted.dtype)
    with np.errstate(invalid="ignore", over="ignore"):
        converted = result.astype(wanted.dtype) if result.dtype.kind in "fiub" else result
    return converted if wanted.dtype.kind == "f" or (converted == result).all() else result
