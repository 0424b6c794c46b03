"""Limits on neighbours. OpenCV merges a layer with its only reader, and not always rightly."""

from __future__ import annotations

import numpy as np

from ...graph import Node, Value
from ...target import Effect, Scope, limit
from .arithmetic import ARITHMETIC, constant_operand, is_per_channel
from .operators import FUNCTIONS
from .tensors import live_inputs

_AFFINE = f"{ARITHMETIC} BatchNormalization Neg Pow"
_ACTIVATIONS = f"{_AFFINE} Clip Elu LeakyRelu PRelu Reciprocal Relu Sigmoid Tanh {FUNCTIONS}"
_MAKE_LAYERS = frozenset((*ARITHMETIC.split(), "Concat", "Max", "Mean", "Min", "Pow"))
_BLANKS = ("Cast", "Dropout", "Identity")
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
    while (node := _sole_source(value)) and len(chain) < 16:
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
    is_elementwise = source.op in (*ARITHMETIC.split(), "Max") and not _is_affine(source)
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
    return value.dtype.kind == "f" and any(other.op != reader.op for other in value.readers)


@limit(Effect.WRONG, _AFFINE, scope=Scope.EDGE, until="4.14")
def scale_after_grouped_deconvolution(value: Value, reader: Node) -> bool:
    """A factor is merged wrongly into a ConvTranspose with groups."""
    return _is_affine(reader) and any(n.op == "ConvTranspose" and n["group"] > 1 for n in _absorbers(value))


def _has_large_constant(node: Node) -> bool:
    constant = constant_operand(node) if node.op in ARITHMETIC.split() and _is_affine(node) else None
    return constant is not None and bool(np.abs(constant.data).max() > _LARGE)


@limit(Effect.WRONG, _AFFINE, scope=Scope.EDGE, until="4.6")
def large_steps_merged(value: Value, reader: Node) -> bool:
    """Scaling and shifting steps are merged, which overflows or rounds differently if their constants are large."""
    chain = _absorbers(value) if _is_affine(reader) else []
    is_merged = chain and (_is_affine(chain[0]) or chain[-1].op.startswith(("Conv", "Instance")))
    return bool(is_merged) and any(map(_has_large_constant, (reader, *chain)))


@limit(Effect.WRONG, "Mul", scope=Scope.EDGE, since="4.5.5")
def taken_for_celu(value: Value, reader: Node) -> bool:
    """Div, Elu and Mul in a row are taken for a Celu, which crashes the importer."""
    elu = value.producer
    quotient = elu.inputs[0].producer if elu and elu.op == "Elu" else None
    return bool(quotient and quotient.op == "Div" and reader.inputs[1] is value)


@limit(Effect.REFUSED, "Cast", scope=Scope.EDGE, until="4.8")
def cast_after_constant_product(value: Value, reader: Node) -> bool:
    """A Mul by a Constant node is merged into a Cast after it, even if others read it too."""
    source = value.producer
    factor = source.inputs[1].producer if source and source.op == "Mul" else None
    return bool(factor and factor.op == "Constant" and (value.uses > 1 or value.is_output))


@limit(Effect.WRONG, "BatchNormalization Div", scope=Scope.EDGE, until="4.6")
def shared_constant(value: Value, reader: Node) -> bool:
    """The importer overwrites a divisor, a mean or a variance, which spoils it for its other readers."""
    overwritten = reader.inputs[3:] if reader.op == "BatchNormalization" else reader.inputs[1:]
    return value.is_constant and value.uses > 1 and value in overwritten and (value.size > 1 or reader.op != "Div")


@limit(Effect.WRONG, scope=Scope.OUTPUT, until="4.5")
def output_read_further(value: Value) -> bool:
    """An output that is merged into the layer before it is overwritten by its only reader."""
    return value.uses == 1 and value.producer is not None


@limit(Effect.WRONG, "Mul", scope=Scope.EDGE, since="4.5.5")
def taken_for_hard_swish(value: Value, reader: Node) -> bool:
    """A Mul by a HardSigmoid is taken for a HardSwish, whatever the other factor is."""
    gate = value.producer
    if gate is None or gate.op != "HardSigmoid":
        return False
    return gate.inputs[0] not in reader.inputs or value.uses > 1 or value.is_output


@limit(Effect.REFUSED, "Add", scope=Scope.EDGE, since="4.10")
def taken_for_a_bias(value: Value, reader: Node) -> bool:
    """A constant added to a MatMul becomes its bias, whatever its shape and whoever else reads the product."""
    bias = constant_operand(reader)
    if bias is None or value.producer is None or value.producer.op != "MatMul":
        return False
    return value.is_output or value.uses > 1 or bias.shape != value.shape[-1:]


@limit(Effect.WRONG, "ReduceSum", scope=Scope.EDGE, since="4.5.5")
def taken_for_softmax(value: Value, reader: Node) -> bool:
    """The sum of an Exp is taken for part of a Softmax or LogSoftmax, whatever else is done with it."""
    return value.producer is not None and value.producer.op == "Exp"


@limit(Effect.WRONG, "Clip Div", scope=Scope.EDGE, since="5")
def taken_for_normalize(value: Value, reader: Node) -> bool:
    """A division by a ReduceL2 is taken for a normalization, whatever is divided."""
    return value.producer is not None and value.producer.op == "ReduceL2"


@limit(Effect.REFUSED, "Erf", scope=Scope.EDGE, since="4.8", until="4.8")
def taken_for_gelu(value: Value, reader: Node) -> bool:
    """The Erf of a quotient is taken for part of a Gelu, even if others read the steps between."""
    steps = [value, reader.output]
    while len(steps) < 4 and steps[-1].uses == 1:
        steps.append(steps[-1].readers[0].output)
    is_shared = any(step.uses > 1 or (step.is_output and step.uses) for step in steps)
    return value.producer is not None and value.producer.op == "Div" and is_shared


@limit(Effect.REFUSED, "Pow", scope=Scope.EDGE, since="4.8", until="4.8")
def taken_for_layer_norm(value: Value, reader: Node) -> bool:
    """The square of x less its mean is taken for part of a LayerNormalization, even if others read the steps."""
    mean = value.producer.inputs[1] if value.producer and value.producer.op == "Sub" else None
    if mean is None or mean.producer is None or mean.producer.op != "ReduceMean":
        return False
    steps = [mean, reader.output]
    while len(steps) < 7 and steps[-1].uses == 1:
        steps.append(steps[-1].readers[0].output)
    return value.uses > 2 or value.is_output or any(step.uses > 1 or (step.is_output and step.uses) for step in steps)


@limit(Effect.WRONG, "Softmax", scope=Scope.EDGE, since="5")
def negative_scale_before_softmax(value: Value, reader: Node) -> bool:
    """A factor moves into the Softmax after it, which then overflows if the factor is negative."""
    source = value.producer
    while source and _is_blank(source):
        source = source.inputs[0].producer
    factor = constant_operand(source) if source and source.op in ("Div", "Mul") else None
    return factor is not None and factor.size == 1 and factor.data.item() < 0
