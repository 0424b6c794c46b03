"""Limits on convolution, pooling and resizing."""

from __future__ import annotations

import numpy as np

from ...dims import Dim
from ...graph import Array, Node
from ...target import Effect, limit
from ...windows import overhang, padding, resize_factors, sampled_positions, spans
from .arithmetic import is_from_pytorch

_POOLS = "AveragePool MaxPool"
_LONGEST_FREE_AXIS = 1 << 15


@limit(Effect.REFUSED, "Conv ConvTranspose", until="4.10")
def kernel_shape(node: Node) -> bool:
    """`kernel_shape` must be spelt out."""
    return not node.writes("kernel_shape")


@limit(Effect.WRONG, f"Conv ConvTranspose {_POOLS} GlobalAveragePool GlobalMaxPool", until="4.14")
def spatial_rank(node: Node) -> bool:
    """Windows have two axes, or three in Conv and in pools that are not global. Other ranks make it misread a shape."""
    return node.inputs[0].rank not in ((4, 5) if node.op in ("Conv", "AveragePool", "MaxPool") else (4,))


@limit(Effect.WRONG, "ConvTranspose", until="4.14")
def padded_pointwise_deconvolution(node: Node) -> bool:
    """With a 1x1 kernel and stride 1, ConvTranspose overlooks its `pads`."""
    return set(node["kernel_shape"] + node["strides"]) == {1} and any(node["pads"])


@limit(Effect.WRONG, f"Conv ConvTranspose {_POOLS}")
def automatic_padding(node: Node) -> bool:
    """SAME_LOWER is read as SAME_UPPER, which itself overlooks dilation and works only in Conv and MaxPool."""
    if node["auto_pad"] == "NOTSET":
        return bool(node["output_shape"])
    if node.op not in ("Conv", "MaxPool") or set(node["dilations"]) != {1}:
        return True
    return any(before > after for before, after in zip(*padding(node), strict=True))


@limit(Effect.REFUSED, f"Conv ConvTranspose {_POOLS}", until="4.14")
def uneven_padding(node: Node) -> bool:
    """`pads` must be the same on both sides."""
    before, after = padding(node)
    return node["auto_pad"] == "NOTSET" and before != after


@limit(Effect.WRONG, f"ConvTranspose {_POOLS}", until="4.14")
def dilation(node: Node) -> bool:
    """`dilations` is ignored."""
    return set(node["dilations"]) != {1}


@limit(Effect.WRONG, _POOLS, until="4.5.4")
def ceil_mode(node: Node) -> bool:
    """`ceil_mode` is ignored, and no window may reach past the padding."""
    return any(overhang(node))


@limit(Effect.WRONG, "MaxPool", until="4.14")
def pool_indices(node: Node) -> bool:
    """MaxPool's indices cannot be had."""
    return len(node.outputs) > 1


@limit(Effect.WRONG, "AveragePool", when=is_from_pytorch)
def padding_counted(node: Node) -> bool:
    """In a model from PyTorch, the padding always counts towards the average."""
    return not node["count_include_pad"] and any(node["pads"])


@limit(Effect.WRONG, "AveragePool", when=lambda model: not is_from_pytorch(model), until="4.14")
def padding_not_counted(node: Node) -> bool:
    """Except in a model from PyTorch, the padding never counts towards the average."""
    return bool(node["count_include_pad"]) and any(node["pads"])


@limit(Effect.REFUSED, "Resize")
def resize_form(node: Node) -> bool:
    """Resize changes the height and width of an image, in the mode "nearest" or "linear", which is spelt out."""
    if node.inputs[0].rank != 4 or node["mode"] == "cubic" or not node.writes("mode"):
        return True
    if node["axes"] or node["antialias"] or node["keep_aspect_ratio_policy"] != "stretch":
        return True
    is_unknown = node["coordinate_transformation_mode"] in ("tf_crop_and_resize", "tf_half_pixel_for_nn")
    return is_unknown or not set(resize_factors(node)) <= {2, 3} or not resize_factors(node)


def _is_sampled_alike(node: Node, method: str) -> bool:
    """Whether OpenCV, by the method that it picks, samples where ONNX does."""
    for axis, factor in resize_factors(node).items():
        size, length = node.inputs[0].shape[axis], node.output.shape[axis]
        if isinstance(size, Dim) or (method == "floor" and _is_plain_repetition(node, factor)):
            if not _is_alike_at_any_size(node, method, factor):
                return False
            continue
        # The scale is truncated in the oldest form, and multiplied in float32 in the others.
        if factor and int(np.float32(size) * np.float32(int(factor) if node.opset < 9 else factor)) != length:
            return False
        if not np.allclose(_positions(method, size, int(length)), sampled_positions(node, axis), 1e-6, 1e-5):
            return False
    return True


def _is_plain_repetition(node: Node, factor: float | None) -> bool:
    is_floored = (node["coordinate_transformation_mode"], node["nearest_mode"]) == ("asymmetric", "floor")
    return is_floored and factor is not None and factor.is_integer()


def _is_alike_at_any_size(node: Node, method: str, factor: float | None) -> bool:
    if factor is None or not factor.is_integer():
        return False
    if method != "floor":
        return bool(method == node["coordinate_transformation_mode"].removeprefix("pytorch_"))
    repeated = np.arange(_LONGEST_FREE_AXIS * int(factor)) // int(factor)
    is_exact = np.array_equal(_positions(method, _LONGEST_FREE_AXIS, len(repeated)), repeated)
    return _is_plain_repetition(node, factor) and is_exact


def _positions(method: str, size: int, length: int) -> Array:
    index = np.arange(length)
    aligned = np.float32((size - 1) / (length - 1) if length > 1 else size)
    positions = {
        "floor": lambda: np.floor(index * (1 / (length / size))),
        "round": lambda: np.floor((index.astype(np.float32) * aligned).astype(float) + 0.5),
        "centre": lambda: np.floor((index.astype(np.float32) + np.float32(0.5)) * np.float32(size / length)),
        "half_pixel": lambda: (index + 0.5) * size / length - 0.5,
        "align_corners": lambda: index * aligned,
        "asymmetric": lambda: index * size / length,
    }[method]()  # type: ignore[no-untyped-call]
    return np.clip(positions, 0, size - 1)  # type: ignore[no-any-return]


@limit(Effect.WRONG, "Resize", until="4.14")
def nearest_sampling(node: Node) -> bool:
    """A nearest Resize ignores `nearest_mode` and half pixels."""
    is_aligned = node["coordinate_transformation_mode"] == "align_corners"
    return node["mode"] == "nearest" and not _is_sampled_alike(node, "round" if is_aligned else "floor")


@limit(Effect.WRONG, "Resize")
def linear_sampling(node: Node) -> bool:
    """A linear Resize must spell out pytorch_half_pixel, align_corners or asymmetric, and scale by its sizes."""
    if node["mode"] != "linear":
        return False
    method = node["coordinate_transformation_mode"]
    if node.opset < 11 or method not in ("pytorch_half_pixel", "align_corners", "asymmetric"):
        return True
    return not _is_sampled_alike(node, method.removeprefix("pytorch_"))


@limit(Effect.REFUSED, "Resize", until="4.2")
def early_resize(node: Node) -> bool:
    """Upsample reads its scales only as an attribute, which ended with opset 8."""
    return node.opset > 8


@limit(Effect.REFUSED, f"Conv {_POOLS}", until="4.1.0")
def volume(node: Node) -> bool:
    """Windows have exactly two axes."""
    return node.inputs[0].rank != 4


def _is_padded_depthwise(node: Node) -> bool:
    x = node.inputs[0]
    is_depthwise = x.rank == 4 and node["group"] == x.shape[1] == node.output.shape[1]
    return is_depthwise and max(node["kernel_shape"]) == 3 and any(padding(node)[0])


@limit(Effect.WRONG, "Conv", since="4.5", until="4.6")
def flat_depthwise(node: Node) -> bool:
    """A padded depthwise 3x3 Conv reads past an image that is lower than its kernel."""
    if not _is_padded_depthwise(node):
        return False
    height = node.inputs[0].shape[2]
    return isinstance(height, Dim) or height < spans(node)[0]


@limit(Effect.WRONG, "Conv", since="4.7", until="4.14")
def narrow_depthwise(node: Node) -> bool:
    """A padded depthwise 3x3 Conv goes wrong at the edges of a small image."""
    is_roomy = all(isinstance(size, int) and size > 2 for size in node.inputs[0].shape[2:])
    return _is_padded_depthwise(node) and not (is_roomy and set(node["strides"] + node["dilations"]) == {1})


@limit(Effect.WRONG, "ConvTranspose", until="4.1.0")
def output_padding(node: Node) -> bool:
    """`output_padding` is misread."""
    return any(node["output_padding"])


@limit(Effect.WRONG, "Resize", since="4.8", until="4.14")
def nearest_at_half_pixels(node: Node) -> bool:
    """At half pixels, a nearest Resize always rounds a tie upwards."""
    is_halved = node["mode"] == "nearest" and node["coordinate_transformation_mode"].endswith("half_pixel")
    return is_halved and not _is_sampled_alike(node, "centre")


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


@limit(Effect.REFUSED, "Conv", since="5")
def blocked_convolution(node: Node) -> bool:
    """Conv needs a run-time image. Its blocked layout fails on other ranks, or makes the next layer fail."""
    return node.inputs[0].is_constant or node.inputs[0].rank != 4
