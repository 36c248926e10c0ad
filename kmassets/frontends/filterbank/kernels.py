"""Samples to log mel energies or cepstra in one pass, with one frame in each vector lane.

Lanes never mix, so a frame's values do not depend on which frames it is computed with.
"""

import numpy as np

from kmassets.compiled.jit import inlined, kernel
from kmassets.compiled.processor import LANES
from kmassets.compiled.simd import Vector, fma, load, maximum, splat, store
from kmassets.core.arrays import Float32s, Int64s
from kmassets.frontends.filterbank.fft import power_spectrum
from kmassets.frontends.filterbank.tables import SparseMatrix
from kmassets.frontends.filterbank.vector_math import gaussian_pair, log, noise_streams, transpose


def new_scratch(fft_size: int, n_mels: int) -> Float32s:
    """Room for ``filter_bank``: the FFT's slots, its spare ones or the energies and an output, and one to align by."""
    return np.zeros((fft_size + max(fft_size, n_mels + 1) + 1) * LANES, np.float32)


@inlined
def _add_dither(work: Float32s, length: int, amount: float, key: int, frame: int) -> None:
    radius_stream, angle_stream = noise_streams(key, frame)
    deviation = splat(amount)
    for pair in range((length + 1) // 2):
        first, second = gaussian_pair(radius_stream, angle_stream, pair)
        index = 2 * pair * LANES
        store(work, index, fma(first, deviation, load(work, index)))
        store(work, index + LANES, fma(second, deviation, load(work, index + LANES)))


@inlined
def _mean(work: Float32s, length: int) -> Vector:
    """Take a frame's mean from differences to its first sample, so that a constant signal less it is exactly 0."""
    first, total = load(work, 0), splat(0.0)
    for slot in range(length):
        total = total + (load(work, slot * LANES) - first)
    return fma(total, splat(1 / length), first)


@inlined
def _taper(work: Float32s, mean: Vector, preemphasis: float, window: Float32s, fft_size: int) -> None:
    previous, factor = load(work, 0) - mean, splat(-preemphasis)
    for slot in range(len(window)):
        sample = load(work, slot * LANES) - mean
        store(work, slot * LANES, fma(previous, factor, sample) * splat(window[slot]))
        previous = sample
    for slot in range(len(window), fft_size):
        store(work, slot * LANES, splat(0.0))


@inlined
def _row_times(matrix: SparseMatrix, row: int, work: Float32s, first_slot: int) -> Vector:
    starts, columns, values = matrix
    total = splat(0.0)
    for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):  # Unsigned: no test for negative indices.
        total = fma(splat(values[entry]), load(work, (first_slot + columns[entry]) * LANES), total)
    return total


@kernel
def filter_bank(
    samples: Float32s,
    first_frame: int,
    noise_key: int,
    scratch: Float32s,
    out: Float32s,
    shift: int,
    dither: float,
    remove_dc: bool,  # noqa: FBT001
    preemphasis: float,
    window: Float32s,
    twiddles: Float32s,
    bin_slots: Int64s,
    filters: SparseMatrix,
    floor: float,
    transform: SparseMatrix,
) -> None:
    """Fill the leading columns of each row of ``out`` from the frame that starts ``shift`` samples after the last."""
    work = scratch[-np.int64(scratch.ctypes.data // 4) % LANES :]
    length, fft_size, n_mels = len(window), 2 * len(bin_slots), len(filters[0]) - 1
    result = (fft_size + n_mels) * LANES
    for first in range(0, len(out), LANES):
        rows = min(LANES, len(out) - first)
        for start in range(0, length, LANES):
            slot = min(start, length - LANES)  # The last square overlaps the one before, not the end of the samples.
            transpose(samples, first * shift + slot, shift, rows, work, slot * LANES)
        if dither:
            _add_dither(work, length, dither, noise_key, first_frame + first)
        _taper(work, _mean(work, length) if remove_dc else splat(0.0), preemphasis, window, fft_size)
        power_spectrum(work, twiddles, bin_slots)
        for band in range(n_mels):
            energy = maximum(_row_times(filters, band, work, 0), splat(floor))
            store(work, (fft_size + band) * LANES, log(energy))
        for column in range(len(transform[0]) - 1):
            store(work, result, _row_times(transform, column, work, fft_size))
            for lane in range(rows):
                out[np.uint64(first + lane), column] = work[np.uint64(result + lane)]


@kernel
def fill_deltas(frames: Float32s, width: int) -> None:
    """Fill each further group of ``width`` columns with the slope of the group before, over five clamped rows."""
    last = len(frames) - 1
    for start in range(0, frames.shape[1] - width, width):
        for row in range(len(frames)):
            before, after = frames[max(row - 1, 0), start:], frames[min(row + 1, last), start:]
            earlier, later = frames[max(row - 2, 0), start:], frames[min(row + 2, last), start:]
            slopes = frames[row, start + width :]
            for column in range(width):
                far = later[column] - earlier[column]
                slopes[column] = (after[column] - before[column] + (far + far)) * np.float32(0.1)
