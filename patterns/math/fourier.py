"""Fourier transforms, as products with their basis."""

import numpy as np

from rewriter import Array, Value, op, require, rule

from ..shared.axes import move_axis, narrow, reshape

_MAX_LENGTH = 2048  # The product's work grows with the square of the length, where an FFT's barely does.


def _basis(samples: int, length: int, bins: int, sign: int) -> Array:
    """[samples, 2, bins, 2]: what the real and the imaginary part of each sample add to those of each bin."""
    require(length <= _MAX_LENGTH, f"its length of {length:,} is past the limit of {_MAX_LENGTH:,}")
    angles = sign * 2 * np.pi * (np.outer(np.arange(samples), np.arange(bins)) % length) / length
    cosines, sines = np.cos(angles), np.sin(angles)
    return np.stack([np.stack([cosines, sines], -1), np.stack([-sines, cosines], -1)], 1)


@rule("DFT(x, length, axis, inverse=inverse, onesided=onesided)")
def dft_by_matmul(x: Value, inverse: int, onesided: int, length: int | None, axis: int = -2) -> Value:
    """The DFT is a product with a constant matrix. Up to a length of 2,048."""
    given, parts, is_real = int(x.shape[axis]), int(x.shape[-1]), inverse and onesided
    length = length or (2 * (given - 1) if is_real else given)
    samples = min(given, length // 2 + 1 if is_real else length)
    bins = length // 2 + 1 if onesided and not inverse else length
    basis = _basis(samples, length, bins, 1 if inverse else -1)[:, :parts] / (length if inverse else 1)
    if is_real:  # Each bin but the first and the middle one also stands for its mirror image.
        basis = basis[..., :1] * np.where(np.arange(samples) * 2 % length, 2, 1)[:, None, None, None]
    rows = move_axis(narrow(x, axis, 0, samples), axis, -2)
    result = reshape(rows, [*rows.shape[:-2], samples * parts]) @ basis.reshape(samples * parts, -1)
    return move_axis(reshape(result, [*rows.shape[:-2], bins, basis.shape[-1]]), -2, axis)


@rule("STFT(x, step, window, length, onesided=onesided)")
def stft_by_conv(x: Value, step: int, window: Array | None, length: int | None, onesided: int) -> Value:
    """The STFT is a strided Conv whose kernels are the windowed Fourier basis. Up to a length of 2,048."""
    require(window is not None or length)
    taper = np.ones(length or 0) if window is None else window
    bins = len(taper) // 2 + 1 if onesided else len(taper)
    basis = _basis(len(taper), len(taper), bins, -1)[:, : int(x.shape[-1])] * taper[:, None, None, None]
    frames = op.Conv(move_axis(x, 2, 1), basis.reshape(len(taper), -1, bins * 2).T, strides=[step])
    return reshape(move_axis(frames, 1, 2), [x.shape[0], frames.shape[2], bins, 2])
