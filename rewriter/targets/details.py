"""What a node has that puts it past a limit, in words."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from ..ir.graph import Node, Value
from ..support.errors import Declined
from .target import Limit, Scope

_MAX_SHOWN, _MAX_OPERANDS = 8, 3  # Entries of a list, and inputs of a node.


class _Watched(dict[str, Any]):
    """A node's attributes, which note the names that are asked for."""

    def __init__(self, attrs: dict[str, Any]) -> None:
        super().__init__(attrs)
        self.asked: dict[Any, None] = {}

    def __contains__(self, name: object) -> bool:
        self.asked[name] = None
        return super().__contains__(name)


def detail_of(limit: Limit, node: Node) -> str:
    """A limit in TOML tells by its conditions. One in Python is run again, to see what it reads."""
    with suppress(Declined):
        if limit.describe and (said := limit.describe(node)):
            return said
    attrs, node.attrs = node.attrs, (watched := _Watched(node.attrs))
    try:
        with suppress(Declined):
            limit.is_exceeded(node) if limit.scope is Scope.NODE else None
    finally:
        node.attrs = attrs
    settings = [f"{name} = {shown}" for name in watched.asked if (shown := _setting(node[name]))]
    operands = [form_of(value) for value in node.operands[:_MAX_OPERANDS] if not value.is_absent]
    return "; ".join([*settings, *([f"it reads {', '.join(operands)}"] if operands else [])])


def _setting(value: Any) -> str:
    if isinstance(value, Value):
        is_short = value.is_constant and not value.is_on_disk and value.size <= _MAX_SHOWN
        value = value.data.tolist() if is_short else None
    if isinstance(value, list) and len(value) <= _MAX_SHOWN:
        return f"[{', '.join(map(_setting, value))}]"
    return f"{value:g}" if isinstance(value, float) else str(value) if isinstance(value, int | str) else ""


def form_of(value: Value) -> str:
    """Such as `constant float32[3, 3]`."""
    sizes = ", ".join("?" if "?" in str(size) else str(size).replace("+-", "-") for size in value.known_shape or ())
    dtype = "a value" if value.known_dtype is None else value.dtype.name
    return (
        f"{'constant ' * value.is_constant}{dtype}{' of unknown rank' if value.known_shape is None else f'[{sizes}]'}"
    )
