"""What an archive holds. That of a large archive is kept in the user's cache, so that it is searched only once."""

import stat
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from kmassets.core import files
from kmassets.core.errors import InputError
from kmassets.core.file_cache import recalled
from kmassets.formats.binary_file import read_head, unreadable
from kmassets.formats.inputs.notes import Notes

_REVISION = 2  # Raise it when the same archive would get another index.
COPY_AGAIN = "Copy or download it again"


class Member(NamedTuple):
    """One recording in an archive."""

    name: str
    id: str
    speaker: str | None
    place: str
    """Its bytes or its row, as a locator spells them. Empty if ``name`` is the path of a file outside."""


@dataclass
class Index:
    """An archive's recordings in its own order, and all else that must be reported of it."""

    members: list[Member] = field(default_factory=list)
    strays: list[str] = field(default_factory=list)
    """Members that are no audio and belong to none, and could have been speech."""
    originals: list[str] = field(default_factory=list)
    """Videos and the like whose sound another member holds."""
    faults: list[tuple[str, str, str]] = field(default_factory=list)
    """The member, if only one is concerned, the cause and the remedy."""

    def errors(self, path: str) -> list[InputError]:
        """The faults, each with its place."""
        return [InputError(f"{path}:{name}" if name else path, cause, remedy) for name, cause, remedy in self.faults]


def indexed(path: str, search: Callable[[], Index], notes: Notes, option: str | None = None) -> Index:
    """What ``search`` finds with this option, or found when the archive was last as it is.

    An archive that cannot be opened is one bad input among the others.
    """
    notes.depend_on([path])
    try:
        status = files.stat(path)
        if not (status.st_size and stat.S_ISREG(status.st_mode)):
            return Index(faults=[("", "is empty, or is not a file", COPY_AGAIN)])
        return recalled([path], (_REVISION, option), search, Index)
    except OSError as error:
        notes.repeatable, refusal = False, unreadable(path, error)
        return Index(faults=[("", refusal.cause, refusal.remedy)])


def head_of(path: str) -> bytes:
    """The first bytes. Unlike ``read_head``, it leaves the system's refusal to ``indexed``."""
    with files.open_file(path):
        return read_head(path, 512)
