"""The one rule on overwriting: only our own unedited result of the same kind and corpus is replaced unasked."""

import filecmp
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from kmassets.core.copies import brought
from kmassets.core.errors import InputError
from kmassets.store.atomic import PRIVATE
from kmassets.store.members import lost_member, spread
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
    """Any file but an input, as ``--replace`` and the drop-ins allow."""


class Members(NamedTuple):
    """What a new result is made from."""

    near: Callable[[], Iterable[Member]]
    """The members of the results being made."""
    rest: Callable[[], Iterable[Member]] = tuple
    """The members of the split's other ranks. They are listed only if ``near`` lacks most of the earlier ones."""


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
        if not (owner and (overwrite or owner.owns(name))) and _would_be_lost(path, content):
            cause = "has been edited since kmassets wrote it" if owner else _whose(claim.folder, name)
            raise InputError(path, f"is there already, and {cause}", _REMEDY)
    if claim.members and lost_member(present, claim.members.near()):
        _require_most_members(claim, claim.members, [*present, *others()])


def is_unreadable(folder: Path, name: str) -> bool:
    """Whether a receipt is there and damaged. Its task's files are then ours, though it cannot name them.

    One that this user may not read is not damaged: it is somebody else's, and so are its files.
    """
    return os.access(receipt_path(folder, name), os.R_OK) and read_receipt(folder, name, NoFacts) is None


def disown(folder: Path, path: Path) -> None:
    """Strike a file from the folder's receipts, so that nothing removes an output that has become an input."""
    own = folder / path.name
    for name in receipts_in(folder) if own.is_file() and own.samefile(path) else ():
        receipt = read_receipt(folder, name, dict[str, object])
        if receipt and path.name in receipt.record.outputs:
            outputs = {file: stamp for file, stamp in receipt.record.outputs.items() if file != path.name}
            replace(receipt, record=replace(receipt.record, outputs=outputs, replaced={})).written()


def _is_sealed(folder: Path) -> bool:
    """Whether the folder is a label set. An output that a user has named ``set`` does not make it one."""
    seal = read_receipt(folder, SEAL, NoFacts)
    return SEAL not in seal.record.outputs if seal else receipt_path(folder, SEAL).exists()


def _place(receipt: Receipt[object]) -> Path:
    return next(filter(Path.exists, receipt.paths), receipt.folder)


def _require_same_kind(claim: Claim, receipt: Receipt[object]) -> None:
    if receipt.record.stage not in {None, claim.stage}:
        raise InputError(_place(receipt), f"holds {receipt.record.stage}, and this would write {claim.stage}", _REMEDY)
    if change := claim.settings.change_since(receipt.record.settings, claim.settings.kind):
        raise InputError(_place(receipt), f"holds {claim.stage} of another kind: {change}", _REMEDY)


def _would_be_lost(path: Path, content: Path | None) -> bool:
    """Whether there is something at ``path`` that writing ``content`` there would destroy."""
    if not path.is_file():
        return path.is_symlink()  # Its file may be on a disk that is not mounted.
    is_empty = not path.is_symlink() and not path.stat().st_size
    return not is_empty and not (content and filecmp.cmp(path, content, shallow=False))


def _whose(folder: Path, name: str) -> str:
    """Why the file of that name, which the work at hand never wrote, is not its to replace."""
    for receipt in (read_receipt(folder, own, NoFacts) for own in receipts_in(folder)):
        if receipt and receipt.record.stage and name in receipt.record.outputs:
            return f"another command wrote it, as {receipt.record.stage}"
    return "kmassets has no record of writing it"


def _require_most_members(claim: Claim, members: Members, receipts: Sequence[Receipt[object]]) -> None:
    example = lost_member(spread(receipts, _MOST_JUDGED), (member for part in members for member in part()))
    if example and [member for receipt in receipts for member in receipt.record.members] == [Member(example)]:
        raise InputError(_place(receipts[0]), f"holds {claim.stage} of another input, {example}", _REMEDY)
    if example:
        cause = f"holds {claim.stage} of a corpus most of which is not in this input, such as {example}"
        remedy = "Name another split, as in --split valid, choose another output, or pass --replace"
        raise InputError(_place(receipts[0]), cause, remedy)
