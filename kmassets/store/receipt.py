"""The record of what made some files. docs/architecture.md gives the format."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec

from kmassets.core.errors import InputError, Problem
from kmassets.store.atomic import PRIVATE, replacing, writing_in
from kmassets.store.first_release import upgraded
from kmassets.store.stamps import Stamp, holds, look_at
from kmassets.store.tables import Table

VERSION = 2
_ALWAYS_HASHED = 2**25
F_co = TypeVar("F_co", covariant=True)
F = TypeVar("F")


@dataclass(frozen=True)
class NoFacts:
    """The facts of a task that records none. Any receipt can be read with this type."""


class Member(NamedTuple):
    """One of the things that a result was made from: a file, or a part of one."""

    path: str
    part: str = ""


@dataclass(frozen=True)
class Record:
    """What every receipt holds, whatever its stage."""

    stage: str | None = None
    id: str = ""
    """A name for the result's content, which no path and no default plays a part in."""
    settings: dict[str, Any] = field(default_factory=dict)
    outputs: dict[str, Stamp] = field(default_factory=dict)
    """The stamp of each output, by its path from the folder, so that the folder can be moved."""
    replaced: dict[str, Stamp] = field(default_factory=dict)
    """The outputs before these. A receipt is written before its files are renamed, so after a kill both are ours."""
    relied_on: dict[str, Stamp] = field(default_factory=dict)
    """Others' files in the folder that stand in for an output, such as the user's own manifest."""
    inputs: Table = field(default_factory=Table)
    rows: Table | None = None
    """What the stage knows of each utterance."""
    members: list[Member] = field(default_factory=list)
    """A sample of the ``member_count`` things that the result was made from."""
    member_count: int = 0
    member_stamps: dict[str, Stamp] = field(default_factory=dict)
    """By path, the stamps of the sampled members that were read. A folder has that of its first file."""
    origin: str = ""
    """Where its folder was when the members were noted, since they may have been copied along with it."""
    unsettled: bool = False
    """Whether something that the work read, and that is not among its inputs, was touched meanwhile."""
    skipped: list[Problem] = field(default_factory=list)
    seconds: float = 0
    version: int = VERSION

    @property
    def tables(self) -> list[Table]:
        """The table of inputs, and that of the rows if there is one."""
        return [self.inputs, *([self.rows] if self.rows else [])]


@dataclass(frozen=True)
class Receipt(Generic[F_co]):
    """A record, its place, and the ``facts`` that its stage found."""

    folder: Path
    name: str
    record: Record
    facts: F_co
    redone: str | None = None
    """Why the work was just done; None if it was found finished."""
    kept: Path | None = None
    """The folder in which the outputs that this work just replaced were set aside, if they were."""
    abandoned: Sequence[Path] = ()
    """Earlier outputs that this work no longer makes, and that it left in place because they had been edited."""

    @property
    def paths(self) -> list[Path]:
        """The full paths of the outputs."""
        return [self.folder / name for name in self.record.outputs]

    @property
    def stamps(self) -> dict[str, Stamp]:
        """The outputs' stamps, by their full paths."""
        return {str(self.folder / name): stamp for name, stamp in self.record.outputs.items()}

    def input_stamps(self) -> list[Stamp]:
        """The stamps of the files that the work read, in their order."""
        return list(map(Stamp, *self.record.inputs.read(self.folder, Stamp._fields)))

    def columns(self, *names: str) -> list[list[Any]]:
        """The named columns of the table that has a row for each utterance."""
        return (self.record.rows or Table()).read(self.folder, names)

    def damage(self) -> str | None:
        """What has happened to the outputs since, if anything."""
        for name, stamp in self.record.outputs.items():
            if not holds(self.folder / name, stamp):
                return f"{Path(name).name} was {'deleted' if look_at(self.folder / name).size < 0 else 'edited'}"
        return "its receipt is damaged" if any(table.is_lost(self.folder) for table in self.record.tables) else None

    def by_content(self) -> "Receipt[F_co]":
        """A copy that judges its small outputs by their hashes, and never by their times.

        Two codebooks have one size, and on a disk that counts in seconds they may well have one time.
        """
        outputs = {
            name: stamp._replace(modified=-1) if stamp.digest and stamp.size <= _ALWAYS_HASHED else stamp
            for name, stamp in self.record.outputs.items()
        }
        return replace(self, record=replace(self.record, outputs=outputs))

    def require_intact(self) -> None:
        """Raise if an output has been edited, deleted or replaced. Whatever reads the outputs calls this."""
        for path, stamp in self.stamps.items():
            if not holds(path, stamp):
                cause = "was changed since this result was made, or replaced by another run"
                raise InputError(path, cause, "Make the result again, when nothing else writes there")

    def written(self) -> "Receipt[F_co]":
        """Write the receipt and its tables to disk, in place of any other of its name."""
        before, record = read_receipt(self.folder, self.name, NoFacts), self.record
        with writing_in(self.folder / PRIVATE):
            rows = record.rows and record.rows.stored(self.folder, self.name)
            record = replace(record, inputs=record.inputs.stored(self.folder, self.name), rows=rows, version=VERSION)
            content = {"version": VERSION} | msgspec.to_builtins(record) | {"facts": msgspec.to_builtins(self.facts)}
            with replacing(receipt_path(self.folder, self.name)) as temporary:
                temporary.write_text(json.dumps(content), encoding="utf-8")
            self._remove([table for table in before.record.tables if table not in record.tables] if before else [])
        return replace(self, record=record)

    def discard(self, *, edited: bool = False) -> None:
        """Delete the receipt and its outputs. Outputs that someone has changed stay, unless ``edited`` is true."""
        with writing_in(self.folder):
            self.remove_outputs(edited=edited)
            receipt_path(self.folder, self.name).unlink(missing_ok=True)
            self._remove(self.record.tables)

    def owns(self, name: str) -> Stamp | None:
        """The stamp of the file of that name, if it is as this work, or the work that it replaced, left it."""
        stamps = (each.get(name) for each in (self.record.outputs, self.record.replaced))
        return next((stamp for stamp in stamps if stamp and holds(self.folder / name, stamp)), None)

    def remove_outputs(self, *, keeping: Sequence[str] = (), edited: bool = False) -> list[Path]:
        """Delete the files that it owns, and perhaps the ``edited`` ones. Return the edited ones that stay."""
        names = [name for name in self.record.outputs | self.record.replaced if name not in keeping]
        for name in names:
            if edited or self.owns(name):
                (self.folder / name).unlink(missing_ok=True)
        return [self.folder / name for name in names if (self.folder / name).exists()]

    def _remove(self, tables: Sequence[Table]) -> None:
        for path in filter(None, (table.path(self.folder) for table in tables)):
            path.unlink(missing_ok=True)


def stamp_table(stamps: Sequence[Stamp]) -> Table:
    """Stamps as the table that ``Receipt.input_stamps`` reads."""
    return Table.of(dict(zip(Stamp._fields, zip(*stamps, strict=True), strict=False)))


def receipt_path(folder: Path, name: str) -> Path:
    """Where the receipt of that name lies."""
    return folder / PRIVATE / f"{name}.json"


def read_receipt(folder: Path, name: str, facts: type[F]) -> Receipt[F] | None:
    """Read a receipt. One that is missing, damaged or without such facts gives None, and its work is redone."""
    path = receipt_path(folder, name)
    try:
        content = json.loads(path.read_bytes())
        if content["version"] <= VERSION:
            content = upgraded(content) if content["version"] == 1 else content
            return Receipt(folder, name, msgspec.convert(content, Record), msgspec.convert(content["facts"], facts))
    except (OSError, ValueError, LookupError, TypeError, AttributeError, msgspec.ValidationError):
        return None
    raise InputError(path, "was written by a newer kmassets", "Upgrade kmassets")


def receipts_in(folder: Path) -> list[str]:
    """The names of a folder's receipts."""
    try:
        return sorted(name.removesuffix(".json") for name in os.listdir(folder / PRIVATE) if name.endswith(".json"))  # noqa: PTH208
    except OSError:
        return []
