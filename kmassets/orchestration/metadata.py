"""What the UI shows of each asset."""

from collections.abc import Callable, Iterator
from typing import Any

import dagster as dg

from kmassets.core.corpus import shard_name
from kmassets.execution.executor import Executor
from kmassets.orchestration import plots
from kmassets.project import graph
from kmassets.project.checks.scan import scan_labels
from kmassets.project.choice import Choice
from kmassets.project.run import Ranks, Run
from kmassets.stages.codebooks import SpeakersFacts
from kmassets.stages.label.result import LabelFacts
from kmassets.stages.work import Result
from kmassets.store.receipt import Receipt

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
_FIGURES = "lines", "frames", "reused_frames", "blank_lines", "dim", "utterances", "sampled", "without_speaker"


def of_receipt(receipt: Receipt[object], *names: str) -> Metadata:
    """Its counts and the facts of these ``names``, with why the work was done, how fast, and where the result is."""
    facts, record = vars(receipt.facts), receipt.record
    shown = {name: facts[name] for name in (*_FIGURES, *names) if facts.get(name) is not None}
    shown["work"] = f"done, because {receipt.redone}" if receipt.redone else "none: it was up to date"
    if receipt.redone and record.seconds:
        shown["seconds"] = record.seconds
        if frames := shown.get("frames"):
            shown["frames_per_second"] = round(frames / record.seconds)
    if isinstance(receipt.facts, LabelFacts):
        shown["rate"] = receipt.facts.kind.rate or "unknown"
        shown |= {"without_codebook": receipt.facts.without_codebook} if receipt.facts.without_codebook else {}
    shown |= {"skipped_inputs": len(record.skipped)} if record.skipped else {}
    return shown | ({"path": dg.MetadataValue.path(receipt.paths[0])} if record.outputs else {})


def of_ranks(run: Run, step: graph.Step[Result], ranks: Ranks) -> Iterator[tuple[str, Metadata]]:
    """By partition key."""
    for split, result in run.results(step, ranks).items():
        for rank, receipt in zip(ranks[split], result.receipts, strict=True):
            yield shard_name(split, rank, run.project.nshards[split]), of_receipt(receipt)


def of_choice(choice: Choice) -> Metadata:
    """Its numbers plot over time, so a run that changed nothing does not repeat the last change."""
    names = "codebook", "k", "decision", "inertia", "improvement", "drift", "changed_share"
    shown = of_receipt(choice.receipts[0], *names) | ({} if choice.redone else {"drift": 0.0, "changed_share": 0.0})
    return shown | ({"convergence": plots.convergence(choice.facts.fit.steps)} if choice.facts.fit.steps else {})


def of_asset(name: str, run: Run, executor: Executor) -> Metadata:
    """Of one without ranks, which has just been made."""
    shown: dict[str, Callable[[], Metadata]] = {
        graph.CORPUS.asset: lambda: _of_corpora(run),
        graph.STATISTICS.asset: lambda: _of_statistics(run),
        graph.CODEBOOK.asset: lambda: of_choice(run.result(graph.CHOICE)) | _files(run.result(graph.CODEBOOK)),
        graph.LABEL_SET.asset: lambda: _of_label_set(run, executor) | _by_split(run, graph.MERGED),
        graph.REPORT.asset: lambda: of_receipt(run.result(graph.REPORT).receipts[0]) | _scores(run),
        graph.SPEAKER_CODEBOOKS.asset: lambda: _of_speakers(run) | _files(run.result(graph.SPEAKER_EXPORT)),
        graph.SPEAKERS_MERGED.asset: lambda: _by_split(run, graph.SPEAKERS_MERGED),
    }
    return shown[name]()


def _of_statistics(run: Run) -> Metadata:
    statistics = run.result(graph.STATISTICS)
    return of_receipt(statistics.receipts[0], "speakers") | {"columns": plots.columns(statistics.moments)}


def _of_label_set(run: Run, executor: Executor) -> Metadata:
    codebooks, sizes = run.result(graph.CODEBOOK), scan_labels(run, executor, "train").sizes
    path = dg.MetadataValue.path(run.result(graph.LABEL_SET).path)
    return {"label_set": path, "codebook": codebooks.id, "cluster_sizes": plots.cluster_sizes(sizes, codebooks.k)}


def _of_speakers(run: Run) -> Metadata:
    fitted = run.result(graph.SPEAKER_CODEBOOKS)
    assert isinstance(fitted.facts, SpeakersFacts)  # noqa: S101
    counts = {"speakers": len(fitted.facts.speakers), "fitted": len(fitted.facts.fitted) * bool(fitted.redone)}
    return of_receipt(fitted.receipts[0]) | counts | _files(fitted)


def _files(result: Result) -> Metadata:
    return {path.name: dg.MetadataValue.path(path) for path in result.paths}


def _by_split(run: Run, step: graph.Step[Result]) -> Metadata:
    results = run.results(step).items()
    return {f"{split}/{name}": value for split, own in results for name, value in of_receipt(own.receipts[0]).items()}


def _of_corpora(run: Run) -> Metadata:
    shown: Metadata = {}
    for split, listed in run.results(graph.CORPUS).items():
        utterances = listed.corpus.utterances or ()
        shown |= {
            f"{split}/path": dg.MetadataValue.path(listed.corpus.source),
            f"{split}/named_utterances": len(utterances),
            f"{split}/speakers": len({utterance.speaker for utterance in utterances} - {None}),
            f"{split}/unusable": len(listed.corpus.unlisted),
        }
        shown |= (
            {f"{split}/left_out": "; ".join(own.what for own in listed.corpus.left_out)}
            if listed.corpus.left_out
            else {}
        )
    return shown


def _scores(run: Run) -> Metadata:
    return {
        f"{split}/{when}{name}": value
        for split, findings in run.results(graph.FINDINGS).items()
        for when, scores in (("", findings.scores), ("previous_", findings.previous_scores))
        for name, value in (scores._asdict() if scores else {}).items()
    }
