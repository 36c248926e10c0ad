"""The constants that the kernels read, worked out in float64."""

import numpy as np

from kmassets.core.arrays import Float32s, Float64s, Int64s

SparseMatrix = tuple[Int64s, Int64s, Float32s]
"""Where each row's entries start, their columns and their values. numba takes a plain tuple quickest."""


def sparse(matrix: Float64s) -> SparseMatrix:
    """A matrix without its zeros."""
    rows, columns = np.nonzero(matrix)
    starts = np.searchsorted(rows, np.arange(len(matrix) + 1))
    return starts, columns.copy(), matrix[rows, columns].astype(np.float32)


def twiddles(fft_size: int) -> Float32s:
    """The real and imaginary parts, in turn, of each power of the FFT's root of unity."""
    return np.exp(-2j * np.pi * np.arange(fft_size) / fft_size).astype(np.complex64).view(np.float32)


def bin_slots(fft_size: int) -> Int64s:
    """The slot in which the FFT leaves each bin below Nyquist: twice its index with the digits reversed.

    The digits are in the prime factors of the bins' count, least first, which is the order of the FFT's steps.
    """
    slots, factor = np.zeros(1, np.int64), 2
    while (rest := fft_size // 2 // len(slots)) > 1:
        while rest % factor:
            factor += 1
        slots = np.concatenate([factor * slots + digit for digit in range(factor)])
    return 2 * slots


def slot_filters(filters: Float64s, fft_size: int) -> SparseMatrix:
    """Filters over bins, as filters over the FFT's slots."""
    starts, columns, values = sparse(filters / 4)  # The FFT leaves four times the power.
    return starts, bin_slots(fft_size)[columns], values
