"""The resamplers that toolkits use, as streams.

Filters differ most in the bands that the audio leaves empty, and a logarithm makes much of that. So a toolkit's
frames need its own filter, not merely a good one.
"""

import math
from abc import ABC, abstractmethod
from functools import lru_cache

import numpy as np

from kmassets.core.arrays import Float32s, Float64s, Int64s
from kmassets.frontends.filterbank.convolution import TAP_GROUP, convolve
from kmassets.frontends.filterbank.proofs import prove_convolution

_TABLE_VALUES = 2**18
_CACHED_TABLES = 4
TABLES_BYTES = _CACHED_TABLES * 4 * (_TABLE_VALUES + 2**17)
"""What the tables that streams share can come to."""


class SincStream(ABC):
    """Each output sample is a weighted sum of the input around its time. Beyond its ends the input is silent."""

    REACH: float
    """How far the filter extends on each side, in samples of the lower rate."""

    def __init__(self, from_rate: int, to_rate: int) -> None:
        prove_convolution()
        common = math.gcd(from_rate, to_rate)
        self._down, self._up = from_rate // common, to_rate // common
        self._table, self._before = self._tabulate(self._down, self._up)
        self._kept = np.zeros(self._before, np.float32)
        self._dropped = self._made = 0

    @staticmethod
    @abstractmethod
    def _weights(fractions: Float64s, taps: Int64s, scale: float) -> Float64s:
        """The weight of input sample ``tap`` at time ``fraction``. ``scale`` is the ratio of the rates, at most 1."""

    @abstractmethod
    def _length(self, samples: int) -> int:
        """Count the output samples that a number of input samples gives."""

    @staticmethod
    def _times(down: int, up: int) -> Float64s:  # noqa: ARG004
        """Each time from 0 to 1 at which outputs fall, in units of an input sample."""
        return np.arange(up + 1) / up

    @classmethod
    @lru_cache(_CACHED_TABLES)
    def _tabulate(cls, down: int, up: int) -> tuple[Float32s, int]:
        """A row of weights for evenly spaced times from 0 to 1, and how many taps come before sample 0.

        Outputs fall at ``up`` different times. Where that is too many rows, the kernel interpolates between fewer,
        which are still close enough for float32.
        """
        scale = min(1.0, up / down)
        half = math.ceil(cls.REACH / scale)
        taps = np.arange(-(-2 * half // TAP_GROUP) * TAP_GROUP) - (half - 1)
        phases = min(up, _TABLE_VALUES // len(taps))
        times = cls._times(down, up) if phases == up else np.linspace(0, 1, phases + 1)
        table = np.empty((phases + 1, len(taps)), np.float32)
        for rows in np.array_split(np.arange(phases + 1), 1 + table.size // 2**15):  # Keeps the temporaries small.
            table[rows] = cls._weights(times[rows, None], taps, scale)
        return table, half - 1

    def resample_chunk(self, samples: Float32s, last: bool, /) -> Float32s:  # noqa: FBT001
        """The samples that this block completes; after the last block, all that remain."""
        width = self._table.shape[1]
        seen = self._dropped + len(self._kept) + len(samples) - self._before
        kept = np.concatenate([self._kept, samples, np.zeros(width * last, np.float32)])
        whole_windows = self._dropped + len(kept) - width + 1
        stop = self._length(seen) if last else -(-whole_windows * self._up // self._down)
        out = np.empty(max(0, stop - self._made), np.float32)
        convolve(kept, self._made * self._down - self._dropped * self._up, self._down, self._up, self._table, out)
        self._made += len(out)
        drop = self._made * self._down // self._up - self._dropped
        self._kept, self._dropped = kept[drop:].copy(), self._dropped + drop
        return out


class Torchaudio(SincStream):
    """torchaudio's ``Resample`` with its defaults: six zero crossings under a Hann window."""

    _CROSSINGS, _ROLLOFF = 6, 0.99
    REACH = _CROSSINGS / _ROLLOFF

    @staticmethod
    def _weights(fractions: Float64s, taps: Int64s, scale: float) -> Float64s:
        cutoff, edge = scale * Torchaudio._ROLLOFF, Torchaudio._CROSSINGS
        time = np.clip((taps - fractions) * cutoff, -edge, edge)
        return np.asarray(cutoff * np.sinc(time) * np.cos(np.pi / 2 * time / edge) ** 2)

    @staticmethod
    def _times(down: int, up: int) -> Float64s:
        # torchaudio holds an output's place in the period in float32. At odd rates that jitter fills the empty bands.
        places = np.arange(up + 1) * pow(down, -1, up) % up / up
        return np.asarray(np.arange(up + 1) / up + (places.astype(np.float32) - places) * down)

    def _length(self, samples: int) -> int:
        exact = samples * self._up / self._down
        return math.ceil(np.float32(exact) if exact < 2**24 else exact)  # torchaudio rounds to float32 first.


class Resampy(SincStream):
    """resampy's default filter, ``kaiser_best``, as it has been since version 0.3."""

    REACH = 50
    _ROLLOFF, _BETA, _STEPS = 0.9173473712608761, 12.984585247040028, 2**13

    @staticmethod
    def _weights(fractions: Float64s, taps: Int64s, scale: float) -> Float64s:
        # resampy walks outwards through a table of its own in whole steps, which narrows the taps' spacing a little.
        spacing = int(scale * Resampy._STEPS) / Resampy._STEPS
        time = np.where(taps > 0, scale * (1 - fractions) + (taps - 1) * spacing, scale * fractions - taps * spacing)
        inside = np.maximum(0, 1 - (time / Resampy.REACH) ** 2)
        window = np.i0(Resampy._BETA * np.sqrt(inside)) / np.i0(Resampy._BETA) * (inside > 0)
        return np.asarray(scale * Resampy._ROLLOFF * np.sinc(Resampy._ROLLOFF * time) * window)

    def _length(self, samples: int) -> int:
        return samples * self._up // self._down
