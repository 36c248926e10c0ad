"""Centroids on a device, with what a screen needs to bound its own rounding.

A centroid's score for a row is ``|c|^2 / 2 - x.c`` in the origin's coordinates, and the lowest score is the nearest.
Screens compute floors: scores less the largest possible error. Only a centroid whose floor is under the ceiling of
the lowest one can win.
"""

import numpy as np
import torch
from torch import Tensor

from kmassets.backends.gpu.devices import Device
from kmassets.core.arrays import Matrix
from kmassets.core.exact import repeated_centroids
from kmassets.core.origin import Origin

UNDECIDED = -1
FAR_ROW, FAR_SCORE, FAR_CENTROID = 1e24, 1e28, 1e30
"""Squares. A row within the first, with a score under the second, is never nearest to a centroid beyond the third."""
UNDERFLOW = 1e-28
"""More than float32 can lose near zero."""


class Bounds:
    """Centroids as given, and the origin to which they and the rows are moved."""

    def __init__(self, centroids: Matrix, origin: Origin, device: Device) -> None:
        self.on_host, self.origin = centroids, origin
        self.k, self.dim = centroids.shape
        self.slack = (2 * self.dim + 32) * 2.0**-24
        """Times ``|x|^2 + |c|^2``, a bound on all float32 rounding in a score, in any order of summing."""
        self.given, self.centre = device.upload(centroids), device.upload(origin.centre)
        with np.errstate(all="ignore"):
            signatures = centroids[:, :: -(-self.dim // 8)].astype(np.float64, order="C").sum(axis=1)
        self.repeats = repeated_centroids(centroids, signatures)
        """Copies of an earlier centroid never win, and would make every row near them a close call."""

    def moves_in_float32(self, rows: Tensor) -> bool:
        """Whether float32 arithmetic moves these rows with a single rounding."""
        return rows.dtype == torch.float32 and self.origin.fits_float32

    def move(self, rows: Tensor) -> Tensor:
        """Rows in the origin's coordinates, as float32."""
        precise = rows if self.moves_in_float32(rows) else rows.double()
        return (precise - self.centre).mul_(self.origin.gain).float()
