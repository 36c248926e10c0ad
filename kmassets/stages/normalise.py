"""CMVN applied to frames before they meet centroids."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from kmassets.core.arrays import Matrix, working_type
from kmassets.core.codebook import Codebook, Normalisation
from kmassets.core.errors import InputError
from kmassets.core.moments import Moments
from kmassets.corpus.shards.piece import Piece
from kmassets.stages.statistics import Statistics
from kmassets.store.stamps import digest_of


@dataclass(frozen=True)
class Normaliser:
    """Applies ``moments`` to all frames, or each speaker's own of ``speakers``, or with neither nothing."""

    moments: Moments | None = None
    speakers: Mapping[str, Moments] | None = None

    @classmethod
    def of(cls, apply: Normalisation, statistics: Statistics | None) -> "Normaliser":
        """The normaliser for ``apply``, from a split's statistics. Those are needed unless it is ``none``."""
        if statistics is None or apply == "none":
            return cls()
        return cls(speakers=statistics.speakers()) if apply == "speaker" else cls(statistics.moments)

    @classmethod
    def for_codebook(cls, codebook: Codebook, statistics: Statistics | None) -> "Normaliser":
        """What a codebook asks of frames. Only one that normalises by speaker needs their split's statistics."""
        return cls(codebook.moments) if codebook.moments else cls.of(codebook.apply, statistics)

    @property
    def apply(self) -> Normalisation:
        """What it does, as ``--apply`` names it."""
        return "speaker" if self.speakers is not None else "none" if self.moments is None else "global"

    def part(self, index: int, parts: int) -> "Normaliser":
        """The normaliser for one of the layers that frames hold side by side."""
        if parts == 1:
            return self
        speakers = self.speakers and {name: own.part(index, parts) for name, own in self.speakers.items()}
        return Normaliser(self.moments and self.moments.part(index, parts), speakers)

    def key(self, speaker: str | None) -> str:
        """A name for what it does to that speaker's frames."""
        moments = self.moments or (self.speakers or {}).get(speaker or "")
        return digest_of(moments.mean.tobytes() + moments.variance.tobytes()) if moments else ""

    def __call__(self, piece: Piece, rows: slice) -> Matrix:
        """Those rows, normalised in float64 and rounded to their working type."""
        if self.apply == "none":
            return piece.frames[rows]
        if self.moments:
            return self.moments.normalise(piece.frames[rows])
        parts = [piece.frames[:0].astype(working_type(piece.frames.dtype))]
        for speaker, run in piece.runs(rows):
            moments = (self.speakers or {}).get(speaker or "")
            if moments is None:
                remedy = "Put each speaker's files in a folder or give a speaker pattern, or normalise globally"
                raise InputError(piece.describe(run.start), "has no speaker to be normalised by", remedy)
            parts.append(moments.normalise(piece.frames[run]))
        return np.concatenate(parts)
