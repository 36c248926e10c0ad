"""The framing and window of ``torch.stft``, and librosa's mel filters."""

from collections.abc import Callable

import numpy as np

from kmassets.core.arrays import Float64s, Matrix
from kmassets.frontends.espnet.options import EspnetOptions
from kmassets.frontends.filterbank.design import Design
from kmassets.frontends.filterbank.resampling import Resampy

_WINDOWS: dict[str, Callable[[int], Matrix]] = {
    "hann": np.hanning,
    "hamming": np.hamming,
    "blackman": np.blackman,
    "bartlett": np.bartlett,
    "rectangular": np.ones,
}
# Slaney's scale, in units of 1 kHz, is linear up to 1 and logarithmic beyond, with this slope.
_SLANEY_SLOPE = 27 / 15 / np.log(6.4)


def espnet_design(options: EspnetOptions) -> Design:
    """Design ESPnet's filter bank, with the resampy resampling and 16-bit rounding that its recipes do first."""
    size, pad = options.n_fft, options.n_fft // 2 if options.center else 0
    fft_size = 2 * size if size % 2 else size  # The bins of an odd transform are the even ones of twice its size.
    filters = np.zeros((options.n_mels, fft_size // 2))
    filters[:, :: fft_size // size] = _mel_filters(options) / (size if options.normalized else 1)
    return Design(
        channels=options.channels,
        sample_rate=options.sample_rate,
        resampler=Resampy,
        round_to_16_bits=options.pcm16,
        shift=options.hop_length,
        first_start=-pad,
        mirror="reflect",
        least_samples=pad + 1 if options.center else size,
        count_offset=2 * pad - size + options.hop_length,
        window=_window(options),
        fft_size=fft_size,
        filters=filters,
        floor=1e-10,
        transform=np.eye(options.n_mels),
    )


def _window(options: EspnetOptions) -> Matrix:
    """Make the periodic window, placed in the middle of ``n_fft`` samples."""
    length = options.win_length or options.n_fft
    spare = options.n_fft - length
    return np.pad(_WINDOWS[options.window](length + 1)[:-1], (spare // 2, spare - spare // 2))


def _mel_filters(options: EspnetOptions) -> Float64s:
    """Triangles that are linear in Hz, with an area of 1. None gives weight to the bin at Nyquist."""
    ends = np.array([options.fmin, options.top_freq])
    if options.htk:
        low, top = np.log1p(ends / 700)
        edges = 700 * np.expm1(np.linspace(low, top, options.n_mels + 2))
    else:
        low, top = np.minimum(ends / 1000, 1) + _SLANEY_SLOPE * np.log(np.maximum(ends / 1000, 1))
        mels = np.linspace(low, top, options.n_mels + 2)
        edges = 1000 * np.where(mels < 1, mels, np.exp((mels - 1) / _SLANEY_SLOPE))
    bins = np.arange((options.n_fft + 1) // 2) * options.sample_rate / options.n_fft
    corners = np.lib.stride_tricks.sliding_window_view(edges, 3)
    return np.array([np.interp(bins, corner, [0, 2 / (corner[2] - corner[0]), 0]) for corner in corners])
