"""Limits on convolution and pooling."""

from __future__ import annotations

from collections.abc import Sequence

import onnx

from rewriter import Effect, Node, Value, limit
from rewriter.authoring import Dataflow, Dim, has_oversized_window, padding, spans

from .operators import operators_in

_POOLS = "AveragePool MaxPool"


@limit(Effect.WRONG, f"Conv ConvTranspose {_POOLS} GlobalAveragePool GlobalMaxPool", until="4.10")
def spatial_rank(node: Node) -> bool:
    """Windows have two axes, or three in Conv and in pools that are not global. Other ranks make it misread a shape."""
    return node.inputs[0].rank not in ((4, 5) if node.op in ("Conv", "AveragePool", "MaxPool") else (4,))


@limit(Effect.REFUSED, f"Conv ConvTranspose {_POOLS} GlobalAveragePool GlobalMaxPool", since="4.14", until="4.14")
def window_rank(node: Node) -> bool:
    """Windows have two axes, or three in Conv and in pools that are not global, or one in a Conv with stated pads."""
    is_line = node.op == "Conv" and node.inputs[0].rank == 3 and node["auto_pad"] == "NOTSET" and node["group"] == 1
    return bool(spatial_rank.is_exceeded(node)) and not is_line


@limit(Effect.WRONG, f"Conv ConvTranspose {_POOLS}", since="4.14", until="4.14")
def one_sided_padding(node: Node) -> bool:
    """Both ends of an axis are padded alike, except by a MaxPool of an image or a Conv of one that has no groups."""
    before, after = padding(node) if node["auto_pad"] == "NOTSET" else ((), ())
    return before != after and not (node.inputs[0].rank == 4 and (node.op == "MaxPool" or _is_dense(node)))


def _is_dense(node: Node) -> bool:
    return node.op == "Conv" and node["group"] == 1 and min(node["kernel_shape"]) > 1


@limit(Effect.WRONG, f"Conv ConvTranspose {_POOLS}", since="5")
def automatic_padding_in_5(node: Node) -> bool:
    """A ConvTranspose has to state its pads, and so does a window that is dilated or whose pads may be negative."""
    if node["auto_pad"] == "NOTSET" and not node["output_shape"]:
        return False
    has_gaps = any(stride > size + 1 for stride, size in zip(node["strides"], node["kernel_shape"], strict=True))
    return node.op == "ConvTranspose" or set(node["dilations"] or [1]) != {1} or has_gaps


@limit(Effect.WRONG, f"Conv ConvTranspose {_POOLS}", until="4.14")
def automatic_padding(node: Node) -> bool:
    """SAME_LOWER is read as SAME_UPPER, which itself overlooks dilation and works only in Conv and MaxPool."""
    if node["auto_pad"] == "NOTSET":
        return bool(node["output_shape"])
    if node.op not in ("Conv", "MaxPool") or set(node["dilations"]) != {1}:
        return True
    return any(before > after for before, after in zip(*padding(node), strict=True))


@limit(Effect.WRONG, "Conv MaxPool", since="4.1.1", until="4.14")
def automatic_padding_with_gaps(node: Node) -> bool:
    """SAME pads nothing along an axis whose stride is longer than the kernel."""
    if node["auto_pad"] == "NOTSET":
        return False
    axes = zip(node["strides"], node["kernel_shape"], padding(node)[0], strict=True)
    return any(stride > size and before for stride, size, before in axes)


def _is_from_pytorch(model: onnx.ModelProto) -> bool:
    return model.producer_name == "pytorch"


@limit(Effect.WRONG, "AveragePool", when=_is_from_pytorch)
def padding_counted(node: Node) -> bool:
    """In a model from PyTorch, the padding always counts towards the average."""
    return not node["count_include_pad"] and (any(node["pads"]) or "SAME" in node["auto_pad"])


@limit(Effect.WRONG, "AveragePool", when=lambda model: not _is_from_pytorch(model), until="4.14")
def padding_not_counted(node: Node) -> bool:
    """Except in a model from PyTorch, the padding never counts towards the average."""
    return bool(node["count_include_pad"]) and any(node["pads"])


def has_depthwise_kernel(node: Node) -> bool:
    """Whether the Conv may get the code that OpenCV keeps for depthwise 3x3 ones."""
    x = node.inputs[0]
    return x.rank == 4 and node["group"] == x.shape[1] == node.output.shape[1] and max(node["kernel_shape"]) == 3


def _is_padded_depthwise(node: Node) -> bool:
    return has_depthwise_kernel(node) and any(padding(node)[0])


@limit(Effect.WRONG, "Conv", since="4.5", until="4.6")
def flat_depthwise(node: Node) -> bool:
    """A padded depthwise 3x3 Conv reads past an image that is lower than its kernel."""
    if not _is_padded_depthwise(node):
        return False
    height = node.inputs[0].shape[2]
    return isinstance(height, Dim) or height < spans(node)[0]


@limit(Effect.WRONG, "Conv", since="4.5", until="4.6")
def dilated_depthwise(node: Node) -> bool:
    """A depthwise 3x3 Conv that is dilated along its rows goes wrong if they are padded by 1."""
    return has_depthwise_kernel(node) and node["dilations"][1] > 1 and padding(node)[0][1] == 1


@limit(Effect.WRONG, "Conv", since="4.7", until="4.7")
def short_strided_depthwise(node: Node) -> bool:
    """With stride 2, a depthwise 3x3 Conv writes four results at a time, even past the end of a shorter row."""
    if not has_depthwise_kernel(node) or (node["strides"][1], node["dilations"][1]) != (2, 1):
        return False
    width = node.inputs[0].shape[3]
    return isinstance(width, Dim) or 4 <= width < 10


@limit(Effect.WRONG, "Conv", since="4.7", until="4.14")
def narrow_depthwise(node: Node) -> bool:
    """A padded depthwise 3x3 Conv goes wrong at the edges of a small image."""
    is_roomy = all(isinstance(size, int) and size > 2 for size in node.inputs[0].shape[2:])
    return _is_padded_depthwise(node) and not (is_roomy and set(node["dilations"]) == {1} and max(node["strides"]) <= 2)


@limit(Effect.WRONG, _POOLS, since="4.5.5", until="4.14")
def window_in_the_padding(node: Node) -> bool:
    """`ceil_mode` also counts a last window that begins past the input, and is ignored beside VALID."""
    if not node["ceil_mode"]:
        return False
    if node.is_verbatim and node.source and any(attribute.s == b"VALID" for attribute in node.source.attribute):
        return True
    axes = zip(
        node.inputs[0].shape[2:],
        node.output.shape[2:],
        node["strides"],
        spans(node),
        *padding(node),
        strict=True,
    )
    return any(-((span - int(size) - a - b) // stride) + 1 != out for size, out, stride, span, a, b in axes)


@limit(Effect.REFUSED, _POOLS, since="4.5.5", until="4.14")
def window_past_the_input(node: Node) -> bool:
    """A window must not be longer than its padded input, even with `ceil_mode`."""
    return node["auto_pad"] == "NOTSET" and has_oversized_window(node)


def _follows_from_constants(value: Value, inputs: Sequence[bool]) -> bool:
    return all(inputs) if inputs else value.is_constant or value.is_absent


_is_folded = Dataflow(_follows_from_constants, operators_in((5, 1, 0)))


@limit(Effect.REFUSED, f"Conv ConvTranspose {_POOLS}", since="5")
def window_on_constants(node: Node) -> bool:
    """What follows from constants is computed at import, before it has the blocked layout that windows need."""
    return _is_folded(node.inputs[0])
