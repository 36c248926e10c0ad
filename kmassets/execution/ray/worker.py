"""What runs on a node: one long-lived process for its cores, or one for each of its GPUs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from kmassets.backends.compute import Compute
from kmassets.core.errors import KmassetsError
from kmassets.execution.ray.connection import set_environment

T = TypeVar("T")


@dataclass(frozen=True)
class Shared:
    """A way to build something large on a worker. It travels only to a worker that has not built it yet."""

    slot: str
    reference: Any


class Worker:
    """Holds what calls build, such as mapped shards, for the calls after them."""

    def __init__(self, options: Mapping[str, Any], sharing: int, environment: Mapping[str, str | None]) -> None:
        set_environment(environment)
        memory = Compute.choose(memory=options["memory"]).memory // sharing
        self.compute = Compute.choose(**{**options, "memory": memory})
        self._kept: dict[str, tuple[object, Any]] = {}

    def keep(self, slot: str, key: object, build: Callable[[], T]) -> T:
        """What the slot holds for this key. Building for another key frees what it held."""
        if slot not in self._kept or self._kept[slot][0] != key:
            self._kept.pop(slot, None)
            self._kept[slot] = key, build()
        kept: T = self._kept[slot][1]
        return kept

    def built(self, shared: Shared) -> Any:  # noqa: ANN401
        """The result of the function that the driver shared, called once with this worker."""
        import ray

        return self.keep(shared.slot, shared.reference.hex(), lambda: ray.get(shared.reference)(self))

    def run(self, work: Callable[..., T], *arguments: object) -> T | KmassetsError:
        """Our errors are returned, since Ray would wrap them in a traceback."""
        try:
            return work(self, *arguments)
        except KmassetsError as error:
            return error
