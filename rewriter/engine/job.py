"""One attempt at rewriting one model: what the driver hands to each pass."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from enum import Flag, auto
from functools import cached_property, reduce
from typing import TypeAlias

import numpy as np

from ..analysis.precision import Precision
from ..ir.graph import Graph, Node, Value, can_be_renamed, nodes_behind
from ..ir.inference import sweep
from ..ir.model import Model
from ..ir.spelling import spell
from ..language.builder import BuildContext, building
from ..language.matching import describe, has_outline
from ..language.rewriting import Exactness, Results, Rule, Stage, Step
from ..language.rule_set import RuleSet
from ..support.errors import Declined, Inapplicable, RuleError
from ..support.progress import counted
from ..support.reports import Blocker
from ..targets.target import Target

MAX_RULE_DEPTH = 48  # Rules applied to the results of rules, and so on.
MOVING, CHEAPENING = "move_off_the_cpu", "replace_by_cheaper"
FOR_SPEED = frozenset([MOVING, CHEAPENING])  # Reports and --disable name these like rules.
REQUANTIZING = "round_new_tensors"  # And this.
MAX_GRAPH_NODES = 1_000_000  # After inlining and unrolling.
_MOST_STUCK = 50
_OPTIONAL = ("inputs", "tidy")

Observer: TypeAlias = Callable[[Step, Node, Results], None]  # Sees each application of a rule.


class Liberty(Flag):
    """What a further attempt may do, since it can spoil one that would have fitted without."""

    LOWERING_PAIRS = auto()  # One of two neighbours is lowered where nothing can stand between them.
    PASSING_CASTS = auto()  # A rule builds Casts that the target refuses, in the hope that the next rule's undo them.
    LIFTING = auto()  # The rules see a quantized model without its roundings, which are put back afterwards.


NO_LIBERTY = Liberty(0)


@dataclass(eq=False)
class Job:
    model: Model
    target: Target | None
    observe: Observer = lambda *_: None
    applied: Counter[str] = field(default_factory=Counter)
    history: dict[str, dict[str, None]] = field(default_factory=dict)  # By origin: the rules that were applied there.
    prelude: str = ""  # What was done to the model before it was read: a retyping, or the conversion of an input.
    exactness: Exactness = Exactness.EXACT
    rules: Sequence[Rule] = ()  # Those that may be used, each at its stage.
    disabled: frozenset[str] = frozenset()
    advice: dict[tuple[str, str], str] = field(default_factory=dict)  # By origin and output: why no rule helped.
    blockers: list[Blocker] = field(default_factory=list)  # Those that a pass found.
    notices: list[str] = field(default_factory=list)
    arithmetic_before: int | None = None
    load_before: Mapping[str, float] = field(default_factory=dict)  # What running each node of the source costs.
    moves: bool = False  # Whether `target` also refuses what the backend would leave to the CPU.
    liberties: Liberty = NO_LIBERTY
    wishes: Liberty = NO_LIBERTY  # Those that might have helped.
    gives_up: bool = False  # Whether it ends once it is lost, since nobody will read what else is in the way.

    @property
    def is_lost(self) -> bool:
        """A few nodes without a lowering may yet go with their readers. So many will not."""
        return len(self.advice) > _MOST_STUCK

    def building(
        self, graph: Graph, accept: Callable[[Node], Sequence[Value | None]] | None = None, opset: int = 0
    ) -> AbstractContextManager[None]:
        """Within this, `op` builds nodes for the graph. `accept` may decline or replace each."""
        fed = [value for value in graph.inputs if not value.stored]
        accept = accept or (lambda node: node.outputs)
        limits = self.target.limits_exceeded if self.target else _no_limits
        precision = self.target.precision if self.target else Precision.FLOAT32
        return building(BuildContext(self.model, opset or graph.opset, fed, accept, limits, precision))

    def record(self, rules: Iterable[Step], node: Node) -> None:
        for rule in rules:
            self.count(rule.name, node)
            self.exactness = max(self.exactness, rule.exactness)

    def count(self, name: str, node: Node) -> None:
        self.applied[name] += 1
        self.trace(name, node)

    def trace(self, name: str, node: Node) -> None:
        self.history.setdefault(node.origin, {})[name] = None

    @property
    def tidied_by(self) -> frozenset[str]:
        """What was applied only to make the model faster."""
        return FOR_SPEED.union(rule.name for rule in self.rules if rule.stage in _OPTIONAL).intersection(self.applied)

    @cached_property
    def expansions(self) -> RuleSet:
        return self.rules_of("expand")

    def rules_of(self, *stages: Stage) -> RuleSet:
        return RuleSet(rule for rule in self.rules if rule.stage in stages)

    def is_refused(self, node: Node) -> bool:
        return bool(self.target and self.target.refusal(node))

    def only_legal(self, node: Node) -> Sequence[Value]:
        if self.is_refused(node):
            raise Declined
        return node.outputs

    def apply_everywhere(
        self,
        graph: Graph,
        rules: RuleSet,
        keep_legal: bool = False,
        where: Callable[[Rule, Node], bool] = lambda *_: True,
    ) -> None:
        """Applies the rules wherever they match, also to their own results, until none does."""
        graph.forget_facts()
        with self.building(graph, self.only_legal if keep_legal else None):
            for node in counted("simplifying", sweep(graph)) if rules else ():
                for rule in rules.rooted_at(node.op):
                    if has_outline(rule.pattern, node) and where(rule, node) and self.try_rule(rule, node, graph):
                        break

    def try_rule(self, rule: Rule, node: Node, graph: Graph) -> bool:
        assumed: list[Value] = []
        try:
            found = rule.replacements(node, assumed if rule.stage == "lower" else None)
            if is_needed_identity(node, found[node]) or (rule.is_builtin and _is_rebuilt(node, found[node])):
                return False
            if not rule.is_builtin:
                require_order(rule, found, graph)
        except Declined:
            return False
        for value in assumed:
            self.model.freeze(value)
        self.splice(rule, found, graph)
        return True

    def splice(self, step: Step, found: Mapping[Node, Results], graph: Graph) -> None:
        """Puts what a rule or a pass has built in the place of each root."""
        first = _first(found, graph)
        lineage = (*first.lineage, step.name)
        if len(lineage) > MAX_RULE_DEPTH:
            cycle = dict.fromkeys(lineage[len(lineage) // 2 :])
            raise RuleError(f"rules {' -> '.join(cycle)} keep rewriting their own result at {describe(first)}")
        for root, results in found.items():
            self.observe(step, root, results)
            self.trace(step.name, root)
        shared = nodes_behind(value for results in found.values() for value in results) if len(found) > 1 else []
        for node in shared:
            graph.insert(node, first)
            node.origin, node.lineage = first.origin, lineage
        for root, results in found.items():
            for added in graph.replace(root, results) if root.graph else ():
                added.lineage = lineage
        self.record([step], first)


def _no_limits(node: Node) -> set[str]:
    return set()


def _first(nodes: Iterable[Node], graph: Graph) -> Node:
    return reduce(lambda a, b: a if graph.precedes(a, b) else b, nodes)


def require_order(step: Step, found: Mapping[Node, Results], graph: Graph) -> None:
    """A replacement goes where the first root stands, so all that it reads must be there by then."""
    first, results = _first(found, graph), [value for results in found.values() for value in results if value]
    for value in (*results, *(value for node in nodes_behind(results) for value in node.inputs)):
        if (source := value.producer) and source.graph and (source is first or not graph.precedes(source, first)):
            problem = f"reads {value.name!r}, which is not computed before {describe(first)}"
            if len(found) == 1:
                raise step.fault(first, problem)
            raise Inapplicable(f"the replacement {problem}")


def is_needed_identity(node: Node, results: Sequence[Value | None]) -> bool:
    """Whether the node is an Identity that a graph output needs for its name, and would come back."""
    is_forwarding = node.op == "Identity" and results[0] is node.inputs[0]
    return is_forwarding and node.output.is_output and not can_be_renamed(node.inputs[0])


def _is_rebuilt(node: Node, results: Sequence[Value | None]) -> bool:
    """Whether a rule that puts a node into a standard form found it in that form already."""
    built = nodes_behind(results)
    if len(built) != 1:
        return False
    try:
        old, new = (spell(each, node.opset) for each in (node, built[0]))
    except Declined:
        return False
    same_inputs = len(old.inputs) == len(new.inputs) and all(map(_is_same, old.inputs, new.inputs))
    return same_inputs and old.to_proto([], []) == new.to_proto([], [])


def _is_same(a: Value, b: Value) -> bool:
    return (
        a is b or (a.is_absent and b.is_absent) or (a.is_constant and b.is_constant and np.array_equal(a.data, b.data))
    )
