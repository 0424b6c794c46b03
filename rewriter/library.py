"""Finds rules. The built-in ones are loaded by name, like a user's, and use nothing that a user cannot."""

from __future__ import annotations

import importlib
import pkgutil
import runpy
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from .errors import RewriterError, UsageError
from .pattern import ANYTHING
from .rewriting import Rule


def _rules_in(namespace: Mapping[str, Any]) -> list[Rule]:
    return [item for item in namespace.values() if isinstance(item, Rule)]


@cache
def builtin_rules() -> tuple[Rule, ...]:
    package = importlib.import_module("rewriter.patterns")
    names = sorted(module.name for module in pkgutil.iter_modules(package.__path__))
    modules = [importlib.import_module(f"{package.__name__}.{name}") for name in names]
    return tuple(dict.fromkeys(rule for module in modules for rule in _rules_in(vars(module))))


def rules_in_file(path: Path) -> list[Rule]:
    try:
        rules = _rules_in(runpy.run_path(str(path)))
    except RewriterError as error:
        raise type(error)(f"{path}: {error}") from error
    except Exception as error:  # The file is the user's program, and may raise anything.
        raise UsageError(f"{path}: {type(error).__name__}: {error}") from error
    if not rules:
        raise UsageError(f"{path} defines no rule")
    return rules


class RuleSet:
    """Rules, indexed by the operator at the root of their pattern."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        self._rules = list(rules)
        self._by_root: dict[str, list[Rule]] = {}

    def __bool__(self) -> bool:
        return bool(self._rules)

    def rooted_at(self, op: str) -> list[Rule]:
        if op not in self._by_root:
            self._by_root[op] = [rule for rule in self._rules if {op, ANYTHING} & {*rule.pattern.operators}]
        return self._by_root[op]
