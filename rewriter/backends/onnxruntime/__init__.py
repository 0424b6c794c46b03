"""ONNX Runtime on the CPU with its default optimisations: 1.10 as on a Jetson Nano, and 1.17.1 as in Unreal 5.5."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import onnx

from rewriter import Evidence, Target
from rewriter.authoring import is_quantized, limits_from, limits_in, parse_release

from . import operators, optimizer
from .kernels import kernels


def _advice(model: onnx.ModelProto) -> Iterator[str]:
    if is_quantized(model):
        yield "Its optimiser computes quantized layers in integers, so a value may land on the next step."


LIMITS = (
    *limits_in(vars(operators)),
    *limits_from(Path(__file__).with_name("limits.toml")),
    *limits_in(vars(optimizer)),
)


def _target(release: str, patch: int, opset: int, ir: int) -> Target:
    return Target(
        name=f"onnxruntime-{release}",
        description=f"ONNX Runtime {release}.{patch} on the CPU, with its default optimisations",
        evidence=Evidence.RAN,
        operators=frozenset({*kernels(release), *operators.EXPANDED.split(), "Constant"}),
        limits=(*operators.by_table(release), *(each for each in LIMITS if each.holds_in(parse_release(release)))),
        max_opset=opset,
        max_ir=ir,
        advice=_advice,
    )


_RUNTIME = _target("1.17", 1, opset=20, ir=9)
_UNREAL = replace(
    _RUNTIME,
    name="unreal-5.5",
    description="Unreal Engine 5.5's NNERuntimeORTCpu, which is reported to be ONNX Runtime 1.17.1",
    caveat="Unreal itself was not run. This holds for ONNX Runtime 1.17.1 on the CPU, which it is reported to bundle.",
)
TARGETS = (_target("1.10", 0, opset=15, ir=8), _RUNTIME, replace(_RUNTIME, name="onnxruntime-1.17.1"), _UNREAL)
HAS_EXACT_SHAPES = True
