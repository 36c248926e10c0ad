import logging
import os
import re
import stat
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from kmassets.backends import compute
from kmassets.backends.compute import Compute, parse_memory
from kmassets.backends.gpu import handout
from kmassets.backends.gpu.trial import UnusableError
from kmassets.core.errors import InputError

JOB = """
import pathlib, sys
from kmassets.backends.compute import Compute
from kmassets.backends.gpu import handout

folder, *uuids = sys.argv[1:]
handout.lock_folder = lambda: pathlib.Path(folder)
handout.visible_gpus = lambda: {f"cuda:{index}": uuid for index, uuid in enumerate(uuids)}
handout.try_gpu = lambda *_: None
with Compute(1, 10**9, "auto").devices() as (device,):
    print(handout.visible_gpus()[device], flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def three_gpus(monkeypatch, tmp_path):
    monkeypatch.setattr(handout, "lock_folder", lambda: tmp_path)
    monkeypatch.setattr(handout, "visible_gpus", lambda: {"cuda:0": "a", "cuda:1": "b", "cuda:2": "c"})
    monkeypatch.setattr(handout, "try_gpu", lambda *_: None)


@pytest.fixture
def start_job(tmp_path):
    """Starts a process that sees GPUs of these UUIDs, takes one, prints its UUID and keeps it."""
    jobs = []

    def start(*uuids):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        jobs.append(subprocess.Popen([sys.executable, "-c", JOB, tmp_path, *uuids], text=True, **pipes))
        return jobs[-1]

    yield start
    for job in jobs:
        job.kill()
        job.communicate()


def devices_of(device, most=1):
    with Compute(1, 10**9, device).devices(most) as devices:
        return devices


def test_jobs_started_together_take_different_gpus(start_job):
    jobs = [start_job("a", "b", "c") for _ in range(3)]
    assert sorted(job.stdout.readline() for job in jobs) == ["a\n", "b\n", "c\n"]


def test_a_gpu_is_the_same_under_another_number(start_job):
    assert start_job("b").stdout.readline() == "b\n"
    assert start_job("b", "a").stdout.readline() == "a\n"
    assert start_job("c").stdout.readline() == "c\n"


def test_a_job_waits_until_the_holder_is_killed(start_job):
    holder = start_job("a")
    assert holder.stdout.readline() == "a\n"
    waiter = start_job("a")
    assert re.fullmatch(rf"Waiting for a GPU: process {holder.pid} .* holds cuda:0\.\n", waiter.stderr.readline())
    with ThreadPoolExecutor() as pool:
        taken = pool.submit(waiter.stdout.readline)
        with pytest.raises(TimeoutError):
            taken.result(timeout=0.6)
        holder.kill()
        assert taken.result(timeout=30) == "a\n"
    waiter.kill()
    assert waiter.stderr.read() == ""


@pytest.mark.usefixtures("three_gpus")
def test_a_job_takes_the_free_gpus_up_to_its_most(start_job):
    assert devices_of("auto", None) == ["cuda:0", "cuda:1", "cuda:2"]
    assert devices_of("cuda", 2) == ["cuda:0", "cuda:1"]
    assert devices_of("cuda:02", None) == ["cuda:2"]
    assert devices_of("cpu", None) == ["cpu"]
    assert start_job("b").stdout.readline() == "b\n"
    assert devices_of("auto", None) == ["cuda:0", "cuda:2"]


@pytest.mark.usefixtures("three_gpus")
def test_threads_take_different_gpus_and_a_nested_job_shares_its_own(caplog):
    with caplog.at_level(logging.INFO, "kmassets"), Compute(1, 10**9, "cuda").devices() as held:
        assert devices_of("cuda:0") == held == ["cuda:0"]
        with ThreadPoolExecutor() as pool:
            assert pool.submit(devices_of, "cuda").result() == ["cuda:1"]
    assert not caplog.records


@pytest.mark.usefixtures("three_gpus")
def test_a_failed_job_frees_its_gpu():
    with pytest.raises(ZeroDivisionError), Compute(1, 10**9, "cuda").devices():
        _ = 1 / 0
    taken = []
    thread = threading.Thread(target=lambda: taken.extend(devices_of("cuda")))
    thread.start()
    thread.join()
    assert taken == ["cuda:0"]


@pytest.mark.skipif(os.name != "posix", reason="POSIX permissions")
@pytest.mark.usefixtures("three_gpus")
def test_other_users_can_open_the_lock(tmp_path):
    umask = os.umask(0o077)
    try:
        with Compute(1, 10**9, "cuda").devices():
            assert [stat.S_IMODE(path.stat().st_mode) for path in tmp_path.glob("*.lock")] == [0o666]
    finally:
        os.umask(umask)


@pytest.mark.usefixtures("three_gpus")
def test_a_lock_that_cannot_be_opened_is_named(tmp_path):
    (tmp_path / "kmassets-gpu-a.lock").mkdir()
    with pytest.raises(InputError, match=r"cuda:0 cannot be used: its lock .*kmassets-gpu-a\.lock cannot be opened"):
        devices_of("cuda:0")
    assert devices_of("auto") == ["cuda:1"]


@pytest.mark.usefixtures("three_gpus")
def test_a_card_that_our_own_job_has_filled_is_waited_for(monkeypatch, start_job, caplog):
    holder = start_job("b")
    assert holder.stdout.readline() == "b\n"

    def try_gpu(name, _least_free):
        if name != "cuda:1" or holder.poll() is None:
            raise UnusableError("it is full")

    monkeypatch.setattr(handout, "try_gpu", try_gpu)
    monkeypatch.setattr(handout, "time", SimpleNamespace(sleep=lambda _seconds: (holder.kill(), holder.wait())))
    assert devices_of("auto", None) == ["cuda:1"]
    assert caplog.messages[:2] == ["Going on without cuda:0: it is full.", "Going on without cuda:2: it is full."]
    assert [message[:18] for message in caplog.messages[2:]] == ["Waiting for a GPU:"]


@pytest.mark.usefixtures("three_gpus")
def test_a_gpu_that_is_not_there_is_an_error(monkeypatch):
    with pytest.raises(InputError, match=r"there is no cuda:3\. Choose from cpu, cuda:0, cuda:1, cuda:2"):
        devices_of("cuda:3")
    monkeypatch.setattr(handout, "visible_gpus", dict)
    for device in ("cuda", "cuda:0"):
        with pytest.raises(InputError, match="no GPU is visible"):
            devices_of(device)


def test_without_a_driver_auto_is_the_cpu_and_torch_stays_unloaded():
    script = """
import ctypes, sys
from kmassets.backends.compute import Compute
def no_driver(name):
    raise OSError(name)
ctypes.CDLL = no_driver
with Compute(1, 10**9, "auto").devices(None) as devices:
    print(devices, {"torch", "filelock", "numba"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "['cpu'] set()\n"


def test_the_backend_follows_the_devices():
    settings = Compute.choose(threads=2, device=" CPU ")
    with settings.backend() as backend:
        assert backend.name == "cpu (2 threads)"
    assert settings.backend_on(["cpu:0", "cpu:1"]).name == "cpu:0, cpu:1"
    assert Compute.choose().gpu_kernel == "auto"
    assert Compute.choose(gpu_kernel="triton").gpu_kernel == "triton"


@pytest.mark.parametrize(
    "setting",
    [{"threads": 0}, {"device": "gpu"}, {"device": "cuda:-1"}, {"memory": "lots"}, {"gpu_kernel": "cutlass"}],
)
def test_a_bad_setting_is_named(setting):
    with pytest.raises(InputError, match=f"^{next(iter(setting))}: "):
        Compute.choose(**setting)


@pytest.mark.parametrize(
    ("text", "size"), [(1000, 1000), ("4GB", 4 * 10**9), (" 512 mib ", 2**29), ("1.5g", 15 * 10**8), ("2Ki", 2048)]
)
def test_memory_as_people_write_it(text, size):
    assert parse_memory(text) == size


def test_a_size_without_its_unit_is_not_taken_for_bytes():
    with pytest.raises(InputError, match=r"memory: 16 has no unit\. Write 16GB or 16MB"):
        parse_memory("16")


def test_the_remedy_for_too_little_memory_is_enough():
    Compute(1, 10**8).require(10**8, "the fit")
    with pytest.raises(InputError, match=r"the fit needs 130MB, and the budget is 100MB\. Pass --memory 130MB"):
        Compute(1, 10**8).require(123_000_000, "the fit")
    Compute.choose(memory="130MB").require(123_000_000, "the fit")


@pytest.mark.parametrize(
    ("membership", "files", "threads", "memory"),
    [
        ("0::/job/step", {"job/cpu.max": "250000 100000", "job/step/cpu.max": "max 100000"}, 3, 2**40),
        ("0::/job/step", {"job/memory.max": "4000", "job/step/memory.max": "9000"}, 64, 4000),
        ("3:cpu:/job", {"cpu/job/cpu.cfs_quota_us": "50000", "cpu/job/cpu.cfs_period_us": "100000"}, 1, 2**40),
        ("3:cpu:/\n2:memory:/", {"cpu/cpu.cfs_quota_us": "-1", "memory/memory.limit_in_bytes": "800"}, 64, 800),
    ],
)
def test_defaults_follow_the_container_on_a_large_host(monkeypatch, tmp_path, membership, files, threads, memory):
    tree = {"proc/self/cgroup": membership} | {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in tree.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(compute, "Path", lambda root, *parts: tmp_path.joinpath(root.lstrip("/"), *parts))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _process: range(64), raising=False)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=2**40))
    for name in ("available_threads", "available_memory"):
        monkeypatch.setattr(compute, name, getattr(compute, name).__wrapped__)
    assert Compute.choose() == Compute(threads, memory // 2, "auto")
    assert Compute.choose(threads=100).threads == 100
