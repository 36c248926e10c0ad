"""Rows that stay on their nodes. A step sends centroids out, and gets sums and counts back."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple, TypeVar

import numpy as np

from kmassets.core.arrays import Float64s, Int64s, Labels, Matrix
from kmassets.core.backend import Dataset, Tally
from kmassets.core.rows import Batch
from kmassets.execution.ray.cluster import Cluster, Seat
from kmassets.execution.ray.worker import Shared, Worker

T = TypeVar("T")


class Stretch(NamedTuple):
    """Consecutive rows of the sample that one worker holds."""

    start: int
    stop: int
    load: Callable[[Worker], Dataset]
    what: str
    """The file to name if nobody can reach it."""
    nodes: frozenset[str]
    seat: Seat


class _Group(NamedTuple):
    """The stretches that one call serves, and that move together if their node dies."""

    first: Stretch
    rows: int
    shared: Shared


_Loaded = list[tuple[int, int, Dataset]]


class RayDataset:
    """A ``Dataset`` on many nodes. Sums are merged by node, so a fit's last bits follow the cluster's layout."""

    def __init__(self, cluster: Cluster, stretches: Sequence[Stretch], dim: int) -> None:
        self.count, self.dim, self._cluster = stretches[-1].stop, dim, cluster
        grouped = defaultdict(list)
        for stretch in stretches:
            if stretch.stop > stretch.start:
                grouped[stretch.seat, stretch.nodes].append(stretch)
        self._groups = [
            _Group(
                own[0],
                sum(stretch.stop - stretch.start for stretch in own),
                cluster.share(f"rows {number}", partial(_load, [stretch[:3] for stretch in own])),
            )
            for number, own in enumerate(grouped.values())
        ]
        self._pool = ThreadPoolExecutor(len(self._groups))

    def take(self, positions: Int64s) -> Matrix:
        """See ``Dataset``."""
        parts = [part for parts in self._each(_take, positions) for part in parts]
        taken = np.empty((len(positions), self.dim), np.result_type(*(rows for _, rows in parts)))
        for places, rows in parts:
            taken[places] = rows
        return taken

    def labels(self, centroids: Matrix, batch: Batch) -> Labels:
        """See ``Dataset``."""
        return self._of_each_row("labels", centroids, batch)

    def gaps(self, centroids: Matrix, batch: Batch) -> Float64s:
        """See ``Dataset``."""
        return self._of_each_row("gaps", centroids, batch)

    def _of_each_row(self, method: str, centroids: Matrix, batch: Batch) -> Matrix:
        found = self._each(_of_each_row, method, self._cluster.broadcast(centroids), batch)
        by_start = dict(part for parts in found for part in parts)
        return np.concatenate([by_start[start] for start in sorted(by_start)])

    def tally(self, centroids: Matrix, batch: Batch, *, exact: bool = False) -> Tally:
        """See ``Dataset``."""
        tallies = self._each(_tally, self._cluster.broadcast(centroids), batch, exact, share=batch.size / self.count)
        return reduce(Tally.merge, filter(None, tallies))

    def _each(self, work: Callable[..., T], *arguments: object, share: float = 0) -> list[T]:
        def call(group: _Group) -> T:
            where = group.first
            return self._cluster.call(
                work,
                group.shared,
                *arguments,
                what=where.what,
                nodes=where.nodes,
                prefer=where.seat,
                rows=round(group.rows * share),
            )

        return list(self._pool.map(call, self._groups))


def _load(stretches: list[tuple[int, int, Callable[[Worker], Dataset]]], worker: Worker) -> _Loaded:
    return [(start, stop, load(worker)) for start, stop, load in stretches]


def _take(worker: Worker, shared: Shared, positions: Int64s) -> list[tuple[Int64s, Matrix]]:
    parts = []
    for start, stop, dataset in worker.built(shared):
        places = np.flatnonzero((start <= positions) & (positions < stop))
        parts.append((places, dataset.take(positions[places] - start)))
    return parts


def _of_each_row(
    worker: Worker, shared: Shared, method: str, centroids: Matrix, batch: Batch
) -> list[tuple[int, Matrix]]:
    windows = ((start, dataset, batch.window(start, stop)) for start, stop, dataset in worker.built(shared))
    return [(start, getattr(dataset, method)(centroids, window)) for start, dataset, window in windows if window.size]


def _tally(worker: Worker, shared: Shared, centroids: Matrix, batch: Batch, exact: bool) -> Tally | None:  # noqa: FBT001
    total = None
    for start, stop, dataset in worker.built(shared):
        if (window := batch.window(start, stop)).size:
            tally = dataset.tally(centroids, window, exact=exact)
            tally.extreme_rows[tally.extreme_rows >= 0] += start
            total = tally if total is None else total.merge(tally)
    # Pulls are small beside the centroids that they move, so the centroids' type loses nothing and halves the bytes.
    return total and replace(total, pulls=total.pulls.astype(centroids.dtype, copy=False))
