"""Where to cut a graph into a head, a core and a tail, such that data only flows forwards."""

from __future__ import annotations

from collections.abc import Container, Hashable, Iterable, Iterator, Sequence
from enum import IntEnum

from ..analysis.folding import RANDOM
from ..ir.graph import Graph, Node, Value
from ..support.errors import UsageError, suggest
from ..targets.cost import arithmetic, elements

_TRUE, _FALSE = "true", "false"


class Role(IntEnum):
    PRE = 0
    CORE = 1
    POST = 2

    def __str__(self) -> str:
        return self.name.lower()


def running_nodes(graph: Graph) -> list[Node]:
    """Those that depend on what is fed, and that an output depends on. The others are copied where needed."""
    varying, nodes = set(graph.inputs) - set(graph.initializers), []
    for node in graph:
        if not varying.isdisjoint(node.inputs) or (node.op in RANDOM and node.op != "Dropout"):
            varying.update(node.outputs)
            nodes.append(node)
    needed = ancestors(graph.outputs)
    return [node for node in nodes if node in needed]


def ancestors(values: Iterable[Value], stop_at: Container[Node] = ()) -> set[Node]:
    found, pending = set[Node](), list(values)
    while pending:
        if (node := pending.pop().producer) and node not in found and node not in stop_at:
            found.add(node)
            pending += node.inputs
    return found


def can_cross(value: Value) -> bool:
    """An input or output of a part has to be declared with its type and rank."""
    return value.known_dtype is not None and value.known_shape is not None


def cut_at(graph: Graph, inputs: Sequence[str], outputs: Sequence[str]) -> dict[Node, Role]:
    """The head is what the `inputs` are made of, and the core is what else the `outputs` are made of."""
    head = ancestors(_named(graph, inputs, is_input=True))
    ends = list(_named(graph, outputs, is_input=False))
    core = ancestors(ends or graph.outputs, stop_at=head)
    nodes = running_nodes(graph)
    if early := next((value for value in ends if value.producer not in core.intersection(nodes)), None):
        raise UsageError(f"the core cannot end at {early.name!r}, which is there before it begins")
    if core.isdisjoint(nodes):
        raise UsageError("these cuts leave nothing in the core")
    return {node: Role.PRE if node in head else Role.CORE if node in core else Role.POST for node in nodes}


def cut_around(graph: Graph, nodes: Sequence[Node]) -> tuple[str, str] | None:
    """The option of `split`, and its names, that leaves those nodes out of the core and the most work in it."""
    running, outputs = running_nodes(graph), [value for node in nodes for value in node.outputs if value.is_used]
    head, tail = ancestors(outputs), set(nodes)
    for node in running:
        tail.update([node] if any(value.producer in tail for value in node.inputs) else [])
    after, before = ([node for node in running if node not in left] for left in (head, tail))
    if not any(map(arithmetic, (*after, *before))):
        return None
    if sum(map(arithmetic, after)) >= sum(map(arithmetic, before)):
        return "--inputs", ",".join(value.name for value in outputs)
    ends = (x for node in before for x in node.outputs if x.is_output or not tail.isdisjoint(x.readers))
    return "--outputs", ",".join(value.name for value in ends)


def _named(graph: Graph, names: Sequence[str], is_input: bool) -> Iterator[Value]:
    """A node's name stands for the side of it that takes the node into the core."""
    tensors = {
        value.name: value for value in (*graph.inputs, *(v for node in graph for v in node.outputs)) if value.name
    }
    for name in names:
        nodes = [node for node in graph if node.name == name]
        if name in tensors:
            yield tensors[name]
        elif len(nodes) == 1 and name:
            yield from (value for value in (nodes[0].inputs if is_input else nodes[0].outputs) if value.is_used)
        elif nodes and name:
            raise UsageError(f"{len(nodes)} nodes are named {name!r}, so name a tensor instead")
        else:
            known = [*tensors, *(node.name for node in graph)]
            raise UsageError(f"the model has no tensor or node {name!r}{suggest(name, known, cutoff=0.1)}")


def best_cut(graph: Graph, unfit: Container[Node]) -> dict[Node, Role]:
    """The most arithmetic in the core, then the fewest bytes across the cuts, then the most nodes in the core.

    Each node has two truth values: whether it comes after the first cut, and after the second. Every
    condition is an implication between those, with or without a price for breaking it. So the best
    choice is a minimum cut of the graph of implications.
    """
    import networkx

    nodes = running_nodes(graph)
    running = set(nodes)
    sizes = {v: elements(v) * v.dtype.itemsize for node in nodes for v in node.outputs if v.uses and can_cross(v)}
    per_byte = 4 * len(nodes)
    per_operation = (2 * sum(sizes.values()) + 1) * per_byte
    implications: networkx.DiGraph[Hashable] = networkx.DiGraph()
    implications.add_nodes_from((_TRUE, _FALSE))
    for node in nodes:
        started, finished = (node, Role.CORE), (node, Role.POST)
        worth = arithmetic(node) * per_operation + 2
        implications.add_edge(finished, started)
        implications.add_edge(_TRUE, started, capacity=worth + 1)  # On a tie, the tail rather than the head.
        implications.add_edge(finished, _FALSE, capacity=worth)
        if node in unfit:
            implications.add_edge(started, finished)
        for value in node.inputs:
            for cut in (Role.CORE, Role.POST) if value.producer in running else ():
                price = {"capacity": sizes[value] * per_byte} if value in sizes else {}
                implications.add_edge((value.producer, cut), (node, cut))
                implications.add_edge((node, cut), (value, cut))
                implications.add_edge((value, cut), (value.producer, cut), **price)
    flow = networkx.algorithms.flow.preflow_push
    _, (true, _) = networkx.minimum_cut(implications, _TRUE, _FALSE, flow_func=flow)
    return {node: Role(((node, Role.CORE) in true) + ((node, Role.POST) in true)) for node in nodes}
