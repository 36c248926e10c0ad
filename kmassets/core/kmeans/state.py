"""Where a fit stands between two steps. Resuming from it gives the result of an undisturbed fit."""

from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import numpy as np

from kmassets.core.arrays import Float64s, Int64s, Matrix


class StepRecord(NamedTuple):
    """What one step saw, before it moved the centroids."""

    rows: int
    objective: float
    """Mean squared distance over the step's rows."""
    imbalance: float
    """1 when all clusters are of one size, k when one has every row."""
    splits: int
    """Centroids that the step moved to another cluster."""


@dataclass
class FitState:
    """Only arrays, so that it is stored without a pickle."""

    centroids: Matrix
    velocity: Matrix
    remembered: Float64s
    """How many rows each centroid is already the mean of."""
    parents: Int64s
    """Where the last centroids, which are on trial, were split from."""
    witnesses: Int64s
    history: Float64s
    """A ``StepRecord`` for each step taken."""

    @classmethod
    def starting_at(cls, centroids: Matrix) -> Self:
        """Before the first step."""
        k = len(centroids)
        none = np.empty(0, np.int64)
        return cls(centroids, np.zeros_like(centroids), np.zeros(k), none, np.full((k, 2), -1), np.empty((0, 4)))

    def arrays(self) -> dict[str, Matrix]:
        """The keyword arguments that rebuild it."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def records(self) -> list[StepRecord]:
        """The steps so far."""
        return [StepRecord(int(rows), *rest, int(splits)) for rows, *rest, splits in self.history.tolist()]  # type: ignore[call-arg]
