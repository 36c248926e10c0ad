"""A pretended driver and cards, behind the real trial. The errors' words are torch's own."""

import threading
import warnings
from types import SimpleNamespace

import pytest
import torch

from kmassets.backends.compute import Compute
from kmassets.backends.gpu import devices, faults, handout, search, trial
from kmassets.core.errors import InputError
from kmassets.core.file_lock import LockTakenError, file_lock

ADVICE = "\nCUDA kernel errors might be asynchronously reported at some other API call.\nFor debugging consider"


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Two cards, which compute on the CPU unless they have a fault."""
    state = SimpleNamespace(status=0, free=dict.fromkeys(["cuda:0", "cuda:1"], 10**10), faults={})
    real_device = devices.Device

    def device(name):
        if name in state.faults:
            warnings.warn_explicit("Found GPU0 which is of cuda capability 7.0", UserWarning, "", 0, "torch.cuda")
            raise state.faults[name]
        return real_device("cpu")

    driver = SimpleNamespace(cuInit=lambda _flags: state.status)
    monkeypatch.setattr(trial, "ctypes", SimpleNamespace(CDLL=lambda _name: driver))
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.cuda, "init", lambda: None)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda index: SimpleNamespace(uuid=index))
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda name: (state.free[name], 10**10))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _name: 0)
    monkeypatch.setattr(devices, "Device", device)
    monkeypatch.setattr(handout, "lock_folder", lambda: tmp_path)
    monkeypatch.setattr(trial, "_prove", trial._prove.__wrapped__)  # noqa: SLF001
    handout._say_once.cache_clear()  # noqa: SLF001
    return state


def devices_of(device):
    with Compute(1, 10**9, device).devices(None) as held:
        return held


@pytest.mark.parametrize(("status", "expected"), [(0, ["cuda:0", "cuda:1"]), (100, ["cpu"])])
def test_sound_cards_and_no_cards_need_no_word(machine, caplog, status, expected):
    machine.status = status
    assert devices_of("auto") == expected
    assert not caplog.messages


@pytest.mark.parametrize(
    ("error", "clause"),
    [
        (
            RuntimeError(f"CUDA error: no kernel image is available for execution on the device{ADVICE}"),
            "the installed torch was not built for this kind of card",
        ),
        (RuntimeError(f"CUDA error: out of memory{ADVICE}"), "its memory is full"),
        (torch.OutOfMemoryError("Tried to allocate 2.00 MiB"), "its memory is full"),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate`"), "its memory is full"),
        (RuntimeError(f"CUDA error: uncorrectable ECC error{ADVICE}"), "CUDA error: uncorrectable ECC error"),
        (AssertionError(), "AssertionError"),
    ],
)
def test_a_card_that_fails_is_left_out_in_one_sentence(machine, caplog, recwarn, error, clause):
    machine.faults["cuda:0"] = error
    assert devices_of("auto") == devices_of("cuda") == ["cuda:1"]
    assert caplog.messages == [f"Going on without cuda:0: {clause}."]
    with pytest.raises(InputError) as caught:
        devices_of("cuda:0")
    assert caught.value.cause == f"cuda:0 cannot be used: {clause}"
    machine.faults["cuda:1"] = error
    assert devices_of("auto") == ["cpu"]
    with pytest.raises(InputError, match="cuda:1 cannot be used"):
        devices_of("cuda")
    assert not recwarn


def test_auto_leaves_a_nearly_full_card_until_it_is_freed(machine, caplog):
    machine.free["cuda:1"] = 300 * 10**6
    assert devices_of("auto") == ["cuda:0"]
    assert caplog.messages == ["Going on without cuda:1: only 300 MB of its memory are free."]
    assert devices_of("cuda:1") == ["cuda:1"]
    machine.free["cuda:1"] = 10**10
    assert devices_of("auto") == ["cuda:0", "cuda:1"]


@pytest.mark.usefixtures("machine")
def test_memory_is_given_back_before_the_lock(monkeypatch, tmp_path):
    refusals = []

    def empty_cache():
        with pytest.raises(LockTakenError) as caught, file_lock(tmp_path / "kmassets-gpu-0.lock", wait=False):
            pass
        refusals.append(caught.value)

    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _name: 10**10)
    monkeypatch.setattr(torch.cuda, "empty_cache", empty_cache)
    devices_of("cuda:0")
    assert len(refusals) == 1


@pytest.mark.usefixtures("machine")
def test_a_card_that_rounds_its_products_is_left_out(monkeypatch, caplog):
    monkeypatch.setattr(search.torch, "addmm", lambda biases, x, y, alpha: biases + alpha * (x @ y).half().float())
    assert devices_of("auto") == ["cpu"]
    assert caplog.messages[0] == "Going on without cuda:0: it gave wrong labels for a few test rows."


def old_driver():
    raise RuntimeError("The NVIDIA driver on your system is too old (found version 11040). Please update your GPU")


@pytest.mark.parametrize(
    ("fault", "clause"),
    [
        ("driver", "the NVIDIA driver does not start (CUDA error 803)"),
        ("old driver", "The NVIDIA driver on your system is too old (found version 11040)"),
        ("CPU torch", "the installed torch has no CUDA (pytorch.org has builds with it)"),
    ],
)
def test_a_broken_installation(machine, monkeypatch, caplog, fault, clause):
    machine.status = 803 * (fault == "driver")
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: fault != "CPU torch")
    monkeypatch.setattr(torch.cuda, "init", old_driver)
    assert devices_of("auto") == devices_of("auto") == ["cpu"]
    assert caplog.messages == [f"Going on without a GPU: {clause}."]
    with pytest.raises(InputError) as caught:
        devices_of("cuda")
    assert caught.value.cause == f"cuda cannot be used: {clause}"


@pytest.mark.usefixtures("machine")
def test_a_stalled_driver_is_named(monkeypatch):
    said, heard = [], threading.Event()
    log = SimpleNamespace(warning=lambda text, what: (said.append(text % what), heard.set()))
    monkeypatch.setattr(faults, "logging", SimpleNamespace(getLogger=lambda _name: log))
    monkeypatch.setattr(faults, "_PATIENCE_SECONDS", 0)
    monkeypatch.setattr(torch.cuda, "init", lambda: heard.wait(30))
    trial.visible_gpus()
    assert said == ["Waiting for the NVIDIA driver to answer, and torch to load."]
