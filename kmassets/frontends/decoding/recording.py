"""The interface that every audio decoder offers, and the values that it returns."""

from collections.abc import Generator
from typing import NamedTuple, Protocol

from kmassets.core.arrays import Float32s

Blocks = Generator[tuple[Float32s, int], None, None]
"""Consecutive (samples, channels) arrays, each with its sample rate."""


class Recording(Protocol):
    """One recording, open for one pass."""

    sample_rate: int
    channels: int
    can_seek: bool
    """Whether starting in the middle is quick, and gives the very samples that decoding from the start does."""
    is_bounded: bool
    """Whether the samples are integers, and so cannot be NaN or huge."""

    def check(self) -> "Facts":
        """Refuse a truncated file, decoding as little as possible."""

    def blocks(self, start: int, stop: int | None, size: int) -> Blocks:
        """About ``size`` samples at a time. Unless it ``can_seek``, ``start`` is 0 and ``stop`` may be overrun."""

    def close(self) -> None:
        """Release the file."""


class Header(NamedTuple):
    """What a wav or flac states of itself."""

    sample_rate: int
    channels: int
    subtype: str
    """libsndfile's name for the coding of a sample."""
    samples: int


class Facts(NamedTuple):
    """What a check finds. ``AudioInfo`` explains the fields."""

    samples: int
    revised: bool
    plain: bool
