"""A list of files, and the rules for the paths and times that it holds."""

# A Path for each line would cost more than all the rest.
# ruff: noqa: PTH111, PTH112, PTH117, PTH118, PTH110, PTH121, PTH208

import math
import os
import re
from functools import cache
from pathlib import Path

from kmassets.core.errors import InputError
from kmassets.formats.inputs.listing import folder_prefix, is_writable
from kmassets.formats.inputs.text_file import quoted

_WEB_ADDRESS = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]+://")
_MAX_SECONDS = 1e9


class ListFile:
    """Finds the files that a list names, asking the file system once a folder rather than once a line."""

    def __init__(self, path: Path, root: Path | None) -> None:
        self.path = path
        bases = [root] if root else [path.parent, Path.cwd()]
        self._bases = _distinct([folder_prefix(base) for base in bases], "")
        self._holders = cache(self._holders_of)
        self._names = cache(_names_in)
        self._real_folder = cache(os.path.realpath)

    def error(self, cause: str, remedy: str, line: int | None) -> InputError:
        """A fault at a line of this list."""
        return InputError(self.path, cause, remedy, line)

    def locate(self, text: str, line: int, containing: str = "") -> str | InputError:
        """The absolute path of a listed file, or of a folder ``containing`` one. It need not exist."""
        if text[-1:] == "|" or text[:1] == "|" or text == "-":
            return self.refuse_command(text, line)
        if "://" in text and _WEB_ADDRESS.match(text):
            cause = f"{quoted(text)} is a web address, which is never fetched"
            return self.error(cause, "Download the file, and list its path", line)
        if not text or not is_writable(text):
            cause = f"the path {quoted(text)} is empty or has a tab, a line break or a control character"
            return self.error(cause, "Give one plain path", line)
        text = text.replace("\\", "/")
        if text.startswith("~/"):
            text = os.path.expanduser(text)
        if not (text[0] == "/" or (text[1:2] == ":" and os.path.isabs(text))):
            text = text.removeprefix("./")
            sought = f"{text}/{containing}".replace("\\", "/") if containing and is_writable(containing) else text
            text = self._base_of(sought, line) + text
        if "/.." in text or "\\.." in text:  # The same file gets the same path, wherever the command is run.
            folder, name = os.path.split(text)
            text = os.path.normpath(os.path.join(self._real_folder(folder), name))
        return text.replace("/", os.sep)

    def refuse_command(self, command: str, line: int) -> InputError:
        """Why a shell pipe is left out."""
        cause = f"{quoted(command)} is a shell command, which is never run"
        return self.error(cause, "Write its output to a file, and list that file", line)

    def seconds(self, value: object, line: int) -> float:
        """A time, written as a number or as text."""
        try:
            seconds = float(value) if isinstance(value, str | int | float) else math.nan
        except (ValueError, OverflowError):
            seconds = math.nan
        if not abs(seconds) < _MAX_SECONDS:
            raise self.error(f"{quoted(value)} is not a time", "Give seconds as a number, such as 1.25", line)
        return seconds

    def _base_of(self, relative: str, line: int) -> str:
        if len(self._bases) == 1:
            return self._bases[0]
        top, slash, _ = relative.partition("/")
        holders = self._holders(top) if slash else self._bases
        if len(holders) > 1:
            folder, _, name = relative.rpartition("/")
            listed = [base for base in holders if name in self._names(base + folder)]
            holders = listed if len(listed) == 1 else _distinct(holders, relative)
        if len(holders) > 1:
            cause = f"{quoted(relative)} is both in the list's folder and in the current folder, {holders[1]}"
            raise self.error(cause, "Say which is meant with --root", line)
        return holders[0] if holders else self._bases[0]

    def _holders_of(self, folder: str) -> list[str]:
        return _distinct([base for base in self._bases if os.path.isdir(base + folder)], folder)


def _distinct(bases: list[str], relative: str) -> list[str]:
    """The bases that have ``relative``, keeping one where both lead to the same file."""
    if len(bases) < 2:
        return bases
    present = [base for base in bases if os.path.exists(base + relative)]
    return present[:1] if len(present) == 2 and os.path.samefile(*(base + relative for base in present)) else present


def _names_in(folder: str) -> frozenset[str]:
    try:
        return frozenset(os.listdir(folder))
    except OSError:
        return frozenset()
