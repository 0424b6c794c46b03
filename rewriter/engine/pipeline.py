"""The steps that one graph goes through: normalize, prepare, legalize, tidy, separate."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import cast

from ..ir.graph import Graph, Node, Value
from ..ir.inference import fingerprint, infer, sweep
from ..ir.spelling import move
from ..language.library import builtin_passes, named
from ..language.rewriting import Rule
from ..language.rule_set import RuleSet
from ..protos.schemas import NEWEST_OPSET
from ..support.progress import announce
from ..targets.cost import arithmetic
from ..targets.target import Scope, Target
from .checking import refused_nodes, try_folding
from .editing import Pass
from .improving import Improver
from .job import CHEAPENING, MOVING, Job, Liberty
from .legalizer import Legalizer
from .slowdown import load_of

_CHECKS = ("bound_integers", "flag_rounded_integers")  # Passes that change nothing, and may decline the model.
_GOOD_ENOUGH = 1.15  # At the first opset, the cost of the result over that of the model as it is.


class Pipeline:
    def __init__(self, job: Job, target: Target, own_rules: RuleSet, opset: int | None) -> None:
        self._job, self._target, self._own_rules, self._opset = job, target, own_rules, opset
        self._simplifications = job.rules_of("simplify")
        self._preparations = job.rules_of("simplify", "prepare")
        self._tidying = job.rules_of("simplify", "tidy")
        self._lowerings = lowerings = job.rules_of("expand", "simplify", "lower", "fallback")
        self._legalizer = Legalizer(job, target, lowerings)
        # The job's target is the stricter one where nodes are to be moved off the CPU.
        self._mover = Improver(job, job.target, lowerings) if job.target and job.moves else None
        is_priced = target.prices and CHEAPENING not in job.disabled
        # Forms of several nodes come first, while those are still as they were exported.
        self._rivals = [job.rules_of("prepare"), job.rules_of("lower", "fallback")] if is_priced else []
        self._cheapener = self._mover or Improver(job, target, lowerings)

    def normalize(self, graph: Graph) -> None:
        self._run_passes(graph, "inline_functions", "fold_constants")

    def run(self, graph: Graph) -> bool:
        """Whether every node of the graph ends legal. Those that do not are added to the job's blockers."""
        job, stuck = self._job, len(self._job.advice)
        self.normalize(graph)
        if graph is job.model.graph:
            job.arithmetic_before = sum(map(arithmetic, graph))
            job.load_before = load_of(graph, self._target)
        job.apply_everywhere(graph, self._own_rules)  # They may match now that more is constant.
        job.apply_everywhere(graph, self._simplifications)
        graph.opset = self._opset = self._opset or self._choose_opset(graph)
        for node in sweep(graph):
            move(node, graph.opset)
        self.fold_input_steps(graph)
        job.apply_everywhere(graph, self._preparations, where=self._is_called_for)
        # A model that only gets another stamp, or another opset, is otherwise left as its author made it.
        tidies = self._cheapen(graph) or (self._target.is_backend and any(map(job.is_refused, graph)))
        self.fold_input_steps(graph)  # A Focus stem may have become a Conv.
        if tidies:
            job.apply_everywhere(graph, job.rules_of("tidy"), keep_legal=True)
        self._give_outputs_a_node(graph)
        self._run_passes(graph, "bound_integers")
        self._move_off_the_cpu(graph)
        self._legalizer.run(graph)
        if len(job.advice) == stuck:
            self._move_off_the_cpu(graph)
            self._cheapen(graph)
            job.apply_everywhere(graph, self._tidying if tidies else self._simplifications, keep_legal=True)
            self._run_passes(graph, "share_subexpressions")
            self._legalizer.run(graph)  # Tidying may have left an output to an Identity.
            self._fold_as_the_backend_does(graph)
            self._run_passes(graph, "separate_neighbours")
            if Liberty.LOWERING_PAIRS in job.liberties and self._legalizer.part_neighbours(graph):
                self._run_passes(graph, "separate_neighbours")
            self._run_passes(graph, "flag_rounded_integers")
        job.model.edit_subgraphs(graph, self.run, lambda node: not self._target.refusal(node))
        if graph is job.model.graph and "inline_functions" not in job.disabled:
            job.model.functions.clear()
        return self._is_legal(graph)

    def fold_input_steps(self, graph: Graph) -> None:
        if graph is self._job.model.graph and (self._target.is_backend or self._job.prelude):
            self._job.apply_everywhere(graph, self._job.rules_of("inputs"))

    def keep_to_opset(self, graph: Graph) -> bool:
        """With no target, all that has to be lowered is what a rule built and the model's opset lacks."""
        for node in sweep(graph):
            move(node, graph.opset)
        self._legalizer.run(graph)
        return self._is_legal(graph)

    def _move_off_the_cpu(self, graph: Graph) -> None:
        if self._mover and (count := self._mover.move_where_it_pays(graph)):
            self._job.applied[MOVING] += count

    def _cheapen(self, graph: Graph) -> bool:
        if count := sum(self._cheapener.replace_where_cheaper(graph, rules) for rules in self._rivals):
            self._job.applied[CHEAPENING] += count
        return bool(count)

    def _fold_as_the_backend_does(self, graph: Graph) -> None:
        """A large constant is left for the backend to compute, unless it then makes a pair that has to be parted."""
        if Liberty.LOWERING_PAIRS in self._job.liberties and (folds := self._target.folds):
            for node in sweep(graph):
                try_folding(node, graph, folds)

    def _give_outputs_a_node(self, graph: Graph) -> None:
        """A weight that cannot be an output gets an Identity, which rules can then lower."""
        for value in dict.fromkeys(graph.outputs if graph is self._job.model.graph else ()):
            is_weight = value.is_constant and not value.producer and value not in graph.inputs
            if is_weight and self._target.exceeded(Scope.OUTPUT, value):
                infer(node := Node("Identity", [value], [Value()], {}, graph.opset))
                graph.insert(node)
                graph.hand_over_output(value, node.output)
                self._job.trace("give_output_a_node", node)

    def _is_legal(self, graph: Graph) -> bool:
        blockers = list(refused_nodes(graph, self._target, False, with_subgraphs=False)) if self._job.advice else []
        self._job.blockers += blockers
        return not blockers

    def _is_called_for(self, rule: Rule, node: Node) -> bool:
        """A preparation is, if the target refuses the root of its pattern or a node that it names close behind."""
        if rule.stage == "simplify" or not rule.matches(node):
            return rule.stage == "simplify"
        inner = rule.pattern.inner_calls
        named, near = {op for part in inner for op in part.operators}, {node}
        for _ in range(len(inner) + 1):  # One step further than the pattern, where a rule follows a chain.
            near |= {v.producer for each in near for v in each.inputs if v.producer and v.producer.op in named}
        return any(map(self._job.is_refused, near))

    def _run_passes(self, graph: Graph, *names: str) -> None:
        for name in names:
            if name not in self._job.disabled:
                announce(name.replace("_", " "))
                cast(Pass, named(name, builtin_passes())).run(graph, self._job)
            elif name in _CHECKS and graph is self._job.model.graph:
                self._job.notices.append(f"With {name} disabled, integers may be rounded to float32 without a word.")

    def _choose_opset(self, graph: Graph) -> int:
        """The opset at which the model comes out cheapest."""
        own = max(min(graph.opset, self._target.max_opset or graph.opset), self._target.min_opset)
        candidates = list(
            dict.fromkeys(
                min(opset or own, self._target.max_opset or NEWEST_OPSET) for opset in self._target.preferred_opsets
            )
        )
        if len(candidates) == 1:
            return candidates[0]

        kinds: dict[Hashable, list[Node]] = defaultdict(list)
        for node in sweep(graph):
            kinds[fingerprint(node)].append(node)
        prices = {candidates[0]: self._price(graph, kinds.values(), candidates[0])}
        if prices[candidates[0]] > (0, _GOOD_ENOUGH * sum(map(self._target.cost, graph))):
            prices |= {opset: self._price(graph, kinds.values(), opset) for opset in candidates[1:]}
        return min(prices, key=prices.__getitem__)

    def _price(self, graph: Graph, kinds: Iterable[list[Node]], opset: int) -> tuple[float, float]:
        """The work that could not be lowered at this opset, and the rest once it is.

        Of each operator, only the costliest refused node is tried, and the others are taken to grow as it does.
        """
        refused: dict[str, list[tuple[Node, int]]] = defaultdict(list)
        cost, stuck, total = self._target.cost, 0.0, 0.0
        for nodes in kinds:
            moved = copy.copy(nodes[0])
            moved.opset, moved.is_verbatim = opset, False
            if self._target.refusal(moved):
                refused[moved.op].append((moved, len(nodes)))
            else:
                total += cost(moved) * len(nodes)
        trial = Legalizer(self._job, self._target, self._lowerings)
        for alike in refused.values():
            work, largest = sum(cost(node) * count for node, count in alike), max((node for node, _ in alike), key=cost)
            price = trial.price(largest, graph)
            stuck, total = (
                (stuck + work, total) if price is None else (stuck, total + work * price / (cost(largest) or 1))
            )
        return stuck, total
