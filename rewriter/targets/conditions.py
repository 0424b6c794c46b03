"""A condition on one trait, as a profile writes it: `strides.largest >= 2`."""

from __future__ import annotations

import json
import operator
import re
import tomllib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from ..support.errors import Declined, UsageError
from ..support.tables import one_of
from .traits import BROADCASTS, NAME_A_TYPE, STATES, type_named
from .vocabulary import UNKNOWN, kind_of, phrase

AFTER = "after."  # Begins a trait of the first of two neighbours.

_Item = TypeVar("_Item")
_RELATIONS: dict[str, tuple[str, Callable[[Any, Any], Any]]] = {
    "==": ("is", operator.eq),
    "!=": ("is not", operator.ne),
    ">=": ("is at least", operator.ge),
    "<=": ("is at most", operator.le),
    ">": ("is above", operator.gt),
    "<": ("is below", operator.lt),
    "in": ("is one of", lambda value, choices: value in choices),
    "not in": ("is none of", lambda value, choices: value not in choices),
}
_OTHERWISE = {
    "!=": "{}",
    ">=": "less than {}",
    "<=": "more than {}",
    ">": "at most {}",
    "<": "at least {}",
    "in": "none of {}",
    "not in": "one of {}",
}
_ORDERINGS = (">=", "<=", ">", "<")
_CALLED = {float: "a number", bool: "true or false", str: "text", tuple: "a list"}
_CHOICES = {"state": STATES, "broadcasting": BROADCASTS, "constant-broadcasting": BROADCASTS}
_FORM = re.compile(r"\s*([^\s=!<>]+)\s*(==|!=|>=|<=|>|<|=|\bnot in\b|\bin\b)(.+)")


@dataclass(frozen=True)
class Other:
    """A second trait, in the place of a value."""

    trait: str


@dataclass(frozen=True)
class Condition:
    trait: str
    relation: str
    value: Any  # A list is held as a tuple.

    def holds_in(self, measured: Callable[[str], Any]) -> bool:
        if not isinstance(self.value, Other):
            return self.holds_for(measured(self.trait))
        other = measured(self.value.trait)
        kind = int | float if self.relation in _ORDERINGS else tuple if self.relation.endswith("in") else object
        return other is not None and isinstance(other, kind) and replace(self, value=other).holds_in(measured)

    def holds_for(self, value: Any) -> bool:
        """Never where the trait does not apply, and always where it is not known."""
        if value is UNKNOWN:
            return True
        if value is None or (self.relation in _ORDERINGS and not isinstance(value, int | float)):
            return False
        return bool(_RELATIONS[self.relation][1](value, self.value))

    def __str__(self) -> str:
        return f"{self.trait} {self.relation} {_written(self.value)}"

    def in_words(self, before: str = "") -> str:
        def named(trait: str) -> str:
            return phrase(trait.removeprefix(AFTER), before if trait.startswith(AFTER) else "")

        subject = named(self.trait)
        if isinstance(self.value, Other):
            return f"{subject} {_RELATIONS[self.relation][0]} {named(self.value.trait)}"
        if isinstance(self.value, bool):
            return subject if self.holds_for(True) else re.sub(r" (is|are) ", r" \1 not ", subject, count=1)
        shown = self.value if self.trait.endswith(("state", "type")) and isinstance(self.value, str) else None
        return f"{subject} {_RELATIONS[self.relation][0]} {shown or _written(self.value)}"

    def against(self, found: Any, before: str = "") -> str:
        """What a node has that meets the condition, and what would not meet it."""
        if isinstance(self.value, bool | Other) or found is UNKNOWN or self.relation == "==":
            return self.in_words(before)
        has, limit = (replace(self, relation="==", value=value).in_words(before) for value in (found, self.value))
        has, subject = (has.replace(" is [", " are ["), "they") if "axes" in has and " is [" in has else (has, "it")
        return f"{has}, where {subject} must be {_OTHERWISE[self.relation].format(limit.rpartition(' is ')[2])}"


def _written(value: Any) -> str:
    return value.trait if isinstance(value, Other) else json.dumps(value, default=str).replace("Infinity", "inf")


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


def read_condition(text: str, is_trait: Callable[[str], bool] = lambda _: False) -> Condition:
    if not (match := _FORM.fullmatch(text)):
        raise UsageError(f"{text!r} is not a condition, such as 'strides.largest >= 2' or 'mode == \"cubic\"'")
    relation, given = "==" if match[2] == "=" else match[2], match[3].strip()
    try:
        value = _frozen(tomllib.loads(f"value = {given}")["value"])
    except tomllib.TOMLDecodeError:
        if is_trait(given):
            return Condition(match[1], relation, Other(given))
        raise UsageError(f"in {text!r}, {given} is not a number, true, false, a list or text in quotes") from None
    if relation in _ORDERINGS and type(value) not in (int, float):
        raise UsageError(f"in {text!r}, {relation} takes a number")
    if relation.endswith("in") and not isinstance(value, tuple):
        raise UsageError(f"in {text!r}, `{relation}` takes a list")
    return Condition(match[1], relation, value)


def suited(condition: Condition, op: str) -> Condition:
    """With its value as the trait spells it. One that the trait can never equal would silently limit nothing."""
    if isinstance(condition.value, Other):
        return condition
    path, is_choice = condition.trait.removeprefix(AFTER), condition.relation.endswith("in")
    kind, last = kind_of(path, op), path.rpartition(".")[2]

    def checked(value: Any) -> Any:
        if kind and not isinstance(value, (int, float) if kind is float else kind):
            hint = f", so measure it, as in {condition.trait}.largest" if kind is tuple else ""
            raise UsageError(f"in {str(condition)!r}, {condition.trait} is {_CALLED[kind]}{hint}")
        if kind is str and last in ("type", *NAME_A_TYPE):
            return type_named(value)
        return one_of(_CHOICES[last], value) if kind is str and last in _CHOICES else value

    return replace(condition, value=tuple(map(checked, condition.value)) if is_choice else checked(condition.value))


def all_hold(conditions: Iterable[Condition], measured: Callable[[str], Any]) -> bool:
    return not some(conditions, lambda condition: not condition.holds_in(measured))


def some(items: Iterable[_Item], test: Callable[[_Item], bool]) -> bool:
    """Declines if that depends on a trait that cannot be known."""
    unknown: Declined | None = None
    for item in items:
        try:
            if test(item):
                return True
        except Declined as reason:
            unknown = reason
    if unknown:
        raise unknown
    return False
