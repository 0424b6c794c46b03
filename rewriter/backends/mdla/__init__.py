"""MediaTek's MDLA, as its compiler `ncc-tflite` sees a model. Its tables are known in part, and it was not run.

The compiler reads TFLite, so each limit is asked of what a node becomes there: MatMul is BATCH_MATMUL, Gemm is
FULLY_CONNECTED, and an image may be turned to NHWC or kept as it is.
"""

from __future__ import annotations

from pathlib import Path

from rewriter import Evidence, Precision, Target
from rewriter.authoring import Release, limits_from, limits_in, spell_release

from . import arithmetic, layout, tensors, windows

LIMITS = (
    *limits_in(vars(tensors)),
    *limits_from(Path(__file__).with_name("limits.toml")),
    *(limit for module in (layout, arithmetic, windows) for limit in limits_in(vars(module))),
)
_IN_THE_TABLES: dict[Release, str] = {
    (2, 0): "Abs AveragePool Concat Conv GlobalAveragePool",
    (3, 0): """Abs Add AveragePool Concat Conv DepthToSpace DequantizeLinear Div Elu Gemm GlobalAveragePool HardSwish
        Max MaxPool Min Mul Neg Pad Pow ReduceMean Slice Sub""",
}
_CAVEAT = (
    "ncc-tflite was not run: {} rests on the first rows of the vendor's tables and on users' reports. "
    "Its limits bind the converted TFLite graph, its buffers may refuse more, and it computes in float16. "
    "Models have compiled and given wrong numbers, so compare outputs on your board."
)

TARGETS = tuple(
    Target(
        name=(name := f"mdla-{spell_release(release)}"),
        description=f"MediaTek MDLA {spell_release(release)}, through TFLite and ncc-tflite",
        evidence=Evidence.DOCUMENTED,
        limits=tuple(limit for limit in LIMITS if limit.holds_in(release)),
        known_operators=frozenset(operators.split()),
        caveat=_CAVEAT.format(name),
        precision=Precision.FLOAT16,
        prefers_old_ir=True,
    )
    for release, operators in _IN_THE_TABLES.items()
)
