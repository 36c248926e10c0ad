"""A table of how many frames have each pair of a class and a unit."""

from collections.abc import Iterator

import numpy as np

from kmassets.core.arrays import Int64s, Labels

_MOST_DENSE_CELLS = 2**27
_CELLS_AT_ONCE = 2**18
_LEAST_BATCH = 2**21


class PairCounts:
    """Counts the frames of each class (a row), such as a phone, in each unit (a column).

    It takes four bytes a cell. A table that is vast, or that its frames cannot fill, keeps only the cells seen.
    """

    def __init__(self, rows: int, columns: int, expected_frames: int) -> None:
        self.shape = (rows, columns)
        self.total = 0
        dense = rows * columns <= min(4 * expected_frames, _MOST_DENSE_CELLS)
        self._dense = np.zeros(rows * columns, np.uint32) if dense else None
        self._keys = self._counts = np.zeros(0, np.int64)
        self._batch: list[Int64s] = []
        self._batch_size = 0

    def add(self, rows: Labels, columns: Labels) -> None:
        """Count one frame for each pair."""
        keys = rows.astype(np.int64) * self.shape[1] + columns
        self._admit(len(keys))
        if self._dense is not None:
            np.add.at(self._dense, keys, self._dense.dtype.type(1))  # Any other type takes numpy's slow path.
        else:
            self._batch.append(keys)
            self._batch_size += len(keys)
            if self._batch_size > max(_LEAST_BATCH, len(self._keys) // 2):
                self._count_batch()

    def cells(self) -> Iterator[tuple[Int64s, Int64s, Int64s]]:
        """Rows, columns and counts of the cells that are not zero, a bounded number at a time."""
        self._count_batch()
        for start in range(0, len(self._keys if self._dense is None else self._dense), _CELLS_AT_ONCE):
            part = slice(start, start + _CELLS_AT_ONCE)
            if self._dense is None:
                keys, counts = self._keys[part], self._counts[part]
            else:
                keys = np.flatnonzero(self._dense[part] > 0) + start
                counts = self._dense[keys].astype(np.int64)
            rows = keys // self.shape[1]
            yield rows, keys - rows * self.shape[1], counts

    def select(self, rows: Int64s | range, columns: Int64s | range) -> Int64s:
        """The matrix of some distinct rows and columns, in the order given."""
        # Every other cell lands in a spare last row or column.
        matrix = np.zeros((len(rows) + 1, len(columns) + 1), np.int64)
        row_places, column_places = np.full(self.shape[0], -1), np.full(self.shape[1], -1)
        row_places[rows], column_places[columns] = np.arange(len(rows)), np.arange(len(columns))
        for cell_rows, cell_columns, counts in self.cells():
            matrix[row_places[cell_rows], column_places[cell_columns]] = counts
        return matrix[:-1, :-1]

    def _admit(self, frames: int) -> None:
        self.total += frames
        if self._dense is not None and self.total >= 2**32:
            self._dense = self._dense.astype(np.int64, copy=False)

    def _count_batch(self) -> None:
        if self._batch_size:
            self._join([np.unique(np.concatenate(self._batch), return_counts=True)])
        self._batch, self._batch_size = [], 0

    def _join(self, parts: list[tuple[Int64s, Int64s]]) -> None:
        keys, counts = map(np.concatenate, zip((self._keys, self._counts), *parts, strict=True))
        order = np.argsort(keys, kind="stable")  # Merges sorted runs in linear time.
        keys, counts = keys[order], counts[order]
        firsts = np.flatnonzero(np.diff(keys, prepend=-1))
        self._keys, self._counts = keys[firsts], np.add.reduceat(counts, firsts)
