"""Operators that ONNX itself defines by others."""

from rewriter import Node, Value, require, rule
from rewriter.language.inlining import inline_definition


@rule("_(*_, **_)", stage="fallback")
def expand_definition(node: Node) -> list[Value]:
    """An operator that ONNX defines as a function equals that function's body."""
    if node.op == "Shrink" and node.output.dtype.kind in "iu":
        is_whole = float(node["bias"]).is_integer() and float(node["lambd"]).is_integer()
        require(is_whole, "its definition drops the fractions of bias and lambd, which ONNX Runtime keeps")
    require(node.op != "Celu" or node["alpha"] > 0, "its definition holds only for an alpha above 0")
    return inline_definition(node)


@rule("Attention(*_, **_)", stage="prepare")
def expand_attention(node: Node) -> list[Value]:
    """Attention equals its definition, which is expanded early so that its masking is seen as a whole."""
    return inline_definition(node)
