"""A sweep's frames: read or extracted once, then normalised once for all k."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from kmassets.analysis.evaluate.comparison import Comparison
from kmassets.analysis.figures import Figures
from kmassets.analysis.sweep.judge import Judge, compared, stored_sample
from kmassets.analysis.sweep.layers import one_layer, with_layers
from kmassets.core.codebook import Codebook, Normalisation
from kmassets.core.corpus import Stack
from kmassets.core.errors import InputError, Problem
from kmassets.core.kmeans.plan import plan_fit, require_fittable
from kmassets.core.rows import Batch
from kmassets.corpus.corpus import Corpus
from kmassets.corpus.sampling import hold_out
from kmassets.corpus.shards.base import Shard, skipped_in
from kmassets.corpus.shards.stacked import StackedShard
from kmassets.corpus.survey import surveyed
from kmassets.execution.executor import Executor
from kmassets.stages.codebooks import CodebookFacts
from kmassets.stages.fit.fitter import Fitter
from kmassets.stages.fit.overall import measured_normaliser
from kmassets.stages.fit.request import FitRequest
from kmassets.stages.fit.sample import fit_sample
from kmassets.stages.normalise import Normaliser


@dataclass(frozen=True)
class RowFacts(CodebookFacts):
    """What the receipt of one codebook of a sweep holds."""

    figures: Figures


@dataclass(frozen=True)
class Trial:
    """Fits and judges any k on the frames of one layer and one normalisation."""

    frames: "SweepFrames"
    shards: Sequence[Shard]
    """Normalised already."""
    described_by: Fitter
    judge: Judge

    def run(self, request: FitRequest) -> tuple[Codebook, Figures]:
        """Fit a codebook, and return it with its figures on the judged frames."""
        frames = self.frames
        result = Fitter(frames.executor, frames.folder).fit(self.shards, request, population=frames.population)
        codebook = self.described_by.codebook(result, request, self.shards[0].kind, frames.population)
        return codebook, self.judge.figures(codebook.centroids)


@dataclass(frozen=True)
class SweepFrames:
    """Stored frames to fit and to judge. Those of an encoder hold all ``layers`` side by side."""

    train: Sequence[Shard]
    population: int
    judged: Sequence[Shard]
    own_split: bool
    """Whether the judged utterances are a split of their own."""
    comparison: Comparison | None
    layers: Sequence[int]
    largest: FitRequest
    skipped: list[Problem]
    folder: Path
    executor: Executor

    def trial(self, layer: int | None, apply: Normalisation) -> Trial:
        """Normalise as many frames as the largest k reads. Frames that need no copy are read where they lie."""
        train, judged = (one_layer(shards, self.layers, layer) for shards in (self.train, self.judged))
        fitter = Fitter(self.executor, self.folder, measured_normaliser(apply, train, self.executor, self.folder))
        frames, settings = fitter.frames(train), self.largest.settings
        require_fittable(settings.k, frames.shape, None)
        room = frames.room(settings.k) // 4
        rows = frames.gather(plan_fit(settings, *frames.shape, self.population).sample, 2 * room)
        if rows.sample is None:
            copy = Stack(rows.parts[0], None, (self.folder,))
            train = [StackedShard("sample", train[0].kind, "", copy, reopen=lambda: copy)]
        normaliser = fitter.normaliser
        if apply == "speaker":  # As in labelling, each split has its own speakers' statistics.
            known = {} if self.own_split else normaliser.speakers or {}
            normaliser = Normaliser(
                speakers={**(measured_normaliser(apply, judged, self.executor, self.folder).speakers or {}), **known}
            )
        held = Fitter(self.executor, self.folder, normaliser).frames(judged)
        judge = Judge(judged, held.copy(Batch(held.shape[0], held.shape[0]), room), self.comparison, self.executor)
        return Trial(self, train, fitter, judge)


@contextmanager
def read_frames(
    train: Corpus,
    valid: Corpus | None,
    reference: Path | None,
    layers: Sequence[int],
    largest: FitRequest,
    judged_frames: int,
    folder: Path,
    executor: Executor,
) -> Iterator[SweepFrames]:
    """Store the frames to judge on and to fit. The former come first, so that a bad reference is refused early."""
    if len(train.kind.layers) > 1:
        remedy = "Give audio, a front end of one layer, and the layers to compare with --layers"
        raise InputError(str(train.kind.front_end), "a sweep fits one layer at a time", remedy)
    shards = surveyed(train, executor)
    rest, held = (shards, surveyed(valid, executor)) if valid else hold_out(shards)
    if not valid and sum(shard.size for shard in (*rest, *held)) > sum(shard.size for shard in shards):
        raise InputError(
            train.source, "has too few utterances to hold any out", "Give others to judge on with --valid"
        )
    rest, held = with_layers(rest, layers), with_layers(held, layers)
    judged = stored_sample(held, judged_frames, folder / "judged", executor)
    if not any(shard.shape[0] for shard in judged):
        raise InputError((valid or train).source, "has no frames to judge on", "Give longer utterances with --valid")
    with compared(reference, valid or train, judged) as comparison:
        stored, population = fit_sample(rest, largest, folder / "train", executor)
        if not population:
            raise train.no_frames(skipped_in(stored))
        _require_alike(stored, judged, (valid or train).source)
        skipped = list(dict.fromkeys(skipped_in([*stored, *held, *judged])))
        yield SweepFrames(
            stored, population, judged, bool(valid), comparison, layers, largest, skipped, folder, executor
        )


def _require_alike(train: Sequence[Shard], judged: Sequence[Shard], source: Path) -> None:
    ours, theirs = (max(shards, key=lambda shard: shard.shape) for shards in (train, judged))
    front_ends = {ours.kind.front_end, theirs.kind.front_end} - {None}
    if ours.shape[1] != theirs.shape[1] or len(front_ends) > 1:
        wanted, found = (f"{s.shape[1]} columns ({s.kind.front_end or 'stored'})" for s in (ours, theirs))
        cause = f"has frames of {found}, and the fitted ones have {wanted}"
        raise InputError(source, cause, "Give frames of the same front end")
