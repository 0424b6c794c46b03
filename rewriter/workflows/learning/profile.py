"""Writes what was learnt into a TOML profile, beside all that the file already holds."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.items import Table as TomlTable

from ...protos.schemas import NEWEST_OPSET, Signature, operator_names, signature
from ...protos.transaction import Transaction
from ...support.errors import UsageError
from ...support.tables import Table, read_toml
from ...targets.conditions import Condition
from ...targets.cost import Prices
from ...targets.findings import Finding
from ...targets.registry import TargetSource, find_target
from ...targets.target import Evidence, Target
from ...targets.toml import FILE_LIMITS, FORMAT, KEYS, OWN, read_tried
from ...targets.traits import RUN_TIME
from ...targets.untried import Tried
from ...targets.vocabulary import UNKNOWN
from .knowledge import Knowledge

_LINE = 110


class Profile:
    """The file at `path`, which is extended if it is there. A new one extends `extends`, if given."""

    def __init__(self, path: Path | None, extends: TargetSource | None, name: str) -> None:
        if path and (path.suffix.lower() in (".onnx", ".py") or path.is_dir()):
            raise UsageError(f"the profile is a TOML file, so it cannot be written to {path}")
        self.path, self._text = path, ""
        source = _as_named_from(path, extends) if path and extends is not None else None
        content: Mapping[str, Any] = {"extends": source} if source else {}
        if path and path.is_file() and (written := read_toml(path)):
            self.base, content, self._text = find_target(path), written, path.read_text("utf-8-sig")
        else:
            self.base = Target(path.stem if path else name) if extends is None else find_target(extends)
        self._old = Table(content, KEYS, path or Path())
        if source and source not in (self._old.get("extends", str), path and path.name):
            raise UsageError(f"{path} already exists, and does not extend {source}. Choose another file")
        self.earlier: Mapping[str, Any] = self._old.get("probe", dict) or {}
        # A list from a vendor or another target stays as it is. One that a probe began is only what has worked so far.
        self.lists_operators = self.base.operators is None or bool(self.earlier and "operators" in self._old)

    def text(
        self,
        versions: Target,
        findings: Iterable[Finding],
        settings: Mapping[str, Any],
        lists: Mapping[str, Iterable[str]],
        tried: Tried,
    ) -> str:
        """`settings` replace those of the same key, and `lists` are added to theirs."""
        document = tomlkit.parse(self._text)
        spelt = {key.strip().lower().replace("_", "-"): key for key in document}
        old_tried, old_limits = read_tried(self._old), document.pop(spelt.get("limit", "limit"), None)
        document.pop(spelt.get("tried", "tried"), None)
        values: dict[str, Any] = {"format": FORMAT, "extends": self._old.raw("extends")}
        values |= dict(self._versions(versions)) | dict(settings)
        for key, names in lists.items():
            values[key] = sorted({*self._old.each(key, str), *names})
        for key, value in values.items():
            if (value is not None and (key in ("probe", *lists) or value != self._old.raw(key))) or not self._text:
                document.update({spelt.get(key, key): _item(value)} if value is not None else {})
        if versions.prices and versions.prices != self.base.prices:
            document["cost"] = table_of_prices(versions.prices)
        limits = tomlkit.aot()
        limits.extend([*(old_limits or ()), *map(_table_of, findings)])
        document.update({"limit": limits} if limits else {})
        if merged := _merged(old_tried, tried):
            document["tried"] = {op: _item(list(map(str, conditions))) for op, conditions in sorted(merged.items())}
        return tomlkit.dumps(document)

    def _versions(self, target: Target) -> Iterator[tuple[str, Any]]:
        if target.max_opset != self.base.max_opset or not (self._text or "extends" in self._old):
            yield "opset", target.max_opset or NEWEST_OPSET
        if target.min_opset != self.base.min_opset:
            yield "min-opset", target.min_opset
        if target.precision is not self.base.precision:
            yield "precision", str(target.precision)
        if target.max_ir != self.base.max_ir:
            yield "ir-version", target.max_ir
        yield from ((limit.name, False) for limit in FILE_LIMITS if limit in target.limits)
        if target.preferred_opsets != self.base.preferred_opsets:
            yield "preferred-opsets", [opset or OWN for opset in target.preferred_opsets]

    def save(self, text: str) -> None:
        if self.path:
            with Transaction() as transaction:
                transaction.write(self.path, [text.encode()])

    def take_back(self) -> None:
        """Leaves the file as it was before the first `save`."""
        if self._text:
            self.save(self._text)
        elif self.path:
            self.path.unlink(missing_ok=True)

    @property
    def evidence(self) -> str | None:
        """What was there before keeps the evidence that it had."""
        return None if self._text or "extends" in self._old else str(Evidence.RAN)

    def for_learning(self, widens: bool) -> Target:
        base = replace(self.base, evidence=Evidence.RAN) if self.evidence else self.base
        known = base.known_operators | (base.operators or frozenset())
        return replace(base, operators=None, known_operators=known) if widens and self.lists_operators else base


def _as_named_from(profile: Path, target: TargetSource) -> str:
    """A profile names another file relative to itself."""
    if isinstance(target, Target):
        raise UsageError("a profile can extend only a target that has a name or a file")
    if not Path(target).is_file():
        return os.fspath(target)
    return Path(os.path.relpath(target, profile.parent)).as_posix()


def _item(value: Any) -> Any:
    """A long list is wrapped."""
    if not isinstance(value, list):
        return value
    items = [
        tomlkit.string(each, literal='"' in each and "'" not in each) if isinstance(each, str) else each
        for each in value
    ]
    if len((array := tomlkit.item(items)).as_string()) <= _LINE:
        return array
    array, line = tomlkit.array(), list[Any]()
    for item in [*items, None]:
        if line and (item is None or len(tomlkit.item([*line, item]).as_string()) > _LINE):
            array.add_line(*line)
            line = []
        line.append(item)
    array.add_line(indent="")
    return array


def table_of_prices(prices: Prices) -> TomlTable:
    table = tomlkit.table().add("unit", prices.unit)
    for op, work in prices.by_operator.items():
        table.add(op, listed := tomlkit.inline_table())
        listed.update({thing: price for thing, price in work._asdict().items() if price})
    return table


def _one_or_several(names: Sequence[str]) -> str | list[str]:
    return names[0] if len(names) == 1 else sorted(names)


def _table_of(finding: Finding) -> TomlTable:
    table = tomlkit.table()
    content = {
        "name": finding.name,
        "reason": finding.sentence,
        "operator": _one_or_several(finding.operators),
        "after": _one_or_several(finding.after),
        "through": list(finding.through),
        "when": list(map(str, finding.when)),
        "unless": [_item(list(map(str, case))) for case in finding.unless],
        "effect": str(finding.effect),
        "witness": tomlkit.string(f"{finding.witness}\n", multiline=True, literal="'''" not in finding.witness),
    }
    table.update({key: _item(value) for key, value in content.items() if value})
    for name, values in finding.inputs.items():
        table.append(tomlkit.key(["inputs", name]), list(values))
    return table


def working_operators(knowledge: Knowledge) -> list[str]:
    with knowledge.lock:
        passed = {site.operator for site, record in knowledge.records.items() if site.is_node and record.seen.passed}
    old_names = {"Resize": "Upsample", "ScatterElements": "Scatter"}  # A list goes by how the file spells them.
    named = {*passed, *(old_names[op] for op in passed & old_names.keys()), "Constant"}
    return sorted(op for op in named if "." in op or op in operator_names())


def tried_in(knowledge: Knowledge) -> Tried:
    """For each operator, the types, ranks and choices with which it was run, and the inputs that were never fed."""
    tried: dict[str, list[Condition]] = {}
    with knowledge.lock:
        for (op, after), record in knowledge.records.items():
            if not after and record.seen.passed and (newest := signature(op)):
                found = {
                    trait: [x for x in record.seen.values(trait, record.seen.where()) if x is not UNKNOWN]
                    for trait in record.seen.traits
                }
                tried[op] = list(_narrow(found, newest))
    return tried


def _narrow(found: Mapping[str, list[Any]], newest: Signature) -> Iterator[Condition]:
    yield from (Condition("rank", "<=", rank) for rank in sorted(found.get("rank", ()))[-1:])
    if found.get("fixed") == [True]:
        yield Condition("fixed", "==", True)
    for name in ("type", *newest.attributes):
        values = sorted(found.get(name, ()), key=str)
        is_choice = values and isinstance(values[0], str) and name != "equation"
        if is_choice or values in ([0], [1]):
            yield Condition(name, "in", tuple(values))
    for name in newest.inputs:
        if RUN_TIME not in (states := found.get(f"{name}.state", [RUN_TIME])):
            yield Condition(f"{name}.state", "in", tuple(sorted(states)))


def _merged(old: Tried, new: Tried) -> Tried:
    def widest(a: Condition, b: Condition) -> Condition:
        if a.relation == b.relation == "in":
            return replace(a, value=tuple(sorted({*a.value, *b.value}, key=str)))
        return replace(a, value=max(a.value, b.value)) if a.relation == b.relation == "<=" else a

    def joined(earlier: Sequence[Condition], later: Sequence[Condition]) -> list[Condition]:
        """What only one of the two has was varied freely in the other."""
        by_trait = {condition.trait: condition for condition in later}
        return [widest(each, by_trait[each.trait]) for each in earlier if each.trait in by_trait]

    return {**old, **new, **{op: joined(old[op], new[op]) for op in old.keys() & new.keys()}}
