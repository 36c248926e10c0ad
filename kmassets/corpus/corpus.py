"""A split's shards, which is what every stage reads."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kmassets.core.codebook import FrameKind
from kmassets.core.corpus import LeftOut, Utterance
from kmassets.core.errors import InputError, Problem, describe_problems
from kmassets.core.wording import named
from kmassets.corpus.sequences import Joined
from kmassets.corpus.shards.base import Shard
from kmassets.store.receipt import Member


@dataclass
class Corpus:
    """The shards of one input. A rank's files are touched only when it is asked for."""

    split: str
    source: Path
    nshard: int
    open: Callable[[int], Shard]
    is_audio: bool = False
    unlisted: Sequence[Problem] = ()
    """Entries of a list that are in no shard, because they cannot be used."""
    left_out: Sequence[LeftOut] = ()
    seams: Sequence[str | None] = ()
    """For a list, the id at which each rank starts. Ranks that disagree on one were cut from different lists."""
    id: str | None = None
    """A digest of its frames, where a stage has read them all. Work on the whole then need not look at any file."""
    manifest: Path | None = None
    """The list that names the utterances of stored shards."""
    inputs: Mapping[str, "Corpus"] = field(default_factory=dict)
    """By name, the inputs that it joins, if there are several."""
    _opened: dict[int, Shard] = field(default_factory=dict, init=False)

    def ranks(self, only: Sequence[int] | None = None) -> Sequence[int]:
        """All its ranks, or ``only`` some, which must exist."""
        for rank in only or ():
            if not 0 <= rank < self.nshard:
                remedy = "Ranks start at 0; for audio, --shards sets their number"
                raise InputError(self.source, f"there is no rank {rank} of {self.nshard}", remedy)
        return range(self.nshard) if only is None else only

    def part_name(self, ranks: Sequence[int]) -> str:
        """How a summary names some of its ranks: ``train``, or ``train, rank 3 of 8``."""
        if len(ranks) == self.nshard:
            return self.split
        return f"{self.split}, rank{'s' * (len(ranks) > 1)} {named(list(map(str, ranks)))} of {self.nshard}"

    def shard(self, rank: int) -> Shard:
        """The shard of one rank, which is opened on first use."""
        if rank not in self._opened:
            _allow_open_files(len(self._opened))
            self._opened[rank] = self.open(rank)
        return self._opened[rank]

    def shards(self, ranks: Sequence[int] | None = None) -> list[Shard]:
        """The shards of some ranks, or of all."""
        return [self.shard(rank) for rank in self.ranks(ranks)]

    @property
    def kind(self) -> FrameKind:
        """The front end, options and rate of its frames."""
        return self.shard(next(iter(self._opened), 0)).kind

    @property
    def utterances(self) -> Sequence[Utterance] | None:
        """The utterances of all ranks, or None where nothing names them."""
        parts = [shard.utterances for shard in self.shards() if shard.utterances is not None]
        return Joined(parts) if len(parts) == self.nshard else None

    def members(self, ranks: Sequence[int] | None = None) -> Iterator[Member]:
        """The files and segments that the ranks are made from, as far as they are on this machine."""
        for rank in self.ranks(ranks):
            try:
                shard = self.shard(rank)
            except InputError:
                continue
            yield from shard.members()

    def require_speakers(self) -> None:
        """Refuse a corpus that does not say who speaks."""
        if not any(utterance.speaker for utterance in self.utterances or ()):
            remedy = (
                "Give the folder that holds a folder for each speaker, even if there is only one, "
                "or a speaker pattern (for stored shards, a manifest)"
            )
            raise InputError(self.source, "names no speakers", remedy)

    def no_frames(self, skipped: Sequence[Problem] = ()) -> InputError:
        """The error for a corpus with nothing in it, which blames any inputs that were ``skipped``."""
        if problems := [*self.unlisted, *skipped]:
            lines = "\n".join(describe_problems(problems, remedies=False))
            cause = f"no frames are left, since {len(problems):,} of its inputs cannot be used:\n{lines}"
            return InputError(self.source, cause, problems[0].remedy)
        return InputError(self.source, "has no frames at all", "Give audio longer than one window, or features")


def _allow_open_files(shards: int) -> None:
    """Raise the limit on open files, which may be as low as 256. Each mapped shard holds one open."""
    if shards >= 100 and os.name == "posix":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < 8 * shards:
            resource.setrlimit(resource.RLIMIT_NOFILE, (16 * shards if hard < 0 else min(16 * shards, hard), hard))
