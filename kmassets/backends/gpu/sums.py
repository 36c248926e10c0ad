"""Per-centroid sums in float64 whose bits no block size changes: no atomic adds, and a fixed order for every sum.

They lie on a device as one table with a line for each centroid: its pull, then its count and error, the distances of
its nearest and farthest rows, and their positions plus one. A table of zeros has seen no row.
"""

import numpy as np
import torch
from torch import Tensor

from kmassets.core.arrays import Float64s
from kmassets.core.backend import Tally

EXTRA_COLUMNS = 6
FOLDS = 6
_SUMS, _DISTANCES, _NUMBERS = slice(None, -4), slice(-4, -2), slice(-2, None)


def empty_table(centroids: Tensor) -> Tensor:
    """A table of sums to which no row has been added."""
    return centroids.new_zeros((len(centroids), centroids.shape[1] + EXTRA_COLUMNS), dtype=torch.float64)


def squared_norms(differences: Tensor) -> Tensor:
    """Each row's squared norm, summed in a fixed order. That of ``sum`` changes with the number of rows."""
    partial = differences.new_zeros((len(differences), 2**FOLDS))
    for squares in differences.square().split(2**FOLDS, dim=1):
        partial[:, : squares.shape[1]].add_(squares)
    for _ in range(FOLDS):
        partial = partial[:, ::2] + partial[:, 1::2]
    return partial[:, 0]


def by_label(labels: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The rows in the order of their labels, and the k + 1 bounds between labels."""
    labels, order = labels.sort(stable=True)
    return order, torch.searchsorted(labels, torch.arange(k + 1, dtype=labels.dtype, device=labels.device))


def add_rows(
    table: Tensor, rows: Tensor, centroids: Tensor, labels: Tensor, positions: Tensor, weights: Tensor
) -> None:
    """Continue each centroid's sums with its rows, one after another."""
    k = len(table)
    terms = table.new_ones((k + len(rows), rows.shape[1] + 2))
    terms[:k] = table[:, _SUMS]
    terms[k:, -1] = distances = squared_norms(terms[k:, :-2].copy_(rows).sub_(centroids[labels]))
    terms[k:] *= weights[:, None]
    order, offsets = by_label(torch.cat([torch.arange(k, dtype=labels.dtype, device=labels.device), labels]), k)
    # For a matrix, one thread adds up each column of each segment from first to last, on CUDA as on the CPU.
    table[:, _SUMS] = torch.segment_reduce(terms[order], "sum", offsets=offsets, unsafe=True)

    members, signed = labels.long()[:, None].expand(-1, 2), torch.stack([distances, -distances], dim=1)
    least = signed.new_full((k, 2), torch.inf).scatter_reduce_(0, members, signed, "amin")
    holders = (positions + 1)[:, None].where(signed == least[labels], torch.iinfo(torch.int64).max)
    first = positions.new_zeros((k, 2)).scatter_reduce_(0, members, holders, "amin", include_self=False)
    _keep_extremes(table, least.abs(), first.double())


def add_table(table: Tensor, later: Tensor) -> None:
    """Add the sums of later rows, from any device."""
    later = later.to(table.device)
    table[:, _SUMS].add_(later[:, _SUMS])
    _keep_extremes(table, later[:, _DISTANCES], later[:, _NUMBERS])


def _keep_extremes(table: Tensor, distances: Tensor, numbers: Tensor) -> None:
    beyond = torch.stack([distances[:, 0] < table[:, -4], distances[:, 1] > table[:, -3]], dim=1)
    beyond = (numbers > 0) & (beyond | (table[:, _NUMBERS] == 0))
    table[:, _DISTANCES] = distances.where(beyond, table[:, _DISTANCES])
    table[:, _NUMBERS] = numbers.where(beyond, table[:, _NUMBERS])


def as_tally(table: Float64s) -> Tally:
    """The ``Tally`` that a table of sums holds, once it has reached the host."""
    positions = table[:, _NUMBERS].astype(np.int64) - 1
    distances = np.where(positions >= 0, table[:, _DISTANCES], Tally.empty(1, 0).extreme_distances)
    return Tally(table[:, -6].copy(), table[:, :-6], table[:, -5].copy(), positions, distances)
