"""Which job holds each GPU. A hold is a file lock, so it ends with its process."""

import logging
import os
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

from kmassets.backends.gpu.trial import UnusableError, try_gpu, vacate, visible_gpus
from kmassets.core.errors import InputError
from kmassets.core.file_lock import LockTakenError, file_lock

_POLL_SECONDS = 0.2
_ROOM_FOR_AUTO = 2**30  # With less, a job would crawl in tiny blocks, or find no room for an encoder.
_LOG = logging.getLogger("kmassets")
_this_thread = threading.local()


def lock_folder() -> Path:
    """The folder of the GPUs' locks. It is the same for every user of the machine, which ``TMPDIR`` is not."""
    return Path("/tmp" if os.name == "posix" else tempfile.gettempdir())  # noqa: S108


@cache
def _say_once(sentence: str) -> None:
    _LOG.warning(sentence)


def gpus_matching(device: str) -> dict[str, str]:
    """The visible GPUs that ``auto``, ``cuda`` or ``cuda:N`` allows. Only for ``auto`` may there be none."""
    try:
        visible = visible_gpus()
    except UnusableError as error:
        if device != "auto":
            raise InputError("device", f"{device} cannot be used: {error}", "Put that right, or choose cpu") from error
        _say_once(f"Going on without a GPU: {error}.")
        return {}
    number = device.partition(":")[2]
    matching = {name: uuid for name, uuid in visible.items() if not number or name == f"cuda:{int(number)}"}
    if matching or device == "auto":
        return matching
    if visible:
        raise InputError("device", f"there is no {device}", f"Choose from cpu, {', '.join(visible)}")
    remedy = "Choose cpu, or check the NVIDIA driver and CUDA_VISIBLE_DEVICES"
    raise InputError("device", f"{device} was asked for, and no GPU is visible", remedy)


@contextmanager
def hold(device: str, most: int | None) -> Iterator[list[str]]:
    """Hold up to ``most`` working GPUs, waiting only while other jobs have them all. ``auto`` may get none."""
    gpus = gpus_matching(device)
    outer: list[str] = getattr(_this_thread, "held", [])
    if already := [name for name in outer if name in gpus]:  # A job within a job would wait for itself.
        yield already[:most]
        return
    with ExitStack() as locks:
        held = _take(device, gpus, most, locks)
        _this_thread.held = [*outer, *held]
        locks.callback(setattr, _this_thread, "held", outer)
        yield held


def _take(device: str, gpus: dict[str, str], most: int | None, locks: ExitStack) -> list[str]:
    held: list[str] = []
    has_waited = False
    while True:
        busy, faults = {}, {}
        for name, uuid in gpus.items():
            if len(held) == most:
                break
            try:
                locks.enter_context(_tried(name, uuid, _ROOM_FOR_AUTO if device == "auto" else 0))
                held.append(name)
            except LockTakenError as taken:
                busy[name] = f"{taken.holder} holds {name}"
            except UnusableError as error:
                faults[name] = error
        if faults and not (held or busy or device == "auto"):
            cause = "; ".join(f"{name} cannot be used: {fault}" for name, fault in faults.items())
            raise InputError("device", cause, "Put that right, or choose cpu")
        for name, fault in faults.items():
            _say_once(f"Going on without {name}: {fault}.")
        if held or not busy:
            return held
        if not has_waited:
            _LOG.warning("Waiting for a GPU: %s.", ", ".join(busy.values()))
        gpus, has_waited = {name: gpus[name] for name in busy}, True
        time.sleep(_POLL_SECONDS)


@contextmanager
def _tried(name: str, uuid: str, least_free: int) -> Iterator[None]:
    """Lock a GPU and then try it. In that order, a card that one of our own jobs has filled is waited for."""
    path = lock_folder() / f"kmassets-gpu-{uuid}.lock"
    with ExitStack() as lock:
        try:
            lock.enter_context(file_lock(path, wait=False))
        except OSError as error:
            raise UnusableError(f"its lock {path} cannot be opened ({error.strerror})") from error
        try_gpu(name, least_free)
        lock.callback(vacate, name)
        yield
