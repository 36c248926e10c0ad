"""Coordinates in which float32 serves, wherever the data lies and however large it is."""

import math
from typing import NamedTuple, Self

import numpy as np

from kmassets.core.arrays import Float32s, Matrix, working_type

_POINTS = 128
_MAX_EXPONENT = 400  # Further out, float64 distances themselves overflow, and only brute force agrees with them.


class Origin(NamedTuple):
    """``(row - centre) * gain`` puts typical rows at a distance of about 1. Any choice gives the same labels."""

    centre: Matrix
    gain: float
    """A power of two, so that it adds no rounding."""

    @classmethod
    def among(cls, points: Matrix) -> Self:
        """An origin amid finite points, which a few far ones do not move."""
        sample = points[:: -(-len(points) // _POINTS)].astype(np.float64)
        with np.errstate(all="ignore"):
            reach = np.abs(sample - sample.mean(axis=0)).max(axis=1)
            near = sample[~(reach > 4 * np.sort(reach)[len(reach) // 2])]
            centre = np.nan_to_num(near.mean(axis=0)).astype(working_type(points.dtype))
            spread = float(np.abs(near - centre).max())
        exponent = math.frexp(spread)[1]
        return cls(centre, 2.0 ** -max(-_MAX_EXPONENT, min(exponent, _MAX_EXPONENT)))

    @property
    def fits_float32(self) -> bool:
        """Whether float32 rows can be moved here in float32 arithmetic."""
        return self.centre.dtype == np.float32 and 2.0**-60 < self.gain < 2.0**60

    def move(self, rows: Matrix) -> Float32s:
        """Rows of any type in these coordinates, rounded only at the end."""
        with np.errstate(all="ignore"):
            moved = np.subtract(rows, self.centre, dtype=np.float64, order="C")
            return np.multiply(moved, self.gain, out=np.empty(moved.shape, np.float32), casting="same_kind")
