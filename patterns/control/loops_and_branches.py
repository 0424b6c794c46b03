"""If, Loop and Scan, and the sequences that exporters thread through them."""

from collections.abc import Sequence

import numpy as np

from rewriter import Node, Value, op, require, rule
from rewriter.authoring import inline_known_branch, inline_subgraph, steps_within_limit

from ..shared.axes import concat, element, narrow, reshape
from ..shared.unrolling import MAX_STEPS, require_few_steps


def _stacked(steps: Sequence[Value], axis: int) -> Value:
    axis %= steps[0].rank + 1
    return concat([reshape(x, [*x.shape[:axis], 1, *x.shape[axis:]]) for x in steps], axis)


@rule("If(condition, **_)", exactness="exact")
def take_known_branch(node: Node, condition: Value) -> list[Value]:
    """An If on a constant is one of its branches."""
    require(condition.is_constant, _deciding_inputs(condition))
    return inline_known_branch(node)


def _deciding_inputs(condition: Value) -> str:
    """Points at the input to pin, if the condition rests on single numbers that are fed."""
    pending, seen, options = [condition], {condition}, []
    while pending and len(seen) < 100:
        node = (value := pending.pop()).producer
        if node is None and not value.is_constant and value.is_static and value.size == 1:
            tests = [reader for reader in value.outputs if reader.op == "Equal"]  # They may have been lowered since.
            compared = [v for test in tests for v in test.inputs if v.is_constant and v.size == 1]
            options.append(f"--input-value {value.name}={compared[0].data.item() if compared else 'VALUE'}")
        pending += (fresh := [v for v in node.inputs if v not in seen] if node else [])
        seen.update(fresh)
    return "its condition is only known at run time" + (f"; pin it with {' '.join(options)}" if options else "")


@rule("Scan(*operands, num_scan_inputs=count, **_)", exactness="exact")
def unroll_scan(node: Node, count: int, *operands: Value) -> list[Value]:
    """Scan is its body applied to each step in turn. Up to 1,024 steps."""
    require(node.body_opset >= 9, "before opset 9, Scan has a batch axis")
    state, scanned = list(operands[:-count]), operands[-count:]
    axes, backwards = (node[name] or [0] * count for name in ("scan_input_axes", "scan_input_directions"))
    steps, emitted = int(scanned[0].shape[axes[0]]), []
    require_few_steps(steps)
    for time in steps_within_limit(steps):
        sources = zip(scanned, axes, backwards, strict=True)
        elements = [element(x, axis, steps - 1 - time if back else time) for x, axis, back in sources]
        results = inline_subgraph(node, "body", [*state, *elements])
        state = results[: len(state)]
        emitted.append(results[len(state) :])
    axes, backwards = (node[name] or [0] * len(emitted[0]) for name in ("scan_output_axes", "scan_output_directions"))
    columns = zip(zip(*emitted, strict=True), axes, backwards, strict=True)
    return [*state, *(_stacked(column[:: -1 if back else 1], axis) for column, axis, back in columns)]


@rule("Loop(trips, condition, *initial, **_)", exactness="exact")
def unroll_loop(node: Node, trips: Value | None, condition: Value | None, *initial: Value) -> list[Value]:
    """A Loop whose trip count is known is its body applied so many times. Up to 1,024 trips."""
    require(trips is None or trips.is_constant, "its trip count is only known at run time")
    going = condition or Value.of(np.array(True))
    state, emitted = list(initial), list[list[Value]]()
    count = trips.data.item() if trips else MAX_STEPS + 1
    # A huge count is how exporters write a loop that ends by its condition.
    for _ in steps_within_limit(count) if count <= MAX_STEPS else range(MAX_STEPS + 1):
        require(going.is_constant, "whether it goes on is only known at run time")
        if not going.data.item():
            break
        require(len(emitted) < MAX_STEPS, f"it makes more than the limit of {MAX_STEPS:,} trips")
        going, *results = inline_subgraph(node, "body", [Value.of(np.array(len(emitted), np.int64)), going, *state])
        state = results[: len(state)]
        emitted.append(results[len(state) :])
    return [*state, *(_stacked(column, 0) for column in zip(*emitted, strict=True))]


@rule("SequenceAt(SequenceConstruct(*items), position)", exactness="exact", stage="simplify")
def item_of_constructed_sequence(position: int, *items: Value) -> Value:
    """An item of a sequence that was just put together is the tensor that was put there."""
    require(-len(items) <= position < len(items))
    return items[position]


@rule("ConcatFromSequence(SequenceConstruct(*items), axis=axis, new_axis=stacks)", exactness="exact", stage="simplify")
def concat_constructed_sequence(axis: int, stacks: int, *items: Value) -> Value:
    """Joining a sequence that was just put together is joining its tensors."""
    return _stacked(items, axis) if stacks else concat(items, axis)


@rule("SplitToSequence(x, lengths, axis=axis, keepdims=keeps_axis)", exactness="exact", stage="simplify")
def split_to_constructed_sequence(x: Value, lengths: list[int] | int | None, axis: int, keeps_axis: int) -> Value:
    """With a fixed length, SplitToSequence puts together a sequence of Slices."""
    length = int(x.shape[axis])
    if isinstance(lengths, list):
        ends = np.cumsum(lengths).tolist()
    else:
        ends = [*range(lengths or 1, length, lengths or 1), length]
    require(len(ends) <= MAX_STEPS)
    if lengths is None and not keeps_axis:
        return op.SequenceConstruct(*(element(x, axis, index) for index in range(length)))
    return op.SequenceConstruct(*(narrow(x, axis, start, end) for start, end in zip([0, *ends], ends, strict=False)))


@rule("(OptionalGetElement | OptionalHasElement)(x)", exactness="exact", stage="simplify")
def plain_tensor_is_present(node: Node, x: Value) -> Value | None:
    """A tensor that is not optional is always there."""
    if x.known_dtype is None:
        return None
    return x if node.op == "OptionalGetElement" else Value.of(np.array(True))
