"""Runs a stage's calls on the nodes that can reach their shards."""

import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from kmassets.core.backend import Dataset
from kmassets.core.errors import InputError
from kmassets.core.rows import Batch, Rows
from kmassets.execution.executor import Call, Executor, Gather, Naming, Portable, Share
from kmassets.execution.parallel import in_order
from kmassets.execution.progress import Advance
from kmassets.execution.ray import calls
from kmassets.execution.ray.cluster import Cluster, UnreachableError
from kmassets.execution.ray.dataset import RayDataset, Stretch
from kmassets.execution.ray.shares import deal, parts_of

T = TypeVar("T")
S = TypeVar("S", bound=Portable)


class RayExecutor(Executor):
    """An executor whose work is done by a Ray cluster. It connects when there first is work."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._cluster: Cluster | None = None
        self._connecting = threading.Lock()
        self._holders: dict[str, frozenset[str]] = {}

    @property
    def cluster(self) -> Cluster:
        """The job's workers, which are started at first use."""
        with self._connecting:
            if self._cluster is None:
                address, options = self.compute.ray_address or "", self.compute.node_options or {}
                self._cluster = Cluster(address, options, self.compute.threads, self.reporter.note)
                self._held.callback(self._leave, self._cluster)
            return self._cluster

    def _leave(self, cluster: Cluster) -> None:
        cluster.close()
        for name, rows in sorted(cluster.rows.items()):
            self.reporter.note(f"Ray node {name} handled {rows:,} rows.")

    def prepare(self, *, on_device: bool) -> None:  # noqa: ARG002
        """Take the cluster's workers, which other runs may be waiting for."""
        _ = self.cluster

    @property
    def width(self) -> int:
        """How many ranks or speakers to work on at once: one for each worker."""
        return len(self.cluster.seats)

    @property
    def processes(self) -> int:
        """How many processes may fit on this machine: no more than one, since the nodes do all fits."""
        return 1

    def call(
        self, work: Call[S, T], shards: Sequence[S], scratch: Path, advance: Advance, *, writes: bool = False
    ) -> T:
        """Run the work on a node that can reach the shards, and the scratch folder if it ``writes``."""
        paths = [*filter(None, (shard.witness_file for shard in shards)), *([str(scratch)] if writes else [])]
        arguments = work, [shard.travelling() for shard in shards], scratch if writes else None, self.skip_bad
        result: T
        result, amount = self._near(paths, calls.run, *arguments, rows=sum(shard.shape[0] for shard in shards))
        advance(amount)
        return result

    def stream(self, work: Call[S, Iterable[T]], shards: Sequence[S], scratch: Path, advance: Advance) -> Iterator[T]:
        """Cut the shards into parts for the workers, and yield their results in order."""
        each = math.ceil(sum(shard.shape[0] for shard in shards) / self.width)
        parts = [part for shard in shards for part in parts_of(shard, min(shard.frames_a_call, each))]
        self._holders_of([part.witness_file for part in parts if part.witness_file])

        def call(part: S) -> list[T]:
            return self.call(partial(calls.collected, work), [part], scratch, advance)

        for results in in_order(call, parts, 2 * self.width):
            yield from results

    def sample(
        self, gather: Gather[S], shards: Sequence[S], scratch: Path, sample: Batch
    ) -> tuple[Rows | Dataset, Naming]:
        """Deal a fit's rows to the nodes that can reach them. Rows that are only in memory stay here."""
        if not all(shard.witness_file for shard in shards if shard.size):
            return super().sample(gather, shards, scratch, sample)
        shares, stretches = deal(shards, list(self.cluster.seats), self._holders_of), []
        for dealt in shares:
            window = sample.window(dealt.start, dealt.stop)
            portion = (dealt.stop - dealt.start) / sum(s.stop - s.start for s in shares if s.seat is dealt.seat)
            share = Share(slice(dealt.start, dealt.stop), window, portion * 2 / 3)  # Ray takes the rest.
            load = partial(calls.NodeRows, gather, [part.travelling() for part in dealt.parts], share)
            what = dealt.parts[0].witness_file or ""
            stretches.append(Stretch(window.first, window.first + window.size, load, what, dealt.nodes, dealt.seat))
        dim = max(shard.shape[1] for shard in shards if shard.shape[0])
        return RayDataset(self.cluster, stretches, dim), nullcontext

    def hash_files(self, paths: Sequence[str], stopped: Callable[[], bool]) -> list[str | None]:
        """Hash input files on a node, so that this machine never reads the corpus. One that it lacks has no digest."""
        with suppress(UnreachableError):
            if not stopped():
                return self._near(paths[:1], calls.digests, paths)
        return [None] * len(paths)

    def elsewhere(self, work: Callable[[], T]) -> list[T]:
        """Call a function on each node, and list the answers."""
        return list(self.cluster.on_every_node(calls.answer, work).values())

    def _near(self, paths: Sequence[str], work: Callable[..., T], *arguments: object, rows: int = 0) -> T:
        """Call on a node that has all of these paths."""
        nodes, what = frozenset(seat.node for seat in self.cluster.seats), "the work"
        for what, holders in zip(paths, self._holders_of(paths), strict=True):  # noqa: B007  The last is the one to name.
            if not (nodes := nodes & holders):
                break
        return self.cluster.call(work, *arguments, what=what, nodes=nodes, rows=rows)

    def _holders_of(self, paths: Sequence[str]) -> list[frozenset[str]]:
        """The nodes that have each file or folder."""
        if unknown := sorted(set(paths) - set(self._holders)):
            seen = self.cluster.on_every_node(calls.fingerprints, unknown)
            for path in unknown:
                copies = {name: found[path] for name, found in seen.items() if path in found}
                if len(set(copies.values())) > 1:
                    remedy = "Name the parts of a corpus as ranks, such as train_0_2.npy and train_1_2.npy"
                    raise InputError(path, "is a different file on different nodes", remedy)
                self._holders[path] = frozenset(copies)
        return [self._holders[path] for path in paths]
