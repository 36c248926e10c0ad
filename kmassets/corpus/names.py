"""Names that an input does not hold itself: utterances from a manifest, and speakers from a pattern."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

from kmassets.core.corpus import Listing, Stack, Stacks, Utterance
from kmassets.core.errors import InputError
from kmassets.core.locators import member_of
from kmassets.corpus.cut_list import CutList, Lists
from kmassets.corpus.sequences import Mapped
from kmassets.formats.inputs import read_corpus
from kmassets.formats.inputs.listing import folder_prefix

_SAME_MANIFEST = "Give the manifest that the features were made from"


def name_stacks(
    stacks: Stacks, manifest: Path, root: Path | None, speaker_pattern: str | None, lists: Lists, request: str
) -> CutList:
    """Deal a manifest's lines to stored shards: by their sizes if all are here, and otherwise by fairseq's rule."""
    listing = read_corpus(manifest, audio=True, root=root)
    if isinstance(listing, Stacks):
        raise InputError(manifest, "lists no audio", _SAME_MANIFEST)
    if listing.problems:  # Leaving out a line would shift every name after it.
        raise listing.problems[0]
    read_from: Sequence[str]
    try:
        sizes, files = zip(
            *((_count(own := stacks.open(r)), own.files[-1]) for r in range(stacks.nshard)), strict=True
        )
    except InputError:  # Other ranks' files are on other machines.
        cuts, read_from = None, []
    else:
        _require_equal(listing.source, len(listing.utterances), stacks.source, sum(sizes))
        cuts, read_from = [0, *accumulate(sizes)], listing.read_from and [*listing.read_from, *map(str, files)]
    return lists.cut(request, replace(of_speakers(listing, speaker_pattern), read_from=read_from), stacks.nshard, cuts)


def require_named(names: CutList, rank: int, stack: Stack) -> None:
    """Refuse a rank that does not have as many utterances as the manifest deals it."""
    _require_equal(names.outline.source, len(names.ranks[rank]), stack.files[0], _count(stack))


def _require_equal(manifest: Path | str, named: int, where: Path, held: int) -> None:
    if named != held:
        raise InputError(manifest, f"lists {named:,} utterances for the {held:,} in {where}", _SAME_MANIFEST)


def _count(stack: Stack) -> int:
    return len(stack.frames if stack.lengths is None else stack.lengths)


def of_speakers(listing: Listing, pattern: str | None) -> Listing:
    """The listing, with its speakers found by a pattern if there is one."""
    return replace(listing, utterances=with_speakers(listing.utterances, listing.root, pattern))


def with_speakers(utterances: Sequence[Utterance], root: Path, pattern: str | None) -> Sequence[Utterance]:
    """Speakers from a regular expression on the path from the root: its first group, or else all that it matches.

    Of a member of an archive, its own name is searched first, and then the archive's path.
    """
    if pattern is None:
        return utterances
    try:
        search = re.compile(pattern).search
    except re.error as error:
        raise InputError(f"speaker pattern {pattern!r}", str(error), "Write a regular expression") from None
    prefix = folder_prefix(root)

    def with_speaker(utterance: Utterance) -> Utterance:
        member = member_of(utterance.locator)
        match = (search(member) if member else None) or search(
            utterance.path.removeprefix(prefix).replace(os.sep, "/")
        )
        return utterance._replace(speaker=match and (match[min(1, match.re.groups)] or None))

    return Mapped(utterances, with_speaker)
