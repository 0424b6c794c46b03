"""Finds an operator's widest limits that exclude every refused trial and, sizes apart, all that was not tried."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from onnx import AttributeProto

from ...ir.graph import Node
from ...protos.schemas import signature
from ...targets import traits
from .trials import Trial

Choices: TypeAlias = list[Any] | None  # None allows anything.
_Traits: TypeAlias = dict[str, Any]  # By the profile's key, with a dot in those of inputs and attributes.

_PARAMETERS = {"Slice": ("steps",), "Pad": ("pads", "constant_value"), "Resize": ("scales",)}
_SIZES = ("hidden_size", "num_outputs", "momentum", "seed", "value")  # Or without effect. These are never limited.
_OPEN_IF_VARIED = ("axes", "perm", "num_groups", "output_height", "output_width", "start", "end")
_COUNTS = ("batch_dims", "output_padding", "pads", "sampling_ratio")  # Where 0 and 1 are not all that there is.


def traits_of(node: Node) -> _Traits:
    newest, written = signature(node.op), signature(node.op, node.opset)
    assert newest and written
    found: _Traits = {
        "types": traits.type_of(node),
        "ranks": traits.rank_of(node),
        "static-shapes": all(value.is_static for value in traits.run_time_tensors(node)),
        "explicit": traits.is_explicit(node),
    }
    if traits.has_axes(node.op):
        found["axes"] = traits.axes_of(node)
    if node.op in traits.BROADCASTING:
        found["broadcasting"] = traits.broadcasts_of(node, of_constants=False)
        found["constant-broadcasting"] = traits.broadcasts_of(node, of_constants=True)
    if "pads" in (*newest.attributes, *newest.inputs):
        found["symmetric-pads"] = not _is_live(node, "pads") and traits.has_symmetric_pads(node)
    if newest.is_variadic:
        found["max-inputs"] = len(node.operands)
    if written.schema.max_output > 1:
        found["max-outputs"] = traits.count_outputs(node)
    found |= {f"inputs.{name}": traits.states_of(node, name) for name in newest.inputs}
    names = [name for name in sorted(newest.attributes) if name in written.attributes and name not in _SIZES]
    for name in (*names, *_PARAMETERS.get(node.op, ())):
        if name != "axis" and newest.attributes.get(name) != AttributeProto.TENSOR:
            found[f"attributes.{name}"] = None if _is_live(node, name) else traits.value_of(node, name)
    return found


def _is_live(node: Node, name: str) -> bool:
    return name not in node.attrs and node[name] is not None and not node[name].is_constant


def learn(op: str, accepted: Sequence[Trial], refused: Sequence[Trial]) -> dict[str, Choices] | None:
    """None if nothing that a profile can say tells the accepted from the refused."""
    shown, failed = ([traits_of(trial.node) for trial in trials] for trials in (accepted, refused))
    shown = max((_separable(op, each, failed) for each in (shown, list(map(_from_the_front, shown)))), key=len)
    if not shown:
        return None
    generalizations = {key: _generalizations(op, key, shown) for key in shown[0]}
    limits = {key: ways[0] for key, ways in generalizations.items()}
    # The failures with one possible cause come first, since they may explain the others.
    for failure in sorted(failed, key=lambda failure: len(_causes(generalizations, failure))):
        if not _excludes(limits, failure):
            _, key, limits[key] = min(_causes(generalizations, failure), key=lambda cause: cause[0])
    return limits


def _from_the_front(found: _Traits) -> _Traits:
    """The last axis of a matrix may have worked because it is the last, or because it is axis 1."""
    axes = (traits.Aliased(axis.other, -1) if axis.usual == -1 else axis for axis in found.get("axes", ()))
    return {**found, "axes": tuple(axes)} if "axes" in found else found


def _separable(op: str, shown: list[_Traits], failed: list[_Traits]) -> list[_Traits]:
    """As many of the successes as a profile can allow without allowing a failure."""
    if any(not failure["explicit"] for failure in failed):  # Spelling a node out costs a model nothing.
        shown = [found for found in shown if found["explicit"]] or shown
    for failure in failed:
        if shown and not _excludes({key: _generalizations(op, key, shown)[-1] for key in failure}, failure):
            shown = _without_a_trait_of(op, failure, shown)
    return shown


def _admits(choices: Choices, value: Any) -> bool:
    return choices is None or value is None or traits.admits(choices, value)


def _excludes(limits: dict[str, Choices], found: _Traits) -> bool:
    return not all(_admits(limits[key], value) for key, value in found.items())


def _causes(generalizations: dict[str, list[Choices]], failure: _Traits) -> list[tuple[int, str, Choices]]:
    """For each key that can exclude the failure, the widest way that does."""
    ways = (
        next(((at, key, way) for at, way in enumerate(ways) if not _admits(way, failure[key])), None)
        for key, ways in generalizations.items()
    )
    return list(filter(None, ways))


def _without_a_trait_of(op: str, failure: _Traits, shown: list[_Traits]) -> list[_Traits]:
    """Each of its traits works, but not together. So the one that the fewest successes have is given up."""
    options = []
    for key, value in failure.items():
        for entry in _entries(value):
            rest = [found for found in shown if not any(_is_alike(entry, other) for other in _entries(found[key]))]
            if rest and not _admits(_generalizations(op, key, rest)[-1], value):
                options.append(rest)
    return max(options, key=len, default=[])


def _is_alike(entry: Any, other: Any) -> bool:
    return traits.admits([_usual(other)], entry)


def _entries(value: Any) -> tuple[Any, ...]:
    return () if value is None else value if isinstance(value, tuple) else (value,)


def _usual(entry: Any) -> Any:
    if isinstance(entry, float):
        return float(str(np.float32(entry)))
    return entry.usual if isinstance(entry, traits.Aliased) else entry


def _generalizations(op: str, key: str, shown: Sequence[_Traits]) -> list[Choices]:
    """Ways to allow what was shown of a trait, from the widest to the narrowest."""
    values = [found[key] for found in shown if found[key] is not None]
    entries = list(dict.fromkeys(_usual(entry) for value in values for entry in _entries(value)))
    words, numbers = [e for e in entries if isinstance(e, str)], sorted(e for e in entries if not isinstance(e, str))
    name, listed = key.removeprefix("attributes."), [*numbers, *words]
    if key in ("explicit", "static-shapes", "symmetric-pads"):
        return [None] if False in entries else [None, [True]] if key == "explicit" else [[True]]
    if key.startswith("max-"):
        return [*[None] * (key == "max-inputs" or op == "Split"), [{"max": max(numbers)}]]
    if name == key != "axes":  # Types, ranks, broadcasts and the states of inputs are never widened.
        return [listed]
    is_flag = numbers == [0, 1] and name not in _COUNTS and name != "axes"
    is_real = any(isinstance(number, float) for number in numbers)
    is_open = is_real or name in _OPEN_IF_VARIED
    ways: list[Choices] = []
    if is_flag or (is_open and len(set(values)) > 1) or name in _PARAMETERS.get(op, ()):
        ways.append(None)
    if len(numbers) > (1 if is_real else 2) and name != "axes":
        ways.append([{"min": numbers[0], "max": numbers[-1]}, *words])
    wholes = sorted({tuple(map(_usual, value)) for value in values if isinstance(value, tuple)})
    return [*ways, listed, *([list(map(list, wholes))] if wholes else [])]
