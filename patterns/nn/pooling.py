"""MaxPool, AveragePool, LpPool and their global forms."""

from functools import reduce

import numpy as np

from rewriter import Array, Node, Value, op, rebuild, require, rule
from rewriter.authoring import has_oversized_window, is_static, overhang, padding, spans

from ..shared.axes import expand, pad, trim
from ..shared.lengths import at_least
from ..shared.numbers import is_finite, largest_float, require_slack

_MAX_TAPS = 64  # Along one axis. Each is a slice of its own.
_SHORT_AXIS = "a free axis may be shorter than the window"
_REDUCTIONS = {"GlobalAveragePool": "ReduceMean", "GlobalMaxPool": "ReduceMax"}


def _overhang(node: Node) -> list[int]:
    """The further padding that gives as many windows as `ceil_mode` does. With free sizes, some may go unread."""
    if not node["ceil_mode"] or is_static(node.inputs[0].shape[2:]):
        return overhang(node)
    # No window begins in the padding behind the input.
    axes = zip(node["strides"], spans(node), padding(node)[1], strict=True)
    widths = [min(stride - 1, span - 1 - after) for stride, span, after in axes]
    require(min(widths) >= 0)
    return widths


def _short_axes(node: Node) -> list[int]:
    """The free axes that may be shorter than the window. ONNX Runtime pools those too, where a Conv fails."""
    axes = enumerate(zip(node.inputs[0].shape[2:], spans(node), *padding(node), strict=True))
    return [axis for axis, (n, span, *ends) in axes if not isinstance(n, int) and at_least(n) + sum(ends) < span]


def _fully_padded(node: Node, value: float) -> Value:
    """The input with all that any window reaches beyond it."""
    before, after = padding(node)
    return pad(node.inputs[0], before, np.add(after, _overhang(node)).tolist(), value)


def _unpadded_pool(node: Node, x: Value, **changes: int) -> Value:
    return rebuild(node, x, pads=[0] * len(node["pads"]), ceil_mode=0, **changes)[0]


def _shares_counted(node: Node) -> Array:
    """For each place of an AveragePool's result, the share of its window that the average is taken over."""
    shares = np.ones(())
    for axis, (before, after) in enumerate(zip(*padding(node), strict=True)):
        starts = np.arange(int(node.output.shape[2 + axis])) * node["strides"][axis] - before
        taps = starts[:, None] + np.arange(node["kernel_shape"][axis]) * node["dilations"][axis]
        size = int(node.inputs[0].shape[2 + axis])
        low, high = (-before, size + after) if node["count_include_pad"] else (0, size)
        shares = np.multiply.outer(shares, ((low <= taps) & (taps < high)).mean(axis=1))
    return shares


def _measured_shares(node: Node) -> Value:
    """The same at run time, as the average of ones. A window that counts nothing has the least share instead of 0."""
    x, (before, after) = node.inputs[0], padding(node)
    ones = pad(
        expand(Value.of(np.ones((), x.dtype)), [1, 1, *x.shape[2:]], x), before, after, node["count_include_pad"]
    )
    shares = _unpadded_pool(node, pad(ones, [0] * len(before), _overhang(node), 0), count_include_pad=0)
    return shares if set(node["dilations"]) == {1} else op.Max(shares, 1 / np.prod(node["kernel_shape"]))


@rule("MaxPool(x, auto_pad='NOTSET', **_)")
def pad_before_max_pool(node: Node, x: Value) -> Value | None:
    """MaxPool's padding and `ceil_mode` are a Pad by the lowest number, which behind a mask is -inf."""
    require(not node.needs(1), "its indices are read")
    require(x.dtype.kind == "f")
    if not (any(node["pads"] + _overhang(node)) or node["ceil_mode"] or len(node.outputs) > 1):
        return None
    lowest = -largest_float(x) if is_finite(x) else -np.inf
    return _unpadded_pool(node, _fully_padded(node, lowest), storage_order=0)


@rule("MaxPool(x, auto_pad='NOTSET', dilations=dilations, **_)", exactness="exact", stage="fallback")
def pad_max_pool_by_its_edge(node: Node, x: Value, dilations: list[int]) -> Value:
    """A window that reaches past the edge holds the edge too, so repeating that changes no maximum."""
    before, after = padding(node)
    after = np.add(after, _overhang(node)).tolist()
    require(set(dilations) == {1} and not node.needs(1) and any(before + after))
    require((np.maximum(before, after) < spans(node)).all())
    return _unpadded_pool(node, op.Pad(x, [0, 0, *before, 0, 0, *after], mode="edge"), storage_order=0)


@rule("AveragePool(x, auto_pad='NOTSET', count_include_pad=counts_padding, **_)", stage="fallback")
def average_by_convolution(node: Node, x: Value, counts_padding: int) -> Value | None:
    """An average over whole windows is a depthwise Conv with equal weights."""
    require(x.dtype == np.float32 and not any(_overhang(node)) and (counts_padding or not any(node["pads"])))
    kernel = node["kernel_shape"]
    require(not _short_axes(node), _SHORT_AXIS)
    require(is_finite(x) and max(kernel) <= _MAX_TAPS)
    require_slack(node)
    channels, window = int(x.shape[1]), {name: node[name] for name in ("strides", "dilations", "pads")}
    result = op.Conv(x, np.full((channels, 1, *kernel), 1 / np.prod(kernel)), group=channels, **window)
    return result if result.shape == node.output.shape else None


@rule("AveragePool(_, auto_pad='NOTSET', count_include_pad=counts_padding, **_)")
def pad_before_average_pool(node: Node, counts_padding: int) -> Value | None:
    """AveragePool's padding and `ceil_mode` are a Pad by zeros, and a factor where not all of a window counts."""
    if not (any(node["pads"] + _overhang(node)) or node["ceil_mode"] or counts_padding):
        return None
    require(node["ceil_mode"] or not any(_overhang(node)), "its window is longer than its padded input")
    result = _unpadded_pool(node, _fully_padded(node, 0), count_include_pad=0)
    if not any(_overhang(node)) and (counts_padding or not any(node["pads"])):
        return result
    if not is_static(node.inputs[0].shape[2:]):
        return result * op.Reciprocal(_measured_shares(node))
    shares = _shares_counted(node)
    return result * np.divide(1, shares, out=np.zeros_like(shares), where=shares > 0)


@rule("(MaxPool | AveragePool)(x, auto_pad='NOTSET', ceil_mode=0, dilations=dilations, **_)")
def pool_by_slices(node: Node, x: Value, dilations: list[int]) -> Value | None:
    """With no padding, a pool combines shifted slices, one axis after another. Up to 64 taps an axis."""
    return None if set(dilations) == {1} and x.rank <= 5 else _by_slices(node, x, dilations)


@rule("(MaxPool | AveragePool)(x, auto_pad='NOTSET', ceil_mode=0, dilations=dilations, **_)", stage="fallback")
def dense_pool_by_slices(node: Node, x: Value, dilations: list[int]) -> Value | None:
    """So does a pool with no dilation, for which there is mostly a cheaper way."""
    return _by_slices(node, x, dilations) if set(dilations) == {1} and x.rank <= 5 else None


def _by_slices(node: Node, x: Value, dilations: list[int]) -> Value | None:
    if any(node["pads"] + _overhang(node)) or node.needs(1):
        return None
    require(max(node["kernel_shape"]) <= _MAX_TAPS, f"its window is longer than the limit of {_MAX_TAPS}")
    require(all(node["strides"][axis] == 1 for axis in _short_axes(node)), _SHORT_AXIS)  # Both are then empty.
    require(not has_oversized_window(node), "its window is longer than its input")
    for axis, (span, dilation, stride) in enumerate(zip(spans(node), dilations, node["strides"], strict=True), 2):
        taps = [trim(x, axis, start, span - 1 - start) for start in range(0, span, dilation)]
        x = trim(reduce(op.Max if node.op == "MaxPool" else op.Add, taps), axis, 0, 0, stride)
    return x if node.op == "MaxPool" else x * (1 / np.prod(node["kernel_shape"]))


@rule("LpPool(x, p=p, auto_pad='NOTSET', **_)")
def lp_pool_by_average(node: Node, x: Value, p: int) -> Value:
    """LpPool is the pth root of a window's size times its average of |x| ** p."""
    window = {name: node[name] for name in ("kernel_shape", "strides", "dilations")}
    average = op.AveragePool(op.Abs(_fully_padded(node, 0)) ** float(p), **window)
    return (average * float(np.prod(node["kernel_shape"]))) ** (1 / p)


@rule("(GlobalAveragePool | GlobalMaxPool)(x)")
def global_pool_to_reduction(node: Node, x: Value) -> Value:
    """A global pool reduces every axis after the channels."""
    return op[_REDUCTIONS[node.op]](x, list(range(2, x.rank))) if x.rank > 2 else x


@rule("GlobalLpPool(x, p=p)")
def global_lp_pool_by_sum(x: Value, p: int) -> Value:
    """GlobalLpPool is the pth root of the sum of |x| ** p over every axis after the channels."""
    return op.ReduceSum(op.Abs(x) ** float(p), list(range(2, x.rank))) ** (1 / p)
