"""Limits on operators that read, write or find elements by their indices."""

from __future__ import annotations

from rewriter import Effect, Node, limit
from rewriter.authoring import value_range


@limit(Effect.REFUSED, "GatherElements", since="4.14")
def fewer_lines(node: Node) -> bool:
    """The indices of GatherElements need the shape of its data, except along its axis."""
    x, indices = node.inputs
    return any(x.shape[axis] != indices.shape[axis] for axis in range(x.rank) if axis != node["axis"] % x.rank)


@limit(Effect.WRONG, "GatherND", since="5")
def gather_nd_form(node: Node) -> bool:
    """GatherND has no batch axes, and no negative indices."""
    return node["batch_dims"] != 0 or value_range(node["indices"]).low < 0


@limit(Effect.REFUSED, "ScatterND", since="4.14", until="4.14")
def scattered_vector(node: Node) -> bool:
    """The indices and updates of ScatterND need two axes or more."""
    return any(value.rank < 2 for value in node.inputs)
