"""IREE 3.14.0, compiling for the CPU (`llvm-cpu`) with its default flags.

It reads ONNX through torch-mlir, which has one conversion for each operator, from some opset on. A conversion
takes no notice of the attributes that it does not know, so most of what is wrong here is wrong silently.
"""

from __future__ import annotations

import numpy as np
import onnx

from ..files import ModelFile
from ..graph import Node, Value
from ..target import Effect, Evidence, Scope, Target, limit, limits_in
from ..windows import overhang, padding, resize_factors

_MOVES = """Cast Concat DepthToSpace Expand Flatten Gather Identity Pad Reshape Slice SpaceToDepth Split Squeeze Tile
    Transpose Unsqueeze Where GatherElements GatherND ScatterND ScatterElements Trilu"""
_LOGIC = "And Not Or Xor"
_ARITHMETIC = """Abs Add ArgMax ArgMin Clip CumSum Div Equal Greater GreaterOrEqual Less LessOrEqual Max Min Mod Mul Neg
    ReduceMax ReduceMin ReduceSum Relu Sign Sub TopK MatMul"""
_FLOATS = """Acos Asin Atan AveragePool BatchNormalization Ceil Celu Conv ConvTranspose Cos Elu Erf Exp Floor Gelu Gemm
    GlobalAveragePool GlobalMaxPool HardSigmoid HardSwish InstanceNormalization IsInf IsNaN LayerNormalization LeakyRelu
    Log LogSoftmax MaxPool Mean PRelu Pow Reciprocal ReduceL1 ReduceL2 ReduceMean ReduceProd ReduceSumSquare Resize Round
    Selu Sigmoid Sin Softmax Sqrt Sum Tan Tanh GridSample Softplus Sinh Cosh Asinh Acosh Atanh Mish"""
_OPERATORS = frozenset(f"Constant {_MOVES} {_LOGIC} {_ARITHMETIC} {_FLOATS}".split())

_SINCE = {
    11: "Concat ConvTranspose Flatten Resize",
    12: "MaxPool Dropout",
    13: """Ceil Erf Floor GatherElements GatherND Less Mod ReduceMax ReduceMin ReduceProd Slice Softmax LogSoftmax Split Squeeze
        Unsqueeze""",
    15: "BatchNormalization",
    16: "GreaterOrEqual",
    17: "GridSample",
}
_FIRST_OPSET = {op: opset for opset, names in _SINCE.items() for op in names.split()}
_PARAMETERS = {"axes", "axis", "ends", "pads", "repeats", "scales", "shape", "sizes", "split", "starts", "steps", "K"}


def _tensors(node: Node) -> list[Value]:
    return [value for value in (*node.inputs, *node.outputs) if not value.is_absent]


def _data(node: Node) -> list[Value]:
    """Its tensors, without the settings that only shape the computation."""
    settings = [node[name] for name in (*_PARAMETERS, "roi")]
    return [value for value in _tensors(node) if value not in settings]


# The file


@limit(Effect.REFUSED, scope=Scope.MODEL)
def invalid_model(file: ModelFile) -> bool:
    """The importer insists on ONNX's checker, which wants sorted nodes, a named graph and declared shapes."""
    try:
        onnx.checker.check_model(file.proto)
    except onnx.checker.ValidationError:
        return True
    except ValueError:  # Past 2 GiB, where the importer does without it too.
        pass
    return False


@limit(Effect.REFUSED)
def old_opset(node: Node) -> bool:
    """The operator is read only from a later opset on."""
    return node.opset < _FIRST_OPSET.get(node.op, 7)


# Types and shapes


@limit(Effect.WRONG, scope=Scope.INPUT)
def float64_input(value: Value) -> bool:
    """The bytes of a float64 input are read as float32."""
    return value.dtype == np.float64


@limit(Effect.REFUSED, scope=Scope.OUTPUT)
def float64_output(value: Value) -> bool:
    """A float64 output gets a buffer of half its size."""
    return value.dtype == np.float64


@limit(Effect.WRONG)
def float64(node: Node) -> bool:
    """float64 is computed as float32."""
    return any(value.dtype == np.float64 for value in _tensors(node))


@limit(Effect.WRONG)
def element_type(node: Node) -> bool:
    """Only float32 is right everywhere. int32 and int64 do plain arithmetic, and narrow types are moved and cast."""
    types = {"float32", "bool"}
    if node.op in f"Constant {_MOVES} {_ARITHMETIC}".split():
        types |= {"int32", "int64"}
    if node.op in f"Constant {_MOVES}".split():
        types |= {"float16", "int8", "uint8"}
    return any(value.dtype.name not in types for value in _data(node))


@limit(Effect.REFUSED)
def free_dimension(node: Node) -> bool:
    """Its sizes must be fixed."""
    return not all(value.is_static for value in _tensors(node))


@limit(Effect.REFUSED)
def empty_tensor(node: Node) -> bool:
    """A tensor must have elements."""
    return node.op != "Constant" and any(0 in value.shape for value in _data(node))


@limit(Effect.REFUSED)
def live_parameter(node: Node) -> bool:
    """Axes, shapes, bounds and the like must be constants."""
    return any(isinstance(node[name], Value) and not node[name].is_constant for name in _PARAMETERS)


# Single operators


@limit(Effect.WRONG, "Gemm")
def gemm_alpha(node: Node) -> bool:
    """Without a bias, Gemm's alpha is taken as 1."""
    return node["alpha"] != 1 and not node["C"]


@limit(Effect.REFUSED, "MatMul")
def matmul_by_vector(node: Node) -> bool:
    """MatMul takes matrices, and no vector."""
    return any(value.rank < 2 for value in node.inputs)


@limit(Effect.REFUSED, "ConvTranspose")
def conv_transpose_padding(node: Node) -> bool:
    """ConvTranspose takes only `pads` that are equal on both sides."""
    before, after = padding(node)
    return node["auto_pad"] != "NOTSET" or node["output_shape"] or before != after


@limit(Effect.REFUSED, "Pad")
def pad_mode(node: Node) -> bool:
    """Pad does not wrap."""
    return node["mode"] == "wrap"


@limit(Effect.REFUSED, "Slice")
def backward_slice(node: Node) -> bool:
    """Slice's steps must be positive."""
    return node["steps"] and min(node["steps"].data) < 0


@limit(Effect.REFUSED, "GridSample")
def grid_sample_form(node: Node) -> bool:
    """GridSample is linear, on an image, with zeros outside it."""
    return (node["mode"], node["padding_mode"], node.output.rank) != ("linear", "zeros", 4)


@limit(Effect.REFUSED, "ConvTranspose")
def grouped_conv_transpose(node: Node) -> bool:
    """ConvTranspose takes no groups."""
    return node["group"] != 1


@limit(Effect.REFUSED, "AveragePool MaxPool")
def pool_overhang(node: Node) -> bool:
    """`ceil_mode` is miscounted."""
    return node["ceil_mode"] or any(overhang(node))


TARGETS = (
    Target(
        name="iree",
        description="IREE 3.14.0, compiled for the CPU with default flags",
        evidence=Evidence.RAN,
        operators=_OPERATORS,
        limits=limits_in(globals()),
        max_opset=28,
        preferred_opsets=(None, 17, 20),
        ignores_overrides=True,
    ),
)
