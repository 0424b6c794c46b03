"""Lowers what the target refuses, by the cheapest chain of rules that ends legal.

Each node that a rule builds is lowered at once, before the rule goes on. So a replacement is legal when
it is complete, and one that fails was never part of the graph.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter

from ..analysis.folding import fold, is_foldable
from ..analysis.precision import Precision
from ..analysis.rounding import keep_exact, must_be_exact
from ..ir.graph import Graph, Node, Value, next_serial, nodes_behind
from ..ir.inference import fingerprint, sweep
from ..ir.spelling import as_written, without_defaults
from ..language.builder import MAX_NODES
from ..language.matching import has_outline
from ..language.pattern import ANYTHING
from ..language.rewriting import Exactness, Rule
from ..language.rule_set import RuleSet
from ..support.errors import Declined, Interruption, require
from ..support.progress import counted
from ..targets.forms import keeps_values
from ..targets.target import Limit, Scope, Target
from .job import MAX_GRAPH_NODES, MAX_RULE_DEPTH, Job, Liberty, is_needed_identity

CIRCLE = "the rules go in a circle"  # How that reason begins. It tells a user nothing.
MAX_ELEMENTS = 1 << 29  # In a tensor that is lowered. Rules build masks and indices in proportion to it.
MAX_PRICED_NODES = 400
# A node that has no lowering on one path may have one on another. After so many such nodes, that is no longer tried.
_PATIENCE = 300
_FEW_STUCK = 3  # Past so many nodes without a lowering, an attempt that another will follow has no patience either.
CLEARLY = 0.7  # A form is clearly cheaper at this share of the cost. Prices are not more exact than that.
_BY_COST = attrgetter("cost")
_MAX_ROUNDS = 2  # In which a rule is used on what other rules have made of its own result.
_STRUGGLING = 40  # A search is long after so many nodes without a lowering.


class TooManyNodes(Interruption):
    """Ends the whole search, where `Declined` would only send it down the next branch."""


@dataclass
class _Lowering:
    results: Sequence[Value | None]
    rules: list[Rule]
    cost: float


class Legalizer:
    def __init__(self, job: Job, target: Target, rules: RuleSet, minds_pairs: bool = False) -> None:
        self._job, self._target, self._rules, self._minds_pairs = job, target, rules, minds_pairs
        self._winners: dict[Hashable, Rule] = {}  # What was cheapest for an equal node is tried alone first.
        self._open: dict[Hashable, str] = {}  # The nodes being lowered, and the rule being tried on each.
        self._used: list[Rule] = []
        self._dead_ends: dict[Hashable, tuple[int, str]] = {}  # In this search: how deep each was met, and why.
        self._budget = self._added = self._failures = 0
        self._is_exact = False  # Whether the last bit counts in the results of the node being replaced.

    def run(self, graph: Graph) -> None:
        graph.forget_facts()
        with self._job.building(graph, self._accept):
            start = next_serial()
            for node in counted("lowering", sweep(graph)):
                if self._job.gives_up and self._job.is_lost:
                    return
                is_just_built = node.serial > start and node.op != "Identity"  # And so found legal.
                if (
                    not is_just_built
                    and self._target.refusal(node)
                    and not self._spell_out(node)
                    and not self._leave_out_defaults(node)
                ):
                    self._replace(node, graph)

    def _is_dear(self, node: Node, cost: float) -> bool:
        """Whether a form of the node that costs so much leaves room for one that is clearly cheaper."""
        prices = self._target.prices
        return prices is not None and CLEARLY * cost > prices.cost(node) - prices.surplus(node)

    def _short_attempts(self, node: Node, key: Hashable, rules: list[Rule]) -> list[_Lowering]:
        """For forms that are not needed, so that each may only take a few nodes."""
        found, budget = [], self._budget
        for rule in (rule for rule in rules if rule.exactness is not Exactness.APPROXIMATE):
            self._budget = MAX_PRICED_NODES
            with suppress(TooManyNodes):
                found += self._attempts(node, key, [rule], [])
        self._budget = budget
        return found

    def part_neighbours(self, graph: Graph) -> bool:
        """Lowers one of each pair that nothing can stand between. Tells whether it did."""
        added = self._added
        for reader in list(graph):
            for value in dict.fromkeys(reader.inputs):
                # Best is a form that makes no such pair at all. Or else other operators, which may yet be parted.
                for node, minds_pairs in ((reader, True), (reader, False), (value.producer, False)):
                    is_paired = (
                        reader.graph and value in reader.inputs and self._target.exceeded(Scope.EDGE, value, reader)
                    )
                    if node and is_paired:
                        target = self._target if minds_pairs else self._target.extended("", refuse=[node.op])
                        other = Legalizer(self._job, target, self._rules, minds_pairs)
                        with self._job.building(graph, other._accept):
                            other._replace(node, graph)
                        self._added += other._added
        return self._added > added

    def price(self, node: Node, graph: Graph) -> float | None:
        """What a lowering at the node's own opset would cost, or None if there is none. Long ones are not priced."""
        start, self._budget = next_serial(), MAX_PRICED_NODES
        with self._job.building(graph, self._accept, node.opset):
            try:
                return self._cost_of(self._lower(node), start)
            except Declined:
                return None
            except TooManyNodes:
                return self._target.cost(node)

    def _cost_of(self, results: Sequence[Value | None], since: int) -> float:
        return sum(map(self._target.cost, nodes_behind(results, since)))

    def _spell_out(self, node: Node) -> bool:
        """Writes the node with every default and no negative axis, if that is all that it lacks."""
        if not node.is_verbatim:
            return False
        node.is_verbatim = False
        node.is_verbatim = self._target.refusal(node) is not None
        if not node.is_verbatim:
            self._job.count("spell_out_defaults", node)
        return not node.is_verbatim

    def _leave_out_defaults(self, node: Node) -> bool:
        """The opposite, for an importer that takes the node only without them."""
        before = node.source, node.is_verbatim
        if not (written := as_written(node)):
            return False
        node.source, node.is_verbatim = without_defaults(written, node.opset), True
        if is_in_vain := bool(self._target.refusal(node)):
            node.source, node.is_verbatim = before
        else:
            self._job.count("leave_out_defaults", node)
        return not is_in_vain

    def _begin(self, node: Node, budget: int) -> None:
        self._used, self._budget, self._is_exact = [], budget, any(map(must_be_exact, node.outputs))
        # For a model that will be declined, it is enough to tell roughly which other nodes are to blame.
        is_doomed = self._job.is_lost or (self._job.gives_up and len(self._job.advice) > _FEW_STUCK)
        self._dead_ends, self._failures = (self._dead_ends, _PATIENCE + 1) if is_doomed else ({}, 0)

    def _splice(self, node: Node, results: Sequence[Value | None], graph: Graph) -> None:
        for added in graph.replace(node, results):
            added.lineage = (*node.lineage, node.op)
            self._added += 1
        self._job.record(self._used, node)

    def _replace(self, node: Node, graph: Graph) -> None:
        self._begin(node, MAX_NODES)
        try:
            require(len(node.lineage) < MAX_RULE_DEPTH, "its replacement is refused in turn")
            require(self._added < MAX_GRAPH_NODES, f"the graph is past the limit of {MAX_GRAPH_NODES:,} nodes")
            results = self._lower(node)
        except Declined as reason:
            self._job.advice[node.origin, node.output.name] = str(reason)
        except TooManyNodes:
            self._job.advice[node.origin, node.output.name] = (
                f"it would take more than the limit of {MAX_NODES:,} nodes"
            )
        else:
            self._splice(node, results, graph)

    def _accept(self, node: Node) -> Sequence[Value | None]:
        self._budget -= 1
        if self._budget < 0:
            raise TooManyNodes
        for value in node.outputs if self._is_exact else ():
            keep_exact(value)
        limit: Limit | None = self._target.refusal(node)
        if limit is None and self._minds_pairs:
            limit = next(filter(None, (self._target.exceeded(Scope.EDGE, x, node) for x in node.inputs)), None)
        if limit is None or self._spell_out(node):
            return node.outputs
        try:
            return self._lower(node)
        except Declined as reason:
            if self._leave_out_defaults(node):
                return node.outputs
            if keeps_values(node):
                self._job.wishes |= Liberty.PASSING_CASTS
                if Liberty.PASSING_CASTS in self._job.liberties:
                    return node.outputs
            raise Declined(str(reason) or f"it would need {node.op}. {limit.reason.rstrip('.')}") from None

    def _lower(self, node: Node) -> Sequence[Value | None]:
        if is_foldable(node) and not (node.op == "Identity" and node.output.is_output):
            return fold(node, self._job.model.graph.memo)
        largest = max((value.size for value in node.outputs if value.is_static), default=0)
        require(largest <= MAX_ELEMENTS, f"a tensor of {largest:,} elements is past the limit of {MAX_ELEMENTS:,}")
        key = fingerprint(node)
        if key in self._open or len(self._open) >= MAX_RULE_DEPTH:
            first = list(self._open).index(key) if key in self._open else 0
            raise Declined(f"{CIRCLE}: {' -> '.join(list(self._open.values())[first:])}")
        depth, reason = self._dead_ends.get(key, (MAX_RULE_DEPTH, ""))
        if self._failures > _PATIENCE and depth <= len(self._open):
            raise Declined(reason)
        reasons: list[str] = []
        found = self._attempts(node, key, [self._winners[key]], []) if key in self._winners else []
        for (is_fallback, *_), rules in groupby(
            sorted(self._rules.rooted_at(node.op), key=self._rank) if not found else (), self._rank
        ):
            if not found:
                found = self._attempts(node, key, list(rules), reasons)
            elif is_fallback and self._is_worth_a_rival(node, best := min(found, key=_BY_COST)):
                found += [x for x in self._short_attempts(node, key, list(rules)) if x.cost < CLEARLY * best.cost]
        if not found:
            reason = min(filter(None, reasons), key=lambda reason: reason.startswith(CIRCLE), default="")
            self._dead_ends[key], self._failures = (len(self._open), reason), self._failures + 1
            raise Declined(reason)
        best = min(found, key=_BY_COST)
        # A last resort may have won only because the rules before it were already open, unless the search is long.
        if self._failures > _STRUGGLING or any(each.rules[0].stage == "lower" for each in found):
            self._winners[key] = best.rules[0]
        self._used += best.rules
        return best.results

    def _rank(self, rule: Rule) -> tuple[int, bool, bool]:
        """A user's or a backend's rule goes before ours, and one that names its operator before one for any operator.

        In 8 bits each further node rounds again, so a short approximation is no worse than a long exact form.
        """
        is_as_good = rule.error is not None and self._target.precision is Precision.EIGHT_BITS
        lateness = (rule.stage == "fallback" and not is_as_good) * (1 + (rule.error is not None))
        return lateness, rule.is_builtin, ANYTHING in rule.pattern.operators

    def _is_worth_a_rival(self, node: Node, best: _Lowering) -> bool:
        """Where prices were measured, the rules of last resort compete too, but not deep in a search."""
        return best.rules[0].is_builtin and len(self._open) <= 1 and self._is_dear(node, best.cost)

    def _attempts(self, node: Node, key: Hashable, rules: list[Rule], reasons: list[str]) -> list[_Lowering]:
        found, outer, rounds = [], self._used, Counter(name for name, _ in groupby(self._open.values()))
        for rule in (rule for rule in rules if has_outline(rule.pattern, node)):
            if rounds[rule.name] >= _MAX_ROUNDS:  # A circle in which the shapes change each time.
                reasons.append(f"{CIRCLE}: {' -> '.join(dict.fromkeys(self._open.values()))}")
                continue
            self._open[key], self._used, start = rule.name, [rule], next_serial()
            try:
                results = rule.apply(node)
                self._job.observe(rule, node, results)
                if not is_needed_identity(node, results):
                    found.append(_Lowering(results, self._used, self._cost_of(results, start)))
            except Declined as reason:
                reasons.append(str(reason))
            finally:
                del self._open[key]
                self._used = outer
        return found
