"""Fixes the size of a tensor inside a model, so that a core with fixed shapes can begin there."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ...engine.cuts import running_nodes
from ...ir.free_sizes import dimension_names
from ...ir.graph import Graph, Value
from ...ir.inference import type_of
from ...ir.inputs import checked_shape, checked_size
from ...ir.model import Model
from ...protos.scopes import Names, fed_inputs
from ...support.errors import UsageError, suggest

Pins = dict[str, list[int | None]]  # The shapes of tensors. None leaves an axis as it is.


@dataclass(frozen=True)
class CutSizes:
    """Those of the given shapes and dimensions that no input has."""

    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    dims: Mapping[str, int] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.shapes or self.dims)

    def resolved(self, model: Model, cuts: Iterable[onnx.ValueInfoProto] = ()) -> Pins:
        """A dimension goes by the name that it has at one of the `cuts`, or else where the model first declares it."""
        values = {value.name: value for node in model.graph for value in node.outputs}
        declared = {x.name: x for x in (*model.source.graph.value_info, *cuts) if x.name in values}
        names = {name: [dim.dim_param for dim in x.type.tensor_type.shape.dim] for name, x in declared.items()}
        pins: Pins = {}
        for dim, size in self.dims.items():
            known = [*dimension_names(model.source), *filter(None, (x for some in names.values() for x in some))]
            size = checked_size(dim, size, list(dict.fromkeys(known)), "tensor")
            holders = [x.name for x in cuts if dim in names.get(x.name, ())]
            for name in holders or _first_holders(model.graph, {name for name in names if dim in names[name]}):
                pairs = zip(names[name], pins.get(name) or [None] * len(names[name]), strict=True)
                pins[name] = [size if own == dim else old for own, old in pairs]
        for name, shape in self.shapes.items():
            if name not in values:
                raise UsageError(f"{name!r} is a constant once the inputs are fixed{suggest(name, values)}")
            pins[name] = list(checked_shape(helper.make_value_info(name, type_of(values[name])), shape))
        return pins


def _first_holders(graph: Graph, holders: set[str]) -> list[str]:
    first, behind = [], set[Value]()
    for node in graph:
        is_behind = not behind.isdisjoint(node.inputs)
        own = [] if is_behind else [value.name for value in node.outputs if value.name in holders]
        first += own
        behind.update(node.outputs if is_behind or own else ())
    return first


def part_sizes(
    proto: onnx.ModelProto, shapes: Mapping[str, Sequence[int]] | None, dims: Mapping[str, int] | None
) -> tuple[dict[str, Sequence[int]], dict[str, int], CutSizes]:
    """The shapes and the dimensions that are about inputs, and the others."""
    inner, named = {name for node in proto.graph.node for name in node.output if name}, dimension_names(proto)
    at_cuts = CutSizes(
        {name: shape for name, shape in (shapes or {}).items() if name in inner},
        {name: size for name, size in (dims or {}).items() if name not in named},
    )
    return (
        {name: shape for name, shape in (shapes or {}).items() if name not in inner},
        {name: size for name, size in (dims or {}).items() if name in named},
        at_cuts,
    )


def as_if_pinned(source: onnx.ModelProto, pins: Pins) -> onnx.ModelProto:
    """With a Reshape behind each of those tensors, which takes over its name. It is for planning, and is never run."""
    if not pins:
        return source
    proto, names = deepcopy(source), Names(source.graph)
    for place, node in reversed(list(enumerate(proto.graph.node))):
        for index, name in enumerate(node.output):
            if name in pins:
                node.output[index], shape = names.fresh("free"), names.fresh("shape")
                sizes = np.array([size or 0 for size in pins[name]], np.int64)
                proto.graph.initializer.append(numpy_helper.from_array(sizes, shape))
                proto.graph.node.insert(place + 1, helper.make_node("Reshape", [node.output[index], shape], [name]))
    return proto


def pins_for(core: onnx.ModelProto, pinned: Graph) -> Pins:
    """The sizes of the core's inputs that are fixed in the pinned graph, and not in the core."""
    known = {value.name: value.known_shape for node in pinned for value in node.outputs}
    pins: Pins = {}
    for name, tensor in fed_inputs(core).items():
        sizes = [size if isinstance(size, int) else None for size in known.get(name) or ()]
        if any(size and not dim.dim_value for size, dim in zip(sizes, tensor.shape.dim, strict=False)):
            pins[name] = sizes
    return pins


def last_bottleneck(graph: Graph) -> Value | None:
    """The earliest inner tensor from which alone the outputs follow."""
    nodes = running_nodes(graph)
    varying = {*graph.inputs, *(value for node in nodes for value in node.outputs)} - set(graph.initializers)
    needed, found = varying.intersection(graph.outputs), None
    for node in reversed(nodes):
        needed = needed.difference(node.outputs) | varying.intersection(node.inputs)
        if len(needed) == 1 and (only := next(iter(needed))).producer:
            found = only
    return found
