"""A target that a user describes in TOML. docs/own-targets.md has the format."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from onnx import AttributeProto, TensorProto

from ..errors import UsageError, suggest
from ..graph import Node, Value
from ..opsets import RENAMED_OPERATORS
from ..schemas import NEWEST_OPSET, numpy_type, signature
from ..tables import Table, read_toml
from ..target import Effect, Evidence, Limit, Scope, Target, operator_named
from ..versions import OLDEST_OPSET

FORMAT = 1

_KEYS = """format extends description evidence caveat opset ir-version operators allow refuse types max-rank
    static-shapes external-data operator""".split()
_OPERATOR_KEYS = ("types", "ranks", "max-rank", "constant-inputs", "attributes")
_TYPES = {name.lower(): numpy_type(number) for name, number in TensorProto.DataType.items() if number}
_TYPES |= {dtype.name: dtype for dtype in _TYPES.values()}

_Test = tuple[str, str, Callable[..., object]]  # The key, the reason, and what is true past the limit.


def read_profile(path: Path, find_base: Callable[[str], Target]) -> Target:
    table = Table(read_toml(path), _KEYS, path)
    table.require_format(FORMAT)
    if not any(key in table for key in _KEYS if key not in ("format", "description", "evidence", "caveat")):
        raise UsageError(f"{path} limits nothing: it needs at least 'opset' or 'operators'")
    extended = table.get("extends", str)
    with table.blaming("extends"):
        base = find_base(extended) if extended else Target(path.stem)
    listed, allowed, refused = (table.each(key, str, operator_named) for key in ("operators", "allow", "refuse"))
    is_widened = base.operators is None or not base.operators.issuperset(listed + allowed) or "opset" in table
    (evidence,) = table.each("evidence", str, _evidence)[:1] or [Evidence.DOCUMENTED if is_widened else base.evidence]
    opset = table.number("opset", OLDEST_OPSET)
    return replace(
        base,
        description=table.get("description", str) or f"The profile {path}",
        evidence=evidence,
        caveat=table.get("caveat", str) or base.caveat,
        operators=frozenset(listed) if "operators" in table else base.operators,
        max_opset=min(opset, NEWEST_OPSET) if opset else base.max_opset,
        max_ir=table.number("ir-version", 4) or base.max_ir,
    ).extended(path.stem, allow=allowed, refuse=refused, limits=_limits(table, evidence))


def _evidence(name: str) -> Evidence:
    if name.upper() not in Evidence.__members__:
        raise UsageError(f"it is one of {', '.join(Evidence)}, not {name!r}")
    return Evidence[name.upper()]


def _type_named(name: str) -> np.dtype[Any]:
    if name.lower() not in _TYPES:
        raise UsageError(f"there is no type {name!r}{suggest(name, _TYPES, cutoff=0.4)}")
    return _TYPES[name.lower()]


def _limits(table: Table, evidence: Evidence) -> Iterator[Limit]:
    for key, reason, test in _tests_of_tensors(table):
        yield Limit(key, reason, Effect.REFUSED, evidence, is_exceeded=_at_run_time(test))
        yield Limit(key, reason, Effect.REFUSED, evidence, Scope.INPUT, is_exceeded=test)
    if table.get("external-data", bool) is False:
        reason = "Weights in a separate file are not read."
        yield Limit(
            "external-data",
            reason,
            Effect.REFUSED,
            evidence,
            Scope.MODEL,
            is_exceeded=lambda file: file.has_external_data,
        )
    for name, content in (table.get("operator", dict) or {}).items():
        with table.blaming(f"operator.{name}"):
            op = RENAMED_OPERATORS.get(name) or operator_named(name)
        for key, reason, test in _tests_of_nodes(table.inner(f"operator.{name}", content, _OPERATOR_KEYS), op):
            yield Limit(f"{op}.{key}", reason, Effect.REFUSED, evidence, operators=frozenset([op]), is_exceeded=test)


def _at_run_time(test: Callable[[Value], object]) -> Callable[[Node], bool]:
    return lambda node: any(test(v) for v in (*node.inputs, *node.outputs) if not (v.is_constant or v.is_absent))


def _listed(items: Any) -> str:
    return ", ".join(map(str, items)) or "none"


def _tests_of_tensors(table: Table) -> Iterator[_Test]:
    if "types" in table:
        types = table.each("types", str, _type_named)
        yield "types", f"The types of tensors are: {_listed(types)}.", lambda value: value.dtype not in types
    if (rank := table.number("max-rank", 1)) is not None:
        yield "max-rank", f"A tensor has at most {rank} axes.", lambda value: value.rank > rank
    if table.get("static-shapes", bool):
        yield "static-shapes", "Every size must be fixed.", lambda value: not value.is_static


def _tests_of_nodes(table: Table, op: str) -> Iterator[_Test]:
    if "types" in table:
        types = table.each("types", str, _type_named)
        yield "types", f"{op} computes in: {_listed(types)}.", lambda node: _data(node).dtype not in types
    if "ranks" in table:
        ranks = table.each("ranks", int)
        yield "ranks", f"The rank of {op}'s data is: {_listed(ranks)}.", lambda node: _data(node).rank not in ranks
    if (rank := table.number("max-rank", 1)) is not None:
        yield "max-rank", f"{op}'s tensors have at most {rank} axes.", _at_run_time(lambda value: value.rank > rank)
    if places := table.each("constant-inputs", str, lambda name: _input_named(op, name)):
        reason = f"These inputs of {op} must be constant: {_listed(name for name, _ in places)}."
        yield "constant-inputs", reason, lambda node: any(_is_live(node, place) for _, place in places)
    for name, allowed in (table.get("attributes", dict) or {}).items():
        with table.blaming(f"attributes.{name}"):
            yield _test_of_values(op, name, allowed)


def _data(node: Node) -> Value:
    """The operand whose type and rank the operator is said to have."""
    return node.output if node.op == "Where" or not node.inputs else node.inputs[0]


def _input_named(op: str, name: str) -> tuple[str, int]:
    newest = signature(op)
    names = newest.inputs if newest else ()
    if name.lower() not in (lowered := [known.lower() for known in names]):
        raise UsageError(f"{op} has no input {name!r}{suggest(name, names) or f'; its inputs are {_listed(names)}'}")
    return name, lowered.index(name.lower())


def _is_live(node: Node, place: int) -> bool:
    return any(not (value.is_constant or value.is_absent) for value in node.operands[place : place + 1])


def _test_of_values(op: str, name: str, allowed: Any) -> _Test:
    """An operand that is a list passes if it is listed as a whole, or else if each of its entries passes."""
    newest = signature(op)
    if newest and name not in (known := [*newest.attributes, *newest.inputs]):
        raise UsageError(f"{op} has no attribute {name!r}{suggest(name, known)}")
    takes_text = newest and newest.attributes.get(name) in (AttributeProto.STRING, AttributeProto.STRINGS)
    if isinstance(allowed, dict):
        low, high = allowed.get("min", -np.inf), allowed.get("max", np.inf)
        if takes_text or set(allowed) - {"min", "max"} or not all(isinstance(end, int | float) for end in (low, high)):
            raise UsageError("a range is like { min = 1, max = 8 }, and takes only numbers")
        choices, wording = [], f"from {low} to {high}"
    else:
        choices, (low, high) = allowed if isinstance(allowed, list) else [allowed], (np.inf, -np.inf)
        wording = f"one of: {_listed(choices)}"
        entries = [entry for choice in choices for entry in (choice if isinstance(choice, list) else [choice])]
        if newest and not all(isinstance(entry, str if takes_text else int | float) for entry in entries):
            raise UsageError(f"it takes {'text in quotes' if takes_text else 'numbers'}")

    def passes(value: Any) -> bool:
        if isinstance(value, list):
            return value in choices or all(map(passes, value))
        if isinstance(value, float) and any(isinstance(c, float) and np.float32(c) == value for c in choices):
            return True
        return value in choices or (isinstance(value, int | float) and low <= value <= high)

    def is_exceeded(node: Node) -> bool:
        value = node[name]
        if isinstance(value, Value):
            return not (value.is_constant and passes(value.data.tolist()))
        return value is not None and not passes(value)

    return name, f"{op}'s `{name}` must be {wording}.", is_exceeded
