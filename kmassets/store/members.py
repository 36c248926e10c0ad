"""Whether a new input is still the corpus that a result was made from, judged by a sample of that corpus's files."""

import filecmp
import os
import random
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import TypeVar

from kmassets.core import files
from kmassets.store.receipt import Member, Receipt, Record
from kmassets.store.stamps import Stamp, hash_file, look_at

T = TypeVar("T")
_SAMPLED = 32


def spread(items: Sequence[T], most: int) -> list[T]:
    """One item of each of ``most`` equal stretches. Every n-th would see one side of a list that alternates."""
    if len(items) <= most:
        return list(items)
    draw, edges = random.Random(0), [len(items) * step // most for step in range(most + 1)]  # noqa: S311
    return [items[draw.randrange(start, stop)] for start, stop in pairwise(edges)]


def with_members(record: Record, members: Sequence[Member], inputs: Mapping[str, Stamp], folder: Path) -> Record:
    """The record of a result in ``folder``, with a sample of its members and the stamps of those that it read."""
    if not members:
        return record
    sample, stamps = spread(members, _SAMPLED), {}
    for path, _ in sample:
        inside = (own for name, own in inputs.items() if name.startswith(f"{path}{os.sep}"))
        if stamp := inputs.get(path) or (next(inside, None) if Path(path).is_dir() else None):
            stamps[path] = stamp
    return replace(record, members=sample, member_count=len(members), member_stamps=stamps, origin=str(folder))


def lost_member(receipts: Sequence[Receipt[object]], members: Iterable[Member]) -> str | None:
    """One of the receipts' members, if more than half of them are not among the new ones."""
    wanted: dict[tuple[str, str], dict[str, float]] = {}
    earlier_paths: dict[str, str] = {}
    stamps: dict[str, Stamp] = {}
    for receipt in receipts:
        stamps |= (record := receipt.record).member_stamps
        for path, part in record.members:
            paths = wanted.setdefault((_base_name(path), part), {})
            paths[path] = paths.get(path, 0) + record.member_count / len(record.members)
            earlier_paths[_carried_along(path, receipt)] = path
    total = lost = sum(sum(paths.values()) for paths in wanted.values())
    for seen, (path, part) in enumerate(members if total else (), 1):
        paths = wanted.get((_base_name(path), part), {})
        same = path if path in paths else earlier_paths.get(path)
        moved = (old for old in paths if _is_moved(old, path, stamps.get(old)))
        if found := same if same in paths else next(moved, None):
            lost -= paths.pop(found)
        if lost <= total / 2 <= seen + 1e-6:  # With fewer members, most are lost whatever the sample says.
            return None
    return next((path for paths in wanted.values() for path in paths), None)


def _base_name(path: str) -> str:
    return path.rpartition(os.sep)[2]


def _carried_along(path: str, receipt: Receipt[object]) -> str:
    """Where a member is now, if it was moved or copied together with the receipt's folder."""
    if files.address_of(path):
        return path
    try:
        return os.path.normpath(receipt.folder / os.path.relpath(path, receipt.record.origin or receipt.folder))
    except ValueError:  # It is on another drive.
        return path


def _is_moved(old: str, new: str, stamp: Stamp | None) -> bool:
    """Whether ``new`` is ``old`` moved or copied. The name is no proof: two corpora may both have a ``0.wav``."""
    is_remote = bool(files.address_of(old) or files.address_of(new))
    try:
        if files.exists(old):
            return _begin_alike(old, new) if is_remote else filecmp.cmp(old, new, shallow=False)
        if stamp is None:  # The result was made from its features, so its content is not known.
            return True
        paths = [f"{new}/{name}" for name in files.names_in(new)] if files.is_folder(new) else [new]
        alike = (path for path in paths if look_at(path).size == stamp.size)
        return any(is_remote or stamp.digest in {None, hash_file(path)} for path in alike)
    except OSError:
        return False


def _begin_alike(old: str, new: str) -> bool:
    """Whether two files have one size and one first megabyte, which spares downloading the rest."""
    if files.stat(old).st_size != files.stat(new).st_size:
        return False
    with files.open_file(old) as first, files.open_file(new) as second:
        return first.read(2**20) == second.read(2**20)
