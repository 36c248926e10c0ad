"""Notices when an asset's files are no longer as they were when Dagster recorded it."""

import os
from contextlib import suppress
from pathlib import Path

import dagster as dg
import msgspec

from kmassets.core.wording import printable
from kmassets.orchestration.wiring import Wiring
from kmassets.project import graph
from kmassets.project.project import Project
from kmassets.project.run import Run
from kmassets.store.atomic import PRIVATE, replacing
from kmassets.store.stamps import look_at

_MOST_FILES = 5000


class _Note(msgspec.Struct):
    version: str
    ranks: list[float]
    """When a rank was last recorded, of each parent that has ranks."""
    stamps: dict[bytes, tuple[int, int]]
    """The size and time of each file, by its path from ``out``."""


def note_files(run: Run, asset: str, version: str, ranks: list[float]) -> None:
    """Note how the files of an asset without ranks look, now that it is recorded with this data version."""
    out, steps = run.project.out, graph.assets_of(run.project)[asset]
    paths = [path for step in steps for result in run.results(step).values() for path in result.paths]
    sample = paths[:: len(paths) // _MOST_FILES + 1]
    note = _Note(version, ranks, {bytes(path.relative_to(out)): look_at(path)[:2] for path in sample})
    if note != _read(run.project, asset):
        with replacing(_file(run.project, asset), durable=False) as temporary:
            temporary.write_bytes(msgspec.json.encode(note))


def change_in_files(project: Project, asset: str, version: str, ranks: list[float]) -> str | None:
    """Say what has happened to the asset's files since it was recorded with this data version, if anything."""
    if (note := _read(project, asset)) is None:
        return None
    if note.version != version:
        return f"{asset} was made again outside this Dagster instance"
    if note.ranks != ranks:  # Redoing ranks replaces their files, and Dagster marks the asset for that by itself.
        return None
    for name, stamp in note.stamps.items():
        if (now := look_at(path := project.out / os.fsdecode(name)))[:2] != stamp:
            return printable(f"{path} was {'deleted' if now.size < 0 else 'changed'}")
    return None


def latest_ranks(wiring: Wiring, instance: dg.DagsterInstance, asset: str) -> list[float]:
    """Find when a rank was last recorded, for each of the asset's parents that has ranks."""
    parents = (own for own in wiring.parents(asset) if graph.assets_of(wiring.project)[own][0].scope == "rank")
    events = (instance.get_latest_materialization_event(wiring.key(parent)) for parent in parents)
    return [event.timestamp for event in events if event]


def _read(project: Project, asset: str) -> _Note | None:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(_file(project, asset).read_bytes(), type=_Note)
    return None


def _file(project: Project, asset: str) -> Path:
    return project.out / PRIVATE / "recorded" / asset
