"""Limits on recurrent layers."""

from __future__ import annotations

from rewriter import Effect, Node, limit

_RARE = ("activations", "clip", "input_forget", "layout", "sequence_lens", "P")


@limit(Effect.WRONG, "GRU LSTM", since="4.10")
def recurrence_form(node: Node) -> bool:
    """A recurrent layer has constant weights, and no clip, peepholes, lengths or activations of its own."""
    has_live_weights = not all(node[name].is_constant for name in "WRB" if node[name])
    return has_live_weights or not node.writes("hidden_size") or any(node[name] for name in _RARE)


@limit(Effect.WRONG, "LSTM", since="4.10", until="4.14")
def reversed_recurrence(node: Node) -> bool:
    """An LSTM cannot run backwards alone, nor give its last state if it runs both ways."""
    return node["direction"] == "reverse" or (node["direction"] != "forward" and (node.needs(1) or node.needs(2)))


@limit(Effect.REFUSED, "GRU", since="5")
def gru_without_state(node: Node) -> bool:
    """A GRU that is given no first state runs a batch of several only once."""
    return not node["initial_h"] and node.inputs[0].shape[0 if node["layout"] else 1] != 1


@limit(Effect.REFUSED, "GRU", since="4.14", until="4.14")
def gru_form(node: Node) -> bool:
    """A GRU runs forwards from a given state, has a bias, resets after its product, and gives no last state."""
    is_plain = node["B"] and node["initial_h"] and node["linear_before_reset"] and node["direction"] == "forward"
    return not is_plain or node.needs(1)
