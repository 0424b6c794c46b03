"""Rewrites ONNX graphs so that models fit restricted backends."""

from .api import check, inspect, rewrite, rules, targets, verify
from .builder import op, rebuild
from .errors import (
    InvalidModelError,
    RewriterError,
    RuleError,
    UnsupportedModelError,
    UsageError,
    VerificationError,
    require,
)
from .graph import Array, Node, Value
from .rewriting import rule

__all__ = [
    "Array",
    "InvalidModelError",
    "Node",
    "RewriterError",
    "RuleError",
    "UnsupportedModelError",
    "UsageError",
    "Value",
    "VerificationError",
    "check",
    "inspect",
    "op",
    "rebuild",
    "require",
    "rewrite",
    "rule",
    "rules",
    "targets",
    "verify",
]
