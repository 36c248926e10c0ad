"""Codebooks side by side, on speech that none of them was fitted to."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kmassets.core.quality import entropy
from kmassets.core.quantiser import Quantiser
from kmassets.core.rows import Batch
from kmassets.corpus.sampling import choose_evenly
from kmassets.corpus.shards.base import Shard, frames_in
from kmassets.corpus.survey import surveyed
from kmassets.execution.executor import Executor
from kmassets.project import graph
from kmassets.project.checks.frames import label_normaliser
from kmassets.project.project import Project
from kmassets.project.run import Run
from kmassets.stages.codebooks import Codebooks
from kmassets.stages.label.labeller import require_usable
from kmassets.stages.normalise import Normaliser
from kmassets.store.atomic import PRIVATE

_UTTERANCES, _FRAMES = 500, 2**17


class Figures(NamedTuple):
    """How well one codebook fits a sample. The figures of its streams are added up."""

    codebook: str
    k: int
    frames: int
    inertia: float
    units_used: int
    perplexity: float


def judging_split(project: Project) -> str:
    """Name the split to compare codebooks on: the first after train, or train if there is no other."""
    return [*project.nshards][:2][-1]


def compare(run: Run, executor: Executor, codebooks: Sequence[Codebooks]) -> list[Figures]:
    """Measure each codebook on the same sample of the ``judging_split``."""
    split = judging_split(run.project)
    corpus = run.result(graph.FEATURES, split).corpus
    shards = [shard for shard in choose_evenly(surveyed(corpus, executor), _UTTERANCES) if shard.size]
    if not frames_in(shards):
        raise corpus.no_frames()
    with tempfile.TemporaryDirectory(dir=run.project.out / PRIVATE) as scratch:
        return [_measure(own, shards, label_normaliser(run, own, split), executor, Path(scratch)) for own in codebooks]


def _measure(
    codebooks: Codebooks, shards: Sequence[Shard], normaliser: Normaliser, executor: Executor, scratch: Path
) -> Figures:
    require_usable(codebooks, shards, executor)
    quantiser, share = Quantiser(codebooks.example, executor.backend.labeller), min(1, _FRAMES / frames_in(shards))
    sizes, total = [np.zeros(len(centroids), np.int64) for centroids in codebooks.example.tables.values()], 0.0
    for whole in (piece for shard in shards for piece in shard.pieces(executor, scratch) if len(piece.frames)):
        piece = whole.take(Batch(len(whole.frames), max(1, round(share * len(whole.frames)))).positions())
        for rows, _ in piece.blocks(executor.block_rows(piece.frames.shape[1])):
            with piece.naming_bad_rows(rows):
                labels, distances = quantiser.measure(normaliser(piece, rows))
            total += float(distances.sum())
            for own, column in zip(sizes, labels.reshape(len(labels), -1).T, strict=True):
                np.add.at(own, column, 1)
    frames = int(sizes[0].sum())
    used, perplexity = sum(int(np.count_nonzero(own)) for own in sizes), sum(2 ** entropy(own) for own in sizes)
    return Figures(codebooks.id, sum(map(len, sizes)), frames, total / frames, used, perplexity)
