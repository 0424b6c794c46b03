"""Tells rounding from faults: by how far the same model moves when each of its tensors is rounded as coarsely."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper

from ...analysis.precision import Precision
from ...ir.graph import Array
from ...ir.model import read_graph
from ...protos.schemas import onnx_type
from ...protos.scopes import Names
from ...running.agreement import channel_scale, errors, tolerance_for, where_defined
from ...running.feeds import Feed
from ...running.runtime import all_on_runtime, without_declarations

_SIGNS = ((1,), *[(-1, 1)] * 4)  # For each pair of runs. Along a chain of nodes, random ones can cancel.
_HEADROOM = 2
_EXACT = (0, 1)
_FAR = 0.05


@dataclass(frozen=True)
class Rounding:
    """How much of it there is at one precision."""

    name: Precision
    plain_error: float  # The most that one plain layer is off by, as a share of its largest result.
    step: float  # A generous rounding error of one tensor.
    is_relative: bool  # Whether that is a share of each element, or of the tensor's largest.
    floor: float  # What always passes, as a share of an output's largest value.
    convolution_step: float = 0.0  # Winograd's method rounds more coarsely, and by a share of the largest result.

    @property
    def is_full(self) -> bool:
        return not self.name.is_narrow

    def is_close(self, got: Array, wanted: Array, spread: Array | float = 0.0) -> bool:
        if got.shape != wanted.shape:
            return False
        absolute, _ = errors(where_defined(got, wanted, pools_maxima=False), wanted)
        allowed = _HEADROOM * (spread + np.mean(spread))
        if wanted.dtype.kind == "f":
            allowed += tolerance_for(wanted.dtype) * channel_scale(wanted.astype(float)) + self.floor * _largest(wanted)
        elif self.is_full or not np.any(spread):
            return bool((got == wanted).all() or (np.any(spread) and (absolute <= _HEADROOM * spread).all()))
        return bool((absolute <= allowed).all())

    def spreads(self, model: onnx.ModelProto, feed: Feed, wanted: Sequence[Array]) -> list[Array]:
        """For each element of each output, the most that rounding moves it in a few tries."""
        noisy, tensors, convolved = _with_noise(model)
        spreads, rng = [np.zeros(np.shape(output)) for output in wanted], np.random.default_rng(0)

        def outputs(noises: Sequence[Sequence[Any]]) -> list[list[Array]]:
            given = [
                {name: np.asarray(x, tensors[name]) for name, x in zip(tensors, noise, strict=True)} for noise in noises
            ]
            return all_on_runtime([(noisy, [feed | each for each in given])])[0] or []  # Noise can spoil an index.

        for clean in outputs([[0] * len(tensors)]):
            sizes = [
                self.step * self._size(tensor) + self.convolution_step * _largest(tensor) * (name in convolved)
                for name, tensor in zip(tensors, clean[len(wanted) :], strict=True)
            ]
            for signs in _SIGNS:
                noise = [rng.choice(signs, np.shape(size)) * size for size in sizes]
                for moved in outputs([noise, [-x for x in noise]]):  # One of the two crosses a threshold that is near.
                    for spread, result, output in zip(spreads, moved, wanted, strict=False):
                        if result.shape == output.shape:
                            np.maximum(spread, np.nan_to_num(errors(result, output)[0], posinf=0), out=spread)
        return spreads

    def is_beyond_rounding(self, got: Array, wanted: Array) -> bool:
        """Whether it is plain without trying: float32 does not put a good part of a tensor far off."""
        if got.shape != wanted.shape:
            return True
        absolute, shares = errors(where_defined(got, wanted, pools_maxima=False), wanted)
        return self.is_full and bool(((absolute > _FAR) & (shares > _FAR)).sum() > max(1, wanted.size / 20))

    def _size(self, tensor: Array) -> Array:
        sizes = np.abs(np.nan_to_num(tensor, posinf=0, neginf=0))
        if np.isin(sizes, _EXACT).all():  # A mask stays one, and noise in it would excuse any result.
            return np.zeros(tensor.shape)
        return sizes if self.is_relative else np.full(tensor.shape, _largest(tensor))


FLOAT32 = Rounding(Precision.FLOAT32, 2e-5, 2.0**-21, is_relative=True, floor=0.0)
FLOAT16 = Rounding(Precision.FLOAT16, 2e-3, 2.0**-10, is_relative=True, floor=0.004)
EIGHT_BITS = Rounding(Precision.EIGHT_BITS, 6e-2, 1 / 127, is_relative=False, floor=0.05)
_FINEST_FIRST = (FLOAT32, FLOAT16, EIGHT_BITS)


def _largest(tensor: Array) -> float:
    return float(np.abs(np.nan_to_num(tensor.astype(float), posinf=0, neginf=0)).max(initial=0))


def plain_error(got: Array, wanted: Array) -> float:
    return float(errors(got, wanted)[0].max()) / _largest(wanted) if got.shape == wanted.shape else np.inf


def precision_of(plain_errors: Iterable[float]) -> Rounding:
    """The coarsest that two plain layers show. One alone may be at fault."""
    shown = sorted(error for error in plain_errors if error <= EIGHT_BITS.plain_error)
    return next(precision for precision in _FINEST_FIRST if (shown[-2:] or [0])[0] <= precision.plain_error)


def _with_noise(model: onnx.ModelProto) -> tuple[onnx.ModelProto, dict[str, np.dtype[np.floating]], set[str]]:
    """With a further input that is added to each float tensor, and a further output that shows the tensor.

    It also gives those inputs with their types, and the ones among them that follow a convolution.
    """
    graph, noisy = read_graph(model), without_declarations(model)
    live = [value for value in (*graph.inputs, *(x for node in graph for x in node.outputs)) if not value.is_constant]
    types = {value.name: value.dtype for value in live if getattr(value.known_dtype, "kind", "") == "f"}
    names, nodes, tensors = Names(noisy.graph), deepcopy(noisy.graph.node[:]), {}
    convolved = set[str]()
    del noisy.graph.node[:]

    def add_noise(clean: str, result: str, dtype: np.dtype[np.floating]) -> None:
        tensors[noise := names.fresh("noise")] = dtype
        noisy.graph.input.append(helper.make_tensor_value_info(noise, onnx_type(dtype), None))
        noisy.graph.node.append(helper.make_node("Add", [clean, noise], [result]))
        noisy.graph.output.add(name=result)

    rounded = {value.name: names.fresh("rounded") for value in graph.inputs if value.name in types}
    for name, result in rounded.items():
        add_noise(name, result, types[name])
    for node in nodes:
        node.input[:] = [rounded.get(name, name) for name in node.input]
        clean = {name: names.fresh("clean") for name in node.output if name in types}
        node.output[:] = [clean.get(name, name) for name in node.output]
        noisy.graph.node.append(node)
        for name, source in clean.items():
            add_noise(source, name, types[name])
            convolved.update([noisy.graph.input[-1].name] if node.op_type.startswith("Conv") else [])
    return noisy, tensors, convolved
