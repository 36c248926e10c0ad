"""Which GPUs there are, and which job holds each. A hold is a file lock, so it ends with its process."""

import ctypes
import logging
import os
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from kmassets.core.errors import InputError

_POLL_SECONDS = 0.2
_this_thread = threading.local()


def visible_gpus() -> dict[str, str]:
    """The UUID of each ``cuda:N``. Without an NVIDIA driver, torch is not even imported."""
    try:
        ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return {}
    import torch

    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return {f"cuda:{index}": str(torch.cuda.get_device_properties(index).uuid) for index in range(count)}


def lock_folder() -> Path:
    """The same for every user of the machine, which ``TMPDIR`` is not."""
    return Path("/tmp" if os.name == "posix" else tempfile.gettempdir())  # noqa: S108


def gpus_matching(device: str) -> dict[str, str]:
    """The visible GPUs that ``auto``, ``cuda`` or ``cuda:N`` allows. Only for ``auto`` may there be none."""
    visible = visible_gpus()
    number = device.partition(":")[2]
    matching = {name: uuid for name, uuid in visible.items() if not number or name == f"cuda:{int(number)}"}
    if matching or device == "auto":
        return matching
    if visible:
        raise InputError("device", f"there is no {device}", f"Choose from cpu, {', '.join(visible)}")
    remedy = "Choose cpu, or check the NVIDIA driver, CUDA_VISIBLE_DEVICES and that torch is a CUDA build"
    raise InputError("device", f"{device} was asked for, and no GPU is visible", remedy)


@contextmanager
def hold(gpus: dict[str, str], most: int | None) -> Iterator[list[str]]:
    """Hold up to ``most`` of these GPUs, waiting only while none is free."""
    outer: list[str] = getattr(_this_thread, "held", [])
    if already := [name for name in outer if name in gpus]:  # A job within a job would wait for itself.
        yield already[:most]
        return
    with ExitStack() as locks:
        held = _take_free(gpus, most, locks)
        if not held:
            logging.getLogger("kmassets").warning("Waiting for a GPU: other jobs hold %s.", ", ".join(gpus))
        while not held:
            time.sleep(_POLL_SECONDS)
            held = _take_free(gpus, most, locks)
        _this_thread.held = [*outer, *held]
        locks.callback(setattr, _this_thread, "held", outer)
        yield held


def _take_free(gpus: dict[str, str], most: int | None, locks: ExitStack) -> list[str]:
    from filelock import FileLock, Timeout

    taken: list[str] = []
    for name, uuid in gpus.items():
        path = lock_folder() / f"kmassets-gpu-{uuid}.lock"
        try:
            locks.enter_context(FileLock(path, timeout=0, mode=0o666, thread_local=False))
        except Timeout:
            continue
        except OSError as error:
            cause = f"the lock of {name} cannot be opened ({error.strerror})"
            raise InputError(path, cause, "Make it writable for all users, or choose the device cpu") from error
        taken.append(name)
        if len(taken) == most:
            break
    return taken
