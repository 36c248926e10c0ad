"""Outputs at an address. They are made in the working folder, as on any disk, and published when they are finished.

The working folder is first brought in line with the receipts at the address and the files that they name. So the rule
on overwriting, and the check for what is out of date, are the ones that every output has.
"""

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from kmassets.core import copies, objects
from kmassets.core.addresses import address_behind, address_of, working_path
from kmassets.core.errors import InputError
from kmassets.core.files import Name
from kmassets.core.objects import Status
from kmassets.store.atomic import PRIVATE
from kmassets.store.locks import locked
from kmassets.store.ownership import Overwrite
from kmassets.store.receipt import NoFacts, Receipt, read_receipt, receipt_path, receipts_in
from kmassets.store.stamps import holds, look_at

Wanted = Callable[[str], bool]
"""Says by a receipt's name whether the work at hand concerns it."""
_RANK = re.compile(r"(.+)_(\d+)_\d+(\.km|)")
_REMEDY = "Choose another output, or pass --replace"
_SHARED = {
    "dict.km.txt": ("dict.km.txt", ".km", "subwords.model", ".tokens"),
    "subwords.model": ("subwords.model", ".tokens"),
}
"""The receipts that all splits in a folder of labels rest on, and how the names of those that rest on each end."""


def of_ranks(suffix: str, rank: int | None, split: str | None = None) -> Wanted:
    """Select the receipts of one rank and split (None means any) with that suffix, and all that are of no rank."""

    def wanted(name: str) -> bool:
        found = _RANK.fullmatch(name)
        return not found or (found[3] == suffix and rank in {None, int(found[2])} and split in {None, found[1]})

    return wanted


@contextmanager
def publishing(output: Name, overwrite: Overwrite, wanted: Wanted) -> Iterator[Path]:
    """Yield the folder to write in. If ``output`` is an address, what the block has finished then goes there."""
    if not (address := address_of(output)):
        yield Path(output)
        return
    mirror = _Mirror(address, wanted)
    with refusals():
        before = mirror.pull()
    copies.in_use.update(before)
    try:
        yield mirror.folder
    finally:
        copies.in_use.difference_update(before)
    with refusals():
        mirror.push(before, replace=overwrite == Overwrite.ANYTHING)


@contextmanager
def publishing_file(output: Name, overwrite: Overwrite) -> Iterator[Path]:
    """Yield the path to write one file to, and publish it as ``publishing`` does. Its receipt has its name."""
    if not (address := address_of(output)):
        yield Path(output)
        return
    parent, _, name = address.rpartition("/")
    if parent.endswith("/"):
        raise InputError(address, "names a bucket and no object", "Add the file's name")
    with publishing(parent, overwrite, name.__eq__) as folder:
        yield folder / name


def paths_in(folder: Path) -> set[Path]:
    """What an output folder holds, with what is so far only at its address."""
    address = address_behind(folder)
    return {*folder.glob("*"), *(folder / name for name in (objects.names_in(address) if address else ()))}


def fetched(name: Name, wanted: Wanted | None = None) -> Path:
    """A file to read from a disk. An object is copied with its receipt, or the ``wanted`` ones, and their files."""
    if not (address := address_of(name)):
        return Path(name)
    parent, _, own = address.rpartition("/")
    with refusals():
        if (status := objects.look(address)) is None or status == objects.FOLDER:
            raise InputError(address, "there is no such object", "Check the address")
        with suppress(PermissionError):  # One may be allowed to read an object and not to list its neighbours.
            _Mirror(parent, wanted or own.__eq__).pull()
        return working_path(address) if copies.is_copy(address, status) else copies.download(address, status)


@contextmanager
def refusals() -> Iterator[None]:
    """Turn a store's refusal into a message."""
    try:
        yield
    except OSError as error:
        remedy = "Check the address, and the rights of your credentials"
        raise InputError(str(error.filename), str(error.strerror).lower(), remedy) from error


@dataclass(frozen=True)
class _Mirror:
    address: str
    wanted: Wanted

    @property
    def folder(self) -> Path:
        return working_path(self.address)

    def pull(self) -> set[Path]:
        """Take over what has changed at the address since it was last seen. Return the files that are now here."""
        private = f"{self.address}/{PRIVATE}"
        objects.forget(self.address, private, f"{private}/tables")
        there = {name.removesuffix(".json") for name in objects.names_in(private) if name.endswith(".json")}
        with locked(self.folder, "published"):
            earlier = self._files()
            for path in [path for own in self._overtaken() for path in _files_of(own) if _is_new(path)]:
                path.unlink(missing_ok=True)
            for name in filter(self.wanted, there | set(receipts_in(self.folder))):
                copies.brought(receipt_path(self.folder, name))
            for path in earlier | self._files():
                copies.brought(path)
            for receipt in self._receipts():
                _restore_times(receipt)
            return set(filter(Path.exists, self._files()))

    def push(self, before: set[Path], *, replace: bool) -> None:
        """Upload the finished work. Old outputs go first, so a kill leaves a gap and never a mismatched pair."""
        with locked(self.folder, "published"):
            finished = [receipt for receipt in self._receipts() if not receipt.damage()]
            changed = list(filter(_is_new, dict.fromkeys(path for own in finished for path in _files_of(own))))
            gone = sorted((path for path in before if not path.exists()), key=self._is_private)
            if not changed and not gone:
                return
            objects.forget()
            if self._overtaken():
                cause = "another run has meanwhile put another codebook's labels or new subwords there"
                raise InputError(self.address, cause, "Run again, or choose another output")
            outputs = [path for path in changed if not self._is_private(path)]
            for path in () if replace else outputs:
                _require_unchanged(path)
            set_aside = filter(Path.is_file, (self.folder / PRIVATE / "replaced").rglob("[!.]*"))
            for path in filter(_is_new, set_aside):  # First, since the working folder may be deleted at any time.
                _send(path)
            for path in [*gone, *outputs[1:]]:
                _remove(path)
            for path in changed:
                _send(path)
            objects.forget()

    def _receipts(self) -> Iterator[Receipt[NoFacts]]:
        """The wanted receipts in the order of their writing, so that merged labels come after their ranks."""
        names = filter(self.wanted, receipts_in(self.folder))
        for name in sorted(names, key=lambda name: look_at(receipt_path(self.folder, name)).modified):
            receipt = read_receipt(self.folder, name, NoFacts)
            # A receipt comes from the store, and none of its names may lead out of its folder.
            if receipt and all(self._has(path) for path in _files_of(receipt)):
                yield receipt
            elif receipt:
                raise InputError(receipt_path(self.folder, name), "names a file outside its folder", "Delete it")

    def _overtaken(self) -> list[Receipt[NoFacts]]:
        """Unpublished results of a codebook or a vocabulary that another machine has replaced at the address."""
        replaced = [name for name in filter(self.wanted, _SHARED) if _is_superseded(receipt_path(self.folder, name))]
        endings = tuple(ending for name in replaced for ending in _SHARED[name])
        return (
            [
                own
                for own in self._receipts()
                if own.name.endswith(endings) and _is_new(receipt_path(self.folder, own.name))
            ]
            if endings
            else []
        )

    def _is_private(self, path: Path) -> bool:
        return path.is_relative_to(self.folder / PRIVATE)

    def _has(self, path: Path) -> bool:
        return ".." not in path.parts[len(self.folder.parts) :] and path.is_relative_to(self.folder)

    def _files(self) -> set[Path]:
        return {path for receipt in self._receipts() for path in _files_of(receipt)}


def _files_of(receipt: Receipt[NoFacts]) -> list[Path]:
    """A receipt's files in the order of their upload: its tables, itself and then its outputs, as on a disk."""
    tables = filter(None, (table.path(receipt.folder) for table in receipt.record.tables))
    outputs = (receipt.folder / name for name in receipt.record.outputs | receipt.record.replaced)
    return [*tables, receipt_path(receipt.folder, receipt.name), *outputs]


def _address(path: Path) -> str:
    return address_behind(path) or ""


def _status(path: Path) -> Status | None:
    return objects.file_at(_address(path))


def _restore_times(receipt: Receipt[NoFacts]) -> None:
    """Give downloaded outputs their recorded times, or each machine would hash them and rewrite the receipt."""
    for name, stamp in receipt.record.outputs.items():
        path = receipt.folder / name
        if not stamp.fits(look_at(path)) and copies.is_copy(_address(path), _status(path)) and holds(path, stamp):
            os.utime(path, ns=(stamp.modified, stamp.modified))
            copies.note(_address(path), _status(path))


def _is_new(path: Path) -> bool:
    note = copies.note_of(_address(path))
    return path.exists() and (note is None or note[1:] != look_at(path)[:2])


def _is_as_seen(path: Path, status: Status) -> bool:
    note = copies.note_of(_address(path))
    return note is not None and note.version == status.version


def _is_superseded(receipt: Path) -> bool:
    """Whether someone else has published this receipt with other settings. Ranks of one job publish equal ones."""
    if not receipt.exists() or not (status := _status(receipt)) or _is_as_seen(receipt, status):
        return False
    with suppress(ValueError, KeyError, TypeError):
        theirs = json.loads(b"".join(copies.parts_of(_address(receipt), status)))
        return bool(theirs["settings"] != json.loads(receipt.read_bytes())["settings"])
    return True


def _require_unchanged(path: Path) -> None:
    """Refuse to overwrite an object that has changed since the rule on overwriting judged it."""
    if (status := _status(path)) and not _is_as_seen(path, status) and not has_content(_address(path), path):
        raise InputError(path, "was written by someone else during this run", _REMEDY)


def _send(path: Path) -> None:
    upload(path, address := _address(path))
    copies.note(address, objects.look(address))


def _remove(path: Path) -> None:
    if (status := _status(path)) and _is_as_seen(path, status):
        objects.request(_address(path), lambda system, key: system.rm_file(key))
    copies.note(_address(path), None)


def has_content(address: str, path: Path) -> bool:
    """Whether the object is there, with the bytes of that file."""
    if not (status := objects.file_at(address)) or status.st_size != path.stat().st_size:
        return False
    with path.open("rb") as file:
        return all(part == file.read(len(part)) for part in copies.parts_of(address, status))


def upload(path: Path, address: str) -> None:
    """Send a file to an address. A store shows an object only once all of it has arrived."""
    objects.request(address, lambda system, key: system.put_file(str(path), key))
