"""Changes what stands before a node in a small model."""

from __future__ import annotations

from copy import deepcopy
from dataclasses import replace
from random import Random

import numpy as np
import onnx

from ...drawing.sources import source_of
from ...protos.scopes import names_read
from .sketch import Sketch


def with_other_source(sketch: Sketch, name: str, random: Random) -> Sketch | None:
    """That tensor comes from another operator."""
    value = sketch.values[name]
    if value.known_dtype != np.float32 or not value.is_static or any(sketch.free.values()):
        return None
    if not (case := source_of(random, list(value.sizes), sketch.opset)):
        return None
    prefix, runs = f"s{random.randrange(1000)}_", len(sketch.feeds)
    feeds = [{prefix + fed: array for fed, array in feed.items()} for feed in case.feeds * runs][:runs]
    source = Sketch.of(onnx.compose.add_prefix(case.model, prefix), feeds)
    (last := deepcopy(source.nodes[-1])).output[0] = name
    later = [node for node in sketch.nodes if name not in node.output]
    return _without_dead_nodes(
        replace(
            sketch,
            nodes=(*source.nodes[:-1], last, *later),
            inputs={fed: arrays for fed, arrays in {**source.inputs, **sketch.inputs}.items() if fed != name},
            constants={**source.constants, **sketch.constants},
        )
    )


def bypassed(sketch: Sketch, name: str) -> Sketch:
    """Without the node that makes that tensor. Its readers get that node's first input."""
    nodes = deepcopy(sketch.nodes)
    before = next(node.input[0] for node in nodes if name in node.output)
    for node in nodes:
        node.input[:] = [before if read == name else read for read in node.input]
    return _without_dead_nodes(replace(sketch, nodes=nodes))


def _without_dead_nodes(sketch: Sketch) -> Sketch:
    needed, kept = set(sketch.outputs), list[onnx.NodeProto]()
    for node in reversed(sketch.nodes):
        if needed.intersection(node.output):
            needed.update(names_read(node))
            kept.append(node)
    return replace(
        sketch,
        nodes=tuple(reversed(kept)),
        inputs={name: arrays for name, arrays in sketch.inputs.items() if name in needed},
        constants={name: data for name, data in sketch.constants.items() if name in needed},
    )
