"""What a project's settings mean: its splits and ranks, its front end, and where its outputs go."""

import os
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path

from kmassets.backends.compute import Compute
from kmassets.core.codebook import FrameKind
from kmassets.core.corpus import shard_name
from kmassets.core.errors import InputError
from kmassets.core.kmeans.plan import FitSettings
from kmassets.corpus.input import Input, check_split_name, open_corpus
from kmassets.execution.choice import open_executor
from kmassets.execution.executor import Executor
from kmassets.execution.progress import Reporter
from kmassets.formats.inputs import count_stored_shards
from kmassets.frontends.kinds import as_recorded, binding_options
from kmassets.frontends.toolkits import front_end_for
from kmassets.project.history import History
from kmassets.project.settings import find_settings, read_settings
from kmassets.stages.codebooks import Codebooks
from kmassets.stages.fit.request import FitRequest
from kmassets.stages.label.check import LayerCheck
from kmassets.stages.label.trial import front_end_for_codebook, lacks_layer
from kmassets.stages.recorded import kind_of_features, kind_of_output
from kmassets.store.atomic import PRIVATE, writing_in
from kmassets.store.ownership import Overwrite


class Project:
    """A project's settings and what follows from them. Making one reads only ``kmassets.toml``."""

    def __init__(self, place: str | os.PathLike[str] | None = None) -> None:
        self.file = find_settings(place)
        self.settings = read_settings(self.file)
        self.out = self.file.parent / "out"
        self.history = History(self.out / "models", self._encoder)
        self.sample_folder = self.out / "features" / PRIVATE / "sample"
        """Where a sample of audio that is not stored waits for the fit."""

    @cached_property
    def nshards(self) -> dict[str, int]:
        """The number of ranks of each split, train first."""
        features, counts = self.settings.features, {}
        for name, split in sorted(self.settings.splits.items(), key=lambda item: item[0] != "train"):
            wanted, stored = split.shards or features.shards, split.stored or not features.front_end
            counts[check_split_name(name)] = (stored and count_stored_shards(split.path, name, wanted)) or wanted
        return counts

    @cached_property
    def partitions(self) -> dict[str, tuple[str, int]]:
        """The split and rank of each partition key, in order."""
        return {shard_name(split, r, n): (split, r) for split, n in self.nshards.items() for r in range(n)}

    def executor(
        self,
        reporter: Reporter | None = None,
        compute: Compute | None = None,
        *,
        ranks: bool = False,
        replace: bool = False,
    ) -> Executor:
        """Open an executor for this project. One that does ``ranks`` takes a single GPU, and leaves the rest."""
        return open_executor(
            compute or Compute.choose(**self.settings.compute.model_dump()),
            reporter,
            Overwrite.ANYTHING if replace else Overwrite.OUR_OWN,
            skip_bad=self.settings.features.skip_bad,
            most_devices=1 if ranks else None,
        )

    def require_writable(self) -> None:
        """Make the output folders, so that one that cannot be written is refused before the long work."""
        speakers = ["speaker_labels"] if self.settings.speakers else []
        for name in ("features", "cmvn", "models", "labels", "label_sets", *speakers):
            with writing_in(self.out / name):
                tempfile.TemporaryFile(dir=self.out / name).close()

    def request(self, **changes: object) -> FitRequest:
        """Build the request for the global fit, with any ``changes`` to ``[codebook]``."""
        codebook = self.settings.codebook
        changed = codebook.changed(changes)
        loop = changed.model_dump(include={"effort", "seed", "restarts", "passes", "spherical"})
        balance = codebook.balance if len(codebook.splits) > 1 else None
        request = FitRequest(FitSettings(1, **loop), codebook.engine, {}, codebook.percent, balance, changed.residual)
        return request.with_k(changed.k)

    def input(self, split: str) -> Input:
        """Describe a split's input as the settings give it."""
        given, speakers = self.settings.splits[split], self.settings.speakers
        return Input(
            given.path,
            split,
            audio=bool(self.settings.features.front_end) and not given.stored,
            nshard=self.nshards[split],
            root=given.root,
            audio_column=given.audio_column,
            manifest=given.manifest,
            rate=given.rate,
            speaker_pattern=speakers.pattern if speakers else None,
        )

    @property
    def given_codebook(self) -> Path | None:
        """The file of the codebook that the settings name."""
        use = self.settings.codebook.use
        return None if use is None else self.history.locate(use, self.file.parent)

    @cached_property
    def normalises_by_speaker(self) -> bool:
        """Whether any of its labels need each speaker's statistics."""
        with suppress(InputError):  # Taking the codebook reports it.
            if self.given_codebook and Codebooks.load(self.given_codebook).example.apply == "speaker":
                return True
        return self.settings.cmvn.apply == "speaker"

    @cached_property
    def front_end(self) -> FrameKind:
        """The front end that turns the project's audio into frames."""
        features = self.settings.features
        if not features.front_end and (path := self.given_codebook):
            kind = Codebooks.load(path).example.kind
            if kind.front_end is None:
                raise InputError(path, "names no front end", f"Set front_end under [features] in {self.file.name}")
            return kind
        name = self._with_model_folder(features.front_end) if features.front_end else self._implied()
        if lacks_layer(name) and (path := self.given_codebook):
            return self._at_layer_of(Codebooks.load(path), name)
        return as_recorded(name, {**self._of_given_codebook(name), **features.options}, self._recorded)

    @cached_property
    def layer_check(self) -> LayerCheck | None:
        """The check that a given codebook suits the encoder's layer. None without one, or with ``trust``."""
        with suppress(InputError):  # Taking the codebook reports it.
            if not self.settings.codebook.trust and (path := self.given_codebook):
                return LayerCheck(Codebooks.load(path), self.history.folder)
        return None

    def _at_layer_of(self, codebooks: Codebooks, name: str) -> FrameKind:
        """Find which layer a codebook is of, if no run has noted it. No step can be planned without it."""
        kind = front_end_for_codebook(codebooks.example, name, self.settings.features.options) or FrameKind()
        if not lacks_layer(kind.front_end):
            return kind
        compute = Compute.choose(**self.settings.compute.model_dump(exclude={"ray_address"}))
        with self.executor(compute=compute, ranks=True) as executor:
            train = partial(open_corpus, self.input("train"), lambda: kind)
            return LayerCheck(codebooks, self.history.folder).find(kind, train, executor)

    def _of_given_codebook(self, name: str) -> Mapping[str, object]:
        """Take the encoder's options from the given codebook, if the settings only say where the encoder is."""
        with suppress(InputError):  # Taking the codebook reports it.
            if name.strip().lower().startswith("hf:") and (path := self.given_codebook):
                return binding_options(name, Codebooks.load(path).example.kind)
        return {}

    def _implied(self) -> str:
        """Name the front end that ``[cmvn] formats`` implies. It never replaces MFCC that a project already has."""
        formats = self.settings.cmvn.formats
        if formats and (recorded := self._recorded()) and recorded.front_end == "mfcc":
            return "mfcc"
        return front_end_for(formats) or "mfcc"

    def _encoder(self) -> FrameKind | None:
        return self.front_end if self.settings.features.front_end else None

    def _recorded(self) -> FrameKind | None:
        own = kind_of_features(self.out / "features", "train") if self.settings.features.store else None
        return own or kind_of_output(self.history.folder, self.history.published.name)

    def _with_model_folder(self, front_end: str) -> str:
        """Resolve an encoder's relative path from the settings file, as every other path is."""
        scheme, _, rest = front_end.strip().partition(":")
        if rest and os.path.exists(folder := self.file.parent / rest):  # noqa: PTH110
            return f"{scheme}:{folder}"
        model, _, layer = rest.rpartition(":")
        folder = self.file.parent / model
        return f"{scheme}:{folder}:{layer}" if model and os.path.exists(folder) else front_end  # noqa: PTH110
