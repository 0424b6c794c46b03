"""Views, Transpose, and the operators that do nothing at all."""

import numpy as np

from rewriter import Array, Node, Value, op, require, rule
from rewriter.authoring import graph_inputs, product

from ..shared.axes import VIEW, at_run_time, is_mere_view, reshape, runs, spelt_shape, transpose
from ..shared.numbers import as_float, cast


def _any_input() -> Value:
    inputs = [x for x in graph_inputs() if x.known_shape and x.known_dtype is not None]
    require(inputs, "no input has axes")
    return max(inputs, key=lambda x: x.is_static)


@rule("Identity(x)", exactness="exact", stage="simplify")
def drop_identity(x: Value) -> Value:
    """Identity(x) = x."""
    return x


@rule("Dropout(x, _, training, **_)", exactness="exact", stage="simplify")
def drop_dropout(node: Node, x: Value, training: int = False) -> tuple[Value, Array | None]:
    """Outside training, Dropout(x) = x, and its mask is all true."""
    require(not training, "Dropout is in training mode")
    return x, np.ones(x.sizes, bool) if node.needs(1) and node.opset >= 12 else None


@rule("(Reshape | Flatten | Squeeze | Unsqueeze | Expand | Tile)(x, *_, **_)", exactness="exact", stage="simplify")
def drop_idle_view(node: Node, x: Value) -> Value | None:
    """A view, Expand or Tile that keeps the shape does nothing."""
    return x if x.shape == node.output.shape else None


@rule("(Flatten | Squeeze | Unsqueeze)(x, *_, **_)", exactness="exact")
def view_to_reshape(node: Node, x: Value) -> Value:
    """Flatten, Squeeze and Unsqueeze are a Reshape to their result's shape."""
    return reshape(x, node.output.shape)


@rule(f"{VIEW}({VIEW}(x, *_, **_), *_, **_)", exactness="exact", stage="simplify")
def merge_views(node: Node, x: Value) -> Value | None:
    """Views in a row are one Reshape, if its shape can be a constant."""
    return None if spelt_shape(x, node.output.shape) is None else reshape(x, node.output.shape)


@rule("Reshape(x, shape, allowzero=allows_zero)", exactness="exact", stage="simplify")
def fix_reshape(node: Node, x: Value, shape: Value, allows_zero: int) -> Value | None:
    """A computed shape is a constant, with 0 and -1 for what is free, where those can say it."""
    if shape.is_constant and not allows_zero:
        return None
    return None if spelt_shape(x, node.output.shape) is None else reshape(x, node.output.shape)


@rule("Reshape(x, shape)", exactness="exact")
def spell_out_shape(node: Node, x: Value, shape: list[int]) -> Value | None:
    """The 0 and -1 in a shape equal the sizes that they stand for."""
    return None if spelt_shape(x, node.output.shape) in (None, shape) else reshape(x, node.output.shape)


@rule("Reshape(x, _)", exactness="exact")
def scalar_by_sum(node: Node, x: Value) -> Value | None:
    """The sum of a single element is that element, as a scalar."""
    return None if node.output.rank else cast(op.ReduceSum(as_float(x), keepdims=0), x.dtype)


@rule("Reshape(x, _)", exactness="exact")
def scalar_to_matrix_by_adding(node: Node, x: Value) -> Value | None:
    """A scalar added to a 1x1 matrix of zeros takes on its shape."""
    if x.rank or not node.output.rank:
        return None
    zero = at_run_time(Value.of(np.zeros((1, 1), np.float32)), _any_input())
    return cast(reshape(zero + as_float(x), node.output.shape), x.dtype)


@rule("Reshape(ReduceSum(x, keepdims=0), _)", exactness="exact", stage="simplify")
def skip_scalar(node: Node, x: Value) -> Value | None:
    """Reshaping the sum of a single element is reshaping that element."""
    return reshape(x, node.output.shape) if x.rank and x.size == 1 else None


@rule("Identity(constant)", exactness="exact")
def output_constant(constant: Value) -> Value:
    """A constant equals itself cut from the padding of an input."""
    require(constant.is_constant and constant.size)
    return cast(at_run_time(as_float(constant), _any_input()), constant.dtype)


@rule("Transpose(Transpose(x, perm=inner), perm=outer)", exactness="exact", stage="simplify")
def merge_transposes(x: Value, inner: list[int], outer: list[int]) -> Value:
    """Two Transposes are one, by the composed permutation."""
    return transpose(x, [inner[axis] for axis in outer])


@rule("Transpose(x, perm=perm)", exactness="exact", stage="simplify")
def transpose_to_reshape(x: Value, perm: list[int]) -> Value | None:
    """A Transpose that moves only axes of size 1 keeps the elements in their order."""
    return transpose(x, perm) if is_mere_view(x, perm) else None


@rule("Transpose(x, perm=perm)", exactness="exact")
def merge_transposed_axes(node: Node, x: Value, perm: list[int]) -> Value | None:
    """Axes that stay neighbours move as one, and axes of size 1 need not move."""
    kept = sorted(axis for axis in perm if x.shape[axis] != 1)
    order = [kept.index(axis) for axis in perm if axis in kept]
    groups = [[kept[order[i]] for i in run] for run in runs([axis - i for i, axis in enumerate(order)])]
    if len(groups) == x.rank:
        return None
    merged = reshape(x, [product(x.shape[axis] for axis in group) for group in sorted(groups)])
    return reshape(transpose(merged, [sorted(groups).index(group) for group in groups]), node.output.shape)
