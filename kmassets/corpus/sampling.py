"""Choosing utterances over a whole corpus, in ways that sharding does not change."""

import heapq
import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from kmassets.core.arrays import Int64s
from kmassets.core.errors import InputError
from kmassets.core.rows import Batch
from kmassets.corpus.shards.base import Shard
from kmassets.store.stamps import digest_of


def choose(shards: Sequence[Shard], indices: Int64s) -> list[Shard]:
    """The shards, cut down to the utterances at these sorted positions in the corpus."""
    starts = np.cumsum([0, *(shard.size for shard in shards)])
    parts = np.split(indices, np.searchsorted(indices, starts[1:-1]))
    return [shard.select(part - start) for shard, part, start in zip(shards, parts, starts, strict=False)]


def choose_evenly(shards: Sequence[Shard], count: int, seed: int = 0) -> list[Shard]:
    """The shards, cut down to at most ``count`` utterances from all over the corpus."""
    total = sum(shard.size for shard in shards)
    return list(shards) if count >= total else choose(shards, Batch(total, count, seed).positions())


def choose_fraction(shards: Sequence[Shard], fraction: float | None, seed: int) -> list[Shard]:
    """The shards, cut down to a share of the utterances that is rounded up and spread over the whole corpus."""
    if fraction is not None and not 0 < fraction <= 1:
        raise InputError("percent", f"{fraction} is not a fraction", "Give one above 0 and up to 1, such as 0.1")
    return choose_evenly(shards, math.ceil((fraction or 1) * sum(shard.size for shard in shards)), seed)


def hold_out(shards: Sequence[Shard]) -> tuple[list[Shard], list[Shard]]:
    """The corpus less a few utterances, and those few. A hash of their ids picks them, so they seldom change."""
    total = sum(shard.size for shard in shards)
    count = min(500, max(total // 10, min(10, total // 3)))
    if not count:
        return list(shards), list(shards)
    if all(shard.utterances is not None for shard in shards):
        hashes = (digest_of(utterance.id) for shard in shards for utterance in shard.utterances or ())
        held = np.sort([index for _, index in heapq.nsmallest(count, zip(hashes, range(total), strict=True))])
    else:
        held = Batch(total, count).positions()
    return choose(shards, np.delete(np.arange(total), held)), choose(shards, held)


def by_speaker(shards: Sequence[Shard]) -> dict[str | None, list[Shard]]:
    """For each speaker, the shards cut down to that speaker's utterances."""
    speakers = defaultdict(list)
    for shard in shards:
        indices = defaultdict(list)
        for index, utterance in enumerate(shard.utterances or ()):
            indices[utterance.speaker].append(index)
        for speaker, own in indices.items():
            speakers[speaker].append(shard.select(np.array(own)))
    return speakers
