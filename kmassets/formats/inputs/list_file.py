"""A list of files, and the rules for the paths and times that it holds."""

# A Path for each line would cost more than all the rest.
# ruff: noqa: PTH111, PTH117, PTH118, PTH110, PTH121

import math
import os
import posixpath
import re
from functools import cache
from pathlib import Path

from kmassets.core.errors import InputError
from kmassets.core.files import address_of
from kmassets.formats.inputs.listing import folder_prefix, is_writable
from kmassets.formats.inputs.notes import Notes
from kmassets.formats.inputs.text_file import quoted

_WEB_ADDRESS = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]+://")
_MAX_SECONDS = 1e9


class ListFile:
    """Finds the files that a list names, asking the file system once a folder rather than once a line."""

    def __init__(self, path: Path, root: Path | None, notes: Notes) -> None:
        self.path, self.notes = path, notes
        notes.depend_on([path])
        own = address_of(path)
        bases = [root] if root else [path.parent] if own else [path.parent, Path.cwd()]
        named = [root and address_of(root), own and "/".join(own.split("/")[:3])]
        self._fetched = tuple(f"{address}/" for address in named if address)
        """Where the addresses in it may lead: below a root that the user names, or into the list's own bucket."""
        self._bases = _distinct([folder_prefix(base) for base in bases], "")
        self._holders = cache(self._holders_of)
        self._real_folder = cache(self._real_path)

    def error(self, cause: str, remedy: str, line: int | None) -> InputError:
        """A fault at a line of this list."""
        return InputError(self.path, cause, remedy, line)

    def locate(self, text: str, line: int, containing: str = "") -> str | InputError:
        """The absolute path of a listed file, or of a folder ``containing`` one. It need not exist."""
        is_odd = containing or ":" in text or "\\" in text or "|" in text or ".." in text or text[:1] in "~.-"
        if is_odd or not text.isprintable():
            return self._locate_odd(text, line, containing)
        return (text if text[0] == "/" else self._base_of(text, line) + text).replace("/", os.sep)

    def _locate_odd(self, text: str, line: int, containing: str) -> str | InputError:
        if text[-1:] == "|" or text[:1] == "|" or text == "-":
            return self.refuse_command(text, line)
        if "://" in text and _WEB_ADDRESS.match(text):
            return self._locate_address(text, line)
        if not text or not is_writable(text):
            cause = f"the path {quoted(text)} is empty or has a tab, a line break or a control character"
            return self.error(cause, "Give one plain path", line)
        if "\\" in text and not self._has_backslash_in_a_name(text):
            text = text.replace("\\", "/")
        if text.startswith("~/"):
            text = os.path.expanduser(text)
        if not (text[0] == "/" or (text[1:2] == ":" and os.path.isabs(text))):
            text = text.removeprefix("./")
            sought = f"{text}/{containing}" if containing and is_writable(containing) else text
            if "\\" in sought and not self._has_backslash_in_a_name(sought):
                sought = sought.replace("\\", "/")
            text = self._base_of(sought, line) + text
            if address_of(text):
                scheme, _, path = text.partition("://")
                return f"{scheme}://{posixpath.normpath(path)}"
        if "/.." in text or "\\.." in text:  # The same file gets the same path, wherever the command is run.
            folder, name = os.path.split(text)
            text = os.path.normpath(os.path.join(self._real_folder(folder), name))
        return text.replace("/", os.sep)

    def _locate_address(self, text: str, line: int) -> str | InputError:
        if not (address := address_of(text)):
            cause = f"{quoted(text.partition('?')[0])} is a web address, which is never fetched"
            return self.error(cause, "Download the file, and list its path", line)
        if f"{address}/".startswith(self._fetched):
            return address
        remedy = "To fetch the files, name the prefix that holds them with --root (root in a project)"
        return self.error("it lists an address, which is not fetched unasked", remedy, line)

    def refuse_command(self, command: str, line: int) -> InputError:
        """Make the error for a shell command in a list, which is never run."""
        cause = f"{quoted(command)} is a shell command, which is never run"
        return self.error(cause, "Write its output to a file, and list that file", line)

    def seconds(self, value: object, line: int) -> float:
        """A time, written as a number or as text."""
        try:
            seconds = float(value)  # type: ignore[arg-type]
        except (TypeError, ValueError, OverflowError):
            seconds = math.nan
        if not abs(seconds) < _MAX_SECONDS:
            raise self.error(f"{quoted(value)} is not a time", "Give seconds as a number, such as 1.25", line)
        return seconds

    def _has_backslash_in_a_name(self, text: str) -> bool:
        """Whether a file or folder really has this backslash in its name. Otherwise it divides folders."""
        cut = text.rfind("/", 0, text.index("\\")) + 1
        folder, name = os.path.expanduser(text[:cut]), text[cut:].partition("/")[0]
        return any(name in self.notes.names_in(os.path.join(base, folder)) for base in self._bases)

    def _real_path(self, folder: str) -> str:
        self.notes.depend_on([folder])
        return os.path.realpath(folder)

    def _base_of(self, relative: str, line: int) -> str:
        if len(self._bases) == 1:
            return self._bases[0]
        top, slash, _ = relative.partition("/")
        holders = self._holders(top) if slash else self._bases
        if len(holders) > 1:
            folder, _, name = relative.rpartition("/")
            listed = [base for base in holders if name in self.notes.names_in(base + folder)]
            holders = listed if len(listed) == 1 else _distinct(holders, relative)
        if len(holders) > 1:
            cause = f"{quoted(relative)} is both in the list's folder and in the current folder, {holders[1]}"
            raise self.error(cause, "Say which is meant with --root", line)
        return holders[0] if holders else self._bases[0]

    def _holders_of(self, folder: str) -> list[str]:
        return _distinct([base for base in self._bases if self.notes.is_folder(base + folder)], folder)


def _distinct(bases: list[str], relative: str) -> list[str]:
    """The bases that have ``relative``, keeping one where both lead to the same file."""
    if len(bases) < 2:
        return bases
    present = [base for base in bases if os.path.exists(base + relative)]
    return present[:1] if len(present) == 2 and os.path.samefile(*(base + relative for base in present)) else present
