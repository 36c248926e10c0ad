"""How far a split's frames lie from a codebook."""

import math
from collections.abc import Sequence
from pathlib import Path

from kmassets.analysis.evaluate.label_file import LabelFile
from kmassets.core.errors import InputError
from kmassets.core.quantiser import Quantiser
from kmassets.core.rows import Batch
from kmassets.corpus.shards.base import Shard, frames_in
from kmassets.execution.executor import Executor
from kmassets.formats.labels.km import dictionary_name, read_cluster_count
from kmassets.stages.codebooks import Codebooks
from kmassets.stages.label.labeller import require_usable
from kmassets.stages.normalise import Normaliser


def require_codebook_of(labels: LabelFile, codebooks: Codebooks) -> str | None:
    """Refuse a codebook that did not make these labels, as far as can be told. Return their stream, if it has some."""
    if codebooks.only().id != (labels.codebook or codebooks.id):
        cause = f"is the codebook {codebooks.id}, and {labels.path} has the labels of {labels.codebook}"
        raise InputError(codebooks.path, cause, "Give the codebook that made these labels")
    if codebooks.streams and labels.stream not in codebooks.streams:
        cause = f"has the streams {', '.join(codebooks.streams)}, and {labels.path} is none of them"
        raise InputError(codebooks.path, cause, "Give a file such as train.STREAM.km, beside its dictionary")
    k, dictionary = (
        codebooks.streams.get(labels.stream, codebooks.k),
        labels.path.with_name(dictionary_name(labels.stream)),
    )
    if dictionary.is_file() and (listed := read_cluster_count(dictionary)) != k:
        cause = f"has {k:,} units, and {dictionary} lists {listed:,}"
        raise InputError(codebooks.path, cause, "Give the codebook that made these labels")
    return labels.stream if codebooks.streams else None


def measure_inertia(
    shards: Sequence[Shard],
    codebooks: Codebooks,
    normaliser: Normaliser,
    executor: Executor,
    scratch: Path,
    most_frames: int | None = None,
    stream: str | None = None,
) -> tuple[float | None, int]:
    """The mean squared distance of surveyed frames to their nearest centroids, and how many were measured.

    Of several streams, it is what all leave together, or what is left of its layer after that ``stream``.
    """
    require_usable(codebooks, shards, executor)
    quantiser, total, frames = Quantiser(codebooks.example, executor.backend.labeller), 0.0, 0
    share = (most_frames or math.inf) / max(1, frames_in(shards))
    with executor.reporter.progress("Measuring inertia", frames_in(shards), "frames") as advance:
        for whole in (piece for shard in shards for piece in shard.pieces(executor, scratch)):
            size = round(min(1, share) * len(whole.frames))
            piece = whole.take(Batch(len(whole.frames), size).positions()) if 0 < size < len(whole.frames) else whole
            for rows, _ in piece.blocks(executor.block_rows(piece.frames.shape[1])) if size else ():
                with piece.naming_bad_rows(rows):
                    block = normaliser(piece, rows)
                    total += float(quantiser.measure(block, stream)[1].sum())
                frames += len(block)
                advance(len(block))
    return total / frames if frames else None, frames
