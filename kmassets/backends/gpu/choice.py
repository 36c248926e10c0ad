"""Which kernel a device runs: the quickest that the user allows and that passes its proof."""

import logging
import threading
from functools import cache
from importlib.util import find_spec
from typing import Literal

import torch

from kmassets.backends.gpu.devices import Device
from kmassets.backends.gpu.faults import fault_in, saying_if_slow
from kmassets.backends.gpu.proof import Task, prove
from kmassets.backends.gpu.search import Search
from kmassets.core.errors import InputError
from kmassets.core.gpu_errors import is_out_of_memory

Kernel = Literal["auto", "torch", "triton"]
_choosing = threading.Lock()


def choose_kernel(wanted: Kernel, device: Device, task: Task) -> type[Search]:
    """The quickest allowed kernel that is right on this device. A process proves it once for each task."""
    with _choosing:
        return _proven(wanted, str(device.place), task)


@cache
def _proven(wanted: Kernel, device: str, task: Task) -> type[Search]:
    if wanted == "triton" and not find_spec("triton"):
        remedy = "Run pip install triton (triton-windows on Windows), or choose auto"
        raise InputError("gpu_kernel", "Triton is not installed", remedy)
    if wanted == "auto" and not (find_spec("triton") and _suits_triton(device)):
        return _proven("torch", device, task)
    try:
        with saying_if_slow(f"the kernels to be compiled and tried on {device}"):
            kernel = Search if wanted == "torch" else _fused_search()
            prove(kernel, Device(device), task)
    except Exception as error:  # A compiler or a driver may raise anything.
        if is_out_of_memory(error):
            raise
        if wanted == "torch":
            raise InputError("device", f"{device} cannot be used: {fault_in(error)}", "Choose cpu") from error
        cause = f"Triton cannot be used on {device}: {fault_in(error)}"
        if wanted == "triton":
            raise InputError("gpu_kernel", cause, "Choose auto or torch") from error
        logging.getLogger("kmassets").warning("Going on with the slower torch kernel, since %s.", cause)
        return _proven("torch", device, task)
    return kernel


def _suits_triton(device: str) -> bool:
    """Whether the card is Ampere or later. Before that, Triton does not use the tensor cores."""
    return not device.startswith("cuda") or torch.cuda.get_device_capability(device) >= (8, 0)


def _fused_search() -> type[Search]:
    from kmassets.backends.gpu.fused import FusedSearch

    return FusedSearch
