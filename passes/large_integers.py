"""Checks that no integer is rounded where it is computed in floats."""

import math

import numpy as np

from rewriter import Effect, GraphEditor, Node, Value, graph_pass, limit
from rewriter.authoring import limits_of, some_of, value_range, value_ranges_assuming

SMALLEST_USEFUL_BOUND = 1 << 11  # A model that is exact only for smaller integer inputs is refused.

_HEADROOM = 16  # Where floats count only a little way, inputs that are so many times smaller have to do.

_ADVICE = "Keep the numbers smaller, or compute this part outside the model."


@limit(Effect.WRONG)
def large_integers(_: Node) -> bool:
    """It may give integers that floats would round: past 16,777,216 in float32, and past 2,048 in float16."""
    return True


@graph_pass(exactness="exact")
def bound_integers(graph: GraphEditor) -> None:
    """On a backend that holds integers as floats, finds the inputs for which no integer is rounded."""
    largest = graph.target.exact_integers if graph.target else None
    nodes = [node for node in graph if any(_is_integer(value.known_dtype) for value in node.outputs)]
    if largest is None or not nodes:
        return
    bound = largest
    while (overflowing := _overflowing(nodes, bound, largest)) and bound > SMALLEST_USEFUL_BOUND:
        bound //= 2
    for node in overflowing:
        graph.block(node, large_integers, _ADVICE)
    if bound < largest:
        graph.notice(
            f"Integer arithmetic is exact while integer inputs, and floats cast to integers, "
            f"lie within {bound:,} of zero."
        )


def _is_integer(dtype: object) -> bool:
    return getattr(dtype, "kind", "") in ("i", "u")


def _overflowing(nodes: list[Node], bound: int, largest: int) -> list[Node]:
    """The first nodes to pass `largest`. Those that nothing is known of get their blame from the target."""
    value_range = value_ranges_assuming(bound)
    return [
        node
        for node in nodes
        if node.op not in ("Shape", "Size")
        and all(value.is_static or value.is_absent for value in (*node.inputs, *node.outputs))
        if any(_is_integer(value.known_dtype) and value_range(value).magnitude > largest for value in node.outputs)
        if not any(
            v.producer and _is_integer(v.known_dtype) and value_range(v).magnitude > largest for v in node.inputs
        )
    ]


@graph_pass(exactness="exact")
def flag_rounded_integers(graph: GraphEditor) -> None:
    """On a backend that has integers, tells where a rule has computed with them in floats all the same."""
    if not graph.target or graph.target.exact_integers:
        return
    largest = (precision := graph.target.precision).exact_integers
    casts = (node for node in graph if node.op == "Cast" and node.lineage)
    crossings = {node: value for node in casts if (value := _integer_side(node, largest))}
    at_risk = {node.origin: value for node, value in crossings.items() if value_range(value).magnitude > largest}
    for_small_inputs = value_ranges_assuming(min(SMALLEST_USEFUL_BOUND, math.ceil(largest / _HEADROOM)))
    # A free size has no bound but its type's, so what is computed from one proves nothing.
    for node, value in crossings.items() if all(x.is_static for x in graph.inputs) else ():
        if largest < for_small_inputs(value).magnitude < math.inf:
            graph.block(node, large_integers, _ADVICE)
    if at_risk:
        graph.notice(
            f"Some integers are computed in {precision}, which holds them up to {largest:,}: "
            f"see {some_of(list(at_risk))}."
        )


def _integer_side(cast: Node, largest: int) -> Value | None:
    """Of a Cast between float32 and an integer type that holds more."""
    for floats, integers in ((cast.inputs[0], cast.output), (cast.output, cast.inputs[0])):
        if (
            floats.known_dtype == np.float32
            and _is_integer(integers.known_dtype)
            and limits_of(integers.dtype)[1] > largest
        ):
            return integers
    return None
