"""What is learnt while an input is listed, besides its utterances."""

import os
from collections.abc import Collection, Iterable
from itertools import islice
from pathlib import Path

from kmassets.core import files
from kmassets.core.corpus import LeftOut

_EXAMPLES = 3


class Notes:
    """What was left out, and all that the listing depends on. Asking about a file here makes it one of those."""

    def __init__(self) -> None:
        self.left_out: list[LeftOut] = []
        self.repeatable = True
        """False once the listing depends on something that leaves no trace in a time, such as a permission."""
        self._paths: dict[str, None] = {}
        self._names: dict[str, frozenset[str]] = {}

    @property
    def read_from(self) -> list[str]:
        """The paths that the listing depends on, or none if their times would not show every change."""
        return list(self._paths) if self.repeatable else []

    def leave_out(self, names: Collection[str], noun: str, why: str) -> None:
        """Count some things, if there are any. ``why`` follows the noun, and suits one or many."""
        if names:
            examples = [name if name.isprintable() else ascii(name) for name in islice(names, _EXAMPLES)]
            self.left_out.append(LeftOut(f"{len(names):,} {noun}{'s' * (len(names) > 1)} {why}", examples))

    def depend_on(self, paths: Iterable[str | Path]) -> None:
        """Record files that are read, folders that are searched, and paths whose absence matters."""
        self._paths.update(dict.fromkeys(map(str, paths)))

    def has(self, path: Path) -> bool:
        """Whether an optional file is there. A broken link is, so that it is refused and not passed over."""
        self.depend_on([path])
        return files.exists(path) or os.path.lexists(path)

    def is_folder(self, path: str) -> bool:
        """Whether a path leads to a folder."""
        self.depend_on([path])
        return files.is_folder(path)

    def exists(self, path: str) -> bool:
        """Whether a file is there, asking the file system once a folder unless it seems not to be."""
        folder, name = os.path.split(path)
        return name in self.names_in(folder) or files.exists(path)

    def names_in(self, folder: str) -> frozenset[str]:
        """What a folder holds. One that cannot be listed holds nothing."""
        if (names := self._names.get(folder)) is None:
            self.depend_on([folder])
            self.repeatable &= not files.address_of(folder)
            try:
                names = frozenset(files.names_in(folder))
            except (OSError, ValueError):
                names = frozenset()
            self._names[folder] = names
        return names
