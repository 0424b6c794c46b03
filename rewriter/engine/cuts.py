"""Where to cut a graph into stages, such that data only flows forwards. Odd stages are cores, and even ones are not."""

from __future__ import annotations

from collections.abc import Container, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from ..analysis.folding import RANDOM
from ..ir.graph import Graph, Node, Value
from ..ir.reading import read_subgraph
from ..support.errors import UsageError, suggest
from ..support.reports import Blocker
from ..targets.cost import arithmetic, elements

HEAD, CORE, TAIL = range(3)  # The stages of a split with one core.
WORTH_A_CORE = 0.1  # A share of the arithmetic.

_WORTH_A_CUT = 0.01
_TRUE, _FALSE = "true", "false"


@dataclass(frozen=True)
class Load:
    """How much each node computes, by its origin, and the bytes of each tensor that can cross a cut, by its name."""

    work: Mapping[str, int]
    sizes: Mapping[str, int]

    @staticmethod
    def of(graph: Graph) -> Load:
        nodes = running_nodes(graph)
        sizes = {x.name: elements(x) * x.dtype.itemsize for node in nodes for x in node.outputs if can_cross(x)}
        return Load({node.origin: _work(node) for node in nodes}, sizes)

    def share(self, nodes: Iterable[Node]) -> float:
        total = sum(self.work.values())
        return sum(self.work.get(node.origin, 0) for node in nodes) / total if total else 1.0


def _work(node: Node) -> int:
    """With one run of each subgraph."""
    return arithmetic(node) + sum(_work(inner) for name in node.subgraphs for inner in read_subgraph(node, name))


def is_core(stage: int) -> bool:
    return stage % 2 == 1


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


def cut_at(graph: Graph, inputs: Sequence[str], outputs: Sequence[str]) -> dict[Node, int]:
    """The head is what the `inputs` are made of, and the core is what else the `outputs` are made of."""
    head = ancestors(_named(graph, inputs, is_input=True))
    ends = list(_named(graph, outputs, is_input=False))
    core = ancestors(ends or graph.outputs, stop_at=head)
    nodes = running_nodes(graph)
    if early := next((value for value in ends if value.producer not in core.intersection(nodes)), None):
        raise UsageError(f"the core cannot end at {early.name!r}, which is there before it begins")
    if core.isdisjoint(nodes):
        raise UsageError("these cuts leave nothing in the core")
    return {node: HEAD if node in head else CORE if node in core else TAIL for node in nodes}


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


def blamed_nodes(graph: Graph, blockers: Iterable[Blocker]) -> Iterator[Node]:
    """A constant that cannot be mended is copied wherever it is read, so its readers are to blame."""
    values = {value.name: value for value in (*graph.inputs, *(value for node in graph for value in node.outputs))}
    for blocker in blockers:
        value = values.get(blocker.origin or blocker.output) if blocker.node else None
        if value and (blocker.op == "input" or not value.producer):
            yield from value.readers
        elif value and value.producer:
            yield from _with_readers_of_constants(value.producer)


def _with_readers_of_constants(first: Node) -> list[Node]:
    nodes = [first]
    for node in nodes:
        if all(value.is_constant or value.is_absent or value.producer in nodes for value in node.inputs):
            nodes += [reader for value in node.outputs for reader in value.readers if reader not in nodes]
    return nodes


def rough_shares(graph: Graph, unfit: Container[Node], load: Load) -> list[float]:
    """Those of the cores that could be cut out, the largest first. It is quick, and may fall short of `best_cut`."""
    nodes, ways = running_nodes(graph), []
    for order, neighbours in ((nodes, _producers), (nodes[::-1], _readers)):
        levels: dict[Node | None, int] = {}  # How many unfit nodes lie on the worst path to each.
        for node in order:
            levels[node] = max((levels.get(other, 0) for other in neighbours(node)), default=0) + (node in unfit)
        cores: dict[int, list[Node]] = {}
        for node in (node for node in nodes if node not in unfit):
            cores.setdefault(levels[node], []).append(node)
        ways.append(sorted(map(load.share, cores.values()), reverse=True))
    return max(ways)


def _producers(node: Node) -> Sequence[Node | None]:
    return [value.producer for value in node.inputs]


def _readers(node: Node) -> Sequence[Node | None]:
    return [reader for value in node.outputs for reader in value.readers]


def best_cut(graph: Graph, unfit: Container[Node], cores: int = 1, load: Load | None = None) -> dict[Node, int]:
    """Into so many cores at most. A further one has to bring work of its own."""
    nodes, load = running_nodes(graph), load or Load.of(graph)

    def share(stages: Mapping[Node, int]) -> float:
        return load.share(node for node in nodes if is_core(stages[node]))

    best, most = _best_cut(nodes, unfit, 1, load), load.share(node for node in nodes if node not in unfit)
    for count in range(2, cores + 1):
        if most - share(best) < _WORTH_A_CUT:
            break
        if share(finer := _best_cut(nodes, unfit, count, load)) - share(best) < _WORTH_A_CUT:
            break
        best = finer
    return best


def _best_cut(nodes: Sequence[Node], unfit: Container[Node], cores: int, load: Load) -> dict[Node, int]:
    """The most arithmetic in the cores, then the fewest bytes across the cuts, then the most nodes in the cores.

    Each node has a truth value for each cut: whether it comes after it. Every condition is an implication between
    those, with or without a price for breaking it. So the best choice is a minimum cut of the graph of implications.
    """
    import networkx

    running, cuts = set(nodes), range(1, 2 * cores + 1)
    per_byte = 4 * len(nodes)
    per_operation = (len(cuts) * sum(load.sizes.values()) + 1) * per_byte
    implications: networkx.DiGraph[Hashable] = networkx.DiGraph()
    implications.add_nodes_from((_TRUE, _FALSE))
    for node in nodes:
        worth = load.work.get(node.origin, 0) * per_operation + 2
        for stage, (started, finished) in enumerate(pairwise([_TRUE, *((node, cut) for cut in cuts), _FALSE])):
            if 0 < stage < cuts[-1]:
                implications.add_edge(finished, started)
            if not is_core(stage):
                implications.add_edge(started, finished, capacity=worth + (stage < cuts[-1]))  # On a tie, the tail.
            elif node in unfit:
                implications.add_edge(started, finished)
        for value in node.inputs:
            price = {"capacity": load.sizes.get(value.name, 0) * per_byte} if can_cross(value) else {}
            for cut in cuts if value.producer in running else ():
                implications.add_edge((value.producer, cut), (node, cut))
                implications.add_edge((node, cut), (value, cut))
                implications.add_edge((value, cut), (value.producer, cut), **price)
    flow = networkx.algorithms.flow.preflow_push
    _, (true, _) = networkx.minimum_cut(implications, _TRUE, _FALSE, flow_func=flow)
    return {node: sum((node, cut) in true for cut in cuts) for node in nodes}
