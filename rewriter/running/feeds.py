"""The user's own inputs on which to compare two models, and what each model takes of them."""

from __future__ import annotations

import io
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx

from ..ir.graph import Array
from ..ir.inputs import checked_value, find_input
from ..ir.model import FixedInputs
from ..protos.schemas import numpy_type
from ..protos.scopes import fed_inputs
from ..protos.transaction import Transaction
from ..support.errors import UsageError

Feed: TypeAlias = dict[str, Array]
FeedSource: TypeAlias = Mapping[str, Any] | str | os.PathLike[str]


def read_feed(source: FeedSource, proto: onnx.ModelProto, fixed: FixedInputs, skips_others: bool = False) -> Feed:
    """With `skips_others`, an array that is no input's is no error: a split lacks the inputs that nothing reads."""
    if not isinstance(source, Mapping | str | os.PathLike):
        raise UsageError(f"inputs are a mapping by name or an .npz file, not a {type(source).__name__}")
    label = "the inputs" if isinstance(source, Mapping) else os.fspath(source)
    arrays = source if isinstance(source, Mapping) else _read_archive(label)
    needed = [name for name in fed_inputs(proto) if name not in fixed.values]
    if len(needed) == 1 and list(arrays) == ["arr_0"]:  # As `np.savez(path, x)` names it.
        arrays = {needed[0]: arrays["arr_0"]}
    if skips_others:
        arrays = {name: value for name, value in arrays.items() if name in needed}
    try:
        feed = {name: checked_value(find_input(proto, name), value) for name, value in arrays.items()}
    except UsageError as error:
        raise UsageError(f"{label}: {error}") from None
    if missing := [name for name in needed if name not in feed]:
        raise UsageError(f"{label}: there is no array for the input {missing[0]!r}")
    for name, data in feed.items():
        # A batch may be longer than 1, as `first_sample` cuts it.
        pairs = enumerate(zip(fixed.shapes.get(name, ()), data.shape, strict=False))
        if any(given not in (None, size) and (axis, given) != (0, 1) for axis, (given, size) in pairs):
            wanted = ", ".join(str(size or "?") for size in fixed.shapes[name])
            raise UsageError(f"{label}: {name!r} has the shape {list(data.shape)}, but is fixed at [{wanted}]")
    return feed | dict(fixed.values)


def first_sample(feed: Feed, fixed: FixedInputs) -> Feed | None:
    """The feed for a model whose batch was fixed at 1, if it holds more than that."""
    cut = {name: data[:1] for name, data in feed.items() if [*fixed.shapes.get(name, ())][:1] == [1] and len(data) > 1}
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
