"""What a job may use: threads, memory and a device."""

import math
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal, Self, get_args

from kmassets.backends.gpu.handout import hold
from kmassets.core.backend import Backend
from kmassets.core.errors import InputError

GpuKernel = Literal["auto", "torch", "triton"]
_SIZE = re.compile(r"\s*(\d{1,18}(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)
_DEVICE = re.compile(r"auto|cpu|cuda(:\d+)?")


def _cgroup_limits(name: str, legacy: str) -> Iterator[tuple[Path, list[int]]]:
    """The numbers in a limit file of our control group and of those above it, as containers and Slurm set."""
    membership = Path("/proc/self/cgroup")
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, group = line.split(":", 2)
        folder = Path("/sys/fs/cgroup", controllers, group.lstrip("/"))
        for path in (above / (legacy if controllers else name) for above in (folder, *folder.parents)):
            words = path.read_text().split() if os.access(path, os.R_OK) else []
            if words and words[0].isdecimal():
                yield path, [int(word) for word in words]


@cache
def available_threads() -> int:
    """The cores that the affinity mask and any CPU quota allow."""
    cores = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for path, (quota, *period) in _cgroup_limits("cpu.max", "cpu.cfs_quota_us"):
        cores.append(
            math.ceil(quota / (period[0] if period else int(path.with_name("cpu.cfs_period_us").read_text())))
        )
    return min(cores)


@cache
def available_memory() -> int:
    """Bytes that the machine or its container has."""
    import psutil

    limits = [numbers[0] for _, numbers in _cgroup_limits("memory.max", "memory.limit_in_bytes")]
    return min([int(psutil.virtual_memory().total), *limits])


def parse_memory(size: str | int) -> int:
    """Bytes, from a number of them or text such as ``4GB`` or ``512 MiB``."""
    match = _SIZE.fullmatch(str(size))
    if match is None:
        raise InputError("memory", f"{size!r} is not a size", "Write one such as 4GB or 512MiB")
    if isinstance(size, str) and not match[2] and float(size) < 1e6:  # Nobody types so few bytes.
        raise InputError("memory", f"{size} has no unit", f"Write {size}GB or {size}MB")
    power = "kmgt".index(match[2].lower()) + 1 if match[2] else 0
    return int(float(match[1]) * (1024 if match[3] else 1000) ** power)


@dataclass(frozen=True)
class Compute:
    """The threads, memory and device of a job. They never change a label, and only the device changes a fit."""

    threads: int
    memory: int
    """Bytes of private memory for the job, besides what Python and the libraries take."""
    device: str = "cpu"
    gpu_kernel: GpuKernel = "auto"
    ray_address: str | None = None
    node_options: Mapping[str, object] | None = None
    """With Ray, what the user said of threads, memory and devices, which then holds for each node."""

    @classmethod
    def choose(
        cls,
        *,
        threads: int | None = None,
        memory: str | int | None = None,
        device: str = "auto",
        gpu_kernel: GpuKernel = "auto",
        ray_address: str | None = None,
    ) -> Self:
        """Fill in what the user left open: all cores that we may use, and half of the memory."""
        device = device.strip().lower()
        if threads is not None and threads < 1:
            raise InputError("threads", f"{threads} is too few", "Give 1 or more, or leave it out to use every core")
        if not _DEVICE.fullmatch(device):
            raise InputError("device", f"{device!r} is unknown", "Choose auto, cpu, cuda (any GPU) or cuda:N")
        if gpu_kernel not in get_args(GpuKernel):
            raise InputError("gpu_kernel", f"{gpu_kernel!r} is unknown", "Choose auto, torch or triton")
        budget = available_memory() // 2 if memory is None else parse_memory(memory)
        if ray_address:
            options = {"threads": threads, "memory": memory, "device": device, "gpu_kernel": gpu_kernel}
            return cls(threads or available_threads(), budget, "cpu", gpu_kernel, ray_address.strip(), options)
        return cls(threads or available_threads(), budget, device, gpu_kernel)

    def require(self, needed: int, job: str) -> None:
        """Refuse, before it starts, a job that the budget cannot hold."""
        if needed > self.memory:
            enough = f"{math.ceil(needed / 1e7) * 10}MB"
            cause = f"{job} needs {enough}, and the budget is {self.memory / 1e6:.0f}MB"
            raise InputError("memory", cause, f"Pass --memory {enough} or more (memory under [compute] in a project)")

    @contextmanager
    def devices(self, most: int | None = 1) -> Iterator[list[str]]:
        """Hold devices for a job: ``["cpu"]``, or up to ``most`` GPUs such as ``"cuda:0"``."""
        if self.device == "cpu":
            yield ["cpu"]
            return
        with hold(self.device, most) as gpus:
            yield gpus or ["cpu"]

    @contextmanager
    def backend(self, most_devices: int | None = 1) -> Iterator[Backend]:
        """Hold devices while the block runs, and give the backend that computes on them."""
        with self.devices(most_devices) as devices:
            yield self.backend_on(devices)

    def backend_on(self, devices: list[str]) -> Backend:
        """The backend that computes on devices that the caller already holds."""
        if devices == ["cpu"]:
            from kmassets.backends.cpu.backend import CpuBackend

            return CpuBackend(self.threads)
        from kmassets.backends.gpu.backend import TorchBackend

        return TorchBackend(devices, self.memory, self.gpu_kernel, threads=self.threads)
