"""All that the k-means loop and the stages may assume about where the arithmetic runs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

import numpy as np

from kmassets.core.arrays import Float64s, Int64s, Labels, Matrix
from kmassets.core.rows import Batch, Rows

Labeller = Callable[[Matrix], Labels]
"""Exact labels for rows of any real type. Raises ``NonFiniteError``. Safe to call from several threads."""


@dataclass(frozen=True)
class Tally:
    """What the rows of one batch say about each centroid."""

    counts: Float64s
    """(k,) rows, or their weight."""
    pulls: Float64s
    """(k, d) weighted sum of row minus centroid. Unlike a sum of rows, it stays precise far from the origin."""
    errors: Float64s
    """(k,) weighted sum of squared distances."""
    extreme_rows: Int64s
    """(k, 2) positions of the nearest and the farthest member, the first among equals; -1 without members."""
    extreme_distances: Float64s
    """(k, 2) their squared distances."""

    @classmethod
    def empty(cls, k: int, dim: int) -> Self:
        """A tally to which no row has been added."""
        extremes = np.full((k, 2), (np.inf, -1.0))
        return cls(np.zeros(k), np.zeros((k, dim)), np.zeros(k), np.full((k, 2), -1, np.int64), extremes)

    def merge(self, other: "Tally") -> "Tally":
        """The tally of both sets of rows together."""
        further = other.extreme_distances * (1, -1) < self.extreme_distances * (1, -1)
        return Tally(
            self.counts + other.counts,
            self.pulls + other.pulls,
            self.errors + other.errors,
            np.where(further, other.extreme_rows, self.extreme_rows),
            np.where(further, other.extreme_distances, self.extreme_distances),
        )


class Dataset(Protocol):
    """Rows that a backend has prepared for a fit. Results never depend on threads, memory or the rows' layout.

    Unless ``exact``, a row may go to a centroid that is only very nearly its nearest.
    ``NonFiniteError`` gives a row's position.
    """

    count: int
    dim: int

    def take(self, positions: Int64s) -> Matrix:
        """A copy of some rows, in the working type."""

    def labels(self, centroids: Matrix, batch: Batch) -> Labels:
        """Each row's centroid."""

    def gaps(self, centroids: Matrix, batch: Batch) -> Float64s:
        """Each row's squared distance to its centroid, times its weight."""

    def tally(self, centroids: Matrix, batch: Batch, *, exact: bool = False) -> Tally:
        """Assign the rows, and return sums and counts."""


class GroupFit(NamedTuple):
    """Clusters of a few rows. An empty one has a finite centroid."""

    centroids: Matrix
    labels: Labels
    tally: Tally
    """Its errors are about the centroids."""
    relocated: int


class GroupFitter(Protocol):
    """Fits groups of rows that are few enough to hold whole."""

    def fit(self, rows: Matrix, k: int, start: Labels | np.random.Generator, sweeps: int) -> GroupFit:
        """Improve given labels of finite rows, or clusters that are drawn."""

    def each(self, work: Callable[[int], None], groups: int, at_once: int) -> None:
        """Work on every group, and on at most so many at once."""


class Backend(Protocol):
    """Does the arithmetic of labelling and fitting, on the CPU or on GPUs."""

    name: str
    group_fitter: GroupFitter | None
    """None on a device that is quicker on all rows and centroids at once."""

    def labeller(self, centroids: Matrix) -> Labeller:
        """Prepare finite centroids once, for any number of calls."""

    def load(self, rows: Rows) -> Dataset:
        """Prepare rows for the many steps of a fit."""
