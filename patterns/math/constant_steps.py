"""Constant factors and offsets, folded into each other and into the weights beside them."""

import numpy as np

from rewriter import Array, Node, Value, op, rebuild, require, rule
from rewriter.authoring import is_threshold, may_be_infinite, must_be_exact, value_range

_STEPS = ("Add", "Sub", "Mul", "Div")
_STEP = f"({' | '.join(_STEPS)})"
_LAYER = "(Conv | Gemm | MatMul)"
_LARGEST = 2.0**12  # Larger constants are there to round, to overflow or to mask, and must stay as they are.

Affine = tuple[Array, Array]  # A factor, and an offset that is added after it.


def _affine(step: Node | None, x: Value) -> Affine:
    """What a step does to x, which nothing else may read."""
    assert step
    constant = step.inputs[step.inputs[0] is x]
    require(x.dtype == np.float32 and constant.is_constant and not x.is_constant and step.output.shape == x.shape)
    require(step.inputs[0] is x or step.op in ("Add", "Mul"))
    with np.errstate(divide="ignore"):
        data = 1 / constant.data if step.op == "Div" else -constant.data if step.op == "Sub" else constant.data
    require(data.size and np.abs(data).max() <= _LARGEST)
    return (data, np.zeros((), np.float32)) if step.op in ("Mul", "Div") else (np.ones((), np.float32), data)


def _require_smooth(*values: Value) -> None:
    """Whole numbers have to stay exact, and so does what is rounded or compared later."""
    require(not any(map(is_threshold, values[-1].readers)) and not any(map(must_be_exact, values)))
    require(not any(value_range(value).is_whole for value in values))
    require(may_be_infinite(values[0]) or not may_be_infinite(values[-1]))  # That factor is there to overflow.


def _along(data: Array, x: Value, axis: int) -> Array:
    """One entry for each place along the axis, which must be the only one along which the data varies."""
    shape = (1,) * (x.rank - data.ndim) + data.shape
    require(x.rank and data.size == shape[axis])
    return np.broadcast_to(data.ravel(), int(x.shape[axis]))


def _own_weights(layer: Node) -> Array:
    """With the results along axis 0 and the inputs along axis 1. Shared weights would have to be doubled."""
    weights = layer.inputs[1]
    require(weights.is_constant and weights.uses <= 1 and not weights.is_on_disk and not layer.inputs[0].is_constant)
    require(layer.op == "Conv" or (weights.rank == 2 and not layer["transA"]))
    require(layer.op != "Gemm" or (layer["alpha"], layer["beta"]) == (1, 1))
    return weights.data if layer.op == "Conv" or layer["transB"] else weights.data.T


def _bias(layer: Node) -> Array:
    bias = layer["B" if layer.op == "Conv" else "C"]
    require(bias is None or bias.rank == 1)
    return np.zeros((), np.float32) if bias is None else bias.data


def _rebuilt(layer: Node, x: Value, weights: Array, bias: Array) -> Value:
    weights = weights if layer.op == "Conv" or layer["transB"] else weights.T
    is_biased = layer.op != "MatMul" and (bool(bias.any()) or len(layer.inputs) > 2)
    count = int(layer.output.shape[_channel_axis(layer)])
    return rebuild(layer, x, weights, *[np.broadcast_to(bias, count)] * is_biased)[0]


def _channel_axis(layer: Node) -> int:
    return 1 if layer.op == "Conv" else -1


def _followed_by(layer: Node, factor: Array, offset: Array) -> Value:
    """The layer, with a factor and then an offset for each channel of its result folded in."""
    weights = _own_weights(layer)
    scaled = weights if (factor == 1).all() else weights * factor.reshape(-1, *[1] * (weights.ndim - 1))
    return _rebuilt(layer, layer.inputs[0], scaled, _bias(layer) * factor + offset)


@rule(f"{_STEP}(y := {_LAYER}(*_, **_), _)", stage="tidy")
def fold_step_into_layer(node: Node, y: Value) -> Value:
    """A factor for each channel of a result scales the weights and the bias, and an offset joins the bias."""
    layer = y.producer
    assert layer
    require((layer.op != "MatMul" or node.op in ("Mul", "Div")) and not y.is_shared)
    factor, offset = (_along(data, y, _channel_axis(layer)) for data in _affine(node, y))
    _require_smooth(y, node.output)
    return _followed_by(layer, factor, offset)


@rule(
    "BatchNormalization(y := (Conv | Gemm)(*_, **_), scale, bias, mean, variance, epsilon=epsilon, momentum=_)",
    stage="tidy",
)
def fold_batch_norm_into_layer(
    y: Value, scale: Array, bias: Array, mean: Array, variance: Array, epsilon: float
) -> Value:
    """BatchNormalization is a factor and an offset for each channel, which the layer before it can take."""
    require(y.dtype == scale.dtype == mean.dtype == np.float32 and not y.is_shared and (variance + epsilon > 0).all())
    assert y.producer
    factor = scale / np.sqrt(variance + np.float32(epsilon))
    return _followed_by(y.producer, factor, bias - mean * factor)


@rule(f"{_LAYER}(stepped := {_STEP}(x, _), *_, **_)", stage="tidy")
def fold_step_into_next_layer(node: Node, stepped: Value, x: Value) -> Value:
    """A factor for each channel of an input scales the weights. With no padding, an offset joins the bias."""
    require(not stepped.is_shared and x.rank > 1)
    factor, offset = (_along(data, x, _channel_axis(node)) for data in _affine(stepped.producer, x))
    is_padded = node.op == "Conv" and (node["auto_pad"] != "NOTSET" or any(node["pads"]))
    require(not offset.any() or not (is_padded or node.op == "MatMul"))
    _require_smooth(x, node.output)
    weights, groups = _own_weights(node), node["group"] or 1

    def spread(per_channel: Array) -> Array:
        rows = np.repeat(per_channel.reshape(groups, -1), len(weights) // groups if groups > 1 else 1, axis=0)
        return rows.reshape(*rows.shape, *[1] * (weights.ndim - 2))

    if not offset.any():
        return _rebuilt(node, x, weights * spread(factor), _bias(node))
    return _rebuilt(node, x, weights, _bias(node) + (weights * spread(offset)).sum(tuple(range(1, weights.ndim))))


@rule(f"{_STEP}(first := {_STEP}(x, _), _)", stage="tidy")
def merge_steps(node: Node, first: Value, x: Value) -> Value | None:
    """Any run of constant factors and offsets is one factor and one offset."""
    require(not first.is_shared)
    steps = [_affine(first.producer, x), _affine(node, first)]
    earlier = x.producer
    if earlier and earlier.op in _STEPS and not x.is_shared and earlier.inputs[1].is_constant:
        steps.insert(0, _affine(earlier, x := earlier.inputs[0]))
    require(len({data.shape for step in steps for data in step if data.size > 1}) <= 1)
    factor, offset = steps[0]
    for scale, shift in steps[1:]:
        factor, offset = factor * scale, offset * scale + shift
    scales, shifts = bool((factor != 1).any()), bool(offset.any())
    if scales + shifts >= len(steps) or max(np.abs(factor).max(), np.abs(offset).max()) > _LARGEST:
        return None
    _require_smooth(x, node.output)
    x = op.Mul(x, factor) if scales else x
    return op.Add(x, offset) if shifts else x


@rule(f"{_STEP}(x, constant)", exactness="exact", stage="tidy")
def drop_idle_step(node: Node, x: Value, constant: Value) -> Value | None:
    """x * 1 = x / 1 = x + 0 = x - 0 = x."""
    require(constant.is_constant and not constant.is_on_disk and x.shape == node.output.shape)
    return x if (constant.data == (node.op in ("Mul", "Div"))).all() else None
