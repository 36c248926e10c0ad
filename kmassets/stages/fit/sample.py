"""Of audio, work that reads only a sample of the frames extracts only that sample."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from kmassets.core.corpus import shard_name
from kmassets.core.kmeans.plan import plan_fit
from kmassets.corpus.columns import identity_of
from kmassets.corpus.corpus import Corpus
from kmassets.corpus.cuts import fairseq_cuts
from kmassets.corpus.sampling import choose_evenly, choose_fraction
from kmassets.corpus.shards.audio import AudioShard
from kmassets.corpus.shards.base import Shard, frames_in, skipped_in
from kmassets.corpus.survey import surveyed
from kmassets.execution.executor import Executor
from kmassets.stages.features import extract
from kmassets.stages.fit.request import FitRequest


def training_shards(corpus: Corpus, request: FitRequest, folder: Path, executor: Executor) -> tuple[list[Shard], int]:
    """The stored frames that a fit draws on, and how many the chosen utterances have. Audio is put in ``folder``."""
    shards = choose_fraction(surveyed(corpus, executor), request.percent, request.settings.seed)
    stored, frames = fit_sample(shards, request, folder, executor)
    if not frames:
        raise corpus.no_frames(skipped_in(stored))
    return stored, frames


def fit_sample(
    shards: Sequence[Shard], request: FitRequest, folder: Path, executor: Executor
) -> tuple[list[Shard], int]:
    """Surveyed shards as stored features, and their frame count. Of audio, only what the fit reads is extracted."""
    frames, size = frames_in(shards), sum(shard.size for shard in shards)
    if not isinstance(shards[0], AudioShard):
        return list(shards), frames
    count = size
    if request.engine == "native" and frames:
        wanted = plan_fit(request.settings, frames, executor.front_end(shards[0].kind).dim).sample.size
        # Neighbouring frames are alike, so a small sample takes more utterances than it has frames for.
        count = math.ceil(size * min(1, max(wanted, min(4 * wanted, 2**20)) / frames))
    stored = stored_copy(choose_evenly(shards, count, request.settings.seed), folder, executor)
    stored[0].skipped = [*skipped_in(shards), *stored[0].skipped]
    return stored, frames_in(stored) if count == size or not frames_in(stored) else frames


def stored_copy(shards: Sequence[Shard], folder: Path, executor: Executor) -> list[Shard]:
    """Surveyed audio as shards in a private ``folder``, where they outlive a kill. Each notes what it skipped."""
    whole = AudioShard.joined("sample", [shard for shard in shards if isinstance(shard, AudioShard)])
    nshard = executor.width
    cuts = fairseq_cuts(whole.size, nshard)

    def open_rank(rank: int) -> Shard:
        part = whole.select(np.arange(cuts[rank], cuts[rank + 1]))
        return replace(part, name=shard_name("sample", rank, nshard), identity=identity_of(part.utterances, part.root))

    features = extract(Corpus("sample", folder, nshard, open_rank, is_audio=True), folder).run(executor)
    stored = features.corpus.shards()
    for shard, receipt in zip(stored, features.ranks.values(), strict=True):
        shard.skipped = list(receipt.record.skipped)
    return stored
