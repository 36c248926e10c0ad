"""Runs a sweep. Each combination of layer, normalisation and k is a codebook file with its own receipt."""

import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from pathlib import Path

from kmassets.analysis.evaluate.comparison import watched
from kmassets.analysis.sweep.frames import RowFacts, SweepFrames, Trial, read_frames
from kmassets.analysis.sweep.results import Row, Sweep, write_results
from kmassets.core.codebook import Normalisation
from kmassets.core.kmeans.plan import Effort, FitSettings
from kmassets.corpus.corpus import Corpus
from kmassets.corpus.tasks import reading
from kmassets.execution.executor import Executor
from kmassets.formats.codebooks import CODEBOOK_FORMATS
from kmassets.stages.fit.overall import HASH_LIMIT, earlier_id
from kmassets.stages.fit.request import FitRequest
from kmassets.store.atomic import PRIVATE
from kmassets.store.locks import locked
from kmassets.store.settings import Settings
from kmassets.store.stamps import digest_of
from kmassets.store.task import Draft, Task


@dataclass(frozen=True)
class Grid:
    """The settings to try."""

    ks: Sequence[int]
    apply: Sequence[Normalisation] = ("none",)
    layers: Sequence[int] = ()
    """By default, the front end as it is."""
    effort: Effort = "standard"
    seed: int = 0
    judged_frames: int = 50_000

    def request(self, k: int) -> FitRequest:
        """The request for the fit of one k."""
        return FitRequest(FitSettings(k, self.effort, self.seed))


def sweep(
    train: Corpus,
    grid: Grid,
    folder: Path,
    executor: Executor,
    *,
    valid: Corpus | None = None,
    reference: Path | None = None,
) -> Sweep:
    """Fit and judge the rows that are out of date, and write their page.

    :param valid: the utterances to judge on. Without it, some of ``train`` are kept out of every fit.
    :param reference: phones of ``valid``, or without it of ``train``.
    """
    requests, layers = [grid.request(k) for k in sorted(set(grid.ks))], sorted(set(grid.layers))
    for corpus in filter(None, [train, valid]) if "speaker" in grid.apply else ():
        corpus.require_speakers()
    # The largest k sizes the one sample that all are fitted to.
    (files, shared), extracted = watched(reference), folder / PRIVATE / "samples"
    shared |= Settings.of(judged_frames=grid.judged_frames, largest_k=max(grid.ks))
    prepared = dict[tuple[int | None, str], Trial]()
    executor.prepare(on_device=True)
    with locked(folder, "sweep"), ExitStack() as stack:

        @cache
        def frames() -> SweepFrames:
            place = extracted / digest_of(layers)
            place.mkdir(parents=True, exist_ok=True)
            judged = grid.judged_frames
            return stack.enter_context(
                read_frames(train, valid, reference, layers, requests[-1], judged, place, executor)
            )

        def write(name: str, layer: int | None, apply: Normalisation, request: FitRequest, draft: Draft) -> RowFacts:
            if (layer, apply) not in prepared:
                prepared.clear()  # Before the next copy is made.
                prepared[layer, apply] = frames().trial(layer, apply)
            codebook, figures = prepared[layer, apply].run(request)
            CODEBOOK_FORMATS["npz"].write(draft.path(name), codebook)
            draft.skipped = frames().skipped
            return RowFacts.of(codebook, figures=figures)

        def row(layer: int | None, apply: Normalisation, request: FitRequest) -> Row:
            name = f"{f'layer{layer}_' if layer else ''}k{request.settings.k}{f'_{apply}' * (apply != 'none')}.npz"
            settings = request.as_settings() | shared | Settings.of(apply=apply, layer=layer)
            task = Task(
                folder, name, RowFacts, "a codebook", settings, files.copy, hash_limit=HASH_LIMIT, keep_as=earlier_id
            )
            make = partial(write, name, layer, apply, request)
            return Row(layer, executor.ensure(reading(task, train, also=valid), make))

        each_layer: Sequence[int | None] = layers or (None,)
        rows = [row(*each) for each in product(each_layer, dict.fromkeys(grid.apply), requests)]
        prepared.clear()  # Windows does not delete files that are mapped.
        frames.cache_clear()
        stack.close()
        shutil.rmtree(extracted, ignore_errors=True)
    result = write_results(Sweep([row.receipt for row in rows], train, rows, valid), executor)
    executor.tolerate(result.skipped)
    return result
