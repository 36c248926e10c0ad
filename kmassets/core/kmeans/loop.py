"""The steps of a fit, on the rows of any backend."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kmassets.core.arrays import Int64s, Matrix
from kmassets.core.backend import Backend, Dataset, Tally
from kmassets.core.kmeans.groups import Round, shrink
from kmassets.core.kmeans.meter import Meter
from kmassets.core.kmeans.plan import FitSettings, Step
from kmassets.core.kmeans.relocation import employ_unused, merge, split
from kmassets.core.kmeans.seeding import seed_centroids, seeding_rows
from kmassets.core.kmeans.state import FitState, Progress, StepRecord
from kmassets.core.rows import Batch

_ON_TRIAL = 0.08  # Spare centroids while exploring, as a share of k.
_DAMPING = 2  # Rows' worth of weight that a centroid keeps, against the noise of small batches.
_PROBE_ROWS, _LEAST_REDUNDANCY, _MOST_REDUNDANCY = 128, 1.1, 4
_CONVERGED = 1e-5
_HUGE_ERROR = 1e50  # Beyond it, a move or its momentum could overflow float32.

Start = Matrix | Callable[[], Matrix]
"""Centroids to improve, or what draws them for each restart."""
Until = Callable[[Matrix, FitState], bool]
"""Whether a restart ends, given the centroids before its last step and the state after it."""


def unit_length(rows: Matrix) -> Matrix:
    """Rows scaled onto the unit sphere, in their own type. A row of zeros stays."""
    norms = np.sqrt(np.square(rows, dtype=np.float64).sum(axis=1, keepdims=True))
    return np.asarray(rows / np.where(norms > 0, norms, 1), rows.dtype)


@dataclass
class Loop:
    """The steps of every restart on one dataset."""

    backend: Backend
    dataset: Dataset
    settings: FitSettings
    steps: list[Step]
    start: Start | None
    progress: Progress
    meter: Meter
    until: Until | None = None
    shrinkings: int = 0

    def run(self, on_step: Callable[[Progress, StepRecord], None]) -> tuple[FitState, Int64s]:
        """Take the steps that remain; return the best restart and the centroids that no row uses."""
        progress = self.progress
        while progress.best is None or progress.restart < self.settings.restarts:
            state = progress.state = progress.state or self._first_state()
            while len(state.history) < len(self.steps) and not self._converged(state):
                before = state.centroids.copy() if self.until else state.centroids
                with self.meter.part(self.steps[len(state.history)].rows):
                    record = self._step(state)
                on_step(progress, record)
                if self.until and self.until(before, state):
                    break
            objective = self._objective(state.centroids) if self.settings.restarts > 1 else 0.0
            if progress.best is None or objective < progress.best_objective:
                progress.best, progress.best_objective = state, objective
            progress.restart, progress.state = progress.restart + 1, None
        best = progress.best
        if self.shrinkings:
            best, rng = replace(best, centroids=best.centroids.copy()), self._rng(0)
            for _ in range(self.shrinkings):
                shrink(self.backend, best, rng)
        return best, employ_unused(self.backend, self.dataset, best, self._project)

    @cached_property
    def _redundancy(self) -> float:
        """How much larger a batch must be to make up for copies of rows, as of silence, which say nothing new."""
        rows = self.dataset.take(Batch(self.dataset.count, min(self.dataset.count, _PROBE_ROWS)).positions())
        ratio = len(rows) / len({row.tobytes() for row in rows})
        return min(ratio, _MOST_REDUNDANCY) if ratio > _LEAST_REDUNDANCY else 1

    def _rng(self, step: int) -> np.random.Generator:
        return np.random.default_rng([self.settings.seed, self.progress.restart, step])

    def _project(self, centroids: Matrix) -> Matrix:
        return unit_length(centroids) if self.settings.spherical else centroids

    def _spare(self, step: int) -> int:
        """How many centroids beyond k take part in a step."""
        exploring = self.start is None and step < len(self.steps) and self.steps[step].kind == "explore"
        k = self.settings.k
        return min(int(_ON_TRIAL * k) + 1, self.dataset.count - k) if exploring and k > 1 else 0

    def _first_state(self) -> FitState:
        if self.steps[0].kind == "groups":
            first = self.dataset.take(np.zeros(1, np.int64))
            return FitState.starting_at(np.zeros((self.settings.k, self.dataset.dim), first.dtype))
        if self.start is None:
            with self.meter.part(seeding_rows(self.settings.k, self.dataset.count)):
                centroids = seed_centroids(self.dataset, self.settings.k + self._spare(0), self._rng(0))
        else:
            start = self.start() if callable(self.start) else self.start
            centroids = start.astype(self.dataset.take(np.zeros(1, np.int64)).dtype, order="C")
        return FitState.starting_at(self._project(centroids))

    def _converged(self, state: FitState) -> bool:
        """Whether the last passes of an effort's schedule have stopped gaining."""
        done = len(state.history)
        if self.settings.passes is not None or done < 2 or self.steps[done - 2].kind != "lloyd":
            return False
        before, after = state.records[-2:]
        return not after.splits and after.objective >= before.objective * (1 - _CONVERGED)

    def _objective(self, centroids: Matrix) -> float:
        """The summed error by which restarts are compared, on the same rows for each."""
        rows = min(self.dataset.count, 8 * self.steps[-1].rows)
        return float(self.dataset.tally(centroids, Batch(self.dataset.count, rows, self.settings.seed)).errors.sum())

    def _step(self, state: FitState) -> StepRecord:
        index = len(state.history)
        step, rng = self.steps[index], self._rng(index + 1)
        if step.kind == "groups":
            splits = Round(self.backend, self.dataset, state, step.sweeps, rng, self.meter).run()
        else:
            rows = max(step.rows, min(int(step.rows * self._redundancy), self.dataset.count // 2))
            step = step._replace(rows=rows)
            splits = self._batch_step(state, step, index, rng)
        record = StepRecord.of(state, step.rows, splits)
        state.history = np.vstack([state.history, record])
        return record

    def _batch_step(self, state: FitState, step: Step, index: int, rng: np.random.Generator) -> int:
        batch = Batch(self.dataset.count, step.rows, self.settings.seed + self.progress.restart + 1, index)
        tally = self.dataset.tally(state.centroids, batch, exact=self.settings.passes is not None)
        self._move(state, tally, step)
        state.witnesses = np.where(tally.extreme_rows >= 0, tally.extreme_rows, state.witnesses)
        if step.kind == "lloyd":
            splits = self._split_into(np.flatnonzero(tally.counts == 0), state, tally, step.rows, rng)
        elif self.start is not None:
            # A small group is absent from many batches, so a given centroid may sit out a third of them.
            overdue = 3 * index >= sum(step.kind != "lloyd" for step in self.steps)
            idle = np.flatnonzero((state.witnesses[:, 0] < 0) & overdue)
            splits = self._split_into(idle, state, tally, step.rows, rng)
        else:
            splits = self._exchange(state, tally, step.rows, self._spare(index + 1), rng)
        state.centroids = self._project(state.centroids)
        state.counts, state.errors = tally.counts, tally.errors
        return splits

    def _move(self, state: FitState, tally: Tally, step: Step) -> None:
        """Move each centroid towards the mean of its rows."""
        kept = _DAMPING * tally.counts.sum() / step.rows
        match step.kind:
            case "lloyd":
                divisor = tally.counts
            case "average":
                state.remembered = 0.85 * (1 - step.rows / self.dataset.count) * state.remembered + tally.counts
                divisor = state.remembered
            case _:
                state.remembered, divisor = tally.counts / 2 + kept, tally.counts + kept
        pulls, rates = self._pulls(state.centroids, tally), 1 / np.where(divisor > 0, divisor, 1)[:, None]
        if not tally.errors.max() < _HUGE_ERROR:
            with np.errstate(all="ignore"):
                state.centroids = np.nan_to_num((state.centroids + pulls * rates).astype(state.centroids.dtype))
            return
        move = np.empty_like(state.centroids)
        np.multiply(pulls, rates, out=move, casting="same_kind")
        rows_each = step.rows / self.settings.k
        if step.kind in {"explore", "refine"} and rows_each > 10:
            # Momentum crosses flat ground quickly, but would only amplify the noise of a few rows.
            state.velocity *= 0.85 * (rows_each - 10) / (rows_each + 40)
            state.velocity += move
            move = state.velocity
        state.centroids += move

    def _pulls(self, centroids: Matrix, tally: Tally) -> Matrix:
        """How far its rows pull each centroid. On the sphere they aim at the mean's direction, not at the mean."""
        if not self.settings.spherical:
            return tally.pulls
        counts = tally.counts[:, None]
        return np.asarray((unit_length(centroids * counts + tally.pulls) - centroids) * counts)

    def _split_into(self, empty: Int64s, state: FitState, tally: Tally, rows: int, rng: np.random.Generator) -> int:
        if not len(empty):
            return 0
        _, children = split(self.dataset, state.centroids, tally, rows, np.arange(len(tally.counts)), len(empty), rng)
        state.centroids[empty[: len(children)]] = children
        return len(children)

    def _exchange(self, state: FitState, tally: Tally, rows: int, spare: int, rng: np.random.Generator) -> int:
        """Merge back down to k and put new splits on trial. Return how many of the last trial's splits stayed."""
        k = self.settings.k
        if len(state.centroids) == k and not spare:
            return 0
        # A small group is absent from many batches, and must not look free to merge then.
        counts = tally.counts + 0.5 * tally.counts.sum() / rows
        remaining = merge(self.backend, state.centroids, counts, state.parents, k, rng)
        stayed = int(np.count_nonzero(remaining[k:][: len(state.parents)] & remaining[state.parents]))
        kept = np.flatnonzero(remaining)
        centroids = state.centroids[kept]
        state.parents, children = split(self.dataset, centroids, tally, rows, kept, spare, rng)
        sources = np.concatenate([kept, kept[state.parents]])
        state.centroids = np.concatenate([centroids, children])
        state.velocity, state.remembered = state.velocity[sources], state.remembered[sources]
        state.witnesses = state.witnesses[sources]
        return stayed
