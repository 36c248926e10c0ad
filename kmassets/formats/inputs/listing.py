"""From the entries that a format yields to a ``Listing``: the part that all formats share."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from operator import attrgetter
from pathlib import Path

from kmassets.core.corpus import Listing, MatrixReader, Utterance
from kmassets.core.errors import InputError
from kmassets.formats.inputs.text_file import quoted

Entry = Utterance | InputError
"""An utterance, or why it cannot be used. A fault of the list as a whole is raised instead."""

# Surrogates stand for bytes of a file name that are not UTF-8.
_UNWRITABLE = re.compile("[\t\n\r\0\ud800-\udfff]")
_NAMES_AT_ONCE = 4096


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
        else:
            utterances.append(entry)
    if not _all_writable(utterances):
        problems += filter(None, (_unwritable(source, utterance) for utterance in utterances))
        utterances = [utterance for utterance in utterances if not _unwritable(source, utterance)]
    if not utterances:
        raise _nothing_usable(source, problems)
    _number_repeated_ids(utterances)
    root = root or common_folder([utterance.path for utterance in utterances], source.parent)
    return Listing(source, root, utterances, reader, problems, rate)


def _all_writable(utterances: list[Utterance]) -> bool:
    """Searching many names at once for one character is many times quicker than a look at each name."""
    for first in range(0, len(utterances), _NAMES_AT_ONCE):
        some = utterances[first : first + _NAMES_AT_ONCE]
        names = "".join(["".join(filter(None, map(attrgetter(field), some))) for field in ("id", "path", "speaker")])
        if any(character in names for character in "\t\n\r\0") or not (names.isascii() or is_writable(names)):
            return False
    return True


def _unwritable(source: Path, utterance: Utterance) -> InputError | None:
    for name in (utterance.path, utterance.id, utterance.speaker or ""):
        if not is_writable(name):
            cause = f"the name {name!r} has a tab, a line break or bytes that are not UTF-8"
            return InputError(source, cause, "Rename it, since no manifest can hold it")
    return None


def _nothing_usable(source: Path, problems: list[InputError]) -> InputError:
    """Skipping bad entries would leave nothing, so their commonest cause is the input's."""
    if not problems:
        return InputError(source, "lists no utterances", "Give a list with at least one entry")
    ((remedy, count),) = Counter(problem.remedy for problem in problems).most_common(1)
    first = next(problem for problem in problems if problem.remedy == remedy)
    if len(problems) == 1:
        return first
    share = "all" if count == len(problems) else f"{count:,}"
    cause = (
        f"none of its {len(problems):,} entries can be used, {share} for a reason like {first.place}: {first.cause}"
    )
    return InputError(source, cause, remedy)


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
