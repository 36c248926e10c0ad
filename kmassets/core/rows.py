"""The rows that a fit may read, and the batches that it draws from them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from kmassets.core.arrays import Float64s, Int64s, Matrix, working_type

_GOLDEN = 0x9E3779B97F4A7C15
_MIXERS = 0xBF58476D1CE4E5B9, 0x94D049BB133111EB
_PRIME = 1_000_003  # So turns visit every row of a stretch before any comes again.


@dataclass(frozen=True)
class Batch:
    """One row from each of ``size`` equal stretches of ``count`` rows.

    So every part of the corpus is in every batch, positions come sorted, and nothing depends on how the rows are
    stored. Successive turns take rows that earlier ones left, as far as there are any.
    """

    count: int
    size: int
    seed: int = 0
    turn: int = 0

    def at(self, stretches: Int64s) -> Int64s:
        """The rows that these stretches give."""
        if self.size == self.count:
            return stretches
        width = self.count / self.size
        first = (stretches * width).astype(np.int64)
        end = np.where(stretches == self.size - 1, self.count, ((stretches + 1) * width).astype(np.int64))
        mixed = (stretches.view(np.uint64) + np.uint64((self.seed + 1) * _GOLDEN % 2**64)) * np.uint64(_MIXERS[0])
        mixed = (mixed ^ mixed >> np.uint64(31)) * np.uint64(_MIXERS[1]) >> np.uint64(16)
        positions: Int64s = first + (mixed.view(np.int64) + self.turn * _PRIME) % (end - first)
        return positions

    def positions(self) -> Int64s:
        """The positions of all of the batch's rows."""
        return self.at(np.arange(self.size))

    def before(self, row: int) -> int:
        """How many of its rows lie before this one."""
        surely = max(0, row * self.size // self.count - 2)
        return surely + int(np.count_nonzero(self.at(np.arange(surely, min(self.size, surely + 5))) < row))

    def between(self, start: int, stop: int) -> Int64s:
        """Those of its rows that lie from ``start`` to ``stop``."""
        return self.at(np.arange(self.before(start), self.before(stop)))

    def window(self, start: int, stop: int) -> "Window":
        """The batch's rows from ``start`` to ``stop``, numbered from ``start``."""
        first = self.before(start)
        return Window(stop - start, self.before(stop) - first, whole=self, start=start, first=first)

    def chunks(self, rows: int) -> Iterator[Int64s]:
        """The positions of all of the batch's rows, at most ``rows`` at a time."""
        return (self.at(np.arange(start, min(start + rows, self.size))) for start in range(0, self.size, rows))


@dataclass(frozen=True, kw_only=True)
class Window(Batch):
    """The part of a batch that lies in consecutive rows, numbered from the first of those."""

    whole: Batch
    start: int
    first: int
    """How many of the whole batch's rows come before it."""

    def at(self, stretches: Int64s) -> Int64s:
        """The rows that these of its own stretches give."""
        return self.whole.at(stretches + self.first) - self.start

    def before(self, row: int) -> int:
        """How many of its rows lie before this one."""
        return self.whole.before(self.start + row) - self.first


class Rows:
    """Several arrays whose rows count as one array's, in order. They stay where they are, often memory-mapped.

    :param sample: if given, only these of the arrays' rows exist.
    :param weights: one for each row of the arrays, all positive.
    """

    def __init__(self, parts: Sequence[Matrix], sample: Batch | None = None, weights: Float64s | None = None) -> None:
        self.parts, self.sample, self.weights = parts, sample, weights
        self.starts = np.cumsum([0, *(len(part) for part in parts)])
        self.count = int(self.starts[-1]) if sample is None else sample.size
        self.dim: int = parts[0].shape[1]
        self.dtype = working_type(np.result_type(*{part.dtype for part in parts}))
        self.on_compared: Callable[[int], None] | None = None
        """A slow backend tells it of the pairs of a row and a centroid that it has just compared."""

    def in_arrays(self, positions: Int64s) -> Int64s:
        """Where rows lie when all rows of the arrays are counted."""
        return positions if self.sample is None else self.sample.at(positions)

    def weights_at(self, positions: Int64s) -> Float64s:
        """The weights of some rows."""
        return np.ones(len(positions)) if self.weights is None else self.weights[self.in_arrays(positions)]

    def locate(self, positions: Int64s) -> tuple[Int64s, Int64s]:
        """The array that holds each row, and the row's index in it."""
        absolute = self.in_arrays(positions)
        part = np.searchsorted(self.starts, absolute, side="right") - 1
        return part, absolute - self.starts[part]

    def take(self, positions: Int64s) -> Matrix:
        """A copy of some rows, in the working type. It is quickest for sorted positions."""
        if len(self.parts) == 1:
            return np.ascontiguousarray(self.parts[0][self.in_arrays(positions)], self.dtype)
        taken = np.empty((len(positions), self.dim), self.dtype)
        part, index = self.locate(positions)
        for start, stop in pairwise([*np.flatnonzero(np.diff(part, prepend=-1)).tolist(), len(positions)]):
            taken[start:stop] = self.parts[part[start]][index[start:stop]]
        return taken
