"""Getting rows onto devices and work done there. All that is particular to CUDA is in ``Device``."""

import gc
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from itertools import cycle
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from kmassets.core.arrays import Matrix, working_type
from kmassets.core.errors import InputError

T = TypeVar("T")
R = TypeVar("R")
BLOCK_VALUES = 2**25
LANES = 2
"""Threads for each device: one reads and uploads its block while the other's is worked on."""
_LEAST_BLOCK_VALUES = 2**10
_HOST_BYTES_A_VALUE = 48  # A gathered copy and pinned ones, which torch rounds up and keeps, in float64 at worst.
_HOST_VALUES_A_ROW = 4  # Positions, weights and labels.


def working_tensor_type(stored: np.dtype[np.generic]) -> torch.dtype:
    """The type in which values of a stored type lie on a device."""
    return torch.float32 if working_type(stored) == np.float32 else torch.float64


class Device:
    """One torch device. Work goes to its default stream, and rows arrive on another."""

    def __init__(self, name: str) -> None:
        self.place = torch.device(name)
        self._copies = torch.cuda.Stream(self.place) if self.place.type == "cuda" else None
        self.lanes = ThreadPoolExecutor(LANES)

    @contextmanager
    def active(self) -> Iterator[None]:
        """Work here, whatever device, stream, autocast and autograd mode the calling thread has set."""
        with ExitStack() as stack:
            stack.enter_context(torch.inference_mode())
            stack.enter_context(torch.autocast(self.place.type, enabled=False))
            if self._copies is not None:
                stack.enter_context(torch.cuda.device(self.place))
                stack.enter_context(torch.cuda.stream(torch.cuda.default_stream(self.place)))
            yield

    def upload(self, rows: Matrix) -> Tensor:
        """A contiguous copy in the working type. Only the calling thread waits for it, not the device."""
        pinned = self._copies is not None
        staged = torch.empty(rows.shape, dtype=working_tensor_type(rows.dtype), device="cpu", pin_memory=pinned)
        np.copyto(staged.numpy(), rows, casting="unsafe")
        if self._copies is None:
            return staged.to(self.place)
        with torch.cuda.stream(self._copies):
            arrived = staged.to(self.place)
        arrived.record_stream(torch.cuda.default_stream(self.place))  # Or the next upload might reuse it too early.
        return arrived


class Devices:
    """The devices of one job, and the size of block that they and the host have room for."""

    def __init__(self, names: Sequence[str], memory: int) -> None:
        self.each = [Device(name) for name in names]
        share = memory // (2 * LANES * len(names) * _HOST_BYTES_A_VALUE)
        self.block_values = max(_LEAST_BLOCK_VALUES, min(BLOCK_VALUES, share))

    def block_rows(self, dim: int) -> int:
        """How many rows a lane may take at once."""
        return max(1, self.block_values // (dim + _HOST_VALUES_A_ROW))

    def deal(self, work: Callable[[Device, T], R], tasks: Iterable[T], collect: Callable[[R], object]) -> None:
        """Give the tasks to the devices in turn. Results, and the first error, come in the tasks' order."""

        def run(device: Device, task: T) -> R:
            with device.active():
                return work(device, task)

        pending: deque[Future[R]] = deque()
        with ExitStack() as stack:
            for device in self.each:
                stack.enter_context(device.active())
            try:
                for device, task in zip(cycle(self.each), tasks):
                    pending.append(device.lanes.submit(run, device, task))
                    if len(pending) > LANES * len(self.each):
                        collect(pending.popleft().result())
                while pending:
                    collect(pending.popleft().result())
            finally:
                wait([future for future in pending if not future.cancel()])

    def shrinking(self, job: Callable[[], R]) -> R:
        """Do a job, starting it again with smaller blocks whenever a device runs out of memory."""
        while True:
            try:
                return job()
            except torch.OutOfMemoryError as error:
                if self.block_values <= _LEAST_BLOCK_VALUES:
                    cause = "the GPU has too little free memory for the centroids and a few frames"
                    raise InputError("device", cause, "Free its memory, lower k, or choose cpu") from error
            self.block_values //= 4
            gc.collect()  # The error's traceback holds the failed attempt's tensors in a cycle.
