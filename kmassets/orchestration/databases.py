"""The SQLite files of a project's history, opened so that they are safe on a network disk and in any folder.

Dagster has no setting for either. Each of its processes imports this module, because ``dagster.yaml`` names
``ProjectInstance``, and the import replaces the three parts of Dagster that are at fault.
"""

import glob
import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import dagster as dg
import sqlalchemy
from dagster._core.instance import config
from dagster._core.instance.ref import InstanceRef
from dagster._core.storage.event_log.sqlite import sqlite_event_log
from dagster._core.storage.runs.sqlite import sqlite_run_storage
from dagster._core.storage.schedules.sqlite import sqlite_schedule_storage

_BUSY_SECONDS = 60
_read_matching = vars(config)["load_yaml_from_globs"]


class ProjectInstance(dg.DagsterInstance):
    """An instance whose SQLite files are opened as this module opens them."""

    config_defaults = staticmethod(InstanceRef.config_defaults)

    @classmethod
    def config_schema(cls) -> dict[str, Any]:
        """Declare that this instance class has no settings of its own."""
        return {}


def is_damage(error: BaseException) -> bool:
    """Whether an error of SQLite or SQLAlchemy says that a file is no sound database."""
    code = getattr(getattr(error, "orig", error), "sqlite_errorcode", 0)
    return code & 0xFF in {sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB}


def is_damaged(path: Path) -> bool:
    """Read a whole database to tell whether it is damaged."""
    try:
        with closing(_connect(str(path))) as connection:
            return bool(connection.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok")
    except sqlite3.DatabaseError as error:
        if is_damage(error):
            return True
        raise


def _connect(path: str) -> sqlite3.Connection:
    """Open a database with a rollback journal. Dagster's write-ahead log works on one machine only."""
    connection = sqlite3.connect(path, timeout=0)
    with suppress(sqlite3.DatabaseError):  # A file that has such a log keeps it until nobody else has it open.
        connection.execute("PRAGMA journal_mode=DELETE")
    connection.execute(f"PRAGMA busy_timeout={1000 * _BUSY_SECONDS}")
    connection.set_authorizer(_keep_journal_mode)
    return connection


def _keep_journal_mode(action: int, name: str | None, *_: str | None) -> int:
    return sqlite3.SQLITE_IGNORE if (action, name) == (sqlite3.SQLITE_PRAGMA, "journal_mode") else sqlite3.SQLITE_OK


def _engine(address: str, **_: object) -> sqlalchemy.Engine:
    """Make an engine for a path. Dagster would paste it into a URL, where ``?`` and ``%20`` mean other things."""
    path = address.removeprefix("sqlite:///")
    url = sqlalchemy.URL.create("sqlite", database=path)
    return sqlalchemy.create_engine(url, creator=lambda: _connect(path), poolclass=sqlalchemy.NullPool)


class _RunWatcher(sqlite_event_log.SqliteEventLogStorageWatchdog):
    """Feeds a run's page in the UI. Dagster takes the whole path for a pattern, which brackets spoil."""

    @property
    def patterns(self) -> list[str]:
        return [Path(self._log_path).name]


for _storage in (sqlite_event_log, sqlite_run_storage, sqlite_schedule_storage):
    vars(_storage)["create_engine"] = _engine
vars(sqlite_event_log)["SqliteEventLogStorageWatchdog"] = _RunWatcher
# In a folder with brackets in its name Dagster would find no dagster.yaml, and turn its telemetry on.
vars(config)["load_yaml_from_globs"] = lambda path: _read_matching(glob.escape(path))
