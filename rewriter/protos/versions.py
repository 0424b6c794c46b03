"""The opset imports and the IR version of a model."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import onnx
from onnx import TensorProto, defs, helper

from .scopes import DEFAULT_DOMAINS, all_graphs, all_nodes

FIRST_IR_WITH_DEFAULTS = 4  # Before it, every initializer is also an input, and is constant all the same.
OLDEST_OPSET = 7

_FIRST_IR_WITH_SPARSE = 6
_FIRST_IR_WITH_FUNCTIONS = 8
_LAST_TYPE_OF_IR = {
    4: TensorProto.BFLOAT16,
    9: TensorProto.FLOAT8E5M2FNUZ,
    10: TensorProto.INT4,
    11: TensorProto.FLOAT4E2M1,
    12: TensorProto.FLOAT8E8M0,
    13: TensorProto.INT2,
}


def default_opset(owner: onnx.ModelProto | onnx.FunctionProto) -> int | None:
    return next((entry.version for entry in owner.opset_import if entry.domain in DEFAULT_DOMAINS), None)


def import_domains(proto: onnx.ModelProto, opset: int, versions: Mapping[str, int]) -> None:
    """Imports the default domain at `opset`, and every other domain that the nodes have come to use."""
    used = {node.domain for graph in all_graphs(proto.graph) for node in graph.node} - {"ai.onnx"}
    imported = {"" if entry.domain == "ai.onnx" else entry.domain for entry in proto.opset_import}
    for domain in sorted(used - imported):
        proto.opset_import.add(domain=domain, version=versions.get(domain, 1))
    for entry in proto.opset_import:
        if entry.domain in DEFAULT_DOMAINS:
            entry.version = opset


def use_oldest_versions(proto: onnx.ModelProto) -> None:
    """Stamps the model with the oldest IR, and the oldest of ONNX's other domains, that say the same."""
    for entry in proto.opset_import:
        if entry.domain.startswith("ai.onnx."):
            used = {node.op_type for node in all_nodes(proto) if node.domain == entry.domain}
            if all(defs.has(op, entry.version, entry.domain) for op in used):
                schemas = (defs.get_schema(op, entry.version, entry.domain) for op in used)
                entry.version = max((schema.since_version for schema in schemas), default=1)
    proto.ir_version = oldest_ir(proto)


def oldest_ir(proto: onnx.ModelProto) -> int:
    return max(FIRST_IR_WITH_DEFAULTS, helper.find_min_ir_version_for(proto.opset_import, True), *_needs(proto))


def _needs(proto: onnx.ModelProto) -> Iterator[int]:
    for function in proto.functions:
        yield proto.ir_version if function.overload or function.attribute_proto else _FIRST_IR_WITH_FUNCTIONS
    for graph in all_graphs(proto.graph):
        declared = [value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)]
        newest = max([*declared, *(tensor.data_type for tensor in graph.initializer)], default=0)
        yield next((ir for ir, last in _LAST_TYPE_OF_IR.items() if newest <= last), proto.ir_version)
        if graph.sparse_initializer:
            yield _FIRST_IR_WITH_SPARSE
