"""`@rule`: a pattern, and a function from what it captures to an equal value."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from ..ir.graph import Node, Value, next_serial, nodes_behind
from ..ir.inference import TypeConflict
from ..protos.schemas import attribute_names, signature
from ..support.errors import (
    BuiltinRuleError,
    Declined,
    Inapplicable,
    Interruption,
    RewriterError,
    RuleError,
    require,
    suggest,
)
from .builder import as_value, target_precision
from .matching import Bindings, Misses, describe, match_roots
from .pattern import Call, check_against_schemas, parse_pattern

# expand:   first of all, on a refused fused or quantized node, of whose results little is known until then.
# simplify: wherever it matches, before and after lowering.
# prepare:  before lowering, on or just behind a refused node, while its neighbours are still as exported.
# inputs:   on the steps between an input and the first layer, even in a model that fits.
# lower:    on a refused node, in competition with the others.
# fallback: on a refused node that no other rule can lower.
# tidy:     before and after lowering, if anything has to be lowered, wherever the result is legal.
Stage: TypeAlias = Literal["expand", "simplify", "prepare", "inputs", "lower", "fallback", "tidy"]


class Exactness(IntEnum):
    """What a rule preserves. Later members are weaker."""

    EXACT = 0  # The same values, though a zero may change its sign.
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


Results: TypeAlias = Sequence[Value | None]  # For each output of a node. None where it is not read.


class Step:
    """What rules and passes have in common."""

    kind = "rule"

    def __init__(self, function: Callable[..., Any], exactness: str, error: float | None = None) -> None:
        if error is not None and not (
            exactness.upper() == "APPROXIMATE" and isinstance(error, int | float) and error > 0
        ):
            raise RuleError(
                f"rule {function.__name__}: `error` is a number above 0, and goes with exactness='approximate'"
            )
        if exactness.upper() not in Exactness.__members__:
            raise RuleError(f"exactness is 'exact', 'rounding' or 'approximate', not {exactness!r}")
        self.name: str = function.__name__
        self.identity = inspect.getdoc(function) or ""
        self.function = function
        self.is_builtin = str(function.__module__).startswith(
            ("rewriter.patterns.", "rewriter.passes.", "rewriter.backends.")
        )
        self.exactness = Exactness[exactness.upper()]
        self.error = error  # The largest absolute one, where that is stated.

    def fault(self, node: Node | None, problem: str) -> RuleError:
        kind = BuiltinRuleError if self.is_builtin else RuleError
        return kind(f"{self.kind} {self.name}{f', at {describe(node)},' if node else ''} {problem}")

    def call(self, at: Callable[[], Node | None], /, *positional: Any, **keywords: Any) -> Any:
        """Runs the function, and names it and the node if it fails."""
        try:
            return self.function(*positional, **keywords)
        except (TypeConflict, RuleError) as error:
            if isinstance(error, RuleError) and str(error).startswith(("rule ", "pass ")):
                raise
            raise self.fault(at(), f"builds what is not valid: {error}") from error
        except (Declined, RewriterError, Interruption):
            raise
        except Exception as error:
            raise self.fault(at(), f"raised {error!r}") from error

    def checked(self, node: Node, returned: Sequence[Any]) -> Results:
        """What the function gave for the node's outputs, if it has their types and shapes."""
        results = [self._as_result(node, item) for item in returned]
        results += [None] * (len(node.outputs) - len(results))
        for index, (old, new) in enumerate(zip(node.outputs, results, strict=False)):
            if new is None:
                require(not node.needs(index), f"output {index + 1} of {node.op} is read")
            elif conflict := _conflict(old, new):
                raise self.fault(node, f"changes {conflict}")
            elif new.producer and not new.producer.graph:
                _inherit_type(old, new)
        return results[: len(node.outputs)]

    def _as_result(self, node: Node, item: Any) -> Value | None:
        if not isinstance(item, Value | np.ndarray | np.generic | float | int | None):
            raise self.fault(node, f"gives a {type(item).__name__}, where a value or an array is wanted")
        return None if item is None or getattr(item, "is_absent", False) else as_value(item)


class Rule(Step):
    """One identity, read from left to right."""

    def __init__(
        self,
        pattern: str,
        function: Callable[..., Any],
        exactness: str,
        stage: Stage | None,
        error: float | None = None,
    ) -> None:
        super().__init__(function, exactness, error)
        self.text = " ".join(pattern.split())
        if stage not in (None, *get_args(Stage)):
            raise RuleError(f"rule {self.name}: the stages are {', '.join(get_args(Stage))}, not {stage!r}")
        self.stage: Stage = stage or "lower"
        self.is_lowering = not self.is_builtin and stage in ("lower", "fallback")  # A user's that waits for a refusal.
        try:
            self.roots = parse_pattern(pattern)
            if not self.is_builtin:  # The tests check those, so that not every start has to.
                self.check()
        except RuleError as error:
            raise RuleError(f"rule {self.name}: {error}") from None
        self.pattern: Call = self.roots[0]

    def check(self) -> None:
        """Raises unless ONNX has the pattern's operators and operands, and the pattern captures every parameter."""
        for root in self.roots:
            check_against_schemas(root)
        names = {name for root in self.roots for name in root.names}
        for parameter in self._parameters:
            if parameter.kind != "Node" and parameter.name not in names:
                hint = suggest(parameter.name, sorted(names))
                raise RuleError(f"the pattern does not capture the parameter {parameter.name!r}{hint}")

    @cached_property
    def _parameters(self) -> list[_Parameter]:
        return [_read_parameter(declared) for declared in inspect.signature(self.function).parameters.values()]

    def __repr__(self) -> str:
        return f"<rule {self.name}: {self.text}>"

    def matches(self, node: Node) -> bool:
        return any(match_roots(self.roots, node))

    def apply(self, node: Node) -> Results:
        """Builds, aside, what equals the node's outputs. Raises `Declined` where the rule does not hold."""
        return self.replacements(node)[node]

    def replacements(
        self, node: Node, assumed: list[Value] | None = None, misses: Misses | None = None
    ) -> dict[Node, Results]:
        """The same for each of the pattern's roots.

        Given `assumed`, an input's default passes for a constant, and the input is noted there.
        """
        first: Declined | None = None
        for roots, bound in match_roots(self.roots, node, misses):
            try:
                defaults: list[Value] | None = None if assumed is None else []
                found = self._call(roots, bound, defaults)
                if assumed is not None:
                    assumed += defaults or ()
                return found
            except Declined as declined:
                first = declined if first is None or (str(declined) and not str(first)) else first
        raise first or Inapplicable(misses.reason if misses else "")

    def _call(self, roots: Sequence[Node], bound: Bindings, assumed: list[Value] | None) -> dict[Node, Results]:
        node, positional, keywords = roots[0], list[Any](), dict[str, Any]()
        for parameter in self._parameters:
            if parameter.kind == "Node":
                positional.append(node)
            elif not parameter.collects:
                positional.append(_argument(parameter, bound[parameter.name], node, assumed))
            elif isinstance(bound[parameter.name], dict):
                keywords = bound[parameter.name]
            else:
                positional += bound[parameter.name]
        start, result = next_serial(), self.call(lambda: node, *positional, **keywords)
        if result is None:
            raise Inapplicable("the pattern matches, and the function returned None")
        returned = list(result) if isinstance(result, tuple | list) else [result]
        if target_precision().is_narrow:
            _require_precision(roots, nodes_behind((x for x in returned if isinstance(x, Value)), start))
        if len(roots) == 1:
            return {node: self.checked(node, returned)}
        if len(returned) != len(roots):
            raise self.fault(node, f"gives {len(returned)} results for the {len(roots)} roots of its pattern")
        pairs = zip(roots, returned, strict=True)
        return {root: self.checked(root, item if isinstance(item, tuple | list) else [item]) for root, item in pairs}


def _require_precision(roots: Sequence[Node], built: Sequence[Node]) -> None:
    """A rule may hand on a large constant that the model has, but bring none."""
    precision = target_precision()
    if (brought := _largest_constant(built)) > precision.largest:
        matched = [*roots, *(x.producer for root in roots for x in root.inputs if x.producer)]
        require(
            brought <= _largest_constant(matched), f"it takes the constant {brought:.3g}, too large for {precision}"
        )


def _largest_constant(nodes: Sequence[Node]) -> float:
    """Of the finite floats that they read."""
    constants = {x for node in nodes for x in node.inputs if x.is_constant and x.dtype.kind == "f"}
    return max((float(np.abs(x.data).max(initial=0, where=np.isfinite(x.data))) for x in constants), default=0)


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


def _read_parameter(declared: inspect.Parameter) -> _Parameter:
    if declared.kind == declared.KEYWORD_ONLY:
        raise RuleError(f"the parameter {declared.name!r} must not be keyword-only")
    # The text is enough, and is all there is under `from __future__ import annotations`.
    words = re.findall(r"\w+", str(declared.annotation))
    kind = next((word for word in words if word in _KINDS), "natural")
    default = None if declared.default is declared.empty and words[-1] == "None" else declared.default
    return _Parameter(declared.name, kind, default, declared.kind in (declared.VAR_POSITIONAL, declared.VAR_KEYWORD))


def _argument(parameter: _Parameter, found: Any, node: Node, assumed: list[Value] | None) -> Any:
    kind = parameter.kind
    if found is None:
        if parameter.default is inspect.Parameter.empty:
            raise Inapplicable(f"{parameter.name} is absent, and the parameter has no default")
        return parameter.default
    if not isinstance(found, Value):
        return np.asarray(found) if kind in ("ndarray", "NDArray", "Array") else found
    if kind == "Value" or (kind == "natural" and not (found.is_constant and _was_attribute(found, node))):
        return found
    if assumed is not None and found.stored and not found.is_constant:
        assumed.append(found)
    elif not found.is_constant:
        raise Inapplicable(f"{parameter.name} is not constant, as the parameter's annotation asks")
    if kind in ("float", "int"):
        if found.size != 1:
            raise Inapplicable(f"{parameter.name} is not a single number, as the parameter's annotation asks")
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
    stage: Stage | None = None,
    error: float | None = None,
) -> Callable[[Callable[..., Any]], Rule]:
    """Makes a rule of a function whose parameters are the pattern's captures.

    The function returns an equal value, a tuple for several outputs, or None to decline. A user's
    rule fires wherever it matches or, with `stage="lower"`, only on nodes that the target refuses.
    An approximate rule states its largest absolute `error`.
    """
    if not isinstance(pattern, str):
        raise RuleError('@rule takes a pattern, as in @rule("Relu(x)")')
    return lambda function: Rule(pattern, function, exactness, stage, error)
