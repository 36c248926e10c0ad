"""What the UI shows of each asset."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import dagster as dg

from kmassets.core.errors import Problem
from kmassets.core.wording import named, printable
from kmassets.execution.executor import Executor
from kmassets.formats.labels.km import of_stream
from kmassets.orchestration import plots
from kmassets.project import graph
from kmassets.project.checks.scan import scan_labels
from kmassets.project.reasons import NOT_MADE
from kmassets.project.run import Run
from kmassets.stages.codebooks import SpeakersFacts
from kmassets.stages.features import Features
from kmassets.stages.label.result import LabelFacts, Labels
from kmassets.stages.work import Result
from kmassets.store.receipt import Receipt
from kmassets.store.stamps import digest_of

Metadata = dict[str, Any]

DESCRIPTIONS = {
    "utterances": "What each split lists: recordings, or the utterances of stored features.",
    "feature_shards": "One rank's frames, as fairseq's .npy and .len. Stored features stay where they lie.",
    "cmvn_stats": "Mean and variance of each column over the train split, and of each speaker in every split.",
    "global_codebook": "The k centroids that label every split. New train data replaces them only if that is clearly "
    "better.\n\nTo try a candidate beside them, add `k`, `effort` or `seed` to its config in the launchpad.",
    "labels": "One rank's .km: a line for each utterance, with the nearest centroid of each frame.",
    "merged_labels": "What fairseq trains on: each split's .km with its .tsv, and the dictionary. Each set is kept.",
    "report": "One offline page of the codebook's figures, charts and clips. A reference adds PNMI and purities.",
    "speaker_codebooks": "A codebook for each speaker of train. Only speakers whose frames changed are fitted.",
    "speaker_labels": "One rank's utterances, each labelled by its speaker's codebook.",
    "merged_speaker_labels": "Each split's speaker labels as one .km, with its .tsv.",
}
_VALUES = (
    graph.CORPUS, graph.FEATURES, graph.STATISTICS, graph.CODEBOOK, graph.LABELS, graph.LABEL_SET, graph.REPORT,
    graph.SPEAKER_CODEBOOKS, graph.SPEAKER_LABELS, graph.SPEAKERS_MERGED,
)  # fmt: skip
VALUES: dict[str, graph.Step[Result]] = {step.asset: step for step in _VALUES}
"""The step whose result each asset stands for."""
_FIGURES = "lines", "frames", "reused_frames", "blank_lines", "dim", "utterances", "sampled", "without_speaker"


def id_of(asset: str, run: Run) -> str:
    """The data version of an asset without ranks."""
    step = VALUES[asset]
    if step is graph.LABEL_SET and run.project.settings.labels.subwords:  # A model may be trained on the tokens.
        return digest_of([run.result(step).id, run.result(graph.SUBWORDS).id])
    if step.scope == "project" or step is graph.STATISTICS:
        return run.result(step).id
    return digest_of({split: own.id for split, own in run.results(step).items()})


def rounded(figures: Mapping[str, Any]) -> Metadata:
    """Round floats to five significant digits."""
    return {name: float(f"{own:.5g}") if isinstance(own, float) else own for name, own in figures.items()}


def of_receipt(run: Run, receipt: Receipt[object], *names: str) -> Metadata:
    """Show a receipt's counts and the facts of these ``names``, with why the work was done, how fast, and where."""
    facts, record = vars(receipt.facts), receipt.record
    shown = {name: facts[name] for name in (*_FIGURES, *names) if facts.get(name) is not None}
    reason = run.reasons.get(receipt.folder / receipt.name, receipt.redone)
    shown["work"] = {None: "none: it was up to date", NOT_MADE: "done for the first time"}.get(
        reason, f"done: {reason}"
    )
    if reason and record.seconds:
        shown["seconds"] = record.seconds
        if frames := shown.get("frames"):
            shown["frames_per_second"] = round(frames / record.seconds)
    if isinstance(receipt.facts, LabelFacts):
        shown["rate"] = receipt.facts.kind.rate or "unknown"
        if speakers := receipt.facts.without_codebook:
            shown["without_codebook"] = named(sorted(name or "(none)" for name in speakers))
    shown |= _skipped(record.skipped)
    return rounded(shown) | ({"path": dg.MetadataValue.path(receipt.paths[0])} if record.outputs else {})


def of_rank(run: Run, receipt: Receipt[object], totals: Metadata) -> Metadata:
    """Show one rank, with the ``totals`` of all, since an asset's page shows only its latest rank."""
    return totals | {"rank": receipt.name.split(".km")[0].removesuffix(".checked")} | of_receipt(run, receipt)


def totals(results: Mapping[str, Result]) -> Metadata:
    """Add up the frames, utterances and skipped inputs of each split's ranks."""
    shown: Metadata = {}
    for split, own in results.items():
        assert isinstance(own, Features | Labels)  # noqa: S101
        figures = {"frames": own.frames, "utterances": len(own), "skipped_inputs": len(own.skipped)}
        shown |= {f"all of {split}/{name}": value for name, value in figures.items() if value}
    return shown


def of_asset(name: str, run: Run, executor: Executor, *, is_new: bool) -> Metadata:
    """Show an up-to-date asset without ranks. ``is_new`` says whether its data version has just changed."""
    shown: dict[str, Callable[[], Metadata]] = {
        graph.CORPUS.asset: lambda: _of_corpora(run),
        graph.STATISTICS.asset: lambda: _of_statistics(run),
        graph.CODEBOOK.asset: lambda: _of_codebook(run, is_new=is_new),
        graph.LABEL_SET.asset: lambda: _of_label_set(run, executor) | _by_split(run, graph.MERGED),
        graph.REPORT.asset: lambda: of_receipt(run, run.result(graph.REPORT).receipts[0]) | _scores(run),
        graph.SPEAKER_CODEBOOKS.asset: lambda: _of_speakers(run) | _files(run.result(graph.SPEAKER_EXPORT)),
        graph.SPEAKERS_MERGED.asset: lambda: _by_split(run, graph.SPEAKERS_MERGED),
    }
    return rounded(shown[name]())


def _skipped(problems: Sequence[Problem]) -> Metadata:
    names = named([f"{problem.place} ({problem.cause})" for problem in problems])
    return {"skipped_inputs": len(problems), "skipped": printable(names)} if problems else {}


def _of_codebook(run: Run, *, is_new: bool) -> Metadata:
    """Show the codebook. Its figures are plotted over time, so each decision is given only once."""
    choice, files = run.result(graph.CHOICE), run.result(graph.CODEBOOK)
    shown = of_receipt(run, choice.receipts[0], "codebook", "k", "inertia") | _files(files)
    if choice.redone or (is_new and not files.redone):
        shown |= of_receipt(run, choice.receipts[0], "decision", "improvement", "drift", "changed_share")
    elif is_new:  # An earlier decision holds again, as when a pin is removed.
        shown |= {"decision": "restored", "work": f"done: {files.redone}"}
    else:
        shown |= {"decision": "unchanged", "drift": 0.0, "changed_share": 0.0}
    fits = (choice.facts.fit.streams or {"": choice.facts.fit}).items()
    return shown | {of_stream("convergence", name): plots.convergence(fit.steps) for name, fit in fits if fit.steps}


def _of_statistics(run: Run) -> Metadata:
    statistics = run.result(graph.STATISTICS)
    return of_receipt(run, statistics.receipts[0], "speakers") | {"columns": plots.columns(statistics.moments)}


def _of_label_set(run: Run, executor: Executor) -> Metadata:
    labels, scans = run.result(graph.LABELS, "train"), scan_labels(run, executor, "train").values()
    sizes = {
        of_stream("cluster_sizes", stream): plots.cluster_sizes(scan.sizes, k)
        for (stream, k), scan in zip(labels.streams.items(), scans, strict=True)
    }
    path = dg.MetadataValue.path(run.result(graph.LABEL_SET).path)
    return {"label_set": path, "codebook": labels.codebook} | sizes


def _of_speakers(run: Run) -> Metadata:
    fitted = run.result(graph.SPEAKER_CODEBOOKS)
    assert isinstance(fitted.facts, SpeakersFacts)  # noqa: S101
    counts = {"speakers": len(fitted.facts.speakers), "fitted": len(fitted.facts.fitted) * bool(fitted.redone)}
    return of_receipt(run, fitted.receipts[0]) | counts | _files(fitted)


def _files(result: Result) -> Metadata:
    return {path.name: dg.MetadataValue.path(path) for path in result.paths}


def _by_split(run: Run, step: graph.Step[Result]) -> Metadata:
    results = run.results(step).items()
    return {
        f"{split}/{name}": value for split, own in results for name, value in of_receipt(run, own.receipts[0]).items()
    }


def _of_corpora(run: Run) -> Metadata:
    shown: Metadata = {}
    for split, listed in run.results(graph.CORPUS).items():
        utterances = listed.corpus.utterances or ()
        shown |= {
            f"{split}/path": dg.MetadataValue.path(listed.corpus.source),
            f"{split}/named_utterances": len(utterances),
        }
        shown |= {f"{split}/{name}": value for name, value in _skipped(listed.corpus.unlisted).items()}
        shown |= (
            {f"{split}/left_out": "; ".join(own.what for own in listed.corpus.left_out)}
            if listed.corpus.left_out
            else {}
        )
    return shown


def _scores(run: Run) -> Metadata:
    return {name: value for own in run.results(graph.FINDINGS).values() for name, value in own.named_scores().items()}
