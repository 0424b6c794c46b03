"""Draws a few nodes that lead to a tensor of a given shape, so that a node can be tried behind other operators."""

from __future__ import annotations

from collections.abc import Callable
from random import Random
from typing import Any

import numpy as np

from .net import Case, Net, Unfit

_Source = Callable[[Net, list[int]], Any]


def _with(shape: list[int], axis: int, size: int) -> list[int]:
    return [*shape[:axis], size, *shape[axis + 1 :]]


def _window(net: Net, shape: list[int]) -> Any:
    if len(shape) < 3:
        raise Unfit
    ones, op = [1] * (len(shape) - 2), net.choice("Conv", "Conv", "ConvTranspose", "MaxPool", "AveragePool")
    weights = None if op.endswith("Pool") else net.weights([shape[1], shape[1], *ones])
    return net.add(op, net.input(shape), weights, kernel_shape=ones, strides=ones)


def _normalization(net: Net, shape: list[int]) -> Any:
    if len(shape) != 4:
        raise Unfit
    x, ones = net.input(shape), [net.constant(np.ones(shape[1], np.float32))] * 4
    return net.choice(
        lambda: net.add("BatchNormalization", x, *ones),
        lambda: net.add("InstanceNormalization", x, *ones[:2]),
        lambda: net.add("LRN", x, size=3),
    )()


def _elementwise(net: Net, shape: list[int]) -> Any:
    x = _window(net, shape) if net.chance() else net.input(shape)
    if net.chance():
        return net.add(net.choice("Relu", "Sigmoid", "Neg", "Abs"), x)
    return net.add(net.choice("Add", "Mul", "Sub"), x, net.operand(net.broadcastable(shape)))


def _reshape(net: Net, shape: list[int]) -> Any:
    return net.add("Reshape", net.input(net.choice([*net.shuffled(shape), 1], [int(np.prod(shape))])), shape=shape)


def _transpose(net: Net, shape: list[int]) -> Any:
    order = net.shuffled(range(len(shape)))
    return net.add("Transpose", net.input([shape[order.index(axis)] for axis in range(len(shape))]), perm=order)


def _along_an_axis(net: Net, shape: list[int]) -> Any:
    size = shape[axis := net.between(0, len(shape) - 1)]
    longer, shorter, single = (_with(shape, axis, each) for each in (size + 1, max(size - 1, 1), 1))
    ends = [int(place == axis) for place in range(2 * len(shape))]
    return net.choice(
        lambda: net.add("Slice", net.input(longer), starts=[1], ends=[size + 1], axes=[axis]),
        lambda: net.add("Gather", net.input(longer), net.constant(np.arange(size)), axis=axis),
        lambda: net.add("Concat", net.input(shorter), net.input(single), axis=axis),
        lambda: net.add("Pad", net.input(shorter), pads=ends),
        lambda: net.add("Expand", net.input(single), shape=shape),
        lambda: net.add("Tile", net.input(single), repeats=_with([1] * len(shape), axis, size)),
        lambda: net.add("Softmax", net.input(shape), axis=axis),
        lambda: net.add("ReduceMean", net.input([*shape[:axis], 2, *shape[axis:]]), axes=[axis], keepdims=0),
    )()


def _product(net: Net, shape: list[int]) -> Any:
    return net.add("MatMul", net.input([*shape[:-1], 3]), net.weights([3, shape[-1]]))


_SOURCES: tuple[_Source, ...] = (
    *[_along_an_axis] * 6,
    *[_window, _elementwise] * 3,
    _normalization,
    _reshape,
    _transpose,
    _product,
)


def source_of(random: Random, shape: list[int], opset: int) -> Case | None:
    """Its one output has that shape, in float32."""
    net = Net(random, opset)
    is_drawn = bool(shape) and net.attempt(lambda _: random.choice(_SOURCES)(net, shape))
    return net.finish() if is_drawn and list(net.made[-1].shape) == shape else None
