"""TensorRT's ONNX parser, as its open source has it (github.com/onnx/onnx-tensorrt). Nothing here was run.

The family is described once, from the branches 6.0-full-dims, 7.0, 8.2-GA and 8.6-GA. A target is the operators
that all its releases have, and the limits that hold in any of them. A few limits are those of the layers that the
parser adds, from NvInfer.h of the same releases (github.com/NVIDIA/TensorRT).
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from rewriter import Evidence, Target
from rewriter.authoring import Release, limits_from, limits_in

from . import arithmetic, layout, sequences, tensors, versions, windows
from .calling import calling_advice
from .operators import operators_in
from .versions import STATED_OPSETS

RELEASES = list(STATED_OPSETS)
_SUBJECTS = ("tensors", "arithmetic", "layout", "windows", "sequences")
_TABLES = [Path(__file__).with_name("limits") / f"{subject}.toml" for subject in _SUBJECTS]
# The versions come last: a limit that names what is misread says more than one that only finds a form too new.
LIMITS = (
    *limits_in(vars(tensors)),
    *(limit for path in _TABLES for limit in limits_from(path)),
    *(limit for module in (arithmetic, layout, windows, sequences, versions) for limit in limits_in(vars(module))),
)
_PREFERRED_OPSETS = {10: (10,), 11: (11,), 13: (13, 11, 14), 17: (17, 13, 11)}  # 8.2 reads the Reshape of 14.


def _target(name: str, product: str, releases: Sequence[Release], evidence: Evidence, basis: str) -> Target:
    oldest, opset = releases[0], STATED_OPSETS[releases[0]]
    limits = [limit for limit in LIMITS if any(map(limit.holds_in, releases))]
    return Target(
        name=name,
        description=f"{product}, opset {opset}",
        evidence=evidence,
        operators=frozenset.intersection(*map(operators_in, releases)),
        limits=tuple(replace(x, evidence=evidence) if evidence is Evidence.INFERRED else x for x in limits),
        # No `max_opset`: the parser does not enforce the one that it states, so `versions` judges node by node.
        preferred_opsets=_PREFERRED_OPSETS[opset],
        ignores_overrides=True,
        caveat=f"{name} was not run: it rests on {basis}, and the engine builder may still refuse a model that fits.",
        advice=partial(calling_advice, oldest),
    )


TARGETS = (
    _target(
        "driveworks-3.5",
        "DriveWorks 3.5 (TensorRT 6.3.1)",
        [(6, 0), (7, 0)],
        Evidence.INFERRED,
        "what the parsers of TensorRT 6.0 and 7.0 both accept and one YOLOv3 that is reported to have built",
    ),
    *(
        _target(f"tensorrt-{name}", f"TensorRT {name}", [release], Evidence.DOCUMENTED, basis)
        for name, release, basis in [
            ("7", (7, 0), "the source of TensorRT 7.0's ONNX parser"),
            ("8.2", (8, 2), "the source of TensorRT 8.2's ONNX parser"),
            ("8.6", (8, 6), "the source of TensorRT 8.6's ONNX parser"),
        ]
    ),
)
