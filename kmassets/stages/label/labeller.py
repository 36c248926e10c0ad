"""Codebooks made ready to label frames, within the memory budget."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from kmassets.core.arrays import Labels, working_type
from kmassets.core.codebook import Codebook, SpeakerCodebooks
from kmassets.core.errors import InputError
from kmassets.core.quantiser import Quantiser
from kmassets.corpus.shards.audio import AudioShard
from kmassets.corpus.shards.base import Shard
from kmassets.corpus.shards.piece import Piece
from kmassets.execution.executor import Executor
from kmassets.formats.codebooks.so_vits import COPIES_WHEN_READ
from kmassets.stages.codebooks import Codebooks, require_match
from kmassets.stages.normalise import Normaliser

_BLOCK_MULTIPLICATIONS = 2**35  # For each thread: under a second.


def rows_at_once(k: int, dim: int, executor: Executor) -> int:
    """How many rows to label between two reports of progress."""
    rows = executor.block_rows(dim)
    if executor.devices != ["cpu"]:
        return rows
    return min(rows, executor.compute.threads * max(48, _BLOCK_MULTIPLICATIONS // (k * max(dim, 32))))


def require_usable(codebooks: Codebooks, shards: Sequence[Shard], executor: Executor) -> None:
    """Refuse surveyed frames that the codebooks do not fit, and a budget that they do not fit in."""
    for shard in shards:
        if codebooks.per_speaker and shard.utterances is None:
            raise InputError(shard.files[0], "names no speakers, and the codebooks are by speaker", "Give a manifest")
        dim = executor.front_end(shard.kind).dim if isinstance(shard, AudioShard) else None
        require_match(codebooks.example, codebooks.path, [shard], dim)
    k, compute = codebooks.k, executor.compute
    needed = _held_bytes(codebooks) + _prepared_bytes(codebooks) + compute.threads * (48 * 4 * k + 2**23) + 2**25
    compute.require(needed, f"Labelling with {k:,} centroids")


def most_prepared(codebooks: Codebooks, executor: Executor) -> int:
    """How many speakers' centroids the budget lets be ready at once."""
    return max(1, (executor.compute.memory - _held_bytes(codebooks)) // 2 // _prepared_bytes(codebooks))


def _held_bytes(codebooks: Codebooks) -> int:
    """The memory of speakers' codebooks that were read all at once, rather than when asked for."""
    held = codebooks.content.values() if isinstance(codebooks.content, dict) else ()
    return COPIES_WHEN_READ * sum(codebook.centroids.nbytes for codebook in held)


def _prepared_bytes(codebooks: Codebooks) -> int:
    centroid = codebooks.example.centroids[0]
    k = sum(codebooks.streams.values()) or codebooks.k
    return 4 * working_type(centroid.dtype).itemsize * k * (len(centroid) + 16)


class PieceLabeller:
    """Labels rows of pieces, keeping up to ``prepared`` speakers' centroids ready."""

    def __init__(
        self, content: Codebook | SpeakerCodebooks, prepared: int, normaliser: Normaliser, executor: Executor
    ) -> None:
        def prepare(speaker: str | None) -> Quantiser:
            codebook = content if isinstance(content, Codebook) else content[speaker or ""]
            return Quantiser(codebook, executor.backend.labeller)

        self._per_speaker, self._normaliser = not isinstance(content, Codebook), normaliser
        self.streams = len(content.tables) if isinstance(content, Codebook) else 1
        self._labeller = lru_cache(prepared)(prepare)

    def __call__(self, piece: Piece, rows: slice) -> Labels:
        """The exact labels of some rows of a piece, with the shape (rows, streams)."""
        labels = np.empty((rows.stop - rows.start, self.streams), np.int32)
        for speaker, run in piece.runs(rows) if self._per_speaker else [(None, rows)]:
            if run.stop > run.start:
                with piece.naming_bad_rows(run):
                    found = self._labeller(speaker)(self._normaliser(piece, run))
                labels[run.start - rows.start : run.stop - rows.start] = found.reshape(len(found), -1)
        return labels
