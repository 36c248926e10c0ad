"""One codebook for all frames of a split, written to a file of the user's choice."""

from pathlib import Path

import numpy as np

from kmassets.core.arrays import Float64s
from kmassets.core.codebook import Codebook, Normalisation
from kmassets.core.errors import InputError
from kmassets.corpus.corpus import Corpus
from kmassets.corpus.shards.base import Shard, skipped_in
from kmassets.corpus.survey import surveyed
from kmassets.corpus.tasks import reading
from kmassets.execution.executor import Executor
from kmassets.formats.codebooks import choose_format
from kmassets.stages.codebooks import CodebookFacts, Codebooks, require_match
from kmassets.stages.fit.fitter import Fitter
from kmassets.stages.fit.request import FitRequest
from kmassets.stages.fit.sample import training_shards
from kmassets.stages.fit.saved_progress import SavedProgress, resumable, unfinished_folder
from kmassets.stages.fit.streams import fit_streams
from kmassets.stages.normalise import Normaliser
from kmassets.stages.work import Work, work_of
from kmassets.store.receipt import Receipt
from kmassets.store.settings import Settings
from kmassets.store.task import Draft, Task

HASH_LIMIT = 2**31  # A fit reads only a sample, and hashing a large corpus would take longer than it does.


def fit_codebook(
    corpus: Corpus,
    request: FitRequest,
    output: Path,
    *,
    to: str | None = None,
    apply: Normalisation = "none",
    start: Codebook | None = None,
    weights: Path | None = None,
) -> Work[Codebooks]:
    """The work of fitting one codebook, and writing it in the format that the file's suffix or ``to`` names.

    :param start: a codebook to improve, whose ids are kept.
    :param weights: a ``.npy`` of one positive number for each frame.
    """
    form = choose_format(output, to)
    form.check_streams(output, len(request.of_streams(corpus.kind)))
    form.check(output, per_speaker=False, normalised=apply != "none", k=request.settings.k, kind=corpus.kind)
    if start and start.apply != apply:
        cause = f"it fits frames with the normalisation {start.apply!r}"
        raise InputError("starting codebook", cause, f"Pass --apply {start.apply}")

    if corpus.inputs and (weights or apply == "speaker"):
        raise InputError("--weights" if weights else "--apply speaker", "it goes with one input", "Leave it out")

    def write(draft: Draft, executor: Executor) -> CodebookFacts:
        saved = SavedProgress(task, executor.checkpoint_seconds)
        shards, frames, _ = training = training_shards(corpus, request, unfinished_folder(task), executor)
        if start:
            require_match(start, "starting codebook", shards)
        if start and start.moments:  # Its centroids mean something only under its own transform.
            normaliser = Normaliser(start.moments)
        else:
            as_drawn = apply == "none" or corpus.is_audio or corpus.inputs
            measured = shards if as_drawn else surveyed(corpus, executor)
            normaliser = measured_normaliser(apply, measured, executor, draft.scratch)
        fitter = Fitter(executor, draft.scratch, normaliser)
        read = _read_weights(weights, corpus, request, frames) if weights else None
        codebook = training.noted_in(fit_streams(fitter, shards, request, frames, saved, start=start, weights=read))
        form.write(draft.path(output.name), codebook)
        draft.skipped = skipped_in(shards)
        return CodebookFacts.of(codebook)

    settings = request.as_settings() | Settings.of(**form.settings, apply=apply, start=start and start.id)
    inputs = [str(weights)] if weights else []
    own = Task(output.parent, output.name, CodebookFacts, "a codebook", settings, inputs.copy, outputs=[output.name])
    own.hash_limit, own.keep_as = HASH_LIMIT, earlier_id
    task = reading(own, corpus, lasting=True)
    return resumable(work_of(task, write, lambda receipt: Codebooks.written(receipt, corpus), on_device=True))


def earlier_id(earlier: Receipt[CodebookFacts], new: CodebookFacts) -> str | None:
    """The id of the codebook that is being replaced, unless the new one gives the same units."""
    return None if earlier.facts.codebook == new.codebook else earlier.facts.codebook


def measured_normaliser(apply: Normalisation, shards: list[Shard], executor: Executor, scratch: Path) -> Normaliser:
    """A normaliser that uses the statistics of these very shards."""
    if apply == "none":
        return Normaliser()
    from kmassets.stages.running_totals import measure  # It loads numba.

    moments = measure(shards, executor, scratch, per_speaker=apply == "speaker").moments
    if apply == "global":
        return Normaliser(moments.get(None))
    return Normaliser(speakers={name: own for name, own in moments.items() if name})


def _read_weights(path: Path, corpus: Corpus, request: FitRequest, frames: int) -> Float64s:
    if corpus.is_audio or request.percent is not None:
        raise InputError(path, "weights go with every frame of stored features", "Leave out the audio or the percent")
    try:
        weights: Float64s = np.load(path, mmap_mode="r", allow_pickle=False).astype(np.float64, copy=False)
    except (OSError, ValueError, TypeError, AttributeError, EOFError) as error:
        raise InputError(path, f"is not a .npy of numbers ({error})", "Save the weights with numpy.save") from None
    if weights.shape != (frames,) or not 0 < weights.min() <= weights.max() < np.inf:
        cause = f"has the shape {weights.shape}" if weights.shape != (frames,) else "has a weight that is not positive"
        raise InputError(path, cause, f"Give {frames:,} positive numbers, one for each frame")
    return weights
