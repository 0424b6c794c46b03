"""Limits on the operators that move elements about."""

from __future__ import annotations

from rewriter import Node

from ._shared import documented, inferred


def _strided_axes(node: Node) -> set[int]:
    x, axes, steps = node.inputs[0], node["axes"], node["steps"]
    if steps is None:
        return set()
    listed = range(steps.size) if axes is None else axes.data.tolist()
    return {axis % x.rank for axis, step in zip(listed, steps.data.tolist(), strict=True) if step != 1}


def _strides_last_axis(node: Node) -> bool:
    return node.inputs[0].rank - 1 in _strided_axes(node)


@documented("Slice", since="3.0")
def last_stride(node: Node) -> bool:
    """A Slice's step along the last axis must be 1."""
    return _strides_last_axis(node)


@inferred("Slice", until="2.0")
def last_stride_as_on_3(node: Node) -> bool:
    """A Slice's step along the last axis must be 1 on MDLA 3.0, and is not known to be free here."""
    return _strides_last_axis(node)


@inferred("Slice")
def channel_stride(node: Node) -> bool:
    """A Slice's step along the last axis must be 1, and conversion may put the channels last."""
    return node.inputs[0].rank > 2 and 1 in _strided_axes(node)


@documented("Pad", since="3.0")
def mirror_padding(node: Node) -> bool:
    """Padding by reflection takes rank 4, and only the height and width."""
    if node["mode"] != "reflect":
        return False
    x, widths = node.inputs[0], node["pads"].data.reshape(2, -1).any(axis=0)
    axes = node["axes"].data.tolist() if node["axes"] else range(x.rank)
    return x.rank != 4 or any(is_padded and axis % 4 < 2 for axis, is_padded in zip(axes, widths, strict=True))


@inferred("DFT Mean", since="3.0")
def last_axis_pack(node: Node) -> bool:
    """PACK cannot stack along the last axis, as onnx2tf's TensorFlow path does for a complex DFT or a Mean of scalars.

    Unsqueeze and Concat, which is how ONNX spells a stack, become RESHAPE and CONCATENATION on both its paths.
    """
    return node.output.rank == 0 if node.op == "Mean" else node.output.shape[-1] == 2
