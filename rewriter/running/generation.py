"""Seeded inputs that suit a model: ordinary ones, and those that networks really get and rewrites trip over."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from enum import StrEnum
from itertools import islice
from typing import Any

import numpy as np
import onnx

from ..analysis.infinities import Chance, chance_of_mask
from ..analysis.rounding import must_be_exact
from ..ir.dims import Dim, Size
from ..ir.free_sizes import BROADCASTING, formulas
from ..ir.graph import Array, Graph, Value
from ..ir.model import FixedInputs, Model
from ..protos.runtime import RuntimeRefusal
from ..support.errors import InvalidModelError, UsageError
from .agreement import LEAST_SCALE
from .feeds import Feed

MAX_FEED_BYTES = 1 << 30
MAX_TENSOR_BYTES = 2 << 30  # Of any that a run computes.

# For free dimensions: the batch, then the others in turn. Unequal, so that swapped axes show.
_FREE_SIZES = ((2, 64, 96), (1, 96, 64), (1, 224, 224), (1, 512, 512), (2, 8, 8), (1, 1, 1))
_GREY = 114 / 256  # What detectors pad their frames with.
_MANY_ELEMENTS = 1 << 22  # Inputs that many free axes would make larger are tried last.
_NAMED_SIZES_TRIED, _LARGEST_NAMED_SIZE = 4, 512
_NAME_SIZES = frozenset("Expand Gather Reshape Slice Split Tile TopK".split())
_PASS_INDICES_ON = frozenset("Cast Concat Expand Flatten Identity Reshape Slice Squeeze Transpose Unsqueeze".split())
_MAX_CHOICES = 1 << 22  # Rows of a table that generated indices cover.
_COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
_EMBEDDINGS = ((0, 2), (1, 4), (8, 3))  # Which inputs of an EmbedLayerNormalization look up which.
_BREAK_TIES = frozenset("ArgMax ArgMin Hardmax NonMaxSuppression TopK".split())


class Kind(StrEnum):
    NORMAL = "normal values"
    POSITIVE = "positive values"
    PIXELS = "pixels"
    DARK = "a dark frame"
    FLAT = "a flat frame"
    SILENCE = "silence"
    MASKS = "masks"
    MULTIPLES = "whole multiples"

    @property
    def is_ordinary(self) -> bool:
        return self in (Kind.NORMAL, Kind.POSITIVE)

    @property
    def is_extreme(self) -> bool:
        """Whether a sound model may magnify its own rounding errors there."""
        return self in (Kind.PIXELS, Kind.DARK, Kind.FLAT, Kind.SILENCE)

    @property
    def least_scale(self) -> float:
        """A whole result can be near 0 for such inputs, and then says nothing of the size of its rounding errors."""
        return 1e-2 if self.is_extreme else LEAST_SCALE


def floats(kind: Kind, shape: Sequence[int], rng: np.random.Generator, units: Sequence[float] = (1,)) -> Array:
    """`units` are what whole multiples are taken of."""
    drawn: Any
    match kind:
        case Kind.POSITIVE:
            drawn = 1 - rng.random(shape, np.float32)
        case Kind.PIXELS | Kind.DARK:
            drawn = rng.integers(*((0, 256) if kind is Kind.PIXELS else (14, 19)), shape, np.uint8)
        case Kind.FLAT | Kind.SILENCE:
            drawn = np.full(shape, _GREY * (kind is Kind.FLAT), np.float32)
        case Kind.MULTIPLES:
            drawn = rng.integers(0, 256, shape, np.uint8) * rng.choice(np.array(units, np.float32), shape)
        case Kind.MASKS:
            drawn = np.where(kept_by_mask(shape, rng), rng.standard_normal(shape, np.float32), -np.inf)
        case _:
            drawn = rng.standard_normal(shape, np.float32)
    return np.asarray(drawn)


def kept_by_mask(shape: Sequence[int], rng: np.random.Generator) -> Array:
    """Two elements in three, but none of the last row if there are others."""
    kept = np.array(rng.random(shape) < 2 / 3)
    if kept.ndim > 1 and kept.size > kept.shape[-1]:
        kept[(-1,) * (kept.ndim - 1)] = False
    return kept


def _too_large(subject: str, size: float, limit: int) -> UsageError:
    return UsageError(
        f"{subject} {size / 2**30:,.1f} GiB, past the limit of {limit >> 30} GiB for generated runs: "
        "pass smaller shapes, your own inputs, or --no-verify"
    )


def _largest_tensor(graph: Graph) -> int:
    tensors = [v for node in graph for v in node.outputs if v.is_static and v.known_dtype is not None and not v.stored]
    return max((value.size * value.dtype.itemsize for value in tensors), default=0)


class FeedMaker:
    """Seeded inputs for one model."""

    def __init__(self, proto: onnx.ModelProto, fixed: FixedInputs) -> None:
        model = Model(proto, fixed)
        self._proto, self._fixed, self._graph, self._inputs = proto, fixed, model.graph, model.inputs
        if (largest := _largest_tensor(model.graph)) > MAX_TENSOR_BYTES:
            raise _too_large("one tensor takes", largest, MAX_TENSOR_BYTES)
        self._rng = np.random.default_rng(0)
        for value in self._inputs:
            if value.known_dtype is None or value.known_shape is None or value.dtype.kind == "O":
                raise RuntimeRefusal(f"no value can be made up for the input {value.name!r}")
        self._is_static = all(value.is_static for value in self._inputs)
        self._forced = {} if self._is_static else _sizes_met(model.graph)
        self._formulas = formulas(model)

    def _filled(self, batch: int, *others: int) -> dict[str, tuple[int, ...]]:
        chosen = dict[Size, int]()
        for value in self._inputs:
            for axis, size in enumerate(value.shape):
                chosen.setdefault(size, size if isinstance(size, int) else others[axis % 2] if axis else batch)
        if (batch, *others) != (1, 1, 1):
            chosen |= self._forced
        for size, formula in self._formulas.items():
            chosen[size] = found if isinstance(found := formula.at(chosen), int) and found > 0 else chosen[size]
        return {value.name: tuple(chosen[size] for size in value.shape) for value in self._inputs}

    def shapes(self) -> Iterator[dict[str, tuple[int, ...]]]:
        """Ways to fill in the free dimensions. A model may not run on all of them."""
        ways = [self._filled(*sizes) for sizes in _FREE_SIZES[: 1 if self._is_static else None]]
        return iter(sorted(ways, key=lambda shapes: sum(map(math.prod, shapes.values())) > _MANY_ELEMENTS))

    def named_shapes(self) -> Iterator[dict[str, tuple[int, ...]]]:
        """With free dimensions at 1, and at sizes that the graph's constants name, where a rewrite may take a turn."""
        if not self._is_static:
            has_free_rest = any(isinstance(size, Dim) for value in self._inputs for size in value.shape[1:])
            sizes = islice(dict.fromkeys([1, *_sizes_named(self._graph)]), _NAMED_SIZES_TRIED)
            yield from filter(self._is_roomy, (self._filled(1 if has_free_rest else n, n, n) for n in sizes))

    def _is_roomy(self, shapes: Mapping[str, Sequence[int]]) -> bool:
        """Whether no tensor comes out empty, on which runtimes crash, or too large."""
        if sum(map(math.prod, shapes.values())) > _MANY_ELEMENTS:
            return False
        with suppress(InvalidModelError):
            graph = Model(self._proto, replace(self._fixed, shapes=shapes)).graph
            computed = [value for node in graph if node.op != "Constant" for value in node.outputs]
            is_filled = all(not isinstance(size, int) or size > 0 for v in computed for size in v.known_shape or ())
            return is_filled and _largest_tensor(graph) <= MAX_TENSOR_BYTES
        return False

    def real_kinds(self) -> Iterator[Kind]:
        """Those that mean something for this model."""
        ranks = [value.rank for value in self._inputs if value.dtype.kind == "f"]
        yield from (Kind.PIXELS, Kind.DARK) if max(ranks, default=0) > 2 else ()
        yield from (Kind.FLAT, Kind.SILENCE) if ranks else ()
        yield from (Kind.DARK, Kind.FLAT) if not ranks and any(map(_is_frame_of_bytes, self._inputs)) else ()
        yield from [Kind.MASKS] if any(map(_is_mask, self._inputs)) else ()
        yield from [Kind.MULTIPLES] if any(map(must_be_exact, self._inputs)) else ()

    def make(self, shapes: Mapping[str, Sequence[int]], kind: Kind) -> Feed:
        size = sum(np.prod(shapes[value.name], dtype=float) * value.dtype.itemsize for value in self._inputs)
        if size > MAX_FEED_BYTES:
            raise _too_large("the inputs take", size, MAX_FEED_BYTES)
        drawn = {v.name: self._draw(v, shapes, kind).astype(v.dtype) for v in self._inputs}
        return drawn | dict(self._fixed.values)

    def _draw(self, value: Value, shapes: Mapping[str, Sequence[int]], kind: Kind) -> Array:
        shape = tuple(shapes[value.name])
        if value.dtype.kind not in "iub" and value.holds is None:
            is_ordinary = (kind is Kind.MASKS) != _is_mask(value) and kind is not Kind.POSITIVE
            units = [1, *_divisors(self._graph)] if kind is Kind.MULTIPLES else [1]
            return floats(Kind.NORMAL if is_ordinary else kind, shape, self._rng, units)
        if kind in (Kind.DARK, Kind.FLAT) and _is_frame_of_bytes(value):
            return floats(kind, shape, self._rng) * np.float32(256 if kind is Kind.FLAT else 1)
        if kind is Kind.MASKS and _is_mask(value):
            return kept_by_mask(shape, self._rng)
        free = [n for x in self._inputs for n, d in zip(shapes[x.name][1:], x.shape[1:], strict=True) if n != d]
        if kind is Kind.POSITIVE and free and _is_length(value):
            return np.full(shape, min(free))
        choices = _sensible_integers(value)
        choices = choices[choices > 0] if kind is Kind.POSITIVE and choices.max() > 0 else choices
        return np.asarray(self._rng.choice(choices, shape))

    def nudged(self, feed: Feed, share: float) -> Feed:
        """With each float a little larger. What is flat stays so, unless the model would have ties to break."""
        is_uneven = any(node.op in _BREAK_TIES for node in self._graph)
        free = {value.name for value in self._inputs if value.dtype.kind == "f" and value.holds is None}
        changed = {name: x for name, x in feed.items() if name in free}
        for name, x in changed.items():
            step = np.maximum(np.abs(x), 1) * self._rng.random(x.shape) if is_uneven else x
            changed[name] = np.asarray(x + share * step, x.dtype)
        return feed | changed


def _is_mask(value: Value) -> bool:
    if value.dtype.kind == "f":
        return chance_of_mask(value) is Chance.INTENDED
    return value.dtype == bool or "mask" in value.name.lower()


def _is_frame_of_bytes(value: Value) -> bool:
    return value.rank > 2 and np.uint8 in (value.dtype, value.holds) and len(_sensible_integers(value)) == 256


def _is_length(value: Value) -> bool:
    """Whether it says how much of a padded sequence counts."""
    return value.rank <= 1 and "length" in value.name.lower()


def _divisors(graph: Graph) -> Iterator[float]:
    """The numbers whose whole multiples come out whole ahead of a threshold."""
    for node in graph:
        for factor in node.inputs if node.op in ("Div", "Mul") and must_be_exact(node.output) else ():
            for number in factor.data.ravel()[:8].tolist() if factor.is_constant else ():
                if 2.0**-16 < abs(number) < 2.0**16:
                    yield number if node.op == "Div" else float(np.float32(1 / number))


def _sizes_met(graph: Graph) -> dict[Size, int]:
    """A free dimension that is broadcast against a number can only be that number, or 1."""
    return {
        own: whole
        for node in graph
        if node.op in BROADCASTING or node.op == "Expand"
        for value in node.inputs
        for own, whole in zip((value.known_shape or ())[::-1], (node.output.known_shape or ())[::-1], strict=False)
        if isinstance(own, Dim) and isinstance(whole, int) and whole > 1
    }


def _sizes_named(graph: Graph) -> Iterator[int]:
    """By the operators that cut, repeat or regroup a tensor with a free dimension."""
    for node in graph:
        if node.op in _NAME_SIZES and not node.inputs[0].is_static:
            for operand in node.inputs[1:3]:
                is_short = operand.is_constant and operand.size <= 8
                numbers = [abs(int(number)) for number in operand.data.ravel()] if is_short else []
                yield from (number for number in numbers if 1 < number <= _LARGEST_NAMED_SIZE)


def _sensible_integers(value: Value) -> Array:
    """Indices stay inside the tables that they look up, and a switch takes the values that it is compared with."""
    tables, compared = [], []
    pending, seen = [value], {value}
    while pending:
        source = pending.pop()
        for reader in source.readers:
            if reader.op.startswith(("Gather", "Scatter")) and reader.inputs[1] is source:
                lengths = reader.inputs[0].known_shape or ()
                lengths = lengths if reader["axis"] is None or not lengths else [lengths[reader["axis"]]]  # type: ignore[assignment]
                tables += [length if isinstance(length, int) else 2 for length in lengths]
            elif reader.op == "com.microsoft.EmbedLayerNormalization":
                pairs = ((ids, table) for ids, table in _EMBEDDINGS if reader.inputs[ids : ids + 1] == [source])
                tables += [reader.inputs[table].sizes[0] for _, table in pairs if reader.inputs[table].is_static]
            elif reader.op in _COMPARISONS:
                compared += [v.data.item() for v in reader.inputs if v.is_constant and v.size == 1]
            elif reader.op in _PASS_INDICES_ON and reader.inputs[0] is source and reader.output not in seen:
                seen.add(reader.output)
                pending.append(reader.output)
    if tables:
        return np.arange(np.clip(min(tables), 1, _MAX_CHOICES))
    if np.uint8 in (value.dtype, value.holds):
        return np.arange(256)
    return np.array([0, 1, 1] if _is_mask(value) else [0, 1, 2, 3] + compared * 4)
