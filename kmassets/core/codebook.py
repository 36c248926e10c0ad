"""A codebook as a value: its centroids, and what is known of the frames that it fits."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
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

    @property
    def portable_name(self) -> str | None:
        """The name less the path of an encoder's folder. Its options tell its weights wherever it is."""
        return self.front_end and _MODEL_FOLDER.sub("hf:FOLDER", self.front_end)

    @property
    def layer(self) -> int | None:
        """That of an encoder."""
        found = re.fullmatch("hf:.+:([0-9]+)", self.front_end or "", re.DOTALL)
        return int(found[1]) if found else None


@dataclass(frozen=True, eq=False)
class Codebook:
    """Centroids (k, d), float32 unless they were fitted to float64 frames."""

    centroids: Matrix
    kind: FrameKind = field(default_factory=FrameKind)
    apply: Normalisation = "none"
    """How frames are normalised before they meet the centroids."""
    moments: Moments | None = None
    """The statistics behind ``apply == "global"``."""
    fit: Mapping[str, Any] = field(default_factory=dict)
    """The settings and figures of the fit, as JSON values."""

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
        """Short name of everything that decides a label. It is the same in every file format."""
        digest = hashlib.sha256(f"{self.centroids.shape} {self.apply}".encode())
        transform = () if self.moments is None else (self.moments.mean, self.moments.variance)
        for array in (self.centroids, *transform):
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()[:12]


SpeakerCodebooks = Mapping[str, Codebook]
