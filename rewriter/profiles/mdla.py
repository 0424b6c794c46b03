"""MediaTek's MDLA, as its compiler `ncc-tflite` sees a model. Its tables are known in part, and it was not run.

The compiler reads TFLite, so each limit is asked of what a node becomes there: MatMul is BATCH_MATMUL, Gemm is
FULLY_CONNECTED, and an image may be turned to NHWC or kept as it is.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial

from ..graph import Node, Value
from ..shapes import VIEWS
from ..target import Effect, Evidence, Release, Scope, Target, limit, limits_in, spell_release
from ..windows import padding

documented = partial(limit, Effect.REFUSED, evidence=Evidence.DOCUMENTED)
reported = partial(limit, Effect.REFUSED, evidence=Evidence.REPORTED)
inferred = partial(limit, Effect.UNTESTED, evidence=Evidence.INFERRED)

_MAX_RANK = 4
_MAX_LENGTH = 65535
_MAX_BATCH = 255  # On 2.0.
_TYPES = frozenset(("float16", "float32", "int8", "int16", "uint8"))
_CONVOLUTIONS = frozenset(("Conv", "ConvInteger", "QLinearConv"))
_WINDOWS = _CONVOLUTIONS | {"AveragePool", "MaxPool"}
_CONV = " ".join(_CONVOLUTIONS)


def _is_stored(x: Value) -> bool:
    """Whether it is a constant after conversion, as a quantized weight is."""
    source = x.producer
    return x.is_constant or bool(source and source.op == "DequantizeLinear" and source.inputs[0].is_constant)


def _activations(node: Node) -> list[Value]:
    if _is_stored(node.output):
        return []
    return [x for x in (*node.inputs, *node.outputs) if not x.is_absent and not _is_stored(x)]


# Tensors.
#
# Lowering an operator to a smaller shape leaves a view at each end, which then merges with the view of its
# neighbour. So the shapes of views are judged last: on the edges, and at the model's inputs and outputs.


def _shaped(node: Node) -> list[Value]:
    return [] if node.op in VIEWS else _activations(node)


def _viewed(x: Value, reader: Node) -> bool:
    return not _is_stored(x) and any(node and node.op in VIEWS for node in (x.producer, reader))


def _is_too_long(x: Value) -> bool:
    return not all(1 <= size <= _MAX_LENGTH for size in x.known_shape or () if isinstance(size, int))


def _has_large_batch(x: Value) -> bool:
    return x.is_static and x.rank == 4 and x.sizes[0] > _MAX_BATCH


def _is_joined(x: Value) -> bool:
    return x.producer is not None and x.producer.op == "Concat"


@documented()
def tensor_type(node: Node) -> bool:
    """Tensors are uint8, int8, int16 or float16, or float32 that is computed as float16."""
    return any(x.dtype.name not in _TYPES for x in _activations(node))


@inferred()
def free_size(node: Node) -> bool:
    """Each dimension has a cap, which a free one cannot be held to."""
    return not all(x.is_static for x in _activations(node))


@documented(until="2.0")
def rank(node: Node) -> bool:
    """Tensors have at most rank 4."""
    return any(x.rank > _MAX_RANK for x in _shaped(node))


@documented(since="3.0")
def rank_outside_windows(node: Node) -> bool:
    """Tensors have at most rank 4, or 5 in a 3-D convolution or pool."""
    return any(x.rank > _MAX_RANK + (node.op in _WINDOWS) for x in _shaped(node))


@documented()
def length(node: Node) -> bool:
    """Each dimension is from 1 to 65535.

    A Concat may make a longer one that nothing reads. That is the reported cure for a wide FULLY_CONNECTED on 5.0.
    """
    if node.op in VIEWS:
        return _is_joined(node.inputs[0]) and _is_too_long(node.inputs[0])
    return any(map(_is_too_long, node.inputs if node.op == "Concat" and not node.output.uses else _shaped(node)))


@documented(until="2.0")
def batch(node: Node) -> bool:
    """The batch of an image is at most 255, except in a convolution or a fully connected layer."""
    return node.op not in _CONVOLUTIONS and any(map(_has_large_batch, _shaped(node)))


@documented(scope=Scope.EDGE)
def view_shape(x: Value, reader: Node) -> bool:
    """A tensor of a rank above 4, or with a dimension outside 1 to 65535, can be neither reshaped nor reshaped to."""
    return _viewed(x, reader) and (x.rank > _MAX_RANK or _is_too_long(x))


@documented(scope=Scope.EDGE, until="2.0")
def view_batch(x: Value, reader: Node) -> bool:
    """An image with a batch above 255 can be neither reshaped nor reshaped to."""
    return _viewed(x, reader) and _has_large_batch(x)


@documented(scope=Scope.INPUT)
def input_shape(x: Value) -> bool:
    """An input has a rank above 4 or a dimension outside 1 to 65535, and a rewrite keeps the shapes of inputs."""
    return any(view_shape.is_exceeded(x, reader) for reader in x.readers)


@documented(scope=Scope.OUTPUT)
def output_shape(x: Value) -> bool:
    """An output has a rank above 4 or a dimension outside 1 to 65535, and a rewrite keeps the shapes of outputs."""
    return bool(x.producer and view_shape.is_exceeded(x, x.producer))


@documented(scope=Scope.OUTPUT, until="2.0")
def output_batch(x: Value) -> bool:
    """An output is an image with a batch above 255, and a rewrite keeps the shapes of outputs."""
    return bool(x.producer and view_batch.is_exceeded(x, x.producer))


# Moving data


def _strided_axes(node: Node) -> set[int]:
    x, axes, steps = node.inputs[0], node["axes"], node["steps"]
    if steps is None:
        return set()
    listed = range(steps.size) if axes is None else axes.data.tolist()
    return {axis % x.rank for axis, step in zip(listed, steps.data.tolist(), strict=True) if step != 1}


def _strides_last_axis(node: Node) -> bool:
    return node.inputs[0].rank - 1 in _strided_axes(node)


@documented("Slice", since="3.0")
def last_stride(node: Node) -> bool:
    """A Slice's step along the last axis must be 1."""
    return _strides_last_axis(node)


@inferred("Slice", until="2.0")
def last_stride_as_on_3(node: Node) -> bool:
    """A Slice's step along the last axis must be 1 on MDLA 3.0, and is not known to be free here."""
    return _strides_last_axis(node)


@inferred("Slice")
def channel_stride(node: Node) -> bool:
    """A Slice's step along the last axis must be 1, and conversion may put the channels last."""
    return node.inputs[0].rank > 2 and 1 in _strided_axes(node)


@documented("Pad", since="3.0")
def mirror_padding(node: Node) -> bool:
    """Padding by reflection takes rank 4, and only the height and width."""
    if node["mode"] != "reflect":
        return False
    x, widths = node.inputs[0], node["pads"].data.reshape(2, -1).any(axis=0)
    axes = node["axes"].data.tolist() if node["axes"] else range(x.rank)
    return x.rank != 4 or any(is_padded and axis % 4 < 2 for axis, is_padded in zip(axes, widths, strict=True))


@reported("Gather", since="3.0")
def gather_one(node: Node) -> bool:
    """A Gather by one constant index finds no execution plan."""
    return node.inputs[1].is_constant and node.inputs[1].rank == 0


@inferred("Gather", since="3.0")
def gather_several(node: Node) -> bool:
    """A Gather by one constant index is refused, and the vendor's table has no GATHER for several."""
    return node.inputs[1].is_constant


@inferred("DepthToSpace", since="3.0")
def depth_to_space_order(node: Node) -> bool:
    """TFLite has only the order DCR. onnx2tf makes up for CRD with a GATHER, which the vendor's table lacks."""
    return bool(node["mode"] != "DCR")


@documented("DequantizeLinear", since="3.0")
def dequantize_per_channel(node: Node) -> bool:
    """A tensor that is computed has one scale, not one for each channel."""
    return not node.inputs[0].is_constant and node.inputs[1].size > 1


# Products and functions


@reported("MatMul", until="2.0")
def batch_matmul(_: Node) -> bool:
    """BATCH_MATMUL, which a MatMul becomes, is an unsupported operation."""
    return True


@inferred("Attention Einsum", until="2.0")
def hidden_matmul(node: Node) -> bool:
    """Its products are converted like a MatMul, and BATCH_MATMUL is an unsupported operation."""
    return len(node.inputs) > 1


@inferred("Gemm", until="2.0")
def run_time_weights(node: Node) -> bool:
    """onnx2tf makes a BATCH_MATMUL of a Gemm whose weights are computed, and that is an unsupported operation."""
    return not _is_stored(node.inputs[1])


def _has_stored_matrix(node: Node) -> bool:
    return _is_stored(node.inputs[1]) and node.inputs[1].rank <= 2


@reported("MatMul", since="3.0")
def matmul_by_constant(node: Node) -> bool:
    """A MatMul by a constant matrix crashes the compiler at rank 2, and has an invalid rank at 4."""
    return _has_stored_matrix(node) and node.inputs[0].rank in (2, 4)


@inferred("MatMul", since="3.0")
def matmul_by_constant_at_other_ranks(node: Node) -> bool:
    """A MatMul by a constant matrix fails at ranks 2 and 4, and is not known to work at others."""
    return _has_stored_matrix(node)


@reported("Gelu", until="2.0")
def gelu(_: Node) -> bool:
    """GELU is an unsupported operation, in both its forms."""
    return True


@inferred("Gelu", since="3.0")
def exact_gelu(node: Node) -> bool:
    """The exact GELU is refused on MDLA 2.0 and 5.0, and the vendor's table for 3.0 has none."""
    return bool(node["approximate"] == "none")


@inferred("Erf")
def erf(_: Node) -> bool:
    """TFLite has no Erf. Conversion merges it with its neighbours into the exact GELU, which 2.0 and 5.0 refuse."""
    return True


@reported("Softmax", until="2.0")
def softmax_buffer(node: Node) -> bool:
    """A Softmax over 16 matrices of 256 by 256, or more, does not fit the internal buffers."""
    *stack, rows, columns = 1, 1, *node.output.sizes
    return math.prod(stack) >= 16 and min(rows, columns) >= 256


# Windows. Those of 3.0 are not known.


def _filter(node: Node) -> Value:
    return node.inputs[3 if node.op == "QLinearConv" else 1]


def _window(node: Node) -> Iterator[tuple[int, int, int]]:
    """The kernel, stride and dilation along each axis."""
    kernel = _filter(node).sizes[2:]
    return zip(kernel, *(node[name] or [1] * len(kernel) for name in ("strides", "dilations")), strict=True)


def _is_depthwise(node: Node) -> bool:
    return bool(node["group"] > 1 and _filter(node).shape[1] == 1)


def _is_global(node: Node) -> bool:
    return node.op == "GlobalAveragePool" or (
        tuple(node["kernel_shape"]) == node.inputs[0].shape[2:] and not any(map(any, padding(node)))
    )


@documented(_CONV, until="2.0")
def conv_groups(node: Node) -> bool:
    """A Conv has one group, or one for each input channel."""
    return node["group"] > 1 and not _is_depthwise(node)


@documented(_CONV, until="2.0")
def conv_window(node: Node) -> bool:
    """A Conv's kernel is at most 16, and its stride is 1, 2, 3, 4 or 8."""
    return not _is_depthwise(node) and any(
        kernel > 16 or stride not in (1, 2, 3, 4, 8) for kernel, stride, _ in _window(node)
    )


@documented(_CONV, until="2.0")
def conv_dilation(node: Node) -> bool:
    """A Conv's dilation is 1, 2, 4 or 8, and a dilated one has stride 1."""
    _, strides, dilations = zip(*_window(node), strict=True)
    return not _is_depthwise(node) and (not {*dilations} <= {1, 2, 4, 8} or min(max(dilations), max(strides)) > 1)


@documented(_CONV, until="2.0")
def depthwise_window(node: Node) -> bool:
    """A depthwise Conv's kernel is at most 8, and its stride is at most 4 and at most the kernel."""
    return _is_depthwise(node) and any(kernel > 8 or stride > min(kernel, 4) for kernel, stride, _ in _window(node))


@documented(f"{_CONV} AveragePool", until="2.0")
def window_padding(node: Node) -> bool:
    """A window's padding is at most 15, and a window of 1 by 1 has none."""
    widest = max(map(max, padding(node)))
    return widest > (15 if max(node["kernel_shape"]) > 1 else 0)


@documented(_CONV, until="2.0")
def conv_channels(node: Node) -> bool:
    """A Conv has at most 4095 input channels of 16 bits, or 8194 of 8 bits."""
    x = node.inputs[0]
    return x.sizes[1] > (8194 if x.dtype.itemsize == 1 else 4095)


@documented(_CONV, until="2.0")
def run_time_filter(node: Node) -> bool:
    """A filter that is computed needs a multiple of 16 output channels, and of 32 bytes of input channels."""
    weights = _filter(node)
    filters, channels, *_ = weights.sizes
    return not _is_stored(weights) and bool(filters % 16 or channels * min(weights.dtype.itemsize, 2) % 32)


@documented("AveragePool", until="2.0")
def pool_window(node: Node) -> bool:
    """An AveragePool's kernel is at most 8, unless it is global, and its stride is at most the kernel."""
    window = zip(node["kernel_shape"], node["strides"], strict=True)
    return not _is_global(node) and any(kernel > 8 or stride > kernel for kernel, stride in window)


@documented("AveragePool GlobalAveragePool", until="2.0")
def global_pool_area(node: Node) -> bool:
    """A global average is taken over at most 2^18 pixels."""
    return _is_global(node) and math.prod(node.inputs[0].sizes[2:]) > 2**18


LIMITS = limits_in(globals())
_IN_THE_TABLES: dict[Release, str] = {
    (2, 0): "Abs AveragePool Concat Conv GlobalAveragePool",
    (3, 0): """Abs Add AveragePool Concat Conv DepthToSpace DequantizeLinear Div Elu Gemm GlobalAveragePool HardSwish
        Max MaxPool Min Mul Neg Pad Pow ReduceMean Slice Sub""",
}
_CAVEAT = (
    "ncc-tflite was not run: {} rests on the first rows of the vendor's tables and on users' reports. "
    "Its limits bind the converted TFLite graph, its buffers may refuse more, and it computes in float16. "
    "Models have compiled and given wrong numbers, so compare outputs on your board."
)

TARGETS = tuple(
    Target(
        name=(name := f"mdla-{spell_release(release)}"),
        description=f"MediaTek MDLA {spell_release(release)}, through TFLite and ncc-tflite",
        evidence=Evidence.DOCUMENTED,
        limits=tuple(limit for limit in LIMITS if limit.holds_in(release)),
        known_operators=frozenset(operators.split()),
        caveat=_CAVEAT.format(name),
    )
    for release, operators in _IN_THE_TABLES.items()
)
