"""Makes valid one-node models of the forms, at any opset, and joins several into one model."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ...ir.graph import Absent, Node, Value
from ...ir.inference import TypeConflict, infer
from ...ir.model import Model
from ...ir.opsets import default_attributes
from ...ir.spelling import Spelling, spell
from ...protos.schemas import Signature, onnx_type, signature
from ...protos.versions import oldest_ir
from ...support.errors import Declined
from .forms import ROWS, fields

TYPES = ("float32", "float16", "int64", "int32", "bool", "float64", "uint8", "int8")

_TENSOR = re.compile(r"(#?)(\(\)|\d+(?:x\d+)*)(?::(\w+))?")
_TWO_AXES = re.compile(r"axes=\[\d,\d\]")
_INVALID = (Declined, TypeConflict, onnx.checker.ValidationError, onnx.shape_inference.InferenceError)


@dataclass(frozen=True)
class Form:
    op: str
    rank: int
    dtype: str
    changes: tuple[str, ...] = ()
    flipped: tuple[int, ...] = ()  # The inputs that are constant instead of fed, or the other way round.
    is_free: bool = False
    is_terse: bool = False  # Without its defaults, and with negative axes.

    @staticmethod
    def plain(op: str, dtype: str = TYPES[0]) -> Form:
        ranks, allowed = ROWS[op].ranks, {known.name for known in _newest(op).input_type(_data_place(op))[1]}
        usable = (name for name in (dtype, *TYPES) if name in allowed)
        return Form(op, 4 if 4 in ranks else ranks[0], next(usable))

    def changed(self, change: str) -> Form:
        return replace(self, changes=(*self.changes, change))

    def words(self) -> dict[int | str, str]:
        """By the place of an input, or by the name of anything else."""
        inputs, text = _newest(self.op).inputs, " ".join((ROWS[self.op].plain, *self.changes))
        pairs = (word.split("=") for word in text.format(**fields(self.rank)).split())
        return {int(key) if key.isdigit() else inputs.index(key) if key in inputs else key: v for key, v in pairs}


@dataclass(frozen=True, eq=False)
class Trial:
    form: Form
    opset: int
    model: onnx.ModelProto

    @cached_property
    def node(self) -> Node:
        """As a target will see it."""
        return next(iter(Model(self.model).graph))


def _newest(op: str) -> Signature:
    newest = signature(op)
    assert newest
    return newest


def _data_place(op: str) -> int:
    return {"Where": 1, "OneHot": 2}.get(op, 0)


def variations(form: Form) -> Iterator[Form]:
    """The forms that differ from this one in one respect. Not all of them are valid."""
    row, newest, words = ROWS[form.op], _newest(form.op), form.words()
    yield from map(form.changed, row.changes)
    yield from (replace(form, rank=rank) for rank in row.ranks)
    yield replace(form, is_terse=True)
    yield from (replace(form.changed(change), is_terse=True) for change in row.changes if _TWO_AXES.search(change))
    places = [place for place, word in words.items() if isinstance(place, int) and word != "-"]
    for place in places if len(places) > 1 else ():
        yield replace(form, flipped=(place,))
        if place >= newest.required_inputs and not newest.is_variadic:
            yield form.changed(f"{newest.inputs[place]}=-")
    if len(places) > 1:
        yield replace(form, flipped=tuple(places[:2]))  # Constant data needs another input that is not.
    yield replace(form, is_free=True)
    yield from (replace(form, dtype=dtype) for dtype in TYPES)


def make(form: Form, opset: int) -> Trial | None:
    """None if the form is not valid, or cannot be written at the opset."""
    with suppress(*_INVALID):
        model = _model(form, opset)
        onnx.checker.check_model(model, full_check=True)
        if model.graph.input and model.graph.node[0].op_type == form.op:
            return Trial(form, opset, model)
    return None


def _model(form: Form, opset: int) -> onnx.ModelProto:
    words = form.words()
    outputs = [Value() for _ in range(int(words.pop("outputs", 1)))]
    count = 1 + max(place for place in words if isinstance(place, int))
    operands = [_operand(form, place, words.get(place, "-")) for place in range(count)]
    attributes = {name: ast.literal_eval(word) for name, word in words.items() if isinstance(name, str)}
    if form.op == "ConstantOfShape":
        attributes["value"] = np.ones(1, form.dtype)
    node = Node(form.op, [value for value, _ in operands], outputs, attributes, opset)
    infer(node)  # While all are constant, so that the outputs have shapes.
    for place, (value, is_constant) in enumerate(operands):
        value.is_constant = not value.is_absent and is_constant != (place in form.flipped)
    spelling = spell(node, opset)
    if form.is_terse:
        _shorten(spelling, node)
    names = ["" if value.is_absent else f"x{place}" for place, value in enumerate(spelling.inputs)]
    given = [(name, value) for name, value in zip(names, spelling.inputs, strict=True) if name]
    results = [f"y{place}" for place in range(len(outputs))]
    free = {node.inputs[0].shape: (0, 2)} if form.is_free else {}
    graph = helper.make_graph(
        [spelling.to_proto(names, results)],
        "probe",
        [_declared(name, v, free.get(v.shape, ())) for name, v in given if not v.is_constant],
        [_declared(name, v, range(v.rank * form.is_free)) for name, v in zip(results, outputs, strict=True)],
        [numpy_helper.from_array(value.data, name) for name, value in given if value.is_constant],
    )
    graph.node[0].name = "node"
    return _stamped(graph, opset)


def _operand(form: Form, place: int, word: str) -> tuple[Value, bool]:
    """With a content, and whether the model is to hold that."""
    if word == "-":
        return Absent(), False
    newest = _newest(form.op)
    variable, allowed = newest.input_type(place)
    is_data = variable == newest.input_type(_data_place(form.op))[0] and variable.isalnum()
    is_data = (is_data and form.op != "ConstantOfShape") or form.op == "Pow"
    if (match := _TENSOR.fullmatch(word)) and (is_data or not word.isdigit()):
        is_like_data = is_data or (np.dtype(form.dtype) in allowed and form.dtype.startswith("float"))
        dtype = np.dtype(match[3] or (form.dtype if is_like_data else "float32"))
        shape = tuple(map(int, re.findall(r"\d+", match[2])))
        return Value.of(_content(shape, dtype, is_index=not is_data and dtype == "int64")), bool(match[1])
    literal = np.array(ast.literal_eval(word.removeprefix("~")))
    own_type = form.dtype if is_data else "float32" if literal.dtype.kind == "f" else "int64"
    return Value.of(literal.astype(own_type)), not word.startswith("~")


def _content(shape: tuple[int, ...], dtype: np.dtype[Any], is_index: bool) -> np.ndarray[Any, Any]:
    """Uneven and not neutral, so that no optimiser takes the node away."""
    steps = np.arange(np.prod(shape, dtype=int)).reshape(shape) % 3
    if dtype.kind == "b":
        return np.asarray(steps == 1)
    return np.asarray(steps * 0 if is_index else steps + 2 if dtype.kind in "iu" else steps / 4 + 0.75).astype(dtype)


def _shorten(spelling: Spelling, node: Node) -> None:
    assert spelling.signature
    schema = spelling.signature.schema
    defaults = default_attributes(node) | spelling.signature.defaults
    rank = (node.output if node.op in ("Unsqueeze", "OneHot") else node.inputs[0]).rank
    for name, value in list(spelling.attrs.items()):
        if value == defaults.get(name) and not schema.attributes[name].required and name != "num_outputs":
            del spelling.attrs[name]
        elif name in ("axis", "axes") and node.opset >= 11:
            spelling.attrs[name] = _mixed_axes(node, value, rank).tolist()
    if (axes := node["axes"]) in spelling.inputs and axes.is_constant:
        spelling.inputs[spelling.inputs.index(axes)] = Value.of(_mixed_axes(node, axes.data, rank))


def _mixed_axes(node: Node, axes: Any, rank: int) -> np.ndarray[Any, Any]:
    """With mixed signs, and out of order where the order means nothing. Both trip compilers."""
    counted = np.array(axes)
    counted.flat[-1] -= rank
    return counted[::-1] if node.op in ("Squeeze", "Unsqueeze") else counted


def _declared(name: str, value: Value, free: Sequence[int]) -> onnx.ValueInfoProto:
    is_input = name.startswith("x")
    shape = [
        size if isinstance(size, int) and axis not in free else f"n{axis}" if is_input else None
        for axis, size in enumerate(value.shape)
    ]
    return helper.make_tensor_value_info(name, onnx_type(value.dtype), shape)


def _stamped(graph: onnx.GraphProto, opset: int) -> onnx.ModelProto:
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
    model.ir_version = oldest_ir(model)
    return model


def joined(trials: Sequence[Trial]) -> onnx.ModelProto:
    """One model that holds them all side by side."""
    if len(trials) == 1:
        return trials[0].model
    graph = onnx.GraphProto(name="probe")
    for number, trial in enumerate(trials):
        graph.MergeFrom(onnx.compose.add_prefix_graph(trial.model.graph, f"t{number}_"))
    graph.name = "probe"
    return _stamped(graph, trials[0].opset)
