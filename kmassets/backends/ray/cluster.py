"""Hands calls to workers, and redoes those whose worker dies. Callers get parallelism from their own threads."""

import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from kmassets.backends.ray.connection import connect, own_environment
from kmassets.backends.ray.worker import Shared, Worker
from kmassets.core.errors import InputError, KmassetsError

T = TypeVar("T")
_MOST_DEATHS = 3  # Of one worker, before its node is given up.


@dataclass(eq=False)
class Seat:
    """A worker's place on a node. The process in it may be replaced."""

    node: str
    name: str
    threads: int
    gpus: int
    sharing: int
    """The workers on its node."""
    actor: Any = None
    deaths: int = 0
    busy: bool = False


class Cluster:
    """Workers on every node that has cores, for as long as one job lasts.

    :param options: the arguments of ``Compute.choose`` on each node. Those that are None follow the node.
    """

    def __init__(self, address: str, options: Mapping[str, Any], threads: int, note: Callable[[str], object]) -> None:
        self._ray, self._options, self._note = connect(address, threads), options, note
        self._environment = own_environment() if address == "local" else {}
        self._changed = threading.Condition()
        self.rows: Counter[str] = Counter()
        """By the name of the node that handled them."""
        nodes = sorted((node for node in self._ray.nodes() if node["Alive"]), key=lambda node: node["NodeID"])
        self.seats = [seat for node in nodes for seat in self._seats_on(node)]
        if not self.seats:
            lacking = "GPUs" if options["device"].startswith("cuda") else "cores"
            raise InputError(address, f"no node of the Ray cluster has {lacking}", "Start one with `ray start`")
        # Whoever gets the first seat goes on to take the rest, so two jobs never wait for each other's.
        ready = self._actor(self.seats[0]).run.remote(bool)
        if not self._ray.wait([ready], timeout=15)[0]:
            note("Waiting for another job to free the Ray cluster.")
            self._ray.wait([ready])
        for seat in self.seats:
            self._actor(seat)

    def close(self) -> None:
        """Free the nodes."""
        for seat in self.seats:
            if seat.actor:
                self._ray.kill(seat.actor)

    def broadcast(self, value: object) -> Any:  # noqa: ANN401
        """An argument for many calls, which is stored once. Nodes may then fetch it from each other."""
        return self._ray.put(value)

    def share(self, slot: str, build: Callable[[Worker], object]) -> Shared:
        """See ``Worker.built``."""
        return Shared(slot, self.broadcast(build))

    def call(
        self,
        work: Callable[..., T],
        *arguments: object,
        what: str,
        nodes: Collection[str],
        prefer: Seat | None = None,
        rows: int = 0,
    ) -> T:
        """``work(worker, *arguments)`` on a node that can reach ``what``, and on ``prefer`` while that lives."""
        errors = self._ray.exceptions
        deaths = errors.RayActorError, errors.ActorUnschedulableError, errors.ObjectLostError, errors.OutOfMemoryError
        while True:
            with self._seated(what, nodes, prefer) as seat:
                try:
                    result = self._ray.get(self._actor(seat).run.remote(work, *arguments))
                except deaths:
                    self._replace(seat)
                    continue
                if isinstance(result, KmassetsError):
                    raise result
                with self._changed:
                    self.rows[seat.name] += rows
                return result  # type: ignore[no-any-return]

    def on_every_node(self, work: Callable[..., T], *arguments: object) -> dict[str, T]:
        """The answers of the nodes that live to give one."""

        def ask(node: str) -> list[tuple[str, T]]:
            try:
                return [(node, self.call(work, *arguments, what="", nodes=[node]))]
            except UnreachableError:
                return []

        nodes = list(dict.fromkeys(seat.node for seat in self.seats))
        with ThreadPoolExecutor(len(nodes) or 1) as pool:
            return dict(answer for answers in pool.map(ask, nodes) for answer in answers)

    def _seats_on(self, node: Mapping[str, Any]) -> list[Seat]:
        cores, device = int(node["Resources"].get("CPU", 0)), self._options["device"]
        gpus = 0 if device == "cpu" else int(node["Resources"].get("GPU", 0))
        count = min(cores, gpus if device.startswith("cuda") else max(1, gpus))
        threads = min(cores, self._options["threads"] or cores)
        name = f"{node['NodeManagerHostname']} ({node['NodeManagerAddress']}, node {node['NodeID'][:8]})"
        return [Seat(node["NodeID"], name, max(1, threads // count), min(1, gpus), count) for _ in range(count)]

    def _actor(self, seat: Seat) -> Any:  # noqa: ANN401
        if seat.actor is None:
            from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

            place = NodeAffinitySchedulingStrategy(seat.node, soft=False)
            kind = self._ray.remote(num_cpus=seat.threads, num_gpus=seat.gpus, scheduling_strategy=place)(Worker)
            options = {**self._options, "threads": seat.threads, "device": "cuda" if seat.gpus else "cpu"}
            seat.actor = kind.remote(options, seat.sharing, self._environment)
        return seat.actor

    @contextmanager
    def _seated(self, what: str, nodes: Collection[str], prefer: Seat | None) -> Iterator[Seat]:
        with self._changed:
            while True:
                able = [prefer] if prefer and prefer in self.seats else [s for s in self.seats if s.node in nodes]
                if not able:
                    raise UnreachableError.of(what)
                if free := [seat for seat in able if not seat.busy]:
                    seat = min(free, key=lambda seat: self.rows[seat.name])
                    seat.busy = True
                    break
                self._changed.wait()
        try:
            yield seat
        finally:
            with self._changed:
                seat.busy = False
                self._changed.notify_all()

    def _replace(self, seat: Seat) -> None:
        """A new process on the same node, or if that is gone or keeps killing them, the other nodes."""
        self._ray.kill(seat.actor)
        seat.actor, seat.deaths = None, seat.deaths + 1
        if seat.deaths < _MOST_DEATHS and any(n["Alive"] and n["NodeID"] == seat.node for n in self._ray.nodes()):
            self._note(f"The worker on {seat.name} died. Starting another.")
        else:
            self._note(f"Lost {seat.name}. The other nodes redo its work.")
            with self._changed:
                self.seats.remove(seat)


class UnreachableError(InputError):
    """No worker can see a file or folder."""

    @classmethod
    def of(cls, what: str) -> "UnreachableError":
        """With the cause and the remedy."""
        remedy = "Put it in a shared folder, or start a node where it is; then run again"
        return cls(what, "no living node of the Ray cluster can reach it", remedy)
