"""Puts a codebook, the measurements of its labels and their audio together as the report's page."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from kmassets.analysis.checks import Checked
from kmassets.analysis.evaluate.description import inflated
from kmassets.analysis.evaluate.label_file import LabelFile
from kmassets.analysis.figures import Figures
from kmassets.analysis.report.charts import Chart, line_chart
from kmassets.analysis.report.clips import sample_lines
from kmassets.analysis.report.listening import example, unit_clips
from kmassets.analysis.report.result import ReportFacts
from kmassets.analysis.report.templating import bounded, within, write_page
from kmassets.core.codebook import Codebook
from kmassets.core.errors import Problem
from kmassets.core.moments import Moments
from kmassets.formats.labels.km import of_stream

_FIGURES = (
    ("utterances", "Utterances", "{:,}", ""),
    ("frames", "Labels", "{:,}", "One for each frame"),
    ("duration", "Duration", "{}", ""),
    ("units_used", "Units used", "{units_used:,} of {k:,}", "Units that label at least one frame"),
    ("perplexity", "Perplexity", "{:,.1f}", "The labels are as varied as this many equally common units"),
    ("imbalance", "Imbalance", "{:,.2f}", "1 is even use, and k is one unit for everything"),
    ("mean_run_length", "Mean run", "{:,.2f}", "Frames in a row with the same unit"),
    ("bitrate", "Bit/s", "{:,.0f}", ""),
    ("bitrate_deduplicated", "Bit/s without repeats", "{:,.0f}", "What a language model over the units sees"),
    ("tokens_a_second", "Tokens a second", "{:,.1f}", "Of subwords"),
    ("speakers", "Speakers", "{:,}", ""),
    ("speaker_frames", "Labels with a speaker", "{:,}", "The next figure comes from these"),
    ("speaker_nmi", "Speaker information", "{:.4f}", "0 to 1: what a unit tells of the speaker. Lower suits content"),
    ("utterances_without_reference", "Utterances without a reference", "{:,}", ""),
    ("labels_compared", "Labels with a reference", "{:,}", "The figures below come from these"),
    ("pnmi", "PNMI", "{:.4f}", "0 to 1: what a unit tells of the phone. Higher is better"),
    ("phone_purity", "Phone purity", "{:.4f}", "Frames that are of their unit's commonest phone"),
    ("cluster_purity", "Cluster purity", "{:.4f}", "Frames that have their phone's commonest unit. It falls with k"),
)
_MOST_SPEAKER_BYTES, _MOST_SKIPPED_BYTES = 1_200_000, 300_000


@dataclass(frozen=True)
class ShownSplit:
    """All that a page shows of one split."""

    name: str
    labels: LabelFile
    """The file of any one of its streams."""
    streams: Mapping[str, Figures]
    """What ``findings`` gave for each. An only stream has the name ``""``."""
    skipped: Sequence[Problem]
    previous: Mapping[str, Figures] = field(default_factory=dict)
    """Each stream's figures under the codebook that this one replaced."""


def write_report(
    path: Path,
    codebook: Codebook,
    splits: Sequence[ShownSplit],
    checked: Sequence[Checked],
    threads: int,
    *,
    statistics: Moments | None = None,
    history: Sequence[str] = (),
) -> ReportFacts:
    """Write the page. Units are counted and heard in the first split. ``history`` says how the codebook was chosen."""
    first = splits[0]
    figures = first.streams[first.labels.stream]["figures"]
    rate, utterances = figures.get("rate"), first.labels.utterances
    units = {stream: found["units"] for stream, found in first.streams.items()}
    sample = figures["utterances"], figures["frames"], min(2**20, max(2**17, 200 * max(map(len, units.values()))))
    lines = {stream: sample_lines(first.labels.sibling(stream).path, *sample) for stream in units}
    has_lines, sound = all(lines.values()), None
    if has_lines and utterances and first.labels.names_audio and rate:
        sound = unit_clips(lines, units, utterances, rate, threads)
    skipped = [(split.name, bounded(own.place), bounded(own.cause)) for split in splits for own in split.skipped]
    write_page(
        "report.html",
        path,
        codebook=codebook,
        checked=checked,
        cautions=[line for name, own in _columns(splits) for line in inflated(name, own)],
        rate=rate,
        obstacles=list(dict.fromkeys(need for split in splits for need in split.labels.obstacles)),
        first=first,
        streams=[_stream(name, codebook, splits) for name in first.streams],
        history=history,
        table=_table(splits),
        settings=_settings(codebook),
        skipped={"count": len(skipped), "rows": within(_MOST_SKIPPED_BYTES, skipped)},
        recorded=all(split.labels.ranks for split in splits),
        speakers=_speakers(splits),
        statistics=statistics,
        statistics_charts=_statistics(statistics) if statistics else [],
        example=example(lines, sound.heard if sound else (), utterances, rate) if has_lines else None,
        sound=sound and sound.data,
    )
    if sound is None:
        return ReportFacts(list(checked))
    return ReportFacts(list(checked), sound.data["problem"], [*sound.unheard])


def _stream(name: str, codebook: Codebook, splits: Sequence[ShownSplit]) -> Figures:
    """What the page shows of one stream. Its phones are those of the split with the most reference."""
    found = {split.name: split.streams[name] for split in splits}
    first, mapped = (
        found[splits[0].name],
        max(found, key=lambda split: found[split]["figures"].get("labels_compared", 0)),
    )
    phones = found[mapped]["phones"]
    usage, coverage = ({split: own[key] for split, own in found.items()} for key in ("usage", "coverage"))
    steps = list(enumerate((codebook.streams[name] if codebook.several else codebook).fit.get("steps", []), 1))
    titles = {1: "Inertia of each step's batch", 2: "Imbalance of each step's batch"} if steps[1:] else {}
    return {
        "name": name,
        "figures": first["figures"],
        "mapped": phones and {"split": mapped, "figures": found[mapped]["figures"], **phones},
        "usage": [
            line_chart("Frames of a unit, as a multiple of even use", "unit by rank", usage, log_y=True),
            line_chart("Share of the frames in the commonest units", "units", coverage),
        ],
        "steps": len(steps),
        "convergence": [
            line_chart(text, "step", {"": [(n, own[at]) for n, own in steps]}) for at, text in titles.items()
        ],
        "data": {
            "name": name,
            "frames": first["figures"]["frames"],
            "units": first["units"],
            "counts": first["counts"],
            "mapped": mapped,
            "phones": phones and phones["phones"],
            "best": phones and phones["best"],
            "map": phones and phones["map"] and {key: phones["map"][key] for key in ("rows", "columns")},
        },
    }


def _columns(splits: Sequence[ShownSplit], *, previous: bool = False) -> Iterator[tuple[str, Figures]]:
    for split in splits:
        for stream, found in split.streams.items():
            yield of_stream(split.name, stream), found["figures"]
            if previous and stream in split.previous:
                yield f"{of_stream(split.name, stream)}, previous codebook", split.previous[stream]


def _table(splits: Sequence[ShownSplit]) -> Figures:
    names, columns = zip(*_columns(splits, previous=True), strict=True)
    filled = [figures | _duration(figures) for figures in columns]
    rows = [
        (name, meaning, [form.format(own[key], **own) if key in own else "\N{EN DASH}" for own in filled])
        for key, name, form, meaning in _FIGURES
        if any(key in own for own in filled)
    ]
    return {"names": names, "rows": rows}


def _duration(figures: Figures) -> Figures:
    if "rate" not in figures:
        return {}
    minutes = figures["frames"] / figures["rate"] / 60
    return {"duration": f"{minutes:.1f} min" if minutes < 120 else f"{minutes / 60:,.1f} h"}


def _speakers(splits: Sequence[ShownSplit]) -> Figures:
    """Each speaker's utterances in each split, from the speaker with most."""
    counts = {split.name: Counter(own.speaker for own in split.labels.utterances or ()) for split in splits}
    names = [name for name, _ in sum(counts.values(), Counter[str | None]()).most_common() if name is not None]
    rows = ((bounded(name), *(own[name] for own in counts.values())) for name in names)
    return {"splits": list(counts), "count": len(names), "rows": within(_MOST_SPEAKER_BYTES, rows)}


def _settings(codebook: Codebook) -> list[tuple[str, str]]:
    def listed(values: object) -> str:
        pairs = values.items() if isinstance(values, dict) else ()
        return ", ".join(f"{key} = {value}" for key, value in pairs if value not in (None, {}))

    fit, tables = codebook.fit, codebook.several or {"": codebook.centroids}
    rows = [
        ("Codebook", codebook.id),
        *((name or "Size", "{:,} centroids of {:,} columns".format(*own.shape)) for name, own in tables.items()),
        ("Front end", codebook.kind.front_end or "unknown"),
        ("Its options", listed(dict(codebook.kind.options))),
        ("Normalisation", codebook.apply),
        ("Fit", listed(fit.get("settings"))),
        ("Fitted to", f"{fit['sampled_frames']:,} of {fit['frames']:,} frames" if "sampled_frames" in fit else ""),
    ]
    return [(name, text[:2000]) for name, text in rows if text]


def _statistics(moments: Moments) -> list[Chart | None]:
    columns = {"Mean": moments.mean, "Standard deviation": np.sqrt(moments.variance)}
    return [line_chart(title, "column", {"": list(enumerate(values.tolist()))}) for title, values in columns.items()]
