"""Whether a codebook is good."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from pathlib import Path
from typing import Unpack

from kmassets.analysis import evaluate as evaluation
from kmassets.analysis.evaluate import Evaluation
from kmassets.analysis.evaluate.inertia import measure_inertia, require_codebook_of
from kmassets.analysis.evaluate.label_file import LabelFile
from kmassets.api.codebook import CodebookSource, codebooks_of
from kmassets.api.options import (
    InputOptions,
    MachineOptions,
    Options,
    PathName,
    Source,
    announced,
    corpus_of,
    executing,
    front_end_of,
    input_of,
    optional_path,
    with_plain_numbers,
)
from kmassets.api.steps import front_end_of_codebook, label_normaliser
from kmassets.core.codebook import FrameKind, Normalisation
from kmassets.core.errors import InputError
from kmassets.core.files import as_path
from kmassets.core.kmeans.plan import Effort
from kmassets.corpus.input import open_corpus
from kmassets.corpus.shards.base import skipped_in
from kmassets.corpus.survey import surveyed
from kmassets.stages.label.result import Labels
from kmassets.stages.recorded import kind_in
from kmassets.stages.work import Result, omissions
from kmassets.store.remote import fetched, of_ranks, publishing, publishing_file


@with_plain_numbers
def evaluate(
    labels: PathName | Labels,
    *,
    reference: PathName | None = None,
    manifest: PathName | None = None,
    upsample: int | None = 1,
    pad: int = 0,
    rate: float | None = None,
    k: int | None = None,
    speakers: Sequence[str | None] | None = None,
    features: Source | None = None,
    model: CodebookSource | None = None,
    split: str | None = None,
    front_end: str | None = None,
    **options: Unpack[MachineOptions],
) -> Evaluation:
    """Measure labels, alone or against a ``reference`` of phones or other labels. docs/evaluate.md has the figures.

    With the ``features`` behind the labels and their codebook, the ``model``, it also measures inertia.
    """
    if (features is None) != (model is None):
        raise InputError("--features and --model", "they go together", "Give both, or neither")
    if features is None and (split or front_end):
        raise InputError("--split and --front-end", "they describe --features", "Give that too, or leave them out")
    _refuse_ray(options)
    if isinstance(labels, Labels) and len(labels.streams) > 1:
        remedy = f"Give one of them, as in labels.files[{next(iter(labels.streams))!r}]"
        raise InputError("labels", f"they have the streams {', '.join(labels.streams)}", remedy)
    path = labels.path if isinstance(labels, Labels) else _label_file(labels)
    files = {"reference": optional_path(reference), "manifest": optional_path(manifest)}
    with executing(options, most_devices=1) as executor:
        found = evaluation.evaluate(path, **files, upsample=upsample, pad=pad, rate=rate, k=k, speakers=speakers)
        if features is None or model is None:
            return found
        file, codebooks = LabelFile(path), codebooks_of(model)
        stream = require_codebook_of(file, codebooks)
        given = InputOptions(split=split or file.split, front_end=front_end)
        corpus = corpus_of(features, given, partial(front_end_of_codebook, codebooks, given), executor)
        shards = surveyed(corpus, executor)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:  # The last piece may be mapped still.
            normaliser = label_normaliser(corpus, codebooks, Path(scratch), executor)
            inertia, frames = measure_inertia(shards, codebooks, normaliser, executor, Path(scratch), stream=stream)
        if inertia is None:
            raise corpus.no_frames(skipped_in(shards))
    omitted = list(omissions([*corpus.unlisted, *skipped_in(shards)], corpus.left_out))
    measured = {"inertia": inertia, "inertia_frames": frames} | ({"inertia_omissions": omitted} if omitted else {})
    return replace(found, figures=found.figures | measured)


def sweep(
    source: Source,
    ks: Sequence[int],
    output: PathName,
    *,
    apply: Sequence[Normalisation] = ("none",),
    layers: Sequence[int] | None = None,
    valid: PathName | None = None,
    reference: PathName | None = None,
    effort: Effort = "standard",
    seed: int = 0,
    judged_frames: int = 50_000,
    **options: Unpack[Options],
) -> Result:
    """Compare values of k, normalisations and encoder layers on held-out utterances."""
    from kmassets.analysis.sweep.layers import at_layer
    from kmassets.analysis.sweep.run import Grid, sweep

    _refuse_ray(options)
    if layers and (name := options.get("front_end")) and name.count(":") == 1:
        options["front_end"] = f"{name}:{max(layers)}"

    def front_end() -> FrameKind:
        """An encoder that reaches the highest layer. Each is checked."""
        return reduce(at_layer, sorted(layers or ()), front_end_of(options, lambda: kind_in(folder))())

    given = input_of(source, options)
    with executing(options) as executor, publishing(output, executor.overwrite, of_ranks(".npz", None)) as folder:
        if layers:
            front_end()
        train, judged = open_corpus(given, front_end), None
        if valid is not None:
            other = replace(given, path=as_path(valid), split="valid", manifest=None, nshard=None, rows=None)
            judged = open_corpus(other, lambda: train.kind)
        grid = Grid(ks, apply, layers or (), effort, seed, judged_frames)
        return announced(
            sweep(train, grid, folder, executor, valid=judged, reference=optional_path(reference)), options
        )


def report(
    labels: PathName,
    model: CodebookSource,
    output: PathName,
    *,
    reference: PathName | None = None,
    manifest: PathName | None = None,
    rate: float | None = None,
    **options: Unpack[MachineOptions],
) -> Result:
    """Write a page that shows a codebook and plays its units."""
    from kmassets.analysis.report.single import labels_report

    file = LabelFile(_label_file(labels), optional_path(manifest), optional_path(reference))
    with executing(options) as executor, publishing_file(output, executor.overwrite) as path:
        return labels_report(file, codebooks_of(model), path, rate).run(executor)


def _label_file(name: PathName) -> Path:
    """On a disk, with the receipts and the list that name its lines."""
    return fetched(name, of_ranks(".km", None))


def _refuse_ray(options: MachineOptions) -> None:
    if options.get("ray_address"):
        raise InputError("--ray-address", "this command works on one machine", "Leave it out")
