"""Computes the figures of a label file, with the help of the manifest and dictionary beside it."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kmassets.analysis.evaluate.comparison import open_comparison
from kmassets.analysis.evaluate.description import describe, inflated
from kmassets.analysis.evaluate.label_file import LabelFile
from kmassets.core.arrays import MAX_CLUSTERS, Int64s
from kmassets.core.corpus import Utterance
from kmassets.core.errors import InputError
from kmassets.core.pair_counts import PairCounts
from kmassets.core.quality import UnitCounts, agreement, entropy, usage_figures
from kmassets.corpus.durations import require_rate, timed_sample
from kmassets.formats.labels.km import Block, dictionary_name, fit_lines, line_lengths, read_cluster_count, read_km
from kmassets.formats.references import MISSING

_LIMITS = {"--upsample": (1, 100), "--pad": (0, 1000), "--rate": (0.001, 1_000_000), "k": (1, MAX_CLUSTERS)}


@dataclass(frozen=True)
class Evaluation:
    """What `evaluate` found in one label file: its figures, and the counts that they come from."""

    figures: dict[str, Any]
    """Every figure by its name, as `kmassets evaluate --json` prints them. One that cannot be known is absent."""
    unit_counts: Int64s
    """An array of k numbers: how many frames each unit labels."""
    table: PairCounts | None = None
    """How many frames each phone (a row) shares with each unit (a column), or None without a reference.

    `table.select(rows, columns)` gives any part of it as an array.
    """
    phones: Sequence[str] = ()
    """The reference's phones, in the order of the rows of `table`."""

    @property
    def pnmi(self) -> float | None:
        """Phone-normalised mutual information: how much a unit tells of the phone, from 0 (nothing) to 1 (all).

        It is None without a reference, or if the reference has only one phone.
        """
        return self.figures.get("pnmi")

    @property
    def phone_purity(self) -> float | None:
        """The share of frames whose phone is the commonest one in their unit, or None without a reference."""
        return self.figures.get("phone_purity")

    @property
    def cluster_purity(self) -> float | None:
        """The share of frames whose unit is the commonest one for their phone, or None without a reference."""
        return self.figures.get("cluster_purity")

    @property
    def perplexity(self) -> float:
        """How many equally common units would be as varied as these labels. It is k if all units are used evenly."""
        return float(self.figures["perplexity"])

    def summary(self) -> list[str]:
        """Return the figures in words, as the lines that `kmassets evaluate` prints."""
        rows = [f"{name:20} {text}" for name, text in describe(self.figures)]
        return [*rows, *inflated("these labels", self.figures), *self.figures.get("inertia_omissions", [])]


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
    if labels.suffix == ".streams":
        raise InputError(labels, "holds one rank of several streams", "Label without --rank, and give a stream's .km")
    counts, lengths = count_units(labels)
    if not lengths.any():
        raise InputError(labels, "holds no labels", "Give a .km file, with a line of cluster numbers per utterance")
    file = LabelFile(labels, manifest, reference)
    file.require_one_codebook()
    dictionary = labels.with_name(dictionary_name(file.stream))
    k = k or (read_cluster_count(dictionary) if dictionary.is_file() else None)
    if k and len(counts.frames) > k:
        cause = f"has the label {len(counts.frames) - 1:,}, but its codebook or dictionary has {k:,} units"
        raise InputError(labels, cause, f"Keep labels beside the {dictionary.name} of their own codebook")
    is_stated, rate, utterances = rate and not file.rate(), file.rate(rate), file.utterances
    if utterances is not None:
        lengths = fit_lines(labels, lengths, len(utterances), f"{file.manifest or 'its receipt'} lists")
        if rate and is_stated and file.names_audio:
            require_rate(labels, rate, [each for each in timed_sample(utterances, lengths) if each.sample_rate])
        rate = rate or _proven_rate(utterances, lengths)
        speakers = (
            [utterance.speaker and sys.intern(utterance.speaker) for utterance in utterances]
            if speakers is None
            else speakers
        )
    units = k or len(counts.frames)
    unit_counts = np.pad(counts.frames, (0, units - len(counts.frames)))
    figures: dict[str, Any] = {**usage_figures(counts, units, rate), "k_stated": bool(k), "utterances": len(lengths)}
    figures |= _token_figures(file.tokens, figures["frames"], rate)
    if speakers is not None:
        lengths = fit_lines(labels, lengths, len(speakers), "the list of speakers has")
        figures |= speaker_figures(read_km(labels), lengths, speakers, units)
    if reference is None:
        return Evaluation(figures, unit_counts)
    with open_comparison(reference, labels, utterances, lengths, rate, upsample, pad) as comparison:
        table, compared = comparison.measure(read_km(labels), units)
    return Evaluation(figures | compared, unit_counts, table, comparison.reference.names)


def count_units(labels: Path) -> tuple[UnitCounts, Int64s]:
    """Read a label file once, and return the counts of its units and the length of each line."""
    counts = UnitCounts()

    def counted() -> Iterator[Block]:
        for block in read_km(labels):
            counts.add(*block)
            yield block

    return counts, line_lengths(counted())


def _token_figures(path: Path | None, frames: int, rate: float | None) -> dict[str, float]:
    if path is None:
        return {}
    counts = count_units(path)[0]
    tokens = int(counts.frames.sum())
    figures: dict[str, float] = {"tokens": tokens, "tokens_used": int(np.count_nonzero(counts.frames))}
    if rate:
        figures["tokens_a_second"] = pace = tokens * rate / frames
        figures["bitrate_tokens"] = pace * entropy(counts.frames)
    return figures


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
        "speaker_frames": table.total,
        "speaker_information": measured.mutual_information,
        "speaker_nmi": measured.normalised_information,
    }
