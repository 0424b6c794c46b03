"""Reductions and CumSum."""

import math

import numpy as np

from rewriter import Node, Value, op, rebuild, require, rule
from rewriter.authoring import (
    LONGEST_SAFE_SUM,
    Size,
    may_be_infinite,
    must_be_exact,
    product,
    summed_length,
    target_precision,
    value_range,
)

from ..shared.axes import as_result, concat, move_axis, narrow, pad_axis, reshape, runs
from ..shared.lengths import number
from ..shared.numbers import cast, largest_float, require_slack, selected


def _axes(node: Node) -> list[int]:
    given = node["axes"].data.tolist() if node["axes"] else []
    if not given and node["noop_with_empty_axes"]:
        return []
    return sorted({axis % node.inputs[0].rank for axis in given} or range(node.inputs[0].rank))


def _reduced_runs(node: Node) -> list[tuple[Size, Size, Size]]:
    """For each run of reduced axes, the last first: the elements before it, in it, and still after it."""
    shape, axes = list(node.inputs[0].shape), _axes(node)
    require(0 not in shape, "the tensor is empty")
    found = []
    for run in reversed(runs([axis in axes for axis in range(len(shape))])):
        start, end = run[0], run[-1] + 1
        if start in axes and product(shape[start:end]) != 1:
            found.append((product(shape[:start]), product(shape[start:end]), product(shape[end:])))
            shape[start:end] = [1] * len(run)
    return found


def _fixed_runs(node: Node) -> list[tuple[Size, int, Size]]:
    return [(before, int(length), after) for before, length, after in _reduced_runs(node)]


def _count(node: Node) -> Value:
    """How many elements go into each result, in the result's type."""
    x = node.inputs[0]
    count = product(x.shape[axis] for axis in _axes(node))
    require(count != 0 and (isinstance(count, int) or not target_precision().is_narrow))
    is_held = x.dtype != np.float16 or (isinstance(count, int) and count <= np.finfo(np.float16).max)
    require(is_held, "its count may not fit float16")
    return cast(number(count, x), x.dtype)


def _is_long_sum(node: Node) -> bool:
    return node.op != "ReduceMax" and (summed_length(node) or 0) > LONGEST_SAFE_SUM


@rule("(ReduceSum | ReduceMean | ReduceMax | ReduceMin | ReduceProd)(x, *_, **_)", exactness="exact")
def drop_idle_reduction(node: Node, x: Value) -> Value | None:
    """Reducing axes of size 1 only changes the shape."""
    is_idle = all(x.shape[axis] == 1 for axis in _axes(node))
    return reshape(x, node.output.shape) if is_idle and (node.output.rank or not x.rank) else None


@rule("(ReduceMean | ReduceMax)(x, *_, **_)")
def reduction_to_global_pool(node: Node, x: Value) -> Value | None:
    """Reducing the height and width of an image is a global pool."""
    if x.rank != 4 or _axes(node) != [2, 3] or x.dtype.kind != "f":
        return None
    require(not may_be_infinite(x) if node.op == "ReduceMax" else not _is_long_sum(node))
    return reshape((op.GlobalMaxPool if node.op == "ReduceMax" else op.GlobalAveragePool)(x), node.output.shape)


@rule("(ReduceSum | ReduceMean | ReduceMax)(x, *_, **_)")
def reduce_image_height(node: Node, x: Value) -> Value:
    """Each run of reduced axes is the height of a stack of images."""
    require(x.dtype.kind == "f" and not _is_long_sum(node))

    def reduced(x: Value) -> Value:
        for before, length, after in _reduced_runs(node):
            images = reshape(x, [1, before, length, after], node.inputs[0])
            x = _column_maxima(images) if node.op == "ReduceMax" else op[node.op](images, [2])
        return as_result(x, node)

    if node.op == "ReduceMean" and len(_reduced_runs(node)) > 1:
        require_slack(node)
    return selected(reduced, x) if node.op == "ReduceMax" else reduced(x)


def _column_maxima(images: Value) -> Value:
    _, before, length, after = images.shape
    if isinstance(length, int):
        return op.MaxPool(images, kernel_shape=[length, 1])
    return op.GlobalMaxPool(reshape(move_axis(images, 2, 3), [1, before * after, length, 1]))


@rule("(ReduceSum | ReduceMean)(x, *_, **_)")
def sum_in_blocks(node: Node, x: Value) -> Value:
    """A long sum is the sum of the sums of short blocks, which loses far fewer digits. Zeros fill the last block."""
    require(x.dtype.kind == "f" and _is_long_sum(node))
    takes_means = node.op == "ReduceMean" and target_precision().is_narrow  # The sum would overflow.
    reduce, counted = op.ReduceMean if takes_means else op.ReduceSum, 1
    for before, length, after in _fixed_runs(node):
        root = math.isqrt(length - 1) + 1
        block = next((size for size in range(root, 4 * root) if length % size == 0), root)
        rows, blocks = pad_axis(reshape(x, [1, before, length, after]), 2, 0, -length % block), -(-length // block)
        sums = reduce(reshape(rows, [1, before * blocks, block, after]), [2])
        x = reduce(reshape(sums, [1, before, blocks, after]), [2])
        counted *= blocks * block if takes_means else 1
    total = as_result(x, node)
    return total / ((summed_length(node) or 0) / counted) if node.op == "ReduceMean" else total


@rule("ReduceMean(x, *_, **_)", exactness="exact")
def mean_by_division(node: Node, x: Value) -> Value:
    """The mean is the sum over the count. For one whose last bit counts, where a reciprocal would change that."""
    count = summed_length(node) or 0
    require(count and must_be_exact(node.output) and not target_precision().is_narrow)
    return op.ReduceSum(x, _axes(node), keepdims=node["keepdims"]) / count


@rule("(MaxPool | ReduceMax)(x, *_, **_)", exactness="exact")
def maximum_of_finite_values(node: Node, x: Value) -> Value:
    """max(x) = 2 * max(x / 2), where -inf may stand as a finite number below all others."""
    require(x.dtype == np.float32 and may_be_infinite(x))
    return selected(lambda finite: rebuild(node, finite)[0], x)


@rule("(ReduceSum | ReduceMean)(x, *_, **_)", stage="fallback")
def reduce_by_matmul(node: Node, x: Value) -> Value:
    """A sum is the product with a vector of ones."""
    require(x.dtype.kind == "f" and not _is_long_sum(node))
    if node.op == "ReduceMean":
        require_slack(node)
    for before, length, after in _fixed_runs(node):  # A free sum might be too long for a product.
        weights = np.full(length, 1 / length if node.op == "ReduceMean" else 1)
        if after == 1:
            x = reshape(x, [before, length]) @ weights[:, None]
        else:
            x = weights[None] @ reshape(x, [before, length, after])
    return as_result(x, node)


@rule("ReduceSum(x, *_, **_)", stage="fallback")
def sum_by_mean(node: Node, x: Value) -> Value:
    """The sum is the mean times the count."""
    require(x.dtype.kind == "f" and _axes(node) and not value_range(x).is_whole)
    require_slack(node)
    return op.ReduceMean(x, _axes(node), keepdims=node["keepdims"]) * _count(node)


@rule("ReduceMin(x, axes, **rest)", exactness="exact")
def reduce_min_by_max(x: Value, axes: Value | None, **rest: int) -> Value:
    """min(x) = -max(-x)."""
    require(x.dtype.kind == "f")
    return -op.ReduceMax(-x, axes, **rest)


@rule("ReduceProd(x, *_, **_)")
def reduce_product_by_halving(node: Node, x: Value) -> Value:
    """The product along an axis is that of its two halves, multiplied together."""
    require(x.dtype.kind == "f")
    for before, length, after in _fixed_runs(node):
        x = reshape(x, [before, length, after])
        while length > 1:
            half = length // 2
            pairs = narrow(x, 1, 0, half) * narrow(x, 1, half, 2 * half)
            x = concat([pairs, narrow(x, 1, 2 * half, length)], 1) if length % 2 else pairs
            length -= half
    return as_result(x, node)


@rule("ReduceLogSumExp(x, *_, **_)")
def log_sum_exp_from_the_maximum(node: Node, x: Value) -> Value:
    """log(sum(exp(x))) = m + log(sum(exp(x - m))) with m = max(x), or the lowest float. It overflows nowhere."""
    require(x.dtype.kind == "f")
    if not (axes := _axes(node)):
        return x
    peak = op.ReduceMax(op.Clip(x, -largest_float(x), largest_float(x)) if may_be_infinite(x) else x, axes)
    return reshape(op.Log(op.ReduceSum(op.Exp(x - peak), axes)) + peak, node.output.shape)


@rule("CumSum(x, axis, exclusive=exclusive, reverse=reverse)")
def cumulative_sum_by_doubling(x: Value, axis: int, exclusive: int, reverse: int) -> Value:
    """Adding x to itself shifted by 1, 2, 4 and so on sums ever longer stretches."""
    require(x.dtype.kind == "f")
    length = int(x.shape[axis])

    def shifted(y: Value, by: int) -> Value:
        before, after = (0, by) if reverse else (by, 0)
        return narrow(pad_axis(y, axis, before, after), axis, after, after + length)

    x = shifted(x, 1) if exclusive else x
    for power in range((length - 1).bit_length()):
        x = x + shifted(x, 2**power)
    return x
