"""The unit in which frames pass from a shard to a stage."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kmassets.core.arrays import Int64s, Matrix
from kmassets.core.corpus import Utterance
from kmassets.core.errors import InputError, NonFiniteError, numbered
from kmassets.core.exact import require_finite


@dataclass(frozen=True)
class Piece:
    """The frames of some whole utterances. It is small unless it is memory-mapped."""

    frames: Matrix
    lengths: Int64s | None
    """None for plain vectors, where each row counts as an utterance."""
    utterances: Sequence[Utterance] | None
    file: str | None = None
    """The file that holds the frames, if the utterances do not each have their own."""
    first: int = 0
    """The index in that file of the first utterance."""

    @cached_property
    def ends(self) -> Int64s:
        """The row at which each utterance ends."""
        return np.arange(1, len(self.frames) + 1) if self.lengths is None else np.cumsum(self.lengths)

    def blocks(self, most_rows: int) -> Iterator[tuple[slice, Int64s]]:
        """Consecutive rows, each with the offsets in it at which utterances end."""
        done = 0
        for start in range(0, max(len(self.frames), 1), most_rows):
            stop = min(start + most_rows, len(self.frames))
            if self.lengths is None:
                yield slice(start, stop), np.arange(1, stop - start + 1)
            else:
                ended = int(np.searchsorted(self.ends, stop, side="right"))
                yield slice(start, stop), self.ends[done:ended] - start
                done = ended

    def runs(self, rows: slice) -> Iterator[tuple[str | None, slice]]:
        """The rows cut wherever the speaker changes."""
        if self.utterances is None:
            yield None, rows
            return
        start, index = rows.start, int(np.searchsorted(self.ends, rows.start, side="right"))
        while start < rows.stop:
            speaker, stop = self.utterances[index].speaker, start
            while stop < rows.stop and self.utterances[index].speaker == speaker:
                stop, index = min(int(self.ends[index]), rows.stop), index + 1
            if stop > start:
                yield speaker, slice(start, stop)
            start = stop

    def take(self, rows: Int64s) -> "Piece":
        """A copy of some sorted rows, which are checked to be finite."""
        frames = self.frames[rows]
        with self.naming_bad_rows(rows):
            require_finite(frames)
        lengths = None if self.lengths is None else np.diff(np.searchsorted(rows, self.ends), prepend=0)
        return Piece(frames, lengths, self.utterances, self.file)

    def describe(self, row: int) -> str:
        """The file that holds a row."""
        index = int(np.searchsorted(self.ends, row, side="right")) if self.utterances else 0
        return self.file or (self.utterances[index].path if self.utterances else "frames")

    def not_finite(self, row: int) -> InputError:
        """The error for a row that holds NaN or infinity."""
        remedy = "Extract these features again, or leave them out"
        if self.lengths is None:
            return InputError(self.describe(row), f"row {self.first + row} holds NaN or infinity", remedy)
        index = int(np.searchsorted(self.ends, row, side="right"))
        frame = row - int(self.ends[index] - self.lengths[index])
        name = self.first + index if self.utterances is None else self.utterances[index].id
        return InputError(self.describe(row), f"frame {frame} of utterance {name} holds NaN or infinity", remedy)

    @contextmanager
    def naming_bad_rows(self, rows: slice | Int64s) -> Iterator[None]:
        """Turn a ``NonFiniteError`` about these rows into one that names the file, utterance and frame."""
        try:
            with numbered(range(rows.start, rows.stop) if isinstance(rows, slice) else rows):
                yield
        except NonFiniteError as error:
            raise self.not_finite(error.row) from None
