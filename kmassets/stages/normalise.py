"""CMVN applied to frames before they meet centroids."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kmassets.core.arrays import Matrix, working_type
from kmassets.core.errors import InputError
from kmassets.core.model import Model, Normalisation
from kmassets.core.moments import Moments
from kmassets.formats.statistics.speaker_table import read_speaker_table
from kmassets.stages.cmvn import compute_cmvn, moments_of
from kmassets.stages.job import Job
from kmassets.stages.shards.piece import Piece
from kmassets.stages.splits import Split
from kmassets.store.atomic import PRIVATE
from kmassets.store.receipt import Receipt
from kmassets.store.stamps import digest_of


@dataclass(frozen=True)
class Normaliser:
    """Applies ``moments`` to all frames, or each speaker's own of ``speakers``, or with neither nothing."""

    moments: Moments | None = None
    speakers: Mapping[str, Moments] | None = None

    @classmethod
    def from_receipt(cls, apply: Normalisation, statistics: Receipt) -> "Normaliser":
        """Using what ``compute_cmvn`` wrote."""
        if apply == "speaker":
            table = next(path for path in statistics.paths if path.name.endswith(".speakers.npz"))
            return cls(speakers=read_speaker_table(table))
        return cls(moments_of(statistics) if apply == "global" else None)

    @classmethod
    def measured(cls, apply: Normalisation, split: Split, folder: Path, job: Job) -> "Normaliser":
        """Using the split's own statistics, which are kept in ``folder``."""
        if apply == "none":
            return cls()
        statistics = compute_cmvn(split, folder, job, files={}, per_speaker=apply == "speaker", name=split.name)
        return cls.from_receipt(apply, statistics)

    @classmethod
    def of_model(cls, model: Model, split: Split, folder: Path, job: Job) -> "Normaliser":
        """What a codebook asks of the frames that are labelled into ``folder``."""
        return (
            cls(model.moments) if model.moments else cls.measured(model.apply, split, folder / PRIVATE / "cmvn", job)
        )

    @property
    def apply(self) -> Normalisation:
        """Its name in settings."""
        return "speaker" if self.speakers is not None else "none" if self.moments is None else "global"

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
