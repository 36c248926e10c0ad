"""From a label file and what lies beside it to its figures."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kmassets.core.arrays import MAX_CLUSTERS, Int64s
from kmassets.core.corpus import Utterance
from kmassets.core.errors import InputError
from kmassets.core.pair_counts import PairCounts
from kmassets.core.quality import UnitCounts, agreement, usage_figures
from kmassets.formats.labels.km import DICTIONARY_NAME, Block, fit_lines, line_lengths, read_cluster_count, read_km
from kmassets.formats.references import MISSING
from kmassets.stages.evaluate.comparison import open_comparison
from kmassets.stages.evaluate.label_file import LabelFile

_LIMITS = {"--upsample": (1, 100), "--pad": (0, 1000), "--rate": (0.001, 1_000_000), "k": (1, MAX_CLUSTERS)}


@dataclass(frozen=True)
class Evaluation:
    """The figures of one label file, and the counts behind its charts."""

    figures: dict[str, Any]
    """JSON values. A figure that cannot be known is absent."""
    unit_counts: Int64s
    """Frames of each of the k units."""
    table: PairCounts | None = None
    """Frames of each phone (rows) and unit (columns), where there is a reference."""
    phones: Sequence[str] = ()
    """The names of the table's rows."""


def evaluate(
    labels: Path,
    *,
    reference: Path | None = None,
    manifest: Path | None = None,
    upsample: int | None = 1,
    pad: int = 0,
    rate: float | None = None,
    k: int | None = None,
    speakers: Sequence[str | None] | None = None,
) -> Evaluation:
    """Measure a ``.km`` file.

    :param reference: A phone tsv, a parallel label file, or a folder of TextGrids.
    :param manifest: Names the lines. By default our receipts do, or else the ``.tsv`` beside the labels.
    :param upsample: Frames of the reference for each label. None takes it from the rate and the lengths.
    :param pad: Times that each utterance's first and last label are repeated, before upsampling.
    :param rate: Labels a second. By default our receipt's, or 100 or 50 if the manifest's lengths prove it.
    :param k: By default, from the ``dict.km.txt`` beside the labels, or else one more than the highest label.
    :param speakers: One for each line. By default, the manifest's.
    """
    for (option, (low, high)), value in zip(_LIMITS.items(), (upsample, pad, rate, k), strict=True):
        if value is not None and not low <= value <= high:
            raise InputError(option, f"{value} is out of range", f"Give a number from {low:,} to {high:,}")
    counts, lengths = count_units(labels)
    if not lengths.any():
        raise InputError(labels, "holds no labels", "Give a .km file, with a line of cluster numbers per utterance")
    k = k or _stated_k(labels)
    if k and len(counts.frames) > k:
        cause = f"has the label {len(counts.frames) - 1:,}, but its codebook or dictionary has {k:,} units"
        raise InputError(labels, cause, f"Keep labels beside the {DICTIONARY_NAME} of their own codebook")
    file = LabelFile(labels, manifest, reference)
    rate, utterances = rate or file.rate, file.utterances
    if utterances is not None:
        lengths = fit_lines(labels, lengths, len(utterances), f"{file.manifest or 'its receipt'} lists")
        rate = rate or _proven_rate(utterances, lengths)
        speakers = [utterance.speaker for utterance in utterances] if speakers is None else speakers
    units = k or len(counts.frames)
    unit_counts = np.pad(counts.frames, (0, units - len(counts.frames)))
    figures: dict[str, Any] = {**usage_figures(counts, units, rate), "k_stated": bool(k), "utterances": len(lengths)}
    if speakers is not None:
        lengths = fit_lines(labels, lengths, len(speakers), "the list of speakers has")
        figures |= speaker_figures(read_km(labels), lengths, speakers, units)
    if reference is None:
        return Evaluation(figures, unit_counts)
    with open_comparison(reference, labels, utterances, lengths, rate, upsample, pad) as comparison:
        table, compared = comparison.measure(read_km(labels), units)
    return Evaluation(figures | compared, unit_counts, table, comparison.reference.names)


def count_units(labels: Path) -> tuple[UnitCounts, Int64s]:
    """What one reading of a label file finds, with the length of each line."""
    counts = UnitCounts()

    def counted() -> Iterator[Block]:
        for block in read_km(labels):
            counts.add(*block)
            yield block

    return counts, line_lengths(counted())


def _stated_k(labels: Path) -> int | None:
    dictionary = labels.with_name(DICTIONARY_NAME)
    return read_cluster_count(dictionary) if dictionary.is_file() else None


def _proven_rate(utterances: Sequence[Utterance], lengths: Int64s) -> float | None:
    """The rate of 16 kHz MFCC or HuBERT frames, if nine in ten utterances have exactly as many as those would."""
    samples = np.array([utterance.samples or 0 for utterance in utterances])[lengths > 0]
    for hop in (160, 320):
        if np.mean(1 + (samples - 400) // hop == lengths[lengths > 0]) >= 0.9:
            return 16_000 / hop
    return None


def speaker_figures(
    blocks: Iterable[Block], lengths: Int64s, speakers: Sequence[str | None], k: int
) -> dict[str, Any]:
    """What the units tell of each line's speaker. Empty unless there are two or more."""
    numbers: dict[str, int] = {}
    of_line = np.array(
        [
            MISSING if speaker is None or not length else numbers.setdefault(speaker, len(numbers))
            for speaker, length in zip(speakers, lengths.tolist(), strict=True)
        ],
        np.int32,
    )
    if len(numbers) < 2:
        return {}
    table, line = PairCounts(len(numbers), k, int(lengths.sum())), 0
    for units, ends in blocks:
        owners = of_line.take(np.arange(line, line + len(ends) + 1), mode="clip")
        owners = owners.repeat(np.diff(ends, prepend=0, append=len(units)))
        table.add(owners[owners != MISSING], units[owners != MISSING])
        line += len(ends)
    measured = agreement(table)
    return {
        "speakers": len(numbers),
        "speaker_information": measured.mutual_information,
        "speaker_nmi": measured.normalised_information,
    }
