"""A target that a user describes: an opset and a list of operators."""

from __future__ import annotations

import tomllib
from pathlib import Path

from ..errors import UsageError, suggest
from ..schemas import operator_names
from ..target import Evidence, Target

_KEYS = ("opset", "operators")


def read_profile(path: Path) -> Target:
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    except ValueError as error:
        raise UsageError(f"{path} is not TOML in UTF-8: {error}") from None
    for key in table:
        if key not in _KEYS:
            raise UsageError(f"{path}: there is no key {key!r}{suggest(key, _KEYS)}")
    opset, operators = table.get("opset"), table.get("operators")
    if opset is None and operators is None:
        raise UsageError(f"{path} sets neither 'opset' nor 'operators'")
    if opset is not None and (type(opset) is not int or opset < 7):
        raise UsageError(f"{path}: 'opset' is a whole number from 7 on, not {opset!r}")
    if operators is not None:
        if not isinstance(operators, list) or not all(isinstance(name, str) for name in operators):
            raise UsageError(f"{path}: 'operators' is a list of names")
        for name in operators:
            if "." not in name and name not in operator_names():
                raise UsageError(f"{path}: ONNX has no operator {name!r}{suggest(name, operator_names())}")
        operators = frozenset(operators)
    return Target(path.stem, f"The profile {path}", Evidence.DOCUMENTED, operators, max_opset=opset)
