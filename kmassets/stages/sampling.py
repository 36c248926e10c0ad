"""Choosing utterances over a whole corpus, in ways that sharding does not change."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from kmassets.core.arrays import Int64s
from kmassets.core.corpus import shard_name, shard_slice
from kmassets.core.errors import InputError
from kmassets.core.kmeans.plan import plan_fit
from kmassets.core.rows import Batch
from kmassets.stages.features import stored_split
from kmassets.stages.fit.request import FitRequest
from kmassets.stages.job import Job
from kmassets.stages.shards.audio import AudioShard
from kmassets.stages.shards.base import Shard
from kmassets.stages.shards.survey import skipped_in
from kmassets.stages.splits import Split
from kmassets.store.stamps import digest_of


def choose(shards: Sequence[Shard], indices: Int64s) -> list[Shard]:
    """The utterances at these sorted positions in the corpus."""
    starts = np.cumsum([0, *(shard.size for shard in shards)])
    parts = np.split(indices, np.searchsorted(indices, starts[1:-1]))
    return [shard.select(part - start) for shard, part, start in zip(shards, parts, starts, strict=False)]


def choose_fraction(shards: Sequence[Shard], fraction: float | None, seed: int) -> list[Shard]:
    """That share of the utterances, rounded up and spread over the whole corpus."""
    if fraction is not None and not 0 < fraction <= 1:
        raise InputError("percent", f"{fraction} is not a fraction", "Give one above 0 and up to 1, such as 0.1")
    total = sum(shard.size for shard in shards)
    if fraction is None or math.ceil(fraction * total) == total:
        return list(shards)
    return choose(shards, Batch(total, math.ceil(fraction * total), seed).positions())


def hold_out(shards: Sequence[Shard]) -> tuple[list[Shard], list[Shard]]:
    """The corpus less a few utterances, and those few. A hash of their ids picks them, so they seldom change."""
    total = sum(shard.size for shard in shards)
    count = min(500, max(total // 10, min(10, total // 3)))
    if not count:
        return list(shards), list(shards)
    if all(shard.utterances is not None for shard in shards):
        hashes = [digest_of(utterance.id) for shard in shards for utterance in shard.utterances or ()]
        held = np.sort(np.argsort(hashes)[:count])
    else:
        held = Batch(total, count).positions()
    return choose(shards, np.delete(np.arange(total), held)), choose(shards, held)


def by_speaker(shards: Sequence[Shard]) -> dict[str | None, list[Shard]]:
    """Each speaker's utterances."""
    speakers = defaultdict(list)
    for shard in shards:
        indices = defaultdict(list)
        for index, utterance in enumerate(shard.utterances or ()):
            indices[utterance.speaker].append(index)
        for speaker, own in indices.items():
            speakers[speaker].append(shard.select(np.array(own)))
    return speakers


def extract_sample(shards: Sequence[Shard], request: FitRequest, folder: Path, job: Job) -> tuple[list[Shard], int]:
    """Surveyed shards as stored features, and their frame count. Of audio, only what the fit reads is extracted."""
    audio, frames = [s for s in shards if isinstance(s, AudioShard)], sum(shard.shape[0] for shard in shards)
    if not audio:
        return list(shards), frames
    sample = whole = AudioShard.joined("sample", audio)
    if request.engine == "native" and frames:
        wanted = plan_fit(request.settings, frames, job.front_end(whole.kind).dim).sample.size
        # Neighbouring frames are alike, so a small sample takes more utterances than it has frames for.
        count = math.ceil(whole.size * min(1, max(wanted, min(4 * wanted, 2**20)) / frames))
        sample = whole.select(Batch(whole.size, count, request.settings.seed).positions())

    def open_rank(rank: int) -> Shard:
        part = sample.select(np.arange(sample.size)[shard_slice(sample.size, rank, nshard)])
        return replace(part, name=shard_name("sample", rank, nshard))

    split = Split("sample", folder, nshard := job.width, open_rank, is_audio=True)
    stored = stored_split(split, folder, job).shards()
    stored[0].skipped = [*skipped_in(shards), *stored[0].skipped]
    extracted = sum(shard.shape[0] for shard in stored)
    return stored, extracted if sample.size == whole.size or not extracted else frames
