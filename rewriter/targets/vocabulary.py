"""The traits of a node or a tensor that a profile's conditions can name, such as `strides.largest` or `X.shape[1]`.

A trait is a path. It starts at an attribute, an input or one of `OF_NODES`, and goes on by measures.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from enum import Enum, auto
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from onnx import AttributeProto

from ..analysis import windows
from ..analysis.infinities import is_masked
from ..ir.dims import Dim, Size, is_static
from ..ir.graph import Absent, Node, Value
from ..ir.opsets import WINDOWED, former_attributes
from ..ir.spelling import spell
from ..protos.schemas import attribute_names, numpy_type, signature
from ..support.errors import Declined, UsageError, suggest
from . import forms, traits
from .forms import known

# What each trait comes to: a number, a truth value, a text or a tuple of them. One that does not apply is left out.
Traits: TypeAlias = dict[str, Any]


class _Unknown(Enum):
    TRAIT = auto()


UNKNOWN: Any = _Unknown.TRAIT  # In the place of a trait that cannot be known before the model runs.
TENSOR = "tensor"  # The one between a pair of neighbours, or the one that a limit on tensors is about.

_PATH = re.compile(r"([\w-]+)((?:\.[\w-]+|\[-?\d+\])*)")
_STEP = re.compile(r"\.([\w-]+)|\[(-?\d+)\]")
_SETTINGS = "Clip.max Clip.min Pad.constant_value Pow.Y Resize.roi Resize.scales".split()  # Chosen, and not trained.
_LISTS = "K axes axis depth ends k pads repeats shape sizes split starts steps".split()
_ONLY_OF: dict[str | int, tuple[str, ...]] = {
    "symmetric": ("padding", "pads"),
    "sorted": ("axes", "operand-ranks", "operand-sizes", "padding", "perm"),
}
_LONGEST_WHOLE = 6
_WHOLE_TOLERANCE = 1e-6


class Trait(NamedTuple):
    phrase: str  # With {} for what it belongs to. That of a truth value has an "is" or "are" to negate.
    of: Callable[[Any], Any]


def _each(numbers: Sequence[Any]) -> list[Any]:
    return list(map(known, numbers)) if Dim in map(type, numbers) else list(numbers)


def _is_whole(numbers: Sequence[Any]) -> bool:
    return all(not math.isfinite(number) or abs(number - round(number)) < _WHOLE_TOLERANCE for number in numbers)


def _alignment(number: Any) -> int | None:
    return number & -number if type(number) is int and number else None


OF_LISTS = {
    "count": Trait("the length of {}", len),
    "smallest": Trait("the smallest of {}", lambda numbers: min(_each(numbers), default=None)),
    "largest": Trait("the largest of {}", lambda numbers: max(_each(numbers), default=None)),
    "uniform": Trait("{} is uniform", lambda numbers: len(set(_each(numbers))) <= 1),
    "sorted": Trait("{} is in rising order", lambda numbers: all(a <= b for a, b in pairwise(_each(numbers)))),
    "symmetric": Trait("{} is the same at both ends", lambda xs: xs[: len(xs) // 2] == xs[len(xs) // 2 :]),
    "whole": Trait("{} is made of whole numbers", _is_whole),
}
OF_NUMBERS = {"alignment": Trait("the largest power of 2 that divides {}", _alignment)}
OF_TENSORS = {
    "state": Trait("{}", traits.state_of),
    "type": Trait("the type of {}", lambda value: value.dtype.name),
    "rank": Trait("the rank of {}", lambda value: value.rank),
    "shape": Trait("the shape of {}", lambda value: value.shape),
    "elements": Trait("the number of elements in {}", lambda value: math.prod(_each(value.shape))),
    "batched": Trait("{} is known to have a batch axis", lambda value: forms.batch_axis(value) is not None),
    "fixed": Trait("the sizes of {} are fixed", lambda value: is_static(value.shape)),
}
# These change as the graph is edited, so only a limit on neighbours can name them.
OF_EDGES = {
    "shared": Trait("{} is read elsewhere too", lambda value: value.is_shared),
    "is-output": Trait("{} is an output of the model", lambda value: value.is_output),
    "is-image": Trait("{} is laid out by a convolution or its like", forms.is_image),
}


def _of_windows(measure: Callable[[Node], Any]) -> Callable[[Node], Any]:
    return lambda node: tuple(measure(node)) if node.op in WINDOWED else None


def _of_axes(measure: Callable[[tuple[int, ...], tuple[Size, ...]], Any]) -> Callable[[Node], Any]:
    def measured(node: Node) -> Any:
        if (axes := forms.along(node)) is None:
            return None
        return measure(axes, (node.output if node.op in ("Unsqueeze", "OneHot") else node.inputs[0]).shape)

    return measured


def _of_bounds(*names: str) -> Callable[[Node], Any]:
    def measured(node: Node) -> bool | None:
        bounds = (bound for name in names for bound in forms.bounds(node, name))
        return all(abs(bound) <= size for bound, size in bounds) if node.op == "Slice" else None

    return measured


def _of_terms(test: Callable[[str], bool]) -> Callable[[Node], Any]:
    return lambda node: any(map(test, forms.einsum_terms(node))) if node.op == "Einsum" else None


def _stretched(node: Node) -> tuple[int, ...] | None:
    is_elementwise = node.op in traits.BROADCASTING and node.op != "MatMul"
    return tuple(int(x.shape != node.output.shape) for x in _given(node)) if is_elementwise else None


def _broadcasts(of_constants: bool) -> Callable[[Node], Any]:
    """The least plain way in which those operands are stretched."""

    def measured(node: Node) -> str | None:
        ways = traits.broadcasts_of(node, of_constants) if node.op in traits.BROADCASTING else ()
        return max(ways, key=traits.BROADCASTS.index, default=None)

    return measured


def _given(node: Node) -> list[Value]:
    return [value for value in node.operands if not value.is_absent]


def _of_operands(measure: Callable[[list[Value]], Any]) -> Callable[[Node], Any]:
    """For operators that take several alike."""
    return lambda node: measure(_given(node)) if node.op in traits.BROADCASTING or node.op in _JOINING else None


_JOINING = ("Concat", "Einsum")

OF_NODES = {
    "opset": Trait("the opset", lambda node: node.opset),
    "version": Trait("{} version", lambda node: getattr(signature(node.op, node.opset), "version", node.opset)),
    "type": Trait("{} type", traits.type_of),
    "rank": Trait("{} rank", traits.rank_of),
    "fixed": Trait("{} sizes are fixed", lambda node: all(is_static(x.shape) for x in traits.run_time_tensors(node))),
    "explicit": Trait("{} defaults and axes are spelt out", traits.is_explicit),
    "input-count": Trait("{} number of inputs", lambda node: len(_given(node))),
    "output-count": Trait("{} number of outputs", traits.count_outputs),
    "keeps-shape": Trait(
        "{} output is shaped as its input", lambda node: any(node.output.shape == x.shape for x in node.inputs[:1])
    ),
    "output": Trait("{} output", lambda node: node.output),
    "distinct": Trait("{} operands are distinct", _of_operands(lambda values: len(set(values)) == len(values))),
    "constants": Trait("{} number of constants", _of_operands(lambda values: sum(x.is_constant for x in values))),
    "constant-first": Trait("{} first operand is a constant", _of_operands(lambda values: values[0].is_constant)),
    "operand-ranks": Trait("{} operands' ranks", _of_operands(lambda values: tuple(x.rank for x in values))),
    "operand-sizes": Trait("{} operands' sizes", _of_operands(lambda xs: tuple(math.prod(_each(x.shape)) for x in xs))),
    "broadcasting": Trait("the broadcasting of {} run-time operands", _broadcasts(of_constants=False)),
    "constant-broadcasting": Trait("the broadcasting of {} constants", _broadcasts(of_constants=True)),
    "padding": Trait("{} padding", _of_windows(forms.padding)),
    "spans": Trait("{} window", _of_windows(windows.spans)),
    "overhang": Trait("{} window's reach past the padding", _of_windows(windows.overhang)),
    "overlap": Trait(
        "{} window less its strides", _of_windows(lambda n: map(int, np.subtract(windows.spans(n), n["strides"])))
    ),
    "room": Trait(
        "{} input less its window",
        _of_windows(lambda n: map(int, np.subtract(_each(n.inputs[0].shape[2:]), windows.spans(n)))),
    ),
    "depthwise": Trait(
        "{} groups are single channels",
        lambda node: node["group"] and 1 < node["group"] == known(node.inputs[0].shape[1]),
    ),
    "along": Trait("the axes that {} works along", forms.along),
    "lengths": Trait(
        "the sizes that {} works along", _of_axes(lambda axes, shape: tuple((*shape, 1)[a] for a in axes))
    ),
    "along-channels": Trait("axis 1 is among those that {} works along", _of_axes(lambda axes, _: 1 in axes)),
    "along-batch": Trait("the batch is among the axes that {} works along", forms.is_along_batch),
    "along-last": Trait("the last axis is among those that {} works along", _of_axes(lambda a, s: len(s) - 1 in a)),
    "along-all": Trait("every axis is among those that {} works along", _of_axes(lambda a, s: len(a) == len(s))),
    "along-adjacent": Trait(
        "the axes that {} works along are adjacent",
        _of_axes(lambda axes, _: all(b == a + 1 for a, b in pairwise(axes))),
    ),
    "growth": Trait("{} output's sizes over its input's", forms.growth),
    "in-range": Trait("{} bounds are within the axes", _of_bounds("starts", "ends")),
    "starts-in-range": Trait("{} starts are within the axes", _of_bounds("starts")),
    "drops-window": Trait("{} last window is dropped for lying in the padding", forms.drops_a_window),
    "stretched": Trait("{} operands' broadcast flags", _stretched),
    "diagonal": Trait("a label is repeated in one of {} terms", _of_terms(lambda t: bool(re.search(r"(\w).*\1", t)))),
    "ellipsis": Trait("an ellipsis is among {} labels", _of_terms(lambda term: "..." in term)),
    "lossless": Trait("{} values are kept as they were", forms.keeps_values),
    "unsigned": Trait("{} data is known not to be negative", forms.is_unsigned),
    "masked": Trait("infinities are among {} operands", lambda node: any(map(is_masked, _given(node)))),
    "operator": Trait("{} operator", lambda node: node.op),
    "idle": Trait("{} output is just its input", forms.is_idle),
}


def _operand(node: Node, name: str) -> Any:
    """An attribute or an input as the backend will read it, which for a node of ours is as it will be spelt."""
    newest, value = signature(node.op), node[name]
    is_input = newest is not None and name in newest.inputs
    if not node.is_verbatim and (spelling := spell(node, node.opset)).signature:
        written = dict(zip(spelling.signature.inputs, spelling.inputs, strict=False)) | spelling.attrs
        if isinstance(spelt := written.get(name), Value) or not (is_input or spelt is None or isinstance(spelt, str)):
            value = spelt
        elif is_input and spelt is not None:
            value = Value.of(np.array(spelt, value.dtype if value else None))
    if is_input:
        return Absent() if value is None else value
    if name == "nearest_mode" and node["mode"] != "nearest":
        return None
    if name in traits.NAME_A_TYPE:
        return numpy_type(value).name if value else None
    if isinstance(value, float):
        return float(str(np.float32(value)))  # As a person would write it.
    return tuple(value) if isinstance(value, list) else value if isinstance(value, int | str) else None


def _is_written(node: Node, name: str) -> bool:
    return node.writes(name) if node.is_verbatim else name in spell(node, node.opset).attrs


def _numbers(subject: Any) -> tuple[Any, ...] | None:
    if not isinstance(subject, Value):
        return subject if isinstance(subject, tuple) else None
    is_listed = traits.state_of(subject) != traits.ABSENT and subject.dtype.kind in "fiu"
    return tuple(subject.data.ravel().tolist()) if is_listed else None


def _measured(subject: Any, step: str | int) -> Any:
    if step in OF_TENSORS or step in OF_EDGES:
        applies = isinstance(subject, Value) and (step == "state" or not subject.is_absent)
        return (OF_TENSORS.get(str(step)) or OF_EDGES[str(step)]).of(subject) if applies else None
    if step in OF_NUMBERS:
        return OF_NUMBERS[str(step)].of(subject)
    if (numbers := _numbers(subject)) is None:
        return None
    if isinstance(step, int):
        return known(numbers[step]) if -len(numbers) <= step < len(numbers) else None
    return None if str in map(type, numbers[:1]) and step != "count" else OF_LISTS[step].of(numbers)


@cache
def _parsed(path: str) -> tuple[str, tuple[str | int, ...]]:
    if not (match := _PATH.fullmatch(path)):
        raise UsageError(f"{path!r} is not a trait, such as strides.largest or X.shape[1]")
    return match[1], tuple(name or int(index) for name, index in _STEP.findall(match[2]))


def measure(path: str, node: Node | None, tensor: Value | None = None) -> Any:
    """None if the trait does not apply. Declines if it cannot be known, as a free size cannot."""
    root, steps = _parsed(path)
    subject: Any = tensor
    if root != TENSOR:
        assert node
        if steps == ("written",):
            return _is_written(node, root)
        subject = OF_NODES[root].of(node) if root in OF_NODES else _operand(node, root)
    for step in steps:
        subject = _measured(subject, step)
    return _numbers(subject) if isinstance(subject, Value) else subject


def is_of_every_operator(path: str) -> bool:
    return _parsed(path)[0] in OF_NODES


def operand_names(op: str) -> list[str]:
    newest = signature(op)
    names = [*newest.inputs, *sorted(attribute_names(op)), *former_attributes(op)] if newest else []
    return [name for name in dict.fromkeys(names) if name not in (*OF_NODES, TENSOR)]


def require_trait(path: str, operators: Sequence[str], has_tensor: bool, is_of_neighbours: bool) -> None:
    """Checks a path that a user gave."""
    root, steps = _parsed(path)
    roots = [*(OF_NODES if operators else ()), *(name for op in operators for name in operand_names(op))]
    roots += [TENSOR] * has_tensor
    if root not in roots and not any("." in op for op in operators):
        raise UsageError(f"there is no trait {root!r} here{suggest(root, roots) or '; there are ' + ', '.join(roots)}")
    measures = [*OF_TENSORS, *OF_LISTS, *OF_NUMBERS, "written", *(OF_EDGES if is_of_neighbours else ())]
    for step in steps:
        if isinstance(step, str) and step not in measures:
            hint = suggest(step, measures) or f"; there are {', '.join(measures)}"
            raise UsageError(f"there is no measure {step!r} here{hint}")


def kind_of(path: str, op: str) -> type | None:
    """What the trait comes to: `float` for any number, `bool`, `str` or `tuple`. None if that is not known."""
    root, steps = _parsed(path)
    name, newest = steps[-1] if steps else root, signature(op) if op else None
    if isinstance(name, int):
        return None
    if steps or root in OF_NODES:
        trait = (OF_TENSORS | OF_EDGES | OF_LISTS | OF_NUMBERS if steps else OF_NODES).get(name)
        if name in _TEXTS or name in _TUPLES:
            return str if name in _TEXTS else tuple
        return bool if trait is None or re.search(" (is|are) ", trait.phrase) else float
    if root == TENSOR or (newest and root in newest.inputs):
        return tuple
    return str if root in traits.NAME_A_TYPE else _KINDS.get(newest.attributes.get(root)) if newest else None


_TEXTS = ("broadcasting", "constant-broadcasting", "operator", "state", "type")
_TUPLES = """along growth lengths operand-ranks operand-sizes output overhang overlap padding room shape spans
    stretched""".split()
_KINDS: dict[Any, type] = {
    **dict.fromkeys((AttributeProto.INT, AttributeProto.FLOAT), float),
    **dict.fromkeys((AttributeProto.INTS, AttributeProto.FLOATS, AttributeProto.STRINGS), tuple),
    AttributeProto.STRING: str,
}


def phrase(path: str, owner: str = "") -> str:
    """The trait in words. `owner` is the operator that has it, where "it" would be another."""
    root, steps = _parsed(path)
    template = "the tensor" if root == TENSOR else OF_NODES[root].phrase if root in OF_NODES else f"{{}} `{root}`"
    cases = (f"the {owner}", f"the {owner}'s") if owner else ("it", "its")
    text = template.format(cases["{} works" not in template])
    for step in steps:
        if isinstance(step, int):
            text = f"the last of {text}" if step == -1 else f"entry {step} of {text}"
        elif step == "written":
            text = f"{text} is written out"
        else:
            text = (OF_TENSORS | OF_EDGES | OF_LISTS | OF_NUMBERS)[step].phrase.format(text)
    return text


def _steps_from(path: str, subject: Any, op: str) -> Sequence[str | int]:
    """The measures that are worth learning from."""
    if isinstance(subject, Value):
        if f"{op}.{path}" in _SETTINGS:
            return [*OF_TENSORS, "smallest", "largest", "uniform", "whole"]
        if path == "indices" or (op == "Mod" and subject.is_constant):
            return [*OF_TENSORS, "smallest"]
        is_list = subject.known_dtype == np.int64 and len(subject.known_shape or ()) <= 1 and path in _LISTS
        return [*OF_TENSORS, *(["smallest", "largest", "uniform", *_OF_SHORT_LISTS] if is_list else ())]
    if isinstance(subject, tuple):
        if path.endswith(".shape"):
            return ["smallest", "largest", 0, 1, 2, -2, -1]
        is_of_fractions = float in map(type, subject)
        return ["count", "smallest", "largest", "uniform", *_OF_SHORT_LISTS, *["whole"] * is_of_fractions]
    return ["alignment"] if path.endswith((".shape[1]", ".shape[-1]", "spans.largest")) else ()


_OF_SHORT_LISTS: tuple[str | int, ...] = ("sorted", "symmetric", 0, 1, -1)


def _all_from(path: str, subject: Any, op: str = "") -> Iterator[tuple[str, Any]]:
    is_whole = isinstance(subject, tuple) and len(subject) <= _LONGEST_WHOLE and not path.endswith(".shape")
    if isinstance(subject, int | float | str) or (is_whole and Dim not in map(type, subject)):
        yield path, subject
    for step in _steps_from(path, subject, op):
        if step not in _ONLY_OF or path in _ONLY_OF[step]:
            further = f"{path}[{step}]" if isinstance(step, int) else f"{path}.{step}"
            try:
                yield from _all_from(further, _measured(subject, step))
            except Declined:
                yield further, UNKNOWN


def traits_of_node(node: Node) -> Traits:
    found: Traits = {}
    written = signature(node.written_op, node.opset)
    for root in (*OF_NODES, *operand_names(node.op)):
        with suppress(Declined):
            found.update(
                _all_from(root, OF_NODES[root].of(node) if root in OF_NODES else _operand(node, root), node.op)
            )
    return found | {f"{name}.written": _is_written(node, name) for name in (written.attributes if written else ())}


def traits_of_tensor(value: Value, is_between_neighbours: bool) -> Traits:
    found = {path: trait for path, trait in _all_from(TENSOR, value) if path != f"{TENSOR}.state"}
    return found | {f"{TENSOR}.{name}": each.of(value) for name, each in OF_EDGES.items() if is_between_neighbours}
