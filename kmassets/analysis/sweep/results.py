"""A sweep's table for the terminal, and its page of curves."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from kmassets.analysis.figures import Figures
from kmassets.analysis.report.charts import line_chart
from kmassets.analysis.report.templating import write_page
from kmassets.analysis.sweep.frames import RowFacts
from kmassets.core.corpus import LeftOut
from kmassets.core.errors import Problem
from kmassets.corpus.corpus import Corpus
from kmassets.execution.executor import Executor
from kmassets.stages.work import Result
from kmassets.store.receipt import NoFacts, Receipt
from kmassets.store.settings import Settings
from kmassets.store.stamps import digest_of
from kmassets.store.task import Draft, Task

_COLUMNS = (
    ("model", "Codebook", "{}"),
    ("k", "k", "{:,}"),
    ("units_used", "Used", "{:,}"),
    ("perplexity", "Perplexity", "{:,.1f}"),
    ("inertia", "Inertia", "{:.5g}"),
    ("explained_variance", "Explained", "{:.1%}"),
    ("mean_run_length", "Run", "{:.2f}"),
    ("bitrate_deduplicated", "Bit/s", "{:,.0f}"),
    ("speaker_nmi", "Speaker", "{:.3f}"),
    ("pnmi", "PNMI", "{:.4f}"),
    ("pnmi_by_chance", "By chance", "{:.4f}"),
    ("phone_purity", "Phone pur.", "{:.3f}"),
    ("cluster_purity", "Cluster pur.", "{:.3f}"),
)
_CURVES = {
    "pnmi": "PNMI: what a unit tells of the phone",
    "pnmi_by_chance": "PNMI by chance, against the phones of other frames",
    "phone_purity": "Phone purity",
    "cluster_purity": "Cluster purity",
    "explained_variance": "Share of the variance explained",
    "speaker_nmi": "What a unit tells of the speaker",
    "bitrate_deduplicated": "Bit/s with repeats removed",
    "mean_run_length": "Mean run, in frames",
}
_ENOUGH_FRAMES_A_UNIT = 20


class Row(NamedTuple):
    """One codebook of a sweep."""

    layer: int | None
    receipt: Receipt[RowFacts]

    def figures(self) -> Figures:
        """Its file, settings and figures."""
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
        """Every row notes the same ones."""
        return list(dict.fromkeys([*super().skipped, *(self.valid.unlisted if self.valid else ())]))

    @property
    def left_out(self) -> Sequence[LeftOut]:
        """Of both inputs."""
        return [*super().left_out, *(self.valid.left_out if self.valid else ())]

    def describe(self) -> Iterator[str]:
        """The table in aligned columns, and what it was measured on."""
        table = _table([row.figures() for row in self.rows])
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        for name, *cells in table:
            yield "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
        yield from _notes(self)


def write_results(sweep: Sweep, executor: Executor) -> Sweep:
    """With ``sweep.html`` and ``sweep.json`` beside its codebooks."""
    rows, notes = [row.figures() for row in sweep.rows], list(_notes(sweep))

    def write(draft: Draft) -> NoFacts:
        charts = [
            line_chart(title, "k", _curves(rows, key), log_x=True) for key, title in _CURVES.items() if key in rows[0]
        ]
        write_page("sweep.html", draft.path("sweep.html"), table=_table(rows), notes=notes, charts=charts)
        draft.path("sweep.json").write_text(json.dumps(rows, indent=2) + "\n", encoding="utf-8")
        return NoFacts()

    task = Task(sweep.receipts[0].folder, "sweep.html", NoFacts, "a sweep", Settings.of(rows=digest_of([rows, notes])))
    return replace(sweep, receipts=[executor.ensure(task, write, on_device=False), *sweep.receipts])


def _table(rows: Sequence[Figures]) -> list[list[str]]:
    columns = [column for column in _COLUMNS if any(column[0] in row for row in rows)]
    body = [[form.format(row[key]) if key in row else "" for key, _, form in columns] for row in rows]
    return [[title for _, title, _ in columns], *body]


def _curves(rows: Sequence[Figures], key: str) -> dict[str, list[tuple[float, float]]]:
    curves = defaultdict(list)
    for row in (row for row in rows if key in row):
        layer = f"layer {row['layer']}, " if row["layer"] else ""
        curves[layer + ("raw" if row["apply"] == "none" else f"{row['apply']} CMVN")].append((row["k"], row[key]))
    return curves


def _notes(sweep: Sweep) -> Iterator[str]:
    facts = [row.receipt.facts for row in sweep.rows]
    figures, source = facts[0].figures, "of the valid split" if sweep.valid else "that were kept out of every fit"
    yield f"Judged on {figures['frames']:,} frames of {figures['utterances']:,} utterances {source}."
    if figures["frames"] < _ENOUGH_FRAMES_A_UNIT * max(own.k for own in facts):
        yield (
            f"Beyond k = {figures['frames'] // _ENOUGH_FRAMES_A_UNIT:,} a unit has fewer than {_ENOUGH_FRAMES_A_UNIT} "
            "of them, which inflates PNMI, phone purity and speaker information. "
            "Judge on more with --valid and --judged-frames."
        )
    if len({(row.layer, row.receipt.facts.apply) for row in sweep.rows}) > 1:
        yield "Compare inertia and the variance explained only within one layer and normalisation."
