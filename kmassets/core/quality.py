"""Counts of labels that can be taken in blocks and merged, and the measures of a codebook that follow from them."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from kmassets.core.arrays import Int64s, Labels


def run_starts(labels: Labels, ends: Int64s) -> NDArray[np.bool_]:
    """Whether each frame differs from the one before, or begins the block or an utterance."""
    starts = np.ones(len(labels) + 1, np.bool_)
    np.not_equal(labels[1:], labels[:-1], out=starts[1:-1])
    starts[ends] = True
    return starts[:-1]


def entropy(counts: Int64s) -> float:
    """In bits."""
    present = counts[counts > 0]
    total = present.sum()
    return float((present / total * np.log2(total / present)).sum())


@dataclass
class UnitCounts:
    """How many frames, and how many runs of frames, each unit has. The arrays end at the highest unit seen."""

    frames: Int64s = field(default_factory=lambda: np.zeros(0, np.int64))
    runs: Int64s = field(default_factory=lambda: np.zeros(0, np.int64))
    utterances: int = 0
    _unfinished: int = -1
    """The last label, while its utterance goes on."""

    def add(self, labels: Labels, ends: Int64s) -> None:
        """Count the next block: labels, and the offsets among them at which utterances end."""
        if len(labels):
            starts = run_starts(labels, ends)
            starts[0] = labels[0] != self._unfinished or 0 in ends[:1]
            self._widen(int(labels.max()) + 1)
            np.add.at(self.frames, labels, 1)
            np.add.at(self.runs, labels, starts.astype(np.int64))
            self._unfinished = int(labels[-1])
        if len(labels) in ends[-1:]:
            self._unfinished = -1
        self.utterances += len(ends)

    def merge(self, other: "UnitCounts") -> None:
        """Add the counts of other, whole utterances."""
        self._widen(len(other.frames))
        self.frames[: len(other.frames)] += other.frames
        self.runs[: len(other.runs)] += other.runs
        self.utterances += other.utterances

    def _widen(self, k: int) -> None:
        if (more := k - len(self.frames)) > 0:
            self.frames, self.runs = np.pad(self.frames, (0, more)), np.pad(self.runs, (0, more))
