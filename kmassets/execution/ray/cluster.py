"""Hands calls to workers, and redoes those whose worker dies. Callers get parallelism from their own threads."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

from kmassets.core.errors import InputError, KmassetsError
from kmassets.execution.ray.connection import connect, own_environment
from kmassets.execution.ray.nodes import Node, usable_nodes
from kmassets.execution.ray.worker import Shared, Worker

T = TypeVar("T")
_MOST_DEATHS = 3  # Of one worker, before its node is given up.
_PATIENCE_SECONDS = 15  # For a worker to start.
_SETTLING_SECONDS = 3  # For the cores of a job that has just ended to show as free.
_POLL_SECONDS = 0.2
_PING_SECONDS = 15
_ASIDE = "aside"
"""A worker's second thread, which answers short questions while the first computes."""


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
    """Workers on the free cores of every usable node, for as long as one job lasts.

    :param options: the arguments of ``Compute.choose`` on each node. Those that are None follow the node.
    """

    def __init__(self, address: str, options: Mapping[str, Any], threads: int, note: Callable[[str], object]) -> None:
        self._ray, self._options, self._note = connect(address, threads), options, note
        self._environment = own_environment() if address == "local" else {}
        self._changed = threading.Condition()
        self.rows: Counter[str] = Counter()
        """By the name of the node that handled them."""
        self._address = address
        self.seats: list[Seat] = []
        try:
            self._take_seats(usable_nodes(self._ray, address, options["device"], note))
        except BaseException:
            self.close()
            raise

    def _take_seats(self, nodes: list[Node]) -> None:
        """Start the workers. If another job takes some cores first, give all back, so that two never deadlock."""
        patience, say = _PATIENCE_SECONDS, cache(self._note)
        while True:
            self.seats = self._free_seats(nodes, say)
            if self._started(self.seats[:1], patience) and self._started(self.seats, patience):
                break
            say("Waiting for Ray to start the workers: another job may have taken their cores.")
            self.close()
            patience *= 2
        for node in nodes:
            own, whole = [seat for seat in self.seats if seat.node == node.id], self._seats_on(node, node.resources)
            if not own:
                self._note(f"Left out Ray node {node.name}: other jobs hold it.")
            elif _size(own) != _size(whole):
                (cores, gpus), (all_cores, all_gpus) = _size(own), _size(whole)
                used = f"{cores} of {all_cores} cores" + f" and {gpus} of {all_gpus} GPUs" * bool(all_gpus)
                self._note(f"Using {used} on Ray node {node.name}: other jobs hold the rest.")

    def _free_seats(self, nodes: list[Node], say: Callable[[str], object]) -> list[Seat]:
        """Find the places for workers that no other job holds. Wait only while there are none."""
        from ray._private.state import available_resources_per_node

        whole = _size([seat for node in nodes for seat in self._seats_on(node, node.resources)])
        began = none_free = time.monotonic()
        while True:
            free = available_resources_per_node()
            seats = [seat for node in nodes for seat in self._seats_on(node, free.get(node.id, {}))]
            if not seats:
                none_free = time.monotonic()
                if not any(self._lives(node.id) for node in nodes):
                    raise InputError(self._address, "the Ray cluster has lost its nodes", "Start them, and run again")
                if none_free - began > _SETTLING_SECONDS:
                    say("Waiting for another job to free the Ray cluster.")
            elif _size(seats) == whole or time.monotonic() - none_free > _SETTLING_SECONDS:
                return seats
            time.sleep(_POLL_SECONDS)

    def _started(self, seats: list[Seat], patience: float) -> bool:
        """Wait for the seats' workers to start. One that died counts as started, and its first call replaces it."""
        answers = [self._actor(seat).run.remote(bool) for seat in seats]
        return not self._ray.wait(answers, num_returns=len(answers), timeout=patience)[1]

    def _lives(self, node: str) -> bool:
        return any(each["Alive"] and each["NodeID"] == node for each in self._ray.nodes())

    def close(self) -> None:
        """Free the nodes."""
        for seat in self.seats:
            if seat.actor:
                self._ray.kill(seat.actor)

    def broadcast(self, value: object) -> Any:  # noqa: ANN401
        """An argument for many calls, which is stored once. Nodes may then fetch it from each other."""
        return self._ray.put(value)

    def share(self, slot: str, build: Callable[[Worker], object]) -> Shared:
        """Store a function that each worker calls once to build something large. See ``Worker.built``."""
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
                    if seat.actor is None and not self._started([seat], _PATIENCE_SECONDS):
                        self._note(f"Waiting for a new worker on {seat.name}: another job may have taken its cores.")
                    result = self._result(seat.actor, seat.actor.run.remote(work, *arguments))
                except deaths as death:
                    self._replace(seat, death)
                    continue
                except errors.RayTaskError as error:
                    if not isinstance(error.cause, ImportError):
                        raise
                    cause = f"it lacks a library ({error.cause})"
                    raise InputError(f"Ray node {seat.name}", cause, "Install the same kmassets there") from None
                if isinstance(result, InputError) and result.place == "device":
                    raise InputError(f"Ray node {seat.name}", result.cause, result.remedy)
                if isinstance(result, KmassetsError):
                    raise result
                with self._changed:
                    self.rows[seat.name] += rows
                return result  # type: ignore[no-any-return]

    def on_every_node(self, work: Callable[..., T], *arguments: object) -> dict[str, T]:
        """Call a function on each node, and return the answers of those that live to give one."""

        def ask(seat: Seat) -> list[tuple[str, T]]:
            # Waiting for a worker to be free would hold every node's next rank until the slowest had done its own.
            with suppress(self._ray.exceptions.RayError):  # ``call`` deals with every kind of failure.
                if actor := seat.actor:
                    answer = self._result(actor, actor.run.options(concurrency_group=_ASIDE).remote(work, *arguments))
                    if not isinstance(answer, KmassetsError):
                        return [(seat.node, answer)]
            try:
                return [(seat.node, self.call(work, *arguments, what="", nodes=[seat.node]))]
            except UnreachableError:
                return []

        seats = {seat.node: seat for seat in self.seats}.values()
        with ThreadPoolExecutor(len(seats) or 1) as pool:
            return dict(answer for answers in pool.map(ask, seats) for answer in answers)

    def _result(self, actor: Any, answer: Any) -> Any:  # noqa: ANN401
        """Wait for a worker's answer, and keep speaking to the worker meanwhile.

        After a short outage, the worker may have dropped the connection. Left idle, we would learn it in five minutes.
        """
        while True:
            try:
                return self._ray.get(answer, timeout=_PING_SECONDS)
            except self._ray.exceptions.GetTimeoutError:
                actor.run.options(concurrency_group=_ASIDE).remote(bool)

    def _seats_on(self, node: Node, resources: Mapping[str, float]) -> list[Seat]:
        cores, device = int(resources.get("CPU", 0)), self._options["device"]
        gpus = 0 if device == "cpu" else int(resources.get("GPU", 0))
        count = min(cores, gpus if device.startswith("cuda") else max(1, gpus))
        threads = min(cores, self._options["threads"] or cores)
        return [Seat(node.id, node.name, max(1, threads // count), min(1, gpus), count) for _ in range(count)]

    def _actor(self, seat: Seat) -> Any:  # noqa: ANN401
        if seat.actor is None:
            from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

            place = NodeAffinitySchedulingStrategy(seat.node, soft=False)
            needs = {"num_cpus": seat.threads, "num_gpus": seat.gpus, "scheduling_strategy": place}
            kind = self._ray.remote(**needs, concurrency_groups={_ASIDE: 1})(Worker)
            # Under auto, a worker that cannot use its GPU goes on with its cores, as a local job does.
            device = self._options["device"].partition(":")[0] if seat.gpus else "cpu"
            options = {**self._options, "threads": seat.threads, "device": device}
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

    def _replace(self, seat: Seat, death: Exception) -> None:
        """Restart a dead worker on its node, or give the node up if it is gone or its workers keep dying."""
        self._ray.kill(seat.actor)
        seat.actor, seat.deaths = None, seat.deaths + 1
        if seat.deaths < _MOST_DEATHS and self._lives(seat.node):
            self._note(f"The worker on {seat.name} died or was cut off. Starting another.")
            return
        with self._changed:
            if self.seats == [seat]:  # It stays, so that there is always one.
                why = "its workers keep dying" if self._lives(seat.node) else "it is gone"
                cause = f"{why}, and no other node is left ({type(death).__name__})"
                remedy = "See Ray's logs on that node, and run again: finished work is kept"
                raise InputError(f"Ray node {seat.name}", cause, remedy) from None
            self.seats.remove(seat)
        self._note(f"Lost {seat.name}. The other nodes redo its work.")


def _size(seats: list[Seat]) -> tuple[int, int]:
    """Count the cores and the GPUs of some seats."""
    return sum(seat.threads for seat in seats), sum(seat.gpus for seat in seats)


class UnreachableError(InputError):
    """No worker can see a file or folder."""

    @classmethod
    def of(cls, what: str) -> "UnreachableError":
        """Make the error for one file or folder."""
        remedy = "Put it in a shared folder, or start a node where it is; then run again"
        return cls(what, "no living node of the Ray cluster can reach it", remedy)
