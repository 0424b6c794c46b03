"""The parts of a split model: how they are made, stored and run in a chain."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import onnx
from onnx import helper

from ...engine.cuts import Role, ancestors, can_cross
from ...ir.dims import Size
from ...ir.graph import Node, Value
from ...ir.model import Model
from ...ir.writing import without_content
from ...protos.copying import copy_fields
from ...protos.files import ModelFile, load
from ...protos.saving import ModelWriter, remove_model
from ...protos.schemas import onnx_type
from ...protos.summary import interface_of
from ...protos.transaction import Transaction
from ...support.errors import InvalidModelError, UnsupportedModelError
from ...support.reports import PartSummary, SplitReport

MANIFEST_FORMAT = 1
MANIFEST_SUFFIX = "_split.json"


@dataclass(frozen=True)
class Split:
    """Up to three models. Run in order, each reads from the original's inputs and from the parts before it."""

    parts: dict[str, onnx.ModelProto]  # Under "pre", "core" and "post". Empty ones are left out.
    report: SplitReport

    @property
    def pre(self) -> onnx.ModelProto | None:
        return self.parts.get("pre")

    @property
    def core(self) -> onnx.ModelProto:
        return self.parts["core"]

    @property
    def post(self) -> onnx.ModelProto | None:
        return self.parts.get("post")


def extract(model: Model, roles: Mapping[Node, Role]) -> dict[str, onnx.ModelProto]:
    """The model must be as it was read. What depends on no input goes into every part that needs it."""
    graph, parts = model.graph, {}
    declarations = _Declarations(model)
    for role in Role:
        own = [node for node, assigned in roles.items() if assigned is role]
        made = [value for node in own for value in node.outputs]
        outputs = [value for value in graph.outputs if roles.get(value.producer, Role.POST) is role]  # type: ignore[arg-type]
        outputs += [v for v in made if not v.is_output and any(roles.get(reader, role) > role for reader in v.readers)]
        if outputs:
            nodes = {*own, *ancestors([*outputs, *(value for node in own for value in node.inputs)], stop_at=roles)}
            parts[str(role)] = _part(model, [node for node in graph if node in nodes], outputs, declarations)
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


def save_split(split: Split, folder: Path, stem: str, source: ModelFile, is_external: Mapping[str, bool]) -> None:
    """Parts that an earlier split of this name left, and this one lacks, are removed.

    Several parts cannot be replaced at once. While they are, the manifest lists stand-ins for the new ones.
    """
    manifest, report, listed = folder / f"{stem}{MANIFEST_SUFFIX}", split.report, set[Path]()
    with suppress(InvalidModelError):
        listed = set(_listed_files(manifest))
    # Two sets, since a run that was killed may have left one of them in use.
    sets = [{str(role): folder / f".{stem}_{role}.{turn}.onnx" for role in Role} for turn in (1, 2)]
    stand_ins = next((names for names in sets if listed.isdisjoint(names.values())), sets[0])
    all_stand_ins = [path for names in sets for path in names.values()]
    was_cut_short = not listed.isdisjoint(all_stand_ins)
    with Transaction() as transaction:
        transaction.make_folder(folder)
        writers = {
            part.role: ModelWriter(
                deepcopy(split.parts[part.role]), folder / part.file, transaction, source, is_external[part.role]
            )
            for part in report.parts
        }
        if listed:
            for role, writer in writers.items():
                writer.write_stand_in(stand_ins[role])
            parts = tuple(replace(part, file=stand_ins[part.role].name) for part in report.parts)
            transaction.write(manifest, [_manifest(replace(report, parts=parts))])
        for stale in (folder / f"{stem}_{role}.onnx" for role in Role if str(role) not in writers):
            if stale in listed or was_cut_short or not os.path.lexists(stale):  # A kill may have left traces of it.
                remove_model(stale, transaction, source)
        for writer in writers.values():
            writer.write()
        transaction.write(manifest, [_manifest(report)])
        for stand_in in all_stand_ins:
            transaction.remove(stand_in)


def _manifest(report: SplitReport) -> bytes:
    content = {"format": MANIFEST_FORMAT, "target": report.target, "outputs": report.outputs}
    return (json.dumps({**content, "parts": [asdict(part) for part in report.parts]}, indent=2) + "\n").encode()


def is_manifest(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and os.fspath(source).endswith(MANIFEST_SUFFIX)


def load_parts(manifest: Path) -> list[onnx.ModelProto]:
    return [load(path).proto for path in _listed_files(manifest)]


def _listed_files(manifest: Path) -> list[Path]:
    try:
        content = json.loads(manifest.read_bytes())
        if content["format"] > MANIFEST_FORMAT:
            raise InvalidModelError(f"{manifest} was written by a newer rewriter")
        return [manifest.with_name(part["file"]) for part in content["parts"]]
    except OSError as error:
        raise InvalidModelError(f"{manifest}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError) as error:
        raise InvalidModelError(f"{manifest} is not the manifest of a split: {error!r}") from None
