"""Exact labels with the Triton kernels in front. The few rows that they leave go through the torch search."""

import threading

import torch
from torch import Tensor

from kmassets.backends.gpu import kernels
from kmassets.backends.gpu.bounds import UNDECIDED, Bounds
from kmassets.backends.gpu.search import Search
from kmassets.core.errors import NonFiniteError

ENCODE_TILES = {"tile_rows": 32, "tile_columns": 64}
SCREEN_TILES = {"tile_rows": 128, "tile_centroids": 128, "tile_columns": 64}
OPTIONS = {"num_warps": 8, "num_stages": 3, "enable_fp_fusion": True}
_launching = threading.Lock()  # Triton's interpreter has global state. A real launch returns at once.


def _whole_tiles(size: int, tile: str) -> int:
    return size + -size % SCREEN_TILES[tile]


class FusedSearch(Search):
    """Screens in float16 on the tensor cores."""

    def __init__(self, bounds: Bounds) -> None:
        super().__init__(bounds)
        self._shape = {"dim": bounds.dim, "width": _whole_tiles(bounds.dim, "tile_columns")}
        self._norms = bounds.squares.sqrt().clamp_(min=kernels.LEAST_NORM.value)
        padded = _whole_tiles(bounds.k, "tile_centroids"), self._shape["width"]
        self._codes = bounds.moved.new_zeros(padded, dtype=torch.float16)
        self._codes[: bounds.k, : bounds.dim] = bounds.moved * (kernels.CODE_NORM.value / self._norms[:, None])

    def label(self, rows: Tensor) -> Tensor:
        """See ``Search``."""
        labels = self.screen(rows)
        left = (labels == UNDECIDED).nonzero()[:, 0]
        try:
            labels[left] = super().label(rows[left])
        except NonFiniteError as error:
            raise NonFiniteError(int(left[error.row])) from None
        return labels

    def screen(self, rows: Tensor) -> Tensor:
        """The labels that the kernels alone can prove, and ``UNDECIDED`` for the rest."""
        bounds, count = self.bounds, len(rows)
        source = rows, bounds.centre, bounds.origin.gain
        if not bounds.moves_in_float32(rows):
            source = bounds.move(rows), bounds.moved.new_zeros(bounds.dim), 1.0
        padded = _whole_tiles(count, "tile_rows")
        codes = rows.new_empty((padded, self._shape["width"]), dtype=torch.float16)
        codes[count:] = 0
        squares, labels = rows.new_empty(count, dtype=torch.float32), rows.new_empty(count, dtype=torch.int64)
        centroids = bounds.moved, self._codes, bounds.squares, self._norms, bounds.biases, bounds.slack
        with _launching:
            kernels.encode[(padded // ENCODE_TILES["tile_rows"],)](
                *source, codes, squares, count, **self._shape, **ENCODE_TILES, **OPTIONS
            )
            kernels.screen[(padded // SCREEN_TILES["tile_rows"],)](
                *source, codes, squares, *centroids, labels, count, bounds.k,
                **self._shape, **SCREEN_TILES, **OPTIONS,
            )  # fmt: skip
        return labels
