"""Puts the page together."""

from __future__ import annotations

import base64
import hashlib
import json
from collections.abc import Sequence
from importlib.resources import files
from string import Template

import onnx

from .content import content
from .findings import Report

_SCRIPTS = ("model.js", "geometry.js", "drawing.js", "panels.js", "page.js")


def page(name: str, source: onnx.ModelProto, report: Report, results: Sequence[onnx.ModelProto] = ()) -> bytes:
    """`results` is the rewritten model, or a split's parts in order. No weight is read."""
    style, script = _read("page.css"), "\n".join(map(_read, _SCRIPTS))
    # The model's text is only in this JSON, where without "<" it cannot end the element that holds it.
    data = json.dumps(content(name, source, report, results), separators=(",", ":")).replace("<", "\\u003c")
    allowed = f"style-src {_digest(style)}; script-src {_digest(script)}; img-src data:"
    policy = f"default-src 'none'; base-uri 'none'; form-action 'none'; {allowed}"
    return Template(_read("page.html")).substitute(policy=policy, style=style, script=script, data=data).encode()


def _read(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
