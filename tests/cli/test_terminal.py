import os
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest

from kmassets.execution import progress

STUCK = """
import signal, sys, threading
from kmassets.cli.terminal import reporter
from kmassets.execution.parallel import in_order

def work(_):
    print("working", flush=True)
    threading.Event().wait(60)

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.stderr.isatty = lambda: True
reporter()
list(in_order(work, [0], 2))
"""


def test_the_time_left_ignores_a_slow_start(monkeypatch):
    lines, times = [], iter([0, 100, 111])
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: next(times)))
    with progress.Reporter(lines.append).progress("Work", 1002, "frames") as advance:
        advance(1)
        advance(1)
    assert lines == ["Work: 1 of 1,002 frames", "Work: 2 of 1,002 frames, about 3:03:20 left"]


@pytest.mark.skipif(os.name != "posix", reason="sends signals")
def test_ctrl_c_is_answered_and_a_second_does_not_wait_for_threads():
    with subprocess.Popen([sys.executable, "-c", STUCK], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as command:
        command.stdout.readline()
        command.send_signal(signal.SIGINT)
        assert b"Ctrl-C again" in command.stderr.readline()
        command.send_signal(signal.SIGINT)
        assert command.wait(30) == -signal.SIGINT
