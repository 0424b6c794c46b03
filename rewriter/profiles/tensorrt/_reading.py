"""What the limits of this family share."""

from __future__ import annotations

from functools import partial

from ...ir.graph import Value
from ...target import Evidence, limit

documented = partial(limit, evidence=Evidence.DOCUMENTED)


def is_computed(*values: Value | None) -> bool:
    """Whether any is given, but neither an initializer nor the output of a Constant."""
    return any(value and not value.is_absent and not value.is_constant for value in values)
