"""Exact labels and sums by the Triton kernels. The few rows that they leave go through the torch search."""

import threading

import torch
from torch import Tensor

from kmassets.backends.gpu import kernels, sum_kernels, sums
from kmassets.backends.gpu.bounds import FAR_CENTROID, FAR_ROW, UNDECIDED, Bounds
from kmassets.backends.gpu.search import Search
from kmassets.core.errors import NonFiniteError

_PADDING, _COLUMNS = 128, 64  # Codes come in whole multiples of these, which every tile divides.
_UNFUSED = {"enable_fp_fusion": False}  # A fused multiply-add would give other bits than torch.
TILES: dict[str, dict[str, int]] = {
    "encode": {"tile_rows": 16, "tile_columns": _COLUMNS, "num_warps": 4},
    "screen": {"tile_rows": 128, "tile_centroids": 128, "tile_columns": _COLUMNS, "num_warps": 4, "num_stages": 3},
    "shortlist": {"tile_rows": 64, "tile_centroids": 128, "tile_columns": _COLUMNS, "num_warps": 4, "num_stages": 3},
    "narrow": {"tile_rows": 16, "tile_columns": _COLUMNS, "num_warps": 4},
    "measure": {"tile_rows": 8, "folds": sums.FOLDS, "num_warps": 4, **_UNFUSED},
    "add_rows": {"tile_columns": 64, "num_warps": 1, **_UNFUSED},
}
_launching = threading.Lock()  # Triton's interpreter has global state. A real launch returns at once.


def _grid(kernel: str, rows: int) -> tuple[int]:
    return (-(-rows // TILES[kernel]["tile_rows"]),)


class FusedSearch(Search):
    """A ``Search`` that screens in float16 on the tensor cores."""

    def __init__(self, bounds: Bounds) -> None:
        super().__init__(bounds)
        self._width = bounds.dim + -bounds.dim % _COLUMNS
        codes, squares, norms = self._encode(bounds.given, FAR_CENTROID)
        if bounds.repeats:
            squares[bounds.repeats] = torch.inf
        self._centroids = codes, squares, norms, bounds.slack, bounds.k

    def label(self, rows: Tensor) -> Tensor:
        """See ``Search``."""
        labels = self.screen(rows)
        if int(labels.min()) == UNDECIDED:
            left = (labels == UNDECIDED).nonzero()[:, 0]
            try:
                labels[left] = super().label(rows[left])
            except NonFiniteError as error:
                raise NonFiniteError(int(left[error.row])) from None
        return labels

    def screen(self, rows: Tensor) -> Tensor:
        """The labels that the kernels alone can prove, and ``UNDECIDED`` for the rest."""
        count, width = len(rows), self._width
        codes, squares, norms = self._encode(rows, FAR_ROW)
        labels, counts = rows.new_empty(count, dtype=torch.int32), rows.new_empty(count, dtype=torch.int32)
        queue = labels.new_zeros(1), rows.new_empty(count, dtype=torch.int64)
        limits, candidates = squares.new_empty(count), labels.new_empty((count, kernels.MOST_CANDIDATES.value))
        with _launching:
            kernels.screen[_grid("screen", count)](
                codes, squares, norms, *self._centroids, count, labels, *queue, limits, width, **TILES["screen"]
            )
            kernels.shortlist[_grid("shortlist", count)](
                codes, norms, *self._centroids, *queue, limits, candidates, counts, width, **TILES["shortlist"]
            )
            kernels.narrow[_grid("narrow", count)](
                rows, self.bounds.given, *queue, candidates, counts, labels, self.bounds.dim, **TILES["narrow"]
            )
        return labels

    def distances(self, rows: Tensor, labels: Tensor) -> Tensor:
        """See ``Search``."""
        distances = rows.new_empty(len(rows), dtype=torch.float64)
        with _launching:
            sum_kernels.measure[_grid("measure", len(rows))](
                rows, self.bounds.given, labels, len(rows), distances, self.bounds.dim, **TILES["measure"]
            )
        return distances

    def add_rows(self, table: Tensor, rows: Tensor, labels: Tensor, positions: Tensor, weights: Tensor) -> None:
        """See ``Search``."""
        bounds, distances = self.bounds, self.distances(rows, labels)
        members, tiles = sums.by_label(labels, bounds.k), -(-bounds.dim // TILES["add_rows"]["tile_columns"])
        with _launching:
            sum_kernels.add_rows[bounds.k, tiles + 1](
                table, rows, bounds.given, *members, weights, distances, positions, bounds.dim, **TILES["add_rows"]
            )

    def _encode(self, rows: Tensor, far: float) -> tuple[Tensor, Tensor, Tensor]:
        bounds, padded = self.bounds, len(rows) + -len(rows) % _PADDING
        source = rows, bounds.centre, bounds.origin.gain
        if not bounds.moves_in_float32(rows):
            source = bounds.move(rows), rows.new_zeros(bounds.dim, dtype=torch.float32), 1.0
        codes = rows.new_empty((padded, self._width), dtype=torch.float16)
        squares, norms = rows.new_empty(padded, dtype=torch.float32), rows.new_empty(padded, dtype=torch.float32)
        with _launching:
            kernels.encode[_grid("encode", padded)](
                *source, far, len(rows), codes, squares, norms, bounds.dim, self._width, **TILES["encode"]
            )
        return codes, squares, norms
