"""From the entries that a format yields to a ``Listing``: the part that all formats share."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from operator import attrgetter
from pathlib import Path

from kmassets.core.corpus import Listing, MatrixReader, Utterance
from kmassets.core.errors import InputError
from kmassets.core.files import address_of, as_path
from kmassets.formats.inputs.hashes import Hashes
from kmassets.formats.inputs.packed import PackedUtterances, batches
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
    problems: list[InputError] = []
    unwritable: list[InputError] = []
    ids, extremes = Hashes(), list[str]()

    def usable(batch: list[Entry]) -> list[Utterance]:
        some = [entry for entry in batch if isinstance(entry, Utterance)]
        if len(some) < len(batch):
            problems.extend(entry for entry in batch if isinstance(entry, InputError))
        if not _all_writable(some):
            unwritable.extend(filter(None, (_unwritable(source, utterance) for utterance in some)))
            some = [utterance for utterance in some if not _unwritable(source, utterance)]
        ids.update(map(attrgetter("id"), some))
        if not root:
            extremes.extend(_extremes([utterance.path for utterance in some]))
        return some

    utterances = PackedUtterances(chain.from_iterable(map(usable, batches(entries))))
    problems += unwritable
    if not utterances:
        raise _nothing_usable(source, problems)
    if repeated := ids.repeated():
        utterances = PackedUtterances(_with_unique_ids(utterances, repeated))
    return Listing(source, root or common_folder(extremes, source.parent), utterances, reader, problems, rate)


def _all_writable(utterances: list[Utterance]) -> bool:
    """Whether every name fits in a manifest. Searching them joined is far quicker than one by one."""
    names = "".join(["".join(filter(None, map(attrgetter(field), utterances))) for field in ("id", "path", "speaker")])
    return not any(character in names for character in "\t\n\r\0") and (names.isascii() or is_writable(names))


def _unwritable(source: Path, utterance: Utterance) -> InputError | None:
    for name in (utterance.path, utterance.id, utterance.speaker or ""):
        if not is_writable(name):
            cause = f"the name {name!r} has a tab, a line break or bytes that are not UTF-8"
            return InputError(source, cause, "Rename it, since no manifest can hold it")
    return None


def _nothing_usable(source: Path, problems: list[InputError]) -> InputError:
    """Make the error for an input with no usable entry, which gives the commonest cause."""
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


def common_folder(paths: Iterable[str], default: Path) -> Path:
    """The deepest folder that holds all of some absolute paths."""
    extremes = list(chain.from_iterable(map(_extremes, batches(paths))))
    shared = os.path.commonprefix(extremes)  # noqa: RUF071 (cut at a separator below; commonpath is far slower)
    folder = shared[: max(shared.rfind(os.sep), shared.rfind("/")) + 1]
    return as_path(folder if folder and not folder.endswith("://") else default)


def _extremes(paths: list[str]) -> list[str]:
    """The first and the last in sorted order. What these two begin with, all do."""
    return [min(paths), max(paths)] if paths else []


def folder_prefix(folder: str | Path) -> str:
    """What the paths inside a folder begin with."""
    return f"{address}/" if (address := address_of(folder)) else str(folder).removesuffix(os.sep) + os.sep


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


def _with_unique_ids(utterances: Sequence[Utterance], repeated: set[int]) -> Iterator[Utterance]:
    """Number repeated ids, as ``a#2``. Lists repeat entries on purpose, and each gets a line of labels."""
    taken = {utterance.id for utterance in utterances if "#" in utterance.id}
    last_number: dict[str, int] = {}
    for utterance in utterances:
        number = last_number.get(utterance.id, 0) + 1
        while number > 1 and f"{utterance.id}#{number}" in taken:
            number += 1
        if hash(utterance.id) in repeated:
            last_number[utterance.id] = number
        yield utterance._replace(id=f"{utterance.id}#{number}") if number > 1 else utterance
