"""Per-centroid sums in float64 whose bits no block size changes: no atomic adds, and a fixed order for every sum."""

from typing import Self

import numpy as np
import torch
from torch import Tensor

from kmassets.core.arrays import Float64s, Int64s
from kmassets.core.backend import Tally

_NEAREST_AND_FARTHEST = np.array([1.0, -1.0])


def squared_norms(differences: Tensor) -> Tensor:
    """Summed by folding the columns in half. The order of ``sum`` changes with the number of rows."""
    squares, width = differences.square(), differences.shape[1]
    while width > 1:
        half = width // 2
        squares[:, :half].add_(squares[:, width - half : width])
        width -= half
    return squares[:, 0].clone()


class Sums:
    """A tally in the making, whose large part stays on a device."""

    def __init__(self, k: int) -> None:
        self._k = k
        self._table: Tensor | None = None
        """(k, d + 2): pulls, then counts and errors."""
        empty = Tally.empty(k, 0)
        self._extreme_rows, self._extreme_distances = empty.extreme_rows, empty.extreme_distances

    def add_rows(
        self, rows: Tensor, centroids: Tensor, labels: Tensor, positions: Int64s, weights: Tensor | None
    ) -> None:
        """Continue each centroid's sums with its rows, one after another."""
        terms = torch.ones((len(rows), rows.shape[1] + 2), dtype=torch.float64, device=rows.device)
        differences = terms[:, :-2].copy_(rows).sub_(centroids[labels])
        terms[:, -1] = distances = squared_norms(differences)
        if weights is not None:
            terms *= weights[:, None]
        self._add_extremes(labels, distances, positions)
        if self._table is not None:
            terms = torch.cat([self._table, terms])
            labels = torch.cat([torch.arange(self._k, device=rows.device), labels])
        labels, order = labels.sort(stable=True)
        offsets = torch.searchsorted(labels, torch.arange(self._k + 1, device=rows.device))
        # For a matrix, one thread adds up each column of each segment from first to last, on CUDA as on the CPU.
        self._table = torch.segment_reduce(terms[order], "sum", offsets=offsets, unsafe=True)

    def add(self, later: Self) -> None:
        """Add the sums of later rows, from any device."""
        if self._table is None:
            self._table = later._table
        elif later._table is not None:
            self._table += later._table.to(self._table.device)
        self._keep_extremes(later._extreme_rows, later._extreme_distances)

    def tally(self, dim: int) -> Tally:
        """The result, on the host."""
        table = np.zeros((self._k, dim + 2)) if self._table is None else self._table.cpu().numpy()
        return Tally(table[:, -2], table[:, :-2], table[:, -1], self._extreme_rows, self._extreme_distances)

    def _add_extremes(self, labels: Tensor, distances: Tensor, positions: Int64s) -> None:
        last, members = len(labels) - 1, labels[:, None].expand(-1, 2)
        signed = torch.stack([distances, -distances], dim=1)
        least = signed.new_full((self._k, 2), torch.inf).scatter_reduce_(0, members, signed, "amin")
        holders = torch.arange(len(labels), device=labels.device)[:, None].where(signed == least[labels], last)
        first = labels.new_full((self._k, 2), last).scatter_reduce_(0, members, holders, "amin")
        self._keep_extremes(positions[first.cpu().numpy()], least.cpu().numpy() * _NEAREST_AND_FARTHEST)

    def _keep_extremes(self, rows: Int64s, distances: Float64s) -> None:
        beyond = distances * _NEAREST_AND_FARTHEST < self._extreme_distances * _NEAREST_AND_FARTHEST
        self._extreme_rows[beyond], self._extreme_distances[beyond] = rows[beyond], distances[beyond]
