"""Counts of labels that can be taken in blocks, and the measures of a codebook that follow from them."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kmassets.core.arrays import Int64s, Labels
from kmassets.core.pair_counts import PairCounts


def run_starts(labels: Labels, ends: Int64s) -> NDArray[np.bool_]:
    """Whether each frame differs from the one before, or begins the block or an utterance."""
    starts = np.ones(len(labels) + 1, np.bool_)
    np.not_equal(labels[1:], labels[:-1], out=starts[1:-1])
    starts[ends] = True
    return starts[:-1]


def entropy(counts: Int64s, total: int | None = None) -> float:
    """The entropy of some counts, in bits. Given a ``total``, it is their part of a larger distribution's."""
    shares = counts[counts > 0] / (total or counts.sum())
    return abs(float((shares * np.log2(shares)).sum()))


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

    def _widen(self, k: int) -> None:
        if (more := k - len(self.frames)) > 0:
            self.frames, self.runs = np.pad(self.frames, (0, more)), np.pad(self.runs, (0, more))


def usage_figures(counts: UnitCounts, k: int, rate: float | None) -> dict[str, float]:
    """What counts of at least one frame say of ``k`` units. ``rate`` is labels a second."""
    frames, runs, bits = int(counts.frames.sum()), int(counts.runs.sum()), entropy(counts.frames)
    figures = {
        "utterances": counts.utterances,
        "frames": frames,
        "k": k,
        "units_used": int(np.count_nonzero(counts.frames)),
        "entropy": bits,
        "perplexity": 2**bits,
        "imbalance": k * float(np.square(counts.frames / frames).sum()),
        "mean_run_length": frames / runs,
    }
    if rate is not None:
        figures["rate"] = rate
        figures["bitrate"] = rate * bits
        figures["bitrate_deduplicated"] = rate * runs / frames * entropy(counts.runs)
    return figures


class Agreement(NamedTuple):
    """How well units (a table's columns) tell classes such as phones or speakers (its rows)."""

    class_frames: Int64s
    class_entropy: float
    mutual_information: float
    """In bits, as the entropy is."""
    class_purity: float
    """The share of frames that are of their unit's commonest class."""
    unit_purity: float
    """The share of frames that have their class's commonest unit."""

    @property
    def normalised_information(self) -> float | None:
        """The share of the classes' entropy that the units remove. None where there is one class."""
        return self.mutual_information / self.class_entropy if self.class_entropy else None


def agreement(table: PairCounts) -> Agreement:
    """The measures of a table that holds at least one frame."""
    class_frames, class_peaks = np.zeros((2, table.shape[0]), np.int64)
    unit_frames, unit_peaks = np.zeros((2, table.shape[1]), np.int64)
    joint_entropy = 0.0
    for classes, units, counts in table.cells():
        np.add.at(class_frames, classes, counts)
        np.add.at(unit_frames, units, counts)
        np.maximum.at(class_peaks, classes, counts)
        np.maximum.at(unit_peaks, units, counts)
        joint_entropy += entropy(counts, table.total)
    class_entropy = entropy(class_frames)
    information = min(max(class_entropy + entropy(unit_frames) - joint_entropy, 0.0), class_entropy)  # Rounding.
    purities = (int(peaks.sum()) / table.total for peaks in (unit_peaks, class_peaks))
    return Agreement(class_frames, class_entropy, information, *purities)
