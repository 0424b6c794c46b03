"""A convolution or pool whose window, groups or channels are too much for a backend, as several smaller ones."""

from collections.abc import Collection, Mapping, Sequence
from functools import reduce
from itertools import product, starmap

import numpy as np

from rewriter import Array, Node, Value, op, rebuild, require, rule
from rewriter.authoring import LONGEST_SAFE_SUM, must_be_exact, overhang, padding, spans, with_shape

from ..shared.axes import TO_THE_END, concat, narrow, pad, pad_axis, reshape, transpose, trim, with_length
from ..shared.capacity import largest_block, pieces, stand_in

_CONV = "Conv(x, weights, bias, auto_pad='NOTSET', **_)"
_MAX_PARTS = 64  # Convs that one rule makes of one, along one axis.


def _require_few(parts: int) -> None:
    require(parts <= _MAX_PARTS, f"it would take more than the limit of {_MAX_PARTS} convolutions")


def _changed(values: Sequence[int], axis: int, value: int) -> list[int]:
    """Of a list with one entry for each spatial axis."""
    return [value if index == axis else old for index, old in enumerate(values, 2)]


def _padded_along(node: Node, axes: Collection[int]) -> tuple[Value, list[int]]:
    """The input with its padding along some axes, and the `pads` that are left."""
    pads = np.array(padding(node))
    moved = pads * [axis in axes for axis in range(2, node.output.rank)]
    return pad(node.inputs[0], *moved.tolist()), (pads - moved).ravel().tolist()


def _window(node: Node, kernel: Sequence[int]) -> dict[str, Sequence[int]]:
    """For a part of the kernel. A single tap needs no dilation."""
    dilations = [step if size > 1 else 1 for size, step in zip(kernel, node["dilations"], strict=True)]
    return {"kernel_shape": kernel, "dilations": dilations}


def _sum_over_taps(node: Node, weights: Array, bias: Value | None, cuts: Mapping[int, Sequence[range]]) -> Value:
    """One Conv for each part of a kernel that is cut along some axes. It reads x in the steps of its taps."""
    _require_few(max(map(len, cuts.values())))
    x, pads = _padded_along(node, cuts)
    terms: list[Value] = []
    for part in product(*cuts.values()):
        own, strides, bounds, free = weights, list(node["strides"]), [], {}
        for axis, taps in zip(cuts, part, strict=True):
            dilation, last = node["dilations"][axis - 2], (node.output.shape[axis] - 1) * strides[axis - 2]
            start, spare = taps[0] * dilation, (weights.shape[axis] - 1 - taps[-1]) * dilation
            end = taps[-1] * dilation + last + 1 if isinstance(last, int) else -spare or TO_THE_END
            bounds.append((start, end, axis, taps.step))
            if not isinstance(last, int):
                free[axis] = (x.shape[axis] - start - spare - 1) // taps.step + 1
            own = own.take(taps, axis)
            strides[axis - 2] //= taps.step
        starts, ends, axes, steps = zip(*bounds, strict=True)
        read = op.Slice(x, starts, ends, axes, steps if max(steps) > 1 else None)
        read = with_shape(read, tuple(free.get(axis, size) for axis, size in enumerate(read.shape)))
        terms += rebuild(
            node, read, own, None if terms else bias, pads=pads, strides=strides, **_window(node, own.shape[2:])
        )
    return reduce(Value.__add__, terms)


@rule(_CONV)
def conv_by_kernel_parts(node: Node, x: Value, weights: Array, bias: Value | None) -> Value:
    """A Conv is the sum of Convs of shifted slices, by parts of its kernel that are as large as the target takes."""

    def trial(*kernel: int) -> object:
        image = stand_in(x, [*x.shape[:2], *(size + span for size, span in zip(x.shape[2:], spans(node), strict=True))])
        return rebuild(
            node, image, weights[tuple(map(slice, (None, None, *kernel)))], pads=None, **_window(node, kernel)
        )

    block, cuts = largest_block(node, trial, *weights.shape[2:]), {}
    for axis, (size, width, dilation) in enumerate(zip(weights.shape[2:], block, node["dilations"], strict=True), 2):
        if width < size or width == 1 < dilation:
            cuts[axis] = [range(size)[start : start + width] for start in range(0, size, width)]
    require(cuts)
    return _sum_over_taps(node, weights, bias, cuts)


def _strided_axis(node: Node) -> tuple[int, int]:
    """The axis with the largest stride, and that stride."""
    stride = max(node["strides"])
    require(stride > 1 and set(node["dilations"]) == {1})
    return 2 + node["strides"].index(stride), stride


@rule(_CONV)
def conv_by_phases(node: Node, x: Value, weights: Array, bias: Value | None) -> Value:
    """A Conv with stride s is the sum of s Convs with stride 1, each of every sth element and by every sth tap."""
    axis, stride = _strided_axis(node)
    size = weights.shape[axis]
    require(node["group"] > 1 or size < stride)  # Otherwise one Conv does, with the phases as channels.
    return _sum_over_taps(node, weights, bias, {axis: [range(tap, size, stride) for tap in range(min(stride, size))]})


def _phases_as_channels(x: Value, axis: int, stride: int, count: int) -> Value:
    """Cut or padded to so many strides along the axis, each of whose places then has channels of its own."""
    length = int(x.shape[axis])
    x = pad_axis(narrow(x, axis, 0, min(length, count * stride)), axis, 0, max(count * stride - length, 0))
    blocks = reshape(x, [*x.shape[:axis], count, stride, *x.shape[axis + 1 :]])
    phases = transpose(blocks, [0, 1, axis + 1, *range(2, axis + 1), *range(axis + 2, blocks.rank)])
    return reshape(phases, with_length(with_length(x.shape, axis, count), 1, x.shape[1] * stride))


def _phases_side_by_side(x: Value, axis: int, stride: int) -> Value:
    """The same in another order of the channels, for which no length has to be known."""
    return concat([trim(x, axis, phase, stride - 1 - phase, stride) for phase in range(stride)], 1)


@rule("Conv(x, weights, bias, auto_pad='NOTSET', group=1, **_)")
def stride_into_channels(node: Node, x: Value, weights: Array) -> Sequence[Value]:
    """With the places within a stride as channels, of x and of the kernel, the stride is 1. Holds for finite x."""
    axis, stride = _strided_axis(node)
    require(weights.shape[axis] >= stride)
    (x, pads), taps = _padded_along(node, [axis]), -(-weights.shape[axis] // stride)
    kernel = Value.of(_zero_extended(weights, axis, taps * stride))
    if isinstance(places := node.output.shape[axis], int):
        x, kernel = (_phases_as_channels(v, axis, stride, taps + more) for v, more in ((x, places - 1), (kernel, 0)))
    else:
        _require_few(stride)
        x = pad_axis(x, axis, 0, taps * stride - weights.shape[axis])
        x, kernel = (_phases_side_by_side(value, axis, stride) for value in (x, kernel))
    return rebuild(
        node,
        x,
        kernel,
        pads=pads,
        kernel_shape=_changed(node["kernel_shape"], axis, taps),
        strides=_changed(node["strides"], axis, 1),
    )


def _zero_extended(weights: Array, axis: int, length: int) -> Array:
    return np.pad(weights, [(0, (index == axis) * (length - size)) for index, size in enumerate(weights.shape)])


def _some_groups(node: Node, weights: Array, bias: Array | None, start: int, end: int) -> Value:
    filters, channels = len(weights) // node["group"], weights.shape[1]
    own = slice(start * filters, end * filters)
    x = narrow(node.inputs[0], 1, start * channels, end * channels)
    return rebuild(node, x, weights[own], None if bias is None else bias[own], group=end - start)[0]


@rule("Conv(x, weights, bias, group=groups, **_)")
def conv_by_groups(node: Node, weights: Array, bias: Array | None, groups: int) -> Value:
    """Each group of a Conv is a Conv of its own channels. Up to 64 groups."""
    require(groups > 1 and weights.shape[1] > 1)
    _require_few(groups)
    return concat([_some_groups(node, weights, bias, group, group + 1) for group in range(groups)], 1)


@rule("Conv(x, weights, bias, group=groups, **_)")
def halve_conv_channels(node: Node, x: Value, weights: Array, bias: Array | None, groups: int) -> Value:
    """A Conv of too many channels joins Convs of some groups or filters each, and adds those of some inputs each."""
    filters, channels = len(weights) // groups, weights.shape[1]

    def trial(outputs: int, inputs: int, group: int = 1) -> object:
        image, own = stand_in(x, with_length(x.shape, 1, inputs * group)), slice(outputs * group)
        return rebuild(node, image, weights[own, :inputs], None if bias is None else bias[own], group=group)

    if groups > 1:  # From two, since backends treat a single group apart.
        (most,) = largest_block(node, lambda group: trial(filters, channels, group), groups, least=2)
        require(groups > most)
        return concat([_some_groups(node, weights, bias, *ends) for ends in pieces(groups, most)], 1)
    block = largest_block(node, trial, filters, channels)
    require(block != (filters, channels))
    inputs, sums = {ends: narrow(x, 1, *ends) for ends in pieces(channels, block[1])}, []
    for own in starmap(slice, pieces(filters, block[0])):
        terms = [
            rebuild(node, part, weights[own, start:end], None if start or bias is None else bias[own])[0]
            for (start, end), part in inputs.items()
        ]
        sums.append(reduce(Value.__add__, terms))
    return concat(sums, 1)


@rule("AveragePool(x, auto_pad='NOTSET', kernel_shape=kernel, strides=strides, dilations=dilations, **_)")
def average_of_averages(node: Node, x: Value, kernel: list[int], strides: list[int], dilations: list[int]) -> Value:
    """With no padding, a long window's average is that of the blocks which tile both it and its stride."""
    require(set(dilations) == {1} and not any(node["pads"] + overhang(node)))
    longest = largest_block(node, lambda *block: op.AveragePool(x, kernel_shape=block, strides=block), *kernel)
    require(list(longest) != kernel)
    blocks = [
        max(block for block in range(1, most + 1) if size % block == stride % block == 0)
        for size, stride, most in zip(kernel, strides, longest, strict=True)
    ]
    require(max(blocks) > 1 and not must_be_exact(node.output))
    averages = op.AveragePool(x, kernel_shape=blocks, strides=blocks)
    return op.AveragePool(
        averages, kernel_shape=np.floor_divide(kernel, blocks), strides=np.floor_divide(strides, blocks)
    )


@rule("AveragePool(x, auto_pad='NOTSET', kernel_shape=kernel, **_)")
def average_axis_by_axis(node: Node, x: Value, kernel: list[int]) -> Value:
    """A large window's average is taken along one axis after another, in shorter sums. A whole axis is a ReduceMean."""
    require(np.prod(kernel) > LONGEST_SAFE_SUM and not must_be_exact(node.output))
    (before, after), ones, zeros = padding(node), [1] * len(kernel), [0] * len(kernel)
    for axis, size in enumerate(kernel, 2):
        own = {name: _changed(ones, axis, node[name][axis - 2]) for name in ("kernel_shape", "strides", "dilations")}
        pads = _changed(zeros, axis, before[axis - 2]) + _changed(zeros, axis, after[axis - 2])
        is_whole = size == x.shape[axis] and not any(pads)
        x = op.ReduceMean(x, [axis]) if is_whole else rebuild(node, x, pads=pads, **own)[0]
    return x


@rule("AveragePool(x, auto_pad='NOTSET', **_)", stage="fallback")
def average_pool_by_conv(node: Node, x: Value) -> Value:
    """Where every window counts whole, an AveragePool is a depthwise Conv with equal weights."""
    require(not any(overhang(node)) and (node["count_include_pad"] or not any(node["pads"])))
    require(x.dtype in (np.float16, np.float32))
    channels, kernel = int(x.shape[1]), node["kernel_shape"]
    require(np.prod(kernel) <= LONGEST_SAFE_SUM, "its window is too long to add up in one go")
    window = {name: node[name] for name in ("strides", "dilations", "pads")}
    if must_be_exact(node.output):
        return op.Conv(x, np.ones((channels, 1, *kernel)), group=channels, **window) / float(np.prod(kernel))
    return op.Conv(x, np.full((channels, 1, *kernel), 1 / np.prod(kernel)), group=channels, **window)
