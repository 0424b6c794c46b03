"""How the work of a model is spread, by the sizes that its tensors have in a real run."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress

import onnx
from onnx import helper

from ..engine.cuts import Load, running_nodes
from ..ir.graph import Array
from ..ir.model import FixedInputs, Model
from ..protos.runtime import RuntimeRefusal
from ..running.feeds import Feed, feed_for, first_sample
from ..running.generation import FeedMaker, Kind
from ..running.runtime import on_runtime, without_declarations
from ..support.errors import UsageError
from ..support.progress import announce

Shapes = Mapping[str, tuple[int, ...]]


def measured_shapes(model: Model, feed: Feed | None, given: Mapping[str, Array] | None = None) -> Shapes:
    """Of the tensors whose sizes are free. It is empty if the model does not run. Without a feed, one is made up."""
    values = [*model.inputs, *(value for node in running_nodes(model.graph) for value in node.outputs)]
    if not (names := [x.name for x in values if x.name and x.known_dtype is not None and not x.is_static]):
        return {}
    announce("measuring")
    proto = without_declarations(model.source)
    proto.graph.ClearField("output")
    for name in names:
        proto.graph.node.append(helper.make_node("Shape", [name], [model.names.fresh("shape")]))
        proto.graph.output.add(name=proto.graph.node[-1].output[0])
    sizes = {x.name: [n if isinstance(n, int) else None for n in x.known_shape or ()] for x in model.inputs}
    fixed = FixedInputs(sizes, given or {})
    with suppress(RuntimeRefusal, UsageError), on_runtime(proto) as compute:
        if feed is None:
            maker = FeedMaker(model.source, fixed)
            feeds = (maker.make(shapes, Kind.POSITIVE) for shapes in sorted(maker.shapes(), key=_batches))
        else:
            feeds = (each for each in [first_sample(feed, fixed) or feed])
        for each in feeds:
            with suppress(RuntimeRefusal):
                shapes = compute(feed_for(proto, each))
                return {name: tuple(shape.tolist()) for name, shape in zip(names, shapes, strict=True)}
    return {}


def _batches(shapes: Shapes) -> list[int]:
    return [size for shape in shapes.values() for size in shape[:1]]


def load_at(proto: onnx.ModelProto, shapes: Shapes) -> Load:
    graph = Model(proto, FixedInputs(weights=True)).graph
    for value in (*graph.inputs, *(value for node in graph for value in node.outputs)):
        value.known_shape = shapes.get(value.name, value.known_shape)
    return Load.of(graph)
