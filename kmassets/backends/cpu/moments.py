"""Running statistics of a stream of rows, to the same bits however the stream is cut into blocks."""

from dataclasses import replace
from functools import cache
from typing import Self

import numpy as np

from kmassets.compiled.jit import kernel
from kmassets.compiled.proof import read_only, require_right, trial_rows
from kmassets.core.arrays import Float64s, Matrix, working_type
from kmassets.core.exact import require_finite
from kmassets.core.moments import Moments

_SEGMENT = 8192  # Rows summed about one shift. More would let a first row that is an outlier cost precision.


@kernel
def _add_deviations(rows: Matrix, shift: Float64s, sums: Float64s, squares: Float64s) -> None:
    for row in range(len(rows)):
        for column in range(rows.shape[1]):
            deviation = rows[row, column] - shift[column]
            sums[column] += deviation
            squares[column] += deviation * deviation


@cache
def _prove(dtype: np.dtype[np.floating]) -> None:
    rows = read_only(trial_rows(5, 67, dtype))
    shift, (sums, squares) = rows[0].astype(np.float64), np.zeros((2, rows.shape[1]))
    _add_deviations(rows, shift, sums, squares)
    require_right("statistics", (sums, (rows - shift).sum(axis=0)), (squares, np.square(rows - shift).sum(axis=0)))


class Accumulator:
    """Sums each segment of the stream about its own first row, and merges the segments in order."""

    def __init__(self, dim: int) -> None:
        self._shift, self._sums, self._squares, self._origin = np.zeros((4, dim))
        self._pending = 0
        self._merged: Moments | None = None
        """Its mean is taken from ``_origin``, so that a large mean does not round away a tiny spread."""

    @classmethod
    def restored(cls, state: Float64s) -> Self:
        """An accumulator that goes on from a saved ``state``, and reaches the same bits."""
        (pending, count), rows = state[:2], state[2:].reshape(6, -1).copy()
        accumulator = cls(rows.shape[1])
        accumulator._shift, accumulator._sums, accumulator._squares, accumulator._origin, mean, variance = rows
        accumulator._pending, accumulator._merged = (
            int(pending),
            Moments(int(count), mean, variance) if count else None,
        )
        return accumulator

    def state(self) -> Float64s:
        """Everything that has been summed so far, as one vector that ``restored`` takes."""
        merged = self._merged or Moments(0, *np.zeros((2, len(self._sums))))
        rows = self._shift, self._sums, self._squares, self._origin, merged.mean, merged.variance
        return np.concatenate([[self._pending, merged.count or 0], *rows])

    def add(self, rows: Matrix) -> None:
        """Add rows to the statistics. A row with NaN or infinity raises ``NonFiniteError``."""
        start = 0
        while start < len(rows):
            part = read_only(np.asarray(rows[start : start + _SEGMENT - self._pending], working_type(rows.dtype), "C"))
            _prove(part.dtype)
            if not self._pending:
                self._shift[:] = part[0]
            _add_deviations(part, self._shift, self._sums, self._squares)
            if not np.isfinite(self._squares.sum()):
                require_finite(part, np.arange(start, start + len(part)))
            start, self._pending = start + len(part), self._pending + len(part)
            if self._pending == _SEGMENT:
                self._close_segment()

    def result(self) -> Moments | None:
        """The moments of all rows, or None if there were none. Nothing may be added afterwards."""
        if self._pending:
            self._close_segment()
        return self._merged and replace(self._merged, mean=self._merged.mean + self._origin)

    def _close_segment(self) -> None:
        with np.errstate(all="ignore"):
            segment = Moments.from_sums(self._pending, self._sums, self._squares)
            if self._merged is None:
                self._origin[:] = self._shift + segment.mean
            segment = replace(segment, mean=self._shift - self._origin + segment.mean)
            self._merged = segment if self._merged is None else self._merged.merge(segment)
        self._sums[:], self._squares[:], self._pending = 0, 0, 0
