"""Limits that come from the graph optimiser, which is on by default and merges some neighbours wrongly."""

from __future__ import annotations

from itertools import zip_longest

import numpy as np

from rewriter import Effect, Node, Scope, Value, limit

_VANISH = ("Add", "Cast", "Div", "Dropout", "Expand", "Identity", "Mul", "Slice", "Sub", "Transpose")


def _source(value: Value) -> Node | None:
    """The node that a reader ends up next to, once those that may do nothing have been removed."""
    while (node := value.producer) and node.op in _VANISH and (kept := _passed_on(node)):
        value = kept
    return node


def _passed_on(node: Node) -> Value | None:
    if node.op == "Transpose":  # Two may cancel.
        return node.inputs[0]
    if node.op in ("Add", "Sub", "Mul", "Div"):
        neutral = int(node.op in ("Mul", "Div"))
        idle = [x for x in node.inputs if x.is_constant and x.size <= 1 and (x.data == neutral).all()]
        return node.inputs[idle[0] is node.inputs[0]] if idle else None
    x = node.inputs[0]
    return x if (x.known_dtype, x.known_shape) == (node.output.known_dtype, node.output.known_shape) else None


@limit(Effect.WRONG, "MaxPool", scope=Scope.EDGE, since="1.17")
def pad_before_max_pool(value: Value, reader: Node) -> bool:
    """A Pad by zeros is merged into the MaxPool after it, whose own padding is -inf."""
    pad = _source(value)
    if pad is None or pad.op != "Pad" or pad["mode"] != "constant":
        return False
    filler = pad["constant_value"]
    return not (filler and filler.is_constant and filler.data.any())


@limit(Effect.WRONG, "Cast", scope=Scope.EDGE)
def cast_before_cast(value: Value, reader: Node) -> bool:
    """Of two Casts to integers or booleans, the first is dropped even if it changes values."""
    first = _source(value)
    if first is None or first.op != "Cast":
        return False
    given, between, wanted = first.inputs[0].dtype, value.dtype, reader.output.dtype
    is_harmless = np.can_cast(given, between) or (between == np.int64 and wanted.kind != "b")
    return between.kind in "iub" and wanted.kind in "iub" and not is_harmless


@limit(Effect.WRONG, "Add Div Mul Pow Sub")
def scalar_with_axes(node: Node) -> bool:
    """A single number is merged into its neighbours as a scalar, and the axes that it would have added are lost."""
    numbers = [value for value in node.inputs if value.is_constant and value.size == 1 and value.rank]
    return len(numbers) == 1 and any(value.rank < numbers[0].rank for value in node.inputs)


def _behind(value: Value, op: str) -> Node | None:
    """The node of that operator which gives the value, or gives it through a Cast."""
    node = _source(value)
    node = _source(node.inputs[0]) if node and node.op == "Cast" else node
    return node if node and node.op == op else None


def _is_row_mean(mean: Node) -> bool:
    axes = mean["axes"]
    return bool(mean["keepdims"] and axes and axes.data.tolist() in ([-1], [mean.output.rank - 1]))


def _has_row_parameters(value: Value, steps: tuple[str, ...] = ("Mul", "Add")) -> bool:
    """Whether each scale, and each bias after that, has the length of a row, or else is not merged."""
    for reader in value.readers if steps and value.uses == 1 else ():
        if reader.op in _VANISH and (reader.op == "Cast" or _passed_on(reader)):
            return _has_row_parameters(reader.output, steps)
        if reader.op == steps[0]:
            other = reader.inputs[reader.inputs[0] is value]
            return other.shape == value.shape[-1:] and _has_row_parameters(reader.output, steps[1:])
    return True


@limit(Effect.WRONG, "Div", scope=Scope.EDGE)
def taken_for_layer_norm(value: Value, reader: Node) -> bool:
    """Whatever resembles a layer normalization is computed as the usual one, with epsilon as the second operand."""
    root = _behind(value, "Sqrt")
    total = root and _behind(root.inputs[0], "Add")
    mean = total and next(filter(None, (_behind(operand, "ReduceMean") for operand in total.inputs)), None)
    square = mean and _behind(mean.inputs[0], "Pow")
    if not (total and mean and square):
        return False
    exponent, epsilon = square.inputs[1], total.inputs[1]
    if not (exponent.is_constant and (exponent.data == 2).all() and epsilon.is_constant and epsilon.size == 1):
        return True
    centred = _behind(square.inputs[0], "Sub")
    for centre in filter(None, [_behind(operand, "ReduceMean") for operand in centred.inputs] if centred else ()):
        if not (centred and centred.inputs == [centre.inputs[0], centre.output] and _is_row_mean(centre)):
            return True
    is_same = square.inputs[0] is reader.inputs[0] and reader.inputs[1] is value
    return not (is_same and _is_row_mean(mean) and _has_row_parameters(reader.output))


@limit(Effect.WRONG, "Slice")
def steps_without_axes(node: Node) -> bool:
    """With `axes` left out, the steps are overlooked, and a Slice over whole axes is removed."""
    return node.is_verbatim and node["steps"] is not None and node["axes"] is None


@limit(Effect.WRONG, "MatMul")
def vector_product(node: Node) -> bool:
    """A Transpose, which may be moved there from further up, is merged wrongly into a product with a vector."""
    return sum(value.known_shape is not None and value.rank == 1 for value in node.inputs) == 1


@limit(Effect.WRONG, "BatchNormalization", since="1.17")
def taken_for_a_dense_layer(node: Node) -> bool:
    """It is merged into the columns of a MatMul's weights, wherever Reshapes and Transposes have put those."""
    source = first = _source(node.inputs[0])
    while source and source.op == "Reshape":
        source = _source(source.inputs[0])
    if source is None or source.op != "MatMul" or not source.inputs[1].is_constant:
        return False
    return source is not first or node.inputs[0].producer is not source or source.output.rank != 2


@limit(Effect.WRONG, "QuantizeLinear", scope=Scope.EDGE, since="1.17")
def quantized_twice(value: Value, reader: Node) -> bool:
    """Two quantizations in a row are merged into one, with other steps than either has."""
    first = _source(value)
    if first is None or first.op != "DequantizeLinear" or first.inputs[0].is_constant or value is not reader.inputs[0]:
        return False
    pairs = zip_longest(first.inputs[1:], reader.inputs[1:])
    return not all(a and b and a.is_constant and b.is_constant and np.array_equal(a.data, b.data) for a, b in pairs)
