"""IREE 3.14.0, compiling for the CPU (`llvm-cpu`) with its default flags.

It reads ONNX through torch-mlir, which has one conversion for each operator, from some opset on. A conversion
takes no notice of attributes that it does not know, and does not check the type of what it is given.
"""

from __future__ import annotations

import numpy as np
import onnx

from ..dims import is_static
from ..files import ModelFile
from ..graph import Node, Value
from ..spelling import spell, written_inputs
from ..target import Effect, Evidence, Scope, Target, limit, limits_in
from ..windows import overhang, padding, resize_factors, spans


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_MOVES = _names("""Cast Concat Constant DepthToSpace Expand Flatten Gather GatherElements GatherND Identity Pad Reshape
    ScatterElements ScatterND Slice SpaceToDepth Split Squeeze Tile Transpose Trilu Unsqueeze Where""")
_LOGIC = _names("And Equal Not Or Xor")
_ARITHMETIC = _names("""Abs Add ArgMax ArgMin Clip CumSum Div Equal Greater GreaterOrEqual Less LessOrEqual MatMul Max
    Min Mod Mul ReduceL1 ReduceMax ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Sign Sub TopK""")
_FUNCTIONS = _names("""Acos Acosh Asin Atan Atanh Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish IsInf
    IsNaN LeakyRelu Log Mish Neg Reciprocal Round Selu Sigmoid Sin Sinh Softplus Sqrt Tan Tanh""")
_LAYERS = _names("""AveragePool BatchNormalization Conv ConvTranspose Gemm GlobalAveragePool GlobalMaxPool
    InstanceNormalization LayerNormalization LogSoftmax MaxPool PRelu Pow ReduceMean Resize Softmax Sum""")

_TAKE_FREE_BATCH = _FUNCTIONS | _names("""Abs Add AveragePool BatchNormalization Clip Concat Conv Div Flatten Gemm
    GlobalAveragePool Identity MatMul MaxPool Mul Relu Reshape Softmax Sub Transpose""")

_READ_SINCE = {
    11: "Concat ConvTranspose Flatten Resize",
    12: "MaxPool",
    13: """Ceil Erf Floor GatherElements GatherND Less LogSoftmax Mod ReduceMax ReduceMin ReduceProd Slice Softmax Split
        Squeeze Unsqueeze""",
    15: "BatchNormalization",
    16: "GreaterOrEqual",
}
_FIRST_OPSET = {op: opset for opset, names in _READ_SINCE.items() for op in names.split()}
_OLDEST_OPSET = 7
_SETTINGS = _names("K axes axis ends pads repeats roi scales shape sizes split starts steps")


def _tensors(node: Node) -> list[Value]:
    return [value for value in (*node.inputs, *node.outputs) if not value.is_absent]


def _settings(node: Node) -> list[Value]:
    """The inputs that say what to compute, rather than what with."""
    return [value for name in _SETTINGS if isinstance(value := node[name], Value)]


def _data(node: Node) -> list[Value]:
    settings = _settings(node)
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
    return node.opset < _FIRST_OPSET.get(node.op, _OLDEST_OPSET)


@limit(Effect.REFUSED, "Constant")
def constant_form(node: Node) -> bool:
    """A Constant must hold a dense tensor, one number or a list of integers."""
    return not any(map(node.writes, ("value", "value_float", "value_int", "value_ints")))


@limit(Effect.REFUSED, scope=Scope.EDGE)
def stored_form(value: Value, reader: Node) -> bool:
    """A weight must be dense, and one of float16 must be stored as raw data."""
    if isinstance(value.stored, onnx.TensorProto):
        return value.dtype == np.float16 and not value.stored.HasField("raw_data")
    return value.stored is not None


# Types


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
    """Beside float32, int32 and int64 do plain arithmetic, and float16, int8 and uint8 are only moved and cast."""
    types = {"float32"}
    if node.op in _MOVES | _LOGIC:
        types.add("bool")
    if node.op in _MOVES | _ARITHMETIC:
        types |= {"int32", "int64"}
    if node.op in _MOVES:
        types |= {"float16", "int8", "uint8"}
    tests = node.op.startswith(("Greater", "Is", "Less"))
    return any(value.dtype.name not in types for value in (node.inputs if tests else _data(node)))


@limit(Effect.WRONG, "Cast")
def float_to_unsigned(node: Node) -> bool:
    """A Cast from a float to uint8 stops at 127."""
    return node.inputs[0].dtype.kind == "f" and node.output.dtype.kind == "u"


# Shapes and operands


@limit(Effect.UNTESTED)
def free_dimension(node: Node) -> bool:
    """Only the batch may be free, and only in the usual layers of a convolutional network."""
    free = [value for value in _tensors(node) if not value.is_static]
    return bool(free) and (
        node.op not in _TAKE_FREE_BATCH
        or node.output not in free
        or any(value.shape[0] != node.output.shape[0] or not is_static(value.shape[1:]) for value in free)
        or (node.op in ("Conv", "Gemm", "MatMul") and not all(value.is_static for value in node.inputs[1:]))
    )


@limit(Effect.UNTESTED)
def empty_tensor(node: Node) -> bool:
    """A tensor must have elements."""
    return node.op != "Constant" and any(0 in value.shape for value in _data(node))


@limit(Effect.REFUSED)
def live_setting(node: Node) -> bool:
    """Axes, shapes, bounds and the like must be constants."""
    return not all(value.is_constant for value in _settings(node))


@limit(Effect.REFUSED)
def absent_input(node: Node) -> bool:
    """Only Clip, Pad and Resize may leave out an input by an empty name."""
    written = written_inputs(node) if node.is_verbatim else spell(node, node.opset).inputs
    return node.op not in ("Clip", "Pad", "Resize") and any(value.is_absent for value in written)


# Arithmetic


@limit(Effect.REFUSED, "Max Min Sum")
def broadcast_among_many(node: Node) -> bool:
    """More than two operands must all have one shape."""
    return len(node.inputs) > 2 and any(value.shape != node.output.shape for value in node.inputs)


@limit(Effect.WRONG, "Mod")
def float_remainder(node: Node) -> bool:
    """The remainder of floats is taken from their rounded quotient."""
    return node.output.dtype.kind == "f"


@limit(Effect.WRONG, "Pow")
def power_of_negative(node: Node) -> bool:
    """A power of a negative number is NaN, unless the exponent is one constant."""
    base, exponent = node.inputs
    return not (exponent.is_constant and exponent.size == 1) and not (base.is_constant and base.data.min() > 0)


@limit(Effect.REFUSED, "Pow")
def widening_exponent(node: Node) -> bool:
    """A constant exponent must not add axes to its base."""
    return node.inputs[1].is_constant and node.inputs[1].rank > node.inputs[0].rank


@limit(Effect.REFUSED, "MatMul")
def matmul_by_vector(node: Node) -> bool:
    """MatMul takes matrices, and no vector."""
    return any(value.rank < 2 for value in node.inputs)


# Windows


@limit(Effect.REFUSED, "AveragePool Conv ConvTranspose GlobalAveragePool GlobalMaxPool MaxPool")
def window_rank(node: Node) -> bool:
    """A window spans at most three axes, and a grouped Conv at most two."""
    return node.output.rank > (4 if node["group"] not in (None, 1) else 5)


@limit(Effect.REFUSED, "AveragePool Conv MaxPool")
def lone_window(node: Node) -> bool:
    """Along an axis with only one window, that window must reach the end."""
    axes = zip(node.inputs[0].shape[2:], node.output.shape[2:], spans(node), *padding(node), strict=True)
    return any(count == 1 and before + length + after > span > 1 for length, count, span, before, after in axes)


@limit(Effect.REFUSED, "Conv")
def grouped_conv_to_a_point(node: Node) -> bool:
    """A grouped Conv with a bias must give more than one pixel."""
    return node["group"] > 1 and node["B"] and set(node.output.shape[2:]) == {1}


@limit(Effect.REFUSED, "AveragePool MaxPool")
def pool_overhang(node: Node) -> bool:
    """A pool takes no `ceil_mode`, and no window past its padding."""
    return node["ceil_mode"] or any(overhang(node))


@limit(Effect.WRONG, "AveragePool")
def dilated_average(node: Node) -> bool:
    """A dilated and padded AveragePool gives NaN where a window steps over the whole input."""
    return max(node["dilations"]) > 1 and any(map(any, padding(node)))


@limit(Effect.REFUSED, "ConvTranspose")
def conv_transpose_padding(node: Node) -> bool:
    """ConvTranspose takes only `pads`, which must be equal on both sides."""
    before, after = padding(node)
    return node["auto_pad"] != "NOTSET" or node["output_shape"] or before != after


@limit(Effect.REFUSED, "ConvTranspose")
def grouped_conv_transpose(node: Node) -> bool:
    """ConvTranspose takes no groups."""
    return bool(node["group"] != 1)


@limit(Effect.REFUSED, "Resize")
def resize_form(node: Node) -> bool:
    """Resize takes the height and width of an image, with no `axes`, cropping or filtering."""
    return (
        node.output.rank != 4
        or not set(resize_factors(node)) <= {2, 3}
        or any(node[name] for name in ("axes", "antialias", "exclude_outside", "extrapolation_value"))
        or node["keep_aspect_ratio_policy"] != "stretch"
    )


@limit(Effect.REFUSED, "Resize")
def resize_mode(node: Node) -> bool:
    """Resize is nearest or linear, with the common ways to place its samples."""
    methods = {"nearest": "asymmetric half_pixel", "linear": "align_corners asymmetric half_pixel pytorch_half_pixel"}
    return node["coordinate_transformation_mode"] not in methods.get(node["mode"], "").split()


# Layout


@limit(Effect.REFUSED, "Slice")
def backward_slice(node: Node) -> bool:
    """Slice's steps must be positive."""
    return bool(node["steps"] and min(node["steps"].data) < 0)


@limit(Effect.REFUSED, "Expand")
def short_expand(node: Node) -> bool:
    """Expand's shape must name every axis."""
    return bool(node["shape"].size < node.inputs[0].rank)


@limit(Effect.REFUSED, "Pad")
def negative_pad(node: Node) -> bool:
    """Pad does not crop."""
    return bool((node["pads"].data < 0).any())


@limit(Effect.REFUSED, "Pad")
def pad_mode(node: Node) -> bool:
    """Pad only adds a constant. Its other modes fail at some sizes, or keep the compiler busy for minutes."""
    return bool(node["mode"] != "constant")


@limit(Effect.WRONG, "DepthToSpace SpaceToDepth")
def channels_first_blocks(node: Node) -> bool:
    """In CRD mode, the channels come out in the wrong order."""
    return bool(node["mode"] != "DCR")


@limit(Effect.REFUSED, "ScatterElements ScatterND")
def scatter_reduction(node: Node) -> bool:
    """A Scatter only replaces."""
    return bool(node["reduction"] != "none")


TARGETS = (
    Target(
        name="iree",
        description="IREE 3.14.0, compiled for the CPU with default flags",
        evidence=Evidence.RAN,
        operators=_MOVES | _LOGIC | _ARITHMETIC | _FUNCTIONS | _LAYERS,
        limits=limits_in(globals()),
        max_opset=28,
        preferred_opsets=(None, 17, 20),
        ignores_overrides=True,
    ),
)
