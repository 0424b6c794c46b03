"""A target says what a backend computes correctly, and why not. It is data, and knows no rule."""

from __future__ import annotations

import inspect
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import Enum, StrEnum, auto
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import onnx

from ..analysis.precision import Precision
from ..ir.graph import Node
from ..ir.model import read_graph
from ..ir.spelling import spell
from ..protos.files import ModelFile
from ..protos.schemas import operator_names
from ..protos.scopes import all_graphs, qualified_name
from ..support.errors import Declined, UsageError, suggest
from ..support.reports import printable
from ..support.tables import one_of
from .cost import Prices, estimate

Release: TypeAlias = tuple[int, ...]


def parse_release(text: str) -> Release:
    return tuple(int(part) for part in text.split(".") if part)


def spell_release(release: Release) -> str:
    return ".".join(map(str, release))


class Effect(StrEnum):
    """What the backend does past a limit."""

    WRONG = "silently wrong"
    REFUSED = "refused"
    UNTESTED = "not shown to work"
    CPU = "left to the CPU"  # The node works, so a model still fits.


class Evidence(StrEnum):
    RAN = "ran"
    DOCUMENTED = "documented"
    REPORTED = "reported"
    INFERRED = "inferred"


class Scope(Enum):
    """What a limit's test is given."""

    __hash__ = object.__hash__  # Enum's own is written in Python, and this is hashed for every node.

    NODE = auto()  # (node)
    EDGE = auto()  # (value, reader): a pair of neighbours, or a constant and a node that reads it
    INPUT = auto()  # (value)
    OUTPUT = auto()  # (value)
    MODEL = auto()  # (model file)


def always(*_: object) -> bool:
    return True


@dataclass(frozen=True)
class Limit:
    name: str
    reason: str
    effect: Effect
    evidence: Evidence
    scope: Scope = Scope.NODE
    operators: frozenset[str] = frozenset()  # Of the node, or of an edge's reader. Empty means all.
    is_exceeded: Callable[..., object] = always
    when: Callable[[onnx.ModelProto], bool] | None = None  # For limits that hold only in some models.
    since: Release = ()  # The first and the last release of the backend in which it holds.
    until: Release | None = None
    describe: Callable[..., str] | None = field(default=None, compare=False)  # Says what puts a subject past it.

    def holds_in(self, release: Release) -> bool:
        return self.since <= release and (self.until is None or release[: len(self.until)] <= self.until)


def limit(
    effect: Effect,
    operators: str = "",
    *,
    scope: Scope = Scope.NODE,
    evidence: Evidence = Evidence.RAN,
    when: Callable[[onnx.ModelProto], bool] | None = None,
    since: str = "",
    until: str = "",
) -> Callable[[Callable[..., object]], Limit]:
    """Makes a limit of a test that is true past it. The first paragraph of its docstring is the reason."""
    if not isinstance(effect, Effect):
        raise UsageError('@limit takes an Effect first, as in @limit(Effect.REFUSED, "Conv")')

    def define(test: Callable[..., object]) -> Limit:
        reason = " ".join((inspect.getdoc(test) or f"It is past the limit {test.__name__}.").split("\n\n")[0].split())
        releases = parse_release(since), parse_release(until) or None
        return Limit(
            test.__name__,
            reason,
            effect,
            evidence,
            scope,
            _operators_named(operators),
            test if test.__module__.startswith("rewriter.") else _guarded(test),
            when,
            *releases,
        )

    return define


def _guarded(test: Callable[..., object]) -> Callable[..., object]:
    def run(*subject: object) -> object:
        try:
            return test(*subject)
        except Declined:
            raise
        except Exception as error:  # It is the user's program, and may raise anything.
            raise UsageError(f"the limit {test.__name__} raised {error!r} for {subject[-1]!r:.200}") from error

    return run


def limits_in(namespace: Mapping[str, Any]) -> tuple[Limit, ...]:
    return tuple(item for item in namespace.values() if isinstance(item, Limit))


def operator_named(name: str) -> str:
    """Checks a name that a user gave. One with a dot is of another domain, and is taken on trust."""
    if "." not in name and name not in operator_names():
        raise UsageError(f"ONNX has no operator {name!r}{suggest(name, operator_names())}")
    return name


def _operators_named(names: Iterable[str]) -> frozenset[str]:
    return frozenset(map(operator_named, names.split() if isinstance(names, str) else names))


@dataclass(frozen=True)
class Target:
    name: str
    description: str = ""
    evidence: Evidence = Evidence.DOCUMENTED
    operators: frozenset[str] | None = None  # None where the list is not known.
    limits: tuple[Limit, ...] = ()
    refused: frozenset[str] = frozenset()  # With no list: those known not to work.
    known_operators: frozenset[str] = frozenset()  # With no list: those known to work. Others are "not checked".
    max_opset: int | None = None
    max_ir: int | None = None
    preferred_opsets: tuple[int | None, ...] = (None,)  # A model gets the one that suits it best. None is its own.
    ignores_overrides: bool = False  # Whether it reads an input that has an initializer as a constant.
    exact_integers: int | None = None  # If it computes integers as floats: the largest that those hold.
    caveat: str = ""  # Shown with every result: what was not run, and what the target rests on instead.
    min_opset: int = 0
    advice: Callable[[onnx.ModelProto], Iterable[str]] = field(default=lambda _: (), repr=False)
    backends: tuple[str, ...] = field(default=(), repr=False, compare=False)  # The modules whose rules serve it.
    precision: Precision = Precision.FLOAT32
    # Of a node that follows from constants and fixed sizes: whether the backend rightly makes a constant of it.
    folds: Callable[[Node], bool] | None = field(default=None, repr=False)
    prices: Prices | None = field(default=None, repr=False)  # As a probe measured them.
    quantized: bool = False  # Whether every operator has to compute in integers.
    prefers_old_ir: bool = False  # Whether its tools may be installed with an old onnx, which reads no new IR version.

    def __post_init__(self) -> None:
        for key in ("operators", "refused", "known_operators"):
            if not isinstance(names := getattr(self, key), frozenset | None):
                object.__setattr__(self, key, _operators_named(names))
        object.__setattr__(self, "limits", tuple(self.limits))
        object.__setattr__(self, "precision", Precision(one_of(list(Precision), self.precision)))
        if stray := [item for item in self.limits if not isinstance(item, Limit)]:
            raise UsageError(f"{stray[0]!r} is not a limit; is its @limit(...) missing?")

    def extended(
        self, name: str, *, allow: Iterable[str] = (), refuse: Iterable[str] = (), limits: Iterable[Limit] = ()
    ) -> Target:
        """A target like this one, with more or fewer operators and with further limits."""
        allowed, refused = _operators_named(allow), _operators_named(refuse)
        return replace(
            self,
            name=name,
            operators=None if self.operators is None else (self.operators | allowed) - refused,
            refused=(self.refused - allowed) | refused,
            known_operators=self.known_operators | allowed,
            limits=(*self.limits, *limits),
        )

    @property
    def is_backend(self) -> bool:
        """Whether it asks for more than an opset."""
        return bool(self.limits or self.refused or self.quantized or self.operators is not None)

    def has(self, op: str) -> bool:
        return op not in self.refused and (self.operators is None or op in self.operators)

    def cost(self, node: Node) -> float:
        return self.prices.cost(node) if self.prices else estimate(node)

    def notices(self, model: onnx.ModelProto) -> list[str]:
        return [*filter(None, [self.caveat, self._unchecked(model), self._on_cpu(model)]), *self.advice(model)]

    @cached_property
    def without_the_cpu(self) -> Target | None:
        """The same, but refusing what it would leave to the CPU. None if there is no such limit."""
        if not self._of_the_cpu.limits:
            return None
        binding = (replace(x, effect=Effect.REFUSED) if x.effect is Effect.CPU else x for x in self.limits)
        return replace(self, limits=tuple(binding))

    @cached_property
    def _of_the_cpu(self) -> Target:
        soft = (replace(limit, effect=Effect.REFUSED) for limit in self.limits if limit.effect is Effect.CPU)
        return Target(self.name, limits=tuple(soft))

    def sends_to_cpu(self, node: Node) -> Limit | None:
        pairs = (self._of_the_cpu.exceeded(Scope.EDGE, value, node) for value in node.inputs)
        found = self._of_the_cpu.exceeded(Scope.NODE, node) or next(filter(None, pairs), None)
        return found and replace(found, effect=Effect.CPU)

    def _on_cpu(self, model: onnx.ModelProto) -> str:
        counts = Counter(
            node.op for node in (read_graph(model) if self.without_the_cpu else ()) if self.sends_to_cpu(node)
        )
        listed = ", ".join(f"{count} {printable(op)}" for op, count in counts.most_common())
        return f"These nodes are left to the CPU: {listed}." if counts else ""

    def _unchecked(self, model: onnx.ModelProto) -> str:
        if self.operators is not None:
            return ""
        used = {qualified_name(node) for graph in all_graphs(model.graph) for node in graph.node}
        unknown = sorted(map(printable, used - self.known_operators - {"Constant"}))
        return f"Not checked, as it is not known whether the backend has them: {', '.join(unknown)}." if unknown else ""

    def reads_external_data(self, file: ModelFile) -> bool:
        outside, inside = replace(file, data_files=frozenset([Path()])), replace(file, data_files=frozenset())
        limits = [limit for limit in self.limits if limit.scope is Scope.MODEL]
        return not any(limit.is_exceeded(outside) and not limit.is_exceeded(inside) for limit in limits)

    def for_model(self, model: onnx.ModelProto) -> Target:
        """Without the limits that do not concern this model."""
        return replace(self, limits=tuple(limit for limit in self.limits if not limit.when or limit.when(model)))

    @cached_property
    def _index(self) -> dict[tuple[Scope, str], list[Limit]]:
        return {}

    def _limits_on(self, scope: Scope, op: str) -> list[Limit]:
        if (concerned := self._index.get((scope, op))) is None:
            binding = (x for x in self.limits if x.scope is scope and x.effect is not Effect.CPU)
            concerned = [x for x in binding if not x.operators or op in x.operators]
            self._index[scope, op] = concerned
        return concerned

    def exceeded(self, scope: Scope, *subject: Any) -> Limit | None:
        """The first limit that the subject is past."""
        for limit in self._limits_on(scope, subject[-1].op if isinstance(subject[-1], Node) else ""):
            try:
                if limit.is_exceeded(*subject):
                    return limit
            except Declined as unknown:
                return Limit("unknown", f"It cannot be checked: {unknown}.", Effect.UNTESTED, limit.evidence)
        return None

    def limits_exceeded(self, node: Node) -> set[str]:
        """The names of all that stands in the node's way, where `refusal` gives the first."""
        names = {first.name} if (first := self.refusal(node)) else set()
        for limit in self._limits_on(Scope.NODE, node.op) if first else ():
            with suppress(Declined):
                names.update([limit.name] if limit.is_exceeded(node) else [])
        return names

    def refusal(self, node: Node) -> Limit | None:
        """Why the backend cannot compute this node on its own, if it cannot."""
        op = node.written_op
        if not node.is_verbatim:
            try:
                op = spell(node, node.opset).op
            except Declined as reason:
                text = f"It cannot be written at opset {node.opset}: {reason}."
                return Limit("opset", text, Effect.REFUSED, Evidence.DOCUMENTED)
        if not self.has(op):
            effect = Effect.UNTESTED if self.evidence is Evidence.RAN and op not in self.refused else Effect.REFUSED
            unlisted = Limit("operator", f"{op} is not among the target's operators.", effect, self.evidence)
            return next((x for x in self._limits_on(Scope.NODE, op) if x.is_exceeded is always), unlisted)
        return self.exceeded(Scope.NODE, node)
