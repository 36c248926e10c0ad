"""Frames that lie in one memory-mapped file."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, NoReturn, Self

import numpy as np

from kmassets.core.arrays import Int64s
from kmassets.core.corpus import Stack, Utterance
from kmassets.core.errors import InputError
from kmassets.core.model import FrameKind
from kmassets.stages.job import Job
from kmassets.stages.shards.base import Shard
from kmassets.stages.shards.piece import Piece
from kmassets.store.stamps import digest_of

_VECTORS_A_PART = 64


@dataclass(frozen=True)
class _Absent:
    """Stands for frames that are on another machine."""

    file: str
    shape: tuple[int, ...]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, _rows: object) -> NoReturn:
        raise InputError(self.file, "is on another machine, and this work reads it here", "Put it in a shared folder")


@dataclass
class StackedShard(Shard):
    """A fairseq shard, ours or anyone's, or a file of plain vectors."""

    name: str
    kind: FrameKind
    stack: Stack
    utterances: Sequence[Utterance] | None = None
    root: Path | None = None
    origin: object = None
    """What named the utterances or chose the rows, as a JSON value."""
    known_keys: list[str] | None = None
    reopen: Callable[[], Stack] | None = None
    """Maps the file on another machine. None for frames that are only in memory."""
    skipped: list[InputError] = field(default_factory=list)
    chosen: Int64s | None = None
    _edges: Int64s | None = None

    @property
    def files(self) -> Sequence[str]:
        return [str(file) for file in self.stack.files]

    @property
    def identity(self) -> object:
        return self.origin if self.chosen is None else [self.origin, digest_of(self.chosen.data)]

    @property
    def edges(self) -> Int64s:
        """The first row of each part of the file, and then the end."""
        if self._edges is None:
            rows, lengths = len(self.stack.frames), self.stack.lengths
            self._edges = np.r_[0:rows:_VECTORS_A_PART, rows] if lengths is None else np.r_[0, np.cumsum(lengths)]
        return self._edges

    @property
    def size(self) -> int:
        return len(self.edges) - 1 if self.chosen is None else len(self.chosen)

    @cached_property
    def shape(self) -> tuple[int, int]:
        rows, dim = self.stack.frames.shape
        return rows if self.chosen is None else int((self.edges[self.chosen + 1] - self.edges[self.chosen]).sum()), dim

    def select(self, indices: Int64s) -> Self:
        listed = indices.tolist()
        return replace(
            self,
            utterances=self.utterances and [self.utterances[index] for index in listed],
            known_keys=self.known_keys and [self.known_keys[index] for index in listed],
            chosen=indices if self.chosen is None else self.chosen[indices],
            _edges=self.edges,
        )

    def keys(self) -> list[str]:
        if self.known_keys is not None:
            return self.known_keys
        parts = range(self.size) if self.chosen is None else self.chosen
        return [digest_of(self.stack.frames[self.edges[part] : self.edges[part + 1]].tobytes()) for part in parts]

    @property
    def witness_file(self) -> str | None:
        return self.files[0] if self.reopen else None

    def travelling(self) -> Self:
        absent: Any = _Absent(self.files[0], self.stack.frames.shape)
        return replace(self, stack=replace(self.stack, frames=absent)) if self.reopen else self

    def arrived(self) -> Self:
        stack = self.reopen() if self.reopen else self.stack
        if stack.frames.shape != self.stack.frames.shape:
            raise InputError(self.files[0], "has changed while it was being read", "Run again")
        return replace(self, stack=stack)

    def pieces(self, job: Job | None = None, scratch: Path | None = None) -> Iterator[Piece]:  # noqa: ARG002
        """Views of the file: one for each run of neighbouring parts."""
        frames, lengths, file = self.stack.frames, self.stack.lengths, self.files[0]
        if self.chosen is None:
            yield Piece(frames, lengths, self.utterances, file)
            return
        cuts = np.flatnonzero(np.diff(self.chosen, prepend=-2, append=-2) != 1).tolist()
        for start, stop in pairwise(cuts):
            first, end = int(self.chosen[start]), int(self.chosen[stop - 1]) + 1
            rows = frames[self.edges[first] : self.edges[end]]
            if lengths is None:
                yield Piece(rows, None, None, file, int(self.edges[first]))
            else:
                yield Piece(rows, lengths[first:end], self.utterances and self.utterances[start:stop], file, first)
