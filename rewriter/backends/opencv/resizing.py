"""Limits on Resize. Most work out where OpenCV samples, and compare that with ONNX."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from rewriter import Array, Effect, Node, limit
from rewriter.authoring import Dim, resize_factors, sampled_positions

_LONGEST_FREE_AXIS = 1 << 15
_TIE = 1e-6  # So near to the middle of two pixels, a position counts as a tie.
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "ceil": np.ceil,
    "floor": np.floor,
    "legacy": np.floor,
    "round_prefer_ceil": lambda positions: np.floor(positions + 0.5 + _TIE),
    "round_prefer_floor": lambda positions: np.ceil(positions - 0.5 - _TIE),
}


def _has_plain_form(node: Node) -> bool:
    if node.inputs[0].rank != 4 or not node.writes("mode"):
        return False
    if node["axes"] or node["antialias"] or node["keep_aspect_ratio_policy"] != "stretch":
        return False
    is_known = node["coordinate_transformation_mode"] not in ("tf_crop_and_resize", "tf_half_pixel_for_nn")
    return is_known and set(resize_factors(node)) <= {2, 3}


@limit(Effect.REFUSED, "Resize", until="4.8")
def resize_form(node: Node) -> bool:
    """Resize changes the height or width of an image, in the mode "nearest" or "linear", which is spelt out."""
    return node["mode"] == "cubic" or not _has_plain_form(node) or not resize_factors(node)


@limit(Effect.REFUSED, "Resize", since="4.10")
def resize_axes(node: Node) -> bool:
    """Resize changes only the height and width of an image, in a mode that is spelt out."""
    return not _has_plain_form(node)


@limit(Effect.REFUSED, "Resize", since="4.10", until="4.14")
def cubic_resize(node: Node) -> bool:
    """Resize has no cubic mode."""
    return bool(node["mode"] == "cubic")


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


@limit(Effect.WRONG, "Resize", until="4.8")
def linear_sampling(node: Node) -> bool:
    """A linear Resize must spell out pytorch_half_pixel, align_corners or asymmetric, and scale by its sizes."""
    if node["mode"] != "linear":
        return False
    method = node["coordinate_transformation_mode"]
    if node.opset < 11 or method not in ("pytorch_half_pixel", "align_corners", "asymmetric"):
        return True
    return not _is_sampled_alike(node, method.removeprefix("pytorch_"))


@limit(Effect.WRONG, "Resize", since="4.10")
def smooth_sampling(node: Node) -> bool:
    """A linear or cubic Resize must spell out where it samples, and scale by its sizes."""
    if node["mode"] == "nearest":
        return False
    method = node["coordinate_transformation_mode"].removeprefix("pytorch_")
    if not node.writes("coordinate_transformation_mode") or method not in ("half_pixel", "align_corners", "asymmetric"):
        return True
    is_shrunk = node["mode"] == "cubic" and any(
        a < b for a, b in zip(node.output.sizes, node.inputs[0].sizes, strict=True)
    )
    return node.opset < 11 or is_shrunk or not _is_sampled_alike(node, method)


@limit(Effect.WRONG, "Resize", since="4.8", until="4.14")
def nearest_at_half_pixels(node: Node) -> bool:
    """At half pixels, a nearest Resize always rounds a tie upwards."""
    is_halved = node["mode"] == "nearest" and node["coordinate_transformation_mode"].endswith("half_pixel")
    return is_halved and not _is_sampled_alike(node, "centre")


def _nearest_pixels(node: Node, size: int, length: int, scale: Callable[[Array], Array]) -> Array:
    """ONNX's formula, with `scale` for the step from the result's coordinates to the input's."""
    index, method = np.arange(length, dtype=np.float32), node["coordinate_transformation_mode"]
    if method == "pytorch_half_pixel" and length == 1:
        return index
    positions = scale(index + 0.5) - 0.5 if "half_pixel" in method else scale(index)
    return np.clip(_ROUNDINGS[node["nearest_mode"]](positions.astype(float)), 0, size - 1)


def _is_nearest_alike(node: Node, axis: int, factor: float | None) -> bool:
    size, length, method = node.inputs[0].shape[axis], node.output.shape[axis], node["coordinate_transformation_mode"]
    if factor and factor.is_integer() and method in ("asymmetric", "half_pixel", "pytorch_half_pixel"):
        size = _LONGEST_FREE_AXIS if isinstance(size, Dim) else size
        length, steps = size * int(factor), [1 / factor]
        wanted = _nearest_pixels(node, size, length, lambda index: index / factor)
    elif isinstance(size, Dim) or method == "half_pixel_symmetric":
        return False
    else:
        length, wanted = int(length), sampled_positions(node, axis)
        ends = int(method == "align_corners")
        steps = [(size - ends) / (n - ends) if n > 1 else size for n in (length, size * factor if factor else length)]
    found = (_nearest_pixels(node, size, length, partial(np.multiply, np.float32(step))) for step in steps)
    return all(np.array_equal(pixels, wanted) for pixels in found)


@limit(Effect.WRONG, "Resize", since="5")
def nearest_by_rounded_step(node: Node) -> bool:
    """A nearest Resize multiplies by a rounded ratio of its sizes, which can tip it to the next pixel."""
    axes = resize_factors(node).items() if node["mode"] == "nearest" else ()
    return not all(_is_nearest_alike(node, axis, factor) for axis, factor in axes)
