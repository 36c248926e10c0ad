"""Tells, without loading Dagster, whether a project's history still says what is on its disk."""

from contextlib import suppress
from pathlib import Path

from kmassets.project import graph
from kmassets.project.project import Project
from kmassets.project.run import Run
from kmassets.store.atomic import PRIVATE, replacing
from kmassets.store.stamps import digest_of, look_at


def dagster_home(project: Project) -> Path:
    """Give the folder of the project's own Dagster instance."""
    return project.file.parent / ".dagster"


def seal(run: Run) -> None:
    """Note that a run has just recorded the whole project."""
    with replacing(_file(run.project), durable=False) as temporary:
        temporary.write_bytes(_state(run))


def is_recorded(run: Run) -> bool:
    """Tell whether the results, which must be up to date, and the history are as ``seal`` noted them."""
    with suppress(OSError):
        return _file(run.project).read_bytes() == _state(run)
    return False


def _file(project: Project) -> Path:
    return dagster_home(project) / PRIVATE / "recorded"


def _state(run: Run) -> bytes:
    project, history = run.project, dagster_home(run.project) / "history"
    results = [own.id for step in graph.steps_of(project) for own in run.results(step).values()]
    looks = [own.watch and own.watch.look for own in run.results(graph.CORPUS).values()]
    versions = [graph.version_of(asset, project) for asset in graph.assets_of(project)]
    databases = [look_at(history / name)[:2] for name in ("runs.db", "runs/index.db")]
    return digest_of([results, looks, versions, databases]).encode()
