"""The calls that tell whether a codebook is good: evaluate, sweep and report."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from pathlib import Path
from typing import Any, Unpack

from kmassets.analysis import evaluate as evaluation
from kmassets.analysis.evaluate import Evaluation
from kmassets.analysis.evaluate.folder import files_by_split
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
from kmassets.core import objects
from kmassets.core.addresses import address_of
from kmassets.core.codebook import FrameKind, Normalisation
from kmassets.core.errors import InputError
from kmassets.core.files import as_path
from kmassets.core.kmeans.plan import Effort
from kmassets.core.wording import named
from kmassets.corpus.input import open_corpus
from kmassets.corpus.shards.base import skipped_in
from kmassets.corpus.survey import surveyed
from kmassets.stages.label.result import Labels
from kmassets.stages.label.sets import LabelSet
from kmassets.stages.recorded import kind_in
from kmassets.stages.work import Result, omissions
from kmassets.store.remote import fetched, of_ranks, publishing, publishing_file, refusals


@with_plain_numbers
def evaluate(
    labels: PathName | Labels | LabelSet,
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
    """Measure how evenly some labels use their units, and how well the units agree with phones or other labels.

        found = kmassets.evaluate("labels/valid.km", reference="alignments/valid")
        print(found.perplexity, found.pnmi)

    :param labels: a `.km` file of any tool, the result of `label`, or a folder or label set that holds one such file
        for the `split`. Of a codebook with several streams, give one stream's file.
    :param reference: what to compare the labels with: a table of phones, a folder of TextGrids, or another label file.
    :param manifest: the tsv that names the lines. By default, what `label` recorded, or the tsv beside the labels.
    :param upsample: how many frames of the reference each label covers, such as 2 for 50 labels a second against
        phones every 10 ms. None works it out from the lengths.
    :param pad: how many times to repeat each line's first and last label, before upsampling.
    :param rate: labels a second, if nothing records it.
    :param k: the number of units. By default, that of the dictionary beside the labels.
    :param speakers: the speaker of each line. By default, the manifest's.
    :param features: audio or stored features. With `model`, their inertia is measured too: the mean squared
        distance of a frame to its centroid.
    :param model: the codebook that made the labels.
    :param split: which split to take from a folder of labels, and from `features`.
    :param front_end: how to turn `features` into frames, if they are audio and the codebook does not say.
    :param options: the machine's options, such as `threads` and `device`.
    """
    if (features is None) != (model is None):
        raise InputError("--features and --model", "they go together", "Give both, or neither")
    _refuse_ray(options)
    if isinstance(labels, Labels) and len(labels.streams) > 1:
        remedy = f"Give one of them, as in labels.files[{next(iter(labels.streams))!r}]"
        raise InputError("labels", f"they have the streams {', '.join(labels.streams)}", remedy)
    if isinstance(labels, Labels):
        (labels.merged or labels.ranks[0]).require_intact()
    name = labels.path if isinstance(labels, Labels | LabelSet) else labels
    splits = _folder_of_labels(name, split)
    if features is None and (front_end or (split and not splits)):
        raise InputError("--split and --front-end", "they describe --features", "Give that too, or leave them out")
    path, *more = [file for own in splits.values() for file in own] or [_label_file(name)]
    if more:
        cause = f"has the label files {named([file.name for file in (path, *more)])}"
        raise InputError(name, cause, "Give one of them")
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


def evaluate_folder(labels: PathName, **given: Any) -> dict[str, Evaluation]:  # noqa: ANN401
    """``evaluate`` of each label file in a folder, by the file's name. Empty if ``labels`` is not a folder."""
    splits = _folder_of_labels(labels, given["split"])
    if given["reference"] or given["manifest"] or given["features"]:
        _require_one_split(labels, splits, "Choose one with --split")
    if splits and not given["features"]:
        given["split"] = None
    return {file.name: evaluate(file, **given) for own in splits.values() for file in own}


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
    """Write a page that shows a codebook and plays its units, from a label file or a folder of them."""
    from kmassets.analysis.report.single import labels_report

    splits = _folder_of_labels(labels, None)
    if reference or manifest:
        _require_one_split(labels, splits, "Give that split's .km file")
    paths = [own[0] for own in splits.values()] or [_label_file(labels)]
    files = [LabelFile(path, optional_path(manifest), optional_path(reference)) for path in paths]
    with executing(options) as executor, publishing_file(output, executor.overwrite) as path:
        return labels_report(files, codebooks_of(model), path, rate).run(executor)


def _label_file(name: PathName) -> Path:
    """The file on a disk. One at an address is copied, with the receipts and the list that name its lines."""
    return fetched(name, of_ranks(".km", None))


def _folder_of_labels(name: PathName, split: str | None) -> dict[str, list[Path]]:
    """Each split's label files, or only those of that ``split``. Empty if ``name`` is not a folder."""
    with refusals():
        if address := address_of(name):
            objects.forget(address)
            names = objects.names_in(address) if objects.look(address) == objects.FOLDER else None
        else:
            names = os.listdir(name) if os.path.isdir(name) else None  # noqa: PTH112, PTH208
    splits = {} if names is None else files_by_split(name, names, split)
    return {own: [_label_file(f"{address or name}/{file}") for file in files] for own, files in splits.items()}


def _require_one_split(folder: PathName, splits: Mapping[str, object], remedy: str) -> None:
    if len(splits) > 1:
        cause = f"has the splits {named(list(splits))}, and a reference, a manifest or features are those of one"
        raise InputError(folder, cause, remedy)


def _refuse_ray(options: MachineOptions) -> None:
    if options.get("ray_address"):
        raise InputError("--ray-address", "this command works on one machine", "Leave it out")
