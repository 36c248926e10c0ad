"""The figures in plain words."""

from collections.abc import Mapping
from typing import Any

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
    ("pnmi", "PNMI", "{pnmi:.4f} (0 to 1: what a unit tells of the phone)"),
    ("phone_purity", "Phone purity", "{phone_purity:.4f} (frames that are of their unit's commonest phone)"),
    ("cluster_purity", "Cluster purity", "{cluster_purity:.4f} (frames that have their phone's commonest unit)"),
    ("frames_compared", "Compared", "{frames_compared:,} frames of {phones:,} phones; {frames_cut:,} cut from ends"),
    ("frames_same", "Same label", "{frames_same:,} of the {frames_compared:,} frames"),
)


def describe(figures: Mapping[str, Any]) -> list[tuple[str, str]]:
    """A name and a text for each figure that is present, for a terminal or a page."""
    k_note = "" if figures.get("k_stated", True) else " (k is taken from the highest label)"
    rows = [(name, text.format(**figures, k_note=k_note)) for key, name, text in _ROWS if key in figures]
    if missing := figures.get("utterances_without_reference"):
        rows.append(("Left out", f"{missing:,} of the utterances, which the reference does not name"))
    return rows
