"""Text from a model, made fit to be shown."""

from __future__ import annotations

from ..support.reports import printable

_LONGEST = 400


def shown(text: object, longest: int = _LONGEST) -> str:
    """Printable, and without its middle if it is too long."""
    if len(whole := printable(text)) <= longest:
        return whole
    return f"{whole[: longest // 2]}…{whole[1 - longest // 2 :]}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
