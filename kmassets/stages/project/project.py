"""A project's stages. Each does what is out of date, or with a checking job says what that is."""

import os
import tempfile
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from kmassets.backends.compute import Compute
from kmassets.core.corpus import shard_name
from kmassets.core.errors import InputError, KmassetsError, SeveralErrors
from kmassets.core.kmeans.plan import FitSettings
from kmassets.core.model import FrameKind, Model
from kmassets.formats.inputs import count_stored_shards
from kmassets.formats.inputs.fairseq_shards import open_stack
from kmassets.frontends import describe, is_encoder
from kmassets.stages.cmvn import compute_cmvn, statistics_files
from kmassets.stages.convert import convert
from kmassets.stages.features import check_inputs, extract_features, finish_features
from kmassets.stages.fit.overall import training_shards
from kmassets.stages.fit.request import FitRequest
from kmassets.stages.fit.speakers import fit_speaker_codebooks
from kmassets.stages.job import Job, OutOfDateError, Reporter
from kmassets.stages.label.codebook import LabelCodebook
from kmassets.stages.label.merge import merge_ranks
from kmassets.stages.label.shards import label_ranks
from kmassets.stages.normalise import Normaliser
from kmassets.stages.project.history import History
from kmassets.stages.project.label_sets import publish_labels
from kmassets.stages.project.recluster import Reclustering
from kmassets.stages.project.settings import find_settings, read_settings
from kmassets.stages.project.verified import VerifiedRanks
from kmassets.stages.reuse import remove
from kmassets.stages.shards.base import Shard
from kmassets.stages.splits import Source, Split, check_split_name, open_split, shard_of_receipt
from kmassets.store.atomic import PRIVATE, writing_in
from kmassets.store.receipt import Receipt, read_receipt


class Project:
    """Making one reads only its settings. Inputs are listed and checked once, so it sees one state of the corpus."""

    def __init__(self, place: str | Path | None = None) -> None:
        self.file = find_settings(place)
        self.settings = read_settings(self.file)
        self.out = self.file.parent / "out"
        self.history = History(self.out / "models")
        self._sample_folder = self.out / "features" / PRIVATE / "sample"
        self._inputs: dict[str, Split] = {}
        self._frames: dict[str, Split] = {}
        self._features, self._labels = VerifiedRanks(), VerifiedRanks()

    @cached_property
    def nshards(self) -> dict[str, int]:
        """The ranks of each split, train first."""
        features, counts = self.settings.features, {}
        for name, split in sorted(self.settings.splits.items(), key=lambda item: item[0] != "train"):
            wanted, stored = split.shards or features.shards, split.stored or not features.front_end
            counts[check_split_name(name)] = (stored and count_stored_shards(split.path, name, wanted)) or wanted
        return counts

    @cached_property
    def partitions(self) -> dict[str, tuple[str, int]]:
        """The split and rank of each partition key, in order."""
        return {shard_name(split, r, n): (split, r) for split, n in self.nshards.items() for r in range(n)}

    def job(self, reporter: Reporter | None = None, compute: Compute | None = None, *, ranks: bool = False) -> Job:
        """A job under these settings. One that does ``ranks`` takes a single GPU, leaving the rest to other ranks."""
        compute = compute or Compute.choose(**self.settings.compute.model_dump())
        return Job(compute, reporter or Reporter(), self.settings.features.skip_bad, most_devices=1 if ranks else None)

    def require_writable(self) -> None:
        """Make the output folders, so that one that cannot be written is refused before the long work."""
        speakers = ["speaker_labels"] if self.settings.speakers else []
        for name in ("features", "cmvn", "models", "labels", "label_sets", *speakers):
            with writing_in(self.out / name):
                tempfile.TemporaryFile(dir=self.out / name).close()

    def request(self, **changes: Any) -> FitRequest:  # noqa: ANN401
        """The global fit's settings, with some of the loop's changed."""
        codebook = self.settings.codebook
        loop = codebook.changed(changes).model_dump(include={"k", "effort", "seed", "restarts", "passes", "spherical"})
        return FitRequest(FitSettings(**loop), codebook.engine, percent=codebook.percent)

    def input(self, split: str) -> Split:
        """The split as the user gave it."""
        if split not in self._inputs:
            given, speakers = self.settings.splits[split], self.settings.speakers
            source = Source(
                given.path,
                split,
                front_end=self._front_end() if self.settings.features.front_end and not given.stored else None,
                nshard=self.nshards[split],
                root=given.root,
                manifest=given.manifest,
                rate=given.rate,
                speaker_pattern=speakers.pattern if speakers else None,
            )
            self._inputs[split] = open_split(source, self._front_end)
        return self._inputs[split]

    def extracts(self, split: str) -> bool:
        """Whether the split's features are written to ``out/features``."""
        return self.settings.features.store and self.input(split).is_audio

    def frames(self, split: str, job: Job) -> Split:
        """The split as later stages read it."""
        if not self.extracts(split):
            return self.input(split)

        def open_rank(rank: int) -> Shard:
            (receipt,) = self.features(job.checking(), split, [rank])
            return shard_of_receipt(receipt, open_stack(*receipt.paths))

        return self._frames.setdefault(split, Split(split, self.input(split).source, self.nshards[split], open_rank))

    def features(self, job: Job, split: str, ranks: Sequence[int] | None = None) -> list[Receipt]:
        """Extract ranks of audio. Those that are stored already, or never to be, are only checked."""
        stage = partial(extract_features, overwrite=True) if self.extracts(split) else check_inputs

        def ensure(unknown: list[int]) -> list[Receipt]:
            if not job.only_check:  # What was read from these ranks may be about to change.
                self._frames.pop(split, None)
                self._labels = VerifiedRanks()
            return stage(self.input(split), self.out / "features", job, unknown)

        return self._features.get(split, self._ranks(split, ranks), ensure)

    def finish_features(self, job: Job, split: str) -> list[Receipt]:
        """The manifest of a split whose ranks are all extracted."""
        if not self.extracts(split):
            return []
        return [finish_features(self.input(split), self.features(job.checking(), split), job)]

    def statistics(self, job: Job) -> Receipt:
        """The train split's statistics."""
        frames, request = self.frames("train", job), self.request()
        sample = request.facts(), lambda: training_shards(frames, request, self._sample_folder, job)[0]
        files = statistics_files(self.settings.cmvn.formats)
        return self._cmvn(job, frames)(files=files, sample=sample if self._too_costly(frames) else None)

    def speaker_statistics(self, job: Job, split: str) -> Receipt | None:
        """Those of a split's own speakers, if the project has a use for them."""
        frames = self.frames(split, job)
        if split == "train":
            return self.statistics(job)
        if not self._has_speakers or self._too_costly(frames):
            return None
        return self._cmvn(job, frames)(files={}, name=f"{split}.speakers")

    def reclustering(self, job: Job) -> Reclustering:
        """The fits of the global codebook."""
        train, normaliser = self.frames("train", job), partial(self._normaliser, job)
        return Reclustering(train, self.history, normaliser, self.settings.cmvn.apply, self._sample_folder, job)

    def choose_codebook(self, job: Job, *, fresh: bool = False) -> Receipt:
        """Decide which codebook the project labels with: the one that it names, the current one, or a new fit."""
        codebook = self.settings.codebook
        if codebook.use is None:
            return self.reclustering(job).choose(self.request(), codebook.margin, fresh=fresh)
        if fresh:
            raise InputError(self.file, "[codebook] use names the codebook", "Remove it to fit one")
        path, train = self.history.locate(codebook.use, self.file.parent), self.frames("train", job)
        return self.history.adopt(path, job, lambda m: LabelCodebook(path, m).check(train.surveyed(job, [0]), job))

    def publish_codebook(self, job: Job) -> Receipt:
        """Write the chosen codebook's files."""
        return self.history.publish(self.choose_codebook(job.checking()).facts["codebook"], job)

    def speaker_codebooks(self, job: Job) -> Receipt:
        """Fit the speakers that changed."""
        speakers = self.settings.speakers
        if speakers is None:
            raise InputError(self.file, "has no [speakers] table", "Add one with the k of each speaker")
        request = self.request(k=speakers.k, effort=speakers.effort or self.settings.codebook.effort)
        output, train = self.out / "models" / "speaker_codebooks.npz", self.frames("train", job)
        return fit_speaker_codebooks(train, request, output, job, normaliser=self._normaliser(job))

    def publish_speaker_codebooks(self, job: Job) -> Receipt | None:
        """Write so-vits-svc's file, which cannot hold normalised codebooks."""
        fitted = self.speaker_codebooks(job.checking())
        output = fitted.folder / f"kmeans_{fitted.settings['k']}.pt"
        if self.settings.cmvn.apply == "none":
            return convert(fitted.paths[0], output, job=job)
        if not job.only_check and (outdated := read_receipt(output.parent, output.name)):
            remove(outdated)
        return None

    def label_codebook(self, job: Job, *, per_speaker: bool = False) -> LabelCodebook:
        """The current codebook. Raises ``OutOfDateError`` if a run would change it."""
        stage = self.speaker_codebooks if per_speaker else self.publish_codebook
        return LabelCodebook.load(stage(job.checking()).paths[0])

    def labels(
        self, job: Job, codebook: LabelCodebook, split: str, ranks: Sequence[int] | None = None
    ) -> list[Receipt]:
        """Label ranks. Labels of an earlier codebook leave the folder, since their set is kept elsewhere."""
        frames, folder = self.frames(split, job), self.label_folder(codebook)
        normaliser = self.label_normaliser(job, codebook, split)
        return self._labels.get(
            (split, codebook.id),
            self._ranks(split, ranks),
            lambda unknown: label_ranks(frames, codebook, normaliser, folder, job, ranks=unknown, replace=True),
        )

    def label_folder(self, codebook: LabelCodebook) -> Path:
        """Where its labels go."""
        return self.out / ("speaker_labels" if codebook.per_speaker else "labels")

    def label_normaliser(self, job: Job, codebook: LabelCodebook, split: str) -> Normaliser:
        """What the codebook asks of a split's frames."""
        shared = codebook.example.apply == self.settings.cmvn.apply == "speaker"
        if statistics := shared and self.speaker_statistics(job, split):
            return Normaliser.from_receipt("speaker", statistics)
        return Normaliser.of_model(codebook.example, self.frames(split, job), self.label_folder(codebook), job)

    def merge_split(self, job: Job, codebook: LabelCodebook, split: str) -> Receipt:
        """Raises ``OutOfDateError`` unless all of its ranks are labelled."""
        ranks = self.labels(job.checking(), codebook, split)
        return merge_ranks(self.frames(split, job), ranks, codebook, job, self.settings.labels.forms)

    def merge(self, job: Job, codebook: LabelCodebook) -> dict[str, Receipt]:
        """Merge each split whose ranks are all labelled, and then raise for any other."""
        merged, failures = {}, list[KmassetsError]()
        for split in self.nshards:
            try:
                merged[split] = self.merge_split(job, codebook, split)
            except OutOfDateError as error:
                failures.append(error)
        SeveralErrors.raise_any(failures)
        return merged

    def publish_labels(self, job: Job, codebook: LabelCodebook, merged: dict[str, Receipt]) -> Receipt:
        """Give the merged labels of all splits a path that never changes."""
        return publish_labels(self.out / "label_sets", list(merged.values()), codebook, job)

    @property
    def _has_speakers(self) -> bool:
        return self.settings.speakers is not None or self.settings.cmvn.apply == "speaker"

    def _ranks(self, split: str, ranks: Sequence[int] | None) -> Sequence[int]:
        return range(self.nshards[split]) if ranks is None else ranks

    def _cmvn(self, job: Job, frames: Split) -> Callable[..., Receipt]:
        folder, kaldi = self.out / "cmvn", "kaldi" in self.settings.cmvn.formats
        return partial(compute_cmvn, frames, folder, job, per_speaker=self._has_speakers, kaldi_speakers=kaldi)

    def _too_costly(self, frames: Split) -> bool:
        """Running an encoder over everything, only for its statistics, would double the time of the whole run."""
        return frames.is_audio and is_encoder(frames.shards([0])[0].kind) and self.settings.cmvn.apply != "speaker"

    def _front_end(self) -> FrameKind:
        features, use = self.settings.features, self.settings.codebook.use
        if features.front_end or use is None:
            return describe(self._with_model_folder(features.front_end or "mfcc"), features.options)
        path = self.history.locate(use, self.file.parent)
        model: Model = LabelCodebook.load(path).example
        if model.kind.front_end is None:
            raise InputError(path, "names no front end", f"Set front_end under [features] in {self.file.name}")
        return model.kind

    def _with_model_folder(self, front_end: str) -> str:
        """An encoder's folder starts at the settings file, as every path does."""
        scheme, _, rest = front_end.strip().partition(":")
        model, _, layer = rest.rpartition(":")
        folder = self.file.parent / model
        return f"{scheme}:{folder}:{layer}" if model and os.path.isdir(folder) else front_end  # noqa: PTH112

    def _normaliser(self, job: Job) -> Normaliser:
        apply = self.settings.cmvn.apply
        statistics = None if apply == "none" else self.statistics(job.checking())
        return Normaliser.from_receipt(apply, statistics) if statistics else Normaliser()
