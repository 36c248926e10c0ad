"""Mergeable mean and variance of each column."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from kmassets.core.arrays import Float64s, Matrix, working_type

VARIANCE_FLOOR = 1e-20  # Kaldi's, WeNet's and ESPnet's.


@dataclass(frozen=True, eq=False)
class Moments:
    """Count, mean and centred squares in float64, which merge without cancellation."""

    count: float | None
    """Frames. None when read from a file that keeps only the mean and the deviation."""
    mean: Float64s
    variance: Float64s
    """Population variance, not floored."""

    @classmethod
    def of(cls, rows: Matrix) -> Self:
        """The moments of (count, columns) values, computed in float64."""
        return cls(len(rows), rows.mean(0, np.float64), rows.var(0, np.float64))

    @classmethod
    def from_sums(cls, count: float, sums: Float64s, squares: Float64s) -> Self:
        """The moments behind the raw sums that most toolkits store."""
        mean = sums / count
        return cls(count, mean, np.maximum(squares / count - mean**2, 0.0))

    @property
    def std(self) -> Float64s:
        """Standard deviation, floored so that dividing by it is finite."""
        return np.sqrt(np.maximum(self.variance, VARIANCE_FLOOR))

    @property
    def floored_columns(self) -> list[int]:
        """Columns that are constant, or as good as."""
        return [int(column) for column in np.flatnonzero(self.variance < VARIANCE_FLOOR)]

    def normalise(self, frames: Matrix) -> Matrix:
        """Zero mean and unit variance, computed in float64 and rounded to the frames' working type."""
        result = np.empty(frames.shape, working_type(frames.dtype))
        with np.errstate(all="ignore"):
            return np.divide(frames - self.mean, self.std, out=result, casting="same_kind")

    def part(self, index: int, parts: int) -> "Moments":
        """The moments of one of several equal runs of columns, such as one layer's."""
        return Moments(self.count, np.split(self.mean, parts)[index], np.split(self.variance, parts)[index])

    def merge(self, other: "Moments") -> "Moments":
        """The statistics of both sets of frames together."""
        if self.count is None or other.count is None:
            raise ValueError("Statistics without a frame count cannot be merged.")
        count = self.count + other.count
        share = other.count / count
        step = other.mean - self.mean
        variance = (1 - share) * (self.variance + share * step**2) + share * other.variance
        return Moments(count, self.mean + share * step, variance)
