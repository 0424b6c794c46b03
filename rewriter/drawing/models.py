"""The kinds of model that are drawn."""

from __future__ import annotations

from collections.abc import Sequence
from random import Random

import numpy as np
from numpy.typing import DTypeLike

from ..ir.opsets import RENAMED_OPERATORS
from .net import Case, FreeAxes, Net
from .registry import EVERYDAY, GENERATORS, RARE, Generator

NEWEST_RUNNABLE_OPSET = 28
FREE_AXES: tuple[FreeAxes, ...] = (
    {0: "batch"},
    {0: None},
    {0: "batch", 2: "height", 3: "width"},
    {2: "height", 3: "width"},
    {2: None, 3: None},
)
_SIZES_DEEP_INSIDE = (1, 1, 1, 1, 2, 2, 3, 4, 6, 9, 12)  # As reductions and reshapes leave them in a network.
TYPES: tuple[DTypeLike, ...] = (np.float32,) * 6 + (np.float64, np.float16, np.int64, np.int32, np.uint8)


def drawable_operators() -> list[str]:
    """Those of ONNX's own that have a generator."""
    return [op for op in GENERATORS if "." not in op]


def random_opset(random: Random, oldest: int = 9) -> int:
    return random.choice([11, 12, 13, 13, 17, 18, 21, 23, *range(oldest, NEWEST_RUNNABLE_OPSET + 1)])


def single(
    random: Random,
    generator: Generator,
    dtypes: Sequence[DTypeLike] = TYPES,
    free_axes: FreeAxes | None = None,
    has_long_axis: bool = False,
    opset: int | None = None,
) -> Case | None:
    """What one generator makes, at a random opset and type. None if it does not run."""
    net = Net(random, opset or random_opset(random, oldest=7), random.choice(dtypes), free_axes, has_long_axis)
    case = net.finish() if net.attempt(generator) and net.inputs else None
    return case if case and case.is_valid() else None


def lone_node(random: Random, op: str, dtype: DTypeLike, opset: int) -> Case | None:
    """Without the nodes that its generator puts around it. It is not checked as a whole."""
    net = Net(random, opset, dtype)
    net.sizes = net.choice(net.sizes, net.sizes, _SIZES_DEEP_INSIDE)
    net.attempt(random.choice(GENERATORS[op]))
    if nodes := [node for node in net.nodes if RENAMED_OPERATORS.get(node.op_type, node.op_type) == op]:
        net.keep_only(nodes[-1])
    if not (nodes and net.inputs):
        return None
    (case := net.finish()).model.ClearField("producer_name")  # So that several can share a model.
    return case


def network(
    random: Random, generators: Sequence[Generator] = EVERYDAY, free_axes: FreeAxes | None = None, largest: int = 30
) -> Case:
    """From 5 nodes on, with branches, shared tensors and intermediates as outputs."""
    net = Net(random, random_opset(random), free_axes=free_axes)
    net.input(net.shape(4 if free_axes else net.choice(1, 2, 3, 4, 4, 4, 5)))
    size = net.between(5, largest)
    while len(net.nodes) < size:
        net.attempt(net.choice(*generators), most_nodes=30)
    case = net.finish(share_exposed=0.1)
    return case if case.is_valid() else network(random, generators, free_axes, largest)


def network_of(random: Random, operators: Sequence[str]) -> Case:
    """Small, and of these alone."""
    return network(random, [generator for op in operators for generator in GENERATORS[op]], largest=12)


def network_around(random: Random, operators: Sequence[str]) -> Case:
    """With one of these in about every third place."""
    own = [random.choice(GENERATORS[random.choice(operators)]) for _ in range(len(EVERYDAY) // 2)]
    return network(random, EVERYDAY + own)


def exotic_network(random: Random) -> Case:
    """With many rare operators among the everyday ones."""
    return network(random, EVERYDAY + RARE * 4)


def plain_network(random: Random) -> Case:
    """Small, and of what convolutional models are made of. The oldest backends fit little else."""
    operators = "Add Mul Sub Relu Sigmoid Tanh LeakyRelu Elu PRelu Clip Abs Neg Conv Conv Conv ConvTranspose MaxPool"
    operators += " AveragePool GlobalAveragePool BatchNormalization Concat Slice Split Pad Reshape Transpose Flatten"
    operators += " DepthToSpace Gemm Softmax Resize ReduceMean"
    return network(random, [random.choice(GENERATORS[op]) for op in operators.split()], largest=12)


def free_network(random: Random) -> Case:
    """Small and convolutional, with a free batch or a free height and width."""
    operators = "Add Mul Sub Relu Sigmoid Conv Conv Conv ConvTranspose MaxPool AveragePool Resize Concat Pad PRelu"
    operators += " BatchNormalization Transpose DepthToSpace GlobalAveragePool Flatten Gemm Softmax Slice Clip MatMul"
    generators = [GENERATORS[op][0] for op in ["Relu", *random.sample(operators.split(), 4)]]
    return network(random, generators, random.choice(FREE_AXES), largest=10)


def single_operator(random: Random, dtypes: Sequence[DTypeLike] = TYPES) -> Case:
    """Any operator that has a generator, in any of its forms."""
    while not (case := single(random, random.choice(GENERATORS[random.choice(sorted(GENERATORS))]), dtypes)):
        pass
    return case
