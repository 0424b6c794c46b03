"""Limits on convolution, pooling and resizing."""

from __future__ import annotations

import numpy as np

from rewriter import Effect, Evidence, Node, limit
from rewriter.authoring import is_static, padding, resize_factors

from ._reading import documented, is_computed, is_weights

_INTERPOLATED_AXES = {"linear": 3, "cubic": 2}


@documented(Effect.REFUSED, "Conv ConvTranspose", until="8.2")
def computed_weights(node: Node) -> bool:
    """A convolution's weights and bias must be constant."""
    return is_computed(*node.inputs[1:])


@documented(Effect.REFUSED, "Conv", since="7", until="7.0")
def convolved_constant(node: Node) -> bool:
    """A Conv's input cannot be a constant."""
    return is_weights(node.inputs[0])


@documented(Effect.WRONG, "ConvTranspose", until="6")
def output_padding_by_zeros(node: Node) -> bool:
    """`output_padding` appends zeros, where the bias and what the padding cut off belong."""
    return any(node["output_padding"]) and (node["B"] is not None or any(padding(node)[1]) or node.output.rank == 5)


@documented(Effect.REFUSED, "ConvTranspose", since="7", until="8.2")
def uneven_volume_deconvolution(node: Node) -> bool:
    """A ConvTranspose of volumes must be padded alike on both sides, less its `output_padding`."""
    if node.output.rank != 5:
        return False
    before, after = padding(node)
    return bool(before != np.maximum(np.subtract(after, node["output_padding"]), 0).tolist())


@documented(Effect.REFUSED, "MaxPool")
def pool_indices(node: Node) -> bool:
    """MaxPool gives no indices."""
    return len(node.outputs) > 1


@documented(Effect.REFUSED, "AveragePool", until="8.2")
def uneven_average_pool(node: Node) -> bool:
    """AveragePool's padding after an axis must equal that before it, or be one more."""
    return node["auto_pad"] == "NOTSET" and any(b - a not in (0, 1) for a, b in zip(*padding(node), strict=True))


@documented(Effect.REFUSED, "GlobalAveragePool GlobalMaxPool", until="6")
def global_pool_shape(node: Node) -> bool:
    """A global pool needs two or three spatial axes, of fixed size."""
    x = node.inputs[0]
    return x.rank not in (4, 5) or not is_static(x.shape[2:])


@documented(Effect.REFUSED, "Resize", until="8.2")
def computed_scales(node: Node) -> bool:
    """Resize's scales must be constant."""
    return node["sizes"] is None and is_computed(node["scales"])


@documented(Effect.REFUSED, "Resize", since="8")
def interpolated_axes(node: Node) -> bool:
    """A linear Resize changes only the last three axes, and a cubic one the last two."""
    if node["mode"] == "nearest" or not (node.output.is_static or (node["scales"] and node["scales"].is_constant)):
        return False
    if node["sizes"] and not node.output.is_static:
        return False
    return any(axis < node.output.rank - _INTERPOLATED_AXES[node["mode"]] for axis in resize_factors(node))


@documented(Effect.WRONG, "Resize")
def old_nearest_shrinking(node: Node) -> bool:
    """Before opset 11, a nearest Resize rounds down also where it shrinks, and ONNX Runtime rounds up."""
    return (node["mode"], node["nearest_mode"]) == ("nearest", "legacy") and any(
        scale < 1 and not (1 / scale).is_integer() for scale in node["scales"].data.tolist()
    )


@limit(Effect.UNTESTED, "Resize", evidence=Evidence.INFERRED)
def fractional_length(node: Node) -> bool:
    """Where a scale gives no whole length, the layer may sample by the ratio of the lengths instead."""
    scales = node["scales"]
    if not (scales and scales.is_constant and scales.size):
        return False
    pairs = zip(node.inputs[0].shape, scales.data, strict=True)
    return any(isinstance(size, int) and not float(size * scale).is_integer() for size, scale in pairs)
