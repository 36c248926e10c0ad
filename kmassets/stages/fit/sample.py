"""The frames that a fit draws on. Where the input is audio, only the sample that the fit reads is extracted."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kmassets.core.codebook import Codebook, FrameKind
from kmassets.core.corpus import shard_name
from kmassets.core.errors import InputError
from kmassets.core.kmeans.plan import plan_fit
from kmassets.corpus.balance import Share, draw, proportions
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


class Training(NamedTuple):
    """The stored frames that a fit draws on."""

    shards: list[Shard]
    frames: int
    """How many frames the chosen utterances have. The shards may hold only a sample of them."""
    shares: Sequence[Share] = ()
    """What each input gave, if there are several."""

    def noted_in(self, codebook: Codebook) -> Codebook:
        """The codebook that was fitted to them, saying what each input gave."""
        return (
            replace(codebook, fit={**codebook.fit, "shares": list(map(list, self.shares))})
            if self.shares
            else codebook
        )


def training_shards(corpus: Corpus, request: FitRequest, folder: Path, executor: Executor) -> Training:
    """The stored frames to fit. Frames that have to be extracted from audio are put in ``folder``."""
    if corpus.inputs:
        return _balanced(corpus.inputs, request, folder, executor)
    stored, frames = fit_sample(_chosen(corpus, request, executor), request, folder, executor)
    if not frames:
        raise corpus.no_frames(skipped_in(stored))
    return Training(stored, frames)


def _chosen(corpus: Corpus, request: FitRequest, executor: Executor) -> list[Shard]:
    return choose_fraction(surveyed(corpus, executor), request.percent, request.settings.seed)


def _balanced(inputs: Mapping[str, Corpus], request: FitRequest, folder: Path, executor: Executor) -> Training:
    """As many frames as the fit reads, of which each input gives its share. One that has too few is repeated."""
    chosen = {name: _chosen(corpus, request, executor) for name, corpus in inputs.items()}
    counts = [_frames_of(inputs[name], shards) for name, shards in chosen.items()]
    parts = proportions(counts, balance := 1 if request.balance is None else request.balance)
    dim, kind = _width(inputs, chosen, executor), next(iter(inputs.values())).kind
    total = min(sum(counts), _worth_reading(request, sum(counts), dim, kind))
    if balance == 1 and not any(corpus.is_audio for corpus in inputs.values()):
        total = sum(counts)  # The fit samples them where they lie, as it does one input.
    drawn, shares, seed = list[Shard](), list[Share](), request.settings.seed
    for index, (name, shards) in enumerate(chosen.items()):
        wanted, stored, skipped = max(1, round(parts[index] * total)), shards, skipped_in(shards)
        if inputs[name].is_audio:
            stored = stored_copy(draw(shards, min(wanted, counts[index]), seed), folder / str(index), executor)
            skipped += skipped_in(stored)
        extracted = _frames_of(inputs[name], stored)
        if wanted == counts[index]:  # All of it. The count of audio's frames was an estimate.
            wanted = counts[index] = extracted
        own = [replace(shard, skipped=[]) for shard in draw(stored, wanted, seed)]  # type: ignore[type-var]
        own[0].skipped = skipped
        drawn += own
        shares.append(Share(name, counts[index], frames_in(own)))
    return Training(drawn, sum(counts), shares)


def _frames_of(corpus: Corpus, shards: Sequence[Shard]) -> int:
    if not (frames := frames_in(shards)):
        raise corpus.no_frames(skipped_in(shards))
    return frames


def _width(inputs: Mapping[str, Corpus], chosen: Mapping[str, Sequence[Shard]], executor: Executor) -> int:
    (first, dim), *others = (
        (name, executor.front_end(own.kind).dim if own.is_audio else max(shard.shape[1] for shard in chosen[name]))
        for name, own in inputs.items()
    )
    for name, width in others:
        if width != dim:
            cause = f"its frames have {width:,} columns, and those of {first} have {dim:,}"
            raise InputError(name, cause, "Give features that were made alike")
    return dim


def _worth_reading(request: FitRequest, frames: int, dim: int, kind: FrameKind) -> int:
    """How many frames to extract. Neighbouring frames are alike, so a small sample is drawn from more."""
    wanted, dim = frames, dim // max(1, len(kind.layers))
    if request.engine == "native":
        wanted = max(plan_fit(own.settings, frames, dim).sample.size for own in request.of_streams(kind).values())
    return max(wanted, min(4 * wanted, 2**20))


def fit_sample(
    shards: Sequence[Shard], request: FitRequest, folder: Path, executor: Executor
) -> tuple[list[Shard], int]:
    """Surveyed shards as stored features, and their frame count. Of audio, only what the fit reads is extracted."""
    frames, size = frames_in(shards), sum(shard.size for shard in shards)
    if not isinstance(shards[0], AudioShard):
        return list(shards), frames
    count = size
    if request.engine == "native" and frames:
        wanted = _worth_reading(request, frames, executor.front_end(shards[0].kind).dim, shards[0].kind)
        count = math.ceil(size * min(1, wanted / frames))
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
