"""Which executor a run gets."""

from kmassets.backends.compute import Compute
from kmassets.execution.executor import Executor
from kmassets.execution.progress import Reporter
from kmassets.store.ownership import Overwrite


def open_executor(
    compute: Compute, reporter: Reporter | None, overwrite: Overwrite, *, skip_bad: bool, most_devices: int | None
) -> Executor:
    """Make the local or the Ray executor, to be used in a ``with``."""
    kind = Executor
    if compute.ray_address:
        from kmassets.execution.ray.executor import RayExecutor

        kind = RayExecutor
    return kind(compute, reporter or Reporter(), skip_bad, overwrite, most_devices)
