"""Checks of the features, and of how well the codebook fits them. Receipts keep their results."""

from contextlib import suppress
from dataclasses import dataclass

from kmassets.analysis.checks import NOT_CHECKED
from kmassets.analysis.evaluate.inertia import measure_inertia
from kmassets.core.errors import InputError
from kmassets.core.exact import require_finite
from kmassets.corpus.corpus import Corpus
from kmassets.corpus.sampling import choose_evenly
from kmassets.corpus.shards.base import frames_in
from kmassets.corpus.survey import surveyed
from kmassets.corpus.tasks import reading
from kmassets.execution.executor import Executor
from kmassets.project import graph
from kmassets.project.checks.verdict import Verdict
from kmassets.project.run import OutOfDateError, Run
from kmassets.stages.codebooks import Codebooks
from kmassets.stages.normalise import Normaliser
from kmassets.store.atomic import PRIVATE
from kmassets.store.settings import Settings
from kmassets.store.task import Draft, Task

_MOST_FAULTS = 5
_MOST_INERTIA_RATIO = 1.5
_MEASURED_UTTERANCES = 100
_MEASURED_FRAMES = 2**15


@dataclass(frozen=True)
class _Scanned:
    fault: str | None = None


@dataclass(frozen=True)
class _Measured:
    inertia: float | None


def finite_features(run: Run, executor: Executor) -> Verdict:
    """No stored frame of any split holds NaN or infinity."""
    stored = {split: own.corpus for split, own in run.results(graph.FEATURES).items() if not own.corpus.is_audio}
    if not stored:
        return Verdict.of([], f"{NOT_CHECKED}: no features are stored. They are checked as they are labelled.")
    with suppress(OutOfDateError):  # Current statistics prove it, so the largest split is not read twice.
        run.result(graph.STATISTICS)
        stored.pop("train", None)
    found = (_first_fault(run, corpus, rank, executor) for corpus in stored.values() for rank in corpus.ranks())
    faults = list(filter(None, found))
    return Verdict.of(faults[:_MOST_FAULTS], "Every stored frame is finite.", {"faulty_shards": len(faults)})


def _first_fault(run: Run, corpus: Corpus, rank: int, executor: Executor) -> str | None:
    def scan(draft: Draft) -> _Scanned:
        for piece in surveyed(corpus, executor, [rank])[0].pieces(executor, draft.scratch):
            for rows, _ in piece.blocks(executor.block_rows(piece.frames.shape[1])):
                try:
                    with piece.naming_bad_rows(rows):
                        require_finite(piece.frames[rows])
                except InputError as error:
                    return _Scanned(str(error))
        return _Scanned()

    task = Task(run.project.out / PRIVATE / "checks", f"{corpus.shard(rank).name}.finite", _Scanned, "a check")
    return executor.ensure(reading(task, corpus, rank), scan, on_device=False).facts.fault


def split_inertia(run: Run, executor: Executor) -> Verdict:
    """The codebook fits the other splits nearly as well as it fits train."""
    codebooks = run.result(graph.CODEBOOK)
    found = {split: _inertia(run, executor, codebooks, split) for split in run.project.nshards}
    train = found["train"] or 0.0
    faults = [
        f"The inertia of {split} is {inertia:.6g}, and that of train {train:.6g}: they differ in kind, or k is too "
        "large for train."
        for split, inertia in found.items()
        if inertia is not None and inertia > _MOST_INERTIA_RATIO * train
    ]
    measured = {split: inertia for split, inertia in found.items() if inertia is not None}
    passed = f"{NOT_CHECKED}: only train has frames."
    if measured.keys() - {"train"}:
        each = ", ".join(f"{inertia:.4g} on {split}" for split, inertia in measured.items())
        passed = f"The codebook fits the other splits about as well as train. On a sample, its inertia is {each}."
    return Verdict.of(faults, passed, measured)


def label_normaliser(run: Run, codebooks: Codebooks, split: str) -> Normaliser:
    """The normalisation that a split's frames get before they meet this codebook."""
    statistics = run.result(graph.STATISTICS, split) if codebooks.example.apply == "speaker" else None
    return Normaliser.for_codebook(codebooks.example, statistics)


def _inertia(run: Run, executor: Executor, codebooks: Codebooks, split: str) -> float | None:
    """The codebook's inertia on a bounded sample from all over the split. None if the split has no frames."""
    corpus = run.result(graph.FEATURES, split).corpus

    def measure(draft: Draft) -> _Measured:
        whole = surveyed(corpus, executor)
        # Of plain vectors, an utterance is a single row.
        needed = sum(shard.size for shard in whole) * _MEASURED_FRAMES // max(1, frames_in(whole))
        shards = [shard for shard in choose_evenly(whole, max(_MEASURED_UTTERANCES, needed)) if shard.size]
        normaliser = label_normaliser(run, codebooks, split)
        return _Measured(measure_inertia(shards, codebooks, normaliser, executor, draft.scratch, _MEASURED_FRAMES)[0])

    folder, settings = run.project.out / PRIVATE / "checks", Settings.of(codebook=codebooks.id)
    task = reading(Task(folder, f"{split}.inertia", _Measured, "a check", settings), corpus)
    return executor.ensure(task, measure).facts.inertia
