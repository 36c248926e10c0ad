"""What every stage is told besides its own arguments, and how it reports."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import cached_property
from typing import TYPE_CHECKING

from kmassets.backends.compute import Compute
from kmassets.core.backend import Backend
from kmassets.core.errors import BadFilesError, InputError, KmassetsError
from kmassets.core.model import FrameKind
from kmassets.frontends import FrontEnd, is_encoder, open_front_end
from kmassets.store.receipt import Facts, Receipt
from kmassets.store.task import Draft, Task

if TYPE_CHECKING:
    from kmassets.stages.cluster.nodes import Nodes

_LOG = logging.getLogger("kmassets")

Advance = Callable[[int], None]


class Reporter:
    """Tells of long work in plain lines, a few a minute."""

    def __init__(self, note: Callable[[str], object] = _LOG.info) -> None:
        self.note = note

    @contextmanager
    def progress(self, work: str, total: int, unit: str) -> Iterator[Advance]:
        """Yield a function to call with each amount done."""
        started = told = time.monotonic()
        done = first = 0

        def advance(amount: int) -> None:
            nonlocal done, told, started, first
            done, now = done + amount, time.monotonic()
            if not first:  # The first amount also waited for a model to load or kernels to compile.
                started, first = now, done
            if done and now - told > 10:
                told, line = now, f"{work}: {done:,} of {total:,} {unit}"
                if first < done < total and now - started > 5:
                    left = (now - started) * (total - done) / (done - first)
                    line += f", about {timedelta(seconds=round(left))} left"
                self.note(line)

        yield advance


class OutOfDateError(KmassetsError):
    """Something is needed that is still to be done."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(name, reason)
        self.name, self.reason = name, reason

    def __str__(self) -> str:
        return f"{self.name} is missing or out of date: {self.reason}. Materialize it first, or use `kmassets run`."


@dataclass
class Job(AbstractContextManager["Job"]):
    """One command, or one Dagster step. It takes devices when it first computes, and holds them until it exits."""

    compute: Compute
    reporter: Reporter = field(default_factory=Reporter)
    skip_bad: bool = False
    only_check: bool = False
    """Raise ``OutOfDateError`` instead of doing any work."""
    most_devices: int | None = None
    checkpoint_seconds: float = 30

    def __post_init__(self) -> None:
        self._held = ExitStack()
        self._front_end: tuple[FrameKind, FrontEnd] | None = None

    def __exit__(self, *_: object) -> None:
        self._held.close()

    def checking(self) -> "Job":
        """The same job, but one that does no work."""
        return replace(self, only_check=True)

    @cached_property
    def devices(self) -> list[str]:
        """``["cpu"]``, or GPUs."""
        devices = self._held.enter_context(self.compute.devices(self.most_devices))
        if devices != ["cpu"]:
            self.reporter.note(f"Computing on {', '.join(devices)}.")
        return devices

    @cached_property
    def backend(self) -> Backend:
        """The backend of the devices."""
        return self.compute.backend_on(self.devices)

    @cached_property
    def nodes(self) -> "Nodes | None":
        """The Ray cluster that does the heavy work, if there is one."""
        compute = self.compute
        if compute.ray_address is None or compute.node_options is None:
            return None
        from kmassets.backends.ray.cluster import Cluster
        from kmassets.stages.cluster.nodes import Nodes

        cluster = Cluster(compute.ray_address, compute.node_options, compute.threads, self.reporter.note)

        @self._held.callback
        def leave() -> None:
            cluster.close()
            for name, rows in sorted(cluster.rows.items()):
                self.reporter.note(f"Ray node {name} handled {rows:,} rows.")

        return Nodes(cluster, skip_bad=self.skip_bad)

    @property
    def width(self) -> int:
        """How many ranks or speakers to work on at once. Without a cluster, one uses every core."""
        return len(self.nodes.cluster.seats) if self.nodes else 1

    def hash_limit(self, limit: int | None = None) -> int | None:
        """The driver of a cluster leaves reading inputs to the nodes."""
        return 0 if self.compute.ray_address else limit

    def front_end(self, kind: FrameKind) -> FrontEnd:
        """Opened once, since an encoder takes seconds to load."""
        if self._front_end is None or self._front_end[0] != kind:
            device = "cpu"
            if is_encoder(kind):
                device = self.devices[0]
                self.reporter.note(f"Loading {kind.front_end}.")
            self._front_end = kind, open_front_end(kind, device=device, threads=self.compute.threads)
        return self._front_end[1]

    def block_rows(self, dim: int) -> int:
        """How many rows to handle at once: many, but few enough that float64 copies of them fit the budget."""
        return max(256, min(2**18, min(self.compute.memory // 64, 2**25 * self.compute.threads) // max(dim, 1)))

    def stale(self, task: Task) -> bool:
        """Whether ``ensure`` would do the task."""
        reason = task.why_stale()
        if reason and self.only_check:
            raise OutOfDateError(f"{task.folder.name}/{task.name}", reason)
        return reason is not None

    def ensure(self, task: Task, make: Callable[[Draft], Facts], *, force: str | None = None) -> Receipt:
        """Do the task if it is out of date. Inputs that an earlier run skipped are bad inputs still."""

        def timed(draft: Draft) -> Facts:
            started = time.monotonic()
            return make(draft) | {"seconds": round(time.monotonic() - started, 3)}

        if self.only_check and force:
            raise OutOfDateError(f"{task.folder.name}/{task.name}", force)
        found = task.last if self.only_check and not self.stale(task) else None
        receipt = found or task.ensure(timed, force=force)
        self.tolerate(receipt.skipped)
        return receipt

    def tolerate(self, problems: Sequence[InputError]) -> None:
        """Raise for bad inputs, unless the user said to skip them."""
        if problems and not self.skip_bad:
            raise BadFilesError(problems)


def problem_facts(problems: Sequence[InputError]) -> list[tuple[str, str, str]]:
    """Bad inputs as a receipt's ``skipped``."""
    return [(problem.place, problem.cause, problem.remedy) for problem in problems]
