"""Notices when an asset's files are no longer as they were when Dagster recorded it."""

import os
from contextlib import suppress
from pathlib import Path

import msgspec

from kmassets.core.wording import printable
from kmassets.project import graph
from kmassets.project.project import Project
from kmassets.project.run import Run
from kmassets.store.atomic import PRIVATE, replacing
from kmassets.store.stamps import look_at

_MOST_FILES = 5000


class _Note(msgspec.Struct):
    version: str
    stamps: dict[bytes, tuple[int, int]]
    """The size and time of each file, by its path from ``out``."""


def note_files(run: Run, asset: str, version: str) -> None:
    """Note how the files of an asset without ranks look, now that it is recorded with this data version."""
    out, steps = run.project.out, graph.assets_of(run.project)[asset]
    paths = [path for step in steps for result in run.results(step).values() for path in result.paths]
    sample = paths[:: len(paths) // _MOST_FILES + 1]
    note = _Note(version, {bytes(path.relative_to(out)): look_at(path)[:2] for path in sample})
    if note != _read(run.project, asset):
        with replacing(_file(run.project, asset), durable=False) as temporary:
            temporary.write_bytes(msgspec.json.encode(note))


def change_in_files(project: Project, asset: str, version: str) -> str | None:
    """Say what has happened to the asset's files since it was recorded with this data version, if anything."""
    if (note := _read(project, asset)) is None:
        return None
    if note.version != version:
        return f"{asset} was made again outside this Dagster instance"
    for name, stamp in note.stamps.items():
        if (now := look_at(path := project.out / os.fsdecode(name)))[:2] != stamp:
            return printable(f"{path} was {'deleted' if now.size < 0 else 'changed'}")
    return None


def _read(project: Project, asset: str) -> _Note | None:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(_file(project, asset).read_bytes(), type=_Note)
    return None


def _file(project: Project, asset: str) -> Path:
    return project.out / PRIVATE / "recorded" / asset
