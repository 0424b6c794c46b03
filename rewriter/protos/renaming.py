"""Gives tensors other names."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from copy import deepcopy

import onnx

from ..support.errors import UsageError, suggest
from .scopes import Names, all_graphs, defined_names, rename_captures
from .summary import interface_of


def rename_values(graph: onnx.GraphProto, renamed: Mapping[str, str]) -> None:
    """Renames all at once, wherever the graph and its subgraphs mean this graph's values."""
    for value in (*graph.input, *graph.output, *graph.value_info):
        value.name = renamed.get(value.name, value.name)
    for tensor in (*graph.initializer, *(sparse.values for sparse in graph.sparse_initializer)):
        tensor.name = renamed.get(tensor.name, tensor.name)
    for node in graph.node:
        node.input[:] = [renamed.get(name, name) for name in node.input]
        node.output[:] = [renamed.get(name, name) for name in node.output]
        rename_captures(node, renamed)
    for annotation in graph.quantization_annotation:
        annotation.tensor_name = renamed.get(annotation.tensor_name, annotation.tensor_name)
        for entry in annotation.quant_parameter_tensor_names:
            entry.value = renamed.get(entry.value, entry.value)


def _interface(graph: onnx.GraphProto) -> list[str]:
    return list(dict.fromkeys(value.name for value in (*graph.input, *graph.output)))


def read_renaming(graph: onnx.GraphProto, wanted: Mapping[str, str] | None) -> dict[str, str]:
    """Checks new names for inputs and outputs, and leaves out those that change nothing."""
    names, wanted = _interface(graph), wanted or {}
    for old, new in wanted.items():
        if old not in names:
            hint = suggest(old, names) or "; `rewriter inspect` lists them"
            raise UsageError(f"the model has no input or output {old!r}{hint}")
        if not isinstance(new, str) or not new:
            raise UsageError(f"the new name of {old!r} must be a non-empty string, not {new!r}")
    for name, count in Counter(wanted.get(name, name) for name in names).items():
        if count > 1:
            raise UsageError(f"two inputs or outputs would both be named {name!r}")
    return {old: new for old, new in wanted.items() if old != new}


def rename_interface(graph: onnx.GraphProto, renamed: Mapping[str, str]) -> None:
    """Whatever else has one of the new names, in any scope, makes way."""
    names, taken = Names(graph), set(renamed.values())
    for scope in all_graphs(graph):
        own = renamed if scope is graph else {}
        in_the_way = sorted((defined_names(scope) & taken) - set(own))
        rename_values(scope, {name: names.fresh(name, but=taken) for name in in_the_way})
    rename_values(graph, renamed)


def with_names_of(original: onnx.ModelProto, candidate: onnx.ModelProto) -> tuple[onnx.ModelProto, tuple[str, ...]]:
    """The candidate with renamed inputs and outputs named back by their places, and a notice if there were any."""
    renamed: dict[str, str] = {}
    for ours, theirs in zip(interface_of(original), interface_of(candidate), strict=True):
        shared = {tensor.name for tensor in ours} & {tensor.name for tensor in theirs}
        for old, new in zip(ours, theirs, strict=True) if len(ours) == len(theirs) else ():
            sizes = zip(old.shape or (), new.shape or (), strict=False)
            if not shared & {old.name, new.name} and all(a == b or str in (type(a), type(b)) for a, b in sizes):
                renamed[new.name] = old.name
    if not renamed:
        return candidate, ()
    copy = deepcopy(candidate)
    rename_interface(copy.graph, renamed)
    return copy, (f"Matched by position: {', '.join(f'{old!r} with {new!r}' for new, old in renamed.items())}.",)
