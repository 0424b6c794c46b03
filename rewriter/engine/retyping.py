"""Turns one float type into float32 throughout a model, for backends that have no other."""

from __future__ import annotations

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from ..language.rewriting import Exactness
from ..protos.renaming import rename_values
from ..protos.scopes import DEFAULT_DOMAINS, Names, all_graphs, all_nodes
from ..protos.weights import all_tensors, decode

HALVES = frozenset((TensorProto.FLOAT16, TensorProto.BFLOAT16))
_NAME_A_TYPE = ("to", "dtype", "output_dtype", "output_datatype", "precision", "softmax_precision", "stash_type")


@dataclass(frozen=True)
class Retyping:
    types: frozenset[int]
    keeps_interface: bool  # By a Cast behind each input and before each output.

    @property
    def name(self) -> str:
        return "narrow_to_float32" if TensorProto.DOUBLE in self.types else "widen_to_float32"

    @property
    def exactness(self) -> Exactness:
        """Widening keeps the real function. Another interface is a liberty that the user has to grant."""
        return Exactness.ROUNDING if self.keeps_interface and self.types <= HALVES else Exactness.APPROXIMATE


def element_types(proto: onnx.ModelProto) -> set[int]:
    """Those of its weights, its declarations and its Casts, from which all others follow."""
    types = {declared.elem_type for declared in _declarations(proto)} | {a.i for a in _type_attributes(proto)}
    return types | {tensor.data_type for tensor in all_tensors(proto)}


def retypings(proto: onnx.ModelProto) -> Iterator[Retyping]:
    """The ways to rid the model of floats other than float32, the mildest first."""
    present = element_types(proto)
    if any(node.op_type == "BitCast" for node in all_nodes(proto)):
        return
    interface = {value.type.tensor_type.elem_type for value in (*proto.graph.input, *proto.graph.output)}
    for types in dict.fromkeys((HALVES & present, (HALVES | {TensorProto.DOUBLE}) & present)):
        for keeps_interface in (True, False)[: bool(types) + bool(types & interface)]:
            yield Retyping(types, keeps_interface)


def retyped(source: onnx.ModelProto, retyping: Retyping) -> onnx.ModelProto:
    proto, types = deepcopy(source), retyping.types
    for tensor in all_tensors(proto):
        if tensor.data_type in types:
            tensor.CopyFrom(numpy_helper.from_array(_as_float32(tensor), tensor.name))
    for attribute in _type_attributes(proto):
        attribute.i = TensorProto.FLOAT if attribute.i in types else attribute.i
    for declared in _declarations(proto):
        declared.elem_type = TensorProto.FLOAT if declared.elem_type in types else declared.elem_type
    if retyping.keeps_interface:
        _restore_interface(proto.graph, source.graph)
    return proto


def _as_float32(tensor: TensorProto) -> np.ndarray[tuple[int, ...], np.dtype[np.float32]]:
    data = decode(tensor)
    if data.dtype == np.float64:  # The lowest float64 is a mask, and -inf would make NaN of a product with 0.
        largest = float(np.finfo(np.float32).max)
        data = np.where(np.isfinite(data), data.clip(-largest, largest), data)
    return data.astype(np.float32)


def _restore_interface(graph: onnx.GraphProto, source: onnx.GraphProto) -> None:
    names, stored = Names(graph), {tensor.name for tensor in graph.initializer}
    pairs = [(a, b) for a, b in zip(graph.input, source.input, strict=True) if a.name not in stored]
    fed = {declared.name for declared, _ in pairs}
    pairs += zip(graph.output, source.output, strict=True)
    changed = [(declared, original) for declared, original in pairs if declared.type != original.type]
    inner = {original.name: names.fresh("float32") for _, original in changed}
    rename_values(graph, inner)
    for declared, original in changed:
        declared.CopyFrom(original)
    for name, original in {original.name: original for _, original in changed}.items():
        if name in fed:
            graph.node.insert(0, helper.make_node("Cast", [name], [inner[name]], to=TensorProto.FLOAT))
        else:
            graph.node.append(helper.make_node("Cast", [inner[name]], [name], to=original.type.tensor_type.elem_type))


def _type_attributes(proto: onnx.ModelProto) -> Iterator[onnx.AttributeProto]:
    standard = (node for node in all_nodes(proto) if node.domain in DEFAULT_DOMAINS)
    return (a for node in standard for a in node.attribute if a.name in _NAME_A_TYPE and not a.ref_attr_name)


def _declarations(proto: onnx.ModelProto) -> Iterator[onnx.TypeProto.Tensor]:
    values = [value for function in proto.functions for value in function.value_info]
    values += [value for g in all_graphs(proto.graph) for value in (*g.input, *g.output, *g.value_info)]
    for value in values:
        declared = value.type
        while (kind := declared.WhichOneof("value")) in ("sequence_type", "optional_type"):
            declared = getattr(declared, kind).elem_type
        if declared.tensor_type.elem_type:
            yield declared.tensor_type
