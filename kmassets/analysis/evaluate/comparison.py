"""A reference that is known to fit some lines, for any number of ways to label them."""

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


@dataclass(frozen=True)
class Comparison:
    """``lengths`` are the labels of each line."""

    reference: Reference
    lengths: Int64s
    stretch: Stretch

    def measure(self, blocks: Iterable[Block], k: int) -> tuple[PairCounts, dict[str, Any]]:
        """The phone-by-unit table of these labels, and its figures."""
        table = count_pairs(blocks, self.lengths, self.reference, self.stretch, k)
        measured, present = agreement(table), self.reference.lengths != MISSING
        figures = {
            "pnmi": measured.normalised_information,
            "phone_purity": measured.class_purity,
            "cluster_purity": measured.unit_purity,
            "mutual_information": measured.mutual_information,
            "phone_entropy": measured.class_entropy,
            "phones": int(np.count_nonzero(measured.class_frames)),
            "frames_compared": table.total,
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


def reference_files(path: Path | None) -> list[str]:
    """What a receipt must watch of a reference."""
    if path is None:
        return []
    path = path.absolute()
    return [str(path / name) for name in walk(path).ending_in(textgrid.SUFFIX)] if path.is_dir() else [str(path)]
