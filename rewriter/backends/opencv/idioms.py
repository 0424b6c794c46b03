"""Limits on runs of nodes that the importer takes for an idiom, and replaces by one layer.

It goes by the operators alone, and hardly checks their constants, their axes or that the same tensor recurs.
So each limit has a loose pattern for what it may take, and lets that pass only if it is the idiom itself.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from rewriter import Effect, Node, Scope, Value, limit
from rewriter.authoring import Call, is_raw, match, parse_pattern

from .arithmetic import constant_operand


@cache
def _pattern(text: str) -> Call:
    """In these patterns, `...` stands for any further inputs and attributes, and `c_name` for a constant."""
    return parse_pattern(text.replace("...", "*_, **_"))[0]


def _found(root: Node, *patterns: str) -> Mapping[str, Any] | None:
    return next((bound for text in patterns for bound in match(_pattern(text), root)), None)


def _resembles(value: Value, root: Node, *patterns: str) -> bool:
    """Whether the root ends one of the patterns, and the value is the operand through which most of it is reached."""
    for text in patterns:
        longest = max((part for _, part in _pattern(text).computed_inputs), key=lambda part: part.size)
        if value.producer and value.producer.op in longest.operators and _found(root, text) is not None:
            return True
    return False


def _steps(root: Node, start: Value) -> set[Node]:
    """The nodes from the start to the root."""
    steps, pending = {root}, [root]
    while pending:
        for value in pending.pop().inputs:
            if value.producer and value.producer not in steps and not value.is_constant and value is not start:
                steps.add(value.producer)
                pending.append(value.producer)
    return steps


def _is_exactly(root: Node, pattern: str, constants_at: int) -> bool:
    """Whether it is the idiom on `x`, has its operands where the importer looks, and keeps its steps to itself."""
    found = _found(root, pattern)
    if found is None or not all(value.is_constant for name, value in found.items() if name.startswith("c_")):
        return False
    steps = _steps(root, found["x"])
    is_private = all(not node.output.is_output and set(node.output.readers) <= steps for node in steps - {root})
    x_is_first = all(node.inputs[0] is found["x"] for node in steps if node.op == "Mul" and found["x"] in node.inputs)
    return (
        is_private and x_is_first and all(constant_operand(node) in (None, node.inputs[constants_at]) for node in steps)
    )


@limit(Effect.WRONG, "Mul", scope=Scope.EDGE, since="4.8")
def taken_for_gelu(value: Value, reader: Node) -> bool:
    """Whatever has the operators of a Gelu is taken for one, whatever they read and whoever else reads them."""
    if not _resembles(value, reader, "_ * (Erf(_ / _) + _) * _"):
        return False
    return not _is_exactly(reader, "x * (Erf(x / approx(1.41421)) + 1) * 0.5", constants_at=-1)


@limit(Effect.WRONG, "Mul", scope=Scope.EDGE, since="4.8")
def taken_for_tanh_gelu(value: Value, reader: Node) -> bool:
    """Whatever has the operators of Gelu's approximation is taken for it, even with smaller constants."""
    if not _resembles(value, reader, "_ * (_ * (_ + Tanh(_ * (_ + _ * (_ * (_ * _))))))"):
        return False
    exact = "0.5 * (x * (1 + Tanh(approx(0.79788) * (x + approx(0.044715) * (x * (x * x))))))"
    return not _is_exactly(reader, exact, constants_at=0)


@limit(Effect.WRONG, "Add", scope=Scope.EDGE, since="4.8")
def taken_for_layer_norm(value: Value, reader: Node) -> bool:
    """Whatever has the operators of a LayerNormalization is taken for one, whatever its axes, power and weights."""
    loose, difference = "{} / Sqrt(ReduceMean({} ** _, ...) + _) * _ + _", "(_ - ReduceMean(_, ...))"
    if not _resembles(value, reader, loose.format(difference, "_"), loose.format("_", difference)):
        return False
    centred = "(x - ReduceMean(x, c_axes))"
    exact = f"{centred} / Sqrt(ReduceMean({centred} ** 2, c_axes) + c_epsilon) * c_gain + c_bias"
    if not _is_exactly(reader, exact, constants_at=-1) or not (found := _found(reader, exact)):
        return True
    x, weights = found["x"], (found["c_gain"], found["c_bias"])
    is_plain = found["c_axes"].data.tolist() in ([-1], [x.rank - 1]) and x.rank > 1 and found["c_epsilon"].rank == 0
    return is_raw(x) or not (is_plain and all(weight.shape == x.shape[-1:] and weight.uses == 1 for weight in weights))


@limit(Effect.WRONG, "Div", scope=Scope.EDGE, since="4.10")
def any_sum_taken_for_softmax(value: Value, reader: Node) -> bool:
    """An Exp over a sum is taken for a Softmax, whatever is summed."""
    return _resembles(value, reader, "Exp(_) / ReduceSum(_, ...)")


@limit(Effect.WRONG, "Log", scope=Scope.EDGE, since="4.7")
def taken_for_softplus(value: Value, reader: Node) -> bool:
    """The logarithm of an Exp plus anything is taken for a Softplus."""
    return _resembles(value, reader, "Log(Exp(_) + _)")


@limit(Effect.WRONG, "Mul", scope=Scope.EDGE, since="4.5.5")
def taken_for_hard_swish(value: Value, reader: Node) -> bool:
    """A Mul by a HardSigmoid with a slope of 1/6 is taken for a HardSwish, whatever the other factor is."""
    gate = value.producer
    if gate is None or gate.op != "HardSigmoid" or np.float32(gate["alpha"]) != np.float32(1 / 6):
        return False
    return gate.inputs[0] not in reader.inputs or value.uses > 1 or value.is_output


@limit(Effect.WRONG, "Mul", scope=Scope.EDGE, since="4.14")
def taken_for_mish(value: Value, reader: Node) -> bool:
    """A Mul by the Tanh of a Softplus is taken for a Mish, whatever the other factor is, and both steps are removed."""
    if not _resembles(value, reader, "Tanh(Softplus(_)) * _") or not value.producer:
        return False
    steps = value, value.producer.inputs[0]
    return any(x.uses > 1 or x.is_output for x in steps) or not _found(reader, "Tanh(Softplus(x)) * x")


@limit(Effect.REFUSED, "Mul", scope=Scope.EDGE, since="5")
def gate_lost_to_swish(value: Value, reader: Node) -> bool:
    """The Sigmoid of a Swish is removed, even if it is an output."""
    return value.is_output and _resembles(value, reader, "x * Sigmoid(x)")


@limit(Effect.WRONG, "Mul", scope=Scope.EDGE, since="4.5.5")
def taken_for_celu(value: Value, reader: Node) -> bool:
    """Div, Elu and Mul in a row are taken for a Celu, which crashes the importer."""
    return _resembles(value, reader, "_ * Elu(_ / _, ...)")


@limit(Effect.WRONG, "Div Mul", scope=Scope.EDGE, since="4.5.5")
def root_taken_for_normalize(value: Value, reader: Node) -> bool:
    """A division by the root of a sum of products is taken for a normalization, which drops what guards against 0."""
    return _resembles(
        value,
        reader,
        "_ / (Sqrt(ReduceSum(_ ** _, ...)) + _)",
        "_ * Reciprocal(Sqrt(Max(ReduceSum(_ * _, ...), _)))",
        "_ * (_ / Sqrt(Clip(ReduceSum(_ * _, ...), ...)))",
    )


@limit(Effect.REFUSED, "Add", scope=Scope.EDGE, since="4.5.5")
def taken_for_batch_norm(value: Value, reader: Node) -> bool:
    """A factor and an offset that are worked out from statistics are taken for a BatchNormalization's constants."""
    return _resembles(
        value,
        reader,
        "_ * (Reshape(_, ...) * (_ / Sqrt(Reshape(_, ...)))) + (_ - _)",
        "_ * Reshape(_ * (_ / Sqrt(_)), ...) + Reshape(_, ...)",
    )


@limit(Effect.WRONG, "Add", scope=Scope.EDGE, since="5")
def taken_for_group_norm(value: Value, reader: Node) -> bool:
    """A factor and an offset after a reshaped InstanceNormalization are taken to be along the channels."""
    if not _resembles(value, reader, "Reshape(InstanceNormalization(Reshape(_, ...), ...), ...) * _ + _"):
        return False
    found = _found(reader, "Reshape(InstanceNormalization(groups, ones, zeros, **_), _) * gain + bias")
    if (
        not found
        or not (grouping := found["groups"].producer)
        or (found["ones"].data - 1).any()
        or found["zeros"].data.any()
    ):
        return True
    x, groups, weights = grouping.inputs[0], found["groups"], (found["gain"], found["bias"])
    if any(step.output.is_shared for step in _steps(reader, x) - {reader}) or not all(w.is_constant for w in weights):
        return True
    is_grouped = (
        x.rank == 4 and groups.rank == 3 and groups.shape[0] == x.shape[0] and x.sizes[1] % groups.sizes[1] == 0
    )
    return not (is_grouped and value.shape == x.shape and all(each.shape == (x.shape[1], 1, 1) for each in weights))


@limit(Effect.REFUSED, "Add", scope=Scope.EDGE, since="4.10")
def taken_for_a_bias(value: Value, reader: Node) -> bool:
    """A constant added to a MatMul becomes its bias, whatever its shape and whoever else reads the two."""
    bias = constant_operand(reader)
    if bias is None or value.producer is None or value.producer.op != "MatMul":
        return False
    return value.is_output or value.uses > 1 or bias.uses > 1 or bias.shape != value.shape[-1:]


@limit(Effect.REFUSED, "Cast", scope=Scope.EDGE, until="4.14")
def cast_after_constant_product(value: Value, reader: Node) -> bool:
    """A Mul by a Constant node is merged into a Cast after it, even if others read it too."""
    source = value.producer
    while source and source.op == "Cast":  # The Mul has by then taken its place.
        source = source.inputs[0].producer
    factors = [operand.producer for operand in source.inputs] if source and source.op == "Mul" else []
    return any(factor and factor.op == "Constant" for factor in factors) and (value.uses > 1 or value.is_output)


@limit(Effect.REFUSED, "Cast", scope=Scope.EDGE, since="4.7", until="4.14")
def cast_after_gather(value: Value, reader: Node) -> bool:
    """A Gather by a Constant node is merged into a Cast after it, which loses its axis or its own result."""
    source = value.producer
    return bool(source and source.op == "Gather" and source.inputs[1].is_constant and source.inputs[1].producer)


@limit(Effect.WRONG, "Div", scope=Scope.EDGE, since="4.10")
def slices_taken_for_attention(value: Value, reader: Node) -> bool:
    """Slices are taken for PyTorch's attention, whatever is sliced, in whatever order and with whatever axes after."""
    part = "Slice(_, ...)"
    return _resembles(value, reader, f"Transpose({part}, ...) / _", f"Transpose(Reshape({part}, ...), ...) / _")


def _heads(name: str, order: list[int]) -> str:
    return f"Transpose(Reshape({name}, {name}_shape), perm={order})"


def _is_plain_mask(mask: Value, merge: Node) -> bool:
    """Its last axis needs no check: one that does not fit the keys could not meet the values."""
    batch, length = merge.output.shape[:2]
    is_added_last = all(reader.inputs[-1] is mask for reader in mask.readers)
    return is_added_last and not mask.is_constant and mask.shape[:-1] in ((batch, 1, 1), (batch, 1, length))


def _states_heads(x: Value, shape: Value) -> bool:
    """A constant shape must hold their number. One that is computed is merged only if it does."""
    if shape.is_constant:
        return bool(shape.data[2] > 0)
    return all(reader.output.shape[:2] == x.shape[:2] for reader in x.readers if shape in reader.inputs)


def _is_plain_attention(merge: Node) -> bool:
    """Whether the Reshape ends attention over the last axis, with its heads split and merged in the usual way."""
    q, k, v = _heads("q", [0, 2, 1, 3]), _heads("k", [0, 2, 3, 1]), _heads("v", [0, 2, 1, 3])
    forms = [
        f"Reshape(Transpose(Softmax({scores}, axis=axis, **_) @ {v}, perm=[0, 2, 1, 3]), ...)"
        for scores in (f"({q} * _) @ ({k} * _)", f"{q} @ {k} / _", f"{q} @ {k} / _ + mask")
    ]
    if not (found := _found(merge, *forms)) or found["axis"] not in (-1, 3):
        return False
    if found["v"].rank != 3 or merge.output.shape != found["v"].shape:
        return False
    has_head_counts = all(_states_heads(found[name], found[f"{name}_shape"]) for name in "qkv")
    return has_head_counts and ("mask" not in found or _is_plain_mask(found["mask"], merge))


@limit(Effect.WRONG, "Reshape", scope=Scope.EDGE, since="5")
def taken_for_attention(value: Value, reader: Node) -> bool:
    """Attention is merged into one layer, whatever its axes, its mask, the order of its factors and its shapes."""
    sources = ("Transpose(Reshape(_, ...), ...)", "Gather(Transpose(_, ...), ...)", "Reshape(Transpose(_, ...), ...)")
    products = [form for v in sources for form in (f"Softmax(_, ...) @ {v}", f"{v} @ Softmax(_, ...)")]
    products += [f"Reshape({product}, ...)" for product in products[-2:]]  # Where heads were folded into the batch.
    forms = [f"Reshape(Transpose({product}, ...), ...)" for product in products]
    return _resembles(value, reader, *forms) and not _is_plain_attention(reader)
