"""Tells a broken model from a bug in rewriter, and puts the file's name before what is wrong with it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import onnx

from ..errors import BuiltinRuleError, InvalidModelError, RewriterError
from ..ir.model import Pins
from ..protos.files import ModelFile
from ..protos.scopes import DEFAULT_DOMAINS, all_nodes
from ..runtime import RuntimeRefusal
from .reference import Reference


@contextmanager
def blaming(file: ModelFile, pins: Pins) -> Iterator[None]:
    try:
        yield
    except InvalidModelError as error:
        raise InvalidModelError(f"{file.label}: {error}") from None
    except Exception as error:
        is_surprise = isinstance(error, BuiltinRuleError) or not isinstance(error, RewriterError)
        if is_surprise and (defect := _defect(file.proto, pins)):
            fault = "it does not run with the given input shapes" if pins.shapes else "it is not valid ONNX"
            raise InvalidModelError(f"{file.label}: {fault}: {defect}") from error
        raise


def _defect(proto: onnx.ModelProto, pins: Pins) -> str:
    """Inference passes some operands that contradict each other, and the engine trusts it. A run does not."""
    try:
        Reference(proto, pins)
    except RuntimeRefusal as refusal:
        has_own_operators = any(node.domain not in DEFAULT_DOMAINS for node in all_nodes(proto))
        return "" if has_own_operators and "not a registered" in str(refusal) else str(refusal)
    except RewriterError as error:
        return str(error) if isinstance(error, InvalidModelError) else ""
    return ""
