"""A sweep's table for the terminal, and its page of curves."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence

from kmassets.stages.job import Job
from kmassets.stages.report.charts import line_chart
from kmassets.stages.report.templating import write_page
from kmassets.store.receipt import Facts, Receipt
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


def rows_of(receipts: Sequence[Receipt]) -> list[Facts]:
    """Each codebook's file, settings and figures."""
    named = "codebook", "front_end", "apply"
    return [
        {"model": r.name, "layer": r.settings["layer"]} | {key: r.facts[key] for key in named} | r.facts["figures"]
        for r in receipts
    ]


def describe_sweep(receipts: Sequence[Receipt]) -> Iterator[str]:
    """The table in aligned columns, and what it was measured on."""
    table = _table(rows_of(receipts))
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for name, *cells in table:
        yield "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
    yield from _notes(receipts)


def write_results(receipts: Sequence[Receipt], job: Job) -> Receipt:
    """``sweep.html`` and ``sweep.json``, beside the codebooks."""
    rows, notes = rows_of(receipts), list(_notes(receipts))

    def write(draft: Draft) -> Facts:
        charts = [
            line_chart(title, "k", _curves(rows, key), log_x=True) for key, title in _CURVES.items() if key in rows[0]
        ]
        write_page("sweep.html", draft.path("sweep.html"), table=_table(rows), notes=notes, charts=charts)
        draft.path("sweep.json").write_text(json.dumps(rows, indent=2) + "\n", encoding="utf-8")
        return {}

    return job.ensure(Task(receipts[0].folder, "sweep.html", {"rows": digest_of([rows, notes])}), write)


def _table(rows: Sequence[Facts]) -> list[list[str]]:
    columns = [column for column in _COLUMNS if any(column[0] in row for row in rows)]
    body = [[form.format(row[key]) if key in row else "" for key, _, form in columns] for row in rows]
    return [[title for _, title, _ in columns], *body]


def _curves(rows: Sequence[Facts], key: str) -> dict[str, list[tuple[float, float]]]:
    curves = defaultdict(list)
    for row in (row for row in rows if key in row):
        layer = f"layer {row['layer']}, " if row["layer"] else ""
        curves[layer + ("raw" if row["apply"] == "none" else f"{row['apply']} CMVN")].append((row["k"], row[key]))
    return curves


def _notes(receipts: Sequence[Receipt]) -> Iterator[str]:
    figures, settings = receipts[0].facts["figures"], receipts[0].settings
    source = "of the valid split" if settings["valid"] else "that were kept out of every fit"
    yield f"Judged on {figures['frames']:,} frames of {figures['utterances']:,} utterances {source}."
    if figures["frames"] < _ENOUGH_FRAMES_A_UNIT * settings["largest_k"]:
        yield (
            f"Beyond k = {figures['frames'] // _ENOUGH_FRAMES_A_UNIT:,} a unit has fewer than {_ENOUGH_FRAMES_A_UNIT} "
            "of them, which inflates PNMI, phone purity and speaker information. "
            "Judge on more with --valid and --judged-frames."
        )
    if len({(receipt.settings["layer"], receipt.settings["apply"]) for receipt in receipts}) > 1:
        yield "Compare inertia and the variance explained only within one layer and normalisation."
