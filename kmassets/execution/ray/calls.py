"""What the Ray executor runs on a node."""

import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

from kmassets.core import files
from kmassets.core.arrays import Float64s, Int64s, Labels, Matrix
from kmassets.core.backend import Tally
from kmassets.core.rows import Batch
from kmassets.execution.executor import Call, Executor, Gather, Portable, Share
from kmassets.execution.progress import Advance
from kmassets.execution.ray.worker import Worker
from kmassets.store.stamps import digest_of, hash_files

T = TypeVar("T")
S = TypeVar("S", bound=Portable)
_SAMPLED_BYTES = 2**16


def _executor(worker: Worker, *, skip_bad: bool = False) -> Executor:
    """Give the worker's own executor, which keeps its backend and its encoder from call to call."""
    executor = worker.keep("executor", None, lambda: Executor(worker.compute))
    executor.skip_bad = skip_bad
    return executor


def _scratch() -> Path:
    """Give the folder for a node's temporary files. They have no names, so nothing is left there."""
    return Path(tempfile.gettempdir())


def run(worker: Worker, work: Call[S, T], shards: list[S], scratch: Path | None, skip_bad: bool) -> tuple[T, int]:  # noqa: FBT001
    """Do some work on its shards. Return its result, and how far it advanced."""
    amounts: list[int] = []
    arrived = [shard.arrived() for shard in shards]
    return work(arrived, _executor(worker, skip_bad=skip_bad), scratch or _scratch(), amounts.append), sum(amounts)


def collected(
    work: Call[S, Iterable[T]], shards: list[S], executor: Executor, scratch: Path, advance: Advance
) -> list[T]:
    """Do work that yields its results, and return them as one list."""
    return list(work(shards, executor, scratch, advance))


def answer(_worker: Worker, work: Callable[[], T]) -> T:
    """Call a function that needs nothing of the worker's."""
    return work()


def digests(_worker: Worker, paths: Sequence[str]) -> list[str | None]:
    """Hash files that this node has."""
    return hash_files(paths)


def fingerprints(_worker: Worker, paths: Sequence[str]) -> dict[str, str]:
    """Fingerprint the paths that this node has, well enough to tell a copy from another file of the same name."""
    found = {}
    for path in map(files.as_path, paths):
        try:
            if files.address_of(path):
                found[str(path)] = str(files.stat(path))
                continue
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


class NodeRows:
    """A share of a fit's sample. Only on its node is it known which file and utterance a bad row belongs to."""

    def __init__(self, gather: Gather[S], parts: list[S], share: Share, worker: Worker) -> None:
        executor = _executor(worker)
        rows, self._naming = gather([part.arrived() for part in parts], executor, _scratch(), share)
        self.count, self.dim = rows.count, rows.dim
        with self._naming():
            self._dataset = executor.backend.load(rows)

    def take(self, positions: Int64s) -> Matrix:
        """See ``Dataset``."""
        with self._naming():
            return self._dataset.take(positions)

    def labels(self, centroids: Matrix, batch: Batch) -> Labels:
        """See ``Dataset``."""
        with self._naming():
            return self._dataset.labels(centroids, batch)

    def gaps(self, centroids: Matrix, batch: Batch) -> Float64s:
        """See ``Dataset``."""
        with self._naming():
            return self._dataset.gaps(centroids, batch)

    def tally(self, centroids: Matrix, batch: Batch, *, exact: bool = False) -> Tally:
        """See ``Dataset``."""
        with self._naming():
            return self._dataset.tally(centroids, batch, exact=exact)
