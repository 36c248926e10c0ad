"""A sweep's table for the terminal, and its page of curves."""

import json
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from kmassets.analysis.evaluate.description import compared_on, small_samples
from kmassets.analysis.figures import Figures
from kmassets.analysis.report.charts import line_chart
from kmassets.analysis.report.templating import write_page
from kmassets.analysis.sweep.frames import RowFacts
from kmassets.core.corpus import LeftOut
from kmassets.core.errors import Problem
from kmassets.core.wording import count, shown
from kmassets.corpus.corpus import Corpus
from kmassets.execution.executor import Executor
from kmassets.stages.work import Result
from kmassets.store.receipt import NoFacts, Receipt
from kmassets.store.settings import Settings
from kmassets.store.stamps import digest_of
from kmassets.store.task import Draft, Task

_COLUMNS = (
    ("model", "Codebook", "{}", ""),
    ("k", "k", "{:,}", ""),
    ("units_used", "Used", "{:,}", "Units that label at least one judged frame"),
    ("perplexity", "Perplexity", "{:,.1f}", "The labels are as varied as this many equally common units"),
    ("inertia", "Inertia", "{:.5g}", "Mean squared distance of a frame to its centroid"),
    ("explained_variance", "Explained", "{:.1%}", "The share of the frames' variance that the centroids explain"),
    ("mean_run_length", "Run", "{:.2f}", "Frames in a row with the same unit"),
    ("bitrate_deduplicated", "Bit/s", "{:,.0f}", "With repeats removed: what a language model over the units sees"),
    ("speaker_nmi", "Speaker", "{:.3f}", "0 to 1: what a unit tells of the speaker. Lower suits content"),
    ("pnmi", "PNMI", "{:.4f}", "0 to 1: what a unit tells of the phone. Higher is better"),
    ("pnmi_by_chance", "By chance", "{:.4f}", "PNMI against the phones of other frames: what a small sample gives"),
    ("phone_purity", "Phone pur.", "{:.3f}", "Frames that are of their unit's commonest phone"),
    ("cluster_purity", "Cluster pur.", "{:.3f}", "Frames that have their phone's commonest unit. It falls with k"),
)
_CURVES = {
    "pnmi": "PNMI: what a unit tells of the phone",
    "pnmi_by_chance": "PNMI by chance",
    "phone_purity": "Phone purity",
    "cluster_purity": "Cluster purity",
    "explained_variance": "Share of the variance explained",
    "speaker_nmi": "What a unit tells of the speaker",
    "bitrate_deduplicated": "Bit/s with repeats removed",
    "mean_run_length": "Mean run, in frames",
}


class Row(NamedTuple):
    """One codebook of a sweep."""

    layer: int | None
    receipt: Receipt[RowFacts]

    def figures(self) -> Figures:
        """The codebook's file, settings and figures, as ``sweep.json`` has them."""
        facts = self.receipt.facts
        settings = {"codebook": facts.codebook, "front_end": facts.kind.front_end or "unknown", "apply": facts.apply}
        return {"model": self.receipt.name, "layer": self.layer, **settings, **facts.figures}


@dataclass(frozen=True, repr=False, eq=False)
class Sweep(Result):
    """Codebooks of several settings, judged on the same utterances."""

    rows: Sequence[Row]
    valid: Corpus | None

    @property
    def skipped(self) -> list[Problem]:
        """The bad inputs that were skipped, each once although every row notes it."""
        return list(dict.fromkeys([*super().skipped, *(self.valid.unlisted if self.valid else ())]))

    @property
    def left_out(self) -> Sequence[LeftOut]:
        """What was left out of the fitted input and of the judged one."""
        return [*super().left_out, *(self.valid.left_out if self.valid else ())]

    def describe(self) -> Iterator[str]:
        """The table in aligned columns, and what it was measured on."""
        table = _table([row.figures() for row in self.rows])
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        for name, *cells in table:
            yield "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
        yield from (*_notes(self), *_cautions(self), f"To label with any row: {_command(self)}")


def write_results(sweep: Sweep, executor: Executor) -> Sweep:
    """Write ``sweep.html`` and ``sweep.json`` beside a sweep's codebooks, and add them to its files."""
    rows = [row.figures() for row in sweep.rows]
    table, ks = _table(rows), sorted({row["k"] for row in rows})
    texts: Figures = {"notes": [*_notes(sweep)], "cautions": [*_cautions(sweep)], "command": _command(sweep)}
    texts |= {"sources": _sources(sweep)}

    def write(draft: Draft) -> NoFacts:
        charts = [line_chart(title, "k", _curves(rows, key), x_ticks=ks) for key, title in _CURVES.items()]
        meanings = [(title, meaning) for _, title, _, meaning in _COLUMNS if meaning and title in table[0]]
        write_page("sweep.html", draft.path("sweep.html"), table=table, charts=charts, meanings=meanings, **texts)
        draft.path("sweep.json").write_text(json.dumps(rows, indent=2) + "\n", encoding="utf-8")
        return NoFacts()

    task = Task(sweep.receipts[0].folder, "sweep.html", NoFacts, "a sweep", Settings.of(rows=digest_of([rows, texts])))
    return replace(sweep, receipts=[executor.ensure(task, write, on_device=False), *sweep.receipts])


def _table(rows: Sequence[Figures]) -> list[list[str]]:
    columns = [column for column in _COLUMNS if any(column[0] in row for row in rows)]
    body = [[form.format(row[key]) if key in row else "" for key, _, form, _ in columns] for row in rows]
    return [[title for _, title, _, _ in columns], *body]


def _curves(rows: Sequence[Figures], key: str) -> dict[str, list[tuple[float, float]]]:
    curves = defaultdict(list)
    for row in (row for row in rows if key in row):
        layer = f"layer {row['layer']}, " if row["layer"] else ""
        curves[layer + ("raw" if row["apply"] == "none" else f"{row['apply']} CMVN")].append((row["k"], row[key]))
    return curves


def _command(sweep: Sweep) -> str:
    """The command that labels with the last row, from the folder that the sweep was run in."""
    return f"kmassets label INPUT --model {shlex.quote(shown(sweep.rows[-1].receipt.paths[0]))} -o labels"


def _sources(sweep: Sweep) -> list[tuple[str, str]]:
    """What the page says the codebooks were made from."""
    facts = [row.receipt.facts for row in sweep.rows]
    front_ends = dict.fromkeys(own.kind.front_end or "unknown: the features were stored" for own in facts)
    corpora = {"Fitted to": sweep.source, "Judged on": sweep.valid}
    return [
        *((name, shown(corpus.source.absolute())) for name, corpus in corpora.items() if corpus),
        ("Front end", ", ".join(front_ends)),
    ]


def _notes(sweep: Sweep) -> Iterator[str]:
    """Sentences that say which frames each figure comes from."""
    figures = sweep.rows[0].receipt.facts.figures
    source = "of the valid split" if sweep.valid else "that were kept out of every fit"
    yield f"Judged on {figures['frames']:,} frames of {count(figures['utterances'], 'utterance')} {source}."
    if "labels_compared" in figures:
        yield f"PNMI and the purities come from {compared_on(figures)}."
    if "speaker_frames" in figures:
        yield f"Speaker information is of {figures['speaker_frames']:,} frames and {figures['speakers']:,} speakers."
    if len({(row.layer, row.receipt.facts.apply) for row in sweep.rows}) > 1:
        yield "Compare inertia and the variance explained only within one layer and normalisation."


def _cautions(sweep: Sweep) -> Iterator[str]:
    """A sentence for each reason why some figures may look better than they are."""
    if sweep.valid and sweep.source and (seen := _shared(sweep.source, sweep.valid)):
        yield (
            f"The valid split is not held out: the fitted input has {count(seen, 'utterance')} of it, which flatters "
            "a large k. Give other speech with --valid, or leave it out."
        )
    for what, size, needed in small_samples(max(sweep.rows, key=lambda row: row.receipt.facts.k).figures()):
        yield (
            f"Beyond k = {size // needed:,}, chance inflates {what}: a unit has fewer than {needed:,} of those "
            f"{size:,} frames. Judge on more, with --valid and --judged-frames."
        )


def _shared(train: Corpus, valid: Corpus) -> int:
    """How many of the utterances to judge on are among those to fit."""
    if valid.utterances is None or train.utterances is None:
        fitted = {file for shard in train.shards() for file in shard.files}
        return sum(shard.size for shard in valid.shards() if fitted.issuperset(shard.files))
    judged = {(own.path, own.part, own.channel) for own in valid.utterances}
    return len(judged.intersection((own.path, own.part, own.channel) for own in train.utterances))
