"""Writes what a survey found as a TOML profile for people to read and edit."""

from __future__ import annotations

import json
import textwrap
from collections.abc import Iterable, Iterator
from typing import Any

from ...protos.schemas import signature
from ...protos.versions import OLDEST_OPSET
from ...targets import traits
from ...targets.toml import FORMAT
from .learning import Choices
from .survey import Survey
from .trials import TYPES

CAVEAT = "This profile was probed: the compiler accepted such nodes, which does not prove that the numbers are correct."

_WIDTH = 116


def profile_text(command: str, survey: Survey, learnt: dict[str, dict[str, Choices]]) -> str:
    tensors = [v for op in learnt for t in survey.operators[op].accepted for v in traits.run_time_tensors(t.node)]
    used, max_rank = {value.dtype.name for value in tensors}, max(1, *(value.rank for value in tensors))
    types = [name for name in TYPES if name in used]
    lines = [
        *_comment("Written by `rewriter probe`, from the exit status of a command on tiny models. Edit it freely."),
        *_comment("Acceptance does not prove correct numbers: compare the backend's results on your own model."),
        *_comment("What was not tried is not allowed. Sizes, and limits on pairs of nodes, are not probed."),
        *(line for notice in survey.notices for line in _comment(notice)),
        "",
        f"format = {FORMAT}",
        *_setting("description", f"Probed with: {command}"),
        *_setting("evidence", "inferred"),
        *_setting("caveat", CAVEAT),
        "",
        *_setting("opset", survey.opset),
        *(_setting("min-opset", survey.min_opset) if survey.min_opset > OLDEST_OPSET else ()),
        *_setting("ir-version", survey.ir_version),
        *_setting("types", types),
        *_setting("max-rank", max_rank),
        *_setting("static-shapes", survey.static_shapes),
        *_setting("external-data", survey.external_data),
        "",
        *_setting("operators", sorted([*learnt, *["Constant"] * survey.has_constant])),
    ]
    if refused := sorted(set(survey.operators) - set(learnt)):
        lines += _comment(f"Refused, or not available with this opset and these types: {', '.join(refused)}.")
    for op, limits in sorted(learnt.items()):
        if table := list(_operator_lines(op, limits, survey, types, max_rank)):
            lines += ["", f"[operator.{op}]", *table]
    return "\n".join(lines) + "\n"


def _operator_lines(
    op: str, limits: dict[str, Choices], survey: Survey, types: list[str], max_rank: int
) -> Iterator[str]:
    """Leaves out what ONNX or the profile's head says anyway."""
    written = signature(op, survey.opset)
    assert written
    typed = {dtype.name for _, allowed in (*written.input_types, *written.output_types)[:1] for dtype in allowed}
    everything: dict[str, Iterable[Any]] = {
        "types": [name for name in types if name in typed or op in traits.TYPED_BY_OUTPUT],
        "ranks": range(max_rank) if op == "Unsqueeze" else range(traits.has_axes(op), max_rank + 1),
        "broadcasting": traits.BROADCASTS,
        "constant-broadcasting": traits.BROADCASTS,
    }
    for key, choices in limits.items():
        if choices is None or key.startswith(("inputs.", "attributes.")):
            continue
        if key in everything or key == "axes":
            if key == "axes" or not set(everything[key]) <= set(choices):
                yield from _setting(key, choices)
        elif key.startswith("max-"):
            if key == "max-inputs" or choices[0]["max"] < written.schema.max_output:
                yield from _setting(key, choices[0]["max"])
        elif not (key == "static-shapes" and survey.static_shapes):
            yield from _setting(key, True)
    yield from _input_lines(op, limits)
    for key, choices in limits.items():
        if key.startswith("attributes.") and choices is not None:
            yield from _setting(key, choices[0] if len(choices) == 1 and isinstance(choices[0], dict) else choices)


def _input_lines(op: str, limits: dict[str, Choices]) -> Iterator[str]:
    newest = signature(op)
    assert newest
    states = {name: set(limits[f"inputs.{name}"] or ()) for name in newest.inputs}
    live = [name for name in states if traits.RUN_TIME in states[name]]
    constant, others = [], []
    for place, (name, shown) in enumerate(states.items()):
        missing = set(traits.STATES) - shown - ({traits.ABSENT} if place < newest.required_inputs else set())
        if missing == {traits.RUN_TIME}:
            constant.append(name)
        elif missing and not (missing == {traits.CONSTANT} and live == [name] and not newest.is_variadic):
            others += _setting(f"inputs.{name}", [state for state in traits.STATES if state in shown])
    yield from _setting("constant-inputs", constant) if constant else ()
    yield from others


def _comment(text: str) -> list[str]:
    return textwrap.wrap(text, _WIDTH, initial_indent="# ", subsequent_indent="# ")


def _setting(key: str, value: Any) -> list[str]:
    line = f"{key} = {_literal(value)}"
    if len(line) <= _WIDTH or not isinstance(value, list):
        return [line]
    items = " ".join(_literal(item).replace(" ", "\0") + "," for item in value)
    rows = textwrap.wrap(items, _WIDTH, break_on_hyphens=False, break_long_words=False)
    return [f"{key} = [", *("    " + row.replace("\0", " ") for row in rows), "]"]


def _literal(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{key} = {_literal(item)}' for key, item in value.items())} }}"
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    if isinstance(value, str):  # Printable text is spelt alike in JSON and TOML.
        value = "".join(character if character.isprintable() else "?" for character in value)
    return json.dumps(value, ensure_ascii=False)
