"""A limit as data: where a backend fails, under which conditions, and a model that shows it.

It is a `[[limit]]` of a profile, which docs/own-targets.md describes.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Any

from ..ir.graph import Node, Value
from ..ir.opsets import RENAMED_OPERATORS
from ..ir.shapes import VIEWS
from ..support.errors import Declined, UsageError
from ..support.tables import Table, one_of, read_toml
from . import traits
from .conditions import AFTER, Condition, Other, all_hold, read_condition, some, suited
from .forms import is_idle
from .target import Effect, Evidence, Limit, Scope, always, operator_named, parse_release
from .vocabulary import measure, require_trait

# What stands in the place of an operator at the ends of a graph.
INPUT, CONSTANT, OUTPUT, NOTHING = "input", "constant", "output", "nothing"
ANY = "any"  # In the place of every operator that the tensor may come from.

KEYS = "name operator after through when either unless effect reason evidence since until witness inputs".split()

_IN_WORDS = {INPUT: "an input", CONSTANT: "a constant", ANY: "any node"}
_DOES = {
    Effect.WRONG: "gives wrong numbers",
    Effect.REFUSED: "is refused",
    Effect.UNTESTED: "is not shown to work",
    Effect.CPU: "is left to the CPU",
}


@dataclass(frozen=True)
class Finding:
    name: str
    effect: Effect
    operators: tuple[str, ...] = ()  # With none, and no `after`, it is about every tensor.
    after: tuple[str, ...] = ()  # With some, it is about a pair of neighbours.
    when: tuple[Condition, ...] = ()
    through: tuple[str, ...] = ()  # Operators that do not part the pair if they only hand the tensor on.
    reason: str = ""
    witness: str = ""  # In ONNX's text syntax.
    inputs: Mapping[str, Sequence[Any]] = field(default_factory=dict, compare=False)  # The witness's, flattened.
    evidence: Evidence = Evidence.RAN
    since: str = ""
    until: str = ""
    either: tuple[tuple[Condition, ...], ...] = ()  # If there are any, all conditions of one must hold too.
    unless: tuple[tuple[Condition, ...], ...] = ()  # It does not hold where all conditions of one are known to.

    @property
    def sentence(self) -> str:
        return self.reason or self.in_words()

    def in_words(self, is_certain: bool = True) -> str:
        def cases(found: Sequence[Sequence[Condition]]) -> str:
            return ", or ".join(" and ".join(each.in_words(self._before) for each in case) for case in found)

        conditions = ", and either ".join(filter(None, (cases([self.when]), cases(self.either))))
        does = (
            _DOES[self.effect]
            if is_certain
            else re.sub("^is", "can be", _DOES[self.effect]).replace("gives", "can give")
        )
        unless = f", unless {cases(self.unless)}" if self.unless else ""
        return f"{self._subject} {does}{conditions and f' when {conditions}'}{unless}."

    @property
    def _before(self) -> str:
        return self.after[0] if len(self.after) == 1 and ANY not in self.after else "first node"

    @property
    def _subject(self) -> str:
        reader = _either(self.operators)
        source = _either([_IN_WORDS.get(op, op) for op in self.after])
        if reader == NOTHING:
            return "An input that nothing reads"
        if reader == OUTPUT:
            return f"An output that comes straight from {source}"
        return f"{reader or 'A node'} after {source}" if source else reader or "A tensor"

    @cached_property
    def limits(self) -> tuple[Limit, ...]:
        releases = parse_release(self.since), parse_release(self.until) or None
        limit = Limit(self.name, self.sentence, self.effect, self.evidence, since=releases[0], until=releases[1])
        if self.operators == (NOTHING,):
            return (replace(limit, scope=Scope.INPUT, is_exceeded=lambda x: not x.is_used and self._holds(None, x)),)
        if self.operators == (OUTPUT,):
            return (replace(limit, scope=Scope.OUTPUT, is_exceeded=self._holds_between),)
        limit = replace(limit, operators=frozenset(self.operators))
        if self.after:
            return (replace(limit, scope=Scope.EDGE, is_exceeded=self._holds_between),)
        if self.operators:
            return (replace(limit, is_exceeded=self._test_of_nodes(), describe=self._describe),)
        is_of_type = all(
            condition.trait.endswith(".type") for condition in chain(self.when, *self.either, *self.unless)
        )
        return tuple(on_every_tensor(limit, partial(self._holds, None), judges_views_last=not is_of_type))

    def _test_of_nodes(self) -> Callable[..., object]:
        """It is asked about every node, and most limits have one condition, which needs no loop."""
        if len(self.when) != 1 or self.either or self.unless or isinstance(self.when[0].value, Other):
            return self._holds if self.when or self.either or self.unless else always
        trait, holds_for = self.when[0].trait, self.when[0].holds_for
        return lambda node: holds_for(measure(trait, node))

    def _describe(self, node: Node) -> str:
        measured = partial(measure, node=node)
        case = next((case for case in self.either if all_hold(case, measured)), ())
        said = [condition.against(measured(condition.trait)) for condition in (*self.when, *case)]
        return "; ".join(
            said if len(said) == 1 else (re.sub(", where (it|they) must be", ", not", each) for each in said)
        )

    def _holds(self, node: Node | None, tensor: Value | None = None, before: Node | None = None) -> bool:
        def measured(trait: str) -> Any:
            is_before = trait.startswith(AFTER)
            return measure(trait.removeprefix(AFTER), before if is_before else node, tensor)

        def is_spared(case: Sequence[Condition]) -> bool:
            with suppress(Declined):
                return all_hold(case, measured)
            return False

        if self.unless and any(map(is_spared, self.unless)):
            return False
        if not self.either:
            return all_hold(self.when, measured)
        return some(self.either, lambda case: all_hold((*self.when, *case), measured))

    def _holds_between(self, value: Value, reader: Node | None = None) -> bool:
        if value.is_absent:
            return False
        while not (self._comes_from(value) and self._holds(reader, value, value.producer)):
            if not (value.producer and value.producer.op in self.through and _hands_on(value.producer)):
                return False
            value = value.producer.inputs[0]
        return True

    def _comes_from(self, value: Value) -> bool:
        return source_of(value) in self.after or (ANY in self.after and source_of(value) not in (INPUT, CONSTANT))


def _either(names: Sequence[str]) -> str:
    return " or ".join(names) if len(names) <= 3 else f"{', '.join(names[:2])} or one of {len(names) - 2} others"


def source_of(value: Value) -> str:
    return CONSTANT if value.is_constant else value.producer.op if value.producer else INPUT


def _hands_on(node: Node) -> bool:
    keeps_shape = node.inputs[0].known_shape == node.output.known_shape
    return is_idle(node) or (keeps_shape and node.op not in ("Concat", "Max", "Mul", "Transpose"))


def on_every_tensor(limit: Limit, test: Callable[[Value], object], judges_views_last: bool) -> Iterator[Limit]:
    """Lowering to a smaller rank leaves a view at each end, which then merges with its neighbour's."""
    spared = VIEWS if judges_views_last else frozenset()
    yield replace(limit, is_exceeded=lambda n: n.op not in spared and any(map(test, traits.run_time_tensors(n))))
    if judges_views_last:
        yield replace(limit, scope=Scope.EDGE, operators=VIEWS, is_exceeded=lambda x, _: not x.is_constant and test(x))
        yield replace(limit, scope=Scope.OUTPUT, is_exceeded=test)
    yield replace(limit, scope=Scope.INPUT, is_exceeded=test)


def findings_in(path: Path, other_keys: Sequence[str] = ()) -> list[Finding]:
    """Of a file that holds only `[[limit]]` tables, and the `evidence` of those that state none."""
    table = Table(read_toml(path), ("evidence", "limit", *other_keys), path)
    return list(read_findings(table, evidence_in(table) or Evidence.RAN))


def limits_from(path: Path) -> tuple[Limit, ...]:
    return tuple(limit for finding in findings_in(path) for limit in finding.limits)


def evidence_in(table: Table) -> Evidence | None:
    return next(map(Evidence, table.each("evidence", str, partial(one_of, list(map(str, Evidence))))), None)


def read_findings(profile: Table, evidence: Evidence) -> Iterator[Finding]:
    for number, content in enumerate(profile.each("limit", dict), 1):
        yield _read(profile.inner(f"limit[{number}]", content, KEYS), f"limit-{number}", evidence)


def _read(table: Table, name: str, evidence: Evidence) -> Finding:
    operators = tuple(table.each("operator", str, partial(_operator_or, (OUTPUT, NOTHING))))
    after = tuple(table.each("after", str, partial(_operator_or, (INPUT, CONSTANT, ANY))))
    if ANY in after and len(after) > 1:
        raise table.error("after", f"{ANY!r} stands alone")
    if ends := {OUTPUT, NOTHING}.intersection(operators):
        if len(operators) > 1 or not after:
            raise table.error("operator", f"{min(ends)!r} stands alone, and needs 'after'")
    elif after and not operators:
        raise table.error("after", "it needs 'operator'")
    when = table.each("when", str, condition := partial(_condition, operators, after))
    either, unless = (_cases(table, key, condition) for key in ("either", "unless"))
    if len(either) == 1:
        raise table.error("either", "it takes two or more cases; with one, its conditions belong in 'when'")
    if not (operators or when or either):
        raise table.error("operator", "a limit needs an 'operator', or a 'when' about tensors")
    effects = table.each("effect", str, partial(one_of, list(map(str, Effect))))
    since, until = (next(iter(table.each(key, str, _release)), "") for key in ("since", "until"))
    return Finding(
        table.get("name", str) or name,
        Effect(effects[0]) if effects else Effect.REFUSED,
        operators,
        after,
        tuple(when),
        tuple(table.each("through", str, operator_named)),
        table.get("reason", str) or "",
        table.get("witness", str) or "",
        table.get("inputs", dict) or {},
        evidence_in(table) or evidence,
        since,
        until,
        either,
        unless,
    )


def _cases(table: Table, key: str, read: Callable[[str], Condition]) -> tuple[tuple[Condition, ...], ...]:
    listed = given if isinstance(given := table.raw(key), list) else [given] * (key in table)
    cases = tuple(tuple(table.items(key, case, str, read)) for case in listed)
    if key in table and not (cases and all(cases)):
        raise table.error(key, "it takes a list of cases, each a condition or a list of them")
    return cases


def _operator_or(ends: Sequence[str], name: str) -> str:
    if name != name.strip("."):
        raise UsageError(f"{name!r} begins or ends with a dot")
    return name if name in ends else RENAMED_OPERATORS.get(name) or operator_named(name)


def _release(text: str) -> str:
    if not all(part.isdecimal() for part in text.split(".")):
        raise UsageError(f'{text!r} is not a release, such as "4.5"')
    return text


def _condition(operators: Sequence[str], after: Sequence[str], text: str) -> Condition:
    def owners_of(trait: str) -> Sequence[str]:
        """Raises if they lack it."""
        is_before = bool(after) and trait.startswith(AFTER)
        owners = after if is_before else operators
        nodes = [] if {INPUT, CONSTANT, OUTPUT, NOTHING}.intersection(owners) else owners
        path = trait.removeprefix(AFTER) if is_before else trait
        require_trait(path, nodes, has_tensor=bool(after) or not operators, is_of_neighbours=bool(after))
        return nodes

    def is_trait(path: str) -> bool:
        try:
            owners_of(path)
        except UsageError:
            return False
        return not any("." in op for op in (*operators, *after))  # Any word may name an attribute of theirs.

    nodes = owners_of((condition := read_condition(text, is_trait)).trait)
    return suited(condition, nodes[0] if len(nodes) == 1 else "")
