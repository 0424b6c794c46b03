"""Gives tensors other names."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

import onnx

from .errors import UsageError, suggest
from .scopes import Names, all_graphs, defined_names, rename_captures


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
            raise UsageError(f"the new name of {old!r} must be some text, not {new!r}")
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
