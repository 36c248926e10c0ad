"""What a stage is given to compute with. This one works on this machine, and ``ray.executor`` on a cluster."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Protocol, Self, TypeVar

from kmassets.backends.compute import Compute
from kmassets.core import objects
from kmassets.core.arrays import Int64s
from kmassets.core.backend import Backend, Dataset
from kmassets.core.codebook import FrameKind
from kmassets.core.errors import BadFilesError, Problem
from kmassets.core.rows import Batch, Rows
from kmassets.execution.progress import Advance, Reporter
from kmassets.frontends import FrontEnd, is_encoder, open_front_end
from kmassets.store.ownership import Overwrite
from kmassets.store.receipt import Receipt
from kmassets.store.stamps import hash_files
from kmassets.store.task import Draft, Task

LONG_RUN_SECONDS = 900
_GAINS = {"16bit": "about 1 label in 1,000 changes", "8bit": "about 2 in 100 change"}


class Portable(Protocol):
    """What an executor needs of a shard to send work to where its frames are. ``corpus.shards`` has the meanings."""

    skipped: list[Problem]

    @property
    def size(self) -> int: ...  # noqa: D102
    @property
    def shape(self) -> tuple[int, int]: ...  # noqa: D102
    @property
    def frames_a_call(self) -> int: ...  # noqa: D102
    @property
    def witness_file(self) -> str | None: ...  # noqa: D102
    def select(self, indices: Int64s) -> Self: ...  # noqa: D102
    def travelling(self) -> Self: ...  # noqa: D102
    def arrived(self) -> Self: ...  # noqa: D102


T = TypeVar("T")
F = TypeVar("F")
S = TypeVar("S", bound=Portable)
Call = Callable[[list[S], "Executor", Path, Advance], T]
"""Work on some shards, given the executor and a scratch folder of the machine that it runs on."""
Naming = Callable[[], AbstractContextManager[object]]
"""Turns an error about a numbered row into one that names its file."""


class Share(NamedTuple):
    """The part of a fit's rows that one machine holds."""

    rows: slice
    sample: Batch
    """The fit's sample, numbered from the first of those rows."""
    portion: float
    """How much of that machine's memory it may take."""


Gather = Callable[[list[S], "Executor", Path, Share], tuple[Rows, Naming]]


@dataclass
class Executor(AbstractContextManager["Executor"]):
    """Serves one command or one Dagster step. It takes devices when it first computes, and holds them to its exit."""

    compute: Compute
    reporter: Reporter = field(default_factory=Reporter)
    skip_bad: bool = False
    overwrite: Overwrite = Overwrite.NOTHING
    most_devices: int | None = None
    checkpoint_seconds: float = 30
    opened: tuple[FrameKind, FrontEnd] | None = None
    """The front end that was last asked for."""

    def __post_init__(self) -> None:
        self._held, self._encoded_seconds = ExitStack(), 0.0

    def __enter__(self) -> Self:
        self._held.enter_context(objects.blocks.using_disk())
        return self

    def __exit__(self, *_: object) -> None:
        if "kmassets.frontends.audio" in sys.modules:  # Importing it only for this would cost time.
            from kmassets.frontends.audio import release_recordings  # It waits for another thread's import.

            release_recordings()
        self._held.close()

    @cached_property
    def devices(self) -> list[str]:
        """The devices taken for this work: ``["cpu"]``, or GPUs."""
        devices = self._held.enter_context(self.compute.devices(self.most_devices))
        if devices != ["cpu"]:
            self.reporter.note(f"Computing on {', '.join(devices)}.")
        return devices

    @cached_property
    def backend(self) -> Backend:
        """The backend of the devices."""
        return self.compute.backend_on(self.devices)

    def front_end(self, kind: FrameKind) -> FrontEnd:
        """Open a front end, or reuse the last one, since an encoder takes seconds to load."""
        if self.opened is None or self.opened[0] != kind:
            device = "cpu"
            if is_encoder(kind):
                device = self.devices[0]
                self.reporter.note(f"Loading {kind.front_end}.")
            compute = self.compute
            self.opened = kind, open_front_end(kind, device=device, threads=compute.threads, memory=compute.memory)
            if (asked := kind.options.get("precision", "float32")) != (used := self.opened[1].precision):
                self.reporter.note(f"The encoder computes in {used}, since {asked} would be no quicker on {device}.")
        return self.opened[1]

    def count_encoded(self, front_end: FrontEnd, seconds: float) -> None:
        """Once there has been much audio, mention any quicker precision."""
        before, self._encoded_seconds = self._encoded_seconds, self._encoded_seconds + seconds
        if front_end.quicker and before < LONG_RUN_SECONDS <= self._encoded_seconds:
            choices = ", or ".join(f"precision={each} ({_GAINS[each]})" for each in front_end.quicker)
            self.reporter.note(f"The encoder is quicker with the option {choices}.")

    def block_rows(self, dim: int) -> int:
        """How many rows to handle at once: many, but few enough that float64 copies of them fit the budget."""
        return max(256, min(2**18, min(self.compute.memory // 64, 2**25 * self.compute.threads) // max(dim, 1)))

    def prepare(self, *, on_device: bool) -> None:
        """Take what other runs may be waiting for. It is taken before any output's lock, never after.

        In that order, two runs cannot each hold what the other awaits.
        """
        if on_device:
            _ = self.devices

    def ensure(self, task: Task[F], make: Callable[[Draft], F], *, on_device: bool = True) -> Receipt[F]:
        """Do the task if it is out of date. ``on_device`` says whether it may compute on a GPU."""
        if task.why_stale():
            self.prepare(on_device=on_device)
        return task.ensure(make, self.overwrite, self.hash_files)

    def tolerate(self, problems: Sequence[Problem]) -> None:
        """Raise for bad inputs, unless the user said to skip them."""
        if problems and not self.skip_bad:
            raise BadFilesError(problems)

    @property
    def width(self) -> int:
        """How many ranks or speakers to work on at once. Here each uses every core."""
        return 1

    @property
    def processes(self) -> int:
        """How many processes may be started here for fits that are too small to keep threads busy."""
        return self.compute.threads if self.devices == ["cpu"] else 1

    def call(
        self,
        work: Call[S, T],
        shards: Sequence[S],
        scratch: Path,
        advance: Advance,
        *,
        writes: bool = False,  # noqa: ARG002
    ) -> T:
        """Run where the shards' files are. Work that ``writes`` must be given this very scratch folder."""
        return work(list(shards), self, scratch, advance)

    def stream(self, work: Call[S, Iterable[T]], shards: Sequence[S], scratch: Path, advance: Advance) -> Iterator[T]:
        """What the work yields for surveyed shards, in order. It may be given them in several parts."""
        yield from work(list(shards), self, scratch, advance)

    def sample(
        self, gather: Gather[S], shards: Sequence[S], scratch: Path, sample: Batch
    ) -> tuple[Rows | Dataset, Naming]:
        """A sample of surveyed, stored shards, as the k-means loop reads it."""
        return gather(list(shards), self, scratch, Share(slice(None), sample, 1))

    def hash_files(self, paths: Sequence[str], stopped: Callable[[], bool]) -> list[str | None]:
        """Hash input files, on a machine that has them."""
        return hash_files(paths, stopped)

    def elsewhere(self, work: Callable[[], T]) -> list[T]:  # noqa: ARG002
        """What the work gives on each other machine."""
        return []
