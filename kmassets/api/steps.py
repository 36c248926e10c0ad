"""The four steps from audio to labels. Each does only what is out of date, and none imports Dagster."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Literal, Unpack, cast, get_args, overload

import numpy as np
from numpy.typing import ArrayLike

from kmassets.api.codebook import Codebook, CodebookSource, as_matrix, codebooks_of
from kmassets.api.options import (
    InputOptions,
    Options,
    PathName,
    Source,
    announced,
    corpus_of,
    executing,
    front_end_of,
    input_of,
    with_plain_numbers,
)
from kmassets.core import codebook as values
from kmassets.core import files
from kmassets.core.arrays import Matrix
from kmassets.core.codebook import FrameKind, Normalisation
from kmassets.core.corpus import Stack
from kmassets.core.errors import InputError
from kmassets.core.kmeans.plan import Effort, FitSettings
from kmassets.core.wording import shown
from kmassets.corpus.balance import joined
from kmassets.corpus.corpus import Corpus
from kmassets.corpus.shards.stacked import StackedShard
from kmassets.execution.executor import Executor
from kmassets.frontends.toolkits import front_end_for, require_suited
from kmassets.stages import features as feature_stage
from kmassets.stages.codebooks import Codebooks
from kmassets.stages.features import Features
from kmassets.stages.fit.overall import fit_codebook
from kmassets.stages.fit.request import Engine, FitRequest
from kmassets.stages.fit.speakers import fit_speaker_codebooks, require_one_stream, speakers_format
from kmassets.stages.label.check import LayerCheck
from kmassets.stages.label.folder import claim_folder
from kmassets.stages.label.merge import check_audio, check_forms, merge
from kmassets.stages.label.ranks import label_ranks
from kmassets.stages.label.result import Labels
from kmassets.stages.label.subwords import check_subwords, kept_subwords, learn_subwords
from kmassets.stages.label.tokens import update_other_splits
from kmassets.stages.label.trial import front_end_for_codebook, lacks_layer
from kmassets.stages.normalise import Normaliser
from kmassets.stages.recorded import kind_of_features, kind_of_output
from kmassets.stages.statistics import Statistics, compute_statistics, statistics_files
from kmassets.store.atomic import PRIVATE
from kmassets.store.remote import fetched, of_ranks, publishing, publishing_file
from kmassets.store.stamps import digest_of


@with_plain_numbers
def extract(source: PathName, output: PathName, *, rank: int | None = None, **options: Unpack[Options]) -> Features:
    """Turn audio into frames, and store them as fairseq's feature shards. The command is ``kmassets features``.

    :param source: a folder of audio, a list of audio, or any other input of docs/inputs.md.
    :param output: the folder to write to.
    :param rank: extract only the shard of this number. A later call without it does the rest.
    :param options: the keywords for the input and for the machine, such as ``front_end`` and ``shards``.
    """
    split = input_of(source, options).split
    with (
        executing(options, most_devices=1) as executor,
        publishing(output, executor.overwrite, of_ranks("", rank, split)) as folder,
    ):
        recorded = partial(kind_of_features, folder, split)
        corpus = corpus_of(source, options, front_end_of(options, recorded), executor)
        features = feature_stage.extract(corpus, folder, None if rank is None else [rank]).run(executor)
        return announced(feature_stage.finish(features).run(executor) if rank is None else features, options)


@with_plain_numbers
def cmvn(
    source: Source,
    output: PathName | None = None,
    *,
    to: str | Sequence[str] = (),
    per_speaker: bool = False,
    percent: float | None = None,
    **options: Unpack[Options],
) -> Statistics:
    """Measure the mean and variance of each column of a corpus's frames, and return them as ``Statistics``.

    :param source: audio, stored features, or the ``Features`` that ``extract`` returned.
    :param output: a folder to write ``cmvn.json`` and ``am.mvn`` to. Without one, no file is left.
    :param to: other toolkits whose files to write too, such as ``"wenet"``. Audio then gets that toolkit's front end.
    :param per_speaker: also measure each speaker's frames on their own.
    :param percent: measure only this share of the utterances. As in fairseq, it is a fraction: 0.1 is a tenth.
    :param options: the keywords for the input and for the machine.
    """
    tools = [tool.lower() for tool in ([to] if isinstance(to, str) else to)]
    with (
        executing(options, most_devices=1) as executor,
        _folder(output) as named_folder,
        publishing(named_folder, executor.overwrite, "cmvn".__eq__) as folder,
    ):

        def front_end() -> FrameKind:
            named = options | {"front_end": front_end_for(tools, options.get("front_end"))}
            return front_end_of(named, partial(kind_of_output, folder, "cmvn"))()

        corpus = corpus_of(source, options, front_end, executor)
        remedy = "Measure the audio, which then gets {}. Or leave out --to, and use kmassets convert"
        require_suited(tools, corpus.kind.front_end, remedy)
        if per_speaker:
            corpus.require_speakers()
        names, kaldi = statistics_files(tools), "kaldi" in tools
        work = compute_statistics(
            corpus, folder, files=names, per_speaker=per_speaker, kaldi_speakers=kaldi, percent=percent
        )
        statistics = work.run(executor)
        return announced(statistics if output else statistics.in_memory(), options)


class FitOptions(Options, total=False):
    """Keywords that only ``fit`` takes. The method behind them is in docs/fitting.md."""

    to: str | None
    """The format of ``output``, or the tool that will load it, such as ``"speechbrain"``, whatever its suffix."""
    effort: Effort
    """How long to work on the fit: ``"quick"``, ``"standard"`` (the default) or ``"thorough"``."""
    seed: int
    """The random seed, 0 by default. The same frames, settings and seed give the same codebook."""
    engine: Engine
    """``"native"`` by default. ``"sklearn"`` fits as fairseq's recipe does, and ``"faiss"`` as faiss does."""
    apply: Normalisation
    """Normalise the frames first, by ``"global"`` or ``"speaker"`` statistics. The default is ``"none"``."""
    percent: float | None
    """Fit only this share of the utterances. As in fairseq, it is a fraction: 0.1 is a tenth."""
    balance: float | None
    """With several inputs, draw from each in proportion to its hours to this power, such as 0.7."""
    residual: int
    """Fit this many streams, each to the error that the earlier ones left. The default is 1."""
    restarts: int
    """Fit this many times, and keep the best. The default is 1."""
    passes: int | None
    """Run exactly this many passes of plain k-means over all frames, instead of an effort."""
    spherical: bool
    """Keep the centroids at unit length, so that labels go by cosine similarity."""
    start: PathName | values.Codebook | Matrix | None
    """A codebook to improve. Its units keep their numbers."""
    weights: PathName | None
    """A ``.npy`` file with a positive weight for each stored frame."""


@overload
def fit(
    source: Source | Sequence[Source] | ArrayLike,
    k: int | Sequence[int],
    output: PathName | None = None,
    *,
    per_speaker: Literal[False] = False,
    **options: Unpack[FitOptions],
) -> Codebook: ...
@overload
def fit(
    source: Source,
    k: int,
    output: PathName | None = None,
    *,
    per_speaker: Literal[True],
    **options: Unpack[FitOptions],
) -> dict[str, Codebook]: ...
@with_plain_numbers
def fit(
    source: Source | Sequence[Source] | ArrayLike,
    k: int | Sequence[int],
    output: PathName | None = None,
    *,
    per_speaker: bool = False,
    **options: Unpack[FitOptions],
) -> Codebook | dict[str, Codebook]:
    """Run k-means on a corpus's frames, and return the centroids as a ``Codebook``.

    :param source: audio, stored features, ``Features``, or an array of (frames, columns). A list of inputs gives one
        codebook for them all.
    :param k: the number of centroids. With several streams, it may be a list with one for each layer or each stream.
    :param output: a file to write the codebook to, whose suffix chooses the format. A repeated call then finds it up
        to date, and a killed fit resumes. Without one, no file is left.
    :param per_speaker: fit a codebook for each speaker, and return a dict of them by the speaker's name.
    :param options: the keywords of ``fit``, and those for the input and for the machine.
    """
    with _folder(None) as scratch:
        fitted = fit_file(source, k, output or scratch / "codebook.npz", per_speaker=per_speaker, **options)
        content, path, threads = fitted.content, fitted.path if output else None, options.get("threads")
        if isinstance(content, values.Codebook):
            return Codebook.of(content, path, threads=threads)
        return {speaker: Codebook.of(own, path, threads=threads) for speaker, own in content.items()}


def fit_file(
    source: Source | Sequence[Source] | ArrayLike,
    k: int | Sequence[int],
    output: PathName,
    *,
    per_speaker: bool = False,
    **options: Unpack[FitOptions],
) -> Codebooks:
    """Fit as ``fit`` does, but return the stored result, whose summary the command prints."""
    to, apply = options.pop("to", None), options.pop("apply", "none")
    start, weights = options.pop("start", None), options.pop("weights", None)
    settings = FitSettings(
        1,
        options.pop("effort", "standard"),
        options.pop("seed", 0),
        options.pop("restarts", 1),
        options.pop("passes", None),
        options.pop("spherical", False),
    )
    engine, percent = options.pop("engine", "native"), options.pop("percent", None)
    request = FitRequest(settings, engine, {}, percent, options.pop("balance", None), options.pop("residual", 1))
    request, sources = request.with_k(k), _named(source)
    if len(sources) < 2:
        request = replace(request, balance=None)
    elif per_speaker:
        remedy = "Give the one folder that holds the speakers' folders"
        raise InputError("--per-speaker", f"it goes with one input, not {len(sources):,}", remedy)
    if apply not in get_args(Normalisation):
        raise InputError("apply", f"{apply!r} is unknown", f"Choose from {', '.join(get_args(Normalisation))}")
    if per_speaker and (start is not None or weights):
        raise InputError("start and weights", "they go with one codebook", "Leave them out to fit each speaker")
    with executing(options) as executor, publishing_file(output, executor.overwrite) as path:
        if sources:
            front_end = front_end_of(options, partial(kind_of_output, path.parent, path.name))
            corpus = joined({name: corpus_of(own, options, front_end, executor) for name, own in sources.items()})
        else:
            corpus = _in_memory(cast("ArrayLike", source))
        if per_speaker:
            return announced(fit_speakers(corpus, request, path, executor, to=to, apply=apply), options)
        first = None if start is None else codebooks_of(start).only()
        work = fit_codebook(
            corpus, request, path, to=to, apply=apply, start=first, weights=fetched(weights) if weights else None
        )
        return announced(work.run(executor), options)


def _named(source: object) -> dict[str, Source]:
    """The inputs of a fit, by the names that its summary gives them. An array of frames gives an empty dict."""
    given = cast("Sequence[Source]", source if isinstance(source, list | tuple) else [source])
    sources: dict[Path, tuple[str, Source]] = {}
    for own in given if given and isinstance(given[0], str | PathLike | Features) else ():
        listed = input_of(own, {})
        place, name = files.absolute(listed.path).resolve(), shown(listed.path)
        if listed.split != "train":
            place, name = place / listed.split, f"{name} ({listed.split})"
        if place in sources:
            raise InputError(name, "is given twice", "Give each input once, and set their shares with --balance")
        sources[place] = name, own
    return dict(sources.values())


def fit_speakers(
    corpus: Corpus, request: FitRequest, output: Path, executor: Executor, *, to: str | None, apply: Normalisation
) -> Codebooks:
    """Fit a codebook for each speaker, after measuring any statistics that their frames are normalised by."""
    require_one_stream(request, corpus.kind)
    speakers_format(corpus, request.settings.k, output, to, normalised=apply != "none")
    normaliser = Normaliser.of(
        apply, _own_statistics(corpus, apply, output.parent / PRIVATE / "cmvn" / output.name, executor)
    )
    return fit_speaker_codebooks(corpus, request, output, normaliser, to=to).run(executor)


@with_plain_numbers
def label(
    source: Source,
    codebook: CodebookSource,
    output: PathName,
    *,
    rank: int | None = None,
    forms: str | Sequence[str] = (),
    subwords: int | None = None,
    write_audio: bool = False,
    trust: bool = False,
    **options: Unpack[Options],
) -> Labels:
    """Give every frame the number of its nearest centroid, write fairseq's label files, and return ``Labels``.

    :param source: audio, stored features, or the ``Features`` that ``extract`` returned.
    :param codebook: a ``Codebook``, a codebook's file or an array of centroids; or a dict with one for each speaker.
    :param output: the folder to write to.
    :param rank: label only the shard of this number. A later call without it does the rest, and merges the shards.
    :param forms: other forms to write the labels in too, such as ``"parquet"``. They are listed in docs/labels.md.
    :param subwords: learn a vocabulary of this many tokens from the train split, and write each split's tokens.
    :param write_audio: write the utterances that fairseq cannot load as 16 kHz files, and list those in the manifest.
    :param trust: do not first test whether a codebook that names no front end suits these frames.
    :param options: the keywords for the input and for the machine.
    """
    codebooks, forms = codebooks_of(codebook), [forms] if isinstance(forms, str) else forms
    with (
        executing(options, most_devices=None if rank is None else 1) as executor,
        publishing(output, executor.overwrite, of_ranks(".km", rank)) as folder,
    ):
        corpus = corpus_of(source, options, partial(front_end_of_codebook, codebooks, options), executor)
        check = LayerCheck(codebooks, folder)
        if corpus.is_audio and lacks_layer(corpus.kind.front_end):
            corpus = check.at_its_layer(corpus, executor)
        if rank is None:
            check_forms(corpus, forms, codebooks.k)
        if subwords is not None and codebooks.per_speaker:
            raise InputError("subwords", "they go with one codebook, not with one for each speaker", "Leave them out")
        if rank is None:
            check_subwords(corpus.split, subwords, codebooks.k, kept_subwords(folder, codebooks.id))
        if write_audio:
            check_audio(corpus, folder)
        normaliser, claim = label_normaliser(corpus, codebooks, folder, executor), claim_folder(folder, codebooks)
        work = label_ranks(corpus, codebooks, normaliser, folder, claim, None if rank is None else [rank])
        labels = (work if trust else check.before(work, corpus)).run(executor)
        if rank is None:
            labels = _finished(labels, forms, subwords, executor, write_audio=write_audio)
        return announced(labels, options)


def _finished(
    labels: Labels, forms: Sequence[str], subwords: int | None, executor: Executor, *, write_audio: bool
) -> Labels:
    """Merge the ranks. Subwords that the folder has are kept up to date, for all of its splits."""
    first = labels.ranks[0]
    model, is_train = kept_subwords(first.folder, labels.codebook), first.facts.split == "train"
    if is_train and (size := subwords or (model and model.facts.size)):
        model = learn_subwords(labels, size).run(executor).receipt
    merged = merge(labels, forms, write_audio=write_audio, model=model).run(executor)
    return replace(merged, receipts=[*merged.receipts, *update_other_splits(merged, executor)]) if is_train else merged


def front_end_of_codebook(codebooks: Codebooks, given: InputOptions) -> FrameKind:
    """The front end that makes a codebook's frames from audio, with any options that the user gave."""
    kind = front_end_for_codebook(codebooks.example, given.get("front_end"), given.get("options") or {})
    if kind is None:
        raise InputError(codebooks.path, "names no front end to turn this audio into frames", "Pass --front-end")
    return kind


def label_normaliser(corpus: Corpus, codebooks: Codebooks, folder: Path, executor: Executor) -> Normaliser:
    """The normalisation that the codebooks expect. Statistics that it needs are kept under ``folder``."""
    apply: Normalisation = "none" if codebooks.example.moments else codebooks.example.apply
    return Normaliser.for_codebook(
        codebooks.example, _own_statistics(corpus, apply, folder / PRIVATE / "cmvn", executor)
    )


def _own_statistics(corpus: Corpus, apply: Normalisation, folder: Path, executor: Executor) -> Statistics | None:
    if apply == "none":
        return None
    return compute_statistics(corpus, folder, files={}, per_speaker=apply == "speaker", name=corpus.split).run(
        executor
    )


def _in_memory(frames: ArrayLike) -> Corpus:
    rows, name = as_matrix(frames, "frames"), Path("frames")
    blocks = [digest_of(np.ascontiguousarray(rows[start : start + 4096]).data) for start in range(0, len(rows), 4096)]
    shard = StackedShard(
        "train_0_1", FrameKind(), digest_of([blocks, rows.dtype.str, rows.shape]), Stack(rows, None, (name,))
    )
    return Corpus("train", name, 1, lambda _rank: shard, id=shard.identity)


@contextmanager
def _folder(name: PathName | None) -> Iterator[Path]:
    """The named folder, or a temporary one if there is no name."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        yield Path(name or scratch)
