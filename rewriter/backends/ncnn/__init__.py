"""ncnn 20261020 through pnnx, on the CPU in float32. Its profile is from a probe and from the converter's source."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import onnx

from rewriter import Effect, Node, Target, find_target, limit
from rewriter.authoring import read_graph, some_of


@limit(Effect.REFUSED, "Resize")
def idle_rounding(node: Node) -> bool:
    """`nearest_mode` has to be `floor` if it is written, even where it has no effect."""
    return node.is_verbatim and node.writes("nearest_mode") and node["nearest_mode"] != "floor"


def _feeding_advice(model: onnx.ModelProto) -> Iterator[str]:
    looked_up = [node["indices"] for node in read_graph(model) if node.op == "Gather"]
    if names := [indices.name for indices in looked_up if not indices.is_constant]:
        yield f"The indices in {some_of(names)} must not be negative: ncnn does not count them from the end."


def _target() -> Target:
    learnt = find_target(Path(__file__).with_name("profile.toml")).extended("ncnn", limits=[idle_rounding])
    return replace(learnt, advice=lambda model: [*learnt.advice(model), *_feeding_advice(model)])


TARGETS = (_target(),)
