"""Compares labels with a reference, which is read and checked once however many codebooks are judged by it."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from kmassets.analysis.evaluate.alignment import PHONE_RATE, Stretch, check_lengths, count_pairs
from kmassets.core.arrays import Int64s
from kmassets.core.corpus import Utterance
from kmassets.core.pair_counts import PairCounts
from kmassets.core.quality import agreement
from kmassets.formats.inputs.folders import walk
from kmassets.formats.labels.km import Block
from kmassets.formats.references import MISSING, Reference, open_reference, textgrid
from kmassets.store.settings import Settings
from kmassets.store.stamps import digest_of


@dataclass(frozen=True)
class Comparison:
    """A reference laid beside some lines of labels. ``lengths`` has the number of labels on each line."""

    reference: Reference
    lengths: Int64s
    stretch: Stretch

    def measure(self, blocks: Iterable[Block], k: int) -> tuple[PairCounts, dict[str, Any]]:
        """Count the frames of each phone and unit in these labels, and return that table with its figures."""
        table = count_pairs(blocks, self.lengths, self.reference, self.stretch, k)
        measured, present = agreement(table), self.reference.lengths != MISSING
        covered = -(-self.reference.lengths[present] // self.stretch.upsample)
        figures = {
            "pnmi": measured.normalised_information,
            "phone_purity": measured.class_purity,
            "cluster_purity": measured.unit_purity,
            "mutual_information": measured.mutual_information,
            "phone_entropy": measured.class_entropy,
            "phones": int(np.count_nonzero(measured.class_frames)),
            "frames_compared": table.total,
            "labels_compared": int(np.minimum(covered, self.lengths[present]).sum()),
            "upsample": self.stretch.upsample,
            "frames_cut": int(np.abs(self.reference.lengths - self.stretch.lengths(self.lengths))[present].sum()),
            "utterances_without_reference": int(np.count_nonzero(~present)),
            "frames_same": self._same(table) if ".km" in self.reference.source.suffixes else None,
        }
        return table, {key: value for key, value in figures.items() if value is not None}

    def _same(self, table: PairCounts) -> int:
        """The frames whose label is the reference's own. The other figures would not notice renumbered units."""
        numbers = np.array([float(name) if name.isdecimal() else MISSING for name in self.reference.names])
        return sum(int(counts[numbers[rows] == units].sum()) for rows, units, counts in table.cells())


@contextmanager
def open_comparison(
    path: Path,
    labels: Path,
    utterances: Sequence[Utterance] | None,
    lengths: Int64s,
    rate: float | None,
    upsample: int | None,
    pad: int = 0,
    only: Int64s | None = None,
) -> Iterator[Comparison]:
    """Read the reference of some lines, and refuse it if their lengths do not fit.

    :param upsample: if None, times are read near 100 frames a second, and a file of frames sets it by its length.
    :param only: the sorted lines to compare. The lengths of the others do not matter.
    """
    stretch = Stretch(upsample or max(1, round(PHONE_RATE / (rate or PHONE_RATE))), pad)
    frame_rate = rate * stretch.upsample if rate else PHONE_RATE
    with open_reference(path, utterances, stretch.lengths(lengths), frame_rate) as whole:
        lines = np.arange(len(lengths)) if only is None else only
        reference = replace(whole, starts=whole.starts[lines], lengths=whole.lengths[lines])
        if upsample is None and reference.rate is None:
            present = reference.lengths != MISSING
            ratio = reference.lengths[present].sum() / max(1, lengths[lines][present].sum())
            stretch = Stretch(max(1, round(ratio)), pad)
        compared = np.full(len(lengths), MISSING)  # So that an error counts lines as the files do.
        compared[lines] = reference.lengths
        check_lengths(labels, lengths, replace(whole, lengths=compared), stretch)
        yield Comparison(reference, lengths[lines], stretch)


def watched(reference: Path | None) -> tuple[list[str], Settings]:
    """The files of a reference and the settings with which a receipt notices any change to it.

    A receipt compares files by content alone, and a TextGrid's name says which utterance it is of.
    """
    if reference is None:
        return [], Settings.of(reference=False)
    path = reference.absolute()
    names = walk(path).ending_in(textgrid.SUFFIX) if path.is_dir() else []
    files = [str(path / name) for name in names] if path.is_dir() else [str(path)]
    return files, Settings.of(reference=True, reference_names=digest_of(list(names)))
