"""MNN 3.6.1 on the CPU in float32. A probe learnt its profile, which was then tidied."""

from collections.abc import Sequence
from pathlib import Path

import onnx

from rewriter import Effect, Node, Value, find_target, limit
from rewriter.authoring import Dataflow, declared_sizes, fed_inputs, value_range

_LARGEST_EXPONENT = 87


@limit(Effect.WRONG, "Softplus")
def large_exponent(node: Node) -> bool:
    """It is computed as log(1 + exp(x)), and so goes no higher than 87, which only a Tanh after it hides."""
    is_read_plainly = node.output.is_output or any(reader.op != "Tanh" for reader in node.output.readers)
    return (is_read_plainly or not node.output.uses) and value_range(node.inputs[0]).high > _LARGEST_EXPONENT


def _is_free_size(value: Value, inputs: Sequence[bool | None]) -> bool | None:
    """None for a constant."""
    if (node := value.producer) and node.op in ("Shape", "Size"):
        return None if node.inputs[0].is_static else True
    known = [found for found in inputs if found is not None]
    return None if value.is_constant or value.is_absent or (inputs and not known) else bool(known) and all(known)


_follows_from_free_sizes = Dataflow(
    _is_free_size,
    frozenset(
        """Abs Add Cast Ceil Concat Div Exp Floor Gather Identity Log Max Min Mul Neg Pow Reciprocal ReduceProd
        ReduceSum Reshape Slice Sqrt Squeeze Sub Unsqueeze""".split()
    ),
)


def _has_only_a_free_batch(model: onnx.ModelProto) -> bool:
    shapes = (declared_sizes(tensor) or [] for tensor in fed_inputs(model).values())
    return any(sizes[:1] == [None] and None not in sizes[1:] for sizes in shapes)


@limit(Effect.WRONG, "Div", when=_has_only_a_free_batch)
def divisor_of_a_free_batch(node: Node) -> bool:
    """A divisor that follows from a shape is worked out once, for a batch of 1."""
    return node.output.dtype.kind == "f" and bool(_follows_from_free_sizes(node.inputs[1]))


_LIMITS = [large_exponent, divisor_of_a_free_batch]
TARGETS = (find_target(Path(__file__).with_name("profile.toml")).extended("mnn", limits=_LIMITS),)
