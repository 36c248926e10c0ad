"""Each kernel works a small case before its first use in a process, and must agree with float64.

The cases hold numbers of few digits, so float64 is exact in any order and the results must be equal.
"""

from functools import cache

import numpy as np

from kmassets.backends.cpu.products import RUN_WORDS
from kmassets.backends.cpu.pruning import AXES, Pruner, principal_axes
from kmassets.backends.cpu.screen import Precision, Screen, row_addresses
from kmassets.backends.cpu.sums import add_rows, order_by_label
from kmassets.backends.cpu.workers import Workers
from kmassets.compiled.processor import LANES
from kmassets.compiled.proof import read_only, require_right, trial_rows
from kmassets.compiled.tile import PANEL
from kmassets.core.backend import Tally
from kmassets.core.origin import Origin


@cache
def prove_screen(precision: Precision) -> None:
    """Check that the search without pruning gives float64's labels."""
    _prove_labels(precision, pruned=False)


@cache
def prove_pruning() -> None:
    """Check that the pruned search, and the kernels that prepare it, give float64's labels."""
    _prove_labels("int8", pruned=True)


def _prove_labels(precision: Precision, *, pruned: bool) -> None:
    """Label a case with more than a block of rows, a panel of centroids and a run of columns, and check it."""
    k, dim = PANEL + LANES + 3, 4 * RUN_WORDS + 5
    centroids, noise = 2 * trial_rows(2 * k, dim, np.float32).reshape(2, k, dim)
    # Each centroid wins a row outright. Rows midway between two, or very near there, need the finer steps.
    midway = (centroids + np.roll(centroids, 1, axis=0)) / 2
    midway[4:] += noise[4:] / 2**13
    rows = np.concatenate([noise[:12], midway, centroids + noise])
    labels = np.full(len(rows), -1, np.int32)
    screen = Screen(centroids, Origin.among(centroids), precision, Workers(1))
    if pruned:
        screen.shortcut = Pruner(screen, principal_axes(screen.packed.centred, screen.workers)[: AXES[0]])
    screen.label(rows, labels, exact=True)
    wide = centroids.astype(np.float64)
    scores = np.square(wide).sum(axis=1) - 2 * np.einsum("rd,kd->rk", rows.astype(np.float64), wide)
    require_right("pruned labels" if pruned else f"labels in {precision}", (labels, scores.argmin(axis=1)))


@cache
def prove_sums(dtype: np.dtype[np.floating]) -> None:
    """Check that the summing kernel gives float64's sums, for rows and centroids of this type."""
    k, count = 3, 11
    values = trial_rows(k + count, 2 * LANES + 3, dtype)
    centroids, rows, positions = read_only(values[:k]), values[k:], np.arange(count)
    labels, weights = (positions**2 // 5 % k).astype(np.int32), positions % 4 + 1.0
    ends, order = np.zeros(k, np.int64), np.zeros(count, np.int64)
    order_by_label(labels, ends, order)
    require_right("sorting by label", (order, labels.argsort(kind="stable")), (ends, np.bincount(labels).cumsum()))

    tally, gaps = Tally.empty(*centroids.shape), np.zeros(count)
    fields = tally.counts, tally.pulls, tally.errors, tally.extreme_rows, tally.extreme_distances
    add_rows(order, row_addresses(rows), positions, labels, read_only(weights), centroids, fields, gaps)
    differences = rows.astype(np.float64) - centroids[labels]
    distances, members = np.square(differences).sum(axis=1), labels == np.arange(k)[:, None]
    own = np.where(members, distances, np.inf), np.where(members, -distances, np.inf)
    extremes = np.stack([each.argmin(axis=1) for each in own], axis=1)
    require_right(
        "a fit's sums",
        (gaps, weights * distances),
        (tally.counts, np.bincount(labels, weights)),
        (tally.pulls, np.einsum("kr,rd->kd", members * weights, differences)),
        (tally.errors, np.bincount(labels, weights * distances)),
        (tally.extreme_rows, extremes),
        (tally.extreme_distances, distances[extremes]),
    )
