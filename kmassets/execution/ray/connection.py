"""Joining a Ray cluster, or starting a private one."""

import logging
import os
import socket
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import ModuleType

from kmassets.core.errors import InputError, import_extra

PRIVATE_CLUSTER = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On every system, this keeps Ray's ports on loopback.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # Under `uv run`, Ray would copy the current folder, corpus and all.
    "RAY_USAGE_STATS_ENABLED": "0",
    # Even then Ray asks the clouds' metadata services where it runs. Through a proxy with no host, nothing is sent.
    "http_proxy": "none://",
    "no_proxy": "",
    "NO_PROXY": "",
}
"""The environment of a cluster that neither listens nor speaks beyond this machine."""

_joining = threading.Lock()
_joined: list[str] = []


def set_environment(values: Mapping[str, str | None]) -> None:
    """Set environment variables, and remove those whose value is None."""
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def own_environment() -> dict[str, str | None]:
    """Our own values of what ``PRIVATE_CLUSTER`` changes. Its workers get them back, to download models."""
    return {name: os.environ.get(name) for name in PRIVATE_CLUSTER}


@contextmanager
def _private() -> Iterator[None]:
    before = own_environment()
    set_environment(PRIVATE_CLUSTER)
    try:
        yield
    finally:
        set_environment(before)


def connect(address: str, threads: int) -> ModuleType:
    """The ``ray`` module, connected until this process ends. A program that joined a cluster itself stays on it."""
    with _joining:
        if address == "local":
            with _private():
                ray = import_extra("ray", extra="ray")
                if not ray.is_initialized():
                    _start(ray, threads)
                    _joined[:] = [address]
        else:
            ray = import_extra("ray", extra="ray")
            if not ray.is_initialized():
                _join(ray, address)
                _joined[:] = [address]
        if _joined and _joined != [address]:
            raise InputError(address, f"this process has joined the cluster {_joined[0]}", "Use one cluster a process")
        if ray.util.client.ray.is_connected():
            raise _through_client(address)
        return ray


def _start(ray: ModuleType, threads: int) -> None:
    try:
        ray.init("local", num_cpus=threads, include_dashboard=False, logging_level=logging.ERROR)
    except Exception as error:  # Ray raises a plain Exception when a busy machine is slow to start it.
        remedy = "Try again when the machine is less busy, or work without Ray"
        raise InputError("local", f"Ray could not start a cluster ({_first_line(error)})", remedy) from error


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__


def _through_client(address: str) -> InputError:
    remedy = "Run the command on a machine of the cluster, or through `ray job submit`, with the address auto"
    return InputError(address, "kmassets cannot work through Ray Client (ray://)", remedy)


def _join(ray: ModuleType, address: str) -> None:
    remedy = "Give the HOST:PORT that `ray start --head` printed, from a machine of that cluster, or use local"
    if address == "auto":
        address = os.environ.get("RAY_ADDRESS") or address  # As Ray would.
    host, _, port = address.rpartition(":")
    if address.startswith("ray://"):
        raise _through_client(address)
    if address != "auto" and ("/" in address or not host or not port.isdecimal()):
        raise InputError(address, "this is not the address of a Ray cluster's head", remedy)
    try:
        if address != "auto":  # Ray itself would retry for many minutes.
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        ray.init(address, logging_level=logging.ERROR)
    except Exception as error:  # Some of Ray's errors have no type of their own.
        raise InputError(address, f"the Ray cluster cannot be joined ({_first_line(error)})", remedy) from error
