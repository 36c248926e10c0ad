"""Fits by groups: each group of rows gets some of the centroids, and is fitted alone. docs/fitting.md says why."""

import math
import threading
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kmassets.core.arrays import Float64s, Int64s, Labels, Matrix
from kmassets.core.backend import Backend, Dataset, GroupFitter
from kmassets.core.exact import squared_distances
from kmassets.core.kmeans.meter import Meter
from kmassets.core.kmeans.plan import LARGE_K
from kmassets.core.kmeans.state import FitState
from kmassets.core.rows import Batch, Rows

_COARSE_ROWS = 48  # For each group, in each step that places the groups.
_COARSE_STEPS = 5
_HELD_ROWS = 3  # Times k: the most rows that are held at once, which ``fit_bytes`` leaves room for.


class _Group(NamedTuple):
    positions: Int64s
    clusters: Int64s


def _centres(dataset: Dataset, count: int, steps: int, rng: np.random.Generator) -> tuple[Matrix, Float64s]:
    """Rough centres of ``count`` groups, and the mean squared distance to each."""
    seed = int(rng.integers(2**62))
    centres = dataset.take(Batch(dataset.count, count, seed).positions())
    for step in range(steps):
        tally = dataset.tally(centres, Batch(dataset.count, min(dataset.count, _COARSE_ROWS * count), seed + 1, step))
        sizes = np.maximum(tally.counts, 1)
        with np.errstate(all="ignore"):
            centres = np.nan_to_num((centres + tally.pulls / sizes[:, None]).astype(centres.dtype))
    return centres, tally.errors / sizes


def _members(labels: Labels, count: int = 0) -> list[Int64s]:
    """The positions of each label."""
    return np.split(np.argsort(labels, kind="stable"), np.bincount(labels, minlength=count).cumsum()[:-1])


def _neighbourhoods(backend: Backend, centroids: Matrix, rng: np.random.Generator) -> list[Int64s]:
    """The centroids in about √k groups. Each draw cuts between other neighbours."""
    k, points = len(centroids), backend.load(Rows([centroids]))
    groups = _members(points.labels(_centres(points, math.isqrt(k), 2, rng)[0], Batch(k, k)))
    return [group for group in groups if len(group)]


def _needs(centres: Matrix, sizes: Int64s, spreads: Float64s) -> Float64s:
    """Each group's claim on centroids: its error to the power D/(D+2), as k centroids cut an error by k^(2/D).

    What the centres cut it by gives D.
    """
    with np.errstate(all="ignore"):
        typical = np.median(spreads[spreads > 0]) if (spreads > 0).any() else 1
        cut = 1 + np.median(squared_distances(centres, centres.mean(axis=0))) / typical
        power = 1 / (1 + np.fmin(np.log(cut) / math.log(len(centres)), 2))
        return np.asarray((sizes * np.nan_to_num(spreads / typical).clip(1e-30, 1e30)) ** power)


def _shares(needs: Float64s, sizes: Int64s, k: int) -> Int64s:
    """Divide k in proportion to needs, but give each group at least 1, and no more than it has rows."""
    owners = np.repeat(np.arange(len(sizes)), sizes)
    ranks = np.arange(len(owners)) - np.repeat(sizes.cumsum() - sizes, sizes)
    turns = np.where(ranks, (ranks + 0.5) / needs[owners], 0)
    last = np.partition(turns, k - 1)[k - 1]
    chosen = np.concatenate([owners[turns < last], owners[turns == last]])[:k]
    return np.bincount(chosen, minlength=len(sizes))


@dataclass
class Round:
    """One step of a fit by groups. The first divides the rows, and each later one the clusters, with their rows."""

    backend: Backend
    dataset: Dataset
    state: FitState
    sweeps: int
    rng: np.random.Generator
    meter: Meter

    def run(self) -> int:
        """Improve the state in place; return how many centroids were relocated."""
        state, fitter, k = self.state, self.backend.group_fitter, len(self.state.centroids)
        assert fitter  # noqa: S101
        is_first = not len(state.labels)
        if k < LARGE_K:
            groups = [_Group(np.arange(self.dataset.count), np.arange(k))]
        else:
            groups = self._of_rows(k) if is_first else self._of_clusters(k)
            groups.sort(key=lambda group: -len(group.positions) * len(group.clusters))  # So threads end together.
        if is_first:
            state.labels = np.zeros(self.dataset.count, np.int32)
        seed, relocated, counting = int(self.rng.integers(2**62)), [0] * len(groups), threading.Lock()

        def fit(index: int) -> None:
            rng = np.random.default_rng([seed, index]) if is_first else None
            relocated[index] = self._fit(fitter, groups[index], rng)
            with counting:
                self.meter.compared(len(groups[index].positions) * k)

        largest = max((len(group.positions) for group in groups), default=1)
        fitter.each(fit, len(groups), max(1, _HELD_ROWS * k // largest))
        return sum(relocated)

    def _fit(self, fitter: GroupFitter, group: _Group, rng: np.random.Generator | None) -> int:
        state, (positions, clusters) = self.state, group
        start = rng or np.searchsorted(clusters, state.labels[positions]).astype(np.int32)
        centroids, labels, tally, relocated = fitter.fit(
            self.dataset.take(positions), len(clusters), start, self.sweeps
        )
        state.centroids[clusters], state.labels[positions] = centroids, clusters[labels]
        state.counts[clusters], state.errors[clusters] = tally.counts, tally.errors
        state.witnesses[clusters] = np.where(tally.extreme_rows >= 0, positions[tally.extreme_rows], -1)
        return relocated

    def _of_rows(self, k: int) -> list[_Group]:
        count = self.dataset.count
        with self.meter.aside():
            centres, spreads = _centres(self.dataset, math.isqrt(k), _COARSE_STEPS, self.rng)
            labels = self.dataset.labels(centres, Batch(count, count))
        parts = [
            (part, spread)
            for rows, spread in zip(_members(labels, len(centres)), spreads, strict=True)
            if len(rows)
            for part in np.array_split(rows, -(-len(rows) // (_HELD_ROWS * k)))
        ]
        sizes, spreads = np.array([len(part) for part, _ in parts]), np.array([spread for _, spread in parts])
        clusters = np.split(np.arange(k), _shares(_needs(centres, sizes, spreads), sizes, k).cumsum()[:-1])
        return [_Group(part, own) for (part, _), own in zip(parts, clusters, strict=True)]

    def _of_clusters(self, k: int) -> list[_Group]:
        counts, homes, count = self.state.counts, np.zeros(k, np.int32), 1
        for clusters in _neighbourhoods(self.backend, self.state.centroids, self.rng):
            held = clusters[counts[clusters] <= k]  # Group 0, of the clusters that are too large to hold, sits out.
            homes[held] = count + (counts[held].cumsum() - counts[held]) // ((_HELD_ROWS - 1) * k)
            count = max(count, homes[clusters].max() + 1)
        groups = map(_Group, _members(homes[self.state.labels], count), _members(homes, count))
        return [group for group in list(groups)[1:] if len(group.positions) > len(group.clusters) > 1]


def shrink(backend: Backend, state: FitState, rng: np.random.Generator) -> None:
    """Draw each centroid towards its neighbours' centre as far as the chance in a mean of few rows warrants.

    This is the James-Stein estimate. It moves a centroid by no more than its standard error, and one of a cluster
    that stands clear of its neighbours hardly at all.
    """
    centroids = state.centroids
    for group in _neighbourhoods(backend, centroids, rng):
        counts, own = np.maximum(state.counts[group], 1), centroids[group]
        with np.errstate(all="ignore"):
            offsets = own - own.mean(axis=0)
            squares = np.einsum("kd,kd->k", offsets, offsets, dtype=np.float64)
            errors = state.errors[group]
            # A cluster's variance, with its neighbours' counting as one more row, over its rows.
            noise = (errors + errors.sum() / (counts - 1).sum()) / counts**2
            shares = np.minimum(noise / (noise + squares.mean()), np.sqrt(noise / squares))
            moved = own - offsets * shares.astype(own.dtype)[:, None]
        if np.isfinite(moved).all():
            centroids[group] = moved
