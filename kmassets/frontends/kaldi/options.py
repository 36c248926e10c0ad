"""The options of the Kaldi-style front ends, their presets, and the sizes that follow from them."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from kmassets.core.arrays import MAX_WIDTH
from kmassets.core.codebook import FrameKind
from kmassets.frontends.options import (
    CHANNELS,
    FLAG,
    SAMPLE_RATE,
    SAMPLE_RATES,
    one_of,
    option,
    override,
    real,
    require,
    whole,
)

WINDOW_SAMPLES = range(16, 2**15 + 1)  # The kernel moves up to 16 samples at once.


@dataclass(frozen=True)
class KaldiOptions:
    """Every step's settings, in the order of the steps. Lengths are in milliseconds, frequencies in Hz."""

    channels: str = option("mean", CHANNELS)
    sample_rate: int = option(16000, SAMPLE_RATE)
    scale: float = option(32768.0, real(1e-3, 65536))
    frame_length: float = option(25.0, real(0.1, 1000))
    frame_shift: float = option(10.0, real(0.1, 1000))
    snip_edges: bool = option(default=True, rule=FLAG)
    dither: float = option(0.0, real(0, 1000))
    seed: int = option(0, whole(0, 2**32 - 1))
    remove_dc: bool = option(default=True, rule=FLAG)
    preemphasis: float = option(0.97, real(0, 1))
    window: str = option("povey", one_of("povey", "hamming", "hanning", "blackman", "rectangular"))
    n_mels: int = option(80, whole(3, 1024))
    low_freq: float = option(20.0, real(0, SAMPLE_RATES[-1]))
    high_freq: float = option(0.0, real(-SAMPLE_RATES[-1], SAMPLE_RATES[-1]))
    cepstra: int = option(0, whole(0, 1024))
    lifter: float = option(22.0, real(0, 1000))
    deltas: int = option(0, whole(0, 3))
    lfr_m: int = option(1, whole(1, 100))
    lfr_n: int = option(1, whole(1, 100))

    @property
    def window_samples(self) -> int:
        """Samples in a frame."""
        return int(self.sample_rate * self.frame_length / 1000)

    @property
    def shift_samples(self) -> int:
        """Samples from one frame to the next."""
        return int(self.sample_rate * self.frame_shift / 1000)

    @property
    def fft_size(self) -> int:
        """The frame's length, padded to a power of two."""
        return 1 << (self.window_samples - 1).bit_length()

    @property
    def top_freq(self) -> float:
        """Upper edge of the last filter. A ``high_freq`` of zero or less counts down from Nyquist."""
        return self.high_freq if self.high_freq > 0 else self.sample_rate / 2 + self.high_freq

    @property
    def dim(self) -> int:
        """Columns of the output."""
        return (self.cepstra or self.n_mels) * (1 + self.deltas) * self.lfr_m


PRESETS = {
    "mfcc": KaldiOptions(scale=1.0, n_mels=23, cepstra=13, deltas=2),
    "funasr": KaldiOptions(window="hamming", dither=1.0),
    "wenet": KaldiOptions(channels="first"),
}


def describe_kaldi(preset: str, given: Mapping[str, Any]) -> FrameKind:
    """A preset with the user's options, if they can hold together."""
    where = f"front end {preset!r}"
    options = override(PRESETS[preset], given, where=where)
    nyquist, bins = options.sample_rate / 2, options.fft_size // 2
    require(
        where,
        (
            options.window_samples in WINDOW_SAMPLES,
            f"a frame would have {options.window_samples} samples",
            f"Give a frame_length, in milliseconds, of {WINDOW_SAMPLES[0]} to {WINDOW_SAMPLES[-1]} samples",
        ),
        (options.shift_samples > 0, "frame_shift is less than one sample", "Give it in milliseconds"),
        (
            options.low_freq + 1 <= options.top_freq <= nyquist,
            f"the filters would run from {options.low_freq:g} Hz to {options.top_freq:g} Hz",
            f"Keep low_freq below high_freq, and both within {nyquist:g} Hz",
        ),
        (options.n_mels <= bins, f"n_mels is more than the spectrum's {bins} bins", "Lower it or raise frame_length"),
        (options.cepstra <= options.n_mels, "cepstra is more than n_mels", f"Give at most {options.n_mels}"),
        (options.dim <= MAX_WIDTH, f"frames would have {options.dim} columns", f"Keep them within {MAX_WIDTH}"),
    )
    return FrameKind(preset, asdict(options), options.sample_rate / (options.shift_samples * options.lfr_n))
