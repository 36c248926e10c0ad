"""Runs a stage's function on a node that can reach its shards."""

import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from kmassets.backends.ray.cluster import Cluster
from kmassets.backends.ray.worker import Worker
from kmassets.core.errors import InputError
from kmassets.stages.job import Job
from kmassets.stages.parallel import in_order
from kmassets.stages.shards.audio import AudioShard
from kmassets.stages.shards.base import Shard
from kmassets.store.stamps import digest_of

T = TypeVar("T")
Work = Callable[[list[Shard], Job, Path], T]
"""Gets the shards, the node's job and a scratch folder there."""

_SAMPLED_BYTES = 2**16
_STORED_FRAMES_A_CALL, _AUDIO_FRAMES_A_CALL = 2**21, 2**17


def job_on(worker: Worker, *, skip_bad: bool = False) -> Job:
    """The worker's own job, which keeps its backend and its encoder from call to call."""
    job = worker.keep("job", None, lambda: Job(worker.compute))
    job.skip_bad = skip_bad
    return job


def scratch_on() -> Path:
    """Where a node spills. Spills have no names, so nothing is left there."""
    return Path(tempfile.gettempdir())


def _fingerprints(_worker: Worker, paths: Sequence[str]) -> dict[str, str]:
    """Of the paths that this node has: enough to tell a copy from another file of the same name."""
    found = {}
    for path in map(Path, paths):
        try:
            if path.is_dir():
                found[str(path)] = ""
                continue
            with path.open("rb") as file:
                head, size = file.read(_SAMPLED_BYTES), path.stat().st_size
                file.seek(max(0, size - _SAMPLED_BYTES))
                found[str(path)] = f"{size} {digest_of(head + file.read())}"
        except OSError:
            continue
    return found


def _run(worker: Worker, work: Work[T], shards: list[Shard], skip_bad: bool) -> T:  # noqa: FBT001
    return work([shard.arrived() for shard in shards], job_on(worker, skip_bad=skip_bad), scratch_on())


def parts_of(shard: Shard, most_frames: int) -> list[Shard]:
    """A surveyed shard cut between utterances into about equal parts. They carry none of its skipped inputs."""
    count = min(shard.size, math.ceil(shard.shape[0] / max(1, most_frames)) or 1)
    parts = [shard.select(indices) for indices in np.array_split(np.arange(shard.size), count)] if count else []
    for part in parts:
        part.skipped = []
    return parts


class Nodes:
    """A cluster, and what its nodes can see."""

    def __init__(self, cluster: Cluster, *, skip_bad: bool) -> None:
        self.cluster, self._skip_bad = cluster, skip_bad
        self._holders: dict[str, frozenset[str]] = {}

    def holders(self, paths: Sequence[str]) -> list[frozenset[str]]:
        """The nodes that have each file or folder."""
        if unknown := sorted(set(paths) - set(self._holders)):
            seen = self.cluster.on_every_node(_fingerprints, unknown)
            for path in unknown:
                copies = {node: found[path] for node, found in seen.items() if path in found}
                if len(set(copies.values())) > 1:
                    remedy = "Name the parts of a corpus as ranks, such as train_0_2.npy and train_1_2.npy"
                    raise InputError(path, "is a different file on different nodes", remedy)
                self._holders[path] = frozenset(copies)
        return [self._holders[path] for path in paths]

    def call(self, work: Work[T], shards: Sequence[Shard], *, also: Path | None = None, counted: bool = True) -> T:
        """Run on a node that has the shards' files, and the folder ``also``."""
        paths = [*(file for shard in shards for file in [shard.witness_file] if file), *([str(also)] if also else [])]
        nodes, what = frozenset(seat.node for seat in self.cluster.seats), "the work"
        for what, holders in zip(paths, self.holders(paths), strict=True):  # noqa: B007  The last is the one to name.
            if not (nodes := nodes & holders):
                break
        rows = sum(shard.shape[0] for shard in shards) if counted else 0
        travelling = [shard.travelling() for shard in shards]
        result: T = self.cluster.call(_run, work, travelling, self._skip_bad, what=what, nodes=nodes, rows=rows)
        return result

    def map_parts(self, work: Work[T], shards: Sequence[Shard]) -> Iterator[T]:
        """The results for parts of surveyed shards, in order."""
        width = len(self.cluster.seats)
        limit = _AUDIO_FRAMES_A_CALL if isinstance(shards[0], AudioShard) else _STORED_FRAMES_A_CALL
        most = min(limit, math.ceil(sum(shard.shape[0] for shard in shards) / width))
        parts = [part for shard in shards for part in parts_of(shard, most)]
        self.holders([part.witness_file for part in parts if part.witness_file])
        return in_order(lambda part: self.call(work, [part]), parts, 2 * width)
