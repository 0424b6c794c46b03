"""Limits on neighbours. OpenCV merges a layer with its only reader, and not always rightly."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rewriter import Effect, Node, Scope, Value, limit
from rewriter.authoring import Dataflow, must_be_exact, value_range

from .arithmetic import ARITHMETIC, constant_operand, is_per_channel
from .free_sizes import has_free_sizes
from .operators import COMPARISONS, FUNCTIONS
from .tensors import live_inputs
from .windows import has_depthwise_kernel

_AFFINE = f"{ARITHMETIC} BatchNormalization Neg Pow"
_ACTIVATIONS = (
    f"{_AFFINE} Clip Elu LeakyRelu Gelu Mish PRelu Reciprocal Relu Shrink Sigmoid Sign Softplus Tanh {FUNCTIONS}"
)
_MAKE_LAYERS = frozenset(f"{ARITHMETIC} {COMPARISONS} Concat Max Mean Min Pow Where".split())
_BLANKS = ("Cast", "Dropout", "Identity")
_KEEP_BLOCKS = _MAKE_LAYERS.union(
    _BLANKS, f"{_ACTIVATIONS} AveragePool GlobalAveragePool GlobalMaxPool Pad Transpose".split()
)
_MAKE_BLOCKS = ("Conv", "ConvTranspose", "MaxPool")
_LONGEST_BLOCK = 16
_LARGE = 2.0**12  # Merging steps with constants past this visibly changes how they round.


def _is_blank(node: Node) -> bool:
    return node.op in _BLANKS or (node.op == "Squeeze" and node.inputs[0].rank == node.output.rank)


def _is_scalar_step(node: Node) -> bool:
    """Whether the node is a Power layer that only scales and shifts."""
    if node.op == "Pow":
        return node.inputs[1].is_constant and node.inputs[1].data.ravel().tolist() == [1]
    constant = constant_operand(node)
    return node.op == "Neg" or (node.op in ARITHMETIC.split() and constant is not None and constant.size == 1)


def _is_scale_layer(node: Node) -> bool:
    constant = constant_operand(node) if node.op in ARITHMETIC.split() else None
    is_whole_offset = node.op not in ("Mul", "Div") and constant is not None and constant.shape == node.output.shape
    return constant is not None and constant.size > 1 and not is_whole_offset


def _is_affine(node: Node) -> bool:
    return node.op == "BatchNormalization" or _is_scalar_step(node) or _is_scale_layer(node)


def _is_activation(node: Node) -> bool:
    return node.op not in ARITHMETIC.split() or _is_scalar_step(node)


def _is_per_channel_activation(node: Node) -> bool:
    return node.op == "BatchNormalization" or (node.op == "PRelu" and node.inputs[1].size > 1)


def _sole_source(value: Value) -> Node | None:
    """The node that may absorb the reader of this value."""
    return value.producer if value.uses == 1 and not value.is_constant else None


def _absorbers(value: Value) -> list[Node]:
    """Those that may absorb an affine reader: the source, and what has absorbed the source in turn."""
    chain: list[Node] = []
    while (node := _sole_source(value)) and len(chain) < _LONGEST_BLOCK:
        chain.append(node)
        if not (_is_blank(node) or _is_affine(node)):
            break
        value = live_inputs(node)[0]
    return chain


@limit(Effect.WRONG, _ACTIVATIONS, scope=Scope.EDGE, until="4.8")
def activation_after_product(value: Value, reader: Node) -> bool:
    """An activation or a scalar step is dropped after a MatMul of two run-time tensors."""
    source = _sole_source(value)
    return bool(source and source.op == "MatMul" and len(live_inputs(source)) == 2 and _is_activation(reader))


@limit(Effect.WRONG, _AFFINE, scope=Scope.EDGE, until="4.6")
def scale_after_power(value: Value, reader: Node) -> bool:
    """A scalar factor or offset after a Pow moves inside the power."""
    source = _sole_source(value)
    is_scalar = _is_scalar_step(reader) or (reader.op == "BatchNormalization" and reader.inputs[1].size == 1)
    return bool(source and source.op == "Pow" and is_scalar)


@limit(Effect.WRONG, "BatchNormalization PRelu", scope=Scope.EDGE, until="4.8")
def channels_after_flat_layer(value: Value, reader: Node) -> bool:
    """Merged into an elementwise layer below rank 4, or a MatMul above rank 2, it takes the wrong axis for channels."""
    source = _sole_source(value)
    if source is None or not _is_per_channel_activation(reader):
        return False
    is_elementwise = source.op in (*ARITHMETIC.split(), "Max", "Mean", "Min") and not _is_affine(source)
    return (is_elementwise and value.rank < 4) or (source.op == "MatMul" and value.rank > 2)


def _follows_channel_layer(value: Value) -> bool:
    return any(node.op.startswith("Conv") or node.op.endswith("Normalization") for node in _absorbers(value))


@limit(Effect.WRONG, ARITHMETIC, scope=Scope.EDGE, until="4.6")
def other_axis_after_channels(value: Value, reader: Node) -> bool:
    """After a convolution or normalization, a constant along any axis is taken to be along the channels."""
    constant = constant_operand(reader)
    is_across = constant is not None and _is_scale_layer(reader) and not is_per_channel(constant, reader.output)
    return is_across and _follows_channel_layer(value)


@limit(Effect.REFUSED, "Add Sub Sum", scope=Scope.EDGE, until="4.2")
def whole_offset_after_channels(value: Value, reader: Node) -> bool:
    """After a convolution or normalization, even an offset as large as the tensor is taken for a bias."""
    constant = constant_operand(reader)
    is_whole = constant is not None and constant.size > 1 and not is_per_channel(constant, reader.output)
    return is_whole and _follows_channel_layer(value)


@limit(Effect.WRONG, scope=Scope.EDGE, since="4.7", until="4.14")
def weights_also_an_operand(value: Value, reader: Node) -> bool:
    """Some operators turn a constant into a layer, and others can then no longer read it as weights."""
    if not value.is_constant or value.uses < 2 or reader.op in _MAKE_LAYERS:
        return False
    roles = {(other.op, other.inputs[0] is value) for other in value.readers}
    return value.dtype.kind == "f" and len(roles) > 1


@limit(Effect.WRONG, _AFFINE, scope=Scope.EDGE, until="4.14")
def scale_after_grouped_deconvolution(value: Value, reader: Node) -> bool:
    """A factor is merged wrongly into a ConvTranspose with groups."""
    return _is_affine(reader) and any(n.op == "ConvTranspose" and n["group"] > 1 for n in _absorbers(value))


@limit(Effect.WRONG, _AFFINE, scope=Scope.EDGE, when=has_free_sizes, until="4.14")
def bias_merged_at_each_size(value: Value, reader: Node) -> bool:
    """A factor or an offset is merged into the bias of a ConvTranspose again at each new size that a net is fed."""
    return _is_affine(reader) and any(node.op == "ConvTranspose" for node in _absorbers(value))


@limit(Effect.WRONG, _AFFINE, scope=Scope.EDGE, when=has_free_sizes, until="4.2")
def steps_merged_at_each_size(value: Value, reader: Node) -> bool:
    """A factor or an offset is merged into a scalar step before it again at each new size that a net is fed."""
    return _is_affine(reader) and any(map(_is_scalar_step, _absorbers(value)))


def _has_large_constant(node: Node) -> bool:
    constant = constant_operand(node) if node.op in ARITHMETIC.split() and _is_affine(node) else None
    return constant is not None and bool(np.abs(constant.data).max() > _LARGE)


@limit(Effect.WRONG, _AFFINE, scope=Scope.EDGE, until="4.6")
def large_steps_merged(value: Value, reader: Node) -> bool:
    """Scaling and shifting steps are merged, which overflows or rounds differently if their constants are large."""
    chain = _absorbers(value) if _is_affine(reader) else []
    is_merged = chain and (_is_affine(chain[0]) or chain[-1].op.startswith(("Conv", "Instance")))
    return bool(is_merged) and any(map(_has_large_constant, (reader, *chain)))


@limit(Effect.WRONG, _AFFINE, scope=Scope.EDGE, until="4.6")
def steps_merged_before_threshold(value: Value, reader: Node) -> bool:
    """Scaling and shifting steps are merged, which changes a last bit that is rounded or compared later."""
    chain = [node for node in _absorbers(value) if not _is_blank(node)] if _is_affine(reader) else []
    if not chain or not _is_affine(chain[0]) or (chain[0].op in ("Mul", "Neg") and reader.op in ("Add", "Sub")):
        return False
    return must_be_exact(reader.output) and not (value_range(value).is_whole and value_range(reader.output).is_whole)


@limit(Effect.WRONG, "BatchNormalization Div", scope=Scope.EDGE, until="4.6")
def shared_constant(value: Value, reader: Node) -> bool:
    """The importer overwrites a divisor, a mean or a variance, which spoils it for its other readers."""
    overwritten = reader.inputs[3:] if reader.op == "BatchNormalization" else reader.inputs[1:]
    return value.is_constant and value.uses > 1 and value in overwritten and (value.size > 1 or reader.op != "Div")


@limit(Effect.WRONG, scope=Scope.OUTPUT, until="4.5")
def output_read_further(value: Value) -> bool:
    """An output that is merged into the layer before it is overwritten by its only reader."""
    return value.uses == 1 and value.producer is not None


def _source_behind(value: Value, *skipped: str) -> Node | None:
    """The producer, past blanks and past Transposes, which OpenCV 5 drops where they cancel out."""
    source = value.producer
    while source and (_is_blank(source) or source.op in ("Transpose", *skipped)):
        source = source.inputs[0].producer
    return source


@limit(Effect.WRONG, "Softmax", scope=Scope.EDGE, since="5")
def scale_before_softmax(value: Value, reader: Node) -> bool:
    """A factor moves into the Softmax after it, which overflows if it is negative, and loses the axes that it adds."""
    source = _source_behind(value)
    factor = constant_operand(source) if source and source.op in ("Div", "Mul") else None
    if source is None or factor is None or factor.size != 1:
        return False
    return factor.data.item() < 0 or any(x.rank < factor.rank for x in live_inputs(source))


def _residual(value: Value, reader: Node) -> tuple[Node, Value] | None:
    """The Conv that makes the value, and the other term of the sum, if the Conv may add itself onto that in place."""
    chain = _absorbers(value)
    other = reader.inputs[reader.inputs[0] is value]
    is_fused = chain and chain[-1].op == "Conv" and all(node.op not in ARITHMETIC.split() for node in chain)
    return (chain[-1], other) if is_fused and other.shape == value.shape else None


def _runs_before(node: Node) -> set[Node]:
    """Some of the nodes that this one depends on: as many as a residual block has."""
    found: set[Node] = set()
    nearest = {node}
    for _ in range(_LONGEST_BLOCK):
        nearest = {value.producer for step in nearest for value in step.inputs if value.producer} - found
        found |= nearest
    return found


@limit(Effect.WRONG, "Add", scope=Scope.EDGE, since="4.7", until="4.7")
def residual_still_needed(value: Value, reader: Node) -> bool:
    """A Conv adds its result onto the other term of a sum in place, even if that is an input or is read later."""
    if (found := _residual(value, reader)) is None:
        return False
    convolution, other = found
    if other.is_constant:
        return other.uses > 1
    return other.is_output or other.producer is None or not set(other.readers) <= {reader, *_runs_before(convolution)}


@limit(Effect.REFUSED, "Add", scope=Scope.EDGE, since="4.7", until="4.14")
def residual_in_shared_buffer(value: Value, reader: Node) -> bool:
    """A Conv adds its result onto the other term of a sum in place, even if a Concat or a Split makes that."""
    found = _residual(value, reader)
    return bool(found and found[1].producer and found[1].producer.op in ("Concat", "Split"))


@limit(Effect.REFUSED, "Add", scope=Scope.EDGE, since="4.7", until="4.7")
def residual_after_depthwise(value: Value, reader: Node) -> bool:
    """A sum is merged into a depthwise 3x3 Conv, which cannot add."""
    found = _residual(value, reader)
    return bool(found and not found[1].is_constant and has_depthwise_kernel(found[0]))


@limit(Effect.REFUSED, "Add", scope=Scope.EDGE, since="4.8", until="4.14")
def residual_after_volume(value: Value, reader: Node) -> bool:
    """A sum is merged into a Conv of one axis or three, which cannot add."""
    return value.rank != 4 and _residual(value, reader) is not None


@limit(Effect.REFUSED, "Add Sum", scope=Scope.EDGE, since="5")
def broadcast_residual(value: Value, reader: Node) -> bool:
    """A sum of two computed tensors is merged into the Conv that makes one, which cannot broadcast."""
    if not any(other.producer and other.shape != value.shape for other in live_inputs(reader)):
        return False
    source = _source_behind(value, "BatchNormalization")
    return source is not None and source.op == "Conv"


def _may_be_blocked(value: Value, inputs: Sequence[bool]) -> bool:
    return any(inputs) or (value.producer is not None and value.producer.op in _MAKE_BLOCKS)


_is_blocked = Dataflow(_may_be_blocked, _KEEP_BLOCKS)


@limit(Effect.REFUSED, "GroupNormalization InstanceNormalization PRelu", scope=Scope.EDGE, since="5")
def channels_in_blocks(value: Value, reader: Node) -> bool:
    """MaxPool and the convolutions leave their channels in blocks, which these operators read only in an image."""
    return value.rank != 4 and _is_blocked(value)


@limit(Effect.REFUSED, "Reshape", scope=Scope.EDGE, since="5")
def blocks_reshaped(value: Value, reader: Node) -> bool:
    """A Reshape to four axes that copies the channels with a 0 leaves them in blocks, which it then miscounts."""
    shape = reader["shape"]
    return shape.is_constant and shape.size == 4 and shape.data[1] == 0 and _is_blocked(value)


@limit(Effect.REFUSED, "Gather GatherElements ScatterND", scope=Scope.EDGE, since="4.7", until="4.14")
def shared_indices(value: Value, reader: Node) -> bool:
    """Constant indices become a layer of floats, which misleads their other readers."""
    return value.is_constant and value.uses > 1 and value is reader.inputs[1]
