"""A model with its inputs and the right answers."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from ...ir.graph import Array
from ...protos.copying import copy_fields
from ...protos.scopes import subgraphs
from ...running.feeds import Feed
from ...running.runtime import all_on_runtime

_MAX_JOINED_BYTES = 120_000


@dataclass(frozen=True, eq=False)
class Trial:
    model: onnx.ModelProto
    feeds: Sequence[Feed]
    wanted: Sequence[Sequence[Array]]  # The outputs for each feed.

    @property
    def kind(self) -> Hashable:
        """Those of one kind can run side by side."""
        copy_fields(self.model, header := onnx.ModelProto(), but=("graph",))
        return header.SerializeToString(), len(self.feeds)

    @property
    def can_be_joined(self) -> bool:
        graph = self.model.graph
        is_fixed = all(dim.dim_value for value in graph.input for dim in value.type.tensor_type.shape.dim)
        size = self.model.ByteSize() + sum(array.nbytes for array in self.feeds[0].values())
        return is_fixed and size <= _MAX_JOINED_BYTES and not any(map(subgraphs, graph.node))


def trials(jobs: Sequence[tuple[onnx.ModelProto, Sequence[Feed]]]) -> list[Trial | None]:
    """None for a model that has no right answer."""
    return [
        Trial(*job, wanted) if wanted is not None and _is_sound(*job, wanted) else None
        for job, wanted in zip(jobs, all_on_runtime(jobs), strict=True)
    ]


def _is_sound(model: onnx.ModelProto, feeds: Sequence[Feed], wanted: Sequence[Sequence[Any]]) -> bool:
    """Whether the outputs are numbers, shaped as declared, and finite where all that went in is."""
    for declared, output in (pair for outputs in wanted for pair in zip(model.graph.output, outputs, strict=True)):
        if not isinstance(output, np.ndarray) or output.dtype.kind not in "fiub":
            return False
        sizes = zip(declared.type.tensor_type.shape.dim, output.shape, strict=False)
        if any(0 < dim.dim_value != size for dim, size in sizes):
            return False
        if not np.isfinite(output).all() and not _holds_infinity(model, feeds):
            return False
    return True


def _holds_infinity(model: onnx.ModelProto, feeds: Sequence[Feed]) -> bool:
    held = (attribute.t for node in model.graph.node for attribute in node.attribute if attribute.name == "value")
    stored = (onnx.numpy_helper.to_array(t) for t in (*model.graph.initializer, *held) if t.data_type)
    arrays = (*(array for feed in feeds for array in feed.values()), *stored)
    return any(array.dtype.kind == "f" and not np.isfinite(array).all() for array in arrays)


def side_by_side(some: Sequence[Trial]) -> Trial:
    """One model that holds them all. They have the same header and number of feeds."""
    copy_fields(some[0].model, model := onnx.ModelProto(), but=("graph",))
    feeds: list[Feed] = [{} for _ in some[0].feeds]
    for place, trial in enumerate(some):
        model.graph.MergeFrom(onnx.compose.add_prefix_graph(trial.model.graph, prefix := f"m{place}_"))
        for feed, own in zip(feeds, trial.feeds, strict=True):
            feed.update({prefix + name: array for name, array in own.items()})
    return Trial(model, feeds, [[x for trial in some for x in trial.wanted[run]] for run in range(len(feeds))])
