"""What every asset is given: the project, and the processors or GPUs to compute on."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import dagster as dg

from kmassets.backends.compute import Compute
from kmassets.core.errors import KmassetsError
from kmassets.project.project import Project
from kmassets.project.run import Run
from kmassets.project.settings import ComputeSettings


class ComputeResource(dg.ConfigurableResource["ComputeResource"]):
    """Threads, memory, devices and any Ray cluster. They default to ``[compute]``."""

    device: str = "auto"
    threads: int | None = None
    memory: str | None = None
    gpu_kernel: str = "auto"
    ray_address: str | None = None

    @classmethod
    def of(cls, settings: ComputeSettings) -> "ComputeResource":
        """As a project's file has it."""
        values = settings.model_dump(exclude_none=True)
        return cls(**{name: str(value) if name == "memory" else value for name, value in values.items()})  # type: ignore[arg-type]

    def compute(self, runs: int = 1) -> Compute:
        """The choice for one of ``runs`` at once on this machine. Only what was left unset is divided."""
        whole = Compute.choose(**{name: getattr(self, name) for name in ComputeSettings.model_fields})
        threads = self.threads or max(1, whole.threads // runs)
        return replace(whole, threads=threads, memory=whole.memory if self.memory else whole.memory // runs)


def runs_at_once(instance: dg.DagsterInstance, queued: int) -> int:
    """How many of some queued runs share this machine. Other launchers than the default give each a container."""
    launcher = None if instance.is_ephemeral else instance.get_ref().run_launcher_data
    if launcher is None or launcher.class_name != dg.DefaultRunLauncher.__name__:
        return 1
    queue = instance.get_concurrency_config().run_queue_config
    return min(queued, queue.max_concurrent_runs) if queue and queue.max_concurrent_runs > 0 else queued


_latest: dict[str, tuple[str, dict[bool, Run]]] = {}


def run_of(config: str, run_id: str, *, alone: bool = False, begun: Run | None = None) -> Run:
    """Made once for each Dagster run, so that its steps list the corpus once and agree on it."""
    if config not in _latest or _latest[config][0] != run_id:
        _latest[config] = run_id, {}
    runs = _latest[config][1]
    if alone not in runs:
        runs[alone] = begun or Run(Project(config), alone=alone)
    return runs[alone]


@contextmanager
def reported_failures() -> Iterator[None]:
    """Show our errors in the UI as their message."""
    try:
        yield
    except KmassetsError as error:
        raise dg.Failure(str(error), allow_retries=False) from error
