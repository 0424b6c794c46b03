"""Limits on convolution and pooling. Those of 3.0 are not known."""

from __future__ import annotations

import math
from collections.abc import Iterator

from rewriter import Node, Value
from rewriter.authoring import padding

from ._shared import CONVOLUTIONS, documented, is_stored

_CONV = " ".join(CONVOLUTIONS)


def _filter(node: Node) -> Value:
    return node.inputs[3 if node.op == "QLinearConv" else 1]


def _window(node: Node) -> Iterator[tuple[int, int, int]]:
    """The kernel, stride and dilation along each axis."""
    kernel = _filter(node).sizes[2:]
    return zip(kernel, *(node[name] or [1] * len(kernel) for name in ("strides", "dilations")), strict=True)


def _is_depthwise(node: Node) -> bool:
    return bool(node["group"] > 1 and _filter(node).shape[1] == 1)


def _is_global(node: Node) -> bool:
    return node.op == "GlobalAveragePool" or (
        tuple(node["kernel_shape"]) == node.inputs[0].shape[2:] and not any(map(any, padding(node)))
    )


@documented(_CONV, until="2.0")
def conv_window(node: Node) -> bool:
    """A Conv's kernel is at most 16, and its stride is 1, 2, 3, 4 or 8."""
    return not _is_depthwise(node) and any(
        kernel > 16 or stride not in (1, 2, 3, 4, 8) for kernel, stride, _ in _window(node)
    )


@documented(_CONV, until="2.0")
def conv_dilation(node: Node) -> bool:
    """A Conv's dilation is 1, 2, 4 or 8, and a dilated one has stride 1."""
    _, strides, dilations = zip(*_window(node), strict=True)
    return not _is_depthwise(node) and (not {*dilations} <= {1, 2, 4, 8} or min(max(dilations), max(strides)) > 1)


@documented(_CONV, until="2.0")
def depthwise_window(node: Node) -> bool:
    """A depthwise Conv's kernel is at most 8, and its stride is at most 4 and at most the kernel."""
    return _is_depthwise(node) and any(kernel > 8 or stride > min(kernel, 4) for kernel, stride, _ in _window(node))


@documented(f"{_CONV} AveragePool", until="2.0")
def window_padding(node: Node) -> bool:
    """A window's padding is at most 15, and a window of 1 by 1 has none."""
    widest = max(map(max, padding(node)))
    return widest > (15 if max(node["kernel_shape"]) > 1 else 0)


@documented(_CONV, until="2.0")
def run_time_filter(node: Node) -> bool:
    """A filter that is computed needs a multiple of 16 output channels, and of 32 bytes of input channels."""
    weights = _filter(node)
    filters, channels, *_ = weights.sizes
    return not is_stored(weights) and bool(filters % 16 or channels * min(weights.dtype.itemsize, 2) % 32)


@documented("AveragePool", until="2.0")
def pool_window(node: Node) -> bool:
    """An AveragePool's kernel is at most 8, unless it is global, and its stride is at most the kernel."""
    window = zip(node["kernel_shape"], node["strides"], strict=True)
    return not _is_global(node) and any(kernel > 8 or stride > kernel for kernel, stride in window)


@documented("AveragePool GlobalAveragePool", until="2.0")
def global_pool_area(node: Node) -> bool:
    """A global average is taken over at most 2^18 pixels."""
    return _is_global(node) and math.prod(node.inputs[0].sizes[2:]) > 2**18
