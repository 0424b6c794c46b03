"""Expand and Tile."""

import numpy as np

from rewriter import Node, Value, require, rule
from rewriter.authoring import MAX_OPTIONAL_BYTES, Size, is_stretched, product, require_constant_size

from ..shared.axes import around, concat, expand, padded_shape, reshape, runs, with_length

_MAX_COPIES = 16  # In one Concat.


def _repeated_runs(x: Value, node: Node) -> list[tuple[Size, int, Size]]:
    """For each run of broadcast axes, the last first: the elements before it, its length, and those after it."""
    pairs = zip(padded_shape(x, node.output.rank), node.output.shape, strict=True)
    have, want = zip(*[(1, 1), *(pair for pair in pairs if pair[1] != 1)], strict=True)
    stretched = list(map(is_stretched, have, want))
    return [
        (product(have[: run[0]]), int(product(want[run[0] : run[-1] + 1])), product(want[run[-1] + 1 :]))
        for run in reversed(runs(stretched))
        if stretched[run[0]]
    ]


def _copies(x: Value, count: int) -> Value:
    """So many copies of a matrix, side by side."""
    if count <= _MAX_COPIES:
        return concat([x] * count, 1)
    whole, rest = divmod(count, _MAX_COPIES)
    return concat([_copies(x, whole)] * _MAX_COPIES + [x] * rest, 1)


@rule("Expand(x, _)", exactness="exact")
def expand_by_concat(node: Node, x: Value) -> Value:
    """Along each run of broadcast axes, Expand is a Concat of copies."""
    for before, count, after in _repeated_runs(x, node):
        x = _copies(reshape(x, [before, after]), count)
    return reshape(x, node.output.shape, node.inputs[0])


@rule("Expand(x, _)", exactness="exact")
def expand_by_matmul(node: Node, x: Value) -> Value:
    """Along the last axes, Expand is the product of a column and a row of ones."""
    repeated = _repeated_runs(x, node)
    require(x.dtype.kind == "f" and repeated and repeated[0][2] == 1)
    before, count, _ = repeated[0]
    require_constant_size(count * 8, MAX_OPTIONAL_BYTES)
    have = padded_shape(x, node.output.rank)
    last = max((axis + 1 for axis, size in enumerate(have) if size != 1), default=0)
    rows = reshape(x, [before, 1]) @ np.ones((1, count))
    return expand(reshape(rows, [*have[:last], *node.output.shape[last:]], x), node.output.shape)


@rule("Tile(x, repeats)", exactness="exact")
def tile_to_expand(x: Value, repeats: list[int]) -> Value:
    """Tiling an axis is broadcasting a new axis before it."""
    for axis, count in enumerate(repeats):
        if count != 1:
            before, length, after = around(x.shape, axis)
            copies = expand(reshape(x, [before, 1, length * after]), [before, count, length * after])
            x = reshape(copies, with_length(x.shape, axis, length * count), x)
    return x
