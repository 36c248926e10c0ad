"""What a toolkit decides about its frames, in the terms of the filter bank."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from kmassets.core.arrays import Float64s, Matrix
from kmassets.frontends.audio import Resampler


@dataclass(frozen=True, kw_only=True)
class Design:
    """The settings of each step of a filter bank, in order. Lengths are in samples. A default leaves a step out."""

    channels: str
    sample_rate: int
    resampler: Callable[[int, int], Resampler] | None
    """None for the decoder's own."""
    round_to_16_bits: bool = False

    shift: int
    first_start: int
    """Where the first frame starts. Before 0 and past the end, the audio is mirrored."""
    mirror: Literal["symmetric", "reflect"]
    """As ``numpy.pad`` names it: with or without the end sample repeated."""
    least_samples: int
    """Shorter audio has no frames."""
    count_offset: int
    """Longer audio has ``(samples + count_offset) // shift``."""

    dither: float = 0.0
    """The deviation of the noise, where full scale is 1."""
    seed: int = 0
    remove_dc: bool = False
    preemphasis: float = 0.0
    window: Matrix
    fft_size: int
    """Even, and no less than the window."""
    filters: Float64s
    """(bands, fft_size // 2): the weight of the power in each bin below Nyquist."""
    floor: float
    """The least energy whose logarithm is taken."""
    transform: Float64s
    """(columns, bands), applied to the log energies."""
    deltas: int = 0
    stack: int = 1
    """Frames side by side in a row."""
    step: int = 1
    """Frames from one row to the next."""
