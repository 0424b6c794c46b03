"""Which operators a release of ONNX Runtime has a kernel for, at which versions and in which types."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from onnx import TensorProto, defs

from rewriter import Node, Value
from rewriter.authoring import onnx_type, spell, written_inputs

NEWEST_ML_OPSET = {"1.10": 2, "1.17": 4}


@dataclass(frozen=True)
class Kernel:
    versions: range
    types: dict[str, list[str]]  # By type variable.

    def takes(self, variable: str, kind: str) -> bool:
        allowed = self.types.get(variable, [kind])
        # It puts Casts around a float32 kernel for float16.
        return kind in allowed or (kind == "float16" and "float" in allowed) or ("*" in allowed and _is_ordinary(kind))


def _is_ordinary(kind: str) -> bool:
    return not kind.startswith(("complex", "float8"))


def table_of(release: str) -> Path:
    return Path(__file__).with_name(f"kernels-{release}.txt")


@cache
def kernels(release: str) -> dict[str, list[Kernel]]:
    table = defaultdict(list)
    for line in table_of(release).read_text("utf-8").splitlines():
        if not line.startswith("#"):
            op, first, last, *variables = line.split()
            types = {name: listed.split(",") for name, listed in (variable.split("=") for variable in variables)}
            table[op].append(Kernel(range(int(first), int(last) + 1), types))
    return dict(table)


def has_kernel(node: Node, release: str) -> bool:
    if node.op.startswith("ai.onnx.ml."):
        op, inputs = node.op, node.operands
        schema = defs.get_schema(op.rpartition(".")[2], NEWEST_ML_OPSET[release], "ai.onnx.ml")
    else:
        op, inputs = node.written_op if node.is_verbatim else spell(node, node.opset).op, written_inputs(node)
        schema = defs.get_schema(op, node.opset)
    operands = [*zip(schema.inputs, inputs, strict=False), *zip(schema.outputs, node.outputs, strict=False)]
    kinds = [(formal.type_str, _kind(value)) for formal, value in operands if not (value.is_absent or value.other_type)]
    return any(
        schema.since_version in kernel.versions and all(kernel.takes(*pair) for pair in kinds)
        for kernel in kernels(release).get(op, ())
    )


def _kind(value: Value) -> str:
    return TensorProto.DataType.Name(onnx_type(value.dtype)).lower()
