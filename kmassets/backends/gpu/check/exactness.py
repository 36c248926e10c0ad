"""Whether labels and sums are right, and fits repeatable, on the devices at hand."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch

from kmassets.backends.gpu.backend import TorchBackend
from kmassets.backends.gpu.check.cases import Case, brute_force, speech_like
from kmassets.backends.gpu.choice import Kernel
from kmassets.core.arrays import Matrix
from kmassets.core.errors import NonFiniteError
from kmassets.core.kmeans.fit import fit_centroids
from kmassets.core.kmeans.plan import FitSettings
from kmassets.core.rows import Batch, Rows

Verdicts = Iterator[tuple[str, int]]
"""What was checked, and how many of its values were wrong."""
AMPLE_MEMORY = 2**36


@contextmanager
def matmul_precision(precision: str) -> Iterator[None]:
    """Set torch's global flag for a while."""
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision(precision)
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before)


def check_labels(devices: Sequence[str], kernels: Sequence[Kernel], cases: dict[str, Case]) -> Verdicts:
    """Compare each case's labels with brute force, with torch's reduced precisions forbidden and allowed."""
    for name, (frames, centroids) in cases.items():
        expected = brute_force(frames, centroids)
        for kernel in kernels:
            wrong = 0
            for precision in ("highest", "medium"):
                with matmul_precision(precision):
                    labels = TorchBackend(devices, AMPLE_MEMORY, kernel).labeller(centroids)(frames)
                wrong += int(np.count_nonzero(labels != expected))
            yield f"{kernel} labels, {name}", wrong
    frames, centroids = cases["speech-like"]
    frames, bad_row = frames.copy(), len(frames) // 2
    frames[bad_row, -1], frames[-1, 0] = np.nan, np.inf
    for kernel in kernels:
        reported = None
        try:
            TorchBackend(devices, AMPLE_MEMORY, kernel).labeller(centroids)(frames)
        except NonFiniteError as error:
            reported = error.row
        yield f"{kernel} finds the first NaN", int(reported != bad_row)


def check_sums(devices: Sequence[str], kernel: Kernel, frames: Matrix, k: int) -> Verdicts:
    """Compare a weighted tally with numpy's."""
    weights, centroids = np.random.default_rng(2).uniform(0.5, 2, len(frames)), frames[:k]
    backend = TorchBackend(devices, AMPLE_MEMORY, kernel)
    tally = backend.load(Rows([frames], weights=weights)).tally(centroids, Batch(len(frames), len(frames)))
    labels = brute_force(frames, centroids)
    differences = frames.astype(np.float64) - centroids[labels]
    terms = np.column_stack([differences, np.ones(len(frames)), np.square(differences).sum(axis=1)])
    expected = np.zeros((k, terms.shape[1]))
    np.add.at(expected, labels, terms * weights[:, None])
    found = np.column_stack([tally.pulls, tally.counts, tally.errors])
    yield f"{kernel} sums", int(np.count_nonzero(~np.isclose(found, expected, rtol=1e-10, atol=1e-9)))


def check_repeatability(devices: Sequence[str], kernels: Sequence[Kernel], count: int, dim: int, k: int) -> Verdicts:
    """Compare a fit's bytes with the torch kernel's on one device. Float64 frames show a sum's last bit."""
    frames = speech_like(count, dim).astype(np.float64) / 3

    def fit(backend: TorchBackend, shards: int = 1) -> Matrix:
        parts, settings = np.array_split(frames, shards), FitSettings(k, passes=2)
        return fit_centroids(backend, lambda sample: Rows(parts, sample), frames.shape, settings).centroids

    expected = fit(TorchBackend(devices[:1], AMPLE_MEMORY))
    several = [*devices, devices[0]]  # One GPU named twice still takes the path of several.
    for kernel in kernels:
        streaming = TorchBackend(several, frames.nbytes, kernel, keep_rows=False)
        others = {
            "again": fit(TorchBackend(devices[:1], AMPLE_MEMORY, kernel)),
            "on several devices": fit(TorchBackend(several, AMPLE_MEMORY, kernel)),
            "streamed from 7 shards in small blocks": fit(streaming, 7),
        }
        if devices[0].startswith("cuda"):
            with _device_memory_limited(devices[0], frames.nbytes // 2):
                others["with little device memory"] = fit(TorchBackend(devices[:1], AMPLE_MEMORY, kernel))
        for name, centroids in others.items():
            yield f"{kernel} fit, {name}", int(np.count_nonzero(centroids.view(np.int64) != expected.view(np.int64)))


@contextmanager
def _device_memory_limited(device: str, spare: int) -> Iterator[None]:
    """Cap this process's allocator, so that it really runs out."""
    torch.cuda.empty_cache()
    allowed = (torch.cuda.memory_reserved(device) + spare) / torch.cuda.get_device_properties(device).total_memory
    torch.cuda.set_per_process_memory_fraction(min(allowed, 1.0), device)
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0, device)
