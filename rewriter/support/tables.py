"""TOML as users write it. A mistake is reported with the file, the key and, if one is near, a suggestion."""

from __future__ import annotations

import tomllib
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from .errors import UsageError, suggest

_Item = TypeVar("_Item")
_CALLED = {str: "text in quotes", int: "a whole number", bool: "true or false", dict: "a table", list: "a list"}


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    except UnicodeError:
        raise UsageError(f"{path} is not in UTF-8, as TOML has to be") from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not TOML: {error}") from None


def one_of(words: Collection[str], word: str) -> str:
    """In any letter case."""
    if found := next((known for known in words if known.lower() == word.lower()), None):
        return found
    raise UsageError(f"{word!r} is none of {', '.join(words)}{suggest(word, words)}")


class Table:
    """Its keys may be in any letter case, with dashes or underscores."""

    def __init__(self, content: Mapping[str, Any], keys: Collection[str], path: Path, prefix: str = "") -> None:
        self.path, self._prefix, self._content = path, prefix, dict[str, Any]()
        for written, value in content.items():
            if (key := written.strip().lower().replace("_", "-")) not in keys:
                hint = suggest(key, keys) or f"; the keys are {', '.join(keys)}"
                raise UsageError(f"{path}: there is no key {prefix + written!r}{hint}")
            if key in self._content:
                raise self.error(key, "it is given twice")
            self._content[key] = value

    def __contains__(self, key: str) -> bool:
        return key in self._content

    def __bool__(self) -> bool:
        return bool(self._content)

    def error(self, key: str, problem: object) -> UsageError:
        return UsageError(f"{self.path}: {self._prefix + key!r}: {problem}")

    @contextmanager
    def blaming(self, key: str) -> Iterator[None]:
        try:
            yield
        except UsageError as error:
            raise self.error(key, error) from None

    def raw(self, key: str) -> Any:
        return self._content.get(key)

    def get(self, key: str, kind: type[_Item]) -> _Item | None:
        return self._checked(key, self._content[key], kind) if key in self else None

    def _checked(self, key: str, value: Any, kind: type[_Item]) -> _Item:
        if kind is int and isinstance(value, str) and value.strip().isdecimal():
            value = int(value)
        if type(value) is not kind:
            raise self.error(key, f"it takes {_CALLED[kind]}, not {value!r}")
        return value.strip() if isinstance(value, str) else value  # type: ignore[return-value]

    def number(self, key: str, least: int) -> int | None:
        if (value := self.get(key, int)) is not None and value < least:
            raise self.error(key, f"it takes a number from {least} on, not {value}")
        return value

    def each(self, key: str, kind: type[_Item], read: Callable[[_Item], Any] = lambda item: item) -> list[Any]:
        """A list, or one item in its place."""
        return self.items(key, self._content.get(key, []), kind, read)

    def items(self, key: str, value: Any, kind: type[_Item], read: Callable[[_Item], Any]) -> list[Any]:
        """The same, for a part of what the key holds."""
        items = [self._checked(key, item, kind) for item in (value if isinstance(value, list) else [value])]
        with self.blaming(key):
            return [read(item) for item in items]

    def inner(self, key: str, content: Any, keys: Collection[str]) -> Table:
        return Table(self._checked(key, content, dict), keys, self.path, f"{self._prefix}{key}.")

    def require_format(self, newest: int) -> None:
        if (self.number("format", 1) or 1) > newest:
            raise self.error("format", f"this rewriter reads format {newest}, so the file needs a newer one")
