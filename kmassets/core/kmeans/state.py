"""Where a fit stands between two steps. Resuming from it gives the result of an undisturbed fit."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import numpy as np

from kmassets.core.arrays import Float64s, Int64s, Labels, Matrix
from kmassets.core.backend import Tally


class StepRecord(NamedTuple):
    """What one step saw, before it moved the centroids."""

    rows: int
    objective: float
    """Mean squared distance over the step's rows."""
    imbalance: float
    """1 when all clusters are of one size, k when one has every row."""
    splits: int
    """Centroids that the step moved to another cluster."""

    @classmethod
    def of(cls, clusters: "Tally | FitState", rows: int, splits: int) -> "StepRecord":
        """Sum up a step's clusters."""
        counts, errors = clusters.counts, clusters.errors
        weight = counts.sum()
        imbalance = len(counts) * np.square(counts / weight).sum()
        return cls(rows, float(errors.sum() / weight), float(imbalance), splits)


@dataclass
class FitState:
    """One restart's centroids and history. It holds only arrays, so that it is stored without a pickle."""

    centroids: Matrix
    velocity: Matrix
    remembered: Float64s
    """How many rows each centroid is already the mean of."""
    parents: Int64s
    """Where the last centroids, which are on trial, were split from."""
    witnesses: Int64s
    counts: Float64s
    """Of each cluster at the last step, as are the errors."""
    errors: Float64s
    labels: Labels
    """Of every row, in a fit by groups."""
    history: Float64s
    """A ``StepRecord`` for each step taken."""

    @classmethod
    def starting_at(cls, centroids: Matrix) -> Self:
        """The state of a fit that has these centroids and has taken no step."""
        k = len(centroids)
        velocity, witnesses = np.zeros(centroids.shape, centroids.dtype), np.full((k, 2), -1)
        parents, labels, history = np.empty(0, np.int64), np.empty(0, np.int32), np.empty((0, 4))
        return cls(centroids, velocity, np.zeros(k), parents, witnesses, np.zeros(k), np.zeros(k), labels, history)

    @property
    def records(self) -> list[StepRecord]:
        """The steps so far."""
        return [StepRecord(int(step[0]), step[1], step[2], int(step[3])) for step in self.history.tolist()]


@dataclass
class Progress:
    """All that a checkpoint holds: the restart under way, and the best of those before it."""

    restart: int = 0
    state: FitState | None = None
    best: FitState | None = None
    best_objective: float = np.inf

    def to_arrays(self) -> dict[str, Matrix]:
        """The named arrays that a checkpoint stores, and that ``from_arrays`` takes."""
        arrays = {"restart": np.array(self.restart), "best_objective": np.array(self.best_objective)}
        for name, state in (("state", self.state), ("best", self.best)):
            arrays |= {f"{name}.{key}": value for key, value in (vars(state) if state else {}).items()}
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Matrix]) -> Self:
        """Rebuild it from a checkpoint."""
        state, best = (
            FitState(*(arrays[f"{name}.{field.name}"] for field in fields(FitState)))
            if f"{name}.centroids" in arrays
            else None
            for name in ("state", "best")
        )
        return cls(int(arrays["restart"]), state, best, float(arrays["best_objective"]))
