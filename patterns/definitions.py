"""Operators that ONNX itself defines by others."""

from rewriter import Node, Value, rule
from rewriter.inlining import inline_definition


@rule("_(*_, **_)", stage="fallback")
def expand_definition(node: Node) -> list[Value]:
    """An operator that ONNX defines as a function equals that function's body."""
    return inline_definition(node)
