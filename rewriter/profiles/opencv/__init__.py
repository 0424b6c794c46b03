"""OpenCV's `dnn` module on the CPU, as the `opencv-python-headless` wheels have it."""

from __future__ import annotations

from functools import partial

from ...target import Evidence, Target, limits_in
from . import arithmetic, files, free_sizes, fusion, layout, tensors, windows
from .calling import calling_advice

_OPERATORS = """
    Add AveragePool BatchNormalization Cast Clip Concat Constant Conv ConvTranspose Div Dropout Elu Flatten Gemm
    GlobalAveragePool GlobalMaxPool Identity InstanceNormalization LRN LeakyRelu MatMul Max MaxPool Mul Neg PRelu
    Pad Pow ReduceMax ReduceMean ReduceSum Relu Reshape Resize Sigmoid Slice Softmax Split Squeeze Sub Sum Tanh
    Transpose Unsqueeze Upsample
"""
_MODULES = (files, tensors, arithmetic, layout, windows, free_sizes, fusion)

TARGETS = (
    Target(
        name="opencv-4.5",
        description="OpenCV 4.5.1 to 4.5.5, every one of them",
        evidence=Evidence.RAN,
        operators=frozenset(_OPERATORS.split()),
        limits=tuple(limit for module in _MODULES for limit in limits_in(vars(module))),
        # The importer reads only the old forms. Clip's last is in 10, and a linear Resize's first in 11.
        preferred_opsets=(10, 11),
        ignores_overrides=True,
        exact_integers=2**24,
        advice=partial(calling_advice, (4, 5)),
    ),
)
