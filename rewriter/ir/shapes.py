"""Shapes that ONNX's inference loses when a dimension is free, and the content of shape tensors."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import reduce
from itertools import zip_longest
from typing import Any

import numpy as np

from ..support.errors import Declined, require
from .dims import Dim, Size, broadcast, largest, product, provably_different, smallest
from .graph import Array, Node, Value

MAX_ENTRIES = 64  # Longer integer tensors are data, not shapes.
VIEWS = frozenset(("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"))  # They keep the elements in order.
_TO_THE_END = 2**31 - 1
_FINEST_SCALE = 16  # Any real length times a multiple of 1/16 is exact in float32, in which runtimes multiply.
_BROADCASTING = """Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less LessOrEqual
    Max Mean Min Mod Mul Or Pow Sub Sum Where Xor""".split()


def entries_of(value: Value) -> Array:
    """The content of a shape tensor as ints and Dims."""
    if value.entries is not None:
        return value.entries
    require(value.is_constant and value.dtype.kind == "i" and value.rank <= 1 and value.size <= MAX_ENTRIES)
    return value.data.astype(object)


def slice_ranges(shape: Sequence[Size], starts: Array, ends: Array, axes: Any, steps: Any) -> dict[int, range]:
    """The indices that a Slice takes along each axis that it does not leave as it is."""
    ranges = {}
    for start, end, axis, step in _slice_bounds(len(shape), starts, ends, axes, steps):
        if (start, step) == (0, 1) and (end >= _TO_THE_END or end == shape[axis]):
            continue
        length = int(shape[axis])
        start, end = (bound + length if bound < 0 else bound for bound in (start, end))
        if step > 0:
            taken = range(min(max(start, 0), length), min(max(end, 0), length), step)
        else:
            # ONNX Runtime reads the largest integers as "to the end" in either direction.
            end = -1 if end in (_TO_THE_END, 2**63 - 1) else end
            taken = range(min(max(start, 0), length - 1), min(max(end, -1), length - 1), step)
        if taken != range(length):
            ranges[axis] = taken
    return ranges


def _slice_bounds(rank: int, starts: Array, ends: Array, axes: Any, steps: Any) -> list[tuple[Any, ...]]:
    axes = range(len(starts)) if axes is None else [int(axis) % rank for axis in axes]
    steps = [1] * len(starts) if steps is None else [int(step) for step in steps]
    return list(zip(starts.tolist(), ends.tolist(), axes, steps, strict=True))


def _slice_operands(node: Node) -> list[Any]:
    return [node[name] and entries_of(node[name]) for name in ("starts", "ends", "axes", "steps")]


# The shape of the first output


def _window(node: Node) -> list[Size]:
    require(node["kernel_shape"])
    x, axes = node.inputs[0].shape, len(node["kernel_shape"])
    lengths = []
    for axis, size in enumerate(x[2:]):
        stride, padding = node["strides"][axis], sum(node["pads"][axis::axes])
        span = (node["kernel_shape"][axis] - 1) * node["dilations"][axis] + 1
        if node.op == "ConvTranspose" and node["auto_pad"] != "NOTSET":  # Runtimes differ where padding cannot do that.
            is_agreed = not node["output_shape"] and span >= stride and not node["output_padding"][axis]
            lengths.append(size * stride if is_agreed else Dim.unknown())
        elif node.op == "ConvTranspose":
            require(not node["output_shape"])
            lengths.append((size - 1) * stride + span - padding + node["output_padding"][axis])
        elif node["ceil_mode"]:  # Runtimes differ on a last window that begins in the padding.
            is_agreed = node["auto_pad"] == "NOTSET" and node["pads"][axes + axis] + stride <= span
            lengths.append((size + padding - span + stride - 1) // stride + 1 if is_agreed else Dim.unknown())
        else:
            lengths.append((size + (padding - span if node["auto_pad"] == "NOTSET" else -1)) // stride + 1)
    return [x[0], node.output.shape[1], *lengths]


def _max_unpool(node: Node) -> list[Size]:
    if node["output_shape"]:
        return list(entries_of(node["output_shape"]))
    shape, kernel = node.inputs[0].shape, node["kernel_shape"]
    strides, pads = node["strides"] or [1] * len(kernel), node["pads"] or []
    axes = enumerate(zip(shape[2:], strides, kernel, strict=False))
    return [*shape[:2], *((n - 1) * stride + k - sum(pads[axis :: len(kernel)]) for axis, (n, stride, k) in axes)]


def _resize(node: Node) -> list[Size]:
    require(node["keep_aspect_ratio_policy"] == "stretch")
    shape = list(node.inputs[0].shape)
    axes = node["axes"] or range(len(shape))
    if node["sizes"] and node["sizes"].shape != (0,):
        return _changed(shape, axes, entries_of(node["sizes"]))
    pairs = zip(axes, node["scales"].data.tolist(), strict=False)
    return _changed(shape, axes, [_scaled(shape[axis], scale) for axis, scale in pairs])


def _scaled(size: Size, scale: float) -> Size:
    if not (scale * _FINEST_SCALE).is_integer():
        return Dim.unknown()
    above, below = scale.as_integer_ratio()
    return size * above // below


def _changed(shape: Sequence[Size], axes: Collection[int], sizes: Collection[Size]) -> list[Size]:
    require(len(axes) == len(sizes))
    changes = {int(axis) % len(shape): size for axis, size in zip(axes, sizes, strict=True)}
    return [changes.get(axis, size) for axis, size in enumerate(shape)]


def _depth_to_space(node: Node) -> list[Size]:
    (n, c, h, w), block = node.inputs[0].shape, node["blocksize"]
    if node.op == "DepthToSpace":
        return [n, c // block**2, h * block, w * block]
    return [n, c * block**2, h // block, w // block]


def _reshape(node: Node) -> list[Size]:
    wanted, x = list(entries_of(node["shape"])), node.inputs[0]
    if not node["allowzero"]:
        wanted = [x.shape[axis] if size == 0 else size for axis, size in enumerate(wanted)]
    if -1 in wanted:
        above, below = list(x.shape), []
        for size in wanted:
            if size in above:
                above.remove(size)
            elif size != -1:
                below.append(size)
        require(0 not in below)
        wanted[wanted.index(-1)] = product(above) // product(below)
    return wanted


def _flatten(node: Node) -> list[Size]:
    shape = node.inputs[0].shape
    return [product(shape[: node["axis"]]), product(shape[node["axis"] :])]


def _concat(node: Node) -> list[Size]:
    shape = list(node.inputs[0].shape)
    shape[node["axis"]] = sum(value.shape[node["axis"]] for value in node.inputs)
    return shape


def _pad(node: Node) -> list[Size]:
    shape, pads = node.inputs[0].shape, entries_of(node["pads"])
    axes = entries_of(node["axes"]) if node["axes"] else range(len(shape))
    require(len(pads) == 2 * len(axes))
    return _changed(shape, axes, [shape[axis] + sum(pads[index :: len(axes)]) for index, axis in enumerate(axes)])


def _slice(node: Node) -> list[Size]:
    shape = list(node.inputs[0].shape)
    for start, end, axis, step in _slice_bounds(len(shape), *_slice_operands(node)):
        if isinstance(shape[axis], int) and isinstance(start, int) and isinstance(end, int):
            taken = slice_ranges([shape[axis]], np.array([start]), np.array([end]), None, [step])
            shape[axis] = len(taken[0]) if taken else shape[axis]
        else:
            try:
                shape[axis] = _sliced_length(shape[axis], start, end, step)
            except Declined:  # A bound may count from either end.
                shape[axis] = Dim.unknown()
    return shape


def _sliced_length(length: Size, start: Size, end: Size, step: int) -> Size:
    def is_endless(bound: Size) -> bool:
        return isinstance(bound, int) and bound >= _TO_THE_END

    if step < 0:
        require((start == -1 or is_endless(start)) and is_endless(-end))
        return _count(0, length, -step)
    if end == length or is_endless(end):
        if start in range(step):
            return _count(start, length, step)
        ends = [length]
    else:
        ends = [length, end] if end >= 0 else [length + end]
    starts = [0] if is_endless(-start) else [start] if start >= 0 else [0, length + start]
    return largest(smallest(*(_count(first, last, step) for first in starts for last in ends)), 0)


def _count(start: Size, end: Size, step: int) -> Size:
    """The length of a range that rises, or else something that is at most 0."""
    return (end - start + step - 1) // step


def _broadcast(*shapes: Sequence[Size]) -> list[Size]:
    return [broadcast(*sizes) for sizes in zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1)][::-1]


def _matmul(node: Node) -> list[Size]:
    a, b = (x.shape for x in node.inputs)
    return [*_broadcast(a[:-2], b[:-2]), *a[-2:-1], *(b[-1:] if len(b) > 1 else ())]


def _top_k(node: Node) -> list[Size]:
    return _changed(node.inputs[0].shape, [node["axis"]], entries_of(node["K"]))


def _split(node: Node) -> list[Size]:
    shape, axis = node.inputs[0].shape, node["axis"]
    lengths = entries_of(node["split"])[:1] if node["split"] else [_count(0, shape[axis], len(node.outputs))]
    return _changed(shape, [axis], lengths)


def _expand(node: Node) -> list[Size]:
    return _broadcast(node.inputs[0].shape, list(entries_of(node["shape"])))


def _range(node: Node) -> list[Size]:
    start, end, step = (entries_of(value).item() for value in node.inputs)
    require(node.output.dtype.kind == "i" and isinstance(step, int) and step)
    return [largest(_count(start, end, step) if step > 0 else _count(end, start, -step), 0)]


def _tile(node: Node) -> list[Size]:
    return [size * count for size, count in zip(node.inputs[0].shape, entries_of(node["repeats"]), strict=True)]


_SHAPES: dict[str, Callable[[Node], Sequence[Size]]] = {
    **dict.fromkeys(("Conv", "ConvTranspose", "MaxPool", "AveragePool", "LpPool"), _window),
    **dict.fromkeys(("DepthToSpace", "SpaceToDepth"), _depth_to_space),
    **dict.fromkeys(("MeanVarianceNormalization", "GroupNormalization"), lambda node: node.inputs[0].shape),
    **dict.fromkeys(_BROADCASTING, lambda node: _broadcast(*(x.shape for x in node.inputs))),
    "Concat": _concat,
    "ConstantOfShape": lambda node: list(entries_of(node.inputs[0])),
    "Expand": _expand,
    "Flatten": _flatten,
    "MatMul": _matmul,
    "MaxUnpool": _max_unpool,
    "Pad": _pad,
    "Range": _range,
    "Reshape": _reshape,
    "Resize": _resize,
    "Slice": _slice,
    "Split": _split,
    "Tile": _tile,
    "TopK": _top_k,
}


def symbolic_shape(node: Node) -> Sequence[Size] | None:
    try:
        return _SHAPES[node.op](node) if node.op in _SHAPES else None
    except Declined:
        return None


_BROADCAST_TO_THE_RESULT = {
    "Gemm": ("C",),
    "LayerNormalization": ("Scale", "B"),
    "PRelu": ("slope",),
    "RMSNormalization": ("scale",),
}


def _sizes_that_must_agree(node: Node) -> Iterator[tuple[Size, Size]]:
    if node.op == "Reshape":
        yield product(node.inputs[0].shape), product(node.output.shape)
    elif node.op == "Conv":
        yield node.inputs[0].shape[1], node.inputs[1].shape[1] * node["group"]
    elif node.opset >= 7:
        for operand in filter(None, (node[name] for name in _BROADCAST_TO_THE_RESULT.get(node.op, ()))):
            pairs = zip(node.output.shape[::-1], operand.shape[::-1], strict=False)
            yield from ((whole, part) for whole, part in pairs if part != 1)


def is_consistent(node: Node) -> bool:
    """What ONNX's inference leaves unchecked, and a wrongly given input shape runs into first."""
    try:
        return all(a == b for a, b in _sizes_that_must_agree(node) if isinstance(a, int) and isinstance(b, int))
    except Declined:  # A rank is unknown.
        return True


# The content of the first output


def _arithmetic(node: Node) -> Any:
    require(node.output.dtype.kind == "i")
    a, b = map(entries_of, node.inputs)
    if node.op != "Div":
        return {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply}[node.op](a, b)
    # Division truncates, which is flooring only while nothing is negative.
    require(all(size >= 0 for size in (*a.flat, *b.flat)) and 0 not in b.flat)
    return a // b


def _cast(node: Node) -> Array:
    require(node.output.dtype in (np.int32, np.int64, np.float32, np.float64))
    entries = entries_of(node.inputs[0])
    require(all(isinstance(entry, Dim) or abs(entry) < 2**24 for entry in entries.flat))
    return entries


def _equal(node: Node) -> Any:
    """PyTorch exports `expand` with a test of each size against -1."""
    a, b = np.broadcast_arrays(*map(entries_of, node.inputs))
    require(all(x == y or provably_different(x, y) for x, y in zip(a.flat, b.flat, strict=True)))
    return a == b


def _where(node: Node) -> Any:
    condition, a, b = node.inputs
    return np.where(condition.data if condition.is_constant else entries_of(condition), entries_of(a), entries_of(b))


def _gather(node: Node) -> Any:
    entries, indices = entries_of(node.inputs[0]), entries_of(node.inputs[1]).astype(np.int64)
    length = entries.shape[node["axis"]]
    require(((-length <= indices) & (indices < length)).all())
    return entries.take(indices, node["axis"])


def _sliced(node: Node) -> Array:
    entries = entries_of(node.inputs[0])
    for axis, taken in slice_ranges(entries.shape, *_slice_operands(node)).items():
        entries = entries.take(np.array(taken, np.int64), axis)
    return entries


def _extreme(node: Node) -> Any:
    return reduce(np.frompyfunc(largest if node.op == "Max" else smallest, 2, 1), map(entries_of, node.inputs))


def _filled(node: Node) -> Array:
    require(node.output.dtype.kind == "i" and node.output.size <= MAX_ENTRIES)
    return np.full(node.output.sizes, np.asarray(node["value"]).item(), object)


_CONTENTS: dict[str, Callable[[Node], Any]] = {
    **dict.fromkeys(("Add", "Sub", "Mul", "Div"), _arithmetic),
    **dict.fromkeys(("Identity", "Reshape", "Squeeze", "Unsqueeze"), lambda node: entries_of(node.inputs[0])),
    **dict.fromkeys(("Max", "Min"), _extreme),
    "Cast": _cast,
    "Concat": lambda node: np.concatenate([entries_of(value) for value in node.inputs], node["axis"]),
    "ConstantOfShape": _filled,
    "Equal": _equal,
    "Gather": _gather,
    "Neg": lambda node: -entries_of(node.inputs[0]),
    "Shape": lambda node: node.inputs[0].shape[node["start"] : node["end"]],
    "Size": lambda node: product(node.inputs[0].shape),
    "Slice": _sliced,
    "Transpose": lambda node: entries_of(node.inputs[0]).transpose(node["perm"]),
    "Where": _where,
}


def symbolic_content(node: Node) -> Array | None:
    if (
        node.op not in _CONTENTS or not node.output.is_static or node.output.rank > 2
    ):  # PyTorch lays `pads` out in pairs.
        return None
    try:
        return np.array(_CONTENTS[node.op](node), object).reshape(node.output.sizes)
    except Declined:
        return None
