"""Our time against plain torch and flash-kmeans, on one device that already holds the frames."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import TypeVar, get_args

import numpy as np
import torch
from torch import Tensor

from kmassets.backends.gpu.backend import TorchBackend, TorchDataset
from kmassets.backends.gpu.check.cases import brute_force
from kmassets.backends.gpu.check.exactness import AMPLE_MEMORY, Verdicts
from kmassets.backends.gpu.choice import Kernel
from kmassets.core.arrays import Matrix
from kmassets.core.kmeans.fit import fit_centroids
from kmassets.core.kmeans.plan import Effort, FitSettings
from kmassets.core.origin import Origin
from kmassets.core.rows import Rows

R = TypeVar("R")
_PEER_PASSES = 25
_PEER_ROWS = 2**16


class _LoadingOnce(TorchBackend):
    """A backend that reuses the warm-up's dataset, since the peers are not timed for their upload either."""

    _loaded: TorchDataset | None = None

    def load(self, rows: Rows) -> TorchDataset:
        if self._loaded is None or self._loaded.count != rows.count:
            self._loaded = super().load(rows)
        return self._loaded


def _plain_labels(frames: Tensor, centroids: Tensor) -> Tensor:
    """Label by the formula of fairseq's ``dump_km_label.py``."""
    norms = centroids.square().sum(dim=1)
    blocks = frames.split(_PEER_ROWS)
    return torch.cat(
        [(x.square().sum(dim=1, keepdim=True) - 2 * (x @ centroids.T) + norms).argmin(dim=1) for x in blocks]
    )


def _plain_lloyd(frames: Tensor, centroids: Tensor) -> Tensor:
    for _ in range(_PEER_PASSES):
        labels = _plain_labels(frames, centroids)
        counts = labels.bincount(minlength=len(centroids))[:, None]
        centroids = (torch.zeros_like(centroids).index_add_(0, labels, frames) / counts).where(counts > 0, centroids)
    return centroids


def _flash_lloyd(frames: Tensor, start: Tensor) -> Tensor:
    """Run Lloyd passes in flash-kmeans, which takes a batch of problems and overwrites its start."""
    fit = import_module("flash_kmeans").batch_kmeans_Euclid
    centroids: Tensor = fit(frames[None], len(start), max_iters=_PEER_PASSES, init_centroids=start[None].clone())[1][0]
    return centroids


class Race:
    """Times us and the peers on one device, and reports each result as a line through ``say``."""

    def __init__(
        self, device: str, kernels: Sequence[Kernel], frames: Matrix, k: int, runs: int, say: Callable[[str], object]
    ) -> None:
        self._device, self._kernels, self._runs, self._say = device, kernels, runs, say
        self._on_host, self._frames = frames, torch.as_tensor(frames, device=device)
        self._start = self._frames[:: len(frames) // k][:k].clone()

    def labelling(self) -> Verdicts:
        """Race, and check every label that was timed."""
        centroids = _plain_lloyd(self._frames, self._start)
        on_host = centroids.cpu().numpy()
        expected = torch.cat([_plain_labels(x.double(), centroids.double()) for x in self._frames.split(_PEER_ROWS)])

        def count_wrong(labels: Tensor | Matrix) -> int:
            found = torch.as_tensor(labels).cpu().numpy()
            doubtful = np.flatnonzero(found != expected.cpu().numpy())
            return int(np.count_nonzero(found[doubtful] != brute_force(self._on_host[doubtful], on_host)))

        peer, labels = self._timed(lambda: _plain_labels(self._frames, centroids))
        self._say(f"label  {'plain torch':<24}{peer * 1e3:9.1f} ms  {count_wrong(labels)} wrong")
        for kernel in self._kernels:
            backend = TorchBackend([self._device], AMPLE_MEMORY, kernel, threads=os.cpu_count() or 1)
            search = backend.searches(on_host, Origin.among(on_host), self._on_host.dtype)(backend.devices.each[0])
            seconds, labels = self._timed(partial(search.label, self._frames))
            self._say(f"label  {kernel:<24}{seconds * 1e3:9.1f} ms  {peer / seconds:.2f}x plain torch (target 3x)")
            seconds, uploaded = self._timed(partial(backend.labeller(on_host), self._on_host))
            self._say(f"label  {kernel + ', from the host':<24}{seconds * 1e3:9.1f} ms")
            yield f"{kernel} labels in the race", count_wrong(labels) + count_wrong(uploaded)

    def fitting(self) -> None:
        """Race each effort with the last kernel. A peer's ratio counts only at its inertia or better."""
        peers = {}
        for name, fit in self._peers():
            seconds, centroids = self._timed(fit)
            peers[name] = seconds, self._inertia(centroids)
            self._say(f"fit    {name:<24}{seconds * 1e3:9.1f} ms  inertia {peers[name][1]:.6g}")
        k, kernel = len(self._start), self._kernels[-1]
        ours: dict[str, tuple[FitSettings, Matrix | None]] = {
            **{effort: (FitSettings(k, effort), None) for effort in get_args(Effort)},
            f"{_PEER_PASSES} passes": (FitSettings(k, passes=_PEER_PASSES), self._start.cpu().numpy()),
        }
        for name, (settings, start) in ours.items():
            backend, rows = _LoadingOnce([self._device], AMPLE_MEMORY, kernel), partial(Rows, [self._on_host])
            seconds, result = self._timed(
                partial(fit_centroids, backend, rows, self._on_host.shape, settings, start=start)
            )
            inertia = self._inertia(torch.as_tensor(result.centroids, device=self._device))
            ratios = "".join(
                f"; {theirs / seconds:.2f}x {peer}{' (target 2x)' * peer.startswith('flash')}"
                f"{', at a worse inertia' * (inertia > reached)}"
                for peer, (theirs, reached) in peers.items()
            )
            self._say(f"fit    {kernel + ', ' + name:<24}{seconds * 1e3:9.1f} ms  inertia {inertia:.6g}{ratios}")

    def _peers(self) -> Iterator[tuple[str, Callable[[], Tensor]]]:
        yield "plain Lloyd", lambda: _plain_lloyd(self._frames, self._start)
        if self._frames.is_cuda and find_spec("flash_kmeans"):
            centre = self._frames.mean(dim=0)
            frames, start = (((values - centre) / 8).half() for values in (self._frames, self._start))
            yield "flash-kmeans", lambda: _flash_lloyd(frames, start).float() * 8 + centre  # Or its norms overflow.
        else:
            self._say("fit    flash-kmeans is not raced: it needs a GPU, and pip install flash-kmeans")

    def _inertia(self, centroids: Tensor) -> float:
        centroids = centroids.double()
        blocks = (block.double() for block in self._frames.split(_PEER_ROWS))
        return sum(float((x - centroids[_plain_labels(x, centroids)]).square().sum()) for x in blocks) / len(
            self._frames
        )

    def _timed(self, work: Callable[[], R]) -> tuple[float, R]:
        """The best of the runs after a warm-up."""
        times = []
        for _ in range(1 + self._runs):
            began = time.perf_counter()
            result = work()
            if self._frames.is_cuda:
                torch.cuda.synchronize(self._device)
            times.append(time.perf_counter() - began)
        return min(times[1:]), result
