import errno
import logging
import os
import pickle
import signal
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from kmassets.core import file_lock as module
from kmassets.core.errors import InputError
from kmassets.core.file_lock import LockTakenError, file_lock
from kmassets.store.locks import locked

posix = pytest.mark.skipif(sys.platform == "win32", reason="forks")
as_root = pytest.mark.skipif(sys.platform == "win32" or os.geteuid() != 0, reason="only root can be two users")
pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
ANN, BO, GROUP = 61001, 61002, 61000


@contextmanager
def holder(take, user=None):
    """Another process, which takes a lock and is killed at the end. Yields its id and what went wrong."""
    reading, writing = os.pipe()
    if not (pid := os.fork()):
        try:
            if user:
                os.setgroups([GROUP])
                os.setgid(user)
                os.setuid(user)
                os.umask(0o077)
            with take():
                os.write(writing, b"held")
                signal.pause()
        except BaseException as error:  # noqa: BLE001
            os.write(writing, str(error).encode())
        finally:
            os._exit(0)
    os.close(writing)
    try:
        yield pid, os.read(reading, 999).decode()
    finally:
        os.close(reading)
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)


@pytest.fixture
def common():
    """Unlike ``tmp_path``, other users can get to it."""
    with tempfile.TemporaryDirectory() as folder:
        os.chown(folder, 0, GROUP)
        yield Path(folder)


@as_root
@pytest.mark.parametrize("mode", [0o1777, 0o777, 0o2770, 0o770, 0o3770], ids=oct)
def test_two_users_take_turns_in_a_folder_that_both_may_write(common, mode):
    common.chmod(mode)
    for take in (lambda: locked(common, "a", wait=False), lambda: file_lock(common / "gpu.lock", wait=False)):
        with holder(take, ANN) as (ann, first), holder(take, BO) as (_, second):
            assert first == "held"
            assert f"held by process {ann} " in second
        with holder(take, BO) as (_, after_a_kill), holder(lambda: locked(common, "b"), BO) as (_, another):
            assert (after_a_kill, another) == ("held", "held")


@as_root
def test_a_lock_file_that_only_its_owner_may_write_is_taken(common):
    common.chmod(0o1777)
    (path := common / "gpu.lock").touch(0o644)
    os.chown(path, ANN, ANN)
    with holder(lambda: file_lock(path), BO) as (_, said):
        assert said == "held"
        with pytest.raises(LockTakenError), file_lock(path, wait=False):
            pass


@as_root
def test_whoever_may_not_write_in_a_folder_is_told(common):
    common.chmod(0o755)
    with holder(lambda: locked(common, "a"), BO) as (_, said):
        assert said == f"{common}: permission denied. Check the path and its rights."


@posix
def test_a_wait_is_said_once_with_the_holder_and_ends_with_its_process(tmp_path, caplog):
    with holder(lambda: locked(tmp_path, "km.bin")) as (pid, _):
        threading.Timer(0.3, os.kill, [pid, signal.SIGKILL]).start()
        with caplog.at_level(logging.WARNING, "kmassets"), locked(tmp_path, "km.bin"):
            (said,) = caplog.messages
    assert said.startswith(f"Waiting for km.bin in {tmp_path}: process {pid} ")


@posix
def test_a_link_in_a_locks_place_is_not_written_through(tmp_path):
    (tmp_path / "notes").write_text("mine")
    (tmp_path / "lock").symlink_to("notes")
    with pytest.raises(OSError, match="lock"), file_lock(tmp_path / "lock"):
        pass
    assert (tmp_path / "notes").read_text() == "mine"


def test_a_note_stays_text_and_the_error_can_travel(tmp_path):
    with file_lock(tmp_path / "lock"):
        with (tmp_path / "lock").open("r+b") as file:
            file.write(b"\x1b[2J")
        with pytest.raises(LockTakenError) as taken, file_lock(tmp_path / "lock", wait=False):
            pass
    assert pickle.loads(pickle.dumps(taken.value)).holder == "another process"


@pytest.fixture
def no_flock(monkeypatch):
    """As on Lustre without its flock option."""

    def refuse(*_):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    monkeypatch.setattr("fcntl.flock", refuse)
    monkeypatch.setattr(module, "_BEAT_SECONDS", 0.01)


@posix
@pytest.mark.parametrize("flock", [True, False])
def test_holders_never_overlap(tmp_path, request, monkeypatch, flock):
    monkeypatch.setattr(module, "_POLL_SECONDS", 0.001)
    if not flock:
        request.getfixturevalue("no_flock")
    count = [0]

    def add():
        for _ in range(20):
            with locked(tmp_path, "a"):
                before = count[0]
                time.sleep(0.0005)
                count[0] = before + 1

    threads = [threading.Thread(target=add) for _ in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert count == [80]


@posix
@pytest.mark.usefixtures("no_flock")
def test_without_flock_a_living_holder_is_awaited_and_a_killed_one_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "_SILENT_SECONDS", 0.5)
    killed = threading.Event()
    with holder(lambda: locked(tmp_path, "a")) as (pid, _):
        threading.Timer(1, lambda: (killed.set(), os.kill(pid, signal.SIGKILL))).start()
        with pytest.raises(InputError, match=f"process {pid} .* no sign of life") as error, locked(tmp_path, "a"):
            pass
        assert killed.is_set()
    Path(error.value.place).unlink()  # As the message says.
    with locked(tmp_path, "a", wait=False):
        pass
