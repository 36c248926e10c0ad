"""Whole commands, start-up included."""

import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

KMASSETS = Path(sys.executable).with_name("kmassets")


class Usage(NamedTuple):
    seconds: float
    cpu_seconds: float
    """Of the command and the processes that it starts."""
    private_bytes: int
    """Their peak, sampled every 20 ms. Mapped files do not count."""


def seconds_of(*command):
    start = time.perf_counter()
    subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def usage_of(*command):
    start, peak, cpu = time.perf_counter(), 0, {}
    process = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    family = [process]
    for sample in range(sys.maxsize):
        with suppress(psutil.NoSuchProcess):
            family = [process, *process.children(recursive=True)] if sample % 10 == 0 else family
            peak = max(peak, sum(_private(each) for each in family))
            cpu |= {each.pid: sum(each.cpu_times()[:2]) for each in family}
        if process.poll() is not None:
            break
        time.sleep(0.02)
    assert process.returncode == 0, command
    return Usage(time.perf_counter() - start, sum(cpu.values()), peak)


def _private(process):
    memory = process.memory_info()
    return memory.rss - getattr(memory, "shared", 0)
