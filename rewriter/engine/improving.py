"""Replaces nodes that work by quicker forms: on the NPU and not the CPU, or cheaper by the target's prices."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial

from ..ir.graph import Graph, Node, Value, next_serial, nodes_behind
from ..ir.inference import fingerprint, sweep
from ..ir.shapes import VIEWS
from ..language.builder import MAX_NODES
from ..language.rewriting import Results
from ..language.rule_set import RuleSet
from ..support.errors import Declined, require
from ..support.progress import counted
from .legalizer import CLEARLY, MAX_PRICED_NODES, Legalizer, TooManyNodes

_MAX_MOVED_NODES = 4000
_NPU_ADVANTAGE = 100  # A form that costs so many times as much is still taken to be quicker there than on the CPU.
_MAX_ON_NPU = 24  # Nodes in such a form. Each is a call of its own, and a rounding to 8 bits.
_FAR_DEARER = 0.5  # A legal node is looked at only if even this share of its cost leaves room for a cheaper form.

# Given whether an equal node has had no better form. It declines if this one has none, and gives None to pass it over.
_Search = Callable[[Node, bool], Results | None]


class Improver(Legalizer):
    """Each run tells how many nodes it replaced."""

    def move_where_it_pays(self, graph: Graph) -> int:
        """For a target that also refuses what it would leave to the CPU."""
        return self._improve(graph, "moving", self._form_for_the_npu)

    def replace_where_cheaper(self, graph: Graph, rivals: RuleSet) -> int:
        return self._improve(graph, "cheapening", partial(self._cheaper_form, rivals))

    def _improve(self, graph: Graph, step: str, search: _Search) -> int:
        graph.forget_facts()
        hopeless, replaced, start = set[Hashable](), 0, next_serial()
        with self._job.building(graph, self._accept):
            for node in (node for node in counted(step, sweep(graph)) if node.serial < start):
                key = None if node.op == "Constant" or node.subgraphs else fingerprint(node)
                try:
                    results = search(node, key is not None and key in hopeless)
                except (Declined, TooManyNodes):
                    hopeless.add(key)
                    continue
                if results is not None:
                    self._splice(node, results, graph)
                    replaced += 1
        return replaced

    def _form_for_the_npu(self, node: Node, is_hopeless: bool) -> Results | None:
        if is_hopeless or not self._target.refusal(node):
            return None
        self._begin(node, _MAX_MOVED_NODES)
        first, results = next_serial(), self._lower(node)
        require(sum(x.op not in VIEWS for x in nodes_behind(results, first)) <= _MAX_ON_NPU)
        require(self._cost_of(results, first) <= _NPU_ADVANTAGE * self._target.cost(node))
        return results

    def _cheaper_form(self, rivals: RuleSet, node: Node, is_hopeless: bool) -> Results | None:
        if node.subgraphs or self._target.refusal(node):
            return None
        is_open = not is_hopeless and self._is_dear(node, _FAR_DEARER * self._target.cost(node))
        self._begin(node, MAX_NODES)
        rules = [rule for rule in rivals.rooted_at(node.op) if is_open or rule.stage == "prepare"]
        found = self._short_attempts(node, fingerprint(node), rules) if rules else []
        savings = [(self._freed_by(node, each.results) * CLEARLY - each.cost, each) for each in found]
        saving, best = max(savings, key=lambda pair: pair[0], default=(0, None))
        if not best or saving <= 0:
            raise Declined
        self._used = best.rules
        return best.results

    def _freed_by(self, node: Node, results: Sequence[Value | None]) -> float:
        """The cost of the node, and of those before it that nothing would read any more."""
        kept = {*results, *(value for built in nodes_behind(results) for value in built.inputs)}
        freed = [node]
        for source in (value.producer for each in freed for value in each.inputs):
            if source and source not in freed and len(freed) < MAX_PRICED_NODES:
                is_read = any(x.is_output or x in kept or not set(x.readers) <= set(freed) for x in source.outputs)
                freed += [] if is_read else [source]
        return sum(map(self._target.cost, freed))
