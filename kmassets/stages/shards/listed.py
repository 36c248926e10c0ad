"""Frames that come utterance by utterance: from audio, or from stored matrices."""

import itertools
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from kmassets.core.arrays import Int64s, Matrix
from kmassets.core.corpus import MatrixReader, Utterance
from kmassets.core.errors import InputError
from kmassets.core.model import FrameKind
from kmassets.stages.job import Job
from kmassets.stages.parallel import AHEAD, in_order
from kmassets.stages.shards.base import Shard, kind_facts
from kmassets.stages.shards.piece import Piece
from kmassets.store.stamps import digest_of, hashed, look_at

PIECE_BYTES = 2**23
_WITNESSES = 64


@dataclass
class ListedShard(Shard):
    """Utterances that each have a file, or a place in one."""

    name: str
    kind: FrameKind
    utterances: Sequence[Utterance]
    root: Path | None
    skipped: list[InputError] = field(default_factory=list)
    shapes: Int64s | None = None
    """(utterances, 2), which ``survey`` fills in."""

    @abstractmethod
    def measure(self, utterance: Utterance) -> tuple[int, int]:
        """The utterance's part of ``shape``, found cheaply. Raises ``InputError`` if it cannot be used."""

    @abstractmethod
    def matrices(self, job: Job, scratch: Path) -> Iterator[tuple[Utterance, Matrix]]:
        """Each utterance with its frames."""

    @property
    def files(self) -> Sequence[str]:
        return list(dict.fromkeys(utterance.path for utterance in self.utterances))

    @property
    def witness_file(self) -> str | None:
        paths = (utterance.path for utterance in self.utterances[:_WITNESSES])
        return next((path for path in paths if Path(path).exists()), None)

    @cached_property
    def identity(self) -> object:
        return digest_of([utterance[:8] for utterance in self.utterances])

    @property
    def size(self) -> int:
        return len(self.utterances)

    @property
    def shape(self) -> tuple[int, int]:
        if self.shapes is None:
            raise RuntimeError(f"{self.name} has not been surveyed.")
        return int(self.shapes[:, 0].sum()), int(self.shapes[:, 1].max(initial=0))

    def select(self, indices: Int64s) -> Self:
        utterances = [self.utterances[index] for index in indices.tolist()]
        shapes = None if self.shapes is None else self.shapes[indices]
        return replace(self, utterances=utterances, shapes=shapes, skipped=list(self.skipped))

    def keys(self) -> list[str]:
        kind, stamps = digest_of(kind_facts(self.kind)), {file: hashed(look_at(file)) for file in self.files}
        return [
            digest_of([kind, stamps[u.path].digest or stamps[u.path], u.id, u.start, u.end, u.channel, u.locator])
            for u in self.utterances
        ]

    def pieces(self, job: Job, scratch: Path) -> Iterator[Piece]:
        """Short utterances are joined, so that each piece is worth several threads."""
        group: list[tuple[Utterance, Matrix]] = []
        held = 0
        for utterance, frames in self.matrices(job, scratch):
            if group and held + frames.nbytes > PIECE_BYTES:
                yield _joined(group)
                group, held = [], 0
            group.append((utterance, frames))
            held += frames.nbytes + 1024
        if group:
            yield _joined(group)


def _joined(group: list[tuple[Utterance, Matrix]]) -> Piece:
    utterances, matrices = zip(*group, strict=True)
    filled = [matrix for matrix in matrices if len(matrix)] or matrices[:1]
    frames = filled[0] if len(filled) == 1 else np.concatenate(filled)
    return Piece(frames, np.array([len(matrix) for matrix in matrices]), utterances)


@dataclass(kw_only=True)
class MatrixShard(ListedShard):
    """Stored features, one matrix an utterance."""

    reader: MatrixReader

    def measure(self, utterance: Utterance) -> tuple[int, int]:
        return self.reader.shape(utterance)

    def matrices(self, job: Job, scratch: Path) -> Iterator[tuple[Utterance, Matrix]]:  # noqa: ARG002
        def read(batch: Sequence[Utterance]) -> list[tuple[Utterance, Matrix]]:
            return [(utterance, np.ascontiguousarray(self.reader.read(utterance))) for utterance in batch]

        # A thread is worth waking for about a megabyte.
        frames, dim = self.shape
        step = max(1, 2**18 * self.size // max(frames * dim, 1))
        batches = (self.utterances[start : start + step] for start in range(0, self.size, step))
        threads = max(1, min(job.compute.threads, job.compute.memory // (4 * AHEAD * PIECE_BYTES)))
        return itertools.chain.from_iterable(in_order(read, batches, threads))
