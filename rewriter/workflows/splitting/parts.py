"""The parts of a split model, and how they are cut out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import onnx
from onnx import helper

from ...engine.cuts import TAIL, ancestors, can_cross, is_core
from ...ir.dims import Size
from ...ir.graph import Node, Value
from ...ir.model import Model
from ...ir.writing import without_content
from ...protos.copying import copy_fields
from ...protos.schemas import onnx_type
from ...protos.summary import interface_of
from ...support.errors import UnsupportedModelError
from ...support.reports import PartSummary, SplitReport, names_a_core

ONE_CORE = ("pre", "core", "post")


@dataclass(frozen=True)
class Split:
    """Several models. Run in order, each reads from the original's inputs and from the parts before it."""

    parts: dict[str, onnx.ModelProto]  # By their roles. Empty ones are left out.
    report: SplitReport

    @property
    def pre(self) -> onnx.ModelProto | None:
        return self.parts.get("pre")

    @property
    def cores(self) -> list[onnx.ModelProto]:
        return [part for role, part in self.parts.items() if names_a_core(role)]

    @property
    def core(self) -> onnx.ModelProto:
        """The first, if there are several."""
        return self.cores[0]

    @property
    def post(self) -> onnx.ModelProto | None:
        return self.parts.get("post")


def roles_of(stages: Mapping[Node, int]) -> dict[Node, str]:
    cores = sorted(filter(is_core, set(stages.values())))

    def role(stage: int) -> str:
        before = sum(core <= stage for core in cores)
        if is_core(stage):
            return "core" if len(cores) == 1 else f"core{before}"
        return "pre" if not before else "post" if before == len(cores) else f"between{before}"

    return {node: role(stage) for node, stage in sorted(stages.items(), key=lambda pair: pair[1])}


def extract(model: Model, roles: Mapping[Node, str]) -> dict[str, onnx.ModelProto]:
    """The model must be as it was read. What depends on no input goes into every part that needs it."""
    graph, parts, last = model.graph, {}, ONE_CORE[TAIL]
    declarations = _Declarations(model)
    for role in dict.fromkeys([*roles.values(), last]):
        own = [node for node in graph if roles.get(node) == role]
        made = [value for node in own for value in node.outputs]
        outputs = [value for value in graph.outputs if roles.get(value.producer, last) == role]  # type: ignore[arg-type]
        outputs += [v for v in made if not v.is_output and any(roles.get(x, role) != role for x in v.readers)]
        if outputs:
            nodes = {*own, *ancestors([*outputs, *(value for node in own for value in node.inputs)], stop_at=roles)}
            parts[role] = _part(model, [node for node in graph if node in nodes], outputs, declarations)
    return parts


class _Declarations:
    """The model's own where it has one. Elsewhere, equal free sizes get equal names."""

    def __init__(self, model: Model) -> None:
        source, self._names = model.source.graph, model.names
        self._own = {declared.name: declared for declared in (*source.output, *source.input)}
        self._sizes: dict[Size, str] = {
            size: dim.dim_param
            for value, declared in zip(model.graph.inputs, source.input, strict=True)
            for size, dim in zip(value.known_shape or (), declared.type.tensor_type.shape.dim, strict=False)
            if dim.dim_param
        }

    def __getitem__(self, value: Value) -> onnx.ValueInfoProto:
        if value.name in self._own:
            return self._own[value.name]
        if not can_cross(value):
            raise UnsupportedModelError(f"the model cannot be cut at {value.name!r}, whose type or rank is not known")
        for size in value.shape:
            if not isinstance(size, int) and size not in self._sizes:
                self._sizes[size] = self._names.fresh("free_size")
        shape = [size if isinstance(size, int) else self._sizes[size] for size in value.shape]
        return helper.make_tensor_value_info(value.name, onnx_type(value.dtype), shape)


def _part(
    model: Model, nodes: Sequence[Node], outputs: Sequence[Value], declarations: _Declarations
) -> onnx.ModelProto:
    source, part = model.source, onnx.ModelProto()
    copy_fields(source, part, but=("graph",))
    without_content(source.graph, part.graph)
    part.graph.ClearField("quantization_annotation")
    made = {value for node in nodes for value in node.outputs}
    read = dict.fromkeys(v for v in (*(v for node in nodes for v in node.inputs), *outputs) if v.name and v not in made)
    names, inner = {value.name for value in read}, {value.name for value in made.difference(outputs)}
    part.graph.node.extend(node.source for node in nodes if node.source)
    part.graph.initializer.extend(tensor for tensor in source.graph.initializer if tensor.name in names)
    part.graph.sparse_initializer.extend(s for s in source.graph.sparse_initializer if s.values.name in names)
    fed = [value for value in model.graph.inputs if value in read] + [value for value in read if value.producer]
    part.graph.input.extend(declarations[value] for value in fed)
    part.graph.output.extend(declarations[value] for value in outputs)
    part.graph.value_info.extend(declared for declared in source.graph.value_info if declared.name in inner)
    return part


def summarize_parts(parts: Mapping[str, onnx.ModelProto], stem: str) -> tuple[PartSummary, ...]:
    summaries, makers = [], dict[str, str]()
    for role, part in parts.items():
        inputs, outputs = interface_of(part)
        sources = {tensor.name: makers.get(tensor.name, "input") for tensor in inputs}
        summaries.append(PartSummary(role, f"{stem}_{role}.onnx", len(part.graph.node), inputs, outputs, sources))
        makers |= {tensor.name: role for tensor in outputs}
    return tuple(summaries)
