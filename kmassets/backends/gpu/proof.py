"""A kernel labels and sums a few made-up rows on a device before it is given real ones."""

from typing import Any, NamedTuple

import numpy as np

from kmassets.backends.gpu import sums
from kmassets.backends.gpu.bounds import Bounds
from kmassets.backends.gpu.devices import Device
from kmassets.backends.gpu.search import Search
from kmassets.core.origin import Origin

_ROWS, _K = 160, 136  # More than one tile of each.
_SUMMED_K = 3


class WrongResultError(Exception):
    """A kernel ran, and its answer is not the known one."""


class Task(NamedTuple):
    """What a kernel is wanted for. Triton compiles other code for each width and type."""

    dim: int
    row_type: np.dtype[Any]
    centroid_type: np.dtype[Any]
    with_sums: bool


def prove(kernel: type[Search], device: Device, task: Task) -> None:
    """Raise unless the kernel is exact.

    The values are whole numbers, so that float64 gives the answers exactly, in any order of summing. Most rows lie
    halfway between two centroids, or one step from there.
    """
    rng, dim = np.random.default_rng(0), task.dim
    centroids = 2.0 * rng.integers(-2000, 2000, (_K, dim))
    rows = centroids[rng.integers(_K, size=(2, _ROWS))].mean(axis=0)
    rows[np.arange(_ROWS), rng.integers(dim, size=_ROWS)] += rng.integers(-1, 2, _ROWS)
    rows[::4] = rng.integers(-4000, 4000, (_ROWS // 4, dim))
    given = centroids.astype(task.centroid_type)
    origin = Origin.among(given[:16])
    with device.active():
        sent = device.upload(rows.astype(task.row_type))
        labels = device.fetch(kernel(Bounds(given, origin, device)).label(sent))
        if not np.array_equal(labels, (np.square(centroids).sum(axis=1) - 2 * rows @ centroids.T).argmin(axis=1)):
            raise WrongResultError("it gave wrong labels for a few test rows")
        if not task.with_sums:
            return
        few, groups = kernel(Bounds(given[:_SUMMED_K], origin, device)), labels % _SUMMED_K
        table = sums.empty_table(few.bounds.given)
        few.add_rows(table, sent, device.send(groups), device.send(np.arange(_ROWS)), table.new_ones(_ROWS))
        differences = rows - centroids[groups]
        terms = np.column_stack([differences, np.ones(_ROWS), np.square(differences).sum(axis=1)])
        if not np.array_equal(device.fetch(table)[:, : dim + 2], np.eye(_SUMMED_K)[groups].T @ terms):
            raise WrongResultError("it gave wrong sums for a few test rows")
