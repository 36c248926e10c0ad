"""The one rule on overwriting: a result is replaced freely when it is ours and only its input has moved on."""

import filecmp
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from kmassets.core import files
from kmassets.core.copies import brought
from kmassets.core.errors import InputError
from kmassets.store.atomic import PRIVATE
from kmassets.store.receipt import Member, NoFacts, Receipt, read_receipt, receipt_path, receipts_in
from kmassets.store.settings import Settings

SEAL = "set"
"""The name and the stage of the receipt that makes its folder a label set, which never changes."""
_REMEDY = "Choose another output, or pass --replace"
_MOST_JUDGED = 64


class Overwrite(IntEnum):
    """What the user has allowed beyond the rule."""

    NOTHING = 0
    OUR_OWN = 1
    """Our own results of any kind, edited or not. A project's settings say what its ``out`` is to hold."""
    ANYTHING = 2
    """As ``--replace`` and the drop-ins do."""


class Members(NamedTuple):
    """What a new result is made from."""

    near: Callable[[], Iterable[Member]]
    """Those of the results being made."""
    rest: Callable[[], Iterable[Member]] = tuple
    """Those of the split's other ranks, which are looked at only if most of the earlier ones are not near."""


@dataclass(frozen=True)
class Claim:
    """A result that is to be written in a folder."""

    folder: Path
    stage: str
    """What it is, in words that follow "holds"."""
    settings: Settings
    members: Members | None = None


def require_replaceable(
    claim: Claim,
    overwrite: Overwrite,
    earlier: Sequence[Receipt[object]],
    names: Mapping[str, Path | None],
    others: Callable[[], Iterable[Receipt[object]]] = tuple,
) -> None:
    """Refuse to destroy a foreign file, another kind of result, or the results of most of a corpus.

    :param earlier: the results that the new one replaces.
    :param names: the names that it writes, with their new content if that is known.
    :param others: the results of the split's other ranks, which stay.
    """
    if claim.stage != SEAL and _is_sealed(claim.folder):
        raise InputError(claim.folder, "is a finished set of labels, which never changes", "Choose another folder")
    if overwrite == Overwrite.ANYTHING or PRIVATE in claim.folder.parts:  # Nothing of a user's lies there.
        return
    present = [receipt for receipt in earlier if not receipt.paths or any(map(Path.exists, receipt.paths))]
    for receipt in present if overwrite < Overwrite.OUR_OWN else ():
        _require_same_kind(claim, receipt)
    owners = {name: receipt for receipt in earlier for name in receipt.record.outputs | receipt.record.replaced}
    for name, content in names.items():
        path, owner = brought(claim.folder / name), owners.get(name)
        if not path.is_file() or (owner and (overwrite or owner.owns(name))):
            continue
        if not (content and filecmp.cmp(path, content, shallow=False)):
            cause = "has been edited since kmassets wrote it" if owner else "kmassets has no record of writing it"
            raise InputError(path, f"is there already, and {cause}", _REMEDY)
    if claim.members and _lost(present, claim.members.near()):
        _require_most_members(claim, claim.members, [*present, *others()])


def is_unreadable(folder: Path, name: str) -> bool:
    """Whether a receipt is there and damaged. Its task's files are then ours, though it cannot name them."""
    return receipt_path(folder, name).exists() and read_receipt(folder, name, NoFacts) is None


def disown(folder: Path, path: Path) -> None:
    """An output of that folder which has become an input is the user's from now on, so nothing removes it."""
    own = folder / path.name
    for name in receipts_in(folder) if own.is_file() and own.samefile(path) else ():
        receipt = read_receipt(folder, name, dict[str, object])
        if receipt and path.name in receipt.record.outputs:
            outputs = {file: stamp for file, stamp in receipt.record.outputs.items() if file != path.name}
            replace(receipt, record=replace(receipt.record, outputs=outputs, replaced={})).written()


def _is_sealed(folder: Path) -> bool:
    """A user may well give that name to an output."""
    seal = read_receipt(folder, SEAL, NoFacts)
    return SEAL not in seal.record.outputs if seal else receipt_path(folder, SEAL).exists()


def _place(receipt: Receipt[object]) -> Path:
    return next(filter(Path.exists, receipt.paths), receipt.folder)


def _require_same_kind(claim: Claim, receipt: Receipt[object]) -> None:
    if receipt.record.stage not in {None, claim.stage}:
        raise InputError(_place(receipt), f"holds {receipt.record.stage}, and this would write {claim.stage}", _REMEDY)
    if change := claim.settings.change_since(receipt.record.settings, claim.settings.kind):
        raise InputError(_place(receipt), f"holds {claim.stage} of another kind: {change}", _REMEDY)


def _require_most_members(claim: Claim, members: Members, receipts: Sequence[Receipt[object]]) -> None:
    judged = receipts[:: len(receipts) // _MOST_JUDGED + 1]
    if example := _lost(judged, (member for part in members for member in part())):
        cause = f"holds {claim.stage} of a corpus most of which is not in this input, such as {example}"
        remedy = "Name another split, as in --split valid, choose another output, or pass --replace"
        raise InputError(_place(receipts[0]), cause, remedy)


def _lost(receipts: Sequence[Receipt[object]], members: Iterable[Member]) -> str | None:
    """One of the receipts' members, if more than half of them are not among the new ones."""
    wanted: dict[tuple[str, str], dict[str, float]] = {}
    earlier_paths: dict[str, str] = {}
    for receipt in receipts:
        for path, part in (record := receipt.record).members:
            paths = wanted.setdefault((_base_name(path), part), {})
            paths[path] = paths.get(path, 0) + record.member_count / len(record.members)
            earlier_paths[_carried_along(path, receipt)] = path
    total = lost = sum(sum(paths.values()) for paths in wanted.values())
    for path, part in members if total else ():
        paths = wanted.get((_base_name(path), part), {})
        same = path if path in paths else earlier_paths.get(path)
        if found := same if same in paths else next((old for old in paths if _is_moved(old, path)), None):
            lost -= paths.pop(found)
            if lost <= total / 2:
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


def _same_bytes(old: str, new: str) -> bool:
    """Judged by the size and the first megabyte, since one of them is not on this machine."""
    if files.stat(old).st_size != files.stat(new).st_size:
        return False
    with files.open_file(old) as first, files.open_file(new) as second:
        return first.read(2**20) == second.read(2**20)


def _is_moved(old: str, new: str) -> bool:
    """Or copied. Two corpora may well have files of the same names."""
    try:
        if files.address_of(old) or files.address_of(new):
            return not files.exists(old) or _same_bytes(old, new)
        return not Path(old).exists() or filecmp.cmp(old, new, shallow=False)
    except OSError:
        return False
