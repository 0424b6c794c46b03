"""MemryX's MX3, as its compiler `mx_nc` sees a model. Its table of operators is not known, and it was not run."""

from pathlib import Path

from rewriter import Evidence, Target
from rewriter.authoring import limits_from

TARGETS = (
    Target(
        name="memryx-mx3",
        description="MemryX MX3, through mx_nc",
        evidence=Evidence.REPORTED,
        limits=limits_from(Path(__file__).with_name("limits.toml")),
        known_operators=frozenset("Conv Relu Reshape Sigmoid Tanh Transpose".split()),
        prefers_old_ir=True,
        caveat="mx_nc was not run: memryx-mx3 rests on one user's log and on parts of the vendor's manual. "
        "That a MatMul of rank 3 compiles is not confirmed, and the chip quantizes weights, so compare outputs on it.",
    ),
)
