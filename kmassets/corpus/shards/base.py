"""All that a stage may assume about a shard."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from kmassets.core.arrays import Int64s
from kmassets.core.codebook import FrameKind
from kmassets.core.corpus import Utterance
from kmassets.core.errors import Problem
from kmassets.corpus.shards.piece import Piece
from kmassets.execution.executor import Executor
from kmassets.execution.progress import Advance
from kmassets.formats.inputs.fairseq_manifest import can_be_listed
from kmassets.store.receipt import Member
from kmassets.store.stamps import Digests, Stamp, digest_of

if TYPE_CHECKING:
    from kmassets.frontends.audio import AudioInfo


@dataclass(frozen=True)
class Recordings:
    """What decides whether fairseq can train on some audio files."""

    sample_rates: list[int]
    plain: bool
    """Whether ``is_plain`` holds for them all."""
    example: str | None = None
    """The id of an utterance for which it does not."""


def is_plain(utterance: Utterance, audio: "AudioInfo", mix: object = "mean") -> bool:
    """Whether fairseq, which reads a file with soundfile and averages its channels, would get the samples that we do.

    :param mix: the front end's ``channels`` option.
    """
    return audio.plain and (audio.channels == 1 or mix == "mean") and can_be_listed(utterance.path)


class Shard(ABC):
    """A light record of where one rank's frames are. Making one reads none of them."""

    name: str
    kind: FrameKind
    identity: str
    """A digest of all that decides the rank's frames and their names besides the content of ``files``."""
    utterances: Sequence[Utterance] | None
    """None where nothing names them, as in bare fairseq shards."""
    root: Path | None
    """Where a manifest's paths start. None where the audio is unknown."""
    skipped: list[Problem]
    """The bad inputs left out so far."""

    @property
    @abstractmethod
    def files(self) -> Sequence[str]:
        """The files that the frames are read from."""

    @property
    def known(self) -> Mapping[str, Stamp]:
        """The stamps of those of its files that we wrote."""
        return {}

    @property
    @abstractmethod
    def size(self) -> int:
        """How many parts ``select`` chooses from: utterances, or short runs of plain vectors."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]:
        """(frames, columns), which is (0, 0) until a list has been surveyed. For audio, an estimate and 0."""

    @property
    @abstractmethod
    def lengths(self) -> Int64s | None:
        """The frames of each utterance of a surveyed shard, estimated for audio. None for plain vectors."""

    @property
    def recordings(self) -> Recordings | None:
        """What fairseq would make of a surveyed shard's audio, if we have read that."""
        return None

    @property
    def frames_a_call(self) -> int:
        """How many frames are worth sending to another machine as one piece of work."""
        return 2**21

    @abstractmethod
    def select(self, indices: Int64s) -> Self:
        """A shard of only the parts at these sorted indices."""

    @abstractmethod
    def keys(self, digests: Digests) -> list[str]:
        """For each part, a key that changes whenever its input does, and not when it moves to another shard."""

    @abstractmethod
    def is_untouched(self) -> bool:
        """False if the features stage has written or checked its files, and one of them has been touched since."""

    @abstractmethod
    def members(self) -> Iterator[Member]:
        """The files and segments that it is made from, by which the rule on overwriting knows a corpus."""

    @abstractmethod
    def pieces(self, executor: Executor, scratch: Path) -> Iterator[Piece]:
        """The frames, in order. What does not fit in memory passes through ``scratch``."""

    def reporting(self, advance: Advance) -> tuple[Self, Advance]:
        """The shard to read, and what its reader is to tell of each frame, so that ``advance`` hears of it once."""
        return self, advance

    @property
    def witness_file(self) -> str | None:
        """A file that another machine must have, to count as having the shard."""
        return self.files[0]

    def travelling(self) -> Self:
        """The shard as it is sent to another machine: without any frames."""
        return self

    def arrived(self) -> Self:
        """The shard with its frames mapped again, after ``travelling`` to a machine that has the files."""
        return self


def utterance_key(utterance: Utterance, content: str | None) -> str:
    """A digest of all that decides an utterance's frames. That includes its id, which seeds the dither."""
    u = utterance
    return digest_of(
        f"{content}\t{u.id}\t{float(u.start)}\t{u.end and float(u.end)}\t{u.channel}\t{u.locator}".encode()
    )


def frames_in(shards: Sequence[Shard]) -> int:
    """The number of frames in some surveyed shards."""
    return sum(shard.shape[0] for shard in shards)


def skipped_in(shards: Sequence[Shard]) -> list[Problem]:
    """The bad inputs of all shards."""
    return [problem for shard in shards for problem in shard.skipped]
