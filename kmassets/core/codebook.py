"""A codebook as a value: its centroids, and what is known of the frames that it fits."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from kmassets.core.arrays import Matrix
from kmassets.core.moments import Moments

Normalisation = Literal["none", "global", "speaker"]
UNTRIED = "untried_front_end"
"""The key in a codebook's ``fit`` which says that a user gave it its front end, and no audio has borne that out."""
_MODEL_FOLDER = re.compile(r"^hf:(?:[/\\]|[A-Za-z]:[/\\]).*(?=:)", re.DOTALL)


@dataclass(frozen=True)
class FrameKind:
    """What made some frames. Stored features from elsewhere leave it unknown."""

    front_end: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    """Every option of the front end, as JSON values: with its name they rebuild it."""
    rate: float | None = None
    """Frames per second."""
    follows_model: bool = field(default=False, compare=False, repr=False)
    """Whether an encoder's ``normalize`` came from the model's files, and not from the user or an earlier record."""

    @property
    def portable_name(self) -> str | None:
        """The front end's name without an encoder's path, since the options identify its weights in any place."""
        return self.front_end and _MODEL_FOLDER.sub("hf:FOLDER", self.front_end)

    @property
    def layer(self) -> int | None:
        """The encoder's layer, if the frames are of exactly one."""
        return self.layers[0] if len(self.layers) == 1 else None

    @property
    def layers(self) -> tuple[int, ...]:
        """The encoder's layers, whose columns a frame holds in turn. Other front ends have none."""
        found = re.fullmatch("hf:.+:([0-9]+(?:,[0-9]+)*)", self.front_end or "", re.DOTALL)
        return tuple(map(int, found[1].split(","))) if found else ()

    def at_layers(self, layers: Sequence[int]) -> "FrameKind":
        """The same encoder, giving other layers."""
        return replace(self, front_end=f"{str(self.front_end).rpartition(':')[0]}:{spell_layers(layers)}")


def spell_layers(layers: Sequence[int]) -> str:
    """Write layers as they stand at the end of a front end's name, such as ``6,9``."""
    return ",".join(map(str, layers))


def stream_names(layers: Sequence[int | None], steps: int) -> list[list[str]]:
    """Name each layer's residual steps: ``L9``, ``L9r1``, or ``r0``, ``r1`` where there are no layers."""
    return [
        [f"L{layer}r{step}".removesuffix("r0") if layer else f"r{step}" for step in range(steps)]
        for layer in layers or [None]
    ]


def stream_place(name: str) -> tuple[int | None, int]:
    """The layer and the residual step that a stream's name stands for."""
    layer, _, step = name.removeprefix("L").partition("r")
    return int(layer) if layer else None, int(step or 0)


@dataclass(frozen=True, eq=False)
class Codebook:
    """Centroids, and what is known of their frames. They are float32 unless fitted to float64 frames."""

    centroids: Matrix
    """The centroids, as a read-only array of shape (k, columns). With several streams, they are the first one's."""
    kind: FrameKind = field(default_factory=FrameKind)
    apply: Normalisation = "none"
    """How frames are normalised before they meet the centroids."""
    moments: Moments | None = None
    """The statistics behind ``apply == "global"``."""
    fit: Mapping[str, Any] = field(default_factory=dict)
    """The settings and figures of the fit, as JSON values."""
    several: Mapping[str, Matrix] = field(default_factory=dict)
    """Each stream's centroids, by layer and then by step. Empty if there is one stream."""

    @property
    def tables(self) -> Mapping[str, Matrix]:
        """Each stream's centroids, however many streams there are."""
        return self.several or {stream_names([self.kind.layer], 1)[0][0]: self.centroids}

    @property
    def steps_by_layer(self) -> list[list[str]]:
        """The names of each layer's streams."""
        layers: dict[int | None, list[str]] = {}
        for name in self.tables:
            layers.setdefault(stream_place(name)[0], []).append(name)
        return list(layers.values())

    @cached_property
    def dim(self) -> int:
        """The columns of a frame, which holds all layers."""
        return int(self.centroids.shape[1]) * len(self.steps_by_layer)

    @property
    def streams(self) -> Mapping[str, "Codebook"]:
        """A plain codebook for each stream. One of a later step labels residuals, and so names no front end."""
        if not self.several:
            return dict.fromkeys(self.tables, self)
        streams, layers, fits = {}, self.steps_by_layer, self.fit.get("streams", {})
        mark = {UNTRIED: True} if UNTRIED in self.fit else {}
        for index, (first, *later) in enumerate(layers):
            kind = self.kind.at_layers(self.kind.layers[index : index + 1]) if len(layers) > 1 else self.kind
            moments = self.moments and self.moments.part(index, len(layers))
            streams[first] = Codebook(self.several[first], kind, self.apply, moments, fits.get(first, {}) | mark)
            for name in later:
                streams[name] = Codebook(self.several[name], FrameKind(rate=kind.rate), fit=fits.get(name, {}))
        return streams

    @property
    def knows_its_frames(self) -> bool:
        """Whether it names the front end that it was fitted to."""
        return self.kind.front_end is not None and UNTRIED not in self.fit

    @property
    def needs_trial(self) -> bool:
        """Whether to try it on some of an input first. A part of one cannot be normalised by speaker."""
        return not self.knows_its_frames and self.apply != "speaker"

    @cached_property
    def id(self) -> str:
        """A short hash of the centroids and their normalisation. It is the same in every file format."""
        shape = {name: own.shape for name, own in self.several.items()} or self.centroids.shape
        digest = hashlib.sha256(f"{shape} {self.apply}".encode())
        transform = () if self.moments is None else (self.moments.mean, self.moments.variance)
        for array in (*self.tables.values(), *transform):
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()[:12]


SpeakerCodebooks = Mapping[str, Codebook]
