"""Names that an input does not hold itself: utterances from a manifest, and speakers from a pattern."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from kmassets.core.corpus import Listing, Stack, Stacks, Utterance, shard_slice
from kmassets.core.errors import InputError
from kmassets.formats.inputs import read_corpus

_SAME_MANIFEST = "Give the manifest that the features were made from"


class ShardNames:
    """A manifest that names the utterances of stored shards."""

    def __init__(self, manifest: Path, stacks: Stacks, root: Path | None, speaker_pattern: str | None) -> None:
        listing = read_corpus(manifest, audio=True, root=root)
        if isinstance(listing, Stacks):
            raise InputError(manifest, "lists no audio", _SAME_MANIFEST)
        if listing.problems:  # Leaving out a line would shift every name after it.
            raise listing.problems[0]
        self.listing, self._stacks = with_speakers(listing, speaker_pattern), stacks

    @cached_property
    def _counts(self) -> list[int] | None:
        """None where other ranks' files are on other machines."""
        try:
            return [_count(self._stacks.open(rank)) for rank in range(self._stacks.nshard)]
        except InputError:
            return None

    def of_rank(self, rank: int, stack: Stack) -> Sequence[Utterance]:
        """Lines are counted off if every rank is here, and otherwise dealt by fairseq's rule."""
        listed, counts = self.listing.utterances, self._counts
        if counts is None:
            lines = listed[shard_slice(len(listed), rank, self._stacks.nshard)]
            where, named, held = stack.files[0], len(lines), _count(stack)
        else:
            lines = listed[sum(counts[:rank]) : sum(counts[: rank + 1])]
            where, named, held = self._stacks.source, len(listed), sum(counts)
        if named != held:
            raise InputError(
                self.listing.source, f"lists {named:,} utterances for the {held:,} in {where}", _SAME_MANIFEST
            )
        return lines


def _count(stack: Stack) -> int:
    return len(stack.frames if stack.lengths is None else stack.lengths)


def with_speakers(listing: Listing, pattern: str | None) -> Listing:
    """Speakers from a regular expression on the path from the root: its first group, or else all that it matches."""
    if pattern is None:
        return listing
    try:
        search = re.compile(pattern).search
    except re.error as error:
        raise InputError(f"speaker pattern {pattern!r}", str(error), "Write a regular expression") from None
    prefix = os.path.join(listing.root, "")  # noqa: PTH118

    def speaker_of(utterance: Utterance) -> str | None:
        match = search(utterance.path.removeprefix(prefix).replace(os.sep, "/"))
        return match and (match[min(1, match.re.groups)] or None)

    return replace(listing, utterances=[u._replace(speaker=speaker_of(u)) for u in listing.utterances])
