"""A fit's sample, dealt to the nodes that hold it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from kmassets.backends.ray.cluster import Seat, UnreachableError
from kmassets.backends.ray.dataset import RayDataset, Stretch
from kmassets.backends.ray.worker import Worker
from kmassets.core.arrays import Float64s, Int64s, Matrix
from kmassets.core.backend import Tally
from kmassets.core.rows import Batch
from kmassets.stages.cluster.nodes import Nodes, job_on, parts_of, scratch_on
from kmassets.stages.fit.frames import FitFrames
from kmassets.stages.fit.request import fit_bytes
from kmassets.stages.normalise import Normaliser
from kmassets.stages.shards.base import Shard

_PARTS_A_SEAT = 32  # Shares then differ by a few percent at most.


@dataclass
class _Share:
    """Neighbouring parts of the corpus that one worker gets."""

    seat: Seat
    nodes: frozenset[str]
    start: int
    stop: int
    parts: list[Shard]


def spread_sample(
    nodes: Nodes, shards: Sequence[Shard], sample: Batch, k: int, normaliser: Normaliser, weights: Float64s | None
) -> RayDataset:
    """The sample of surveyed, stored shards, as the loop reads it."""
    shares, stretches = _deal(nodes, shards), []
    for share in shares:
        window = sample.window(share.start, share.stop)
        own_weights = None if weights is None else weights[share.start : share.stop]
        portion = (share.stop - share.start) / sum(s.stop - s.start for s in shares if s.seat is share.seat)
        parts = [part.travelling() for part in share.parts]
        load = partial(_NodeRows, parts, window, k, normaliser, own_weights, portion)
        rows = window.first, window.first + window.size
        stretches.append(Stretch(*rows, load, share.parts[0].files[0], share.nodes, share.seat))
    return RayDataset(nodes.cluster, stretches, max(shard.shape[1] for shard in shards if shard.shape[0]))


def _deal(nodes: Nodes, shards: Sequence[Shard]) -> list[_Share]:
    """Long runs for each worker, in proportion to its threads, as far as it can reach them."""
    seats, total = list(nodes.cluster.seats), sum(shard.shape[0] for shard in shards)
    each_thread = total / sum(seat.threads for seat in seats)
    cut = (part for shard in shards for part in parts_of(shard, total // (_PARTS_A_SEAT * len(seats))))
    parts, shares, load = [part for part in cut if part.shape[0]], list[_Share](), Counter[Seat]()
    for part, holders in zip(parts, nodes.holders([part.witness_file or "" for part in parts]), strict=True):
        rows, last = part.shape[0], shares[-1] if shares else None
        if not (able := [seat for seat in seats if seat.node in holders]):
            raise UnreachableError.of(part.files[0])
        seat = min(able, key=lambda seat: load[seat] / seat.threads)
        if last and last.seat in able and load[last.seat] + rows / 2 <= each_thread * last.seat.threads:
            seat = last.seat
        load[seat] += rows
        if last is None or (last.seat, last.nodes) != (seat, holders):
            start = last.stop if last else 0
            shares.append(last := _Share(seat, holders, start, start, []))
        last.parts.append(part)
        last.stop += rows
    return shares


class _NodeRows:
    """A share on its node. Only there is it known which file and utterance a bad row belongs to."""

    def __init__(
        self,
        parts: list[Shard],
        sample: Batch,
        k: int,
        normaliser: Normaliser,
        weights: Float64s | None,
        portion: float,
        worker: Worker,
    ) -> None:
        job = job_on(worker)
        self._frames = FitFrames([part.arrived() for part in parts], normaliser, job, scratch_on(), weights)
        self.count, self.dim = sample.size, self._frames.shape[1]
        needed = fit_bytes(k, self.dim, job.compute.threads, self._frames.itemsize)
        job.compute.require(needed, f"On a node, fitting {k:,} centroids of {self.dim:,} columns")
        rows = self._frames.gather(sample, int((job.compute.memory - needed) * portion / 2))
        with self._frames.naming_bad_rows():
            self._dataset = job.backend.load(rows)

    def take(self, positions: Int64s) -> Matrix:
        with self._frames.naming_bad_rows():
            return self._dataset.take(positions)

    def gaps(self, centroids: Matrix, batch: Batch) -> Float64s:
        with self._frames.naming_bad_rows():
            return self._dataset.gaps(centroids, batch)

    def tally(self, centroids: Matrix, batch: Batch, *, exact: bool = False) -> Tally:
        with self._frames.naming_bad_rows():
            return self._dataset.tally(centroids, batch, exact=exact)
