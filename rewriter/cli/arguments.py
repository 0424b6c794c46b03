"""Shapes, values and lists as people type them, on the command line or in settings."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable
from typing import Any

from ..support.errors import UsageError


def read_sizes(text: str) -> list[int]:
    words = re.split(r"\s*[,xX*\u00d7]\s*|\s+", text.strip().strip("[]()").strip().removesuffix(",").strip())
    if not all(word.isdecimal() for word in words):
        raise UsageError(f"{text.strip()!r} is not sizes like 1,3,320,320")
    return [int(word) for word in words]


def read_dims(texts: Iterable[str]) -> dict[str, int]:
    """Also several in one text, as in `seq=1,past=11`."""
    pairs = [(pair, re.fullmatch(r"\s*(.*\S)\s*[:=]\s*(\d+)\s*", pair)) for pair in _pairs(texts)]
    if wrong := [text for text, match in pairs if not match]:
        raise UsageError(f"{wrong[0].strip()!r} is not a name and a size, like seq=128")
    return _once_each((match[1], int(match[2])) for _, match in pairs if match)


def _pairs(texts: Iterable[str]) -> list[str]:
    return [pair for text in texts for pair in re.split(r"(?<=\d)\s*,", text) if pair.strip()]


def by_input(read: Callable[[str], Any]) -> Callable[[Iterable[str]], dict[str, Any]]:
    """Names may hold colons, as in "input:0", and settings never do. The name of the only input is empty."""

    def read_all(texts: Iterable[str]) -> dict[str, Any]:
        pairs = [re.fullmatch(r"(?:(.*)[:=])?(.*)", text, re.S) for text in texts]
        return _once_each(((pair[1] or "").strip(), read(pair[2])) for pair in pairs if pair)

    return read_all


def read_numbers(text: str) -> list[float]:
    return [read_number(word) for word in re.split(r"\s*[,;]\s*|\s+", text.strip().strip("[]()").strip(" ,"))]


def read_flagged(texts: Iterable[str]) -> dict[str, bool]:
    return {text.strip().removesuffix(":"): True for text in texts}


def read_values(texts: Iterable[str]) -> dict[str, Any]:
    return _once_each(map(_value, texts))


def _value(text: str) -> tuple[str, Any]:
    name, _, value = text.rpartition("=")
    try:
        return name.strip(), json.loads((f"[{value}]" if "," in value and "[" not in value else value).lower())
    except ValueError:
        raise UsageError(f"{text!r} is not like NAME=16000, NAME=true or NAME=[1,2]") from None


def read_renames(texts: Iterable[str]) -> dict[str, str]:
    pairs = [text.rpartition("=") for text in texts]
    for old, sign, new in pairs:
        if not (old.strip() and new.strip()):
            raise UsageError(f"{old + sign + new!r} is not like OLD=NEW")
    return _once_each((old.strip(), new.strip()) for old, _, new in pairs)


def read_names(texts: Iterable[str]) -> list[str]:
    return [name.strip() for text in texts for name in text.split(",") if name.strip()]


def read_number(text: str) -> float:
    """Also a fraction, such as 1/255."""
    above, _, below = text.partition("/")
    try:
        return float(above) / float(below or 1)
    except (ValueError, ZeroDivisionError):
        raise UsageError(f"{text.strip()!r} is not a number") from None


def _once_each(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in pairs:
        if found.setdefault(name, value) != value:
            raise UsageError(f"{name or 'the input'!r} is given twice, as {found[name]} and as {value}")
    return found


read_shapes = by_input(read_sizes)
