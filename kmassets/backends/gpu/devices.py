"""Getting rows onto devices and work done there. All that is particular to CUDA is in ``Device``."""

import gc
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from itertools import chain, cycle, islice
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from kmassets.backends.gpu.faults import fault_in
from kmassets.core.arrays import Matrix, working_type
from kmassets.core.errors import InputError
from kmassets.core.gpu_errors import is_out_of_memory

T = TypeVar("T")
R = TypeVar("R")
BLOCK_VALUES = 2**25
LANES = 2
"""Threads for each device in a fit's steps: one reads and uploads its block while the other's is worked on."""
_MOST_READERS = 8
_OVERLAPPED_BYTES = 2**23  # A smaller upload is over before another stream would gain anything.
_MOST_PINNED_BYTES = 2**26
_LEAST_BLOCK_VALUES = 2**10
_HOST_BYTES_A_VALUE = 48  # A gathered copy and pinned ones, which torch rounds up and keeps, in float64 at worst.
_HOST_VALUES_A_ROW = 4  # Positions, weights and labels.


def working_tensor_type(stored: np.dtype[np.generic]) -> torch.dtype:
    """The type in which values of a stored type lie on a device."""
    return torch.float32 if working_type(stored) == np.float32 else torch.float64


class NoRoomError(InputError):
    """Even the smallest blocks do not fit."""

    def __init__(self) -> None:
        cause = "the GPU has too little free memory for the centroids and a few frames"
        super().__init__("device", cause, "Free its memory, lower k, or choose cpu")
        self.args = ()


@contextmanager
def unless_out_of_memory() -> Iterator[None]:
    """Leave the block early if memory runs out. Any other failure of a GPU is an ``InputError``."""
    try:
        yield
    except RuntimeError as error:
        if is_out_of_memory(error):
            return
        if "CUDA" not in str(error):
            raise
        cause = f"the GPU failed during the job: {fault_in(error)}"
        raise InputError("device", cause, "Run it again, or choose cpu") from error


class Device:
    """One torch device. Work goes to its default stream, and rows arrive on another."""

    def __init__(self, name: str, readers: int = LANES) -> None:
        self.place = torch.device(name)
        self._copies = torch.cuda.Stream(self.place) if self.place.type == "cuda" else None
        self.threads = {count: ThreadPoolExecutor(count) for count in (LANES, readers)}

    @contextmanager
    def active(self) -> Iterator[None]:
        """Make this the current device, whatever stream, autocast and autograd mode the calling thread has set."""
        with ExitStack() as stack:
            stack.enter_context(torch.inference_mode())
            stack.enter_context(torch.autocast(self.place.type, enabled=False))
            if self._copies is not None:
                stack.enter_context(torch.cuda.device(self.place))
                stack.enter_context(torch.cuda.stream(torch.cuda.default_stream(self.place)))
            yield

    def upload(self, rows: Matrix) -> Tensor:
        """Copy rows to the device, contiguous and in the working type."""
        sent = self.send(rows, rows.dtype if rows.dtype == np.float16 else working_type(rows.dtype))
        return sent.to(working_tensor_type(rows.dtype))  # numpy widens float16 slowly.

    def send(self, values: Matrix, dtype: np.dtype[Any] | None = None) -> Tensor:
        """Copy an array to the device. The device does not wait for a large one."""
        kind = getattr(torch, (dtype or values.dtype).name)
        staged = torch.empty(values.shape, dtype=kind, device="cpu", pin_memory=self._copies is not None)
        np.copyto(staged.numpy(), values, casting="unsafe")
        if self._copies is None or staged.nbytes < _OVERLAPPED_BYTES:
            return staged.to(self.place, non_blocking=True)
        with torch.cuda.stream(self._copies):
            arrived = staged.to(self.place, non_blocking=True)
            done = self._copies.record_event()
        done.synchronize()
        arrived.record_stream(torch.cuda.default_stream(self.place))  # Or the next upload might reuse it too early.
        return arrived

    def fetch(self, values: Tensor) -> Matrix:
        """A copy on the host."""
        pinned = self._copies is not None and values.nbytes <= _MOST_PINNED_BYTES
        return torch.empty(values.shape, dtype=values.dtype, device="cpu", pin_memory=pinned).copy_(values).numpy()


class Devices:
    """The devices of one job, and the size of block that they and the host have room for."""

    def __init__(self, names: Sequence[str], memory: int, threads: int) -> None:
        self.readers = max(LANES, min(threads // len(names), _MOST_READERS))
        """Threads for each device where every row comes from the host: one core copies far slower than the bus."""
        self.each = [Device(name, self.readers) for name in names]
        share = memory // (2 * LANES * len(names) * _HOST_BYTES_A_VALUE)
        self.block_values = max(_LEAST_BLOCK_VALUES, min(BLOCK_VALUES, share))

    def block_rows(self, dim: int, lanes: int = LANES) -> int:
        """How many rows each of a device's threads may take at once."""
        return max(1, self.block_values * LANES // lanes // (dim + _HOST_VALUES_A_ROW))

    def deal(
        self, work: Callable[[Device, T], R], tasks: Iterable[T], collect: Callable[[R], object], lanes: int = LANES
    ) -> None:
        """Give the tasks to the devices in turn. Results, and the first error, come in the tasks' order."""

        def run(device: Device, task: T) -> R:
            with device.active():
                return work(device, task)

        tasks = iter(tasks)
        first = list(islice(tasks, 2))
        pending: deque[Future[R]] = deque()
        with ExitStack() as stack:
            for device in reversed(self.each):
                stack.enter_context(device.active())
            if len(first) == 1:  # As in most steps of a fit, which take less time than waking a thread.
                collect(work(self.each[0], first[0]))
                return
            try:
                for device, task in zip(cycle(self.each), chain(first, tasks)):
                    pending.append(device.threads[lanes].submit(run, device, task))
                    if len(pending) > lanes * len(self.each):
                        collect(pending.popleft().result())
                while pending:
                    collect(pending.popleft().result())
            finally:
                wait([future for future in pending if not future.cancel()])

    def shrinking(self, job: Callable[[], R]) -> R:
        """Do a job, starting it again with smaller blocks whenever a device runs out of memory."""
        while True:
            with unless_out_of_memory():
                return job()
            if self.block_values <= _LEAST_BLOCK_VALUES:
                raise NoRoomError
            self.block_values //= 4
            gc.collect()  # The error's traceback holds the failed attempt's tensors in a cycle.
            torch.cuda.empty_cache()  # The driver and cuBLAS cannot use what torch keeps.
