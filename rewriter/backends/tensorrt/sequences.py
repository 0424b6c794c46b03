"""Limits on recurrences and control flow."""

from __future__ import annotations

from rewriter import Effect, Node
from rewriter.authoring import is_static, read_subgraph

from ._reading import documented

_RECURRENT = "GRU LSTM RNN"


@documented(Effect.REFUSED, _RECURRENT)
def unlike_directions(node: Node) -> bool:
    """Both directions must have the same activations."""
    lists = [list(node[name] or ()) for name in ("activations", "activation_alpha", "activation_beta")]
    return node["direction"] == "bidirectional" and any(x[: len(x) // 2] != x[len(x) // 2 :] for x in lists)


def _may_end_early(loop: Node) -> bool:
    """Unless the loop has no condition, or one that is true and that its body only hands on."""
    if loop["cond"] is None:
        return False
    body = read_subgraph(loop, "body")
    verdict = body.outputs[0]
    while verdict.producer and verdict.producer.op == "Identity":
        verdict = verdict.producer.inputs[0]
    is_kept = verdict is body.inputs[1] or (verdict.is_constant and verdict.data.all())
    return not (is_kept and loop["cond"].is_constant and loop["cond"].data.all())


@documented(Effect.WRONG, "Loop", since="7", until="7.0")
def loop_state(node: Node) -> bool:
    """A Loop's body gets the trip count for the number of its turn, and its condition is never updated."""
    return read_subgraph(node, "body").inputs[0].is_used or _may_end_early(node)


@documented(Effect.WRONG, "Loop")
def padded_scan_output(node: Node) -> bool:
    """What a Loop collects is as long as its trip count, or 1,024, even if it ends sooner."""
    return len(node.outputs) > len(node.operands) - 2 and (node["M"] is None or _may_end_early(node))


@documented(Effect.REFUSED, "If")
def unlike_branches(node: Node) -> bool:
    """The results of an If's branches must agree in shape."""
    branches = [read_subgraph(node, name).outputs for name in ("then_branch", "else_branch")]
    shapes = [(a.known_shape, b.known_shape) for a, b in zip(*branches, strict=True)]
    return any(
        len(a) != len(b) or any(is_static(pair) and pair[0] != pair[1] for pair in zip(a, b, strict=True))
        for a, b in shapes
        if a is not None and b is not None
    )


@documented(Effect.REFUSED, "If", until="8.2")
def shared_branch_names(node: Node) -> bool:
    """The results of an If's branches must differ in name."""
    return any(a.name == b.name for a, b in zip(node["then_branch"].output, node["else_branch"].output, strict=True))
