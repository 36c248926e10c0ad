"""A project's own Dagster instance, which keeps the history of its runs."""

import logging
import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import dagster as dg
import yaml
from sqlalchemy.exc import DBAPIError

from kmassets.core.errors import InputError
from kmassets.orchestration.databases import ProjectInstance, is_damage, is_damaged
from kmassets.orchestration.seal import dagster_home
from kmassets.project.project import Project
from kmassets.project.scaffold import write_dagster_files
from kmassets.store.atomic import PRIVATE, replacing
from kmassets.store.locks import locked

COMMAND_TAG = {"kmassets/command": "run"}
# Capturing the output would take the terminal from the progress bars.
_NO_CAPTURE = {"module": "dagster._core.storage.noop_compute_log_manager", "class": "NoOpComputeLogManager"}
_OUR_CLASS = {"instance_class": {"module": ProjectInstance.__module__, "class": ProjectInstance.__name__}}
_DATABASES = {"history": ("runs.db", "runs/index.db"), "schedules": ("schedules.db",)}
"""Those that every run uses, by the folder that is set aside with them."""


@contextmanager
def open_instance(project: Project) -> Iterator[dg.DagsterInstance]:
    """Open the project's Dagster instance. A damaged history is set aside, since no result depends on it."""
    folder, home = project.file.parent, dagster_home(project)
    write_dagster_files(folder)
    try:
        with ExitStack() as opened:
            with locked(home, "instance"):  # Two runs that both create its databases would collide.
                for part, names in _DATABASES.items():
                    if any(path.exists() and is_damaged(path) for path in map((home / part).joinpath, names)):
                        _set_aside(home / part)
                instance = opened.enter_context(_load(home, folder / "dagster.yaml"))
                _fail_killed_runs(instance, home)
            yield instance
    except (DBAPIError, sqlite3.Error) as error:
        raise _explained(error, home) from error


def _set_aside(part: Path) -> None:
    with suppress(FileNotFoundError):  # Another run may have been quicker.
        aside = part.rename(part.with_name(f"{part.name}-damaged-{uuid.uuid4().hex[:8]}"))
        logging.getLogger("kmassets").warning(
            "Dagster's %s folder was damaged, and starts anew. The old one is %s. No output is lost.", part.name, aside
        )


def _explained(error: Exception, home: Path) -> InputError:
    reason = getattr(error, "orig", error)
    if is_damage(error):  # In one run's own file, or since the check.
        with locked(home, "instance"):
            _set_aside(home / "history")
        remedy = "Run again"
    elif getattr(reason, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL:
        remedy = "Free some space and run again"
    else:
        remedy = (
            "Check that its disk has room, may be written and has file locks, or delete this folder; then run again"
        )
    return InputError(home, f"Dagster cannot use its history ({reason})", f"{remedy}: finished work is kept")


@contextmanager
def living_run(project: Project) -> Iterator[str]:
    """A new run's id, whose lock tells others that its process is alive."""
    run_id = str(uuid.uuid4())
    with locked(dagster_home(project), run_id):
        yield run_id
    (dagster_home(project) / PRIVATE / "locks" / f"{run_id}.lock").unlink(missing_ok=True)


def fail_abandoned_runs(instance: dg.DagsterInstance) -> None:
    """Free the places in the queue of runs that died with an earlier UI, as when its machine went down."""
    statuses = [dg.DagsterRunStatus.STARTING, dg.DagsterRunStatus.STARTED, dg.DagsterRunStatus.CANCELING]
    for run in instance.get_runs(dg.RunsFilter(statuses=statuses)):
        starts = instance.all_logs(run.run_id, dg.DagsterEventType.RUN_START)
        by_command = COMMAND_TAG.items() <= run.tags.items()  # It may be on another machine, and has a lock.
        if not by_command and not any(map(_writer_lives, starts)):
            instance.report_run_failed(run, "Its process was killed.")


def _writer_lives(entry: dg.EventLogEntry) -> bool:
    import psutil

    try:  # A process that is younger than the entry has only been given the same number.
        return bool(psutil.Process(entry.get_dagster_event().pid).create_time() <= entry.timestamp)
    except psutil.NoSuchProcess:
        return False


def _load(home: Path, settings: Path) -> dg.DagsterInstance:
    """Load the instance with the project's dagster.yaml, copied to the only folder where Dagster reads it."""
    try:
        with settings.open("rb") as file:
            given = yaml.safe_load(file) or {}
        if not isinstance(given, dict):
            raise InputError(settings, "it is not a table of settings", "Correct it, or delete it to get the default")
        with replacing(home / "dagster.yaml", durable=False) as temporary:
            temporary.write_text(yaml.safe_dump(_OUR_CLASS | given), encoding="ascii")
        return dg.DagsterInstance.local_temp(str(home), overrides={"compute_logs": _NO_CAPTURE})
    except (dg.DagsterInvalidConfigError, yaml.YAMLError) as error:
        raise InputError(settings, str(error).strip(), "Correct it, or delete it to get the default") from None


def _fail_killed_runs(instance: dg.DagsterInstance, home: Path) -> None:
    """Mark killed runs of the command as failed, or each would hold a place in the daemon's queue for ever."""
    for run in instance.get_runs(dg.RunsFilter(tags=COMMAND_TAG, statuses=[dg.DagsterRunStatus.STARTED])):
        with suppress(InputError), locked(home, run.run_id, wait=False):
            if (now := instance.get_run_by_id(run.run_id)) and not now.is_finished:
                instance.report_run_failed(now, "Its process was killed.")
