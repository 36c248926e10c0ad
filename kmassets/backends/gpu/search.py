"""Exact labels from torch operations: screen in float32, narrow in float64, and leave near-ties to the definition."""

import os
from functools import cached_property
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from kmassets.backends.gpu import sums
from kmassets.backends.gpu.bounds import FAR_CENTROID, FAR_ROW, FAR_SCORE, UNDERFLOW, Bounds
from kmassets.backends.gpu.devices import BLOCK_VALUES
from kmassets.core.errors import NonFiniteError
from kmassets.core.exact import settle

_FEWEST_SCORES, _MOST_SCORES = 2**18, 2**26
_FEWEST_PAIRS = 256


def product_type(place: torch.device) -> torch.dtype:
    """float32, unless the user lets torch round its products to TF32 or bfloat16. Their setting is left alone."""
    flags = getattr(torch.backends.cuda if place.type == "cuda" else torch.backends.mkldnn, "matmul", None)
    precision = getattr(flags, "fp32_precision", None) or torch.get_float32_matmul_precision()
    overrides = (os.environ.get(name, "0") for name in ("NVIDIA_TF32_OVERRIDE", "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE"))
    is_full = precision in {"none", "ieee", "highest"} and all(value == "0" for value in overrides)
    return torch.float32 if is_full else torch.float64


class Search:
    """Labels and sums rows that are on the centroids' device. Its memory follows the rows' own, never rows times k."""

    def __init__(self, bounds: Bounds) -> None:
        self.bounds = bounds

    def label(self, rows: Tensor) -> Tensor:
        """int32 labels of one or more contiguous float32 or float64 rows. Raises ``NonFiniteError``."""
        bounds, kind = self.bounds, product_type(rows.device)
        distinct, centroids, centroid_squares, biases = self._screened
        centroids, biases = centroids.to(kind), biases.to(kind)
        tile = max(1, min(max(4 * rows.numel(), _FEWEST_SCORES), _MOST_SCORES) // bounds.k)
        labels = torch.empty(len(rows), dtype=torch.int32, device=rows.device)
        for start in range(0, len(rows), tile):
            part = rows[start : start + tile]
            moved = bounds.move(part).to(kind)
            squares = torch.linalg.vector_norm(moved, dim=1).square()
            floors = torch.addmm(biases, moved, centroids.T, alpha=-1)
            lowest, best = floors.min(dim=1)
            limits = lowest + bounds.slack * (2 * centroid_squares[best] + 3 * squares) + UNDERFLOW
            in_range = (squares < FAR_ROW) & (limits < FAR_SCORE)
            runners_up = floors.scatter_(1, best[:, None], torch.inf).amin(dim=1)
            close = (~(in_range & (runners_up > limits))).nonzero()[:, 0]
            if len(close):
                close_rows = part[close]
                if len(bad := close[~close_rows.isfinite().all(dim=1)]):
                    raise NonFiniteError(start + int(bad[0]))
                candidates = (floors[close] <= limits[close, None]) | (~in_range[close, None] & distinct)
                candidates.scatter_(1, best[close, None], value=True)
                best[close] = self._decide(close_rows, candidates, min(len(part), BLOCK_VALUES // bounds.dim))
            labels[start : start + tile] = best
        return labels

    def distances(self, rows: Tensor, labels: Tensor) -> Tensor:
        """Each row's float64 squared distance to the centroid that its label names."""
        return sums.squared_norms(rows.double() - self.bounds.given[labels])

    def add_rows(self, table: Tensor, rows: Tensor, labels: Tensor, positions: Tensor, weights: Tensor) -> None:
        """Continue a table of ``sums`` with labelled rows."""
        sums.add_rows(table, rows, self.bounds.given, labels, positions, weights)

    @cached_property
    def _screened(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Which centroids are distinct; then the moved centroids, their squares and their floors' constant part."""
        bounds = self.bounds
        distinct = bounds.given.new_ones(bounds.k, dtype=torch.bool)
        if bounds.repeats:
            distinct[bounds.repeats] = False
        moved = bounds.move(bounds.given)
        squares = moved.double().square().sum(dim=1)
        screened = distinct & (squares < FAR_CENTROID)
        biases = (squares * (0.5 - bounds.slack)).where(screened, torch.inf)
        return distinct, moved.where(screened[:, None], 0), squares.where(screened, 0).float(), biases.float()

    def _decide(self, rows: Tensor, candidates: Tensor, most_pairs: int) -> Tensor:
        """Each row's nearest candidate, taking about ``most_pairs`` distances at a time."""
        groups = candidates.sum(dim=1).cumsum(0).cpu().numpy() // max(most_pairs, _FEWEST_PAIRS)
        cuts = [*np.flatnonzero(np.diff(groups, prepend=-1)).tolist(), len(rows)]
        return torch.cat([self._narrow(rows[start:stop], candidates[start:stop]) for start, stop in pairwise(cuts)])

    def _narrow(self, rows: Tensor, candidates: Tensor) -> Tensor:
        bounds = self.bounds
        row, centroid = candidates.nonzero(as_tuple=True)
        distances = rows[row].double().sub_(bounds.given[centroid]).square_().sum(dim=1)
        least = distances.new_full((len(rows),), torch.inf).scatter_reduce_(0, row, distances, "amin")
        # These sums and the definition's differ in their order, so each may be off by a rounding for each column.
        alive = (distances <= least[row] * (1 + (bounds.dim + 8) * 2.0**-51) + 1e-300).nonzero()[:, 0]
        row, centroid = row[alive], centroid[alive]
        if len(alive) == len(rows):
            return centroid
        labels = row.new_zeros(len(rows)).scatter_reduce_(0, row, centroid, "amax")
        tied = (row.bincount() > 1)[row]
        tied_rows, index = row[tied].unique(return_inverse=True)
        settled = np.empty(len(tied_rows), np.int32)
        pairs = torch.stack([index, centroid[tied]], dim=1).cpu().numpy()
        settle(rows[tied_rows].cpu().numpy(), bounds.on_host, pairs, settled)
        labels[tied_rows] = torch.as_tensor(settled, dtype=torch.int64, device=rows.device)
        return labels
