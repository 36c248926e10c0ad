"""How far a split's frames lie from a codebook."""

import tempfile
from pathlib import Path

from kmassets.core.errors import InputError
from kmassets.core.exact import distances_to_labels
from kmassets.stages.evaluate.label_file import LabelFile
from kmassets.stages.job import Job
from kmassets.stages.label.codebook import LabelCodebook
from kmassets.stages.normalise import Normaliser
from kmassets.stages.splits import Split
from kmassets.store.receipt import Facts


def load_codebook_of(labels: LabelFile, path: Path) -> LabelCodebook:
    """One codebook, which is refused if the labels' receipt names another."""
    codebook = LabelCodebook.load(path)
    if codebook.per_speaker:
        raise InputError(path, "holds a codebook for each speaker", "Give a file of one codebook")
    if labels.codebook not in {None, codebook.id}:
        cause = f"is the codebook {codebook.id}, and {labels.path} has the labels of {labels.codebook}"
        raise InputError(path, cause, "Give the codebook that made these labels")
    return codebook


def inertia_figures(split: Split, codebook: LabelCodebook, job: Job) -> Facts:
    """The mean squared distance of every frame, normalised as the codebook asks, to its nearest centroid."""
    model, shards = codebook.example, split.surveyed(job)
    codebook.check(shards, job)
    label, total, frames = job.backend.labeller(model.centroids), 0.0, 0
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:  # The last piece may be mapped still.
        normaliser = Normaliser.of_model(model, split, Path(scratch), job)
        with job.reporter.progress("Measuring inertia", sum(s.shape[0] for s in shards), "frames") as advance:
            for piece in (piece for shard in shards for piece in shard.pieces(job, Path(scratch))):
                for rows, _ in piece.blocks(job.block_rows(piece.frames.shape[1])) if len(piece.frames) else ():
                    with piece.naming_bad_rows(rows):
                        block = normaliser(piece, rows)
                        total += float(distances_to_labels(block, model.centroids, label(block)).sum())
                    frames += len(block)
                    advance(len(block))
    if not frames:
        raise split.no_frames()
    return {"inertia": total / frames, "inertia_frames": frames}
