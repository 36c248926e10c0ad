"""Kaldi's framing, window, filters and cepstra."""

from collections.abc import Callable

import numpy as np

from kmassets.core.arrays import Float64s, Matrix
from kmassets.frontends.filterbank.design import Design
from kmassets.frontends.filterbank.resampling import Torchaudio
from kmassets.frontends.kaldi.options import KaldiOptions

_RESAMPLERS = {"funasr": Torchaudio, "wenet": Torchaudio}
_WINDOWS: dict[str, Callable[[int], Matrix]] = {
    "povey": lambda size: np.hanning(size) ** 0.85,
    "hamming": np.hamming,
    "hanning": np.hanning,
    "blackman": np.blackman,
    "rectangular": np.ones,
}


def kaldi_design(preset: str, options: KaldiOptions) -> Design:
    """Design a Kaldi-style filter bank. The preset decides the resampler, and the options all else."""
    length, shift = options.window_samples, options.shift_samples
    return Design(
        channels=options.channels,
        sample_rate=options.sample_rate,
        resampler=_RESAMPLERS.get(preset),
        shift=shift,
        first_start=0 if options.snip_edges else shift // 2 - length // 2,
        mirror="symmetric",
        least_samples=length,
        count_offset=shift - length if options.snip_edges else shift // 2,
        dither=options.dither / options.scale,  # The scale is applied later, with the window.
        seed=options.seed,
        remove_dc=options.remove_dc,
        preemphasis=options.preemphasis,
        window=_WINDOWS[options.window](length) * options.scale,
        fft_size=options.fft_size,
        filters=_mel_filters(options),
        floor=float(np.finfo(np.float32).eps),
        transform=_cepstral_transform(options),
        deltas=options.deltas,
        stack=options.lfr_m,
        step=options.lfr_n,
    )


def _mel_filters(options: KaldiOptions) -> Float64s:
    """Triangles that are linear in mel, with a peak of 1."""
    bins = np.log1p(np.arange(options.fft_size // 2) * options.sample_rate / options.fft_size / 700)
    low, top = np.log1p(options.low_freq / 700), np.log1p(options.top_freq / 700)
    edges, step = np.linspace(low, top, options.n_mels + 2, retstep=True)
    return np.asarray(np.maximum(0, 1 - np.abs(bins - edges[1:-1, None]) / step))


def _cepstral_transform(options: KaldiOptions) -> Float64s:
    """The orthonormal DCT-II with its lifter; the identity where no cepstra are asked for."""
    if not options.cepstra:
        return np.eye(options.n_mels)
    order = np.arange(options.cepstra)[:, None]
    cosines = np.cos(np.pi * order * (np.arange(options.n_mels) + 0.5) / options.n_mels)
    lifter = 1 + options.lifter / 2 * np.sin(np.pi * order / options.lifter) if options.lifter >= 1e-6 else 1
    return np.asarray(cosines * np.sqrt(np.where(order, 2, 1) / options.n_mels) * lifter)
