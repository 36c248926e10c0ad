"""What an input holds, whatever its format: utterances of audio, or stored features."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

from kmassets.core.arrays import Int64s, Matrix
from kmassets.core.errors import InputError
from kmassets.core.locators import member_of

MAX_SHARDS = 100_000


class Utterance(NamedTuple):
    """One line of a label file: a recording, a part of one, or one stored matrix."""

    id: str
    path: str
    """Absolute path of the audio, or of the file that holds the stored features."""
    speaker: str | None = None
    start: float = 0.0
    """Seconds. Times become samples at the file's own rate."""
    end: float | None = None
    channel: int | None = None
    samples: int | None = None
    """The length that the list states, if it does."""
    locator: str = ""
    """Where in ``path`` the stored features lie, in the words of the corpus's reader. For audio, see ``locators``."""
    rounds: bool = False
    """Whether a time means the nearest sample, as in Kaldi's segments, or the one before it."""
    clips: bool = False
    """Whether ``end`` may lie any distance past the recording's, as in NeMo."""
    content: bytes | None = None
    """The recording's bytes, where it is held in memory. ``path`` is then only what messages call it."""

    @property
    def part(self) -> str:
        """Which stretch and channel of its file the utterance is. It is empty for the whole file."""
        return f"{self.start or ''}{member_of(self.locator) or self.locator}"


STORED_FIELDS = Utterance._fields[:-1]
"""What lists and receipts keep of an utterance: all but its ``content``."""


class LeftOut(NamedTuple):
    """Things that could have been part of a corpus and are not, all for one reason. They stop no run."""

    what: str
    """Completes "Left out ...", with the count: ``3 .pcm files, which have no header to give their rate``."""
    examples: Sequence[str]
    """A few of their names."""


class MatrixReader(Protocol):
    """Reads the stored features of one utterance. Safe to call from several threads."""

    def shape(self, utterance: Utterance) -> tuple[int, int]:
        """(frames, columns), reading as little as the format allows."""

    def read(self, utterance: Utterance) -> Matrix:
        """(frames, columns) in the stored type; a view or a memory map will do."""


@dataclass(frozen=True)
class Listing:
    """Utterances in label order. They are audio unless there is a ``reader``."""

    source: Path
    root: Path
    """The folder that a written manifest's paths start from."""
    utterances: Sequence[Utterance]
    reader: MatrixReader | None = None
    problems: Sequence[InputError] = ()
    """Entries left out of ``utterances`` because they cannot be used, such as audio that lacks its features."""
    rate: float | None = None
    """Stored frames per second, where the format fixes it."""
    left_out: Sequence[LeftOut] = ()
    read_from: Sequence[str] = ()
    """The lists that were read and the folders that were searched, as absolute paths.

    While each keeps its size and modification time, or stays absent, the same input gives this listing again
    from the same current folder. Empty where that cannot be promised.
    """


@dataclass(frozen=True)
class Stack:
    """The frames of many utterances in one memory-mapped array."""

    frames: Matrix
    lengths: Int64s | None
    """Frames per utterance. None for plain vectors, where each row is its own line of labels."""
    files: tuple[Path, ...]
    """The file of the frames, then any that describe it."""


@dataclass(frozen=True)
class Stacks:
    """Stored features that are already sharded. A rank's files are touched only when it is opened."""

    source: Path
    nshard: int
    open: Callable[[int], Stack]
    left_out: Sequence[LeftOut] = ()


Corpus = Listing | Stacks


def shard_name(split: str, rank: int, nshard: int) -> str:
    """Stem of a rank's files, which is also its partition key."""
    return f"{split}_{rank}_{nshard}"


def shard_slice(count: int, rank: int, nshard: int) -> slice:
    """The utterances of one rank. The float arithmetic and its rounding are fairseq's, so that shards agree."""
    return slice(round(count / nshard * rank), round(count / nshard * (rank + 1)))
