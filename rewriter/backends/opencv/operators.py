"""The operators that have been shown to work, within the limits beside this file."""

from __future__ import annotations

from rewriter.authoring import Release, parse_release

FUNCTIONS = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Celu Cos Cosh Erf Exp Floor HardSigmoid HardSwish Log Round
    Selu Sin Sinh Softsign Sqrt Tan ThresholdedRelu"""
COMPARISONS = "Equal Greater GreaterOrEqual Less LessOrEqual"
REDUCTIONS = "ReduceL1 ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare"
_SINCE = {
    "4.1.0": """Add AveragePool BatchNormalization Concat Constant Conv ConvTranspose Div Dropout Elu Flatten Gemm
        GlobalAveragePool GlobalMaxPool Identity LRN LeakyRelu MatMul MaxPool Mul Neg PRelu Pad Relu Reshape Sigmoid
        Softmax Sub Sum Tanh Transpose Upsample""",
    "4.1.1": "Clip InstanceNormalization Slice",
    "4.2.0": "Max Unsqueeze",
    "4.5.1": "Cast Pow ReduceMax ReduceMean ReduceSum Resize Split Squeeze",
    "4.5.5": FUNCTIONS,
    "4.6.0": "DepthToSpace Min Reciprocal SpaceToDepth",
    "4.7.0": f"{COMPARISONS} Gather Mish Shrink Sign",
    "4.8.1": "Gelu LayerNormalization Where",
    "4.10.0": f"{REDUCTIONS} Expand LSTM",
    "4.14.0": "ArgMax ArgMin CumSum Einsum GRU GatherElements GroupNormalization ScatterND Softplus Tile TopK",
    "5.1.0": """And ConstantOfShape Det GatherND GridSample If IsInf IsNaN Mod Not Or RMSNormalization Range RoiAlign
        Shape Unique Xor""",
}


def operators_in(release: Release) -> frozenset[str]:
    return frozenset(op for since, names in _SINCE.items() if parse_release(since) <= release for op in names.split())
