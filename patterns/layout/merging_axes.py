"""Operators on tensors with too many axes, or too long ones, as the same operators on tensors that the target holds.

Each rule leaves a view at both ends. Those of neighbours merge, and so the oversized tensor between them vanishes.
"""

import heapq
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import combinations, pairwise, permutations

import numpy as np

from rewriter import Array, Node, Value, op, rebuild, require, rule
from rewriter.authoring import Shape, Size, placeholder, product

from ..shared.axes import (
    concat,
    cut_some,
    expand,
    narrow,
    padded_shape,
    reshape,
    runs,
    slice_cuts,
    transpose,
    with_length,
)
from ..shared.capacity import Capacity, exceeded_capacity, is_above, merged, stand_in

Order = tuple[int, ...]

_ELEMENTWISE = """(Abs | Acos | Acosh | Add | And | Asin | Asinh | Atan | Atanh | BitShift | BitwiseAnd | BitwiseNot
    | BitwiseOr | BitwiseXor | Cast | Ceil | Celu | Clip | Cos | Cosh | Div | Elu | Equal | Erf | Exp | Floor | Gelu
    | Greater | GreaterOrEqual | HardSigmoid | HardSwish | IsInf | IsNaN | LeakyRelu | Less | LessOrEqual | Log | Max
    | Mean | Min | Mish | Mod | Mul | Neg | Not | Or | Pow | PRelu | Reciprocal | Relu | Round | Selu | Shrink | Sigmoid
    | Sign | Sin | Sinh | Softplus | Softsign | Sqrt | Sub | Sum | Swish | Tan | Tanh | ThresholdedRelu | Where
    | Xor)"""
_REDUCTION = """(ReduceL1 | ReduceL2 | ReduceLogSum | ReduceLogSumExp | ReduceMax | ReduceMean | ReduceMin | ReduceProd
    | ReduceSum | ReduceSumSquare)"""
_MAX_ORDERS_TRIED = 64  # In the search for a chain of Transposes, beyond one for each axis.
_MAX_BLOCKS = 5  # That one step of that search rearranges. Their orders grow as the factorial.
_MAX_MATRICES = 256  # That one Softmax is cut into.


def _grouped(shape: Shape, kinds: Sequence[object], room: Capacity) -> list[tuple[int, Size]]:
    """The axes left when neighbours of one kind merge: for each, an old axis that went into it, and its length."""
    kept = [axis for axis, size in enumerate(shape) if size != 1]
    groups = [[kept[index] for index in run] for run in runs([kinds[axis] for axis in kept])]
    return [(group[0], size) for group in groups for size in merged((shape[axis] for axis in group), room.length)]


def _isolated(shape: Shape, axis: int, room: Capacity, unit: int = 1) -> tuple[Shape, int]:
    """The shape with all but one axis merged, and where that axis then is. It counts in units of so many elements."""
    axis %= len(shape)
    before = merged(shape[:axis], room.length)
    return (*before, shape[axis] // unit, *merged([unit, *shape[axis + 1 :]], room.length)), len(before)


def _unit(length: Size, bounds: Sequence[Size], room: Capacity) -> int:
    """A long axis can count in units that no bound falls inside."""
    return math.gcd(*map(int, (length, *bounds))) if is_above(length, room.length) else 1


# Element by element


def _broadcast_axes(shapes: Sequence[Shape], result: Shape, room: Capacity) -> list[tuple[int, Size]]:
    return _grouped(result, [tuple(shape[axis] == 1 for shape in shapes) for axis in range(len(result))], room)


@rule(f"{_ELEMENTWISE}(*operands, **_)", exactness="exact")
def merge_broadcast_axes(node: Node, *operands: Value | None) -> Value | None:
    """Neighbouring axes that broadcast alike act as one. If too many are left, the largest operands are expanded."""

    def trial(tensor: Value) -> object:
        return rebuild(node, *(placeholder(tensor.shape, x.dtype) if x and x.rank else x for x in operands))

    room, result = exceeded_capacity(node, trial), node.output.shape
    shapes = {x: padded_shape(x, len(result)) for x in operands if x and x.rank}
    pairs = [pair for shape in shapes.values() for pair in zip(shape, result, strict=True)]
    require(all(own in (1, size) for own, size in pairs), "a dimension is free")
    full = dict(shapes)
    for x in sorted(shapes, key=lambda x: shapes[x].count(1)):
        if not room.holds(tuple(size for _, size in _broadcast_axes(list(full.values()), result, room))):
            full[x] = result
    axes = _broadcast_axes(list(full.values()), result, room)
    if tuple(size for _, size in axes) == result:
        return None

    def folded(x: Value) -> Value:
        shape = [1 if full[x][axis] == 1 else size for axis, size in axes]
        return reshape(x if full[x] == shapes[x] else expand(x, result, *shapes), [1] * (2 - len(shape)) + shape)

    return reshape(rebuild(node, *(folded(x) if x and x.rank else x for x in operands))[0], result)


@rule("(QuantizeLinear | DequantizeLinear)(x, scale, *_, **_)", exactness="exact")
def quantize_merged_axes(node: Node, x: Value, scale: Value) -> Value | None:
    """With one scale for all elements, quantizing does not mind the shape."""
    require(not scale.rank)
    shape = merged(x.shape, exceeded_capacity(node, partial(rebuild, node)).length)
    return None if shape == x.shape else reshape(rebuild(node, reshape(x, shape))[0], x.shape)


@rule("Expand(x, _)", exactness="exact")
def expand_merged_axes(node: Node, x: Value) -> Value | None:
    """Neighbouring axes that are broadcast act as one, and so do the others. Each run can be expanded on its own."""
    room = exceeded_capacity(node, lambda x: op.Expand(x, x.shape))
    have, result = padded_shape(x, node.output.rank), node.output.shape
    require(all(own in (1, size) for own, size in zip(have, result, strict=True)), "a dimension is free")
    axes = _broadcast_axes([have], result, room)
    wanted = tuple(size for _, size in axes)
    repeated = [axis for axis, size in enumerate(result) if have[axis] != size]
    if not room.holds(wanted) and len({axis for axis, _ in axes if axis in repeated}) > 1:
        return expand(expand(x, with_length(have, repeated[0], result[repeated[0]])), result)
    if wanted == result:
        return None
    return reshape(expand(reshape(x, [1 if axis in repeated else size for axis, size in axes]), wanted), result)


# Transpose


def _as_merged(shape: Shape, perm: Sequence[int], room: Capacity) -> tuple[Shape, list[int]]:
    """A Transpose's input shape and permutation, once the axes that stay neighbours have merged."""
    groups = [[perm[index] for index in run] for run in runs([axis - index for index, axis in enumerate(perm)])]
    pieces = [
        (group[0], size) for group in sorted(groups) for size in merged((shape[axis] for axis in group), room.length)
    ]
    moved = [index for group in groups for index, (first, _) in enumerate(pieces) if first == group[0]]
    return tuple(size for _, size in pieces), moved


def _step(sizes: Shape, order: Order, following: Order, room: Capacity) -> tuple[Shape, list[int]]:
    return _as_merged(tuple(sizes[axis] for axis in order), [order.index(axis) for axis in following], room)


def _shuffles(order: Order, rank: int) -> Iterator[Order]:
    """What one Transpose of that rank can make of the order."""
    for cuts in combinations(range(1, len(order)), min(rank, _MAX_BLOCKS, len(order)) - 1):
        for blocks in permutations(order[start:end] for start, end in pairwise((0, *cuts, len(order)))):
            yield sum(blocks, ())


def _route(sizes: Shape, goal: Order, room: Capacity, fits: Callable[[Shape], bool]) -> list[Order] | None:
    """Orders of the axes from the first to the goal, one fitting Transpose apart. The nearest are followed first."""

    def distance(order: Order) -> int:
        return len(set(pairwise((-1, *order, -1))) - set(pairwise((-1, *goal, -1))))

    start = tuple(range(len(sizes)))
    pending, seen = [(distance(start), 0, [start])], {start}
    for _ in range(len(sizes) + _MAX_ORDERS_TRIED):
        if not pending:
            break
        _, steps, route = heapq.heappop(pending)
        if route[-1] == goal:
            return route
        for order in sorted({goal, *_shuffles(route[-1], room.rank)} - seen):
            shape, perm = _step(sizes, route[-1], order, room)
            if fits(shape) and fits(tuple(shape[axis] for axis in perm)):
                seen.add(order)
                heapq.heappush(pending, (distance(order), steps + 1, [*route, order]))
    return None


@rule("Transpose(x, perm=perm)", exactness="exact")
def transpose_in_steps(node: Node, x: Value, perm: list[int]) -> Value | None:
    """Any permutation is a chain of those that cut the axes into a few blocks, and rearrange the blocks."""
    room = exceeded_capacity(node, op.Transpose)
    kept = [axis for axis, size in enumerate(x.shape) if size != 1]
    pieces = [(axis, size) for axis in kept for size in merged([x.shape[axis]], room.length)]
    sizes = tuple(size for _, size in pieces)
    goal = tuple(index for axis in perm for index, (source, _) in enumerate(pieces) if source == axis)
    route = _route(sizes, goal, room, room.holds)
    if route is None and not room.addresses(x.shape):
        route = _route(sizes, goal, room, room.addresses)
    if route is None:
        return None
    for order, following in pairwise(route):
        shape, moves = _step(sizes, order, following, room)
        x = transpose(reshape(x, shape), moves)
    return reshape(x, node.output.shape)


# Along some axes


@rule("Slice(x, starts, ends, axes, steps)", exactness="exact")
def slice_merged_axes(
    node: Node, x: Value, starts: Array, ends: Array, axes: Array | None, steps: Array | None
) -> Value | None:
    """A Slice can take one axis at a time, and the axes on either side of that one act as one."""
    room = exceeded_capacity(node, lambda x: narrow(x, 0, 0, 1))
    ranges = slice_cuts(x, starts, ends, axes, steps)
    require(all(ranges.values()), "the slice is empty")
    for axis, taken in ranges.items():
        unit = _unit(x.shape[axis], [taken.start, taken.stop], room) if taken.step == 1 else 1
        shape, place = _isolated(x.shape, axis, room, unit)
        if shape == x.shape and len(ranges) == 1:
            return None
        units = type(taken)(taken.start // unit, taken.stop // unit, taken.step)
        part = cut_some(reshape(x, shape), place, units)
        x = reshape(part, with_length(x.shape, axis, part.shape[place] * unit), x)
    return x


@rule("Concat(*parts, axis=axis)", exactness="exact")
def concat_merged_axes(node: Node, axis: int, *parts: Value) -> Value | None:
    """The axes on either side of a Concat's own act as one."""
    room, result = exceeded_capacity(node, lambda x: op.Concat(x, axis=0)), node.output.shape
    unit = _unit(result[axis], [part.shape[axis] for part in parts], room)
    shape, place = _isolated(result, axis, room, unit)
    if shape == result:
        return None
    folded = [reshape(part, with_length(shape, place, part.shape[axis] // unit)) for part in parts]
    return reshape(concat(folded, place), result)


@rule("Gather(x, indices, axis=axis)", exactness="exact")
def gather_merged_axes(node: Node, x: Value, indices: Value, axis: int) -> Value | None:
    """The axes on either side of a Gather's own act as one, and so do those of its indices."""
    room = exceeded_capacity(node, lambda x: op.Gather(x, stand_in(indices, [1])))
    (shape, place), listed = _isolated(x.shape, axis, room), merged(indices.shape, room.length)
    if (shape, listed) == (x.shape, indices.shape):
        return None
    return reshape(op.Gather(reshape(x, shape), reshape(indices, listed), axis=place), node.output.shape)


@rule("Pad(x, pads, value, mode=mode)", exactness="exact")
def pad_merged_axes(node: Node, x: Value, pads: Array, value: Value | None, mode: str) -> Value | None:
    """A Pad can take one axis at a time, and the axes on either side of that one act as one."""
    require(pads.min() >= 0)
    room = exceeded_capacity(node, lambda x: op.Pad(x, [0] * 2 * x.rank))
    table = pads.reshape(2, -1)
    padded = np.flatnonzero(table.any(axis=0)).tolist()
    for axis in padded:
        shape, place = _isolated(x.shape, axis, room)
        if shape == x.shape and len(padded) == 1:
            return None
        widths = np.outer(table[:, axis], np.arange(len(shape)) == place).ravel()
        result = with_length(x.shape, axis, node.output.shape[axis])
        x = reshape(op.Pad(reshape(x, shape), widths, value, mode=mode), result)
    return x


@rule("(ArgMax | ArgMin | CumSum | Hardmax | LogSoftmax | LpNormalization | Softmax | TopK)(x, *_, **_)")
def line_merged_axes(node: Node, x: Value) -> list[Value] | None:
    """To an operator that works along one axis, the axes on either side act as one."""
    require(not node["flatten"])
    room = exceeded_capacity(node, lambda x: rebuild(node, x, *[[1]] * (node.op == "TopK"), axis=0))
    shape, place = _isolated(x.shape, node["axis"].data.item() if node.op == "CumSum" else node["axis"], room)
    if shape == x.shape:
        return None
    results = rebuild(node, reshape(x, shape), axis=place)
    return [reshape(new, node.output.shape, x) for new in results]


@rule(f"{_REDUCTION}(x, axes, keepdims=_, noop_with_empty_axes=is_idle)")
def reduce_merged_axes(node: Node, x: Value, axes: list[int] | None, is_idle: int) -> Value | None:
    """Neighbouring axes that are reduced act as one, and so do the others. A Transpose makes them all neighbours."""
    require(axes or not is_idle)
    room = exceeded_capacity(node, lambda x: op[node.op](x, [0]))
    is_reduced = [not axes or axis in axes or axis - x.rank in axes for axis in range(x.rank)]
    groups = _grouped(x.shape, is_reduced, room)
    if not room.holds(tuple(size for _, size in groups)):
        x = transpose(x, sorted(range(x.rank), key=is_reduced.__getitem__))
        groups = _grouped(x.shape, is_reduced := sorted(is_reduced), room)
    shape = tuple(size for _, size in groups)
    if shape == node.inputs[0].shape and x is node.inputs[0]:
        return None
    places = [place for place, (axis, _) in enumerate(groups) if is_reduced[axis]]
    x = reshape(x, shape if places else (*shape, 1))
    return reshape(op[node.op](x, places or [len(shape)]), node.output.shape)


@rule("Softmax(x, axis=axis)")
def softmax_of_each_matrix(x: Value, axis: int) -> Value | None:
    """The matrices of a stack, such as the heads of attention, have a Softmax each. Up to 256 of them."""
    require(x.rank > 2 and axis % x.rank >= x.rank - 2)
    count = int(product(x.shape[:-2]))
    if not 1 < count <= _MAX_MATRICES:
        return None
    stack, place = reshape(x, [count, *x.shape[-2:]]), axis % x.rank - x.rank + 3
    parts = [op.Softmax(narrow(stack, 0, index, index + 1), axis=place) for index in range(count)]
    return reshape(concat(parts, 0), x.shape)
