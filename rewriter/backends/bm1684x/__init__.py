"""Sophgo's BM1684X, through TPU-MLIR 1.30.2 in float16. Its profile is from a probe and from the importer's source."""

from pathlib import Path

from rewriter import Effect, Node, Scope, Value, find_target, limit
from rewriter.authoring import Dataflow


@limit(Effect.WRONG, "MatMul")
def one_head(node: Node) -> bool:
    """A Transpose before a product of one attention head is merged into it wrongly, unless both factors have one."""
    if node.output.rank != 4 or node.output.shape[1] != 1:
        return False
    sources = {x.producer.op if x.producer else "" for x in node.inputs}
    return sources != {"Transpose"} and not sources.isdisjoint(("Identity", "Reshape", "Transpose"))


_is_known = Dataflow(
    lambda value, inputs: all(inputs) if inputs else value.is_constant,
    frozenset(("Concat", "Identity", "Max", "Mul", "Reshape", "Transpose")),
)


@limit(Effect.REFUSED, scope=Scope.OUTPUT)
def constant_output(value: Value) -> bool:
    """An output that does not depend on an input is dropped."""
    return _is_known(value)


TARGETS = (
    find_target(Path(__file__).with_name("profile.toml")).extended("bm1684x", limits=[one_head, constant_output]),
)
