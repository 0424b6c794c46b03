"""Limits in a model with free dimensions.

The importer chooses each layer by shapes that it works out with 0 for what is free. If a free length has a name, it
defers pools and Reshapes: a pool leaves the shape as it is, and a Reshape gives its operand, with any 0 and -1 in it.
So a free model is right only where those shapes cannot mislead it.
"""

from __future__ import annotations

from collections.abc import Sequence
from ctypes import c_int32, c_uint64
from functools import partial
from itertools import zip_longest

import onnx

from rewriter import Effect, Evidence, Node, Scope, Value, limit
from rewriter.authoring import Dataflow, ModelFile, Shape, declared_sizes, fed_inputs, spans

from .arithmetic import ARITHMETIC, constant_operand
from .operators import FUNCTIONS, REDUCTIONS
from .tensors import live_inputs

Imported = tuple[int, ...]

_BROADCASTS = f"{ARITHMETIC} Max Min Pow"
_VIEWS = "Reshape Slice Split Squeeze Unsqueeze"
_TAKE_FREE_SIZES = frozenset(
    f"""{FUNCTIONS} {REDUCTIONS} {_VIEWS} Add AveragePool BatchNormalization Cast Clip Concat Constant Conv
    ConvTranspose Div Dropout Elu Flatten Gelu Gemm GlobalAveragePool GlobalMaxPool Identity InstanceNormalization
    LayerNormalization LeakyRelu MatMul Max MaxPool Min Mish Mul Neg PRelu Pad Pow Reciprocal Relu Resize Sigmoid Sign
    Softmax Softplus Sub Sum Tanh Transpose""".split()
)


def has_free_sizes(model: onnx.ModelProto) -> bool:
    return any(None in (declared_sizes(tensor) or ()) for tensor in fed_inputs(model).values())


def _has_unnamed_sizes(model: onnx.ModelProto) -> bool:
    dims = [dim for tensor in fed_inputs(model).values() for dim in tensor.shape.dim[1:]]
    return any(dim.dim_value <= 0 and dim.dim_param[:1] in ("", "?") for dim in dims)


def _lacks_named_lengths(model: onnx.ModelProto) -> bool:
    """Whether it has free sizes, but the importer would not defer anything for them."""
    is_named = any(dim.dim_param for tensor in fed_inputs(model).values() for dim in tensor.shape.dim[1:])
    return has_free_sizes(model) and (_has_unnamed_sizes(model) or not is_named)


def _as_declared(value: Value) -> Imported:
    return tuple(size if isinstance(size, int) else 0 for size in value.known_shape or ())


def _axes(node: Node) -> list[int]:
    """Those that it works along, counted from the front."""
    rank = (node.output if node.op == "Unsqueeze" else node.inputs[0]).rank
    if node.op == "Split":
        return [node["axis"] % rank]
    every = range(node["starts"].size if node.op == "Slice" else rank)
    return [axis % rank for axis in (node["axes"].data.tolist() if node["axes"] else every)]


def _imported(pools: bool, value: Value, inputs: Sequence[Imported]) -> Imported:
    node, shape = value.producer, _as_declared(value)
    if node is None or value.is_constant or not inputs:
        return shape
    x = next((found for found, v in zip(inputs, node.inputs, strict=True) if not v.is_constant), shape)
    if node.op == "Reshape" and not pools and node["shape"].is_constant:
        return tuple(node["shape"].data.tolist())
    if node.op in (*REDUCTIONS.split(), *_VIEWS.split()[1:]) and len(x) == node.inputs[0].rank:
        return _imported_along_axes(node, x, shape)
    if node.op == "MatMul" and min(map(len, inputs)) > 1:
        stacks = _by_axis([factor[:-2] for factor in inputs])
        return (*(b if a == 1 else a for a, b in stacks), inputs[0][-2], inputs[1][-1])
    if len(x) != len(shape):
        return shape
    if node.op == "Transpose":
        return tuple(x[axis] for axis in node["perm"])
    if node.op == "Concat" and {len(part) for part in inputs} == {len(x)}:
        return tuple(sum(part[a] for part in inputs) if a == node["axis"] % len(x) else n for a, n in enumerate(x))
    if node.op == "Resize" and node["scales"] and node["scales"].size:
        return tuple(int(size * scale) for size, scale in zip(x, node["scales"].data, strict=False))
    if node.op == "Pad":
        return tuple(size + int(node["pads"].data[a :: len(x)].sum()) for a, size in enumerate(x))
    if node.op.startswith("Conv") or (pools and node["kernel_shape"]):
        return (x[0], shape[1], *(_windowed(node, axis, size) for axis, size in enumerate(x[2:])))
    if node.op in ("Gemm", "MatMul"):
        return (*x[:-1], shape[-1])
    is_made_anew = node.op in ("Flatten", "Reshape") or (pools and node.op.startswith("Global"))
    return shape if is_made_anew else x


def _imported_along_axes(node: Node, x: Imported, declared: Imported) -> Imported:
    axes = _axes(node)
    if len(declared) == len(x):
        return tuple(declared[axis] if axis in axes else size for axis, size in enumerate(x))
    if node.op == "Unsqueeze":
        sizes = iter(x)
        return tuple(1 if axis in axes else next(sizes) for axis in range(len(declared)))
    return tuple(size for axis, size in enumerate(x) if axis not in axes)


def _windowed(node: Node, axis: int, size: int) -> int:
    """A Conv divides without a sign, which rounds down only if its stride is a power of two."""
    stride, span, pads = node["strides"][axis], spans(node)[axis], sum(node["pads"][axis :: len(spans(node))])
    if node.op == "ConvTranspose":
        return int((size - 1) * stride + span - pads + node["output_padding"][axis])
    reach = size + pads - span
    return c_int32(c_uint64(reach).value // stride + 1).value if node.op == "Conv" else int(reach // stride + 1)


def _imported_with_broadcasts(pools: bool, value: Value, inputs: Sequence[Imported]) -> Imported:
    if inputs and value.producer and value.producer.op in _BROADCASTS.split():
        return tuple(max(1, *sizes) for sizes in _by_axis(inputs))
    return _imported(pools, value, inputs)


def _by_axis(shapes: Sequence[Imported]) -> list[Imported]:
    """The sizes that meet along each axis of a broadcast."""
    return list(zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1))[::-1]


# Whether pooling is applied depends on the release, and on whether the free dimensions have names.
_IMPORTERS = [Dataflow(partial(_imported, pools), _TAKE_FREE_SIZES) for pools in (False, True)]
_NEWER_IMPORTERS = [Dataflow(partial(_imported_with_broadcasts, pools), _TAKE_FREE_SIZES) for pools in (False, True)]


def _is_imported_truly(value: Value) -> bool:
    return all(imported(value) == _as_declared(value) for imported in _IMPORTERS)


def _has_only_free_batch(value: Value) -> bool:
    return all(isinstance(size, int) for size in value.shape[1:]) and value.rank > 1


@limit(Effect.REFUSED, scope=Scope.MODEL, when=has_free_sizes, since="4.5", until="4.5.3")
def free_sizes_with_several_inputs(file: ModelFile) -> bool:
    """With free dimensions, shapes are worked out as soon as one input is set, so there can be only one."""
    return len(fed_inputs(file.proto)) > 1


@limit(Effect.REFUSED, "AveragePool MaxPool", when=_has_unnamed_sizes, since="4.1.1", until="4.14")
def pooling_unnamed_sizes(node: Node) -> bool:
    """A free dimension that has no name counts as 0, on which a pool cannot be set up."""
    return not _has_only_free_batch(node.inputs[0])


def _checked_axes(node: Node) -> Sequence[int]:
    if node.op == "LayerNormalization":
        return range(node["axis"] % node.output.rank, node.output.rank)
    return [-1 if node.op == "MatMul" else 0 if node["transA"] else 1]


@limit(
    Effect.REFUSED,
    "Conv ConvTranspose Gemm InstanceNormalization LayerNormalization MatMul",
    when=has_free_sizes,
    until="4.14",
)
def channels_at_import(node: Node) -> bool:
    """The axes that a convolution, a product or a normalization has weights for must be known at import."""
    x = node.inputs[0]
    if node.op == "MatMul" and not node.inputs[1].is_constant:
        return False
    return any(imported(x)[axis] != x.shape[axis] for imported in _IMPORTERS for axis in _checked_axes(node))


@limit(Effect.WRONG, when=has_free_sizes, until="4.14", evidence=Evidence.INFERRED)
def needs_fixed_sizes(node: Node) -> bool:
    """The operator is set up at import from the sizes of its input, and some of the model's are free."""
    if node.op not in _TAKE_FREE_SIZES or node["auto_pad"] not in (None, "NOTSET") or node["sizes"]:
        return True
    if node.op in ("Slice", "Split", "Squeeze"):
        x = node.inputs[0]
        views = [imported(x) for imported in (*_IMPORTERS, *_NEWER_IMPORTERS)]
        return any(view[axis] != x.shape[axis] for view in views for axis in _axes(node))
    if node.op in REDUCTIONS.split():  # It marks the axes that it drops with -1.
        return not node["keepdims"] and any(-1 in imported(node.inputs[0]) for imported in _IMPORTERS)
    return node.op == "Flatten" and (node["axis"] != 1 or not _has_only_free_batch(node.inputs[0]))


def _changes_more_than_a_sample(node: Node) -> bool:
    """Whether the view does anything but rearrange or cut each sample of a batch, whose sizes are fixed."""
    if node.op not in ("Reshape", "Slice") or not _has_only_free_batch(node.inputs[0]):
        return True
    if node.op == "Reshape":
        wanted = node["shape"].data.tolist()
        return len(wanted) < 2 or wanted[0] != 0 or min(wanted[1:]) < 1
    return node["axes"] is None or node["axes"].data[0] <= 0 or not _is_imported_truly(node.inputs[0])


@limit(Effect.WRONG, _VIEWS, when=_lacks_named_lengths, until="4.14", evidence=Evidence.INFERRED)
def view_of_unnamed_sizes(node: Node) -> bool:
    """Unless a free dimension other than the batch has a name, the operator keeps the sizes that it saw at import."""
    return _changes_more_than_a_sample(node)


@limit(Effect.WRONG, _VIEWS, when=has_free_sizes, until="4.2", evidence=Evidence.INFERRED)
def view_of_free_sizes(node: Node) -> bool:
    """The operator keeps the sizes that it saw at import, and some of the model's are free."""
    return _changes_more_than_a_sample(node)


@limit(
    Effect.WRONG,
    f"{REDUCTIONS} InstanceNormalization MatMul",
    when=has_free_sizes,
    until="4.8",
    evidence=Evidence.INFERRED,
)
def sum_over_free_sizes(node: Node) -> bool:
    """Reductions, and products of two run-time tensors, are built from the sizes seen at import."""
    return node.op != "MatMul" or not node.inputs[1].is_constant


@limit(Effect.WRONG, REDUCTIONS, when=has_free_sizes, since="4.10", until="4.14")
def reduction_switched_off(node: Node) -> bool:
    """Once the axes of a reduction have all had the size 1, a loaded net skips it at every other size."""
    sizes = [node.inputs[0].shape[axis] for axis in _axes(node)]
    is_idle = node["keepdims"] and set(sizes) == {1}
    return not (is_idle or any(isinstance(size, int) and size > 1 for size in sizes))


@limit(Effect.REFUSED, "MatMul", when=has_free_sizes, since="4.10", until="4.14")
def factors_at_import(node: Node) -> bool:
    """The factors of a product must fit each other at import, where arithmetic turns a free size from 0 to 1."""
    for imported in _NEWER_IMPORTERS:
        left, right = map(imported, node.inputs)
        stacks = _by_axis([left[:-2], right[:-2]])
        if left[-1:] != right[-2:][:1] or any(len(set(sizes) - {1}) > 1 for sizes in stacks):
            return True
    return False


def _differ(node: Node, shapes: Sequence[Shape]) -> bool:
    """Whether the operands' shapes differ, other than along the axis of a Concat."""
    joined = node["axis"] % node.output.rank if node.op == "Concat" else node.output.rank
    return len({(*shape[:joined], *shape[joined + 1 :]) for shape in shapes}) > 1


@limit(Effect.REFUSED, f"{ARITHMETIC} Concat Max Min", when=has_free_sizes, until="4.6", evidence=Evidence.INFERRED)
def mismatch_at_import(node: Node) -> bool:
    """With free dimensions, the importer misjudges whether these operands have one shape."""
    operands = live_inputs(node)
    if operands and (constant := constant_operand(node)):
        looks_whole = any(imported(operands[0])[1:] == constant.sizes[1:] for imported in _IMPORTERS)
        seen = [imported(operands[0])[::-1] for imported in _IMPORTERS]
        conflicts = any(b not in (1, a) for view in seen for a, b in zip(view, constant.sizes[::-1], strict=False))
        return constant.size > 1 and (conflicts or (looks_whole and constant.rank == operands[0].rank))
    views = [[value.shape for value in operands], *([imported(v) for v in operands] for imported in _IMPORTERS)]
    return any(_differ(node, view) for view in views)


@limit(Effect.REFUSED, f"{_BROADCASTS} Concat", when=has_free_sizes, since="4.7", until="4.14")
def mismatch_after_broadcast(node: Node) -> bool:
    """At import, arithmetic gives a free dimension the size 1, which then differs from that of another branch."""
    views = [[imported(value) for value in node.inputs] for imported in _NEWER_IMPORTERS]
    if node.op == "Concat":
        return any(_differ(node, view) for view in views)
    return any(len(set(sizes) - {1}) > 1 for view in views for sizes in _by_axis(view))


@limit(
    Effect.REFUSED, "AveragePool Concat Flatten MaxPool Reshape Slice", when=has_free_sizes, since="4.1.1", until="4.2"
)
def early_free_sizes(node: Node) -> bool:
    """These operators cannot be set up on a free dimension."""
    return True


@limit(Effect.WRONG, "MatMul", when=has_free_sizes, since="5")
def vector_factor_resized(node: Node) -> bool:
    """A product with a constant vector on the right crashes once a loaded net is fed another size."""
    x, factor = node.inputs
    return factor.is_constant and factor.rank == 1 and not x.is_static
