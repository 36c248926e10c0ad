"""Frames that come utterance by utterance: from audio, or from stored matrices."""

import itertools
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from kmassets.core import files
from kmassets.core.arrays import Int64s, Matrix
from kmassets.core.codebook import FrameKind
from kmassets.core.corpus import MatrixReader, Utterance
from kmassets.core.errors import InputError, Problem
from kmassets.corpus.sequences import Picked
from kmassets.corpus.shards.base import Shard, utterance_key
from kmassets.corpus.shards.piece import Piece
from kmassets.execution.executor import Executor
from kmassets.execution.parallel import AHEAD, in_order
from kmassets.store.receipt import Member
from kmassets.store.stamps import Digests, Stamp, look_at

PIECE_BYTES = 2**23
_WITNESSES = 64


class Measure(NamedTuple):
    """What a quick look at an utterance finds. All but the first two are of audio."""

    frames: int
    """-1 for an utterance that cannot be used."""
    dim: int = 0
    revision: int = 0
    sample_rate: int = 0
    plain: bool = True


Measures = NDArray[np.int32]
"""A row for each utterance, and a column for each field of ``Measure``."""
Findings = tuple[Measures, list[Problem]]
"""The measures of a shard, and what is wrong with each utterance that cannot be used."""


@dataclass
class ListedShard(Shard):
    """Utterances that each have a file, or a place in one."""

    name: str
    kind: FrameKind
    identity: str
    utterances: Sequence[Utterance]
    root: Path | None
    skipped: list[Problem] = field(default_factory=list)
    measures: Measures | None = None
    """What a quick look at each utterance found. ``survey`` fills them in."""
    findings: Callable[[], Findings] | None = None
    """What an earlier survey found, if its files are known to be the same."""
    known_contents: Sequence[str | None] | None = None
    """Its ``contents`` from that survey."""
    checked: Sequence[Stamp] = ()
    """The stamp of each utterance's file in that survey."""

    @abstractmethod
    def measure(self, utterance: Utterance) -> Measure:
        """Take a quick look at an utterance, and raise ``InputError`` if it cannot be used."""

    @abstractmethod
    def matrices(self, executor: Executor, scratch: Path) -> Iterator[tuple[Utterance, Matrix]]:
        """Each utterance with its frames."""

    def can_read(self, utterance: Utterance) -> bool:
        """Whether an utterance that could not be used now can."""
        try:
            self.measure(utterance)
        except InputError:
            return False
        return True

    def measured(self, field: str) -> Int64s:
        """A column of the measures."""
        if self.measures is None:
            return np.zeros(self.size, np.int64)
        return self.measures[:, Measure._fields.index(field)].astype(np.int64)

    @property
    def files(self) -> Sequence[str]:
        return list(dict.fromkeys(utterance.path for utterance in self.utterances))

    @property
    def witness_file(self) -> str | None:
        paths = (utterance.path for utterance in self.utterances[:_WITNESSES])
        return next((path for path in paths if files.exists(path)), None)

    @property
    def size(self) -> int:
        return len(self.utterances)

    @property
    def shape(self) -> tuple[int, int]:
        return int(self.measured("frames").sum()), int(self.measured("dim").max(initial=0))

    @property
    def lengths(self) -> Int64s:
        return self.measured("frames")

    def select(self, indices: Int64s) -> Self:
        return replace(
            self,
            utterances=Picked(self.utterances, indices),
            skipped=list(self.skipped),
            measures=None if self.measures is None else self.measures[indices],
            findings=None,
            known_contents=self.known_contents and Picked(self.known_contents, indices),
            checked=self.checked and Picked(self.checked, indices),
        )

    def contents(self, digests: Digests) -> list[str | None]:
        """For each utterance, a name for its file's bytes and for how we read them. None if that is in doubt."""
        found, revisions = digests([utterance.path for utterance in self.utterances]), self.measured("revision")
        return [f"{own} {new}" if own and new else own for own, new in zip(found, revisions.tolist(), strict=True)]

    def keys(self, digests: Digests) -> list[str]:
        contents = self.contents(digests) if self.known_contents is None else self.known_contents
        return list(map(utterance_key, self.utterances, contents))

    def is_untouched(self) -> bool:
        return all(stamp.fits(look_at(u.path)) for stamp, u in zip(self.checked, self.utterances, strict=False))

    def members(self) -> Iterator[Member]:
        return (Member(u.path, u.part) for u in self.utterances if files.exists(u.path))

    def travelling(self) -> Self:
        return replace(self, findings=None, known_contents=None, checked=())

    def pieces(self, executor: Executor, scratch: Path) -> Iterator[Piece]:
        """The frames in order, with short utterances joined so that each piece is worth several threads."""
        group: list[tuple[Utterance, Matrix]] = []
        held = 0
        for utterance, frames in self.matrices(executor, scratch):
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

    def measure(self, utterance: Utterance) -> Measure:
        return Measure(*self.reader.shape(utterance))

    def matrices(self, executor: Executor, scratch: Path) -> Iterator[tuple[Utterance, Matrix]]:  # noqa: ARG002
        def read(batch: Sequence[Utterance]) -> list[tuple[Utterance, Matrix]]:
            matrices = ((utterance, self.reader.read(utterance)) for utterance in batch)
            # A large one may be a memory map, which a copy would bring into memory.
            return [(u, own if own.nbytes > PIECE_BYTES else np.ascontiguousarray(own)) for u, own in matrices]

        # A thread is worth waking for about a megabyte.
        sizes = 4 * self.shape[1] * self.lengths
        starts = np.flatnonzero(np.diff(np.cumsum(sizes) // 2**20, prepend=-1)).tolist()
        batches = (self.utterances[start:stop] for start, stop in itertools.pairwise([*starts, self.size]))
        each = 4 * AHEAD * max(PIECE_BYTES, int(sizes.max(initial=0)))
        threads = max(1, min(executor.compute.threads, executor.compute.memory // each))
        return itertools.chain.from_iterable(in_order(read, batches, threads))
