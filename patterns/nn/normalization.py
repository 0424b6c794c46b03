"""Softmax and the normalizations."""

from collections.abc import Sequence

import numpy as np

from rewriter import Node, Precision, Value, op, rebuild, require, rule
from rewriter.authoring import Size, is_centred, is_raw, limits_exceeded, placeholder, product, target_precision

from ..shared.axes import expand, move_axis, pad_axis, per_channel, reshape
from ..shared.numbers import biased, step

_SOFTMAX = "(Softmax | LogSoftmax | Hardmax)"


@rule(f"{_SOFTMAX}(x, axis=axis, flatten=1)", exactness="exact")
def softmax_of_flattened_rows(node: Node, x: Value, axis: int) -> Value:
    """Before opset 13, Softmax spans all the axes from `axis` on."""
    rows = reshape(x, [*x.shape[:axis], product(x.shape[axis:])])
    return reshape(op[node.op](rows, axis=-1), x.shape, x)


@rule(f"{_SOFTMAX}(x, axis=axis)", exactness="exact")
def softmax_along_last_axis(node: Node, x: Value, axis: int) -> Value | None:
    """Softmax along any axis is Softmax along the last, between two Transposes. A vector is one row."""
    if x.rank == 1:
        return reshape(op[node.op](reshape(x, [1, *x.shape]), axis=-1), x.shape)
    return None if axis % x.rank == x.rank - 1 else move_axis(op[node.op](move_axis(x, axis, -1), axis=-1), -1, axis)


def _standardized(x: Value, rows: Size, epsilon: float) -> Value:
    """Each of so many rows, with mean 0 and variance 1."""
    require(x.dtype == np.float32)
    count = rows if isinstance(rows, int) else 1  # So many have a scale of their own. A free number is a batch.
    channels = reshape(x, [rows // count, count, 1, product(x.shape) // rows])
    if count != rows:  # A batch that is refused would be lowered to its moments, which need no Reshape.
        trial = placeholder(channels.shape, x.dtype)
        require(not limits_exceeded(lambda: op.InstanceNormalization(trial, [1], [0])), "a dimension is free")
    channels = channels - op.ReduceMean(channels, [2, 3]) if is_raw(x) else channels
    return reshape(op.InstanceNormalization(channels, np.ones(count), np.zeros(count), epsilon=epsilon), x.shape, x)


def _moments(x: Value, first_axis: int, epsilon: float) -> tuple[Value, Value, Value]:
    """Over the axes from one on: x less its mean, that mean, and 1 / sqrt(variance + epsilon)."""
    axes = list(range(first_axis, x.rank))
    centred = x - (mean := op.ReduceMean(x, axes))
    if is_raw(x):  # The rounding of the mean is all that is left of a flat row, and would be blown up to 1.
        centred -= op.ReduceMean(centred, axes)
    if target_precision() is not Precision.FLOAT16:
        return centred, mean, (op.ReduceMean(centred * centred, axes) + epsilon) ** -0.5
    shrinking = op.Max(op.ReduceMax(op.Abs(centred), axes), 1) ** -1  # The square of 256 would overflow.
    small = centred * shrinking
    return centred, mean, (op.ReduceMean(small * small, axes) + shrinking * epsilon * shrinking) ** -0.5 * shrinking


@rule("LayerNormalization(x, scale, bias, axis=axis, epsilon=epsilon)")
def layer_norm_by_instance_norm(
    node: Node, x: Value, scale: Value, bias: Value | None, axis: int, epsilon: float
) -> Value | None:
    """LayerNormalization is InstanceNormalization with each row as a channel, then a scale and a bias."""
    if node.needs(1) or node.needs(2):
        return None
    return biased(_standardized(x, product(x.shape[:axis]), epsilon) * scale, bias)


@rule("LayerNormalization(x, scale, **_)", exactness="exact")
def layer_norm_with_bias(node: Node, x: Value, scale: Value) -> Sequence[Value]:
    """No bias is a bias of zeros."""
    return rebuild(node, x, scale, np.zeros(scale.sizes))


@rule("LayerNormalization(x, scale, bias, axis=axis, epsilon=epsilon)")
def layer_norm_by_moments(x: Value, scale: Value, bias: Value | None, axis: int, epsilon: float) -> tuple[Value, ...]:
    """(x - mean) / sqrt(variance + epsilon). ONNX's own definition subtracts squares, and loses digits."""
    require(x.dtype == np.float32)
    centred, mean, inverse = _moments(x, axis % x.rank, epsilon)
    return biased(centred * inverse * scale, bias), mean, inverse


@rule("GroupNormalization(x, scale, bias, num_groups=groups, epsilon=epsilon, per_group=per_group)")
def group_norm_by_instance_norm(
    x: Value, scale: Value, bias: Value, groups: int, epsilon: float, per_group: int = 0
) -> Value:
    """GroupNormalization is InstanceNormalization with each group as a channel, then a scale and a bias."""
    y = _standardized(x, x.shape[0] * groups, epsilon)
    y = reshape(y, [x.shape[0], groups, product(x.shape[1:]) // groups]) if per_group else y
    return reshape(y * per_channel(y, scale) + per_channel(y, bias), x.shape)


@rule("GroupNormalization(x, scale, bias, num_groups=groups, epsilon=epsilon, per_group=per_group)", stage="fallback")
def group_norm_by_moments(
    x: Value, scale: Value, bias: Value, groups: int, epsilon: float, per_group: int = 0
) -> Value:
    """(x - mean) / sqrt(variance + epsilon) over each group, then a scale and a bias. Any size may be free."""
    require(x.dtype == np.float32)
    centred, _, inverse = _moments(op.Reshape(x, [0, groups, -1]), 2, epsilon)
    y = centred * inverse
    y = y * per_channel(y, scale) + per_channel(y, bias) if per_group else y
    y = op.Reshape(y, op.Shape(x))
    return y if per_group else y * per_channel(x, scale) + per_channel(x, bias)


@rule("InstanceNormalization(x, scale, bias, epsilon=epsilon)")
def instance_norm_of_one_image(x: Value, scale: Value, bias: Value, epsilon: float) -> Value | None:
    """The channels of a batch are normalized like those of one image."""
    batch, channels = x.shape[:2]
    if not (scale.is_constant and bias.is_constant):
        return _standardized(x, batch * channels, epsilon) * per_channel(x, scale) + per_channel(x, bias)
    if batch == 1:
        return None
    image = reshape(x, [1, batch * channels, 1, product(x.shape[2:])])
    scale, bias = (reshape(expand(value, [batch, channels]), [batch * channels]) for value in (scale, bias))
    return reshape(op.InstanceNormalization(image, scale, bias, epsilon=epsilon), x.shape)


@rule("InstanceNormalization(x, scale, bias, epsilon=epsilon)", stage="fallback")
def instance_norm_by_moments(x: Value, scale: Value, bias: Value, epsilon: float) -> Value:
    """(x - mean) / sqrt(variance + epsilon) over the axes after the channels, then a scale and a bias."""
    centred, _, inverse = _moments(x, 2, epsilon)
    return centred * (inverse * per_channel(x, scale)) + per_channel(x, bias)


@rule("(InstanceNormalization | GroupNormalization | LayerNormalization)(x, *_, **_)")
def centre_before_normalizing(node: Node, x: Value) -> Value:
    """A normalization does not mind if the mean was taken off before, and then cancels no digits itself."""
    require(x.dtype == np.float32 and not is_centred(x) and not node.needs(1))
    if node.op == "GroupNormalization":
        groups = reshape(x, [x.shape[0], node["num_groups"], 1, product(x.shape[1:]) // node["num_groups"]])
        return rebuild(node, reshape(groups - op.ReduceMean(groups, [2, 3]), x.shape))[0]
    first = node["axis"] % x.rank if node.op == "LayerNormalization" else 2
    return rebuild(node, x - op.ReduceMean(x, list(range(first, x.rank))))[0]


@rule("BatchNormalization(x, scale, bias, mean, variance, epsilon=epsilon, momentum=_)")
def batch_norm_to_affine(x: Value, scale: Value, bias: Value, mean: Value, variance: Value, epsilon: float) -> Value:
    """At inference, BatchNormalization is a factor and an offset for each channel."""
    require(len({value.dtype for value in (x, scale, mean)}) == 1)
    factor = scale / op.Sqrt(variance + epsilon)
    return x * per_channel(x, factor) + per_channel(x, bias - mean * factor)


@rule("LpNormalization(x, axis=axis, p=p)")
def lp_norm_by_reduction(x: Value, axis: int, p: int) -> Value:
    """x over its norm along the axis, or 0 where that norm is 0. Any other norm is taken to be 2 ** -149 or more."""
    norm = op.ReduceSum(op.Abs(x), [axis]) if p == 1 else op.Sqrt(op.ReduceSum(x * x, [axis]))
    return x / (norm + (1 - step(norm)))


@rule("LRN(x, size=size, alpha=alpha, beta=beta, bias=bias)")
def lrn_by_pooling(x: Value, size: int, alpha: float, beta: float, bias: float) -> Value:
    """LRN divides by a power of the average square over neighbouring channels."""
    squares = reshape(x * x, [x.shape[0], 1, x.shape[1], product(x.shape[2:])])
    average = op.AveragePool(pad_axis(squares, 2, (size - 1) // 2, size // 2), kernel_shape=[size, 1])
    return x * (reshape(average, x.shape, x) * alpha + bias) ** -beta


@rule("BatchNormalization(x, *statistics, spatial=0, epsilon=epsilon, momentum=_)")
def batch_norm_by_position(node: Node, x: Value, epsilon: float, *statistics: Value) -> Value:
    """With `spatial=0`, each position has statistics of its own, and so is a channel of the flattened input."""
    require(len(node.outputs) == 1, "it is in training mode")
    require(all(value.shape == x.shape[1:] for value in statistics), "its statistics are not one for each position")
    count = product(x.shape[1:])
    flat = op.BatchNormalization(
        reshape(x, [x.shape[0], count]), *(reshape(v, [count]) for v in statistics), epsilon=epsilon
    )
    return reshape(flat, x.shape)
