"""Checks of the features, and of how well the codebook fits them. Receipts keep their results."""

from collections.abc import Sequence
from contextlib import suppress

from kmassets.core.errors import InputError
from kmassets.core.exact import distances_to_labels, require_finite
from kmassets.core.rows import Batch
from kmassets.stages.fit.overall import HASH_LIMIT
from kmassets.stages.job import Job, OutOfDateError
from kmassets.stages.label.codebook import LabelCodebook
from kmassets.stages.project.project import Project
from kmassets.stages.project.verdict import Verdict
from kmassets.stages.sampling import choose
from kmassets.stages.shards.base import Shard, input_files, input_settings
from kmassets.stages.shards.survey import survey
from kmassets.store.receipt import Facts
from kmassets.store.task import Draft, Task

_MOST_FAULTS = 5
_MOST_INERTIA_RATIO = 1.5
_MEASURED_UTTERANCES = 100
_MEASURED_FRAMES = 2**15


def finite_features(project: Project, job: Job) -> Verdict:
    """No stored frame of any split holds NaN or infinity."""
    splits = [split for split in project.nshards if not project.frames(split, job).is_audio]
    if not splits:
        return Verdict.of([], "Not checked: no features are stored. They are checked as they are labelled.")
    if "train" in splits:
        with suppress(OutOfDateError):  # Current statistics prove it, so the largest split is not read twice.
            project.statistics(job.checking())
            splits.remove("train")
    shards = [shard for split in splits for shard in project.frames(split, job).shards()]
    faults = [fault for shard in shards if (fault := _first_fault(shard, project, job))]
    return Verdict.of(faults[:_MOST_FAULTS], "Every stored frame is finite.", {"faulty_shards": len(faults)})


def _first_fault(shard: Shard, project: Project, job: Job) -> str | None:
    def scan(draft: Draft) -> Facts:
        for piece in survey([shard], job)[0].pieces(job, draft.scratch):
            for rows, _ in piece.blocks(job.block_rows(piece.frames.shape[1])):
                try:
                    with piece.naming_bad_rows(rows):
                        require_finite(piece.frames[rows])
                except InputError as error:
                    return {"fault": str(error)}
        return {}

    task = Task(project.out, f"{shard.name}.finite", input_settings([shard]), shard.files)
    return job.ensure(task, scan).facts.get("fault")


def split_inertia(project: Project, job: Job) -> Verdict:
    """The codebook fits the other splits nearly as well as it fits train."""
    codebook = project.label_codebook(job)
    found = {split: _inertia(project, job, codebook, split) for split in project.nshards}
    train = found["train"] or 0.0
    faults = [
        f"The inertia of {split} is {inertia:.6g}, and that of train {train:.6g}: they differ in kind, or k is too "
        "large for train."
        for split, inertia in found.items()
        if inertia is not None and inertia > _MOST_INERTIA_RATIO * train
    ]
    passed = "Every split is fitted about as well as train." if len(found) > 1 else "Not checked: there is only train."
    return Verdict.of(faults, passed, {split: inertia for split, inertia in found.items() if inertia is not None})


def _inertia(project: Project, job: Job, codebook: LabelCodebook, split: str) -> float | None:
    """Over a bounded sample from all over the split."""
    shards = _some_utterances(project.frames(split, job).shards())
    if not shards:
        return None

    def measure(draft: Draft) -> Facts:
        surveyed, centroids = survey(shards, job), codebook.example.centroids
        codebook.check(surveyed, job)
        normaliser, label = project.label_normaliser(job, codebook, split), job.backend.labeller(centroids)
        share = min(1, _MEASURED_FRAMES / max(1, sum(shard.shape[0] for shard in surveyed)))
        total, count = 0.0, 0
        for piece in (piece for shard in surveyed for piece in shard.pieces(job, draft.scratch)):
            if size := round(share * len(piece.frames)):
                rows = normaliser(piece.take(Batch(len(piece.frames), size).positions()), slice(0, size))
                total, count = total + float(distances_to_labels(rows, centroids, label(rows)).sum()), count + size
        return {"inertia": total / count if count else None}

    settings = input_settings(shards) | {"codebook": codebook.id}
    task = Task(project.out, f"{split}.inertia", settings, input_files(shards), hash_limit=HASH_LIMIT)
    return job.ensure(task, measure).facts.get("inertia")


def _some_utterances(shards: Sequence[Shard]) -> list[Shard]:
    total = sum(shard.size for shard in shards)
    chosen = choose(shards, Batch(total, min(total, _MEASURED_UTTERANCES)).positions()) if total else []
    return [shard for shard in chosen if shard.size]
