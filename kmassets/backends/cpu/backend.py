"""The CPU's side of the backend interface: how rows are dealt to threads."""

import math
import threading
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise

import numpy as np

from kmassets.backends.cpu.groups import CpuGroupFitter
from kmassets.backends.cpu.proofs import prove_pruning, prove_screen, prove_sums
from kmassets.backends.cpu.pruning import (
    AXES_VALUES,
    Pruner,
    best_axes,
    has_main_axes,
    principal_axes,
    rows_worth_a_trial,
)
from kmassets.backends.cpu.screen import Precision, Screen, quickest_screen, readable_in_place, row_addresses
from kmassets.backends.cpu.sums import add_rows, order_by_label
from kmassets.backends.cpu.workers import Workers
from kmassets.compiled.processor import LANES
from kmassets.compiled.proof import read_only
from kmassets.core.arrays import MAX_WIDTH, Float32s, Float64s, Int64s, Labels, Matrix
from kmassets.core.backend import GroupFitter, Labeller, Tally
from kmassets.core.errors import InputError, numbered
from kmassets.core.exact import require_finite
from kmassets.core.origin import Origin
from kmassets.core.rows import Batch, Rows

_PROBE_ROWS = 48
_LEAST_TASK = 2**24  # Multiplications. Less is done before another thread wakes.
_MOST_TASK = 2**30
_TASK_VALUES = 2**21  # Bounds the copy that each thread makes of rows that are not float32.
_CHUNK_VALUES = 2**22  # The rows are still in cache when they are summed.


def _require_width(rows: Matrix, dim: int) -> None:
    """Refuse rows of another width than the centroids', or too wide: the kernels do not check what they read."""
    if rows.shape[1:] != (dim,) or not 1 <= dim <= MAX_WIDTH:
        cause = f"their shape is {rows.shape}, and the centroids have {dim:,} columns"
        raise InputError("frames", cause, f"Give both the same number of columns, from 1 to {MAX_WIDTH:,}")


def _row_work(centroids: Matrix) -> int:
    return int(centroids.size + 8 * centroids.shape[1] + 2048)


def _tasks(rows: int, centroids: Matrix, threads: int) -> list[slice]:
    """Cut rows into equal parts: as many for each thread, and enough that a slow thread delays little."""
    work = rows * _row_work(centroids)
    count = max(min(threads, work // _LEAST_TASK), work // _MOST_TASK, rows * centroids.shape[1] // _TASK_VALUES, 1)
    if count > threads:
        count += -count % threads
    size = -(-rows // count // _PROBE_ROWS) * _PROBE_ROWS or 1
    return [slice(start, start + size) for start in range(0, rows, size)]


class CpuBackend:
    """Labels and sums rows on the CPU's cores.

    :param precision: forces one screen, for tests and benchmarks. Labels are the same with any.
    """

    def __init__(self, threads: int, precision: Precision | None = None) -> None:
        self.name = f"cpu ({threads} thread{'s' * (threads > 1)})"
        self.workers, self._precision = Workers(threads), precision
        self.group_fitter: GroupFitter | None = CpuGroupFitter(self.workers)

    def screen(self, centroids: Matrix, origin: Origin, sample: Matrix, *, exact: bool) -> Screen:
        """Centroids prepared for rows like the sample."""
        if self._precision is None:
            screen = quickest_screen(centroids, origin, sample, self.workers, exact=exact)
        else:
            screen = Screen(centroids, origin, self._precision, self.workers)
        prove_screen(screen.precision)
        return screen

    def labeller(self, centroids: Matrix) -> Labeller:
        """See ``Backend``."""
        return CpuLabeller(centroids, self)

    def load(self, rows: Rows) -> "CpuDataset":
        """See ``Backend``."""
        return CpuDataset(rows, self)


class CpuLabeller:
    """Labels rows with fixed centroids. It tries pruning once it has had enough rows to repay the trial."""

    def __init__(self, centroids: Matrix, backend: CpuBackend) -> None:
        self._centroids, self._backend, self._lock = centroids, backend, threading.Lock()
        self._rows_to_preparing, self._rows_alone = 1.0, 2 * _LEAST_TASK // _row_work(centroids)
        self.screen: Screen

    def __call__(self, rows: Matrix) -> Labels:
        """See ``Labeller``."""
        _require_width(rows, self._centroids.shape[1])
        count = len(rows)
        labels = np.empty(count, np.int32)
        if count >= self._rows_to_preparing:
            with self._lock:
                self._prepare(rows)
        else:
            self._rows_to_preparing = max(1, self._rows_to_preparing - count)
        if count >= self._rows_alone:

            def label_part(part: slice) -> None:
                with numbered(range(count)[part]):
                    self.screen.label(rows[part], labels[part], exact=True)

            self._backend.workers.run(label_part, _tasks(count, self._centroids, self._backend.workers.threads))
        elif count:
            self.screen.label(rows, labels, exact=True)
        return labels

    def _prepare(self, rows: Matrix) -> None:
        sample = np.nan_to_num(rows[:: -(-len(rows) // _PROBE_ROWS)], posinf=0, neginf=0)
        if not hasattr(self, "screen"):
            screen = self._backend.screen(self._centroids, Origin.among(self._centroids), sample, exact=True)
            screen.drop_repeats()
            self.screen, self._rows_to_preparing = screen, rows_worth_a_trial(screen)
        if len(rows) >= self._rows_to_preparing:
            self._rows_to_preparing = math.inf
            centred, workers = self.screen.packed.centred, self._backend.workers
            if has_main_axes(centred, workers):
                _prune(self.screen, principal_axes(centred, workers), sample, watchful=True)


def _prune(screen: Screen, axes: Float32s, sample: Matrix, *, watchful: bool) -> None:
    if count := best_axes(screen, axes, sample):
        prove_pruning()
        screen.shortcut = Pruner(screen, axes[:count], watchful=watchful)


class CpuDataset:
    """A ``Dataset`` that reads float32 rows where they lie, and rows of other types through a small copy."""

    def __init__(self, rows: Rows, backend: CpuBackend) -> None:
        self.count, self.dim = rows.count, rows.dim
        self._rows, self._backend, self._workers = rows, backend, backend.workers
        self._sample = self.take(Batch(self.count, min(self.count, _PROBE_ROWS)).positions())
        self._origin = Origin.among(self._sample)
        self._in_place = rows.dtype == np.float32 and all(readable_in_place(part) for part in rows.parts if len(part))
        self._bases = np.array([part.__array_interface__["data"][0] for part in rows.parts])
        self._strides = np.array([part.strides[0] for part in rows.parts])

    @cached_property
    def _axes(self) -> Float32s:
        """The principal axes for pruning. They are the rows', so that every step and a resumed fit use the same."""
        rows = self.take(Batch(self.count, min(self.count, AXES_VALUES // self.dim)).positions())
        return principal_axes(np.pad(self._origin.move(rows), ((0, 0), (0, -self.dim % LANES))), self._workers)

    def take(self, positions: Int64s) -> Matrix:
        """See ``Dataset``."""
        taken = self._rows.take(positions)
        require_finite(taken, positions)
        return taken

    def gaps(self, centroids: Matrix, batch: Batch) -> Float64s:
        """See ``Dataset``."""
        return np.concatenate(list(self._add(centroids, batch, Tally.empty(*centroids.shape), exact=False)))

    def tally(self, centroids: Matrix, batch: Batch, *, exact: bool = False) -> Tally:
        """See ``Dataset``."""
        tally = Tally.empty(*centroids.shape)
        for _ in self._add(centroids, batch, tally, exact=exact):
            pass
        return tally

    def labels(self, centroids: Matrix, batch: Batch) -> Labels:
        """See ``Dataset``."""
        return np.concatenate([labels for _, _, labels in self._labelled(centroids, batch, exact=False)])

    def _add(self, centroids: Matrix, batch: Batch, tally: Tally, *, exact: bool) -> Iterator[Float64s]:
        """Add a batch to the tally chunk by chunk, yielding each chunk's gaps."""
        centroids = read_only(np.asarray(centroids, self._rows.dtype))
        prove_sums(centroids.dtype)
        for positions, addresses, labels in self._labelled(centroids, batch, exact=exact):
            yield self._sum(centroids, positions, addresses, labels, tally)

    def _labelled(self, centroids: Matrix, batch: Batch, *, exact: bool) -> Iterator[tuple[Int64s, Int64s, Labels]]:
        """Each chunk's positions, addresses and labels. The addresses hold until the next is asked for."""
        screen = self._backend.screen(np.asarray(centroids, self._rows.dtype), self._origin, self._sample, exact=exact)
        screen.drop_repeats()
        if batch.size >= rows_worth_a_trial(screen, has_axes=True):
            _prune(screen, self._axes, self._sample, watchful=False)  # Watching would let threads change a fit.
        for positions in batch.chunks(max(_CHUNK_VALUES // max(self.dim, 32), 1024 * self._workers.threads)):
            copy = None if self._in_place else self._rows.take(positions)
            if copy is None:
                part, index = self._rows.locate(positions)
                addresses = self._bases[part] + index * self._strides[part]
            else:
                addresses = row_addresses(copy)
            labels = self._label(screen, positions, addresses, copy, exact=exact)
            if self._rows.on_compared:
                self._rows.on_compared(len(positions) * len(centroids))
            yield positions, addresses, labels

    def _label(
        self, screen: Screen, positions: Int64s, addresses: Int64s, copy: Matrix | None, *, exact: bool
    ) -> Labels:
        labels = np.empty(len(positions), np.int32)

        def label_part(part: slice) -> None:
            if exact or copy is not None or not screen.label_at(addresses[part], labels[part]):
                with numbered(positions[part]):
                    rows = self._rows.take(positions[part]) if copy is None else copy[part]
                    screen.label(rows, labels[part], exact=exact)

        self._workers.run(label_part, _tasks(len(positions), screen.centroids, self._workers.threads))
        return labels

    def _sum(self, centroids: Matrix, positions: Int64s, addresses: Int64s, labels: Labels, tally: Tally) -> Float64s:
        ends, order, gaps = np.zeros(len(centroids), np.int64), np.empty_like(positions), np.empty(len(positions))
        order_by_label(labels, ends, order)
        weights = read_only(np.asarray(self._rows.weights_at(positions), np.float64))
        fields = tally.counts, tally.pulls, tally.errors, tally.extreme_rows, tally.extreme_distances
        # Threads take whole clusters, so that each sum has one writer.
        threads = min(self._workers.threads, 1 + len(positions) * self.dim // 2**19)
        cuts = [0, *(ends[labels[order[len(order) * part // threads]]] for part in range(1, threads)), len(order)]
        self._workers.run(
            lambda rows: add_rows(rows, addresses, positions, labels, weights, centroids, fields, gaps),
            [order[start:stop] for start, stop in pairwise(cuts)],
        )
        return gaps
