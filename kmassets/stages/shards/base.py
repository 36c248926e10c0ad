"""All that a stage may assume about a shard."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self

from kmassets.core.arrays import Int64s
from kmassets.core.corpus import Utterance
from kmassets.core.errors import InputError
from kmassets.core.model import FrameKind
from kmassets.stages.job import Job
from kmassets.stages.shards.piece import Piece
from kmassets.store.receipt import Facts
from kmassets.store.stamps import digest_of


class Shard(ABC):
    """A light record of where one rank's frames are. Making one reads none of them."""

    name: str
    kind: FrameKind
    utterances: Sequence[Utterance] | None
    """None where nothing names them, as in bare fairseq shards."""
    root: Path | None
    """Where a manifest's paths start. None where the audio is unknown."""
    skipped: list[InputError]
    """The bad inputs left out so far."""

    @property
    @abstractmethod
    def files(self) -> Sequence[str]:
        """What the frames are read from."""

    @property
    @abstractmethod
    def identity(self) -> object:
        """All that decides the frames and their names besides the content of ``files``, as a JSON value."""

    @property
    @abstractmethod
    def size(self) -> int:
        """How many parts ``select`` chooses from: utterances, or short runs of plain vectors."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]:
        """(frames, columns), once ``survey`` has seen the shard. For audio, an estimate and 0."""

    @abstractmethod
    def select(self, indices: Int64s) -> Self:
        """Only the parts at these sorted indices."""

    @abstractmethod
    def keys(self) -> list[str]:
        """For each part, a name that changes whenever its frames do, and not when it moves to another shard."""

    @abstractmethod
    def pieces(self, job: Job, scratch: Path) -> Iterator[Piece]:
        """The frames, in order. What does not fit in memory passes through ``scratch``."""

    @property
    def witness_file(self) -> str | None:
        """A file that a node of a cluster must have, to count as having the shard."""
        return self.files[0]

    def travelling(self) -> Self:
        """The shard as it is sent to another machine: without any frames."""
        return self

    def arrived(self) -> Self:
        """The reverse of ``travelling``, on a machine that has the files."""
        return self


def kind_facts(kind: FrameKind) -> Facts:
    """A frame kind as receipts state it."""
    return {"front_end": kind.front_end or "unknown", "options": dict(kind.options), "rate": kind.rate or "unknown"}


def kind_from_facts(facts: Facts) -> FrameKind:
    """The reverse of ``kind_facts``."""
    front_end, rate = (None if facts[key] == "unknown" else facts[key] for key in ("front_end", "rate"))
    return FrameKind(front_end, facts["options"], rate)


def input_files(shards: Sequence[Shard]) -> list[str]:
    """The files of all shards, each once."""
    return list(dict.fromkeys(file for shard in shards for file in shard.files))


def input_settings(shards: Sequence[Shard]) -> Facts:
    """What a receipt must say of the shards that it was made from."""
    return kind_facts(shards[0].kind) | {"utterances": digest_of([(s.identity, str(s.root)) for s in shards])}
