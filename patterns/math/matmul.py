"""MatMul, Gemm and Einsum."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial

import numpy as np

from rewriter import Array, Node, Value, op, rebuild, require, rule
from rewriter.authoring import product

from ..shared.axes import at_run_time, concat, move_axis, narrow, reshape, transpose, with_length
from ..shared.capacity import largest_block, merged, pieces, stand_in

Labels = list[Hashable]


def _arranged(x: Value, labels: Labels, *groups: Labels) -> Value:
    """With the axes in the order of the groups, and each group merged into one axis."""
    ordered = transpose(x, [labels.index(label) for group in groups for label in group])
    return reshape(ordered, [product(x.shape[labels.index(label)] for label in group) for group in groups])


def _without_units(x: Value, labels: Labels) -> tuple[Value, Labels]:
    """An axis of size 1 is broadcast, which is the same as not having it."""
    kept = [axis for axis, size in enumerate(x.shape) if size != 1]
    return reshape(x, [x.shape[axis] for axis in kept]), [labels[axis] for axis in kept]


def _summed(x: Value, labels: Labels, wanted: Sequence[Hashable]) -> tuple[Value, Labels]:
    axes = [axis for axis, label in enumerate(labels) if label not in wanted]
    return op.ReduceSum(x, axes, keepdims=0) if axes else x, [label for label in labels if label in wanted]


def _contract(a: Value, left: Labels, b: Value, right: Labels, wanted: Sequence[Hashable]) -> tuple[Value, Labels]:
    """One MatMul of rank 3 at most. An axis that only one side has joins that side's rows or columns."""
    sizes = dict(zip(left, a.shape, strict=True)) | dict(zip(right, b.shape, strict=True))
    require(all(sizes[label] == size for label, size in zip(left, a.shape, strict=True)), "a dimension is free")
    batch = [label for label in left if label in right and label in wanted]
    inner = [label for label in left if label in right and label not in wanted]
    rows = [label for label in left if label not in right]
    columns = [label for label in right if label not in left]
    lead = [batch] if batch else []
    result = _arranged(a, left, *lead, rows, inner) @ _arranged(b, right, *lead, inner, columns)
    labels = [*batch, *rows, *columns]
    return reshape(result, [sizes[label] for label in labels], a, b), labels


def _in_order(x: Value, labels: Labels, wanted: Sequence[Hashable], node: Node) -> Value:
    return reshape(transpose(x, [labels.index(label) for label in wanted if label in labels]), node.output.shape)


@rule("MatMul(a, b)")
def fold_matmul_batch(node: Node, a: Value, b: Value) -> Value | None:
    """Any MatMul is one of rank 2 or 3. Shared batch axes merge, and broadcast ones join the rows or columns."""
    if a.rank == b.rank == 2 or (a.rank == b.rank == 3 and a.shape[0] == b.shape[0] != 1):
        return None
    left: Labels = [*range(a.rank - 2, 0, -1), "row", "inner"][-a.rank :]
    right: Labels = [*range(b.rank - 2, 0, -1), "inner", "column"][: b.rank]
    wanted: Labels = [*range(max(a.rank, b.rank) - 2, 0, -1), "row", "column"]
    return _in_order(*_contract(*_without_units(a, left), *_without_units(b, right), wanted), wanted, node)


@rule("MatMul(constant, x)")
def matmul_constant_on_the_right(constant: Array, x: Value) -> Value | None:
    """C @ x is the transpose of x.T @ C.T."""
    if constant.ndim != 2 or x.rank < 2:
        return None
    return move_axis(move_axis(x, -1, -2) @ constant.T, -1, -2)


@rule("MatMul(a, b)", exactness="exact")
def matmul_run_time_operands(a: Value, b: Value) -> Value | None:
    """A constant batch of matrices equals itself computed at run time."""
    if a.rank == b.rank == 3 and a.shape[0] == b.shape[0] and a.is_constant != b.is_constant:
        return at_run_time(a, b) @ at_run_time(b, a)
    return None


@rule("MatMul(x, weights)", stage="fallback")
def matmul_to_gemm(x: Value, weights: Value) -> Value:
    """A product of two matrices is a Gemm with no bias."""
    require(x.rank == weights.rank == 2)
    if weights.is_constant:
        return op.Gemm(x, weights.data.T, np.zeros(weights.sizes[1]), transB=1)
    require(weights.producer and weights.producer.op == "DequantizeLinear")
    return op.Gemm(x, weights, np.zeros(weights.sizes[1]))


@rule("MatMul(a, b)", stage="fallback")
def outer_product(a: Value, b: Value) -> Value:
    """Columns times rows is a broadcast Mul, as each sum has one term."""
    require(min(a.rank, b.rank) >= 2 and a.shape[-1] == 1)
    return a * b


@rule("MatMul(x, weights)")
def matmul_to_convolution(node: Node, x: Value, weights: Array) -> Value:
    """More rows than one axis holds are the pixels of an image, and a constant matrix is a 1x1 Conv of it."""
    require(weights.ndim == 2 and x.dtype in (np.float16, np.float32))
    count = int(product(x.shape[:-1]))
    (longest,) = largest_block(node, lambda rows: stand_in(x, [rows, len(weights)]) @ weights, count, least=2)
    pixels = merged([count], longest)
    require(len(pixels) == 2)
    image = transpose(reshape(x, [1, *pixels, len(weights)]), [0, 3, 1, 2])
    return reshape(transpose(op.Conv(image, weights.T[..., None, None]), [0, 2, 3, 1]), node.output.shape)


@rule("(MatMul | Gemm)(x, weights, *_, **_)")
def product_in_column_blocks(node: Node, x: Value, weights: Value) -> Value:
    """More columns than the target takes are those of several products, side by side."""
    require(weights.rank >= 2)
    axis = 0 if node["transB"] else -1
    columns = int(weights.shape[axis])

    def of_columns(cut: Callable[[Value, int], Value]) -> Value:
        bias = [cut(c, -1) if c.shape[-1:] == (columns,) else c for c in [node["C"]] if c]
        return rebuild(node, x, cut(weights, axis), *bias)[0]

    def trial(width: int) -> Value:
        return of_columns(lambda whole, along: stand_in(whole, with_length(whole.shape, along, width)))

    (widest,) = largest_block(node, trial, columns)
    require(columns > widest)
    parts = [of_columns(partial(narrow, start=start, end=end)) for start, end in pieces(columns, widest)]
    return concat(parts, node.output.rank - 1)


@rule("Gemm(x, weights, bias, alpha=alpha, beta=beta, transA=flips_x, transB=flipped)")
def gemm_as_dense_layer(
    node: Node, x: Value, weights: Array, bias: Value | None, alpha: float, beta: float, flips_x: int, flipped: int
) -> Value | None:
    """With constant weights, Gemm's factors and transposition go into them, and a constant row is its bias."""
    require(x.rank == 2)
    columns, bias = int(node.output.shape[1]), bias if beta else None
    is_row = bias is not None and bias.is_constant and bias.size in (1, columns) and bias.shape[:-1] in ((), (1,))
    row = np.broadcast_to(bias.data.ravel() * beta if bias and is_row else 0, columns)
    x = transpose(x, [1, 0]) if flips_x else x
    weights = weights if flipped else weights.T
    dense = op.Gemm(x, weights if alpha == 1 else weights * alpha, row, transB=1)
    return dense if is_row or bias is None else dense + (bias if beta == 1 else bias * beta)


@rule("Gemm(a, b, bias, alpha=alpha, beta=beta, transA=flips_a, transB=flips_b)")
def gemm_by_matmul(
    a: Value, b: Value, bias: Value | None, alpha: float, beta: float, flips_a: int, flips_b: int
) -> Value:
    """Gemm(a, b, c) = alpha * a @ b + beta * c."""
    result = (move_axis(a, -2, -1) if flips_a and a.rank > 1 else a) @ (transpose(b, [1, 0]) if flips_b else b)
    result = result if alpha == 1 else result * alpha
    return result if bias is None or beta == 0 else result + (bias if beta == 1 else bias * beta)


def _labels(term: str, rank: int) -> Labels:
    """An ellipsis stands for numbered axes, counted from its end so that they broadcast."""
    head, _, tail = term.partition("...")
    return [*head, *range(rank - len(head) - len(tail), 0, -1), *tail]


def _diagonals(x: Value, labels: Labels) -> tuple[Value, Labels]:
    """With each repeated label made one. In a flattened square, the diagonal is every (n + 1)th element."""
    while twice := next(([label] for label in labels if labels.count(label) > 1), None):
        pair = [axis for axis, label in enumerate(labels) if label == twice[0]][:2]
        others, length = [axis for axis in range(x.rank) if axis not in pair], int(x.shape[pair[0]])
        flat = reshape(transpose(x, others + pair), [*(x.shape[axis] for axis in others), length**2])
        x = op.Slice(flat, [0], [length**2], [len(others)], [length + 1])
        labels = [*(labels[axis] for axis in others), *twice]
    return x, labels


@rule("Einsum(*operands, equation=equation)")
def einsum_by_matmul(node: Node, equation: str, *operands: Value) -> Value:
    """Einsum contracts its operands two at a time, each pair by one MatMul."""
    given, arrow, result = equation.replace(" ", "").partition("->")
    if not arrow:
        result = "..." * ("..." in given) + "".join(sorted(c for c in given if c.isalpha() and given.count(c) == 1))
    wanted = _labels(result, node.output.rank)
    terms = zip(operands, given.split(","), strict=True)
    (x, labels), *rest = (_diagonals(*_without_units(x, _labels(term, x.rank))) for x, term in terms)
    while rest:
        (y, others), *rest = rest
        needed = [*wanted, *(label for _, later in rest for label in later)]
        x, labels = _contract(*_summed(x, labels, needed + others), *_summed(y, others, needed + labels), needed)
    return _in_order(*_summed(x, labels, wanted), wanted, node)
