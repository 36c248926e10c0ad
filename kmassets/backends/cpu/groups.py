"""The CPU's ``GroupFitter``: one call of a kernel for each group, and a group to a thread."""

from collections.abc import Callable

import numpy as np

from kmassets.backends.cpu.hartigan import Clusters, Trials, hartigan
from kmassets.backends.cpu.products import ROW_TERMS
from kmassets.backends.cpu.proofs import prove_screen, prove_sums
from kmassets.backends.cpu.screen import PRECISIONS, Screen, row_addresses
from kmassets.backends.cpu.sums import add_rows
from kmassets.backends.cpu.workers import Workers, aligned_zeros
from kmassets.compiled.proof import read_only
from kmassets.compiled.tile import TILE_ROWS
from kmassets.core.arrays import Labels, Matrix
from kmassets.core.backend import GroupFit, Tally
from kmassets.core.origin import Origin

_BYTES_FROM = 96  # Columns. Narrower rows are screened as int16.
_DARING = 1.5  # A trial split shows less than it will gain, and a merge costs less once its rows have moved.
_ORIGIN_POINTS = 24


class CpuGroupFitter:
    """See ``GroupFitter``."""

    def __init__(self, workers: Workers) -> None:
        self._workers = workers

    def each(self, work: Callable[[int], None], groups: int, at_once: int) -> None:
        """See ``GroupFitter``."""
        self._workers.run(work, range(groups), at_once)

    def fit(self, rows: Matrix, k: int, start: Labels | np.random.Generator, sweeps: int) -> GroupFit:
        """See ``GroupFitter``."""
        count, dim = rows.shape
        if isinstance(start, np.ndarray):
            labels, seeds = start.astype(np.int32), np.empty(0, np.int64)
        else:
            labels, seeds = np.full(count, -1, np.int32), start.choice(count, k, replace=False)
        darings = np.zeros(sweeps, np.float32)
        darings[min(len(seeds), 1) : -max(1, sweeps // 4)] = _DARING
        origin = Origin.among(rows[:: -(-count // _ORIGIN_POINTS)])
        precision = PRECISIONS[:2][-1] if dim < _BYTES_FROM else PRECISIONS[-1]
        prove_screen(precision)
        screen = Screen(rows[:k], origin, precision, self._workers)  # The kernel packs its own means there.
        source, frame = screen.for_kernel(rows)
        block = self._workers.scratch(precision, screen.centroids.shape, screen.new_block)
        centred = aligned_zeros((count + TILE_ROWS, block.centred.shape[1]), np.float32)
        codes = centred if precision == "float32" else aligned_zeros(centred.shape, block.codes.dtype)
        whole = block._replace(centred=centred, codes=codes, terms=np.zeros((len(codes), ROW_TERMS), np.float32))
        means = aligned_zeros((3 * k, centred.shape[1]), np.float32)
        counts, errors, reaches, gains, costs = np.zeros((5, k), np.float32)
        (farthest, partners), targets = np.zeros((2, k), np.int32), np.zeros(2 * k, np.int32)
        shares = np.ones(block.floors.shape[1], np.float32)
        clusters = Clusters(labels, means[:k], counts, row_addresses(means[:k]), shares, errors, reaches, farthest)
        trials = Trials(means[k:], np.zeros(2 * k, np.float32), np.empty_like(labels), gains, costs, partners, targets)
        scratch = block.codes[:1], block.codes.view(np.int32)[0]
        frames = frame, screen.moved
        relocated = hartigan(
            row_addresses(source), frames, whole, screen.packed, scratch, clusters, trials, darings, seeds
        )
        with np.errstate(all="ignore"):
            near = np.nan_to_num((means[:k, :dim] / np.float64(origin.gain) + origin.centre).astype(rows.dtype))
            return _measured(rows, labels, read_only(near), relocated)


def _measured(rows: Matrix, labels: Labels, near: Matrix, relocated: int) -> GroupFit:
    """The clusters of these labels in float64, from points ``near`` their means."""
    prove_sums(rows.dtype)
    tally, every = Tally.empty(*near.shape), np.arange(len(rows))
    fields = tally.counts, tally.pulls, tally.errors, tally.extreme_rows, tally.extreme_distances
    add_rows(
        every, row_addresses(rows), every, labels, read_only(np.ones(len(rows))), near, fields, np.empty(len(rows))
    )
    moves = tally.pulls / np.maximum(tally.counts, 1)[:, None]
    tally.errors[:] = np.fmax(tally.errors - np.einsum("kd,kd->k", moves, tally.pulls), 0)
    centroids = (near + moves).astype(rows.dtype)
    return GroupFit(centroids if np.isfinite(centroids).all() else near, labels, tally, relocated)
