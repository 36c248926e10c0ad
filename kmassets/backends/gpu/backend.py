"""The torch side of the backend interface: how rows are dealt to devices."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from typing import Literal, TypeVar

import numpy as np
import torch
from torch import Tensor

from kmassets.backends.gpu.bounds import Bounds
from kmassets.backends.gpu.devices import BLOCK_VALUES, LANES, Device, Devices, working_tensor_type
from kmassets.backends.gpu.search import Search
from kmassets.backends.gpu.sums import Sums, squared_norms
from kmassets.core.arrays import Float64s, Int64s, Labels, Matrix
from kmassets.core.backend import Labeller, Tally
from kmassets.core.errors import InputError, NonFiniteError
from kmassets.core.exact import require_finite
from kmassets.core.origin import Origin
from kmassets.core.rows import Batch, Rows

R = TypeVar("R")
Searches = Callable[[Device], Search]
_LEAST_SHARED_VALUES = 2**21  # Fewer are not worth another lane.
_MOST_CHUNK_ROWS = 2**17
_WORK_BYTES_A_VALUE = 96
_PROBE_ROWS = 48


def _label(search: Search, rows: Tensor, positions: Int64s | range) -> Tensor:
    try:
        return search.label(rows)
    except NonFiniteError as error:
        raise NonFiniteError(int(positions[error.row])) from None


class TorchBackend:
    """Runs on any torch devices. Neither their number nor any option changes a label or a bit of a fit.

    :param memory: the job's budget of host memory, in bytes.
    :param keep_rows: whether a fit's rows stay on the devices that have room for them.
    """

    def __init__(
        self,
        devices: Sequence[str],
        memory: int,
        kernel: Literal["torch", "triton"] = "torch",
        *,
        keep_rows: bool = True,
    ) -> None:
        self.name = f"{', '.join(devices)} ({kernel})"
        self._search_type = Search
        if kernel == "triton":
            if find_spec("triton") is None:
                raise InputError("gpu_kernel", "Triton is not installed", "Run pip install triton, or choose torch")
            from kmassets.backends.gpu.fused import FusedSearch

            self._search_type = FusedSearch
        self.devices, self._keep_rows = Devices(devices, memory), keep_rows

    def searches(self, centroids: Matrix, origin: Origin) -> Searches:
        """The centroids on each device, sent when it first has work."""
        return cache(lambda device: self._search_type(Bounds(centroids, origin, device)))

    def labeller(self, centroids: Matrix) -> Labeller:
        """See ``Backend``."""
        searches, dim = self.searches(centroids, Origin.among(centroids)), centroids.shape[1]

        def label(rows: Matrix) -> Labels:
            labels = np.empty(len(rows), np.int32)

            def label_block(device: Device, block: slice) -> None:
                found = _label(searches(device), device.upload(rows[block]), range(len(rows))[block])
                labels[block] = found.cpu().numpy()

            share = max(-(-len(rows) // (LANES * len(self.devices.each))), _LEAST_SHARED_VALUES // dim)
            size = min(share, self.devices.block_rows(dim))
            blocks = (slice(start, start + size) for start in range(0, len(rows), size))
            self.devices.deal(label_block, blocks, lambda _: None)
            return labels

        return lambda rows: self.devices.shrinking(lambda: label(rows))

    def load(self, rows: Rows) -> "TorchDataset":
        """See ``Backend``."""
        dataset = TorchDataset(rows, self)
        if self._keep_rows:
            dataset.keep_rows()
        return dataset


class TorchDataset:
    """Every step is exact. See ``Dataset``.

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
        shape, size = (self.count, self.dim), self._devices.block_rows(self.dim)
        for device in self._devices.each:
            with device.active(), suppress(torch.OutOfMemoryError):
                kept = torch.empty(shape, dtype=working_tensor_type(self._rows.dtype), device=device.place)
                kept.new_empty(min(size, self.count) * self.dim * _WORK_BYTES_A_VALUE, dtype=torch.uint8)
                self.kept[device] = kept

        def copy(device: Device, positions: Int64s) -> None:
            block = device.upload(self._rows.take(positions))
            for kept in self.kept.values():
                kept[positions[0] : positions[-1] + 1] = block

        if self.kept:
            try:
                self._devices.deal(copy, Batch(self.count, self.count).chunks(size), lambda _: None)
            except torch.OutOfMemoryError:
                self.kept.clear()

    def take(self, positions: Int64s) -> Matrix:
        """See ``Dataset``."""
        taken = self._rows.take(positions)
        require_finite(taken, positions)
        return taken

    def gaps(self, centroids: Matrix, batch: Batch) -> Float64s:
        """See ``Dataset``."""

        def measure(searches: Searches) -> Float64s:
            def measure_chunk(device: Device, chunk: Int64s) -> Float64s:
                given = searches(device).bounds.given
                distances = [
                    squared_norms(rows.double() - given[labels]).cpu().numpy()
                    for _, rows, labels in self._labelled_blocks(searches(device), device, chunk)
                ]
                weighted: Float64s = np.concatenate(distances) * self._rows.weights_at(chunk)
                return weighted

            gaps: list[Float64s] = []
            self._devices.deal(measure_chunk, batch.chunks(self._chunk_rows), gaps.append)
            return np.concatenate(gaps)

        return self._with_room(measure, centroids)

    def tally(self, centroids: Matrix, batch: Batch, *, exact: bool = False) -> Tally:  # noqa: ARG002
        """See ``Dataset``."""

        def add_up(searches: Searches) -> Tally:
            def sum_chunk(device: Device, chunk: Int64s) -> Sums:
                sums, search = Sums(len(centroids)), searches(device)
                for positions, rows, labels in self._labelled_blocks(search, device, chunk):
                    weights = None if self._rows.weights is None else device.upload(self._rows.weights_at(positions))
                    sums.add_rows(rows, search.bounds.given, labels, positions, weights)
                return sums

            total = Sums(len(centroids))
            self._devices.deal(sum_chunk, batch.chunks(self._chunk_rows), total.add)
            with self._devices.each[0].active():
                return total.tally(self.dim)

        return self._with_room(add_up, centroids)

    def _with_room(self, job: Callable[[Searches], R], centroids: Matrix) -> R:
        """Do a job in blocks that fit. If none does, the kept rows make way."""
        centroids, block_values = np.asarray(centroids, self._rows.dtype), self._devices.block_values
        try:
            return self._devices.shrinking(lambda: job(self._backend.searches(centroids, self._origin)))
        except InputError:
            if not self.kept:
                raise
        self.kept.clear()
        self._devices.block_values = block_values
        return self._with_room(job, centroids)

    def _labelled_blocks(
        self, search: Search, device: Device, chunk: Int64s
    ) -> Iterator[tuple[Int64s, Tensor, Tensor]]:
        size = self._devices.block_rows(self.dim)
        for start in range(0, len(chunk), size):
            positions = chunk[start : start + size]
            if device in self.kept:
                rows = self.kept[device][torch.as_tensor(positions, device=device.place)]
            else:
                rows = device.upload(self._rows.take(positions))
            yield positions, rows, _label(search, rows, positions)
