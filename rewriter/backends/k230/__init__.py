"""Kendryte's K230, through nncase 2.11 in uint8. Its profile is from the importer's source and from random models."""

from pathlib import Path

from rewriter import Effect, Node, find_target, limit


@limit(Effect.CPU, "Concat")
def inner_concat(node: Node) -> bool:
    """Parts are joined by the CPU, unless they make up an output of the model."""
    return not node.output.is_output or node.output.uses > 0


TARGETS = (find_target(Path(__file__).with_name("profile.toml")).extended("k230", limits=[inner_concat]),)
