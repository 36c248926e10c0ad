"""From the entries that a format yields to a ``Listing``: the part that all formats share."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from kmassets.core.corpus import Listing, MatrixReader, Utterance
from kmassets.core.errors import InputError
from kmassets.formats.inputs.text_file import quoted

Entry = Utterance | InputError
"""An utterance, or why it cannot be used. A fault of the list as a whole is raised instead."""

# Surrogates stand for bytes of a file name that are not UTF-8.
_UNWRITABLE = re.compile("[\t\n\r\0\ud800-\udfff]")


def collect(
    source: Path,
    entries: Iterable[Entry],
    *,
    root: Path | None = None,
    reader: MatrixReader | None = None,
    rate: float | None = None,
) -> Listing:
    """Set the unusable entries aside, and make ids unique. The root defaults to the folder that holds every file."""
    utterances: list[Utterance] = []
    problems: list[InputError] = []
    for entry in entries:
        if isinstance(entry, InputError):
            problems.append(entry)
        elif is_writable(f"{entry.path}{entry.id}{entry.speaker}"):
            utterances.append(entry)
        else:
            name = next(name for name in (entry.path, entry.id, entry.speaker) if not is_writable(str(name)))
            cause = f"the name {name!r} has a tab, a line break or bytes that are not UTF-8"
            problems.append(InputError(source, cause, "Rename it, since no manifest can hold it"))
    if not utterances and not problems:
        raise InputError(source, "lists no utterances", "Give a list with at least one entry")
    _number_repeated_ids(utterances)
    root = root or common_folder([utterance.path for utterance in utterances], source.parent)
    return Listing(source, root, utterances, reader, problems, rate)


def is_writable(name: str) -> bool:
    """Whether a name fits in one field of a line of UTF-8."""
    return name.isprintable() or not _UNWRITABLE.search(name)


def common_folder(paths: Sequence[str], default: Path) -> Path:
    """The deepest folder that holds all of some absolute paths."""
    shared = os.path.commonprefix(paths)  # noqa: RUF071 (cut at a separator below; commonpath is far slower)
    return Path(shared[: shared.rfind(os.sep) + 1] or default)


def folder_prefix(folder: str | Path) -> str:
    """What the paths inside a folder begin with."""
    return str(folder).removesuffix(os.sep) + os.sep


def without_suffix(path: str) -> str:
    """A path with forward slashes, less the suffix of its file."""
    stem, _, suffix = path.rpartition(".")
    return stem if stem and "/" not in suffix else path


def first_folder(relative: str) -> str | None:
    """The speaker of a file, given its path from the root with forward slashes."""
    folder, slash, _ = relative.partition("/")
    return folder if slash and folder else None


def checked_span(utterance: Utterance, source: Path, line: int) -> Entry:
    """The utterance, unless its times hold no audio."""
    if utterance.start >= 0 and (utterance.end is None or utterance.end > utterance.start):
        return utterance
    cause = f"{quoted(utterance.id)} starts at {utterance.start} s and ends at {utterance.end} s"
    return InputError(source, cause, "Give a start of 0 or more, and a later end", line)


def _number_repeated_ids(utterances: list[Utterance]) -> None:
    """The second ``a`` becomes ``a#2``: lists repeat entries on purpose, and each is a line of labels."""
    taken = {utterance.id for utterance in utterances}
    if len(taken) == len(utterances):
        return
    last_number: dict[str, int] = {}
    for index, utterance in enumerate(utterances):
        number = last_number.get(utterance.id, 0) + 1
        if number > 1:
            while f"{utterance.id}#{number}" in taken:
                number += 1
            utterances[index] = utterance._replace(id=f"{utterance.id}#{number}")
        last_number[utterance.id] = number
