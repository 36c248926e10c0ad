"""From a label file and what lies beside it to its figures."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kmassets.core.arrays import MAX_CLUSTERS, Int64s
from kmassets.core.corpus import Utterance
from kmassets.core.errors import InputError
from kmassets.core.pair_counts import PairCounts
from kmassets.core.quality import UnitCounts, agreement, usage_figures
from kmassets.formats.inputs.fairseq_manifest import read_manifest
from kmassets.formats.labels.km import DICTIONARY_NAME, Block, fit_lines, line_lengths, read_cluster_count, read_km
from kmassets.formats.references import MISSING, Reference, open_reference
from kmassets.stages.evaluate.alignment import PHONE_RATE, Stretch, check_lengths, count_pairs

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
    upsample: int = 1,
    pad: int = 0,
    rate: float | None = None,
    k: int | None = None,
    speakers: Sequence[str | None] | None = None,
) -> Evaluation:
    """Measure a ``.km`` file.

    :param reference: A phone tsv, a parallel label file, or a folder of TextGrids.
    :param manifest: Names the lines. By default, the ``.tsv`` beside the labels.
    :param upsample: Frames of the reference for each label.
    :param pad: Times that each utterance's first and last label are repeated, before upsampling.
    :param rate: Labels a second. By default, 100 or 50 if the manifest's lengths prove it.
    :param k: By default, from the ``dict.km.txt`` beside the labels, or else one more than the highest label.
    :param speakers: One for each line. By default, the manifest's.
    """
    for (option, (low, high)), value in zip(_LIMITS.items(), (upsample, pad, rate, k), strict=True):
        if value is not None and not low <= value <= high:
            raise InputError(option, f"{value} is out of range", f"Give a number from {low:,} to {high:,}")
    counts, lengths = _count_units(labels)
    k = k or _stated_k(labels)
    if k and len(counts.frames) > k:
        cause = f"has the label {len(counts.frames) - 1:,}, but its codebook or dictionary has {k:,} units"
        raise InputError(labels, cause, f"Keep labels beside the {DICTIONARY_NAME} of their own codebook")
    utterances = None
    if manifest := manifest or _manifest_beside(labels, reference):
        utterances = _read_utterances(manifest)
        lengths = fit_lines(labels, lengths, len(utterances), f"{manifest} lists")
        rate = rate or _proven_rate(utterances, lengths)
        speakers = [utterance.speaker for utterance in utterances] if speakers is None else speakers
    units = k or len(counts.frames)
    unit_counts = np.pad(counts.frames, (0, units - len(counts.frames)))
    figures: dict[str, Any] = {**usage_figures(counts, units, rate), "k_stated": bool(k), "utterances": len(lengths)}
    if speakers is not None:
        lengths = fit_lines(labels, lengths, len(speakers), "the list of speakers has")
        figures |= _speaker_figures(labels, lengths, speakers, units)
    if reference is None:
        return Evaluation(figures, unit_counts)
    stretch = Stretch(upsample, pad)
    needed = stretch.lengths(lengths)
    with open_reference(reference, utterances, needed, rate * upsample if rate else PHONE_RATE) as opened:
        check_lengths(labels, lengths, opened, stretch)
        table = count_pairs(read_km(labels), lengths, opened, stretch, units)
    return Evaluation(figures | _reference_figures(table, opened, needed), unit_counts, table, opened.names)


def _count_units(labels: Path) -> tuple[UnitCounts, Int64s]:
    counts = UnitCounts()

    def counted() -> Iterator[Block]:
        for block in read_km(labels):
            counts.add(*block)
            yield block

    lengths = line_lengths(counted())
    if not lengths.any():
        raise InputError(labels, "holds no labels", "Give a .km file, with a line of cluster numbers per utterance")
    return counts, lengths


def _stated_k(labels: Path) -> int | None:
    dictionary = labels.with_name(DICTIONARY_NAME)
    return read_cluster_count(dictionary) if dictionary.is_file() else None


def _manifest_beside(labels: Path, reference: Path | None) -> Path | None:
    manifest = labels.with_name(labels.name.removesuffix(".gz")).with_suffix(".tsv")
    return manifest if manifest.is_file() and manifest not in (labels, reference) else None


def _read_utterances(manifest: Path) -> Sequence[Utterance]:
    listing = read_manifest(manifest.absolute(), None)
    if listing.problems:  # Without its row, every later line would get the wrong name.
        raise listing.problems[0]
    return listing.utterances


def _proven_rate(utterances: Sequence[Utterance], lengths: Int64s) -> float | None:
    """The rate of 16 kHz MFCC or HuBERT frames, if nine in ten utterances have exactly as many as those would."""
    samples = np.array([utterance.samples or 0 for utterance in utterances])[lengths > 0]
    for hop in (160, 320):
        if np.mean(1 + (samples - 400) // hop == lengths[lengths > 0]) >= 0.9:
            return 16_000 / hop
    return None


def _speaker_figures(labels: Path, lengths: Int64s, speakers: Sequence[str | None], k: int) -> dict[str, Any]:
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
    for units, ends in read_km(labels):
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


def _reference_figures(table: PairCounts, reference: Reference, needed: Int64s) -> dict[str, Any]:
    measured, present = agreement(table), reference.lengths != MISSING
    figures = {
        "pnmi": measured.normalised_information,
        "phone_purity": measured.class_purity,
        "cluster_purity": measured.unit_purity,
        "mutual_information": measured.mutual_information,
        "phone_entropy": measured.class_entropy,
        "phones": int(np.count_nonzero(measured.class_frames)),
        "frames_compared": table.total,
        "frames_cut": int(np.abs(reference.lengths - needed)[present].sum()),
        "utterances_without_reference": int(np.count_nonzero(~present)),
    }
    return {key: value for key, value in figures.items() if value is not None}
