"""Moves that Lloyd's steps cannot make: splitting clusters, merging them, and putting unused centroids to work."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from kmassets.core.arrays import Float64s, Int64s, Labels, Matrix
from kmassets.core.backend import Backend, Dataset, Tally
from kmassets.core.exact import distances_to_labels, squared_distances
from kmassets.core.kmeans.seeding import draw
from kmassets.core.kmeans.state import FitState
from kmassets.core.rows import Batch

_SPLIT_STEP = 0.2
_OFFERS = 4  # Far rows that are looked at for each unused centroid.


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


def employ_unused(backend: Backend, dataset: Dataset, state: FitState, project: Callable[[Matrix], Matrix]) -> Int64s:
    """Move centroids in place until each is the nearest of some row; return those for which no row is left.

    The state's witnesses were members, which nearly always settles it without reading other rows.
    """
    centroids, label = state.centroids, backend.labeller(state.centroids)
    rows = _witnesses(dataset, state.witnesses[:, 0])
    labels = label(rows)
    if not len(unused := _unused(labels, len(centroids))):
        return unused
    worst = np.argsort(-state.errors[: len(centroids)], kind="stable")[: _OFFERS * len(unused)]
    far = _witnesses(dataset, state.witnesses[np.concatenate([unused, worst]), 1])
    rows, labels, refreshed = np.concatenate([rows, far]), np.concatenate([labels, label(far)]), False
    del label
    distances, tried = distances_to_labels(rows, centroids, labels), set[bytes]()
    while len(unused := _unused(labels, len(centroids))):
        if targets := _worst_served(rows, distances, len(unused), tried, project):
            moved = unused[: len(targets)]
            centroids[moved], refreshed = targets, False
            rivals = moved[backend.labeller(centroids[moved])(rows)].astype(np.int32)
            offered = distances_to_labels(rows, centroids, rivals)
            won = (offered < distances) | ((offered == distances) & (rivals < labels))
            labels[won], distances[won] = rivals[won], offered[won]
        elif refreshed:
            break
        else:
            members = dataset.tally(centroids, Batch(dataset.count, dataset.count), exact=True).extreme_rows
            rows, refreshed = _witnesses(dataset, members), True
            labels = backend.labeller(centroids)(rows)
            distances = distances_to_labels(rows, centroids, labels)
    return unused


def _witnesses(dataset: Dataset, positions: Int64s) -> Matrix:
    return dataset.take(np.unique(positions[positions >= 0]))


def _unused(labels: Labels, k: int) -> Int64s:
    return np.flatnonzero(np.bincount(labels, minlength=k) == 0)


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
