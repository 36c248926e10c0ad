"""Which GPUs there are, and whether each can do a job now."""

import ctypes
import gc
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

from kmassets.backends.gpu.faults import fault_in, saying_if_slow

_NO_DEVICE = 100  # CUDA_ERROR_NO_DEVICE
_TRIAL_COLUMNS = 24
_HARMLESS_BYTES = 2**28


class UnusableError(Exception):
    """A GPU cannot do the job. The text is a clause that says why."""


@contextmanager
def _trying(awaited: str) -> Iterator[None]:
    try:
        with saying_if_slow(awaited), warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"torch\.cuda")  # Pages on what the error says in a line.
            yield
    except Exception as error:  # A driver may raise anything.
        raise UnusableError(fault_in(error)) from error


def visible_gpus() -> dict[str, str]:
    """The UUID of each ``cuda:N``. Unless the NVIDIA driver shows a GPU, torch is not even imported."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return {}
    with _trying("the NVIDIA driver to answer, and torch to load"):
        status = driver.cuInit(0)
        if status == _NO_DEVICE:
            return {}
        if status:
            raise UnusableError(f"the NVIDIA driver does not start (CUDA error {status})")
        import torch

        if not torch.backends.cuda.is_built():
            raise UnusableError("the installed torch has no CUDA (pytorch.org has builds with it)")
        torch.cuda.init()
        indices = range(torch.cuda.device_count())
        return {f"cuda:{index}": str(torch.cuda.get_device_properties(index).uuid) for index in indices}


def try_gpu(name: str, least_free: int) -> None:
    """Raise ``UnusableError`` unless it has this many bytes free, and is exact on a small case."""
    with _trying(f"{name} to answer"):
        if (free := _free_bytes(name)) < least_free:
            raise UnusableError(f"only {free / 1e6:.0f} MB of its memory are free")
        _prove(name)


def vacate(name: str) -> None:
    """Give back the memory that torch keeps for reuse, or the next job would find the card full."""
    torch = sys.modules.get("torch")
    if torch and torch.cuda.memory_reserved(name) > _HARMLESS_BYTES:
        gc.collect()
        with suppress(RuntimeError):  # The job has already reported a card that failed.
            torch.cuda.empty_cache()


def _free_bytes(name: str) -> int:
    import torch

    return torch.cuda.mem_get_info(name)[0] + torch.cuda.memory_reserved(name)


@cache
def _prove(name: str) -> None:
    import numpy as np

    from kmassets.backends.gpu.devices import Device
    from kmassets.backends.gpu.proof import Task, prove
    from kmassets.backends.gpu.search import Search

    float32 = np.dtype(np.float32)
    prove(Search, Device(name), Task(_TRIAL_COLUMNS, float32, float32, with_sums=False))
