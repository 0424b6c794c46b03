"""Rewrites ONNX graphs so that models fit restricted backends."""

from .analysis.precision import Precision

# `targets` is also a subpackage. It is imported first, so the function keeps the name.
from .api import check, inspect, probe, rewrite, rules, run, split, targets, verify, why
from .engine.editing import GraphEditor, graph_pass
from .ir.graph import Array, Node, Value
from .language.builder import op, rebuild
from .language.rewriting import rule
from .support.errors import (
    InvalidModelError,
    RewriterError,
    RuleError,
    UnsupportedModelError,
    UsageError,
    VerificationError,
    require,
)
from .targets.registry import find_target
from .targets.target import Effect, Evidence, Scope, Target, limit

__all__ = [
    "Array",
    "Effect",
    "Evidence",
    "GraphEditor",
    "InvalidModelError",
    "Node",
    "Precision",
    "RewriterError",
    "RuleError",
    "Scope",
    "Target",
    "UnsupportedModelError",
    "UsageError",
    "Value",
    "VerificationError",
    "check",
    "find_target",
    "graph_pass",
    "inspect",
    "limit",
    "op",
    "probe",
    "rebuild",
    "require",
    "rewrite",
    "rule",
    "rules",
    "run",
    "split",
    "targets",
    "verify",
    "why",
]
