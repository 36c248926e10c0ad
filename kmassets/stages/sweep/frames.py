"""A sweep's frames: read or extracted once, then normalised once for all k."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from kmassets.core.corpus import Stack
from kmassets.core.errors import InputError
from kmassets.core.kmeans.plan import plan_fit, require_fittable
from kmassets.core.model import Model, Normalisation
from kmassets.core.rows import Batch
from kmassets.stages.codebooks import model_facts
from kmassets.stages.evaluate.comparison import Comparison
from kmassets.stages.fit.model import Fitter
from kmassets.stages.fit.request import FitRequest, fit_bytes
from kmassets.stages.job import Job, problem_facts
from kmassets.stages.normalise import Normaliser
from kmassets.stages.sampling import extract_sample, hold_out
from kmassets.stages.shards.base import Shard
from kmassets.stages.shards.stacked import StackedShard
from kmassets.stages.shards.survey import skipped_in
from kmassets.stages.splits import Split
from kmassets.stages.sweep.judge import Judge, compared, stored_sample
from kmassets.stages.sweep.layers import extracting_layers, one_layer
from kmassets.store.receipt import Facts


@dataclass(frozen=True)
class Trial:
    """Fits and judges any k on the frames of one layer and one normalisation."""

    frames: "SweepFrames"
    shards: Sequence[Shard]
    """Normalised already."""
    described_by: Fitter
    judge: Judge

    def run(self, request: FitRequest) -> tuple[Model, Facts]:
        """The codebook, and the facts of its receipt."""
        frames = self.frames
        result = Fitter(frames.job, frames.folder).fit(self.shards, request, population=frames.population)
        model = self.described_by.model(result, request, self.shards[0].kind, frames.population)
        found = {"figures": self.judge.figures(model.centroids), "skipped": problem_facts(frames.skipped)}
        return model, model_facts(model) | found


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
    skipped: list[InputError]
    folder: Path
    job: Job

    def trial(self, layer: int | None, apply: Normalisation) -> Trial:
        """Normalise as many frames as the largest k reads. Frames that need no copy are read where they lie."""
        train, judged = (one_layer(shards, self.layers, layer) for shards in (self.train, self.judged))
        fitter, compute = Fitter(self.job, self.folder, self._normaliser(apply, "train", train)), self.job.compute
        frames, settings = fitter.frames(train), self.largest.settings
        require_fittable(settings.k, frames.shape, None)
        needed = fit_bytes(settings.k, frames.shape[1], compute.threads, frames.itemsize)
        compute.require(needed, f"Fitting {settings.k:,} centroids of {frames.shape[1]:,} columns")
        room = (compute.memory - needed) // 4
        rows = frames.gather(plan_fit(settings, *frames.shape, self.population).sample, 2 * room)
        if rows.sample is None:
            copy = Stack(rows.parts[0], None, (self.folder,))
            train = [StackedShard("sample", train[0].kind, copy, reopen=lambda: copy)]
        normaliser = fitter.normaliser
        if apply == "speaker":  # As in labelling, each split has its own speakers' statistics.
            known = {} if self.own_split else normaliser.speakers or {}
            normaliser = Normaliser(speakers={**(self._normaliser(apply, "judged", judged).speakers or {}), **known})
        held = Fitter(self.job, self.folder, normaliser).frames(judged)
        judge = Judge(judged, held.copy(Batch(held.shape[0], held.shape[0]), room), self.comparison, self.job)
        return Trial(self, train, fitter, judge)

    def _normaliser(self, apply: Normalisation, name: str, shards: list[Shard]) -> Normaliser:
        split = Split(name, self.folder, len(shards), shards.__getitem__)
        return Normaliser.measured(apply, split, self.folder / "cmvn", self.job)


@contextmanager
def read_frames(
    train: Split,
    valid: Split | None,
    reference: Path | None,
    layers: Sequence[int],
    largest: FitRequest,
    judged_frames: int,
    folder: Path,
    job: Job,
) -> Iterator[SweepFrames]:
    """The judged utterances come first, so that a reference that does not fit is refused before the long work."""
    shards = train.surveyed(job)
    rest, held = (shards, valid.surveyed(job)) if valid else hold_out(shards)
    if not valid and sum(shard.size for shard in (*rest, *held)) > sum(shard.size for shard in shards):
        raise InputError(
            train.source, "has too few utterances to hold any out", "Give others to judge on with --valid"
        )
    extracting = extracting_layers(job, shards[0].kind, layers)
    judged = stored_sample(held, judged_frames, folder / "judged", extracting)
    if not any(shard.shape[0] for shard in judged):
        raise InputError((valid or train).source, "has no frames to judge on", "Give longer utterances with --valid")
    with compared(reference, valid or train, judged) as comparison:
        stored, population = extract_sample(rest, largest, folder / "train", extracting)
        if not population:
            raise train.no_frames()
        _require_alike(stored, judged, (valid or train).source)
        skipped = {str(problem): problem for problem in skipped_in([*stored, *held, *judged])}
        yield SweepFrames(
            stored, population, judged, bool(valid), comparison, layers, largest, [*skipped.values()], folder, job
        )


def _require_alike(train: Sequence[Shard], judged: Sequence[Shard], source: Path) -> None:
    ours, theirs = (max(shards, key=lambda shard: shard.shape) for shards in (train, judged))
    front_ends = {ours.kind.front_end, theirs.kind.front_end} - {None}
    if ours.shape[1] != theirs.shape[1] or len(front_ends) > 1:
        wanted, found = (f"{s.shape[1]} columns ({s.kind.front_end or 'stored'})" for s in (ours, theirs))
        cause = f"has frames of {found}, and the fitted ones have {wanted}"
        raise InputError(source, cause, "Give frames of the same front end")
