"""Each kernel works a small case before its first use in a process, and must agree with float64."""

from functools import cache

import numpy as np

from kmassets.compiled.processor import LANES
from kmassets.compiled.proof import require_right, trial_rows
from kmassets.frontends.filterbank import kernels, tables
from kmassets.frontends.filterbank.convolution import TAP_GROUP, convolve

_TOLERANCE = 1e-3  # Over a hundred times what float32 loses here.


@cache
def prove_filter_bank() -> None:
    """Check the filter bank against float64, with more frames than lanes and an FFT with steps of every kind."""
    count, shift, length, size, bands = LANES + 3, 7, 41, 48, 5
    samples = trial_rows(1, count * shift + length, np.float32)[0].astype(np.float32)
    window, filters = np.hamming(length).astype(np.float32), np.abs(trial_rows(bands, size // 2, float), dtype=float)
    transform, found = np.tri(bands), np.zeros((count, bands), np.float32)
    spectrum = window, tables.twiddles(size), tables.bin_slots(size), tables.slot_filters(filters, size)
    steps = shift, 0.0, True, 0.5, *spectrum, 1.0, tables.sparse(transform)
    kernels.filter_bank(samples, 0, 0, kernels.new_scratch(size, bands), found, *steps)
    frames = samples[shift * np.arange(count)[:, None] + np.arange(length)].astype(float)
    frames -= frames.mean(axis=1, keepdims=True)
    frames -= 0.5 * frames[:, np.maximum(0, np.arange(length) - 1)]
    power = np.abs(np.fft.rfft(frames * window, size)[:, :-1]) ** 2
    expected = np.log(np.einsum("fk,bk->fb", power, filters)).cumsum(axis=1)
    require_right("filter banks", (np.abs(found - expected).max() < _TOLERANCE, True))


@cache
def prove_deltas() -> None:
    """Check the deltas against float64, for rows at both ends and between them."""
    count, width = 7, LANES + 3
    found = trial_rows(count, 2 * width, np.float32).astype(np.float32)
    padded = np.pad(found[:, :width].astype(float), ((2, 2), (0, 0)), mode="edge")
    kernels.fill_deltas(found, width)
    expected = (padded[3:-1] - padded[1:-3] + 2 * (padded[4:] - padded[:-4])) / 10
    require_right("deltas", (np.abs(found[:, width:] - expected).max() < _TOLERANCE, True))


@cache
def prove_convolution() -> None:
    """Check the resamplers' kernel, with a row for each phase and with half as many, on numbers that stay exact."""
    down, up, width = 7, 4, 2 * TAP_GROUP
    values = trial_rows(up + 3, width, np.float32).astype(np.float32)
    samples, (starts, phases) = values[-2:].ravel(), np.divmod(1 + down * np.arange(9), up)
    windows = samples[starts[:, None] + np.arange(width)].astype(float)
    for step in (1, 2):
        table, found = values[: up // step + 1], np.zeros(len(starts), np.float32)
        convolve(samples, 1, down, up, table, found)
        weights = (table[phases // step] + table[-(-phases // step)]) / 2
        require_right("resampling", (found, (windows * weights).sum(axis=1)))
