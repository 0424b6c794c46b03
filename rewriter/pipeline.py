"""The steps that one graph goes through: normalize, prepare, legalize, tidy, separate."""

from __future__ import annotations

import copy
import importlib

from .analysis import refused_nodes
from .cost import arithmetic, cost
from .graph import Graph, Node
from .inference import sweep
from .job import Job
from .legalizer import Legalizer
from .library import RuleSet
from .opsets import move
from .pattern import Call
from .rewriting import Rule
from .schemas import NEWEST_OPSET
from .target import Target


class Pipeline:
    def __init__(self, job: Job, target: Target, own_rules: RuleSet, opset: int | None) -> None:
        self._job, self._target, self._own_rules, self._opset = job, target, own_rules, opset
        self._simplifications = job.rules_of("simplify")
        self._preparations = job.rules_of("simplify", "prepare")
        self._legalizer = Legalizer(job, target, job.rules_of("expand", "simplify", "lower", "fallback"))

    def normalize(self, graph: Graph) -> None:
        self._run_passes(graph, "inline_functions", "fold_constants")

    def run(self, graph: Graph) -> bool:
        """Whether every node of the graph ends legal. Those that do not are added to the job's blockers."""
        job, stuck = self._job, len(self._job.advice)
        self.normalize(graph)
        if graph is job.model.graph:
            job.arithmetic_before = sum(map(arithmetic, graph))
        job.apply_everywhere(graph, self._own_rules)  # They may match now that more is constant.
        job.apply_everywhere(graph, self._simplifications)
        graph.opset = self._opset = self._opset or self._choose_opset(graph)
        for node in sweep(graph):
            move(node, graph.opset)
        job.apply_everywhere(graph, self._preparations, where=self._is_called_for)
        self._run_passes(graph, "bound_integers")
        self._legalizer.run(graph)
        if len(job.advice) == stuck:
            job.apply_everywhere(graph, self._simplifications, keep_legal=True)
            self._run_passes(graph, "share_subexpressions")
            self._legalizer.run(graph)  # Tidying may have left an output to an Identity.
            self._run_passes(graph, "separate_neighbours")
        job.model.edit_subgraphs(graph, self.run, lambda node: not self._target.refusal(node))
        if graph is job.model.graph:
            job.model.functions.clear()
        return self._is_legal(graph)

    def keep_to_opset(self, graph: Graph) -> bool:
        """With no target, all that has to be lowered is what a rule built and the model's opset lacks."""
        self._legalizer.run(graph)
        return self._is_legal(graph)

    def _is_legal(self, graph: Graph) -> bool:
        blockers = list(refused_nodes(graph, self._target, False, with_subgraphs=False)) if self._job.advice else []
        self._job.blockers += blockers
        return not blockers

    def _is_called_for(self, rule: Rule, node: Node) -> bool:
        """A preparation is, if the target refuses the root of its pattern or a node that it names just behind."""
        behind = {op for part in rule.pattern.inputs if isinstance(part, Call) for op in part.operators}
        near = [node, *(v.producer for v in node.inputs if v.producer and v.producer.op in behind)]
        return rule.stage == "simplify" or any(map(self._target.refusal, near))

    def _run_passes(self, graph: Graph, *names: str) -> None:
        for name in names:
            if name in self._job.disabled:
                continue
            if count := importlib.import_module(f"rewriter.passes.{name}").run(graph, self._job):
                self._job.applied[name] += count

    def _choose_opset(self, graph: Graph) -> int:
        """The opset at which the least work has to be lowered."""
        own = min(graph.opset, self._target.max_opset or graph.opset)
        candidates = list(
            dict.fromkeys(
                min(opset or own, self._target.max_opset or NEWEST_OPSET) for opset in self._target.preferred_opsets
            )
        )
        if len(candidates) == 1:
            return candidates[0]

        def is_refused(node: Node, opset: int) -> bool:
            moved = copy.copy(node)
            moved.opset, moved.is_verbatim = opset, False
            return self._target.refusal(moved) is not None

        nodes = list(sweep(graph))
        return min(candidates, key=lambda opset: sum(cost(node) for node in nodes if is_refused(node, opset)))
