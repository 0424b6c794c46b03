"""A model with its inputs, in a form that is easy to cut and to vary."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ...engine.checking import find_blockers
from ...ir.amending import Amended
from ...ir.graph import Array, Graph, Value
from ...ir.inference import TypeConflict
from ...ir.model import FixedInputs, Model, read_graph
from ...protos.copying import copy_fields
from ...protos.files import ModelFile
from ...protos.schemas import onnx_type
from ...protos.scopes import fed_inputs, names_read
from ...protos.versions import default_opset
from ...running.feeds import Feed
from ...running.runtime import all_on_runtime
from ...support.errors import Declined, RewriterError
from ...targets.target import Target

_FEW_ELEMENTS = 1 << 20

# What reading a model raises if a variation has made nonsense of it.
MALFORMED = (
    RewriterError,
    Declined,
    TypeConflict,
    onnx.shape_inference.InferenceError,
    ArithmeticError,
    LookupError,
    TypeError,
    ValueError,
)


@dataclass(frozen=True, eq=False)
class Sketch:
    header: onnx.ModelProto  # Without a graph.
    nodes: tuple[onnx.NodeProto, ...]
    inputs: Mapping[str, Sequence[Array]]  # For each, its value in each run.
    outputs: tuple[str, ...]
    constants: Mapping[str, Array] = field(default_factory=dict)
    free: Mapping[str, Collection[int]] = field(default_factory=dict)  # The inputs' free axes.
    in_nodes: frozenset[str] = frozenset()  # The constants that a Constant node holds.

    def __getstate__(self) -> dict[str, object]:
        """Without what is cached."""
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @staticmethod
    def of(model: onnx.ModelProto, feeds: Sequence[Feed]) -> Sketch:
        copy_fields(model, header := onnx.ModelProto(), but=("graph", "metadata_props", "doc_string"))
        header.ir_version, graph = max(header.ir_version, 4), read_graph(model)
        held = [node.output for node in graph if node.op == "Constant"]
        return Sketch(
            header,
            tuple(node.source for node in graph if node.source and node.op != "Constant"),
            {name: [feed[name] for feed in feeds] for name in fed_inputs(model)},
            tuple(value.name for value in graph.outputs),
            {value.name: value.data for value in (*graph.initializers, *held)},
            {value.name: _free_axes(value) for value in graph.inputs if not value.stored},
            frozenset(value.name for value in held),
        )

    @property
    def opset(self) -> int:
        return default_opset(self.header) or 0

    @property
    def feeds(self) -> list[Feed]:
        runs = max(map(len, self.inputs.values()), default=1)
        return [{name: values[run] for name, values in self.inputs.items()} for run in range(runs)]

    @cached_property
    def arrays(self) -> dict[str, Array]:
        """The first value of each input, and the constants."""
        return {name: values[0] for name, values in self.inputs.items()} | dict(self.constants)

    @cached_property
    def complexity(self) -> int:
        """Of two that show the same, the one with less is the better witness."""
        attributes = sum(len(node.attribute) for node in self.nodes) + len(self.in_nodes.intersection(self.constants))
        return 100 * len(self.nodes) + 5 * attributes + sum(array.size for array in self.arrays.values())

    def _written(self) -> onnx.ModelProto:
        model = onnx.ModelProto()
        model.CopyFrom(self.header)
        graph, read = model.graph, {*self.outputs, *(name for node in self.nodes for name in names_read(node))}
        graph.name = "witness"
        for name, (first, *_) in self.inputs.items():
            free = self.free.get(name, ())
            shape = [f"n{size}_{axis}" if axis in free else size for axis, size in enumerate(first.shape)]
            graph.input.append(helper.make_tensor_value_info(name, onnx_type(first.dtype), shape))
        for tensor in (numpy_helper.from_array(data, name) for name, data in self.constants.items() if name in read):
            if tensor.name in self.in_nodes:
                graph.node.append(helper.make_node("Constant", [], [tensor.name], value=tensor))
            else:
                graph.initializer.append(tensor)
        graph.node.extend(self.nodes)
        graph.output.extend(map(helper.make_empty_tensor_value_info, self.outputs))
        return model

    @cached_property
    def _read(self) -> Model | None:
        model = self._written()
        try:
            read = Model(model, FixedInputs(weights=True))
            for declared, value in zip(model.graph.output, read.graph.outputs, strict=True):
                if value.known_dtype is not None:
                    sizes = [size if isinstance(size, int) else None for size in value.known_shape or ()]
                    shape = None if value.known_shape is None else sizes
                    declared.type.CopyFrom(helper.make_tensor_type_proto(onnx_type(value.dtype), shape))
            onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
        except MALFORMED:
            return None
        return read

    @property
    def is_valid(self) -> bool:
        return self._read is not None

    @property
    def model(self) -> onnx.ModelProto:
        assert self._read
        return self._read.source

    @property
    def graph(self) -> Graph:
        assert self._read
        return self._read.graph

    @cached_property
    def values(self) -> dict[str, Value]:
        ends = (*self.graph.inputs, *self.graph.initializers)
        return {value.name: value for value in (*ends, *(value for node in self.graph for value in node.outputs))}

    @property
    def element_counts(self) -> list[int]:
        """Of each tensor that is computed, as far as its sizes are fixed."""
        shapes = (value.known_shape or () for node in self.graph for value in node.outputs)
        return [math.prod(size for size in shape if isinstance(size, int)) for shape in shapes]

    def fits(self, target: Target) -> bool:
        try:
            return not any(find_blockers(ModelFile(self.model), target, self._read, Amended(self.model)))
        except MALFORMED:
            return False

    def part(self, kept: Collection[int]) -> Sketch | None:
        """Only those nodes, fed with what the others gave them. None if nothing would be left to feed."""
        nodes = tuple(node for index, node in enumerate(self.nodes) if index in kept)
        made = [name for node in nodes for name in node.output if name]
        read = dict.fromkeys(name for node in nodes for name in names_read(node))
        unread = [name for node in nodes if not any(map(read.__contains__, node.output)) for name in node.output]
        values = self.values
        outputs = [name for name in made if name in self.outputs or (name in unread and values[name].is_used)]
        cut = [name for name in read if name not in (*made, *self.inputs, *self.constants)]
        if (known_values := self._computed(cut)) is None:
            return None
        given = {name: known_values[name] for name in cut}
        if not all(isinstance(first, np.ndarray) for first, *_ in given.values()):
            return None
        live = self._live_names
        if not all(np.isfinite(x).all() for name in live & given.keys() for x in given[name] if x.dtype.kind == "f"):
            return None  # Only the nodes that make a mask show that it is one.
        inputs = {name: arrays for name, arrays in {**self.inputs, **given}.items() if name in read and name in live}
        known = {**self.constants, **{name: arrays[0] for name, arrays in given.items() if name not in live}}
        part = replace(
            self,
            nodes=nodes,
            inputs=inputs,
            outputs=tuple(outputs),
            constants={name: data for name, data in known.items() if name in read},
            free={name: _free_axes(values[name]) if any(self.free.values()) else () for name in inputs},
        )
        return part if inputs and outputs and part.is_valid else None

    @cached_property
    def _live_names(self) -> set[str]:
        """Of the tensors that depend on the inputs' content."""
        live = set(self.inputs)
        for node in self.nodes:
            if node.op_type not in ("Shape", "Size") and live.intersection(names_read(node)):
                live.update(node.output)
        return live

    def _computed(self, names: Sequence[str]) -> dict[str, tuple[Array, ...]] | None:
        """A small model gives all its tensors at once, as the next cut will want others."""
        if not self._known.keys() >= set(names):
            if sum(self.element_counts) < _FEW_ELEMENTS:
                names = [name for node in self.nodes for name in node.output if name]
            last = max(index for index, node in enumerate(self.nodes) if set(node.output).intersection(names))
            head = replace(self, nodes=self.nodes[: last + 1], outputs=tuple(names))._written()
            (results,) = all_on_runtime([(head, self.feeds)])
            if results is None:
                return None
            self._known.clear()
            self._known.update(zip(names, zip(*results, strict=True), strict=True))
        return self._known

    @cached_property
    def _known(self) -> dict[str, tuple[Array, ...]]:
        return {}


def _free_axes(value: Value) -> list[int]:
    return [axis for axis, size in enumerate(value.known_shape or ()) if not isinstance(size, int)]
