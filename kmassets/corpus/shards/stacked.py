"""Frames that lie in one memory-mapped file."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, NoReturn, Self

import numpy as np

from kmassets.core.arrays import Int64s
from kmassets.core.codebook import FrameKind
from kmassets.core.corpus import Stack, Utterance
from kmassets.core.errors import InputError, Problem
from kmassets.corpus.sequences import Picked
from kmassets.corpus.shards.base import Recordings, Shard, utterance_key
from kmassets.corpus.shards.piece import Piece
from kmassets.execution.executor import Executor
from kmassets.store.receipt import Member
from kmassets.store.stamps import Digests, Stamp, digest_of, look_at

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


@dataclass(frozen=True)
class Extraction:
    """What the receipt of features that we extracted adds to their files."""

    stamps: Mapping[str, Stamp]
    recordings: Recordings | None
    corrected: Sequence[Stamp]
    """See ``FeatureFacts.corrected``."""


@dataclass
class StackedShard(Shard):
    """A fairseq shard, ours or anyone's, or a file of plain vectors."""

    name: str
    kind: FrameKind
    identity: str
    stack: Stack
    utterances: Sequence[Utterance] | None = None
    root: Path | None = None
    contents: Sequence[str | None] | None = None
    """The digest of each utterance's audio, if we extracted it. See ``ListedShard.contents``."""
    extraction: Extraction | None = None
    released: tuple[object, str | None] | None = None
    """The identity and root that the first release gave it, unless a manifest names it."""
    reopen: Callable[[], Stack] | None = None
    """Maps the file on another machine. None for frames that are only in memory."""
    skipped: list[Problem] = field(default_factory=list)
    chosen: Int64s | None = None
    checked: Sequence[Stamp] = ()
    """The stamps of its files, if the features stage has written or checked them."""
    _edges: Int64s | None = None

    @property
    def files(self) -> Sequence[str]:
        return [str(file) for file in self.stack.files]

    @property
    def known(self) -> Mapping[str, Stamp]:
        return self.extraction.stamps if self.extraction else {}

    @property
    def recordings(self) -> Recordings | None:
        return self.extraction.recordings if self.extraction else None

    @property
    def lengths(self) -> Int64s | None:
        lengths = self.stack.lengths
        return lengths if lengths is None or self.chosen is None else lengths[self.chosen]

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
        return replace(
            self,
            utterances=self.utterances and Picked(self.utterances, indices),
            contents=self.contents and Picked(self.contents, indices),
            chosen=indices if self.chosen is None else self.chosen[indices],
            _edges=self.edges,
        )

    def keys(self, digests: Digests) -> list[str]:  # noqa: ARG002
        if self.contents is not None:
            return list(map(utterance_key, self.utterances or (), self.contents))
        parts = range(self.size) if self.chosen is None else self.chosen
        return [digest_of(self.stack.frames[self.edges[part] : self.edges[part + 1]].tobytes()) for part in parts]

    def is_untouched(self) -> bool:
        return all(stamp.fits(look_at(file)) for stamp, file in zip(self.checked, self.files, strict=False))

    def members(self) -> Iterator[Member]:
        """See ``Shard``. Others' shards count as their folder's split, however it is cut or named."""
        file = self.stack.files[0]
        if self.utterances is not None:
            yield from (Member(utterance.path, utterance.part) for utterance in self.utterances)
        if self.stack.lengths is None:
            yield Member(str(file))
        elif self.contents is None:
            yield Member(str(file.parent), self.name.rsplit("_", 2)[0])

    @property
    def witness_file(self) -> str | None:
        return self.files[0] if self.reopen else None

    def travelling(self) -> Self:
        absent: Any = _Absent(self.files[0], self.stack.frames.shape)
        return replace(self, stack=replace(self.stack, frames=absent), contents=None) if self.reopen else self

    def arrived(self) -> Self:
        stack = self.reopen() if self.reopen else self.stack
        if stack.frames.shape != self.stack.frames.shape:
            raise InputError(self.files[0], "has changed while it was being read", "Run again")
        return replace(self, stack=stack)

    def pieces(self, executor: Executor | None = None, scratch: Path | None = None) -> Iterator[Piece]:  # noqa: ARG002
        """The frames as views of the file, one for each run of neighbouring parts."""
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
