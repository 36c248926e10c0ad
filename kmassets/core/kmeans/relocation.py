"""Moves that Lloyd's steps cannot make: splitting clusters, merging them, and putting unused centroids to work."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from kmassets.core.arrays import Float64s, Int64s, Matrix
from kmassets.core.backend import Backend, Dataset, Tally
from kmassets.core.exact import distances_to_labels, squared_distances
from kmassets.core.kmeans.seeding import draw
from kmassets.core.rows import Batch

_SPLIT_STEP = 0.2


def split(
    dataset: Dataset, centroids: Matrix, tally: Tally, rows: int, among: Int64s, count: int, rng: np.random.Generator
) -> tuple[Int64s, Matrix]:
    """Choose at most ``count`` clusters with large errors, and give each a new centroid towards its farthest row.

    :param rows: how many the tally is of.
    :param among: the clusters of the tally that ``centroids`` stand for. The choice is returned as indices into it.
    """
    errors, farthest = tally.errors[among], tally.extreme_rows[among, 1]
    with np.errstate(all="ignore"):
        parents = draw((errors / errors.max()) ** 4, count, rng)
        parents = parents[errors[parents] > 0]
        parents = parents[np.argsort(farthest[parents])]
        # A row that costs more than a whole cluster does is of another group, so the centroid goes all the way.
        apart = tally.extreme_distances[among[parents], 1] * (tally.counts.sum() / rows) > np.median(errors)
    step = np.where(apart, 1, _SPLIT_STEP).astype(centroids.dtype)[:, None]
    return parents, centroids[parents] * (1 - step) + dataset.take(farthest[parents]) * step


def merge(
    backend: Backend, centroids: Matrix, counts: Float64s, parents: Int64s, k: int, rng: np.random.Generator
) -> NDArray[np.bool_]:
    """Merge in place the pairs whose union adds the least error; return which ``k`` centroids remain.

    The last centroids were split from ``parents``. Undoing a split is always among the choices, so a split stays
    only if some other pair is cheaper to merge.
    """
    remaining = np.ones(len(centroids), bool)
    while surplus := int(remaining.sum()) - k:
        leaving, staying = np.array_split(rng.permutation(np.flatnonzero(remaining)), 2)
        neighbours = staying[backend.labeller(centroids[staying])(centroids[leaving])]
        leaving = np.concatenate([leaving, np.arange(len(centroids) - len(parents), len(centroids))])
        staying, parents = np.concatenate([neighbours, parents]), parents[:0]
        shares = counts[leaving] / (counts[leaving] + counts[staying])
        with np.errstate(invalid="ignore"):
            costs = shares * counts[staying] * squared_distances(centroids[leaving], centroids[staying])
        merged = _disjoint_pairs(leaving, staying, np.argsort(costs, kind="stable"), surplus)
        gone, kept, share = leaving[merged], staying[merged], shares[merged, None]
        centroids[kept] = centroids[kept] * (1 - share) + centroids[gone] * share
        remaining[gone] = False
    return remaining


def _disjoint_pairs(left: Int64s, right: Int64s, order: Int64s, count: int) -> list[int]:
    chosen: list[int] = []
    taken: set[int] = set()
    for index, *pair in zip(order.tolist(), left[order].tolist(), right[order].tolist(), strict=True):
        if taken.isdisjoint(pair):
            taken.update(pair)
            chosen.append(index)
            if len(chosen) == count:
                break
    return chosen


def employ_unused(
    backend: Backend, dataset: Dataset, centroids: Matrix, witnesses: Int64s, project: Callable[[Matrix], Matrix]
) -> Int64s:
    """Move centroids in place until each is the nearest of some row; return those for which no row is left.

    ``witnesses`` are rows known to have been members, which nearly always settles it without reading others.
    """
    rows, refreshed = dataset.take(np.unique(witnesses[witnesses >= 0])), False
    tried: set[bytes] = set()
    while True:
        labels = backend.labeller(centroids)(rows)
        unused = np.flatnonzero(np.bincount(labels, minlength=len(centroids)) == 0)
        if not len(unused):
            return unused
        targets = _worst_served(rows, distances_to_labels(rows, centroids, labels), len(unused), tried, project)
        if targets:
            centroids[unused[: len(targets)]], refreshed = targets, False
        elif refreshed:
            return unused
        else:
            members = dataset.tally(centroids, Batch(dataset.count, dataset.count), exact=True).extreme_rows
            rows, refreshed = dataset.take(np.unique(members[members >= 0])), True


def _worst_served(
    rows: Matrix, distances: Float64s, count: int, tried: set[bytes], project: Callable[[Matrix], Matrix]
) -> list[Matrix]:
    """New places for centroids: rows that are far from theirs. None is offered twice, so the search ends."""
    targets = []
    for row in np.argsort(-distances, kind="stable")[: np.count_nonzero(distances)]:
        target = project(rows[row : row + 1])[0]
        if target.tobytes() not in tried:
            tried.add(target.tobytes())
            targets.append(target)
            if len(targets) == count:
                break
    return targets
