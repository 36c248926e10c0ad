"""From a codebook and its labels to the page."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from kmassets.analysis.evaluate.label_file import LabelFile
from kmassets.analysis.figures import Figures
from kmassets.analysis.report.charts import Chart, line_chart
from kmassets.analysis.report.clips import sample_lines
from kmassets.analysis.report.listening import example, short, unit_clips
from kmassets.analysis.report.templating import write_page
from kmassets.core.codebook import Codebook
from kmassets.core.errors import Problem
from kmassets.core.moments import Moments
from kmassets.formats.labels.km import of_stream

_FIGURES = (
    ("utterances", "Utterances", "{:,}", ""),
    ("frames", "Labels", "{:,}", ""),
    ("duration", "Duration", "{}", ""),
    ("speakers", "Speakers", "{:,}", ""),
    ("units_used", "Units used", "{:,}", "Units that label at least one frame"),
    ("perplexity", "Perplexity", "{:,.1f}", "The labels are as varied as this many equally common units"),
    ("imbalance", "Imbalance", "{:,.2f}", "1 is even use, and k is one unit for everything"),
    ("mean_run_length", "Mean run", "{:,.2f}", "Frames in a row with the same unit"),
    ("bitrate", "Bit/s", "{:,.0f}", ""),
    ("bitrate_deduplicated", "Bit/s without repeats", "{:,.0f}", "What a language codebook over the units sees"),
    ("tokens_a_second", "Tokens a second", "{:,.1f}", "Of subwords"),
    ("speaker_nmi", "Speaker information", "{:.4f}", "0 to 1: what a unit tells of the speaker. Lower suits content"),
    ("pnmi", "PNMI", "{:.4f}", "0 to 1: what a unit tells of the phone. Higher is better"),
    ("phone_purity", "Phone purity", "{:.4f}", "Frames that are of their unit's commonest phone"),
    ("cluster_purity", "Cluster purity", "{:.4f}", "Frames that have their phone's commonest unit. It falls with k"),
    ("frames_compared", "Frames compared", "{:,}", "Of the reference"),
    ("utterances_without_reference", "Without a reference", "{:,}", "Utterances"),
)
_MOST_SPEAKERS, _MOST_SKIPPED, _MOST_CURVES = 24, 200, 6


@dataclass(frozen=True)
class ShownSplit:
    """``found`` comes from ``findings``."""

    name: str
    labels: LabelFile
    found: Figures
    skipped: Sequence[Problem]
    previous: Figures | None = None
    """The figures of the codebook that this one replaced."""
    others: Mapping[str, Figures] = field(default_factory=dict)
    """The figures of the codebook's other streams."""


def write_report(
    path: Path,
    codebook: Codebook,
    splits: Sequence[ShownSplit],
    threads: int,
    *,
    statistics: Moments | None = None,
    history: Sequence[str] = (),
) -> None:
    """Units are counted and heard in the first split. ``history`` says how the codebook was chosen."""
    first, whole = splits[0], codebook
    if whole.several:
        codebook = whole.streams[first.labels.stream]
        streams = f"Of the streams {', '.join(whole.several)}, this page charts and plays {first.labels.stream}."
        history = [*history, f"{streams} `kmassets report` makes the page of any other's file."]
    k = len(codebook.centroids)
    figures, units = first.found["figures"], first.found["units"]
    rate, utterances = figures.get("rate"), first.labels.utterances
    recordings = utterances if first.labels.names_audio else None
    lines = sample_lines(first.labels.path, figures["utterances"], figures["frames"], min(2**21, max(2**17, 200 * k)))
    shown = example(lines, recordings, rate) if lines else None
    sound = unit_clips(lines, recordings, units, rate, threads) if lines and recordings and rate else None
    mapped = next((split for split in splits if split.found["map"]), None)
    skipped = [(split.name, short(own.place), own.cause[:300]) for split in splits for own in split.skipped]
    speakers = Counter(utterance.speaker for utterance in utterances or () if utterance.speaker is not None)
    write_page(
        "report.html",
        path,
        codebook=whole,
        k=k,
        rate=rate,
        first=first,
        splits=splits,
        mapped=mapped,
        history=history,
        table=_table(splits),
        settings=_settings(whole, codebook),
        skipped=skipped[:_MOST_SKIPPED],
        skipped_count=len(skipped),
        speakers=[(short(name), count) for name, count in speakers.most_common(_MOST_SPEAKERS)],
        speaker_count=len(speakers),
        usage=_usage(splits[:_MOST_CURVES]),
        convergence=_convergence(codebook),
        statistics=statistics,
        statistics_charts=_statistics(statistics) if statistics else [],
        example=shown,
        example_name=shown and (short(utterances[shown["line"]].id) if utterances else f"line {shown['line'] + 1}"),
        sound=sound,
    )


def _table(splits: Sequence[ShownSplit]) -> list[list[str]]:
    columns = []
    for split in splits:
        name = of_stream(split.name, split.labels.stream)
        columns.append((name, split.found["figures"]))
        if split.previous:
            columns.append((f"{name}, previous codebook", split.previous))
        columns += [(of_stream(split.name, stream), figures) for stream, figures in split.others.items()]
    filled = [figures | _duration(figures) for _, figures in columns]
    rows = [
        [name, *(form.format(figures[key]) if key in figures else "" for figures in filled), meaning]
        for key, name, form, meaning in _FIGURES
        if any(figures.get(key) for figures in filled)
    ]
    return [["", *(name for name, _ in columns), ""], *rows]


def _duration(figures: Figures) -> Figures:
    if "rate" not in figures:
        return {}
    minutes = figures["frames"] / figures["rate"] / 60
    return {"duration": f"{minutes:.1f} min" if minutes < 120 else f"{minutes / 60:,.1f} h"}


def _settings(codebook: Codebook, stream: Codebook) -> list[tuple[str, str]]:
    def listed(values: object) -> str:
        pairs = values.items() if isinstance(values, dict) else ()
        return ", ".join(f"{key} = {value}" for key, value in pairs if value not in (None, {}))

    fit = codebook.fit
    rows = [
        (
            "Codebook",
            f"{codebook.id}: {len(stream.centroids):,} centroids of {stream.centroids.shape[1]:,} columns",
        ),
        ("Front end", codebook.kind.front_end or "unknown"),
        ("Its options", listed(dict(codebook.kind.options))),
        ("Normalisation", codebook.apply),
        ("Fit", listed(fit.get("settings"))),
        ("Fitted to", f"{fit['sampled_frames']:,} of {fit['frames']:,} frames" if "sampled_frames" in fit else ""),
    ]
    return [(name, text[:2000]) for name, text in rows if text]


def _usage(splits: Sequence[ShownSplit]) -> list[Chart | None]:
    usage, coverage = ({split.name: split.found[key] for split in splits} for key in ("usage", "coverage"))
    return [
        line_chart("Frames of a unit, as a multiple of even use", "unit by rank", usage, log_y=True),
        line_chart("Share of the frames in the commonest units", "units", coverage),
    ]


def _convergence(codebook: Codebook) -> list[Chart | None]:
    steps = list(enumerate(codebook.fit.get("steps", []), 1))
    titles = {1: "Inertia of each step's batch", 2: "Imbalance of each step's batch"}
    return [
        line_chart(title, "step", {"": [(n, step[at]) for n, step in steps]}) for at, title in titles.items() if steps
    ]


def _statistics(moments: Moments) -> list[Chart | None]:
    columns = {"Mean": moments.mean, "Standard deviation": np.sqrt(moments.variance)}
    return [line_chart(title, "column", {"": list(enumerate(values.tolist()))}) for title, values in columns.items()]
