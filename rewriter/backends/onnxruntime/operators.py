"""Limits on single nodes."""

from __future__ import annotations

import numpy as np

from rewriter import Effect, Evidence, Node, Scope, limit
from rewriter.authoring import (
    Limit,
    ModelFile,
    fed_inputs,
    has_oversized_window,
    overhang,
    padding,
    product,
    resize_factors,
    same_padding,
    spans,
    written_inputs,
)

from .kernels import NEWEST_ML_OPSET, has_kernel

_WEIGHTS = {"ConvInteger": 1, "MatMulInteger": 1, "QLinearConv": 3, "QLinearMatMul": 3}  # Which input they are.
EXPANDED = "CastLike Gelu HardSwish Mish"  # These have no kernel, and it replaces them by their definitions.


def by_table(release: str) -> tuple[Limit, ...]:
    """Those that go by the release's kernels."""

    @limit(Effect.REFUSED, scope=Scope.MODEL)
    def newer_domain(file: ModelFile) -> bool:
        """A newer version of ai.onnx.ml than it knows is refused, even where no node uses it."""
        newest = NEWEST_ML_OPSET[release]
        return any(entry.domain == "ai.onnx.ml" and entry.version > newest for entry in file.proto.opset_import)

    @limit(Effect.REFUSED)
    def missing_kernel(node: Node) -> bool:
        """It has no kernel for these types at this opset."""
        if node.op in EXPANDED.split():
            return node.op != "CastLike" and node.output.dtype != np.float32
        return node.op != "Constant" and not has_kernel(node, release)

    return newer_domain, missing_kernel


@limit(Effect.REFUSED, scope=Scope.MODEL)
def zero_for_a_free_size(file: ModelFile) -> bool:
    """An input's size of 0 is taken at its word, so only an empty tensor can be fed."""
    dims = [dim for tensor in fed_inputs(file.proto).values() for dim in tensor.shape.dim]
    return any(dim.HasField("dim_value") and dim.dim_value == 0 for dim in dims)


@limit(Effect.WRONG, "ReverseSequence")
def empty_sequence(node: Node) -> bool:
    """A sequence of length 0 is left unwritten."""
    lengths = node["sequence_lens"]
    return not lengths.is_constant or bool((lengths.data == 0).any())


@limit(Effect.WRONG, "Pad")
def axis_cropped_away(node: Node) -> bool:
    """Where negative padding leaves nothing of an axis, elements are still copied."""
    if not node["pads"].is_constant or node["pads"].data.min(initial=0) >= 0:
        return False
    x, cropped = node.inputs[0], np.maximum(-node["pads"].data.reshape(2, -1), 0).sum(axis=0)
    axes = node["axes"].data if node["axes"] else range(x.rank)
    return any(
        count and isinstance(x.shape[axis], int) and count >= x.shape[axis]
        for axis, count in zip(axes, cropped, strict=True)
    )


@limit(Effect.WRONG, "AveragePool LpPool MaxPool")
def last_window(node: Node) -> bool:
    """`ceil_mode` also counts a window that begins in the padding, and an average counts what lies past that."""
    if not node["ceil_mode"] or node["auto_pad"] != "NOTSET":
        return False
    may_begin_outside = any(
        s - a < stride for s, a, stride in zip(spans(node), padding(node)[1], node["strides"], strict=True)
    )
    return may_begin_outside or bool(node["count_include_pad"] and any(overhang(node)))


@limit(Effect.WRONG, "AveragePool LpPool MaxPool")
def window_past_the_input(node: Node) -> bool:
    """Without `ceil_mode`, a window that is longer than its padded input gives an empty result."""
    if node["ceil_mode"] or node["auto_pad"] != "NOTSET" or node.output.known_shape is None:
        return False
    return 0 not in node.output.shape[2:] and has_oversized_window(node)


@limit(Effect.WRONG, "Conv ConvInteger QLinearConv")
def negative_same_padding(node: Node) -> bool:
    """Where SAME windows leave two or more elements over, it may skip more at the start than later releases do."""
    if not node["auto_pad"].startswith("SAME") or not node["strides"]:
        return False
    kernel = node.inputs[_WEIGHTS.get(node.op, 1)].sizes[2:]
    axes = zip(node.inputs[0].shape[2:], kernel, node["strides"], strict=True)
    return any(stride > span + 1 and same_padding(size, span, stride) < -1 for size, span, stride in axes)


@limit(Effect.WRONG, "Resize")
def filtered_axes(node: Node) -> bool:
    """A cubic or antialiased Resize takes only the height and width of an image."""
    is_filtered = node["mode"] == "cubic" or node["antialias"]
    return bool(is_filtered) and (node.inputs[0].rank != 4 or not set(resize_factors(node)) <= {2, 3})


@limit(Effect.REFUSED, "LayerNormalization", since="1.17")
def broadcast_scale(node: Node) -> bool:
    """The scale and the bias need the very shape that is normalized."""
    x, *parameters = (value for value in node.inputs if not value.is_absent)
    count = product(x.shape[node["axis"] :])
    return any(product(value.shape) != count for value in parameters) if isinstance(count, int) else False


@limit(Effect.WRONG, f"DequantizeLinear {' '.join(_WEIGHTS)}", evidence=Evidence.DOCUMENTED)
def saturating_products(node: Node) -> bool:
    """On x86 without VNNI, products with int8 weights are added in pairs that saturate at 16 bits."""
    weights = node.inputs[_WEIGHTS.get(node.op, 0)]
    if weights.dtype != np.int8:
        return False
    if not weights.is_constant:
        return node.op in _WEIGHTS
    return weights.rank > 1 and bool(weights.data.min() < -64 or weights.data.max() > 64)


@limit(Effect.REFUSED, "ConvInteger")
def unnamed_zero_point(node: Node) -> bool:
    """A zero point that is left out by an empty name crashes the process."""
    return any(value.is_absent for value in written_inputs(node))
