"""What a proto must meet before the engine reads it.

ONNX's own checker is no use as a whole: it refuses much that real exports hold and runtimes take, such as
unsorted nodes and outputs with no shape, and it copies every weight.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping

import onnx
from onnx import AttributeProto, TensorProto, checker, defs

from ..support.errors import InvalidModelError, NewerOpsetError
from .schemas import NEWEST_OPSET
from .scopes import subgraphs
from .versions import default_opset
from .weights import all_tensors, byte_size, is_external

MAX_SUBGRAPH_NESTING = 16

_MAX_RANK = 64  # NumPy's.
_ELEMENT_TYPES = frozenset(TensorProto.DataType.values())
_HEAVY = (AttributeProto.GRAPH, AttributeProto.TENSOR, AttributeProto.SPARSE_TENSOR)


def _check(condition: object, problem: str) -> None:
    if not condition:
        raise InvalidModelError(problem)


def validate(proto: onnx.ModelProto) -> None:
    _check(proto.graph.output, "not an ONNX model, or a truncated one: it has no graph with outputs")
    _check(proto.opset_import, "not an ONNX model, or a truncated one: it has no opset")
    opset = default_opset(proto)
    if opset and opset > NEWEST_OPSET:
        advice = "export it at an older one, or update rewriter"
        raise NewerOpsetError(f"its opset is {opset}, and the newest known is {NEWEST_OPSET}: {advice}")
    _Checker(proto.opset_import).graph(proto.graph, 0)
    for function in proto.functions:
        _Checker([*proto.opset_import, *function.opset_import], in_function=True).nodes(function.node, 0)
    for tensor in all_tensors(proto):
        _check_tensor(tensor)


def _check_text(names: Iterable[object]) -> None:
    # Protobuf hands over as bytes what it cannot decode.
    for name in names:
        if not isinstance(name, str):
            raise InvalidModelError(f"the name {name!r} is not UTF-8")


def _check_element_type(element: int, name: str) -> None:
    _check(element in _ELEMENT_TYPES, f"{name!r} has the unknown element type {element}")


def _check_tensor(tensor: TensorProto) -> None:
    name = tensor.name
    _check(tensor.data_type, f"the tensor {name!r} has no element type")
    _check_element_type(tensor.data_type, name)
    _check(len(tensor.dims) <= _MAX_RANK and min(tensor.dims, default=0) >= 0, f"{name!r} has an impossible shape")
    if is_external(tensor):
        entries = {entry.key: entry.value for entry in tensor.external_data}
        _check_text(entries.values())
        for key in ("offset", "length"):
            _check(entries.get(key, "0").isdecimal(), f"the external data of {name!r} has an invalid {key}")
        length = int(entries.get("length", 0))
        is_whole = length == 0 or length >= byte_size(tensor)  # ONNX Runtime takes 0 for a length that is not given.
    elif tensor.HasField("raw_data"):
        is_whole = len(tensor.raw_data) == byte_size(tensor) and tensor.data_type != TensorProto.STRING
    else:
        count = len(getattr(tensor, onnx.helper.tensor_dtype_to_field(tensor.data_type)))
        kind = TensorProto.DataType.Name(tensor.data_type)
        elements = math.prod(tensor.dims) * (1 + ("COMPLEX" in kind))
        # Types of two and four bits are packed, a byte to an entry. Those of six are not.
        is_whole = count == (elements if kind.startswith("FLOAT6E") else min(elements, byte_size(tensor)))
    _check(is_whole, f"the data of the tensor {name!r} does not match its shape {list(tensor.dims)}")


class _Checker:
    def __init__(self, imports: Iterable[onnx.OperatorSetIdProto], in_function: bool = False) -> None:
        versions = {"" if entry.domain == "ai.onnx" else entry.domain: entry.version for entry in imports}
        _check_text(versions)
        _check(all(0 < version < 2**31 for version in versions.values()), "the version of an opset is out of range")
        self._versions: Mapping[str, int] = versions
        self._in_function = in_function
        self._seen: set[Hashable] = set()
        self._context = checker.C.CheckerContext()
        self._context.ir_version, self._context.opset_imports = onnx.IR_VERSION, versions

    def graph(self, graph: onnx.GraphProto, depth: int) -> None:
        _check(depth <= MAX_SUBGRAPH_NESTING, f"its subgraphs are nested past the limit of {MAX_SUBGRAPH_NESTING}")
        stored = [tensor.name for tensor in graph.initializer] + [s.values.name for s in graph.sparse_initializer]
        for kind, names in (("input", [value.name for value in graph.input]), ("initializer", stored)):
            _check_text(names)
            for name, count in Counter(names).items():
                _check(name and count == 1, f"two {kind}s are named {name!r}" if name else f"an {kind} has no name")
        for value in (*graph.input, *graph.output, *graph.value_info):
            _check_text([value.name, *(dim.dim_param for dim in value.type.tensor_type.shape.dim)])
            _check_element_type(value.type.tensor_type.elem_type, value.name)
        for value in () if depth else graph.input:
            kind = value.type.WhichOneof("value")
            is_typed = kind and (kind != "tensor_type" or value.type.tensor_type.elem_type)
            _check(is_typed, f"the input {value.name!r} has no type")
        self.nodes(graph.node, depth)

    def nodes(self, nodes: Iterable[onnx.NodeProto], depth: int) -> None:
        for node in nodes:
            inputs, outputs = node.input[:], node.output[:]
            _check_text([node.name, *inputs, *outputs])
            attributes = tuple([(a.name, a.type) for a in node.attribute[:]])
            form = node.op_type, node.domain, tuple(map(bool, inputs)), tuple(map(bool, outputs)), attributes
            if form not in self._seen:
                self._seen.add(form)
                self._check_form(node)
            if attributes:
                for graph in subgraphs(node):
                    self.graph(graph, depth + 1)

    def _check_form(self, node: onnx.NodeProto) -> None:
        """Checks the operands against the schema, on a copy that holds no weights and no subgraph."""
        _check_text([node.op_type, node.domain, *(attribute.name for attribute in node.attribute)])
        label = f"{node.op_type or 'a node'} {node.name or next(iter(node.output), '')!r}"
        _check(node.op_type and any(node.output), f"{label} has no operator or no output")
        _check(all(a.type or a.ref_attr_name for a in node.attribute), f"an attribute of {label} has no type")
        domain = "" if node.domain == "ai.onnx" else node.domain
        _check(
            domain or domain in self._versions, f"{label} is a standard operator, but the default domain has no opset"
        )
        version = self._versions.get(domain)
        if self._in_function or not version or not defs.has(node.op_type, version, domain):
            return
        schema = defs.get_schema(node.op_type, version, domain)
        bare = onnx.NodeProto(op_type=node.op_type, domain=domain, input=node.input, output=node.output)
        for attribute in node.attribute:
            if attribute.type not in _HEAVY:
                bare.attribute.append(attribute)
            else:
                formal = schema.attributes.get(attribute.name)
                is_known = formal and int(formal.type) == attribute.type  # type: ignore[call-overload]
                _check(is_known, f"the attribute {attribute.name!r} of {label} is unknown, or has the wrong type")
                bare.attribute.append(_stand_in(attribute))
        try:
            if not schema.deprecated:
                checker.check_node(bare, self._context)
        except checker.ValidationError as error:
            raise InvalidModelError(f"{label} is not valid ONNX: {error}") from None


def _stand_in(attribute: AttributeProto) -> AttributeProto:
    if attribute.type == AttributeProto.GRAPH:
        return onnx.helper.make_attribute(attribute.name, onnx.GraphProto(name="empty"))
    empty = TensorProto(data_type=TensorProto.FLOAT, dims=[0])
    sparse = onnx.SparseTensorProto(values=empty, dims=[1])
    return onnx.helper.make_attribute(attribute.name, empty if attribute.type == AttributeProto.TENSOR else sparse)
