"""What every asset is given: the processors or GPUs to compute on."""

from dataclasses import replace

import dagster as dg

from kmassets.backends.compute import Compute
from kmassets.project.settings import ComputeSettings


class ComputeResource(dg.ConfigurableResource["ComputeResource"]):
    """The Dagster resource that says where a project's assets compute. Give it to ``build_definitions``.

    It takes the place of the whole of ``[compute]``, and has the same keys: ``device`` (``auto``, ``cpu``, ``cuda`` or
    ``cuda:N``), the number of ``threads``, a ``memory`` budget such as ``"16GB"``, the ``gpu_kernel``, and the
    ``ray_address`` of a cluster to work on.
    """

    device: str = "auto"
    threads: int | None = None
    memory: str | None = None
    gpu_kernel: str = "auto"
    ray_address: str | None = None

    @classmethod
    def of(cls, settings: ComputeSettings) -> "ComputeResource":
        """Make the resource that a project's ``[compute]`` describes."""
        values = settings.model_dump(exclude_none=True)
        return cls(**{name: str(value) if name == "memory" else value for name, value in values.items()})  # type: ignore[arg-type]

    def compute(self, runs: int = 1) -> Compute:
        """Choose the share of one of ``runs`` at once on this machine. Only what was left unset is divided."""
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
