"""Shards as the rows that the k-means loop reads."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kmassets.backends.compute import available_memory
from kmassets.core.arrays import Float64s, Matrix, working_type
from kmassets.core.errors import InputError, NonFiniteError
from kmassets.core.quantiser import residual
from kmassets.core.rows import Batch, Rows
from kmassets.corpus.shards.base import Shard
from kmassets.corpus.shards.piece import Piece
from kmassets.corpus.shards.stacked import StackedShard
from kmassets.execution.executor import Executor
from kmassets.stages.fit.request import fit_bytes
from kmassets.stages.normalise import Normaliser
from kmassets.store.spool import Spool


class StreamView(NamedTuple):
    """What one stream is fitted to: the columns of a layer, less the centroids of that layer's earlier steps."""

    layer: int = 0
    """Its place among the ``layers`` that a frame holds."""
    layers: int = 1
    earlier: tuple[Matrix, ...] = ()


class FitFrames:
    """The frames of surveyed, stored shards. They are read in place if they can be, and else a sample is copied."""

    def __init__(
        self,
        shards: Sequence[Shard],
        normaliser: Normaliser,
        executor: Executor,
        scratch: Path,
        weights: Float64s | None = None,
        view: StreamView | None = None,
    ) -> None:
        self._view = view = view or StreamView()
        dim = max(shard.shape[1] for shard in shards if shard.size) // view.layers
        self.shape, normaliser = (sum(shard.shape[0] for shard in shards), dim), normaliser.part(*view[:2])
        self._shards, self._normaliser, self._executor, self._scratch = shards, normaliser, executor, scratch
        self._weights = weights
        self._in_place: tuple[Rows, list[Piece]] | None = None

    @property
    def itemsize(self) -> int:
        """The bytes of one value of the type that the fit works in, as far as the files mapped here tell."""
        stacks = (shard.stack.frames for shard in self._shards if isinstance(shard, StackedShard))
        return max((working_type(rows.dtype).itemsize for rows in stacks if isinstance(rows, np.ndarray)), default=4)

    def room(self, k: int) -> int:
        """The bytes that a fit of these frames leaves of the budget. It is refused if there are none."""
        compute, dim = self._executor.compute, self.shape[1]
        needed = fit_bytes(k, dim, compute.threads, self.itemsize)
        needed += sum(5 * centroids.nbytes for centroids in self._view.earlier)  # With their prepared forms.
        compute.require(needed, f"Fitting {k:,} centroids of {dim:,} columns")
        return compute.memory - needed

    def gather(self, sample: Batch, room: int) -> Rows:
        """The sample's rows. A copy stays in memory if it takes at most ``room`` bytes."""
        is_as_stored = self._normaliser.apply == "none" and not self._view.earlier
        if is_as_stored and all(isinstance(shard, StackedShard) for shard in self._shards):
            pieces = [piece for piece in self._pieces() if len(piece.frames)]
            # Scattered reads of more than the page cache holds would go to the disk again at every step.
            if (
                sum(piece.frames.nbytes for piece in pieces) < available_memory() // 2
                or sample.size > sample.count / 2
            ):
                self._in_place = Rows([piece.frames for piece in pieces], sample, self._weights), pieces
                return self._in_place[0]
        self._in_place = None
        weights = None if self._weights is None else self._weights[sample.positions()]
        return Rows([self.copy(sample, room)], weights=weights)

    def copy(self, sample: Batch, room: int) -> Matrix:
        """The sample's rows as one array, from one pass in order."""
        spool, start, dtype = Spool(room, self._scratch), 0, None
        earlier = [(centroids, self._executor.backend.labeller(centroids)) for centroids in self._view.earlier]
        with self._executor.reporter.progress("Sampling", sample.count, "frames") as advance:
            for piece in self._pieces():
                for rows, _ in piece.blocks(self._executor.block_rows(self.shape[1])) if len(piece.frames) else ():
                    taken = piece.take(sample.between(start + rows.start, start + rows.stop) - start)
                    frames = self._normaliser(taken, slice(0, len(taken.frames)))
                    for centroids, label in earlier:
                        with taken.naming_bad_rows(slice(0, len(frames))):
                            frames = residual(frames, centroids, label(frames))
                    dtype = dtype or _copy_type(frames)
                    if dtype.itemsize == 1 and frames.dtype != dtype:
                        cause = f"holds {frames.dtype} values, and earlier files {dtype}"
                        raise InputError(piece.describe(rows.start), cause, "Store all features in one type")
                    spool.append(frames.astype(dtype, copy=False))
                    advance(rows.stop - rows.start)
                start += len(piece.frames)
        return spool.array()

    @contextmanager
    def naming_bad_rows(self) -> Iterator[None]:
        """Turn the loop's ``NonFiniteError`` into one that names the file, utterance and frame."""
        try:
            yield
        except NonFiniteError as error:
            if self._in_place is None:
                raise
            rows, pieces = self._in_place
            part, index = rows.locate(np.array([error.row]))
            raise pieces[part[0]].not_finite(int(index[0])) from None

    def _pieces(self) -> Iterator[Piece]:
        layer, layers, _ = self._view
        for shard in self._shards:
            for piece in shard.pieces(self._executor, self._scratch):
                yield replace(piece, frames=np.hsplit(piece.frames, layers)[layer]) if layers > 1 else piece


def _copy_type(frames: Matrix) -> np.dtype[np.generic]:
    """The type of a sample's copy. Bytes stay bytes, since there may be a quarter of a billion vectors."""
    return frames.dtype if frames.dtype.itemsize == 1 else working_type(frames.dtype)
