"""When two tensors count as equal."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..ir.graph import Array
from ..support.errors import UsageError

TOLERANCE = 1e-3  # As a share of the largest value in an element's own channel.
LEAST_SCALE = 1e-4
_FEWEST_PER_CHANNEL = 4
_QUIETEST_CHANNEL = 3e-4  # As a share of the whole tensor's largest value. Below it lies float32's noise.


@dataclass(frozen=True)
class Criterion:
    """What the user asks of two outputs, in place of the default tolerance. With both, both have to hold."""

    min_cosine: float | None = None
    tolerance: float | None = None

    def __post_init__(self) -> None:
        if self.min_cosine is not None and not (isinstance(self.min_cosine, int | float) and 0 < self.min_cosine <= 1):
            raise UsageError(f"--min-cosine is above 0 and at most 1, not {self.min_cosine!r}")
        if self.tolerance is not None and not (
            isinstance(self.tolerance, int | float) and 0 <= self.tolerance < np.inf
        ):
            raise UsageError(f"--tolerance is a share of 0 or more, such as 0.05, not {self.tolerance!r}")

    def __bool__(self) -> bool:
        return (self.min_cosine, self.tolerance) != (None, None)


def cosine(actual: Array, reference: Array) -> float:
    """Of their finite elements. It is 0 unless they have the same infinities, and 1 if both are all 0."""
    a, b = np.ravel(actual).astype(float), np.ravel(reference).astype(float)
    if not (is_finite := np.isfinite(a) & np.isfinite(b)).all():
        if not np.array_equal(a[~is_finite], b[~is_finite], equal_nan=True):
            return 0
        a, b = a[is_finite], b[is_finite]
    if np.array_equal(a, b) or not (a.any() and b.any()):
        return float(np.array_equal(a, b))
    a, b = a / np.abs(a).max(), b / np.abs(b).max()
    return min(float((a * b).sum() / np.sqrt((a * a).sum() * (b * b).sum())), 1)


def same_tops(actual: Array, reference: Array) -> Array:
    """For each row along the last axis, whether its largest element is at the same place."""
    if reference.dtype.kind != "f" or not reference.size or reference.shape[-1:] in ((), (1,)):
        return np.zeros(0, bool)
    return np.ravel(actual.argmax(-1) == reference.argmax(-1))


def channel_scale(reference: Array, least: float = LEAST_SCALE) -> Array:
    """For each element, the largest value of the quietest slice that it lies in.

    A detector's scores lie beside coordinates of hundreds of pixels, along an axis that differs from
    model to model. A tolerance relative to the whole tensor would accept any scores at all.
    """
    size = np.abs(np.nan_to_num(reference, posinf=0, neginf=0))
    largest = size.max(initial=0)
    scale = np.full([1] * size.ndim, largest)
    for axis, length in enumerate(size.shape):
        if size.size >= _FEWEST_PER_CHANNEL * length > 0:
            scale = np.minimum(scale, size.max(tuple(a for a in range(size.ndim) if a != axis), keepdims=True))
    return np.maximum(scale, max(largest * _QUIETEST_CHANNEL, least))  # type: ignore[no-any-return]


def errors(actual: Any, reference: Any, least_scale: float = LEAST_SCALE) -> tuple[Array, Array]:
    """Each element's absolute difference, and that as a share of its channel's scale.

    What is not a float must be equal, and so must infinities and NaNs. Where they are not, the share is infinite.
    """
    actual, reference = np.asarray(actual), np.asarray(reference)
    if reference.dtype.kind in "OUS":
        return (differs := np.where(actual == reference, 0, np.inf)), differs
    with np.errstate(invalid="ignore"):
        a, b = actual.astype(np.float64), reference.astype(np.float64)
        absolute = np.where(
            (a == b) | (np.isnan(a) & np.isnan(b)), 0, np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf)
        )
    if reference.dtype.kind in "iub":
        return absolute, np.where(actual == reference, 0, np.inf)
    return absolute, absolute / channel_scale(b, least_scale)


def tolerance_for(dtype: np.dtype[Any], is_coarse: bool = False) -> float:
    """A half-precision float has only three digits, so a few of its own steps have to pass."""
    return 10 * TOLERANCE if is_coarse or (dtype.itemsize == 2 and dtype.kind not in "iu") else TOLERANCE


def difference(actual: Array, reference: Array, least_scale: float = LEAST_SCALE) -> tuple[float | None, str] | None:
    """The largest error, if the shapes agree, and a phrase for it. None if the two count as equal."""
    if actual.shape != reference.shape:
        return None, f"has the shape {list(actual.shape)} instead of {list(reference.shape)}"
    absolute, shares = errors(actual, reference, least_scale)
    if (shares <= tolerance_for(reference.dtype)).all():
        return None
    error = float(absolute.max())
    scale = "" if reference.dtype.kind in "OUS" else f", in values up to {float(np.abs(reference).max()):.3g}"
    return error, f"is off by {error:.3g}{scale}"


def where_defined(actual: Array, reference: Array, pools_maxima: bool) -> Array:
    """The result behind a mask, with the reference's own values where it has no answer.

    A row that is masked entirely may give NaN. ONNX Runtime's pools give -inf or the lowest float, by their kernel.
    """
    if reference.dtype.kind != "f" or actual.shape != reference.shape:
        return actual
    lowest = np.finfo(reference.dtype).min
    return np.where(
        np.isnan(reference) | (pools_maxima & (actual <= lowest) & (reference <= lowest)), reference, actual
    )
