"""The sizes that a model leaves open: its named dimensions, those that follow from others, and sizes that are fed."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import permutations

import onnx

from ..protos.scopes import fed_inputs
from ..support.errors import UsageError
from .dims import Dim, Size
from .graph import Value
from .model import FixedInputs, Model

BROADCASTING = frozenset("Add And Div Equal Greater Less Max Min Mod Mul Or Pow PRelu Sub Sum Where Xor".split())

_MAX_FED_SIZES = 8
_SIZE_OPERANDS = {
    "ConstantOfShape": "input",
    "Expand": "shape",
    "Pad": "pads",
    "Range": "start limit",
    "Reshape": "shape",
    "Resize": "scales sizes",
    "Slice": "starts ends",
    "Tile": "repeats",
    "TopK": "K",
}


def dimension_names(proto: onnx.ModelProto) -> list[str]:
    dims = (dim.dim_param for tensor in fed_inputs(proto).values() for dim in tensor.shape.dim)
    return list(dict.fromkeys(name for name in dims if name.strip("?")))


def free_dimensions(model: Model) -> list[Dim]:
    return list(dict.fromkeys(x for value in model.inputs for x in value.known_shape or () if isinstance(x, Dim)))


def _equal_sizes(model: Model) -> Iterator[tuple[Size, Size]]:
    """By the names of the outputs' dimensions, and by what the graph adds or joins."""
    known = dict(_named_sizes(model))
    for declared, value in zip(model.source.graph.output, model.graph.outputs, strict=True):
        for dim, size in zip(declared.type.tensor_type.shape.dim, value.known_shape or (), strict=False):
            # Exporters also give an output's axis the name of the one that it was made from.
            if dim.dim_param in known and not re.search(rf"\b{re.escape(dim.dim_param)}\b", str(size)):
                yield known[dim.dim_param], size
    yield from _joined_sizes(model)


def _joined_sizes(model: Model) -> Iterator[tuple[Size, Size]]:
    for node in model.graph:
        shapes = [value.known_shape or () for value in node.inputs]
        for a, b in permutations(shapes, 2) if node.op in BROADCASTING else ():
            yield from (pair for pair in zip(a[::-1], b[::-1], strict=False) if 1 not in pair)
        if node.op == "Expand":
            yield from (
                x for x in zip(shapes[0][::-1], (node.output.known_shape or ())[::-1], strict=False) if 1 not in x
            )
        if node.op == "MatMul" and shapes[0] and len(shapes[1]) > 1:
            yield from permutations((shapes[0][-1], shapes[1][-2]))


def _named_sizes(model: Model) -> Iterator[tuple[str, Size]]:
    declared = fed_inputs(model.source)
    for value in (value for value in model.inputs if value.name in declared):
        pairs = zip(declared[value.name].shape.dim, value.known_shape or (), strict=False)
        yield from ((dim.dim_param, size) for dim, size in pairs if dim.dim_param.strip("?"))


def formulas(model: Model) -> dict[Size, Dim]:
    """Free dimensions that follow from others, as a mask's length does from those of a cache and of the new tokens."""
    fed = free_dimensions(model)
    pairs = [*((size, size) for size in fed), *_equal_sizes(model)]
    sums = [(size, other) for size, other in pairs if size in fed and isinstance(other, Dim) and len(other.terms) > 1]
    return {size: other for size, other in sums if isinstance(other.at(dict.fromkeys(fed, 1)), int)}


def with_dimensions(proto: onnx.ModelProto, fixed: FixedInputs, sizes: Mapping[str, int]) -> FixedInputs:
    """With each of those names at that size, wherever an input has it."""
    shapes = dict(fixed.shapes)
    for name, tensor in fed_inputs(proto).items():
        named = [sizes.get(dim.dim_param) for dim in tensor.shape.dim]
        if any(named) and name not in fixed.values:
            given = shapes.get(name) or [None] * len(named)
            for dim, a, b in zip(tensor.shape.dim, given, named, strict=True):
                if a and b and a != b:
                    raise UsageError(f"{dim.dim_param!r} is {b}, and the shape given for {name!r} has {a}")
            shapes[name] = [a or b for a, b in zip(given, named, strict=True)]
    return replace(fixed, shapes=shapes)


def implied_sizes(proto: onnx.ModelProto, fixed: FixedInputs, sizes: Mapping[str, int]) -> dict[str, int]:
    """Those of further dimensions that follow from these. Raises if these contradict each other."""
    free = Model(proto, replace(fixed, weights=True))
    equations = [(a, b) for a, b in dict.fromkeys(_equal_sizes(free)) if a != b]
    known: dict[Size, int] = {Dim.named(name): size for name, size in sizes.items()}
    for size, formula in _joined_sizes(free):
        found = formula.at(known) if isinstance(formula, Dim) and len(formula.terms) > 1 else None
        if isinstance(found, int) and known.get(size, 1) not in (1, found):
            raise UsageError(f"{str(size)!r} is {formula} in this model, so it is {found} and not {known[size]}")
    already, implied = _solutions(free, equations), dict[str, int]()
    while set(dimension_names(proto)) - {*sizes, *implied}:
        model = Model(proto, with_dimensions(proto, replace(fixed, weights=True), {**sizes, **implied}))
        found_now = _solutions(model, list(_equal_sizes(model)))
        if not (new := {name: size for name, size in found_now.items() if name not in already}):
            break
        if wrong := [name for name, size in new.items() if size < 1]:
            raise UsageError(f"with these sizes, {wrong[0]!r} would be {new[wrong[0]]}")
        implied |= new
    return implied


def _solutions(model: Model, equations: list[tuple[Size, Size]]) -> dict[str, int]:
    """Of the equations that are linear in one named dimension."""
    names, found = {name for name, size in _named_sizes(model) if size == Dim.named(name)}, dict[str, int]()
    for a, b in equations:
        terms = dict(difference.terms) if isinstance(difference := a - b, Dim) else {}
        offset = terms.pop((), 0)
        for symbols, count in (
            terms.items() if len(terms) == 1 and (offset or isinstance(a, int) != isinstance(b, int)) else ()
        ):
            if len(symbols) == 1 and symbols[0] in names and offset % count == 0:
                found.setdefault(symbols[0], -offset // count)
    return found


def fed_sizes(model: Model) -> list[Value]:
    """The inputs whose few numbers say how large a tensor is, as the size of the original image does for a mask."""
    small = (x for x in model.inputs if x.is_static and x.size <= _MAX_FED_SIZES and x.known_dtype is not None)
    sources = {value: {value} for value in small if value.dtype.kind in "fiu"}
    found: set[Value] = set()
    for node in model.graph if sources else ():
        for operand in (node[name] for name in _SIZE_OPERANDS.get(node.op, "").split()):
            found |= sources.get(operand, set())
        if node.op == "Shape" or all(x in sources or x.is_constant or x.is_absent for x in node.inputs):
            behind = set[Value]().union(*(sources.get(x, ()) for x in node.inputs if node.op != "Shape"))
            sources |= dict.fromkeys(node.outputs, behind)
    return [value for value in model.inputs if value in found]


def sizes_of_dimensions(proto: onnx.ModelProto, fixed: FixedInputs) -> dict[str, int]:
    """Those of the named ones that are fixed."""
    inputs = fed_inputs(proto).items()
    pairs = (pair for name, x in inputs for pair in zip(x.shape.dim, fixed.shapes.get(name, ()), strict=False))
    return {dim.dim_param: size for dim, size in pairs if dim.dim_param and size}
