"""Several inputs as the corpus of one fit, and drawing a given number of frames from each."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from kmassets.core.arrays import Int64s
from kmassets.core.corpus import LeftOut, Stack
from kmassets.core.errors import InputError
from kmassets.corpus.corpus import Corpus
from kmassets.corpus.sampling import choose
from kmassets.corpus.sequences import Picked
from kmassets.corpus.shards.base import Shard, frames_in
from kmassets.corpus.shards.stacked import StackedShard
from kmassets.frontends.kinds import difference
from kmassets.store.stamps import digest_of

_LEAST_PARTS = 100  # So that the last part, taken or not, moves a count by at most half a percent.


class Share(NamedTuple):
    """What one input gave to a fit."""

    name: str
    frames: int
    """How many frames it has in all."""
    drawn: int


def joined(inputs: Mapping[str, Corpus]) -> Corpus:
    """One corpus that has the ranks of each named input in turn. A single input stays as it is."""
    (name, first), *others = inputs.items()
    if not others:
        return first
    for other, own in others:
        if first.kind.front_end and own.kind.front_end:
            differs = difference(first.kind, own.kind)
        else:
            names = [each.kind.front_end or "a front end that is not recorded" for each in (first, own)]
            differs = (names[0], names[1]) if names[0] != names[1] else None
        if differs:
            cause = f"has frames of {differs[1]}, and {name} of {differs[0]}"
            raise InputError(other, cause, "Give audio for every input, or features that were made alike")
    places = [(corpus, rank) for corpus in inputs.values() for rank in corpus.ranks()]
    ids = [corpus.id for corpus in inputs.values()]
    return Corpus(
        first.split,
        first.source,
        len(places),
        lambda rank: Corpus.shard(*places[rank]),
        any(corpus.is_audio for corpus in inputs.values()),
        [problem for corpus in inputs.values() for problem in corpus.unlisted],
        [LeftOut(f"from {name}: {what}", some) for name, own in inputs.items() for what, some in own.left_out],
        id=digest_of(ids) if all(ids) else None,
        inputs=inputs,
    )


def proportions(frames: Sequence[int], balance: float) -> list[float]:
    """Each input's share of a fit: its frames to the power ``balance``, over the sum of those powers."""
    powers = [count**balance for count in frames]
    return [power / math.fsum(powers) for power in powers]


def draw(shards: Sequence[Shard], frames: int, seed: int) -> list[Shard]:
    """About that many frames of surveyed shards: all of them as often as they fit, and a random part for the rest."""
    times, rest = divmod(frames, frames_in(shards))
    if not rest:
        return list(shards) * times
    cut = [_in_runs(shard, max(1, frames // _LEAST_PARTS)) for shard in shards]
    lengths = np.concatenate([_part_lengths(shard) for shard in cut])
    order = np.random.default_rng(seed).permutation(np.flatnonzero(lengths))
    count = max(int(np.abs(np.r_[0, np.cumsum(lengths[order])] - rest).argmin()), not times)
    return [*shards] * times + [shard for shard in choose(cut, np.sort(order[:count])) if shard.size]


def _part_lengths(shard: Shard) -> Int64s:
    if not isinstance(shard, StackedShard):
        return np.asarray(shard.lengths)
    return np.diff(shard.edges) if shard.chosen is None else np.diff(shard.edges)[shard.chosen]


def _in_runs(shard: Shard, longest: int) -> Shard:
    """The shard with its long utterances cut up, so that even one long recording can give just its share."""
    if not isinstance(shard, StackedShard) or shard.stack.lengths is None:
        return shard
    lengths = shard.stack.lengths
    if (counts := np.maximum(1, -(-lengths // longest))).sum() == len(lengths):
        return shard
    runs = np.full(counts.sum(), longest)
    runs[np.cumsum(counts) - 1] = lengths - (counts - 1) * longest
    kept = np.arange(len(lengths)) if shard.chosen is None else shard.chosen
    owners = np.repeat(np.arange(len(kept)), counts[kept])
    return replace(
        shard,
        stack=replace(shard.stack, lengths=runs),
        reopen=shard.reopen and partial(_reopened, shard.reopen, runs),
        utterances=shard.utterances and Picked(shard.utterances, owners),
        contents=None,
        chosen=np.flatnonzero(np.repeat(np.isin(np.arange(len(lengths)), kept), counts)),
        _edges=None,
    )


def _reopened(reopen: Callable[[], Stack], lengths: Int64s) -> Stack:
    return replace(reopen(), lengths=lengths)
