"""From what a user names as an input to its corpus."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from kmassets.core.addresses import address_of
from kmassets.core.codebook import FrameKind
from kmassets.core.corpus import MAX_SHARDS, STORED_FIELDS, Stacks, shard_name
from kmassets.core.errors import InputError
from kmassets.core.files import absolute, as_path
from kmassets.corpus.corpus import Corpus
from kmassets.corpus.cut_list import CutList, Lists
from kmassets.corpus.extracted import FeatureFacts, extracted_shard
from kmassets.corpus.names import name_stacks, of_speakers, require_named
from kmassets.corpus.shards.audio import AudioShard
from kmassets.corpus.shards.base import Shard
from kmassets.corpus.shards.listed import MatrixShard
from kmassets.corpus.shards.stacked import StackedShard
from kmassets.formats.inputs import read_corpus
from kmassets.frontends import describe
from kmassets.store.receipt import read_receipt
from kmassets.store.remote import fetched
from kmassets.store.stamps import digest_of

_SPLIT_NAME = re.compile(r"\w+([.-]\w+)*")
_OTHER_ADDRESS = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+):[/\\]")
FrontEndChoice = Callable[[], FrameKind]
"""Is asked for the front end only if the input proves to be audio."""
MFCC: FrontEndChoice = partial(describe, "mfcc")


@dataclass(frozen=True)
class Input:
    """A path, and what the user says about it."""

    path: Path
    split: str = "train"
    audio: bool = False
    """Whether it means the audio, even where stored features lie beside it. Naming a front end does."""
    nshard: int | None = None
    root: Path | None = None
    rows: tuple[int, int | None] | None = None
    manifest: Path | None = None
    """Names the utterances of stored shards."""
    rate: float | None = None
    speaker_pattern: str | None = None
    audio_column: str | None = None


def check_split_name(name: str) -> str:
    """Return a split's name, or refuse one that cannot be part of file names and partition keys."""
    if not _SPLIT_NAME.fullmatch(name):
        raise InputError(f"split {name!r}", "it cannot name files", "Use letters, digits, and _ - . between them")
    return name


def open_corpus(given: Input, front_end: FrontEndChoice = MFCC, lists: Lists | None = None) -> Corpus:
    """List an input and cut it into ranks, without opening its audio or features."""
    check_split_name(given.split)
    if (scheme := _OTHER_ADDRESS.match(str(given.path))) and not (address_of(given.path) or given.path.exists()):
        remedy = "Give a path, or an address that starts with s3://, gs:// or hf://"  # The rest may hold a key.
        raise InputError(f"{scheme[1]}://...", "this kind of address is not read", remedy)
    if given.nshard is not None and not 1 <= given.nshard <= MAX_SHARDS:
        raise InputError("shards", f"{given.nshard:,} is out of range", f"Choose from 1 to {MAX_SHARDS:,}")
    lists, request = lists or Lists(), digest_of([repr(given), STORED_FIELDS])
    recalled = lists.recall(request)
    if recalled and not given.manifest:
        return _listed(given, recalled, front_end)
    root = None if given.manifest else given.root
    found = read_corpus(
        given.path,
        split=given.split,
        audio=given.audio,
        root=root,
        rows=given.rows,
        nshard=given.nshard,
        audio_column=given.audio_column,
    )
    if not isinstance(found, Stacks):
        if given.manifest:
            raise InputError(given.path, "names its own utterances", "Give a manifest only with stored shards")
        cut = lists.cut(request, of_speakers(found, given.speaker_pattern), given.nshard or 1)
        return _listed(given, cut, front_end)
    if given.nshard not in {None, found.nshard}:
        raise InputError(given.path, "is one file, which is never cut into ranks", "Leave out --shards")
    names = recalled
    if given.manifest and not names:
        names = name_stacks(found, given.manifest, given.root, given.speaker_pattern, lists, request)
    open_rank = partial(_stacked, given, found, names, {})
    return Corpus(given.split, found.source, found.nshard, open_rank, left_out=found.left_out, manifest=given.manifest)


def _listed(given: Input, listed: CutList, front_end: FrontEndChoice) -> Corpus:
    outline, nshard, reader = listed.outline, len(listed.ranks), listed.reader
    kind = FrameKind(rate=given.rate or outline.rate) if reader else front_end()
    _require_rate(given, kind)

    def open_rank(rank: int) -> Shard:
        name, identity, utterances = shard_name(given.split, rank, nshard), listed.identity(rank), listed.ranks[rank]
        if reader:
            return MatrixShard(name, kind, identity, utterances, None, reader=reader)
        return AudioShard(name, kind, identity, utterances, as_path(outline.root))

    omitted = outline.problems, outline.left_out
    return Corpus(given.split, as_path(outline.source), nshard, open_rank, reader is None, *omitted, outline.seams)


def _stacked(given: Input, stacks: Stacks, names: CutList | None, seams: dict[int, str | None], rank: int) -> Shard:
    stack, name = stacks.open(rank), shard_name(given.split, rank, stacks.nshard)
    file, reopen = stack.files[0], partial(stacks.open, rank)
    folder = fetched(file, file.stem.__eq__).parent
    receipt = read_receipt(folder, file.stem, FeatureFacts) if stack.lengths is not None else None
    if receipt and receipt.paths == [folder / own.name for own in stack.files] and not receipt.damage():
        if given.root and not given.manifest:  # The audio has moved since.
            receipt = replace(receipt, facts=replace(receipt.facts, root=str(absolute(given.root))))
        shard = replace(extracted_shard(receipt, stack, given.speaker_pattern), name=name, reopen=reopen)
        _require_rate(given, shard.kind)
        for place, first_id in enumerate(receipt.facts.seams or (), rank):
            if seams.setdefault(place, first_id) != first_id:
                cause = "was cut from another list than the rank beside it, so utterances would repeat or be missing"
                raise InputError(file, cause, "Run `kmassets features` again, without --rank")
    else:
        kind = FrameKind(rate=given.rate)
        shard = StackedShard(name, kind, digest_of(given.rows), stack, released=(given.rows, None), reopen=reopen)
    if names is None:
        return shard
    require_named(names, rank, stack)
    identity, root = names.identity(rank), as_path(names.outline.root)
    return replace(shard, identity=identity, utterances=names.ranks[rank], root=root, contents=None, released=None)


def _require_rate(given: Input, kind: FrameKind) -> None:
    """Refuse a stated rate that is not the rate of the front end that makes the frames."""
    if given.rate and kind.rate and not math.isclose(given.rate, kind.rate, rel_tol=1e-3):
        cause = f"its {kind.front_end} frames come at {kind.rate:g} a second, not {given.rate:g}"
        raise InputError(given.path, cause, "Leave out the rate, which is for features that other tools stored")
