"""The `rewriter` command, its settings and the pre-commit hooks."""

from .commands import main, run

__all__ = ["main", "run"]
