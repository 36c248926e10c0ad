"""A codebook file, ready to label: the same for everyone, or each speaker's own."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np

from kmassets.core.arrays import Labels, working_type
from kmassets.core.backend import Labeller
from kmassets.core.errors import InputError
from kmassets.core.model import FrameKind, Model, SpeakerModels
from kmassets.formats.codebooks.so_vits import COPIES_WHEN_READ
from kmassets.stages.codebooks import load_codebook, require_match
from kmassets.stages.job import Job
from kmassets.stages.normalise import Normaliser
from kmassets.stages.shards.audio import AudioShard
from kmassets.stages.shards.base import Shard
from kmassets.stages.shards.piece import Piece
from kmassets.store.receipt import read_receipt
from kmassets.store.stamps import digest_of

_BLOCK_MULTIPLICATIONS = 2**35  # For each thread: under a second.


def rows_at_once(k: int, dim: int, job: Job) -> int:
    """How many rows to label between two reports of progress."""
    rows = job.block_rows(dim)
    if job.devices != ["cpu"]:
        return rows
    return min(rows, job.compute.threads * max(48, _BLOCK_MULTIPLICATIONS // (k * max(dim, 32))))


@dataclass(frozen=True)
class LabelCodebook:
    """The file, and what it holds."""

    path: Path
    content: Model | SpeakerModels

    @classmethod
    def load(cls, path: Path) -> "LabelCodebook":
        """From any codebook file."""
        return cls(path, load_codebook(path))

    @property
    def per_speaker(self) -> bool:
        """Whether each speaker has its own centroids."""
        return not isinstance(self.content, Model)

    @cached_property
    def example(self) -> Model:
        """A model that shows the front end, width and normalisation of all."""
        return self.content if isinstance(self.content, Model) else next(iter(self.content.values()))

    @cached_property
    def _summary(self) -> dict[str | None, tuple[str, int]]:
        """The id and k of each model. Our receipt has them, which spares reading thousands of speakers."""
        if isinstance(self.content, Model):
            return {None: (self.content.id, len(self.content.centroids))}
        receipt = read_receipt(self.path.absolute().parent, self.path.name)
        if receipt and "speakers" in receipt.facts and not receipt.damage():
            return {name: (facts["codebook"], facts["k"]) for name, facts in receipt.facts["speakers"].items()}
        return {name: (model.id, len(model.centroids)) for name, model in self.content.items()}

    @cached_property
    def id(self) -> str:
        """Changes whenever a label could."""
        return digest_of(self._summary)[:12] if self.per_speaker else self.example.id

    @property
    def k(self) -> int:
        """The most clusters that any model has."""
        return max(k for _, k in self._summary.values())

    def front_end(self) -> FrameKind:
        """What turns audio into its frames, where the user names nothing."""
        if self.example.kind.front_end is None:
            raise InputError(self.path, "names no front end to turn this audio into frames", "Pass --front-end")
        return self.example.kind

    def id_for(self, speaker: str | None) -> str | None:
        """The id of the model that labels this speaker, if there is one."""
        found = self._summary.get(speaker if self.per_speaker else None)
        return found and found[0]

    def check(self, shards: Sequence[Shard], job: Job) -> None:
        """Refuse frames that it does not fit, and a budget that it does not fit in."""
        for shard in shards:
            if self.per_speaker and shard.utterances is None:
                raise InputError(
                    shard.files[0], "names no speakers, and the codebooks are by speaker", "Give a manifest"
                )
            dim = job.front_end(shard.kind).dim if isinstance(shard, AudioShard) else None
            require_match(self.example, self.path, [shard], dim)
        if shards:
            needed = self.held_bytes + self.prepared_bytes + job.compute.threads * (48 * 4 * self.k + 2**23) + 2**25
            job.compute.require(needed, f"Labelling with {self.k:,} centroids")

    @property
    def held_bytes(self) -> int:
        """The memory of speakers' models that were read all at once, rather than when asked for."""
        models = self.content.values() if isinstance(self.content, dict) else ()
        return COPIES_WHEN_READ * sum(model.centroids.nbytes for model in models)

    @property
    def prepared_bytes(self) -> int:
        """The memory of one model that is ready to label."""
        centroid = self.example.centroids[0]
        return 4 * working_type(centroid.dtype).itemsize * self.k * (len(centroid) + 16)


class PieceLabeller:
    """Labels rows of pieces, keeping as many speakers' centroids ready as the budget allows."""

    def __init__(self, codebook: LabelCodebook, normaliser: Normaliser, job: Job) -> None:
        self._content, self._normaliser, self._job = codebook.content, normaliser, job
        room = (job.compute.memory - codebook.held_bytes) // 2
        self._labeller = lru_cache(max(1, room // codebook.prepared_bytes))(self._prepare)
        self.k = codebook.k

    def __call__(self, piece: Piece, rows: slice) -> Labels:
        """Exact labels."""
        labels = np.empty(rows.stop - rows.start, np.int32)
        for speaker, run in [(None, rows)] if isinstance(self._content, Model) else piece.runs(rows):
            if run.stop > run.start:
                with piece.naming_bad_rows(run):
                    found = self._labeller(speaker)(self._normaliser(piece, run))
                labels[run.start - rows.start : run.stop - rows.start] = found
        return labels

    def _prepare(self, speaker: str | None) -> Labeller:
        model = self._content if isinstance(self._content, Model) else self._content[speaker or ""]
        return self._job.backend.labeller(model.centroids)
