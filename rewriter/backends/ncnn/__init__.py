"""ncnn 20261020 through pnnx, on the CPU in float32. Its profile is from a probe and from the converter's source."""

from pathlib import Path

from rewriter import Effect, Node, find_target, limit


@limit(Effect.REFUSED, "Resize")
def idle_rounding(node: Node) -> bool:
    """`nearest_mode` has to be `floor` if it is written, even where it has no effect."""
    return node.is_verbatim and node.writes("nearest_mode") and node["nearest_mode"] != "floor"


TARGETS = (find_target(Path(__file__).with_name("profile.toml")).extended("ncnn", limits=[idle_rounding]),)
