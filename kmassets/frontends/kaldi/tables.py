"""The constants that the kernels read, worked out in float64 from the options."""

from collections.abc import Callable

import numpy as np

from kmassets.core.arrays import Float32s, Float64s, Int64s, Matrix
from kmassets.frontends.kaldi.options import KaldiOptions

SparseMatrix = tuple[Int64s, Int64s, Float32s]
"""Where each row's entries start, their columns and their values. numba takes a plain tuple quickest."""

_WINDOWS: dict[str, Callable[[int], Matrix]] = {
    "povey": lambda size: np.hanning(size) ** 0.85,
    "hamming": np.hamming,
    "hanning": np.hanning,
    "blackman": np.blackman,
    "rectangular": np.ones,
}


def _sparse(matrix: Float64s) -> SparseMatrix:
    rows, columns = np.nonzero(matrix)
    starts = np.searchsorted(rows, np.arange(len(matrix) + 1))
    return starts, columns.copy(), matrix[rows, columns].astype(np.float32)


def window(options: KaldiOptions) -> Float32s:
    """The symmetric window, times the scale of the samples."""
    return np.asarray(_WINDOWS[options.window](options.window_samples) * options.scale, np.float32)


def twiddles(fft_size: int) -> Float32s:
    """The real and imaginary parts, in turn, of each power of the FFT's root of unity."""
    return np.exp(-2j * np.pi * np.arange(fft_size) / fft_size).astype(np.complex64).view(np.float32)


def bin_slots(fft_size: int) -> Int64s:
    """The slot in which the FFT leaves each bin below Nyquist: twice its index with the bits reversed."""
    slots = np.zeros(1, np.int64)
    while len(slots) < fft_size // 2:
        slots = np.concatenate([2 * slots, 2 * slots + 1])
    return 2 * slots


def mel_filters(options: KaldiOptions) -> SparseMatrix:
    """Triangles that are linear in mel, from the FFT's slots to the energy in each band."""
    bins = np.log1p(np.arange(options.fft_size // 2) * options.sample_rate / options.fft_size / 700)
    low, top = np.log1p(options.low_freq / 700), np.log1p(options.top_freq / 700)
    edges, step = np.linspace(low, top, options.n_mels + 2, retstep=True)
    triangles = np.maximum(0, 1 - np.abs(bins - edges[1:-1, None]) / step)
    starts, columns, values = _sparse(triangles / 4)  # The FFT leaves four times the power.
    return starts, bin_slots(options.fft_size)[columns], values


def cepstral_transform(options: KaldiOptions) -> SparseMatrix:
    """The orthonormal DCT-II with its lifter; the identity where no cepstra are asked for."""
    if not options.cepstra:
        return _sparse(np.eye(options.n_mels))
    order = np.arange(options.cepstra)[:, None]
    cosines = np.cos(np.pi * order * (np.arange(options.n_mels) + 0.5) / options.n_mels)
    lifter = 1 + options.lifter / 2 * np.sin(np.pi * order / options.lifter) if options.lifter >= 1e-6 else 1
    return _sparse(cosines * np.sqrt(np.where(order, 2, 1) / options.n_mels) * lifter)
