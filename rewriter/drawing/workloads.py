"""Single nodes at the sizes that real networks have, from which a backend's prices are measured."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import helper, numpy_helper

from .net import TO_THE_END, Case

OPSET = 17

# Few channels and many, and small images and large, so that each price can be told from the others.
_IMAGES = ((1, 4, 12, 12), (1, 32, 40, 40), (1, 4, 96, 96), (1, 128, 12, 12), (1, 64, 64, 64))
_FUNCTIONS = "Sigmoid Relu Abs Neg Tanh Exp Erf LeakyRelu Elu HardSigmoid HardSwish Floor Sign Sin".split()

_Shape: TypeAlias = Sequence[int]
# The operator, its inputs and its attributes. A tuple is the shape of an input that is fed, and an array is a constant.
_Form: TypeAlias = tuple[str, Sequence[Any], dict[str, Any]]


def _weights(*shape: int) -> Any:
    return np.random.default_rng(0).standard_normal(shape, np.float32) / 8


def _integers(*rows: int | _Shape) -> list[Any]:
    return [np.array(row, np.int64) for row in rows]


def _windows(x: _Shape) -> Iterator[_Form]:
    channels = x[1]
    for kernel, stride, groups in ((1, 1, 1), (3, 1, 1), (3, 1, channels), (2, 2, 1)):
        window = {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "pads": [(kernel - 1) // 2] * 4}
        yield "Conv", [x, _weights(channels, channels // groups, kernel, kernel)], {**window, "group": groups}
    for filters, groups in ((channels // 4, 1), (1, channels // 4)):
        window = {"kernel_shape": [2, 2], "strides": [2, 2]}
        yield "ConvTranspose", [x, _weights(channels, filters, 2, 2)], {**window, "group": groups}
    for op in ("MaxPool", "AveragePool"):
        yield from ((op, [x], {"kernel_shape": [size] * 2, "strides": [2, 2]}) for size in (2, 4))
    yield "GlobalAveragePool", [x], {}
    form = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    yield "Resize", [x, None, np.array([1, 1, 2, 2], np.float32)], form


def _products(x: _Shape) -> Iterator[_Form]:
    _, channels, height, width = x
    rows = (height * width, channels)
    yield "MatMul", [rows, _weights(channels, channels)], {}
    yield "MatMul", [(channels, height, width), (channels, width, height)], {}
    yield "MatMul", [(2 * channels, 768), _weights(768, 768)], {}
    yield "Gemm", [rows, _weights(2 * channels, channels), _weights(2 * channels)], {"transB": 1}


def _moves(x: _Shape) -> Iterator[_Form]:
    _, channels, height, width = x
    yield "Reshape", [x, *_integers([1, channels, height * width])], {}
    yield "Reshape", [x, *_integers([channels * height, width])], {}
    yield from (("Transpose", [x], {"perm": perm}) for perm in ([0, 2, 3, 1], [0, 2, 1, 3], [0, 1, 3, 2]))
    yield "Transpose", [(channels * height // 2, 2, width // 2, 2)], {"perm": [0, 2, 3, 1]}
    yield from (("DepthToSpace", [x], {"blocksize": 2, "mode": mode}) for mode in ("DCR", "CRD"))
    yield "SpaceToDepth", [x], {"blocksize": 2}
    for axis in (1, 3):
        yield "Concat", [x, x], {"axis": axis}
        yield from (("Slice", [x, *_integers([1], [TO_THE_END], [axis], [step])], {}) for step in (1, 2))
        yield from [("Slice", [x, *_integers([-1], [-TO_THE_END], [axis], [-1])], {})] if axis == 3 else ()
        yield "Gather", [x, *_integers(np.random.default_rng(0).permutation(x[axis]).tolist())], {"axis": axis}
        yield "Pad", [x, *_integers([int(place % 4 == axis) for place in range(8)])], {"mode": "constant"}
        yield "Tile", [x, *_integers([1 + (place == axis) for place in range(4)])], {}
    yield "Expand", [(1, channels, 1, 1), *_integers(x)], {}


def _arithmetic(x: _Shape) -> Iterator[_Form]:
    yield from ((op, [x], {}) for op in _FUNCTIONS)
    yield "Clip", [x, np.float32(0), np.float32(6)], {}
    yield "Pow", [x, np.float32(2)], {}
    for op in ("Add", "Mul"):
        yield from ((op, [x, other], {}) for other in (x, _weights(x[1], 1, 1)))
    yield from ((op, [x, x], {}) for op in ("Sub", "Max"))
    for axis in (1, 3):
        yield from ((op, [x], {"axes": [axis], "keepdims": 1}) for op in ("ReduceMean", "ReduceMax"))
        yield from ((op, [x, *_integers(axes)], {}) for op, axes in (("ReduceSum", [axis]), ("CumSum", axis)))
        yield "Softmax", [x], {"axis": axis}


def _case(nodes: Sequence[onnx.NodeProto], operands: Sequence[Any]) -> Case:
    named = {f"x{place}": operand for place, operand in enumerate(operands) if operand is not None}
    feed = {name: 8 * _weights(*shape) for name, shape in named.items() if isinstance(shape, tuple)}
    inputs = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, x.shape) for name, x in feed.items()]
    stored = [numpy_helper.from_array(np.asarray(x), name) for name, x in named.items() if name not in feed]
    graph = helper.make_graph(nodes, "work", inputs, [helper.make_empty_tensor_value_info(nodes[-1].output[0])], stored)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", OPSET)])
    return Case(onnx.shape_inference.infer_shapes(model), [feed])


def workloads() -> Iterator[Case]:
    """Every operator at one size, and then at the next, so that the first few already tell something of each."""
    for image in _IMAGES:
        for family in (_arithmetic, _windows, _products, _moves):
            for op, operands, attributes in family(image):
                names = ["" if operand is None else f"x{place}" for place, operand in enumerate(operands)]
                yield _case([helper.make_node(op, names, ["y"], **attributes)], operands)


def chain(length: int) -> Case:
    """Nodes with next to no work, of which a backend cannot drop any."""
    names = ["x0", *(f"t{place}" for place in range(length))]
    steps = enumerate(pairwise(names))
    return _case([helper.make_node(("Sigmoid", "Tanh")[at % 2], [x], [y]) for at, (x, y) in steps], [(1, 4, 2, 2)])
