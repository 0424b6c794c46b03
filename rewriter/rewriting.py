"""`@rule`: a pattern, and a function from what it captures to an equal value."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Literal, TypeAlias

import numpy as np

from .builder import as_value
from .errors import Declined, Interruption, RewriterError, RuleError, require, suggest
from .graph import Node, Value
from .inference import TypeConflict
from .pattern import Bindings, Call, match, parse
from .schemas import attribute_names, signature

# expand:   first of all, on a refused node of another domain, of whose results nothing is known until then.
# simplify: wherever it matches, before and after lowering.
# prepare:  before lowering, on or just behind a refused node, while its neighbours are still as exported.
# lower:    on a refused node, in competition with the others.
# fallback: on a refused node that no other rule can lower.
Stage: TypeAlias = Literal["expand", "simplify", "prepare", "lower", "fallback"]


class Exactness(IntEnum):
    """What a rule preserves. Later members are weaker."""

    EXACT = 0  # The same bits.
    ROUNDING = 1  # The same real function, or within 1e-6 of it; may assume finite values.
    APPROXIMATE = 2  # A stated larger error, or a narrower type.

    def __str__(self) -> str:
        return self.name.lower()


@dataclass(frozen=True)
class _Parameter:
    """How a capture is handed to the rule's function, which its annotation decides."""

    name: str
    kind: str  # One of _KINDS, or "natural" with no annotation.
    default: Any
    collects: bool  # *xs or **rest


_KINDS = ("Node", "Value", "ndarray", "NDArray", "Array", "list", "tuple", "Sequence", "float", "int", "str")


class Rule:
    """One identity, read from left to right."""

    def __init__(self, pattern: str, function: Callable[..., Any], exactness: Exactness, stage: Stage) -> None:
        self.name: str = function.__name__
        self.identity = inspect.getdoc(function) or ""
        self.text = " ".join(pattern.split())
        self.function = function
        self.exactness = exactness
        self.stage = stage
        self.is_builtin = str(function.__module__).startswith("rewriter.patterns.")
        try:
            self.pattern: Call = parse(pattern)
            self._parameters = _read_parameters(function, self.pattern)
        except RuleError as error:
            raise RuleError(f"rule {self.name}: {error}") from None

    def __repr__(self) -> str:
        return f"<rule {self.name}: {self.text}>"

    def apply(self, node: Node, assumed: list[Value] | None = None) -> Sequence[Value | None]:
        """Builds, aside, what equals the node's outputs. Raises `Declined` where the rule does not hold.

        Given `assumed`, an input's default passes for a constant, and the input is noted there.
        """
        reason = ""
        for bound in match(self.pattern, node, {}):
            try:
                defaults: list[Value] | None = None if assumed is None else []
                results = self._call(node, bound, defaults)
                if assumed is not None:
                    assumed += defaults or ()
                return results
            except Declined as declined:
                reason = reason or str(declined)
        raise Declined(reason)

    def _call(self, node: Node, bound: Bindings, assumed: list[Value] | None) -> Sequence[Value | None]:
        positional: list[Any] = []
        keywords: dict[str, Any] = {}
        for parameter in self._parameters:
            if parameter.kind == "Node":
                positional.append(node)
            elif not parameter.collects:
                positional.append(_argument(parameter, bound[parameter.name], node, assumed))
            elif isinstance(bound[parameter.name], dict):
                keywords = bound[parameter.name]
            else:
                positional += bound[parameter.name]
        try:
            result = self.function(*positional, **keywords)
        except (TypeConflict, RuleError) as error:
            if isinstance(error, RuleError) and str(error).startswith("rule "):
                raise
            raise RuleError(f"rule {self.name}, at {describe(node)}: {error}") from error
        except (Declined, RewriterError, Interruption):
            raise
        except Exception as error:
            raise RuleError(f"rule {self.name}, at {describe(node)}, raised {error!r}") from error
        require(result is not None)
        return self._checked(node, result if isinstance(result, tuple | list) else [result])

    def _checked(self, node: Node, returned: Sequence[Any]) -> list[Value | None]:
        results = [None if r is None or getattr(r, "is_absent", False) else as_value(r) for r in returned]
        results += [None] * (len(node.outputs) - len(results))
        for index, (old, new) in enumerate(zip(node.outputs, results, strict=False)):
            if new is None:
                require(not node.needs(index), f"output {index + 1} of {node.op} is read")
            elif conflict := _conflict(old, new):
                raise RuleError(f"rule {self.name}, at {describe(node)}, changes {conflict}")
            elif new.producer and not new.producer.graph:
                _inherit_type(old, new)
        return results[: len(node.outputs)]


def describe(node: Node) -> str:
    return f"{node.written_op} {node.name or node.output.name!r}"


def _conflict(old: Value, new: Value) -> str:
    if old.known_dtype is not None and new.known_dtype is not None and old.dtype != new.dtype:
        return f"the type from {old.dtype} to {new.dtype}"
    if old.known_shape is None or new.known_shape is None:
        return ""
    pairs = zip(old.shape, new.shape, strict=False)
    if old.rank != new.rank or any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs):
        return f"the shape from {list(old.shape)} to {list(new.shape)}"
    return ""


def _inherit_type(old: Value, new: Value) -> None:
    """Free dimensions keep the names by which the rest of the graph knows them."""
    new.known_dtype = old.known_dtype if new.known_dtype is None else new.known_dtype
    if old.known_shape is not None:
        pairs = zip(old.shape, old.shape if new.known_shape is None else new.shape, strict=True)
        new.known_shape = tuple(b if isinstance(b, int) else a for a, b in pairs)


def _read_parameters(function: Callable[..., Any], pattern: Call) -> list[_Parameter]:
    parameters = []
    for declared in inspect.signature(function).parameters.values():
        # The text is enough, and is all there is under `from __future__ import annotations`.
        words = re.findall(r"\w+", str(declared.annotation))
        kind = next((word for word in words if word in _KINDS), "natural")
        if kind != "Node" and declared.name not in pattern.names:
            hint = suggest(declared.name, sorted(pattern.names))
            raise RuleError(f"the pattern does not capture the parameter {declared.name!r}{hint}")
        if declared.kind == declared.KEYWORD_ONLY:
            raise RuleError(f"the parameter {declared.name!r} must not be keyword-only")
        default = None if declared.default is declared.empty and words[-1] == "None" else declared.default
        collects = declared.kind in (declared.VAR_POSITIONAL, declared.VAR_KEYWORD)
        parameters.append(_Parameter(declared.name, kind, default, collects))
    return parameters


def _argument(parameter: _Parameter, found: Any, node: Node, assumed: list[Value] | None) -> Any:
    kind = parameter.kind
    if found is None:
        require(parameter.default is not inspect.Parameter.empty)
        return parameter.default
    if not isinstance(found, Value):
        return np.asarray(found) if kind in ("ndarray", "NDArray", "Array") else found
    if kind == "Value" or (kind == "natural" and not (found.is_constant and _was_attribute(found, node))):
        return found
    if assumed is not None and found.stored and not found.is_constant:
        assumed.append(found)
    elif not found.is_constant:
        raise Declined
    if kind in ("float", "int"):
        require(found.size == 1)
        return found.data.item()
    return found.data if kind in ("ndarray", "NDArray", "Array") else found.data.tolist()


def _was_attribute(value: Value, node: Node) -> bool:
    """Whether some opset has this input of the node, or of one just behind it, as an attribute."""
    for reader in (node, *(v.producer for v in node.inputs if v.producer)):
        newest = signature(reader.op)
        if newest and any(reader[name] is value for name in attribute_names(reader.op) & set(newest.inputs)):
            return True
    return False


def rule(
    pattern: str,
    *,
    exactness: Literal["exact", "rounding", "approximate"] = "rounding",
    stage: Stage = "lower",
) -> Callable[[Callable[..., Any]], Rule]:
    """Makes a rule of a function whose parameters are the pattern's captures.

    The function returns an equal value, a tuple for several outputs, or None to decline. A user's
    rule fires wherever it matches; `stage` says when a built-in one does.
    """
    if exactness.upper() not in Exactness.__members__:
        raise RuleError(f"exactness is 'exact', 'rounding' or 'approximate', not {exactness!r}")
    return lambda function: Rule(pattern, function, Exactness[exactness.upper()], stage)
