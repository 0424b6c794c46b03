"""MNN 3.6.1 on the CPU in float32. A probe learnt its profile, which was then tidied."""

from pathlib import Path

from rewriter import Effect, Node, find_target, limit
from rewriter.authoring import value_range

_LARGEST_EXPONENT = 87


@limit(Effect.WRONG, "Softplus")
def large_exponent(node: Node) -> bool:
    """It is computed as log(1 + exp(x)), and so goes no higher than 87, which only a Tanh after it hides."""
    is_read_plainly = node.output.is_output or any(reader.op != "Tanh" for reader in node.output.readers)
    return (is_read_plainly or not node.output.uses) and value_range(node.inputs[0]).high > _LARGEST_EXPONENT


TARGETS = (find_target(Path(__file__).with_name("profile.toml")).extended("mnn", limits=[large_exponent]),)
