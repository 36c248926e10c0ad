"""How far a split's frames lie from a codebook."""

import math
from collections.abc import Sequence
from pathlib import Path

from kmassets.analysis.evaluate.label_file import LabelFile
from kmassets.core.errors import InputError
from kmassets.core.exact import distances_to_labels
from kmassets.core.rows import Batch
from kmassets.corpus.shards.base import Shard, frames_in
from kmassets.execution.executor import Executor
from kmassets.stages.codebooks import Codebooks
from kmassets.stages.label.labeller import require_usable
from kmassets.stages.normalise import Normaliser


def require_codebook_of(labels: LabelFile, codebooks: Codebooks) -> None:
    """It must be one codebook, and the one that the labels' receipt names."""
    if codebooks.only().id != (labels.codebook or codebooks.id):
        cause = f"is the codebook {codebooks.id}, and {labels.path} has the labels of {labels.codebook}"
        raise InputError(codebooks.path, cause, "Give the codebook that made these labels")


def measure_inertia(
    shards: Sequence[Shard],
    codebooks: Codebooks,
    normaliser: Normaliser,
    executor: Executor,
    scratch: Path,
    most_frames: int | None = None,
) -> tuple[float | None, int]:
    """The mean squared distance of surveyed frames to their nearest centroids, and how many were measured."""
    require_usable(codebooks, shards, executor)
    centroids, total, frames = codebooks.example.centroids, 0.0, 0
    label, share = executor.backend.labeller(centroids), (most_frames or math.inf) / max(1, frames_in(shards))
    with executor.reporter.progress("Measuring inertia", frames_in(shards), "frames") as advance:
        for whole in (piece for shard in shards for piece in shard.pieces(executor, scratch)):
            size = round(min(1, share) * len(whole.frames))
            piece = whole.take(Batch(len(whole.frames), size).positions()) if 0 < size < len(whole.frames) else whole
            for rows, _ in piece.blocks(executor.block_rows(piece.frames.shape[1])) if size else ():
                with piece.naming_bad_rows(rows):
                    block = normaliser(piece, rows)
                    total += float(distances_to_labels(block, centroids, label(block)).sum())
                frames += len(block)
                advance(len(block))
    return total / frames if frames else None, frames
