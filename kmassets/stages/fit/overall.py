"""One codebook for all frames of a split, written to a file of the user's choice."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np

from kmassets.core.arrays import Float64s
from kmassets.core.errors import InputError
from kmassets.core.model import Model, Normalisation
from kmassets.formats.codebooks import choose_format
from kmassets.stages.codebooks import load_model, model_facts, require_match
from kmassets.stages.fit.checkpoint import Checkpoint
from kmassets.stages.fit.model import Fitter
from kmassets.stages.fit.request import FitRequest
from kmassets.stages.job import Job, problem_facts
from kmassets.stages.normalise import Normaliser
from kmassets.stages.sampling import choose_fraction, extract_sample
from kmassets.stages.shards.base import Shard, input_files, input_settings
from kmassets.stages.shards.survey import skipped_in
from kmassets.stages.splits import Split
from kmassets.store.atomic import PRIVATE
from kmassets.store.receipt import Facts, Receipt
from kmassets.store.task import Draft, Task

HASH_LIMIT = 2**31  # A fit reads only a sample, and hashing a large corpus would take longer than it does.


def training_shards(split: Split, request: FitRequest, folder: Path, job: Job) -> tuple[list[Shard], int]:
    """The stored frames that a fit draws on, and how many the chosen utterances have. Audio is put in ``folder``."""
    shards = choose_fraction(split.surveyed(job), request.percent, request.settings.seed)
    stored, frames = extract_sample(shards, request, folder, job)
    if not frames:
        raise split.no_frames()
    return stored, frames


def fit_codebook(
    split: Split,
    request: FitRequest,
    output: Path,
    job: Job,
    *,
    to: str | None = None,
    apply: Normalisation = "none",
    start: Path | None = None,
    weights: Path | None = None,
) -> Receipt:
    """Fit and write, unless ``output`` already is that fit.

    :param start: a codebook to improve, whose ids are kept.
    :param weights: a ``.npy`` of one positive number for each frame.
    """
    form = choose_format(output, to)
    form.check(output, per_speaker=False, normalised=apply != "none")
    given = load_model(start) if start else None

    def write(draft: Draft) -> Facts:
        checkpoint = Checkpoint(task, job.checkpoint_seconds)
        shards, frames = training_shards(split, request, checkpoint.folder, job)
        if given and start:
            require_match(given, start, shards)
        normaliser = _normaliser(apply, given, split, shards, checkpoint.folder, job)
        fitter = Fitter(job, draft.scratch, normaliser)
        result = fitter.fit(
            shards,
            request,
            population=frames,
            start=given.centroids if given else None,
            weights=_read_weights(weights, split, request, frames) if weights else None,
            checkpoint=checkpoint,
        )
        model = fitter.model(result, request, shards[0].kind, frames)
        form.write(draft.path(output.name), model)
        return model_facts(model) | {"skipped": problem_facts(skipped_in(shards))}

    chosen = {"format": form.name, "apply": apply, "start": given and given.id}
    files = [*input_files(split.shards()), *([str(weights)] if weights else [])]
    settings = request.facts() | input_settings(split.shards()) | chosen
    task = Task(output.parent, output.name, settings, files, hash_limit=job.hash_limit(HASH_LIMIT))
    receipt = job.ensure(task, write)
    job.tolerate(split.unlisted)
    if not job.only_check:
        shutil.rmtree(task.folder / PRIVATE / "checkpoints" / task.name, ignore_errors=True)
    return receipt


def _normaliser(
    apply: Normalisation, start: Model | None, split: Split, shards: list[Shard], folder: Path, job: Job
) -> Normaliser:
    if start and start.apply != apply:
        cause = f"it fits frames with the normalisation {start.apply!r}"
        raise InputError("starting codebook", cause, f"Pass --apply {start.apply}")
    if start and start.moments:  # Its centroids mean something only under its own transform.
        return Normaliser(start.moments)
    measured = replace(split, nshard=len(shards), open=shards.__getitem__, unlisted=()) if split.is_audio else split
    return Normaliser.measured(apply, measured, folder, job)


def _read_weights(path: Path, split: Split, request: FitRequest, frames: int) -> Float64s:
    if split.is_audio or request.percent is not None:
        raise InputError(path, "weights go with every frame of stored features", "Leave out the audio or the percent")
    try:
        weights: Float64s = np.load(path, mmap_mode="r", allow_pickle=False).astype(np.float64, copy=False)
    except (OSError, ValueError, TypeError, AttributeError, EOFError) as error:
        raise InputError(path, f"is not a .npy of numbers ({error})", "Save the weights with numpy.save") from None
    if weights.shape != (frames,) or not 0 < weights.min() <= weights.max() < np.inf:
        cause = f"has the shape {weights.shape}" if weights.shape != (frames,) else "has a weight that is not positive"
        raise InputError(path, cause, f"Give {frames:,} positive numbers, one for each frame")
    return weights
