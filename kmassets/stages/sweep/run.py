"""Every combination of layer, normalisation and k, each a codebook file with its own receipt."""

import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from pathlib import Path

from kmassets.core.kmeans.plan import Effort, FitSettings
from kmassets.core.model import Normalisation
from kmassets.formats.codebooks import CODEBOOK_FORMATS
from kmassets.stages.evaluate.comparison import reference_files
from kmassets.stages.fit.overall import HASH_LIMIT
from kmassets.stages.fit.request import FitRequest
from kmassets.stages.job import Job
from kmassets.stages.shards.base import input_files, input_settings
from kmassets.stages.splits import Source, Split, open_split
from kmassets.stages.sweep.frames import SweepFrames, Trial, read_frames
from kmassets.stages.sweep.layers import at_layer
from kmassets.store.atomic import PRIVATE
from kmassets.store.locks import locked
from kmassets.store.receipt import Facts, Receipt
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
        """Of one fit."""
        return FitRequest(FitSettings(k, self.effort, self.seed))


def open_splits(source: Source, valid: Path | None, layers: Sequence[int]) -> tuple[Split, Split | None]:
    """The input and the split to judge on, with an encoder that reaches the highest layer."""
    for layer in sorted(layers):  # The last one stays, and each is checked.
        source = replace(source, front_end=at_layer(source.front_end, layer))
    train = open_split(source)
    if valid is None:
        return train, None
    other = replace(source, path=valid, split="valid", manifest=None, nshard=None, rows=None)
    return train, open_split(other, lambda: train.shards([0])[0].kind)


def sweep(
    train: Split, grid: Grid, folder: Path, job: Job, *, valid: Split | None = None, reference: Path | None = None
) -> list[Receipt]:
    """Fit and judge the rows that are out of date. Each receipt's facts have the ``figures``.

    :param valid: the utterances to judge on. Without it, some of ``train`` are kept out of every fit.
    :param reference: phones of ``valid``, or without it of ``train``.
    """
    splits = [train, valid] if valid else [train]
    requests, layers = [grid.request(k) for k in sorted(set(grid.ks))], sorted(set(grid.layers))
    for split in splits if "speaker" in grid.apply else ():
        split.require_speakers()
    files = [*input_files([shard for split in splits for shard in split.shards()]), *reference_files(reference)]
    shared = input_settings(train.shards()) | {
        "valid": valid and input_settings(valid.shards())["utterances"],
        "judged_frames": grid.judged_frames,
        "reference": reference is not None,
    }
    # The largest k sizes the one sample that all are fitted to.
    shared["largest_k"] = requests[-1].settings.k
    extracted = folder / PRIVATE / "samples"
    prepared = dict[tuple[int | None, str], Trial]()
    with locked(folder, "sweep"), ExitStack() as stack:

        @cache
        def frames() -> SweepFrames:
            place = extracted / digest_of(layers)
            place.mkdir(parents=True, exist_ok=True)
            reading = read_frames(train, valid, reference, layers, requests[-1], grid.judged_frames, place, job)
            return stack.enter_context(reading)

        def row(layer: int | None, apply: Normalisation, request: FitRequest) -> Receipt:
            def write(draft: Draft) -> Facts:
                if (layer, apply) not in prepared:
                    prepared.clear()  # Before the next copy is made.
                    prepared[layer, apply] = frames().trial(layer, apply)
                model, facts = prepared[layer, apply].run(request)
                CODEBOOK_FORMATS["npz"].write(draft.path(name), model)
                return facts

            name = f"{f'layer{layer}_' if layer else ''}k{request.settings.k}{f'_{apply}' * (apply != 'none')}.npz"
            settings = request.facts() | shared | {"apply": apply, "layer": layer}
            return job.ensure(Task(folder, name, settings, files, hash_limit=HASH_LIMIT), write)

        each_layer: Sequence[int | None] = layers or (None,)
        receipts = [row(*each) for each in product(each_layer, dict.fromkeys(grid.apply), requests)]
        prepared.clear()  # Windows does not delete files that are mapped.
        frames.cache_clear()
        stack.close()
        shutil.rmtree(extracted, ignore_errors=True)
    job.tolerate([problem for split in splits for problem in split.unlisted])
    return receipts
