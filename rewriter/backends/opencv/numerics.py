"""Limits that only real data runs into: masks, flat and dark frames, long sums and whole multiples."""

from __future__ import annotations

import math

import numpy as np

from rewriter import Effect, Node, limit
from rewriter.authoring import (
    LONGEST_SAFE_SUM,
    is_centred,
    is_raw,
    must_be_exact,
    product,
    reads_minus_infinity,
    summed_length,
    value_range,
)

_LARGEST_EXPONENT = 87


@limit(Effect.WRONG, "Relu", until="4.14")
def relu_of_infinity(node: Node) -> bool:
    """Relu multiplies what is negative by 0, which makes NaN of -inf."""
    return reads_minus_infinity(node)


def _may_give_minus_infinity(node: Node) -> bool:
    return reads_minus_infinity(node) and value_range(node.output).low == -math.inf


@limit(Effect.WRONG, "Softplus", since="4.14")
def overflowing_softplus(node: Node) -> bool:
    """Softplus overflows from 88 on, which only a Tanh after it hides."""
    is_hidden = not node.output.is_output and {reader.op for reader in node.output.readers} == {"Tanh"}
    return not is_hidden and value_range(node.inputs[0]).high > _LARGEST_EXPONENT


@limit(Effect.WRONG, "MaxPool", until="4.14")
def pool_of_infinity(node: Node) -> bool:
    """A window that holds only -inf gives the lowest float."""
    return _may_give_minus_infinity(node)


@limit(Effect.WRONG, "ReduceMax", since="4.5", until="4.7")
def maximum_of_infinity(node: Node) -> bool:
    """The maximum of nothing but -inf is the lowest float."""
    return _may_give_minus_infinity(node)


def _has_inexact_reciprocal(number: object) -> bool:
    return bool((np.abs(np.frexp(np.asarray(number, float))[0]) != 0.5).any())


@limit(Effect.WRONG, "Div", until="4.6")
def rounded_quotient(node: Node) -> bool:
    """Div multiplies by a constant's reciprocal, after which 41 / 41 rounds down to 0 or compares as less than 1."""
    divisor = node.inputs[1]
    return divisor.is_constant and must_be_exact(node.output) and _has_inexact_reciprocal(divisor.data)


def _is_inexact_average(node: Node) -> bool:
    return must_be_exact(node.output) and _has_inexact_reciprocal(summed_length(node) or 1)


@limit(Effect.WRONG, "AveragePool GlobalAveragePool")
def rounded_average(node: Node) -> bool:
    """A pool multiplies by the reciprocal of its count, which changes a last bit that is rounded or compared later."""
    return _is_inexact_average(node)


@limit(Effect.WRONG, "ReduceMean", since="4.5", until="4.7")
def rounded_mean(node: Node) -> bool:
    """A mean multiplies by the reciprocal of its count, which changes a last bit that is rounded or compared later."""
    return _is_inexact_average(node)


@limit(Effect.WRONG, "AveragePool GlobalAveragePool ReduceL1 ReduceL2 ReduceMean ReduceSum ReduceSumSquare")
def long_sum(node: Node) -> bool:
    """Terms are added one by one in float32. Past 16,384 of them, the mean of a flat frame drifts, by 1% at 1080p."""
    return (summed_length(node) or 0) > LONGEST_SAFE_SUM


@limit(Effect.WRONG, "GroupNormalization InstanceNormalization LayerNormalization", since="4.1.1", until="4.14")
def flat_input_normalized(node: Node) -> bool:
    """Normalizing loses digits in proportion to the mean, which spoils an input that is flat or has little contrast."""
    return is_raw(node.inputs[0])


@limit(Effect.WRONG, "LayerNormalization", since="5")
def flat_row_normalized(node: Node) -> bool:
    """LayerNormalization loses digits in proportion to the mean, which spoils a row that has little contrast."""
    return is_raw(node.inputs[0])


@limit(Effect.WRONG, "GroupNormalization InstanceNormalization", since="4.10", until="4.14")
def variance_by_squares(node: Node) -> bool:
    """The variance is a long float32 sum of squares less the squared mean, which cancels on dark or flat frames."""
    x = node.inputs[0]
    length = product(x.shape[1:]) // (node["num_groups"] or x.shape[1])
    return not is_centred(x) or (isinstance(length, int) and length > LONGEST_SAFE_SUM)
