"""Checks of the files that training reads."""

from collections.abc import Iterator

import numpy as np

from kmassets.analysis.checks import Balance, Timing, judge_balance, judge_rate
from kmassets.core.arrays import Matrix
from kmassets.core.backend import Labeller
from kmassets.core.exact import nearest_by_brute_force
from kmassets.core.quantiser import Quantiser
from kmassets.corpus.durations import measured_rate
from kmassets.corpus.survey import surveyed
from kmassets.execution.executor import Executor
from kmassets.formats.labels.km import read_km
from kmassets.project import graph
from kmassets.project.checks.frames import label_normaliser
from kmassets.project.checks.scan import scan_labels
from kmassets.project.checks.verdict import Verdict
from kmassets.project.run import Run
from kmassets.stages.codebooks import Codebooks
from kmassets.stages.label.result import LabelFacts
from kmassets.store.receipt import read_receipt

_RELABELLED_FRAMES = 64
_MOST_MOVED = 0.5


def label_lines(run: Run, executor: Executor) -> Verdict:
    """Each split's .km has one line for each utterance of its manifest."""
    faults, figures = [], {}
    for split, features in run.results(graph.FEATURES).items():
        scans = scan_labels(run, executor, split)
        listed, figures[f"{split}/lines"] = next((scan.listed, scan.lines) for scan in scans.values())
        if listed is None and features.corpus.utterances is None:  # Bare shards have only their .len.
            shards = features.corpus.shards()
            listed = sum(shard.shape[0] if shard.lengths is None else len(shard.lengths) for shard in shards)
        for name, scan in scans.items():
            if listed != scan.lines:
                faults.append(f"{name}.km has {scan.lines:,} lines, and its manifest lists {listed or 0:,}.")
    return Verdict.of(faults, "Every split has a line for each utterance.", figures)


def label_rate(run: Run, executor: Executor) -> Verdict:
    """At the stated label rate, a sample of the lines last as long as their audio."""
    files = [
        Timing(name, scan.lines, labels.rate, scan.timed)
        for split, labels in run.results(graph.LABELS).items()
        for name, scan in scan_labels(run, executor, split).items()
    ]
    figures = {f"{own.name}/labels_a_second": measured_rate(own.timed) for own in files if own.rate and own.timed}
    return Verdict.of(*judge_rate(files), figures)


def cluster_balance(run: Run, executor: Executor) -> Verdict:
    """Nearly every unit labels some frame of the train split, and no few of them take most frames."""
    scans, ks = scan_labels(run, executor, "train"), run.result(graph.LABELS, "train").streams.values()
    files = [Balance.of(name, scan.sizes, k) for (name, scan), k in zip(scans.items(), ks, strict=True)]
    figures = {"dead": sum(own.dead for own in files), "imbalance": max(own.imbalance for own in files)}
    return Verdict.of(*judge_balance(files), figures)


def current_codebook(run: Run, executor: Executor) -> Verdict:
    """Every split's labels come from the codebook in out/models: by their receipts, and by labelling frames again."""
    codebooks = Codebooks.load(run.project.history.published)
    faults = [fault for split in run.project.nshards for fault in _strangers(run, executor, codebooks, split)]
    return Verdict.of(faults, f"All labels are those of codebook {codebooks.id}.")


def _strangers(run: Run, executor: Executor, codebooks: Codebooks, split: str) -> Iterator[str]:
    receipt = read_receipt(run.project.out / "labels", f"{split}.km", LabelFacts)
    if receipt is None or receipt.facts.codebook != codebooks.id:
        made = f"is from codebook {receipt.facts.codebook}" if receipt else "has not been made"
        yield f"{split}.km {made}, and the current codebook is {codebooks.id}."
        return
    if damage := receipt.damage():
        yield f"{damage} after it was written."
    normaliser, quantiser = label_normaliser(run, codebooks, split), Quantiser(codebooks.example, _brute_force)
    corpus = run.result(graph.FEATURES, split).corpus
    # Frames that are not stored are computed again, and another device or precision moves a few of their labels.
    (first,), leeway = surveyed(corpus, executor, [0]), _MOST_MOVED if corpus.is_audio else 0
    for piece in first.select(np.arange(min(first.size, 1))).pieces(executor, run.project.out):
        rows = normaliser(piece, slice(0, min(len(piece.frames), _RELABELLED_FRAMES)))
        streams = quantiser(rows).reshape(len(rows), len(codebooks.example.tables)).T
        for path, nearest in zip(receipt.paths, streams, strict=False):  # The streams' files come first.
            written = next(read_km(path), [()])[0][: len(rows)]
            if len(written) != len(rows) or np.count_nonzero(nearest != written) > leeway * len(rows):
                yield f"The first labels of {path.name} are not the nearest centroids of their frames."


def _brute_force(centroids: Matrix) -> Labeller:
    return lambda rows: np.array([nearest_by_brute_force(row, centroids) for row in rows], np.int32)
