"""Lays labels frame by frame beside a reference, as fairseq's ``measure_teacher_quality.py`` does."""

from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kmassets.core.arrays import Int64s, Labels
from kmassets.core.errors import InputError
from kmassets.core.pair_counts import PairCounts
from kmassets.formats.labels.km import Block
from kmassets.formats.references import MISSING, Reference

PHONE_RATE = 100.0
"""Frames a second of forced alignments."""
SLACK = 5
"""Labels by which an utterance may be longer or shorter than its reference. Windows and padding explain that many."""


class Stretch(NamedTuple):
    """Repeats an utterance's first and last label ``pad`` times, and then every label ``upsample`` times."""

    upsample: int
    pad: int

    def lengths(self, lengths: Int64s) -> Int64s:
        """Frames of each utterance once it is stretched."""
        return (lengths + 2 * self.pad * (lengths > 0)) * self.upsample

    def misfits(self, lengths: Int64s, reference_lengths: Int64s) -> Int64s:
        """The lines that disagree with their reference by more than the slack."""
        far = np.abs(self.lengths(lengths) - reference_lengths) > SLACK * self.upsample
        return np.flatnonzero(far & (reference_lengths != MISSING))

    def fits(self, lengths: Int64s, reference_lengths: Int64s) -> bool:
        """Whether every line is within the slack."""
        return not len(self.misfits(lengths, reference_lengths))

    def part(self, labels: Labels, start: int, length: int) -> tuple[int, Labels]:
        """Stretch the labels from ``start`` on in an utterance of ``length``. Returns their new start too."""
        if self.pad:
            before, after = self.pad * (start == 0), self.pad * (start + len(labels) == length)
            labels = np.concatenate([labels[:1].repeat(before), labels, labels[-1:].repeat(after)])
            start += self.pad - before
        return start * self.upsample, labels.repeat(self.upsample) if self.upsample > 1 else labels


def check_lengths(labels: Path, lengths: Int64s, reference: Reference, stretch: Stretch) -> None:
    """Refuse a reference that the labels do not fit, and say what would fit."""
    if not ((lengths > 0) & (reference.lengths > 0)).any():
        raise InputError(reference.source, "has no frame for any label", "Give the reference of these utterances")
    misfits = stretch.misfits(lengths, reference.lengths)
    if len(misfits):
        line, compared = int(misfits[0]), np.count_nonzero(reference.lengths != MISSING)
        stretched = f" ({stretch.lengths(lengths)[line]:,} frames once repeated)" if stretch != (1, 0) else ""
        cause = (
            f"has {lengths[line]:,} labels{stretched} where {reference.source} has {reference.lengths[line]:,} "
            f"frames; {len(misfits):,} of the {compared:,} utterances disagree by more than {SLACK} labels"
        )
        other_audio = "No one rate fits them all, so check that both are of the same audio, in the same order"
        raise InputError(labels, cause, _remedy(lengths, reference, stretch) or other_audio, line + 1)


def count_pairs(
    blocks: Iterable[Block], lengths: Int64s, reference: Reference, stretch: Stretch, k: int
) -> PairCounts:
    """Frames of each phone and unit. Each utterance is cut to the shorter of its labels and its reference."""
    table = PairCounts(len(reference.names), k, int(stretch.lengths(lengths).sum()))
    line, done = 0, 0
    for labels, ends in blocks:
        phones, units = [], []
        for number, (start, stop) in enumerate(pairwise([0, *ends.tolist(), len(labels)])):
            if number:
                line, done = line + 1, 0
            if start < stop and reference.lengths[line] != MISSING:
                first, frames = stretch.part(labels[start:stop], done, lengths[line])
                phones.append(reference.read(line, first, len(frames)))
                units.append(frames[: len(phones[-1])])
            done += stop - start
        if phones:
            table.add(np.concatenate(phones), np.concatenate(units))
    return table


def _fitting_rate(lengths: Int64s, reference_lengths: Int64s, reference_rate: float) -> float | None:
    """The roundest label rate that fits every utterance. The exact ratio is low, as windows cost a frame or two."""
    exact = reference_rate * lengths.sum() / reference_lengths.sum()
    for rate in (round(exact / 25) * 25, round(exact), round(exact, 1), round(exact, 3)):
        if rate and Stretch(1, 0).fits(lengths, np.rint(reference_lengths * rate / reference_rate).astype(np.int64)):
            return float(rate)
    return None


def _remedy(lengths: Int64s, reference: Reference, stretch: Stretch) -> str | None:
    """The option to pass so that every utterance fits its reference, or None if there is no such option."""
    ours, theirs = lengths[reference.lengths != MISSING], reference.lengths[reference.lengths != MISSING]
    ratio = theirs.sum() / ours.sum()
    if reference.rate is not None:
        rate, no_pad = _fitting_rate(ours, theirs, reference.rate), " --pad 0" if stretch.pad else ""
        return f"The labels come at {rate:g} a second, so pass --rate {rate:g}{no_pad}" if rate else None
    upsample = max(round(ratio), 1)
    for pad in (stretch.pad, max(round(np.median(theirs / upsample - ours) / 2), 0)):
        if Stretch(upsample, pad).fits(ours, theirs):
            return f"Pass --upsample {upsample}" + (f" --pad {pad}" if pad or stretch.pad else "")
    if ratio < 1 and Stretch(round(1 / ratio), 0).fits(theirs, ours):
        return f"The reference has the lower rate, so swap the two files and pass --upsample {round(1 / ratio)}"
    if rate := _fitting_rate(ours, theirs, PHONE_RATE):
        return (
            f"If the reference has {PHONE_RATE:g} frames a second the labels have {rate:g}, which no --upsample fits, "
            f"so give TextGrids and --rate {rate:g}"
        )
    return None
