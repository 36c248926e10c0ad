"""From what a user names as an input to its shards."""

import math
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from kmassets.core.corpus import MAX_SHARDS, Listing, Stack, Stacks, Utterance, shard_name, shard_slice
from kmassets.core.errors import InputError
from kmassets.core.model import FrameKind
from kmassets.formats.inputs import read_corpus
from kmassets.formats.inputs.fairseq_shards import open_stack
from kmassets.frontends import describe
from kmassets.stages.job import Job
from kmassets.stages.names import ShardNames, with_speakers
from kmassets.stages.shards.audio import AudioShard
from kmassets.stages.shards.base import Shard, kind_from_facts
from kmassets.stages.shards.listed import MatrixShard
from kmassets.stages.shards.stacked import StackedShard
from kmassets.stages.shards.survey import survey
from kmassets.store.receipt import Receipt, read_receipt
from kmassets.store.stamps import digest_of

_SPLIT_NAME = re.compile(r"\w+([.-]\w+)*")


@dataclass(frozen=True)
class Source:
    """An input, and what the user says about it."""

    path: Path
    split: str = "train"
    front_end: FrameKind | None = None
    """Naming one means the audio, even where stored features lie beside it."""
    nshard: int | None = None
    root: Path | None = None
    rows: tuple[int, int | None] | None = None
    manifest: Path | None = None
    """Names the utterances of stored shards."""
    rate: float | None = None
    speaker_pattern: str | None = None


@dataclass
class Split:
    """The shards of one input. A rank's files are touched only when it is asked for."""

    name: str
    source: Path
    nshard: int
    open: Callable[[int], Shard]
    is_audio: bool = False
    unlisted: Sequence[InputError] = ()
    """Entries of a list that are in no shard, because they cannot be used."""
    _opened: dict[int, Shard] = field(default_factory=dict, init=False)

    def shards(self, ranks: Sequence[int] | None = None) -> list[Shard]:
        """Those ranks, or all of them."""
        for rank in (ranks := range(self.nshard) if ranks is None else ranks):
            if not 0 <= rank < self.nshard:
                remedy = "Ranks start at 0; for audio, --shards sets their number"
                raise InputError(self.source, f"there is no rank {rank} of {self.nshard}", remedy)
            if rank not in self._opened:
                _allow_open_files(len(self._opened))
                self._opened[rank] = self.open(rank)
        return [self._opened[rank] for rank in ranks]

    def surveyed(self, job: Job, ranks: Sequence[int] | None = None) -> list[Shard]:
        """The shards with their inputs checked."""
        return survey(self.shards(ranks), job, self.unlisted)

    def require_speakers(self) -> None:
        """Refuse a corpus that does not say who speaks."""
        if not any(utterance.speaker for shard in self.shards() for utterance in shard.utterances or ()):
            remedy = "Put each speaker's files in a folder, or give a speaker pattern (for stored shards, a manifest)"
            raise InputError(self.source, "names no speakers", remedy)

    def no_frames(self) -> InputError:
        """The error for a corpus with nothing in it."""
        return InputError(self.source, "has no frames at all", "Give audio longer than one window, or features")


def check_split_name(name: str) -> str:
    """It becomes part of file names and partition keys."""
    if not _SPLIT_NAME.fullmatch(name):
        raise InputError(f"split {name!r}", "it cannot name files", "Use letters, digits, and _ - . between them")
    return name


def open_split(source: Source, unnamed_front_end: Callable[[], FrameKind] | None = None) -> Split:
    """List an input. ``unnamed_front_end`` is asked only for audio whose source names none; else it is mfcc."""
    check_split_name(source.split)
    if source.nshard is not None and not 1 <= source.nshard <= MAX_SHARDS:
        raise InputError("shards", f"{source.nshard:,} is out of range", f"Choose from 1 to {MAX_SHARDS:,}")
    corpus = read_corpus(
        source.path,
        split=source.split,
        audio=source.front_end is not None,
        root=None if source.manifest else source.root,
        rows=source.rows,
        nshard=source.nshard,
    )
    if isinstance(corpus, Stacks):
        if source.nshard not in {None, corpus.nshard}:
            raise InputError(source.path, "is one file, which is never cut into ranks", "Leave out --shards")
        names = ShardNames(source.manifest, corpus, source.root, source.speaker_pattern) if source.manifest else None
        return Split(source.split, corpus.source, corpus.nshard, partial(_open_stacked, source, corpus, names, {}))
    if source.manifest:
        raise InputError(source.path, "names its own utterances", "Give a manifest only with stored shards")
    listing, nshard = with_speakers(corpus, source.speaker_pattern), source.nshard or 1
    if listing.reader:
        kind = FrameKind(rate=source.rate or listing.rate)
    else:
        kind = source.front_end or (unnamed_front_end() if unnamed_front_end else describe("mfcc"))
        _require_rate(source, kind)

    def open_rank(rank: int) -> Shard:
        name = shard_name(source.split, rank, nshard)
        utterances = listing.utterances[shard_slice(len(listing.utterances), rank, nshard)]
        if listing.reader:
            return MatrixShard(name, kind, utterances, None, reader=listing.reader)
        return AudioShard(name, kind, utterances, listing.root)

    return Split(source.split, listing.source, nshard, open_rank, listing.reader is None, listing.problems)


def shard_of_receipt(receipt: Receipt, stack: Stack, speaker_pattern: str | None = None) -> StackedShard:
    """Features that we extracted, with all that is known of them."""
    root, utterances = Path(receipt.facts["root"]), [Utterance(*row) for row in receipt.facts["utterances"]]
    utterances = list(with_speakers(Listing(root, root, utterances), speaker_pattern).utterances)
    origin = [receipt.settings["utterances"], len(utterances), speaker_pattern]
    kind, reopen = kind_from_facts(receipt.settings), partial(open_stack, *receipt.paths)
    return StackedShard(receipt.name, kind, stack, utterances, root, origin, receipt.facts["keys"], reopen)


def _open_stacked(source: Source, stacks: Stacks, names: ShardNames | None, seams: dict[int, str], rank: int) -> Shard:
    stack, name = stacks.open(rank), shard_name(source.split, rank, stacks.nshard)
    receipt = read_receipt(stack.files[0].parent, stack.files[0].stem) if stack.lengths is not None else None
    if receipt and receipt.paths == list(stack.files) and not receipt.damage():
        shard = replace(shard_of_receipt(receipt, stack, source.speaker_pattern), name=name)
        _require_rate(source, shard.kind)
        for place, first_id in enumerate(receipt.settings["seams"], rank):
            if seams.setdefault(place, first_id) != first_id:
                cause = "was cut from another list than the rank beside it, so utterances would repeat or be missing"
                raise InputError(stack.files[0], cause, "Run `kmassets features` again, without --rank")
    else:
        shard = StackedShard(
            name, FrameKind(rate=source.rate), stack, origin=source.rows, reopen=partial(stacks.open, rank)
        )
    if names is None:
        return shard
    utterances = names.of_rank(rank, stack)
    return replace(
        shard,
        utterances=utterances,
        root=names.listing.root,
        origin=digest_of([u[:8] for u in utterances]),
        known_keys=None,
    )


def _require_rate(source: Source, kind: FrameKind) -> None:
    """A stated rate cannot change that of frames which we make."""
    if source.rate and kind.rate and not math.isclose(source.rate, kind.rate, rel_tol=1e-3):
        cause = f"its {kind.front_end} frames come at {kind.rate:g} a second, not {source.rate:g}"
        raise InputError(source.path, cause, "Leave out the rate, which is for features that other tools stored")


def _allow_open_files(shards: int) -> None:
    """Each mapped shard holds a file open, and the usual limit is as low as 256."""
    if shards >= 100 and os.name == "posix":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < 8 * shards:
            resource.setrlimit(resource.RLIMIT_NOFILE, (16 * shards if hard < 0 else min(16 * shards, hard), hard))
