"""Names in graph protos: which a node reads, which a graph defines, and the order that this implies."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping, Sequence
from itertools import chain

import onnx

from ..support.errors import InvalidModelError

DEFAULT_DOMAINS = ("", "ai.onnx")


def qualified_name(node: onnx.NodeProto) -> str:
    return node.op_type if node.domain in DEFAULT_DOMAINS else f"{node.domain}.{node.op_type}"


def first_output(node: onnx.NodeProto) -> str:
    return next(filter(None, node.output[:]), "")


def label(node: onnx.NodeProto) -> str:
    """What reports call it."""
    return node.name or first_output(node)


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    found: list[onnx.GraphProto] = []
    for attribute in node.attribute[:]:  # A slice is iterated twice as fast as protobuf's own container.
        if (kind := attribute.type) == onnx.AttributeProto.GRAPH:
            found.append(attribute.g)
        elif kind == onnx.AttributeProto.GRAPHS:
            found += attribute.graphs
    return found


def all_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """The graph and everything nested in it."""
    pending = [graph]
    while pending:
        yield (graph := pending.pop())
        pending += chain.from_iterable(map(subgraphs, graph.node))


def all_nodes(proto: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    """Those of every scope and function."""
    pending: list[onnx.GraphProto | onnx.FunctionProto] = [*proto.functions, proto.graph]
    while pending:
        for node in pending.pop().node:
            yield node
            pending += subgraphs(node)


def fed_inputs(proto: onnx.ModelProto) -> dict[str, onnx.TypeProto.Tensor]:
    """The inputs that have no default."""
    stored = {tensor.name for tensor in proto.graph.initializer}
    return {value.name: value.type.tensor_type for value in proto.graph.input if value.name not in stored}


def defined_names(graph: onnx.GraphProto) -> set[str]:
    names = {value.name for value in graph.input} | {tensor.name for tensor in graph.initializer}
    names.update(tensor.values.name for tensor in graph.sparse_initializer)
    names.update(name for node in graph.node for name in node.output[:])
    return names


def captured_names(node: onnx.NodeProto) -> tuple[str, ...]:
    """The outer values that the node's subgraphs read."""
    captured: dict[str, None] = {}
    for graph in subgraphs(node):
        own = defined_names(graph) | {""}
        read = [name for inner in graph.node for name in (*inner.input, *captured_names(inner))]
        captured.update((name, None) for name in [*read, *(v.name for v in graph.output)] if name not in own)
    return tuple(captured)


def rename_captures(node: onnx.NodeProto, renamed: Mapping[str, str]) -> None:
    for graph in subgraphs(node):
        own = defined_names(graph)
        visible = {old: new for old, new in renamed.items() if old not in own}
        for inner in graph.node:
            inner.input[:] = [visible.get(name, name) for name in inner.input]
            rename_captures(inner, visible)
        for value in graph.output:
            value.name = visible.get(value.name, value.name)


def in_running_order(nodes: Sequence[onnx.NodeProto], given: Container[str]) -> list[onnx.NodeProto]:
    """The nodes in their own order, except that each comes after those that it reads."""
    producers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.output[:]):
            if producers.setdefault(name, index) != index:
                raise InvalidModelError(f"two nodes both produce {name!r}")
    ordered: dict[int, None] = {}
    for first in range(len(nodes)):
        path = {} if first in ordered else {first: names_read(nodes[first])}
        while path:
            index = next(reversed(path))
            wanted = next(path[index], None)
            if wanted is None:
                ordered[path.popitem()[0]] = None
            elif wanted not in producers:
                if wanted not in given:
                    raise InvalidModelError(f"a {nodes[index].op_type} reads {wanted!r}, which nothing produces")
            elif producers[wanted] in path:
                raise InvalidModelError(f"the graph has a cycle through {wanted!r}")
            elif producers[wanted] not in ordered:
                path[producers[wanted]] = names_read(nodes[producers[wanted]])
    return [nodes[index] for index in ordered]


def names_read(node: onnx.NodeProto) -> Iterator[str]:
    return filter(None, (*node.input[:], *captured_names(node)))


class Names:
    """Hands out names that no scope of a model has."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self._taken: set[str] = set()
        self._counts: dict[str, int] = {}
        self.reserve(graph)

    def reserve(self, graph: onnx.GraphProto) -> None:
        for scope in all_graphs(graph):
            self._taken |= defined_names(scope)
            self._taken.update(node.name for node in scope.node)

    def like(self, name: str) -> str:
        """That one, or with a number if it is taken."""
        if name in self._taken:
            return self.fresh(name)
        self._taken.add(name)
        return name

    def fresh(self, stem: str, but: Container[str] = ()) -> str:
        while True:
            count = self._counts[stem] = self._counts.get(stem, 0) + 1
            if (name := f"{stem}_{count}") not in self._taken and name not in but:
                self._taken.add(name)
                return name
