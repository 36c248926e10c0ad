"""Puts an evaluation's figures in plain words."""

from collections.abc import Iterator, Mapping
from typing import Any

_LEAST_A_UNIT = 20
_SAMPLES = (
    ("PNMI and phone purity", "labels_compared", "phones"),
    ("speaker information", "speaker_frames", "speakers"),
)
_ROWS = (
    ("frames", "Labels", "{frames:,} in {utterances:,} utterances"),
    ("rate", "Label rate", "{rate:g} a second"),
    ("units_used", "Units used", "{units_used:,} of {k:,}{k_note}"),
    ("perplexity", "Perplexity", "{perplexity:,.1f} (as varied as that many equally common units)"),
    ("imbalance", "Imbalance", "{imbalance:,.2f} (1 is even use, and k is one unit for everything)"),
    ("mean_run_length", "Mean run", "{mean_run_length:,.2f} frames of the same unit"),
    ("bitrate", "Bitrate", "{bitrate:,.0f} bit/s, or {bitrate_deduplicated:,.0f} with repeats removed"),
    ("tokens", "Subword tokens", "{tokens:,}, of {tokens_used:,} kinds"),
    ("tokens_a_second", "Token rate", "{tokens_a_second:,.1f} a second, and {bitrate_tokens:,.0f} bit/s"),
    ("inertia", "Inertia", "{inertia:.6g} (mean squared distance of {inertia_frames:,} frames to their centroids)"),
    ("speaker_nmi", "Speaker information", "{speaker_nmi:.4f} (0 to 1: what a unit tells of {speakers:,} speakers)"),
    ("speaker_frames", "With a speaker", "{speaker_frames:,} of the labels"),
    ("labels_compared", "Compared", "{labels_compared:,} labels with {frames_compared:,} frames of {phones:,} phones"),
    ("frames_cut", "Cut from ends", "{frames_cut:,} frames"),
    ("pnmi", "PNMI", "{pnmi:.4f} (0 to 1: what a unit tells of the phone)"),
    ("phone_purity", "Phone purity", "{phone_purity:.4f} (frames that are of their unit's commonest phone)"),
    ("cluster_purity", "Cluster purity", "{cluster_purity:.4f} (frames that have their phone's commonest unit)"),
    ("frames_same", "Same label", "{frames_same:,} of the {frames_compared:,} frames"),
)


def describe(figures: Mapping[str, Any]) -> list[tuple[str, str]]:
    """A name and a text for each figure that is present, for a terminal or a page."""
    k_note = "" if figures.get("k_stated", True) else " (k is taken from the highest label)"
    rows = [(name, text.format(**figures, k_note=k_note)) for key, name, text in _ROWS if key in figures]
    if missing := figures.get("utterances_without_reference"):
        rows.append(("Left out", f"{missing:,} of the utterances, which the reference does not name"))
    return rows


def compared_on(figures: Mapping[str, Any]) -> str:
    """How much of the labels a reference covered, such as ``3,000 of the 28,529 labels (2 of 20 utterances)``."""
    if figures["labels_compared"] == figures["frames"]:
        return f"all {figures['frames']:,} labels"
    named = figures["utterances"] - figures["utterances_without_reference"]
    return (
        f"{figures['labels_compared']:,} of the {figures['frames']:,} labels "
        f"({named:,} of {figures['utterances']:,} utterances)"
    )


def small_samples(figures: Mapping[str, Any]) -> Iterator[tuple[str, int, int]]:
    """The figures that rest on too few labels, each with how many those are and how many a unit should have.

    With fewer labels in a unit than there are phones or speakers, chance alone makes it seem to tell them apart.
    """
    for what, size, classes in _SAMPLES:
        if size in figures and figures[size] < (needed := max(_LEAST_A_UNIT, figures[classes])) * figures["k"]:
            yield what, figures[size], needed


def inflated(name: str, figures: Mapping[str, Any]) -> Iterator[str]:
    """A caution for each of the ``small_samples`` of the labels of that name."""
    for what, size, needed in small_samples(figures):
        yield (
            f"Chance inflates the {what} of {name}: the sample is {size:,} labels, or {size / figures['k']:,.1f} "
            f"for each unit, where {needed:,} or more are needed."
        )
