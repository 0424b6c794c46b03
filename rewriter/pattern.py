"""The pattern language. A pattern is a Python expression that is parsed and never evaluated."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from .errors import RuleError, suggest
from .graph import Node, Value
from .opsets import RENAMED_OPERATORS, default_attributes, former_attributes
from .schemas import attribute_names, operator_names, signature

ANYTHING = "_"
_COMMUTATIVE = frozenset(("Add", "And", "Equal", "Max", "Mean", "Min", "Mul", "Or", "Sum", "Xor"))
_APPROXIMATELY = 1e-4  # Relative. Exporters print constants such as sqrt(2) to four or five digits.
_INFIX = {
    ast.Add: "Add",
    ast.Sub: "Sub",
    ast.Mult: "Mul",
    ast.Div: "Div",
    ast.MatMult: "MatMul",
    ast.Pow: "Pow",
}

Bindings: TypeAlias = Mapping[str, Any]
Pattern: TypeAlias = "Capture | Literal | Call"


@dataclass(frozen=True)
class Capture:
    name: str


@dataclass(frozen=True)
class Literal:
    value: Any
    tolerance: float = 0.0


@dataclass(frozen=True)
class Call:
    operators: tuple[str, ...]
    inputs: tuple[Pattern, ...]
    keywords: tuple[tuple[str, Pattern], ...] = ()
    more_inputs: str | None = None  # *xs
    more_attributes: str | None = None  # **rest

    def walk(self) -> Iterator[Pattern]:
        yield self
        for part in (*self.inputs, *(part for _, part in self.keywords)):
            yield from part.walk() if isinstance(part, Call) else [part]

    @property
    def names(self) -> set[str]:
        """Every name that a match binds."""
        names: set[str | None] = set()
        for part in self.walk():
            if not isinstance(part, Literal):
                names |= {part.name} if isinstance(part, Capture) else {part.more_inputs, part.more_attributes}
        return {name for name in names if name and name != ANYTHING}


# Parsing


def parse(text: str) -> Call:
    try:
        pattern = _parse(ast.parse(f"({text})", mode="eval").body)
    except SyntaxError as error:
        raise RuleError(f"the pattern {text!r} is not a Python expression: {error.msg}") from None
    if not isinstance(pattern, Call):
        raise RuleError(f"the pattern {text!r} names no operator")
    return pattern


def _parse(tree: ast.expr) -> Pattern:
    match tree:
        case ast.Name(id=name):
            return Capture(name)
        case ast.Call(func=ast.Name(id="approx"), args=[number], keywords=[]):
            return Literal(_literal(number), _APPROXIMATELY)
        case ast.Call():
            return _parse_call(tree)
        case ast.BinOp() if type(tree.op) in _INFIX:
            return Call((_INFIX[type(tree.op)],), (_parse(tree.left), _parse(tree.right)))
    return Literal(_literal(tree))


def _literal(tree: ast.expr) -> Any:
    try:
        return ast.literal_eval(tree)
    except ValueError:
        raise RuleError(f"{ast.unparse(tree)!r} is not a name, a literal or a call of an operator") from None


def _parse_call(tree: ast.Call) -> Call:
    operators = tuple(name.strip() for name in ast.unparse(tree.func).split("|"))
    inputs, more_inputs = tree.args, None
    if inputs and isinstance(last := inputs[-1], ast.Starred):
        inputs, more_inputs = inputs[:-1], ast.unparse(last.value)
    keywords = tuple((keyword.arg, _parse(keyword.value)) for keyword in tree.keywords if keyword.arg)
    more_attributes = next((ast.unparse(keyword.value) for keyword in tree.keywords if not keyword.arg), None)
    call = Call(operators, tuple(map(_parse, inputs)), keywords, more_inputs, more_attributes)
    for operator in operators:
        if operator != ANYTHING and "." not in operator:
            _check_against_schema(operator, call)
    return call


def _check_against_schema(operator: str, call: Call) -> None:
    if operator in RENAMED_OPERATORS:
        raise RuleError(f"{operator} is matched under its present name, {RENAMED_OPERATORS[operator]}")
    if (newest := signature(operator)) is None:
        raise RuleError(f"ONNX has no operator {operator!r}{suggest(operator, operator_names())}")
    if len(call.inputs) > len(newest.inputs) and not newest.is_variadic:
        raise RuleError(f"{operator} has only the inputs {', '.join(newest.inputs)}")
    known = sorted({*newest.inputs, *attribute_names(operator), *former_attributes(operator)})
    for name, _ in call.keywords:
        if name not in known:
            raise RuleError(f"{operator} has no operand {name!r}{suggest(name, known)}")
    given = {*newest.inputs[: len(call.inputs)], *(name for name, _ in call.keywords)}
    missing = [name for name in newest.inputs[: newest.required_inputs] if name not in given]
    if missing and not call.more_inputs:
        raise RuleError(f"the pattern leaves out the input {missing[0]!r} of {operator}")


# Matching


def match(pattern: Call, node: Node, bound: Bindings) -> Iterator[Bindings]:
    """Every way in which the node has the pattern's form. What is absent is bound to None."""
    if node.op not in pattern.operators and pattern.operators != (ANYTHING,):
        return
    newest, keywords = signature(node.op), dict(pattern.keywords)
    inputs: list[Value | None] = [None if value.is_absent else value for value in node.operands]
    named_inputs = {index for index, name in enumerate(newest.inputs if newest else ()) if name in keywords}
    count = len(pattern.inputs)
    more_inputs = [value for index, value in enumerate(inputs) if index >= count and index not in named_inputs]
    more_attributes = {name: value for name, value in node.attrs.items() if name not in keywords}
    if not pattern.more_inputs and any(more_inputs):
        return
    if not pattern.more_attributes and more_attributes:
        defaults = default_attributes(node)
        if not all(name in defaults and _same(value, defaults[name]) for name, value in more_attributes.items()):
            return
    rest: list[tuple[Pattern, Any]] = [(part, node[name]) for name, part in keywords.items()]
    rest.append((Capture(pattern.more_inputs or ANYTHING), more_inputs))
    rest.append((Capture(pattern.more_attributes or ANYTHING), more_attributes))
    inputs = (inputs + [None] * count)[:count]
    swaps = node.op in _COMMUTATIVE and count == len(node.inputs) == 2 and inputs[0] is not inputs[1]
    for order in (inputs, inputs[::-1]) if swaps else (inputs,):
        yield from _match_all([*zip(pattern.inputs, order, strict=True), *rest], bound)


def _match_all(pairs: Sequence[tuple[Pattern, Any]], bound: Bindings) -> Iterator[Bindings]:
    for index, (pattern, found) in enumerate(pairs):
        if isinstance(pattern, Call):
            if isinstance(found, Value) and found.producer and found.producer.output is found:
                for inner in match(pattern, found.producer, bound):
                    yield from _match_all(pairs[index + 1 :], inner)
            return
        if isinstance(pattern, Literal):
            if not _equals(found, pattern):
                return
        elif pattern.name in bound:
            if not _same(bound[pattern.name], found):
                return
        elif pattern.name != ANYTHING:
            bound = {**bound, pattern.name: found}
    yield bound


def _same(a: Any, b: Any) -> bool:
    """Whether two operands are one tensor, or equal attributes, or equal constants."""
    if isinstance(a, Value) and isinstance(b, Value):
        are_alike = a.is_constant and b.is_constant and (a.dtype, a.shape) == (b.dtype, b.shape)
        return a is b or (are_alike and np.array_equal(a.data, b.data))
    return bool(np.array_equal(a, b) if isinstance(a, np.ndarray) else a == b)


def _equals(found: Any, literal: Literal) -> bool:
    if isinstance(found, Value):
        # Only a scalar is sure not to broadcast the other operand.
        if not found.is_constant or found.shape != np.shape(literal.value):
            return False
        found = found.data
    if found is None or literal.value is None or isinstance(found, str) or isinstance(literal.value, str):
        return found is literal.value or (isinstance(found, str) and found == literal.value)
    actual, wanted = np.asarray(found), np.asarray(literal.value)
    if actual.dtype.kind == "f":
        wanted = wanted.astype(actual.dtype if isinstance(found, np.ndarray) else np.float32)
    if actual.shape != wanted.shape:
        return False
    return bool(np.allclose(actual, wanted, literal.tolerance, 0) if literal.tolerance else (actual == wanted).all())
