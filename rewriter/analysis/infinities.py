"""Where the infinities of masks can get to. A rewrite that multiplies one by 0 would make NaN of it."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from ..ir.graph import Node, Value
from .dataflow import BackwardDataflow, Dataflow
from .value_ranges import SELECTIONS, value_range

HUGE = 2.0**64  # A larger constant is there to mask or to overflow.


class Chance(IntEnum):
    NEVER = 0
    POSSIBLE = 1  # An input could be a mask, for all that the model does with it.
    INTENDED = 2  # A constant holds them, or an input is named or used as a mask.


class Infinities(NamedTuple):
    negative: Chance = Chance.NEVER
    positive: Chance = Chance.NEVER

    def flipped(self) -> Infinities:
        return Infinities(self.positive, self.negative)


_NONE = Infinities()
_TAKE_A_PART = frozenset("Compress Gather GatherElements GatherND Slice Split TopK".split())
_FOLLOW_THE_FIRST = SELECTIONS | frozenset(
    """Cast Ceil Clip CumSum Dropout Floor LeakyRelu LogSoftmax ReduceLogSumExp ReduceMean ReduceSum Relu Resize Round
    Slice Trilu""".split()
)
_FOLLOW_ALL = frozenset("Add Concat Max Mean Min Pad ScatterElements ScatterND Sum Where".split())
_PASS_THEM_ON = _FOLLOW_THE_FIRST | _FOLLOW_ALL | {"Abs", "Div", "Mul", "Neg", "Sub"}
_RANK_SCORES = frozenset("ArgMax Hardmax LogSoftmax MaxPool ReduceLogSumExp ReduceMax Softmax TopK".split())
_TAKE_MASKS = (_PASS_THEM_ON - {"Ceil", "Floor", "Round"}) | frozenset(
    """ArgMax ArgMin Celu Elu Equal Erf Exp Greater GreaterOrEqual HardSigmoid Hardmax If IsInf IsNaN Less
    LessOrEqual Loop Scan Selu Shape Sigmoid Sign Size Softmax Softplus Tanh ThresholdedRelu""".split()
)


def _takes_masks(node: Node) -> bool:
    if node.op == "Cast":
        return getattr(node.output.known_dtype, "kind", "") in ("f", "b")
    if node.op == "Resize":
        return bool(node["mode"] == "nearest")
    return node.op in _TAKE_MASKS or node.op.endswith("Attention")


def _spoils_a_mask(value: Value, _: Sequence[bool]) -> bool:
    """Whether the model itself would make nonsense of -inf: in the whole tensor somewhere, or in each part of it."""
    spoilt = {
        reader: not _takes_masks(reader)
        or (reader.op in _PASS_THEM_ON and all(_is_data(result) for result in reader.outputs if result.is_used))
        for reader in value.readers
    }
    in_each_part = bool(spoilt) and all(spoilt.values()) and not value.is_output
    return in_each_part or any(spoilt[reader] for reader in spoilt if reader.op not in _TAKE_A_PART)


def _holds_scores(value: Value, later: Sequence[bool]) -> bool:
    return any(later) or any(reader.op in _RANK_SCORES for reader in value.readers)


def _masks_scores(value: Value, later: Sequence[bool]) -> bool:
    """Whether it is added to scores that are computed, on their way to a Softmax or a maximum."""
    sums = [reader for reader in value.readers if reader.op == "Add" and _is_ranked(reader.output)]
    others = [other for node in sums for other in node.inputs if other is not value]
    return any(later) or any(other.producer and not other.is_constant for other in others)


_is_data = BackwardDataflow(_spoils_a_mask, _PASS_THEM_ON)
_is_ranked = BackwardDataflow(_holds_scores, _PASS_THEM_ON)
_masks_scores_later = BackwardDataflow(_masks_scores, _PASS_THEM_ON)


def chance_of_mask(fed: Value) -> Chance:
    """Whether an input may hold -inf."""
    if fed.known_dtype is None or fed.dtype.kind != "f" or _is_data(fed):
        return Chance.NEVER
    return Chance.INTENDED if "mask" in fed.name.lower() or _masks_scores_later(fed) else Chance.POSSIBLE


def _union(parts: Sequence[Infinities]) -> Infinities:
    return Infinities(max(part.negative for part in parts), max(part.positive for part in parts))


def _scaled(found: Infinities, factor: Value) -> Infinities:
    if found == _NONE:
        return found
    bounds = value_range(factor)
    return _union([found if bounds.high > 0 else _NONE, found.flipped() if bounds.low < 0 else _NONE])


def _of_node(node: Node, parts: Sequence[Infinities]) -> Infinities:
    match node.op:
        case "Abs":
            return Infinities(positive=max(parts[0]))
        case "Div":
            return _scaled(parts[0], node.inputs[1])
        case "Log" if (known := value_range(node.inputs[0])).low <= 0:
            return Infinities(Chance.INTENDED if known.is_whole else Chance.POSSIBLE)
        case "Max" | "Min" if len(parts) > 1:
            most, least = _union(parts), Infinities(*map(min, *parts))
            return Infinities(least.negative, most.positive) if node.op == "Max" else Infinities(most[0], least[1])
        case "Mul":
            return _union([_scaled(parts[0], node.inputs[1]), _scaled(parts[1], node.inputs[0])])
        case "Neg":
            return parts[0].flipped()
        case "Sub":
            return _union([parts[0], parts[1].flipped()])
    return _union(parts) if node.op in _FOLLOW_ALL else parts[0] if parts else _NONE


def _transfer(value: Value, parts: Sequence[Infinities]) -> Infinities:
    if value.known_dtype is None or value.dtype.kind != "f":
        return _NONE
    if value.is_constant:
        sides = (-float(value.data.min(initial=0)), float(value.data.max(initial=0)))
        return Infinities(*(Chance.NEVER if side < HUGE else Chance.INTENDED for side in sides))
    if value.producer is None:
        return _NONE if value.stored else Infinities(chance_of_mask(value))
    if (found := _of_node(value.producer, parts)) == _NONE:
        return found
    bounds, largest = value_range(value), float(np.finfo(value.dtype).max)  # A bound past it is an overflow.
    return Infinities(
        found.negative if bounds.low < -largest else Chance.NEVER,
        found.positive if bounds.high > largest else Chance.NEVER,
    )


infinities = Dataflow(_transfer, _PASS_THEM_ON)


def inherit_infinities(result: Value, sources: Sequence[Value]) -> None:
    """For a result that brings back the infinities of its sources, by a way that the analysis cannot follow."""
    infinities.assume(result, _union([infinities(source) for source in sources]))


def may_be_infinite(value: Value) -> bool:
    return any(infinities(value))


def is_masked(value: Value) -> bool:
    """Whether infinities are meant to be there."""
    return Chance.INTENDED in infinities(value)


def reads_minus_infinity(node: Node) -> bool:
    """For limits. What a rule builds has to be safe. A model's own node is doubted only behind an evident mask."""
    return infinities(node.inputs[0]).negative >= (Chance.INTENDED if node.is_given else Chance.POSSIBLE)
