"""`@graph_pass`: a function that walks a whole graph, and replaces what it likes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, overload

import onnx

from ..ir.graph import Graph, Node, Value
from ..ir.inference import sweep
from ..language.rewriting import Results, Step
from ..support.errors import Declined
from ..targets.target import Limit, Target
from .checking import node_blocker
from .job import Job, is_needed_identity, require_order


class GraphEditor:
    """What a pass sees of a graph. Iterating gives the nodes in running order, without those put in meanwhile."""

    def __init__(self, graph: Graph, job: Job, step: Step) -> None:
        self._graph, self._job, self._step = graph, job, step
        self.current: Node | None = None  # The node that was handed out last.

    @property
    def inputs(self) -> list[Value]:
        return [value for value in self._graph.inputs if not value.stored]

    @property
    def outputs(self) -> list[Value]:
        return list(self._graph.outputs)

    @property
    def target(self) -> Target | None:
        return self._job.target

    @property
    def is_main(self) -> bool:
        return self._graph is self._job.model.graph

    @property
    def functions(self) -> Mapping[tuple[str, str], onnx.FunctionProto]:
        """The model's own, by their qualified name and overload."""
        return self._job.model.functions

    def __iter__(self) -> Iterator[Node]:
        present = set(self._graph)
        for node in filter(present.__contains__, sweep(self._graph)):
            self.current = node
            yield node
        self.current = None

    def walk(self) -> Iterator[Node]:
        """The nodes in running order, also those that take the place of the one handed out last."""
        return sweep(self._graph)

    def replace(self, node: Node, *results: Any) -> None:
        """Has the node's readers read `results` instead, one for each of its outputs."""
        if node.graph is not self._graph:
            raise self._step.fault(node, "replaces a node that is no longer in the graph")
        found = {node: self._step.checked(node, results)}
        require_order(self._step, found, self._graph)
        if not is_needed_identity(node, found[node]):
            self._job.splice(self._step, found, self._graph)

    def substitute(self, node: Node, results: Results) -> None:
        """Puts in what the node stands for: its value, its body or its twin. That counts as the model's own."""
        if not is_needed_identity(node, results):
            self._graph.replace(node, results)
            self._job.record([self._step] * (node.op != "Constant"), node)

    def expand(self, node: Node) -> bool:
        """Applies a rule of the stage "expand", if the target refuses the node and there is one."""
        rules = self._job.expansions.rooted_at(node.op)
        return any(self._job.is_refused(node) and self._job.try_rule(rule, node, self._graph) for rule in rules)

    def drop_dead_code(self) -> None:
        """What the model came with. Edits leave none."""
        graph = self._graph
        for node in reversed(list(graph)):
            graph.remove_if_unread(node)
        graph.initializers = {value: None for value in graph.initializers if value.is_used or not value.is_constant}

    def interpose(self, node: Node, readers: Sequence[Node], keep_if: Callable[[Value], bool]) -> bool:
        """Has some readers of the node's input read its output instead. That is undone unless `keep_if(output)`."""
        graph, value = self._graph, node.inputs[0]
        node.origin = readers[0].origin if len(readers) == 1 else ""
        graph.insert(node, before=readers[0] if len(readers) == 1 else next(iter(graph), None))
        for reader in readers:
            graph.redirect_reader(reader, value, node.output)
        if is_kept := keep_if(node.output):
            self._job.record([self._step], node)
        else:
            for reader in readers:
                graph.redirect_reader(reader, node.output, value)
            graph.remove_if_unread(node)
        return is_kept

    def append_to_output(self, node: Node) -> None:
        """Has the node's output be the graph's, in the place of the node's input."""
        node.origin = source.origin if (source := node.inputs[0].producer) else ""
        self._graph.insert(node)
        self._graph.hand_over_output(node.inputs[0], node.output)
        self._job.record([self._step], node)

    def unshare(self, constant: Value, reader: Node) -> None:
        """Gives each use by that reader a copy of its own."""
        while constant in reader.inputs:
            self._graph.rewire(reader, reader.inputs.index(constant), Value.of(constant.data))
        self._job.record([self._step], reader)

    def notice(self, text: str) -> None:
        self._job.notices.append(text)

    def block(self, node: Node, limit: Limit, advice: str) -> None:
        """Declines the model, since the node is past a limit that only the whole graph shows."""
        self._job.blockers.append(replace(node_blocker(limit, node), advice=advice))


class Pass(Step):
    kind = "pass"

    def run(self, graph: Graph, job: Job) -> None:
        editor = GraphEditor(graph, job, self)
        graph.forget_facts()
        with job.building(graph):
            try:
                self.call(lambda: editor.current, editor)
            except Declined as reason:
                raise self.fault(editor.current, f"stopped halfway: {reason}") from None


_Function = Callable[[GraphEditor], object]


@overload
def graph_pass(function: _Function, /) -> Pass: ...
@overload
def graph_pass(*, exactness: Literal["exact", "rounding", "approximate"] = ...) -> Callable[[_Function], Pass]: ...
def graph_pass(function: _Function | None = None, /, *, exactness: str = "rounding") -> Any:
    """Makes a pass of a function. It is given the main graph, and then each subgraph."""
    return Pass(function, exactness) if function else lambda function: Pass(function, exactness)
