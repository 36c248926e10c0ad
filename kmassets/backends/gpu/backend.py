"""The torch side of the backend interface: how rows are dealt to devices."""

import threading
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from kmassets.backends.gpu import sums
from kmassets.backends.gpu.bounds import Bounds
from kmassets.backends.gpu.choice import Kernel, choose_kernel
from kmassets.backends.gpu.devices import (
    BLOCK_VALUES,
    LANES,
    Device,
    Devices,
    NoRoomError,
    unless_out_of_memory,
    working_tensor_type,
)
from kmassets.backends.gpu.proof import Task
from kmassets.backends.gpu.search import Search
from kmassets.core.arrays import Float64s, Int64s, Labels, Matrix, working_type
from kmassets.core.backend import GroupFitter, Labeller, Tally
from kmassets.core.errors import InputError, numbered
from kmassets.core.exact import require_finite
from kmassets.core.origin import Origin
from kmassets.core.rows import Batch, Rows

R = TypeVar("R")
Searches = Callable[[Device], Search]
_LEAST_SHARED_VALUES = 2**21  # Fewer are not worth another lane.
_GATHERED_VALUES = 2**21  # The allocator reuses copies this small. Larger ones come as fresh pages.
_MOST_CHUNK_ROWS = 2**17
_WORK_BYTES_A_VALUE = 96
_PROBE_ROWS = 48


class TorchBackend:
    """Labels and sums rows on torch devices. Neither their number nor any option changes a bit of the result.

    :param memory: the job's budget of host memory, in bytes.
    :param threads: how many may copy rows from the host.
    :param keep_rows: whether a fit's rows stay on the devices that have room for them.
    """

    def __init__(
        self,
        devices: Sequence[str],
        memory: int,
        kernel: Kernel = "torch",
        *,
        threads: int = LANES,
        keep_rows: bool = True,
    ) -> None:
        self.name = ", ".join(devices)
        self.group_fitter: GroupFitter | None = None
        self.devices, self._kernel, self._keep_rows = Devices(devices, memory, threads), kernel, keep_rows

    def searches(
        self, centroids: Matrix, origin: Origin, row_type: np.dtype[Any], *, with_sums: bool = False
    ) -> Searches:
        """The centroids on each device, sent when it first has work."""
        task, sending = Task(centroids.shape[1], row_type, working_type(centroids.dtype), with_sums), threading.Lock()

        @cache
        def send(device: Device) -> Search:
            return choose_kernel(self._kernel, device, task)(Bounds(centroids, origin, device))

        def search(device: Device) -> Search:
            with sending:
                return send(device)

        return search

    def labeller(self, centroids: Matrix) -> Labeller:
        """See ``Backend``."""
        dim, devices = centroids.shape[1], self.devices
        origin = Origin.among(centroids[:: -(-len(centroids) // _PROBE_ROWS)])
        searches = cache(lambda row_type: self.searches(centroids, origin, row_type))

        def label(rows: Matrix) -> Labels:
            if rows.shape[1:] != (dim,):  # The kernels read by address, unchecked.
                cause = f"their shape is {rows.shape}, and the centroids have {dim:,} columns"
                raise InputError("frames", cause, "Give both the same number of columns")
            labels, search = np.empty(len(rows), np.int32), searches(working_type(rows.dtype))

            def label_block(device: Device, block: slice) -> None:
                with numbered(range(len(rows))[block]):
                    labels[block] = device.fetch(search(device).label(device.upload(rows[block])))

            share = max(-(-len(rows) // (devices.readers * len(devices.each))), _LEAST_SHARED_VALUES // dim)
            size = min(share, devices.block_rows(dim, devices.readers))
            blocks = (slice(start, start + size) for start in range(0, len(rows), size))
            devices.deal(label_block, blocks, lambda _: None, devices.readers)
            return labels

        return lambda rows: devices.shrinking(lambda: label(rows))

    def load(self, rows: Rows) -> "TorchDataset":
        """See ``Backend``."""
        dataset = TorchDataset(rows, self)
        if self._keep_rows:
            dataset.keep_rows()
        return dataset


class TorchDataset:
    """A ``Dataset`` on torch devices. Unlike the CPU's, it labels exactly in every step.

    A batch is cut into chunks whose length depends on the width alone. One device sums a chunk, in blocks of any
    size, and the chunks' sums are added in order.
    """

    def __init__(self, rows: Rows, backend: TorchBackend) -> None:
        self.count, self.dim = rows.count, rows.dim
        self._rows, self._backend, self._devices = rows, backend, backend.devices
        self._origin = Origin.among(self.take(Batch(self.count, min(self.count, _PROBE_ROWS)).positions()))
        self._chunk_rows = min(BLOCK_VALUES // (self.dim + 4), _MOST_CHUNK_ROWS)
        self.kept: dict[Device, Tensor] = {}
        """All rows, on each device that has room for them."""

    def keep_rows(self) -> None:
        """Copy the rows to each device that can hold them and still work on whole blocks."""
        devices, kept = self._devices, {}
        for device in devices.each:
            with device.active(), unless_out_of_memory():
                kept[device] = self._allocate(device)

        def copy(device: Device, positions: Int64s) -> None:
            block = device.upload(self._rows.take(positions))
            for rows in kept.values():
                rows[positions[0] : positions[-1] + 1] = block

        if kept:
            with unless_out_of_memory():
                size = min(devices.block_rows(self.dim, devices.readers), _GATHERED_VALUES // self.dim)
                devices.deal(copy, Batch(self.count, self.count).chunks(size), lambda _: None, devices.readers)
                self.kept = kept

    def _allocate(self, device: Device) -> Tensor:
        rows = torch.empty((self.count, self.dim), dtype=working_tensor_type(self._rows.dtype), device=device.place)
        block = min(self._devices.block_rows(self.dim), self.count) * self.dim
        rows.new_empty(block * _WORK_BYTES_A_VALUE, dtype=torch.uint8)
        return rows

    def take(self, positions: Int64s) -> Matrix:
        """See ``Dataset``."""
        taken = self._rows.take(positions)
        require_finite(taken, positions)
        return taken

    def labels(self, centroids: Matrix, batch: Batch) -> Labels:
        """See ``Dataset``."""
        label = self._backend.labeller(centroids)
        return np.concatenate([label(self.take(chunk)) for chunk in batch.chunks(self._chunk_rows)])

    def gaps(self, centroids: Matrix, batch: Batch) -> Float64s:
        """See ``Dataset``."""

        def measure(searches: Searches) -> Float64s:
            def measure_chunk(device: Device, chunk: Int64s) -> Float64s:
                search = searches(device)
                blocks = self._labelled_blocks(search, device, chunk)
                distances = [device.fetch(search.distances(rows, labels)) for _, _, rows, labels in blocks]
                weighted: Float64s = np.concatenate(distances) * self._rows.weights_at(chunk)
                return weighted

            gaps: list[Float64s] = []
            self._devices.deal(measure_chunk, batch.chunks(self._chunk_rows), gaps.append)
            return np.concatenate(gaps)

        return self._with_room(measure, centroids)

    def tally(self, centroids: Matrix, batch: Batch, *, exact: bool = False) -> Tally:  # noqa: ARG002
        """See ``Dataset``."""

        def add_up(searches: Searches) -> Tally:
            def sum_chunk(device: Device, chunk: Int64s) -> Tensor:
                search = searches(device)
                table = sums.empty_table(search.bounds.given)
                for positions, sent, rows, labels in self._labelled_blocks(search, device, chunk):
                    if self._rows.weights is None:
                        weights = table.new_ones(len(rows))
                    else:
                        weights = device.send(self._rows.weights_at(positions), np.dtype(np.float64))
                    search.add_rows(table, rows, labels, sent, weights)
                return table

            def collect(table: Tensor) -> None:
                if total:
                    sums.add_table(total[0], table)
                else:
                    total.append(table)

            total: list[Tensor] = []
            self._devices.deal(sum_chunk, batch.chunks(self._chunk_rows), collect)
            if not total:
                return Tally.empty(*centroids.shape)
            with self._devices.each[0].active():
                return sums.as_tally(self._devices.each[0].fetch(total[0]))

        return self._with_room(add_up, centroids)

    def _with_room(self, job: Callable[[Searches], R], centroids: Matrix) -> R:
        """Do a job in blocks that fit the devices. If none does, free the rows that are kept there and try again."""
        kind, block_values = self._rows.dtype, self._devices.block_values
        centroids = np.asarray(centroids, kind)
        try:
            return self._devices.shrinking(
                lambda: job(self._backend.searches(centroids, self._origin, kind, with_sums=True))
            )
        except NoRoomError:
            if not self.kept:
                raise
        self.kept.clear()
        torch.cuda.empty_cache()
        self._devices.block_values = block_values
        return self._with_room(job, centroids)

    def _labelled_blocks(
        self, search: Search, device: Device, chunk: Int64s
    ) -> Iterator[tuple[Int64s, Tensor, Tensor, Tensor]]:
        """Each block's positions, on the host and on the device, then its rows and their labels."""
        size = self._devices.block_rows(self.dim)
        for start in range(0, len(chunk), size):
            positions = chunk[start : start + size]
            sent = device.send(positions)
            if device in self.kept:
                rows = self.kept[device].index_select(0, sent)
            else:
                rows = device.upload(self._rows.take(positions))
            with numbered(positions):
                labels = search.label(rows)
            yield positions, sent, rows, labels
