"""Inputs on which to compare two models: the user's own, or ones made to suit the model."""

from __future__ import annotations

import io
import os
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx

from ..errors import UsageError
from ..ir.graph import Array, Value
from ..ir.model import Model, Pins
from ..ir.pins import checked_value, find_input
from ..protos.saving import Transaction
from ..protos.schemas import numpy_type
from ..protos.scopes import fed_inputs
from ..runtime import RuntimeRefusal

Feed: TypeAlias = dict[str, Array]
FeedSource: TypeAlias = Mapping[str, Any] | str | os.PathLike[str]

MAX_FEED_BYTES = 1 << 30
MAX_TENSOR_BYTES = 2 << 30  # Of any that a run computes.

# For free dimensions: the batch, then the others in turn. Unequal, so that swapped axes show.
_FREE_SIZES = ((2, 64, 96), (1, 96, 64), (1, 224, 224), (1, 512, 512), (2, 8, 8), (1, 1, 1))
_PASS_INDICES_ON = frozenset(
    """Cast Concat Expand Flatten Identity Reshape Slice Squeeze Transpose Unsqueeze""".split()
)
_MAX_CHOICES = 1 << 22  # Rows of a table that generated indices cover.
_COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
_EMBEDDINGS = ((0, 2), (1, 4), (8, 3))  # Which inputs of an EmbedLayerNormalization look up which.


def read_feed(source: FeedSource, proto: onnx.ModelProto, pins: Pins) -> Feed:
    label = "the inputs" if isinstance(source, Mapping) else os.fspath(source)
    arrays = source if isinstance(source, Mapping) else _read_archive(label)
    needed = [name for name in fed_inputs(proto) if name not in pins.values]
    if len(needed) == 1 and list(arrays) == ["arr_0"]:  # As `np.savez(path, x)` names it.
        arrays = {needed[0]: arrays["arr_0"]}
    try:
        feed = {name: checked_value(find_input(proto, name), value) for name, value in arrays.items()}
    except UsageError as error:
        raise UsageError(f"{label}: {error}") from None
    if missing := [name for name in needed if name not in feed]:
        raise UsageError(f"{label}: there is no array for the input {missing[0]!r}")
    for name, data in feed.items():
        # A batch may be longer than 1, as `first_sample` cuts it.
        pairs = enumerate(zip(pins.shapes.get(name, ()), data.shape, strict=False))
        if any(fixed not in (None, size) and (axis, fixed) != (0, 1) for axis, (fixed, size) in pairs):
            wanted = ", ".join(str(size or "?") for size in pins.shapes[name])
            raise UsageError(f"{label}: {name!r} has the shape {list(data.shape)}, but is fixed at [{wanted}]")
    return feed | dict(pins.values)


def first_sample(feed: Feed, pins: Pins) -> Feed | None:
    """The feed for a model whose batch was fixed at 1, if it holds more than that."""
    cut = {name: data[:1] for name, data in feed.items() if [*pins.shapes.get(name, ())][:1] == [1] and len(data) > 1}
    return feed | cut if cut else None


def _read_archive(path: str) -> Feed:
    try:
        with np.lib.npyio.NpzFile(path) as archive:  # type: ignore[arg-type]
            return dict(archive)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    except (ValueError, zipfile.BadZipFile) as error:
        raise UsageError(f"{path} is not an .npz archive of numeric arrays: {error}") from None


def feed_for(proto: onnx.ModelProto, feed: Mapping[str, Any]) -> Feed:
    """What the model takes of the feed, with floats in the width that it declares."""
    taken = {}
    for value in proto.graph.input:
        if (data := feed.get(value.name)) is not None:
            element = value.type.tensor_type.elem_type
            is_float = element and numpy_type(element).kind == np.asarray(data).dtype.kind == "f"
            taken[value.name] = data.astype(numpy_type(element), copy=False) if is_float else data
    return taken


def save_feed(feed: Feed, path: Path) -> None:
    np.savez(archive := io.BytesIO(), allow_pickle=False, **feed)
    with Transaction() as transaction:
        transaction.write(path, [archive.getvalue()])


def _too_large(subject: str, size: float, limit: int) -> UsageError:
    return UsageError(
        f"{subject} {size / 2**30:,.1f} GiB, past the limit of {limit >> 30} GiB for generated runs: "
        "pass smaller shapes, your own inputs, or --no-verify"
    )


class FeedMaker:
    """Seeded inputs for one model."""

    def __init__(self, proto: onnx.ModelProto, pins: Pins) -> None:
        model = Model(proto, pins)
        self._inputs, self._pinned = model.inputs, dict(pins.values)
        tensors = [v for node in model.graph for v in node.outputs if v.is_static and v.known_dtype is not None]
        if (largest := max((v.size * v.dtype.itemsize for v in tensors if not v.stored), default=0)) > MAX_TENSOR_BYTES:
            raise _too_large("one tensor takes", largest, MAX_TENSOR_BYTES)
        self._rng = np.random.default_rng(0)
        for value in self._inputs:
            if value.known_dtype is None or value.known_shape is None or value.dtype.kind == "O":
                raise RuntimeRefusal(f"no value can be made up for the input {value.name!r}")

    def shapes(self) -> Iterator[dict[str, tuple[int, ...]]]:
        """Ways to fill in the free dimensions. A model may not run on all of them."""
        for batch, *others in _FREE_SIZES if any(not v.is_static for v in self._inputs) else _FREE_SIZES[:1]:
            chosen: dict[object, int] = {}
            for value in self._inputs:
                for axis, size in enumerate(value.shape):
                    chosen.setdefault(size, size if isinstance(size, int) else others[axis % 2] if axis else batch)
            yield {value.name: tuple(chosen[size] for size in value.shape) for value in self._inputs}

    def make(self, shapes: Mapping[str, Sequence[int]], positive: bool) -> Feed:
        """Normal floats and varied integers or, for models that those upset, small positive ones."""
        size = sum(np.prod(shapes[value.name], dtype=float) * value.dtype.itemsize for value in self._inputs)
        if size > MAX_FEED_BYTES:
            raise _too_large("the inputs take", size, MAX_FEED_BYTES)
        return {v.name: self._draw(v, tuple(shapes[v.name]), positive) for v in self._inputs} | self._pinned

    def _draw(self, value: Value, shape: tuple[int, ...], positive: bool) -> Array:
        drawn: Any
        if value.dtype.kind not in "iub":
            drawn = (
                1 - self._rng.random(shape, np.float32) if positive else self._rng.standard_normal(shape, np.float32)
            )
        else:
            choices = _sensible_integers(value)
            drawn = self._rng.choice(choices[choices > 0] if positive and choices.max() > 0 else choices, shape)
        return np.asarray(drawn).astype(value.dtype)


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
    if value.dtype == np.uint8:
        return np.arange(256)
    is_mask = value.dtype == bool or "mask" in value.name.lower()
    return np.array([0, 1, 1] if is_mask else [0, 1, 2, 3] + compared * 4)
