"""A target that a user describes in TOML. docs/own-targets.md has the format."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from onnx import AttributeProto, helper

from ..analysis.precision import Precision
from ..ir.graph import Node, Value
from ..ir.opsets import RENAMED_OPERATORS
from ..protos.schemas import NEWEST_OPSET, Signature, attribute_names, signature
from ..protos.scopes import fed_inputs
from ..protos.versions import FIRST_IR_WITH_DEFAULTS, OLDEST_OPSET
from ..support.errors import UsageError, suggest
from ..support.tables import Table, one_of, read_toml
from . import traits
from .conditions import Condition, read_condition
from .cost import DEFAULT, FORMS, Prices, Work
from .findings import evidence_in, on_every_tensor, read_findings
from .target import Effect, Evidence, Limit, Scope, Target, operator_named
from .untried import Tried, untried_notice
from .vocabulary import require_trait

FORMAT = 2
OWN = "own"  # Among the preferred opsets: the model's.

_ABOUT = ("format", "description", "evidence", "caveat", "precision", "preferred-opsets", "cost", "tried", "probe")
_LIMITING = """extends opset min-opset ir-version operators allow refuse types max-rank static-shapes external-data
    listed-weights quantized operator limit""".split()
KEYS = (*_ABOUT, *_LIMITING)
OPERATOR_KEYS = """types ranks max-rank static-shapes axes broadcasting constant-broadcasting symmetric-pads explicit
    max-inputs max-outputs constant-inputs inputs attributes""".split()

_OF_FILES = {
    "external-data": ("Weights in a separate file are not read.", lambda file: file.has_external_data),
    "listed-weights": (
        "A weight cannot also be listed as an input.",
        lambda file: len(fed_inputs(file.proto)) < len(file.proto.graph.input),
    ),
}
FILE_LIMITS = tuple(  # Each holds if its key is false.
    Limit(key, reason, Effect.REFUSED, Evidence.RAN, Scope.MODEL, is_exceeded=test)
    for key, (reason, test) in _OF_FILES.items()
)

_Test = tuple[str, str, Callable[..., object]]  # The key, the reason, and what is true past the limit.


def read_profile(path: Path, find_base: Callable[[str], Target]) -> Target:
    content = read_toml(path)
    Table({"format": content.get("format", FORMAT)}, KEYS, path).require_format(FORMAT)  # A newer one has newer keys.
    (table := Table(content, KEYS, path)).require_format(FORMAT)
    if isinstance(misplaced := table.raw("operators"), dict):
        raise table.error("operators", f"it is a list; limits go under [operator.{next(iter(misplaced), 'NAME')}]")
    if not any(key in table for key in _LIMITING):
        raise UsageError(f"{path} limits nothing: it needs at least 'opset' or 'operators'")
    extended = table.get("extends", str)
    with table.blaming("extends"):
        base = Target(path.stem, prefers_old_ir=True) if extended is None else find_base(extended)
    listed, allowed, refused = (table.each(key, str, operator_named) for key in ("operators", "allow", "refuse"))
    if both := sorted(set(allowed) & set(refused)):
        raise table.error("refuse", f"{both[0]} is also in 'allow'")
    target = replace(
        _with_versions(base, table),
        description=table.get("description", str) or f"The profile {path}",
        caveat=table.get("caveat", str) or base.caveat,
        operators=frozenset() if "operators" in table else base.operators,
    ).extended(path.stem, allow=listed + allowed, refuse=refused)
    is_unproven = base.evidence is Evidence.RAN and _is_wider(target, base)
    evidence = evidence_in(table) or (Evidence.DOCUMENTED if is_unproven else base.evidence)
    found = [limit for finding in read_findings(table, evidence) for limit in finding.limits]
    tried = read_tried(table)
    return replace(
        target,
        evidence=evidence,
        precision=next(map(Precision, table.each("precision", str, partial(one_of, list(Precision)))), base.precision),
        quantized=base.quantized if (quantized := table.get("quantized", bool)) is None else quantized,
        prices=_prices(table) or base.prices,
        limits=(*base.limits, *_limits(table, evidence), *found),
        advice=lambda model: [*base.advice(model), *filter(None, [untried_notice(tried, model)])],
    )


def prices_from(path: Path) -> Prices | None:
    """Of a file that holds only a `[cost]` table."""
    return _prices(Table(read_toml(path), ["cost"], path))


def _prices(profile: Table) -> Prices | None:
    if (content := profile.get("cost", dict)) is None:
        return None
    by_operator, listed = {}, {op: given for op, given in content.items() if op != "unit"}
    with profile.blaming("cost.unit"):
        unit = one_of(("cycles", "seconds"), str(content.get("unit", "cycles")))
    for op, given in listed.items():
        table = profile.inner(f"cost.{op}", given, Work._fields)
        if wrong := [key for key in Work._fields if key in table and not _is_price(table.raw(key))]:
            raise table.error(wrong[0], "a price is a number of 0 or more")
        with profile.blaming(f"cost.{op}"):
            by_operator[_kind_named(op)] = Work(*(table.raw(key) or 0 for key in Work._fields))
    if not any(by_operator.get(DEFAULT, ())):
        raise profile.error("cost", f"it needs '{DEFAULT}', with the prices of the operators that it does not list")
    return Prices(unit, by_operator)


def _kind_named(text: str) -> str:
    op, *forms = text.split() or [""]
    return op if op == DEFAULT else " ".join([operator_named(op), *(one_of(FORMS, form) for form in forms)])


def _is_price(given: object) -> bool:
    return isinstance(given, int | float) and not isinstance(given, bool) and 0 <= given < math.inf


def read_tried(table: Table) -> Tried:
    def condition(op: str, text: object) -> Condition:
        require_trait((read := read_condition(str(text))).trait, [op], has_tensor=False, is_of_neighbours=False)
        return read

    with table.blaming("tried"):
        return {
            operator_named(op): [condition(op, text) for text in (texts if isinstance(texts, list) else [texts])]
            for op, texts in (table.get("tried", dict) or {}).items()
        }


def _with_versions(base: Target, table: Table) -> Target:
    max_ir = table.number("ir-version", FIRST_IR_WITH_DEFAULTS) or base.max_ir
    newest = table.number("opset", OLDEST_OPSET) or base.max_opset
    if "ir-version" in table or (newest and newest > NEWEST_OPSET):
        opsets = range(OLDEST_OPSET, min(newest or NEWEST_OPSET, NEWEST_OPSET) + 1)
        newest = max(opset for opset in opsets if not max_ir or _ir_needed(opset) <= max_ir)
    oldest = table.number("min-opset", OLDEST_OPSET) or base.min_opset
    if oldest > (newest or NEWEST_OPSET):
        raise table.error("min-opset", f"{oldest} is past the newest opset, {newest or NEWEST_OPSET}")
    preferred = tuple(opset and max(opset, oldest) for opset in _preferred_opsets(table) or base.preferred_opsets)
    return replace(base, max_ir=max_ir, max_opset=newest, min_opset=oldest, preferred_opsets=preferred)


def _preferred_opsets(table: Table) -> list[int | None]:
    given = table.raw("preferred-opsets") or []
    opsets = [None if item == OWN else item for item in (given if isinstance(given, list) else [given])]
    if strays := [item for item in opsets if item is not None and item not in range(OLDEST_OPSET, NEWEST_OPSET + 1)]:
        raise table.error("preferred-opsets", f"{strays[0]!r} is not an opset, nor {OWN!r}")
    return [item and int(item) for item in opsets]


def _ir_needed(opset: int) -> int:
    return helper.find_min_ir_version_for([helper.make_opsetid("", opset)])


def _is_wider(target: Target, base: Target) -> bool:
    """Whether it allows what its base does not, so that the base's evidence does not speak for it."""
    ceilings = ((target.max_opset, base.max_opset), (target.max_ir, base.max_ir))
    return (
        any(new and old and new > old for new, old in ceilings)
        or target.min_opset < base.min_opset
        or not (target.operators or target.known_operators) <= (base.operators or base.known_operators)
    )


def _listed(items: Iterable[Any]) -> str:
    def word(item: Any) -> str:
        if not isinstance(item, dict):
            return str(item)
        return " ".join(f"{text} {item[end]}" for end, text in (("min", "from"), ("max", "up to")) if end in item)

    return ", ".join(map(word, items)) or "none"


def _limits(table: Table, evidence: Evidence) -> Iterator[Limit]:
    refused = partial(Limit, effect=Effect.REFUSED, evidence=evidence)
    for key, reason, test in _tests_of_tensors(table):
        yield from on_every_tensor(refused(key, reason), test, judges_views_last=key == "max-rank")
    yield from (replace(limit, evidence=evidence) for limit in FILE_LIMITS if table.get(limit.name, bool) is False)
    for name, content in (table.get("operator", dict) or {}).items():
        with table.blaming(f"operator.{name}"):
            op = RENAMED_OPERATORS.get(name) or operator_named(name)
        if isinstance(content, dict) and (strays := attribute_names(op) & (content.keys() - OPERATOR_KEYS)):
            raise table.error(f"operator.{name}.{min(strays)}", f"an attribute is written 'attributes.{min(strays)}'")
        inner = table.inner(f"operator.{name}", content, OPERATOR_KEYS)
        for key, reason, test in (*_tests_of_data(inner, op), *_tests_of_form(inner, op), *_tests_by_name(inner, op)):
            yield refused(f"{op}.{key}", reason, operators=frozenset([op]), is_exceeded=test)


def _at_run_time(test: Callable[[Value], object]) -> Callable[[Node], bool]:
    return lambda node: any(map(test, traits.run_time_tensors(node)))


def _outside(choices: list[Any], trait: Callable[[Node], Any]) -> Callable[[Node], bool]:
    return lambda node: (value := trait(node)) is not None and not traits.admits(choices, value)


def _tests_of_tensors(table: Table) -> Iterator[_Test]:
    if "types" in table:
        types = table.each("types", str, traits.type_named)
        yield "types", f"The types of tensors are: {_listed(types)}.", lambda value: value.dtype.name not in types
    yield from _tests_of_shapes(table, "A tensor")


def _tests_of_shapes(table: Table, subject: str) -> Iterator[_Test]:
    if (rank := table.number("max-rank", 1)) is not None:
        yield "max-rank", f"{subject} has at most {rank} axes.", lambda value: value.rank > rank
    if table.get("static-shapes", bool):
        yield "static-shapes", f"{subject} must have fixed sizes.", lambda value: not value.is_static


def _tests_of_data(table: Table, op: str) -> Iterator[_Test]:
    if "types" in table:
        types = table.each("types", str, traits.type_named)
        yield "types", f"{op} computes in: {_listed(types)}.", _outside(types, traits.type_of)
    if "ranks" in table:
        ranks = _choices(table, "ranks", table.raw("ranks"), _whole_number)
        yield "ranks", f"The ranks of {op}'s data are: {_listed(ranks)}.", _outside(ranks, traits.rank_of)
    for key, reason, test in _tests_of_shapes(table, f"A tensor of {op}"):
        yield key, reason, _at_run_time(test)
    if "axes" in table:
        if not traits.has_axes(op):
            raise table.error("axes", f"{op} has no axis")
        axes = _choices(table, "axes", table.raw("axes"), _whole_number)
        yield "axes", f"{op} works along the axes: {_listed(axes)}.", _outside(axes, traits.axes_of)
    for key, operand in (("broadcasting", "A run-time operand"), ("constant-broadcasting", "A constant operand")):
        if key in table:
            if op not in traits.BROADCASTING:
                raise table.error(key, f"{op} does not broadcast")
            forms = table.each(key, str, partial(one_of, traits.BROADCASTS))
            test = _outside(forms, partial(traits.broadcasts_of, of_constants=key != "broadcasting"))
            yield key, f"{operand} of {op} is broadcast as: {_listed(forms)}.", test


def _tests_of_form(table: Table, op: str) -> Iterator[_Test]:
    if table.get("symmetric-pads", bool):
        yield "symmetric-pads", f"{op} must pad both ends alike.", lambda node: not traits.has_symmetric_pads(node)
    if table.get("explicit", bool):
        reason = f"{op} needs its defaults written out, and no negative axis."
        yield "explicit", reason, lambda node: not traits.is_explicit(node)
    if inputs := table.number("max-inputs", 1):
        yield "max-inputs", f"{op} has at most {inputs} inputs.", lambda node: len(node.operands) > inputs
    if outputs := table.number("max-outputs", 1):
        yield "max-outputs", f"{op} has at most {outputs} outputs.", lambda node: traits.count_outputs(node) > outputs


def _tests_by_name(table: Table, op: str) -> Iterator[_Test]:
    newest = signature(op)
    for name in table.each("constant-inputs", str, partial(_input_named, op)):
        test = _outside([traits.CONSTANT, traits.ABSENT], partial(traits.states_of, name=name))
        yield name, f"{op}'s `{name}` must be constant.", test
    for written, given in (table.get("inputs", dict) or {}).items():
        with table.blaming(f"inputs.{written}"):
            name = _input_named(op, written)
            states = [one_of(traits.STATES, str(state)) for state in (given if isinstance(given, list) else [given])]
        test = _outside(states, partial(traits.states_of, name=name))
        yield name, f"{op}'s `{name}` must be {' or '.join(states) or 'impossible'}.", test
    for written, given in (table.get("attributes", dict) or {}).items():
        with table.blaming(key := f"attributes.{written}"):
            name = _named(op, "attribute", written, [*newest.attributes, *newest.inputs]) if newest else written
        choices = _choices(table, key, given, partial(_attribute_value, newest, name))
        reason = f"{op}'s `{name}` must be " + (f"among: {_listed(choices)}." if choices else "left out.")
        yield name, reason, partial(_has_other_value, name, choices)


def _has_other_value(name: str, choices: list[Any], node: Node) -> bool:
    is_live = isinstance(node[name], Value) and not node[name].is_constant
    return is_live or _outside(choices, partial(traits.value_of, name=name))(node)


def _input_named(op: str, written: str) -> str:
    return _named(op, "input", written, newest.inputs if (newest := signature(op)) else ())


def _named(op: str, kind: str, written: str, names: Collection[str]) -> str:
    if found := next((name for name in names if name.lower() == written.lower().replace("-", "_")), None):
        return found
    raise UsageError(f"{op} has no {kind} {written!r}{suggest(written, names) or f'; it has {_listed(sorted(names))}'}")


def _choices(table: Table, key: str, given: Any, read: Callable[[Any], Any]) -> list[Any]:
    """Values, whole lists of values, and ranges. One of them may stand in the place of the list."""

    def choice(item: Any) -> Any:
        if not isinstance(item, dict):
            return [read(entry) for entry in item] if isinstance(item, list) else read(item)
        ends = [read(item[end]) for end in ("min", "max") if end in item]
        if not ends or len(ends) < len(item) or any(isinstance(end, str) for end in ends) or ends != sorted(ends):
            raise UsageError("a range is like { min = 1, max = 8 }")
        return item

    with table.blaming(key):
        return [choice(item) for item in (given if isinstance(given, list) else [given])]


def _whole_number(item: Any) -> int:
    if type(item) is not int:
        raise UsageError(f"it takes whole numbers, not {item!r}")
    return item


def _attribute_value(newest: Signature | None, name: str, item: Any) -> Any:
    if not isinstance(item, str | int | float):
        raise UsageError(f"it takes numbers or text in quotes, not {item!r}")
    if newest is None or (name, item) == ("group", traits.DEPTHWISE):
        return item
    if name in traits.NAME_A_TYPE and isinstance(item, str):
        return traits.type_named(item)
    takes_text = newest.attributes.get(name) in (AttributeProto.STRING, AttributeProto.STRINGS)
    if isinstance(item, str) != takes_text:
        raise UsageError(f"it takes {'text in quotes' if takes_text else 'numbers'}, not {item!r}")
    return item
