"""The history of runs on a network disk, after damage, and in any folder."""

import os
import sqlite3
import threading
from contextlib import closing
from pathlib import Path

import dagster as dg
import pytest

from kmassets.orchestration.instance import COMMAND_TAG
from tests.corpora import write_voices

NAME = "which k? [my%20] #2 100% *'\u6b4c" if os.name == "posix" else "[my%20] #2 100% '\u6b4c"


@pytest.fixture
def home(kmassets):
    """Of a project that has run once, with a dagster.yaml as it was before it named the instance's class."""
    folder = Path("top", NAME)
    kmassets("init", write_voices("audio"), "--dir", folder, "-k", 4)
    (folder / "dagster.yaml").write_text("telemetry: {enabled: false}\nnux: {enabled: false}\n")
    kmassets("run", folder)
    return folder.resolve() / ".dagster"


def opened(home):
    return dg.DagsterInstance.from_config(str(home))


def with_a_write_ahead_log(home):
    return {path.name for path in home.rglob("*.db") if path.read_bytes()[18] == 2}  # From SQLite's file format.


def test_any_folder_holds_a_history_that_needs_no_shared_memory(home, kmassets):
    assert [path.name for path in Path("top").iterdir()] == [NAME]
    assert len(list(home.rglob("*.db"))) == 4
    assert not with_a_write_ahead_log(home)
    with opened(home) as instance:
        assert not instance.telemetry_enabled
        (run,) = instance.get_runs()
        shown = threading.Event()  # As on the run's page in the UI.
        instance.watch_event_logs(run.run_id, None, lambda *_: shown.set())
        instance.report_engine_event("More", run)
        assert shown.wait(60)

    for path in home.rglob("*.db"):  # As Dagster leaves them by itself.
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("PRAGMA journal_mode=WAL")
    write_voices("audio/more")
    kmassets("run", home.parent)
    with opened(home) as instance:
        assert [each.status.value for each in instance.get_runs()] == ["SUCCESS"] * 2
        assert instance.all_logs(run.run_id)[-1].message == "More"
    assert not with_a_write_ahead_log(home)


def test_a_damaged_history_is_set_aside(home, kmassets, caplog):
    damages = {
        "history/runs.db": lambda _: b"not a database" * 99,
        "history/runs/index.db": lambda old: old[: len(old) // 2] + bytes(len(old) // 2),
        "schedules/schedules.db": lambda old: old[:5000],
    }
    for name, damage in damages.items():
        caplog.clear()
        (home / name).write_bytes(damaged := damage((home / name).read_bytes()))
        write_voices(f"audio/{Path(name).stem}")
        kmassets("run", home.parent)
        assert sum("was damaged" in message for message in caplog.messages) == 1
        assert damaged in [path.read_bytes() for path in home.glob(f"*-damaged-*/**/{Path(name).name}")]
    with opened(home) as instance:
        assert [run.status.value for run in instance.get_runs()] == ["SUCCESS"] * 2
        killed = instance.add_run(dg.DagsterRun("job", status=dg.DagsterRunStatus.STARTED, tags=COMMAND_TAG))

    (home / f"history/runs/{killed.run_id}.db").write_bytes(b"not a database" * 99)
    write_voices("audio/last")
    assert "(file is not a database). Run again" in kmassets("run", home.parent, fails=True)
    kmassets("run", home.parent)
