"""The list that says which utterance each line of a split's files is."""

import filecmp
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path

from kmassets.core.addresses import address_behind
from kmassets.core.copies import brought
from kmassets.core.corpus import Utterance
from kmassets.core.errors import InputError
from kmassets.core.files import address_of, as_path
from kmassets.formats.inputs.fairseq_manifest import manifest_line, read_manifest, rows_for_fairseq
from kmassets.store.task import Draft

_SAME_LENGTH_SECONDS = 0.01  # Lists round their durations.


def write_manifest(
    draft: Draft,
    folder: Path,
    split: str,
    utterances: Sequence[Utterance],
    root: str | None,
    source: Path,
    rows: Iterable[Utterance] | None = None,
) -> tuple[str, bool]:
    """Write fairseq's tsv or, where that cannot describe the utterances, their ids. Return the file's name.

    A user's own list of that name, which may be the ``source`` of the utterances, stays if it says the same. The
    second value is False if fairseq would not read that list as we do, as when its root line is missing or relative.

    :param rows: whole files to list in place of the utterances.
    """
    written, name = draft.scratch / "manifest", f"{split}.tsv"
    if not (root and _write_table(written, utterances if rows is None else rows, as_path(root))):
        name = f"{split}.ids"
        with written.open("w", encoding="utf-8", newline="\n") as file:
            file.writelines(f"{utterance.id}\n" for utterance in utterances)
    final, namesake = folder / name, folder / source.name
    if _is_same(namesake, source):
        draft.spared.append(source.name)
    is_source = _is_same(final, source)
    if (is_source or draft.is_foreign(name)) and _says_the_same(final, written, root):
        draft.relied_on.append(name)
        pairs = zip_longest(rows_for_fairseq(brought(final)), rows_for_fairseq(written))
        return name, all(theirs == ours for theirs, ours in pairs)
    if is_source:
        cause = "is the input, and differs from the list that matches these outputs"
        raise InputError(final, cause, "Choose another folder: the finished ranks are kept")
    written.replace(draft.path(name))
    return name, True


def _is_same(output: Path, source: Path) -> bool:
    return address_behind(output) == str(source) or (output.is_file() and source.samefile(output))


def _write_table(path: Path, utterances: Iterable[Utterance], root: Path) -> bool:
    """False if an utterance is only a part of its file."""
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.write(f"{root}\n")
        for utterance in utterances:
            if (samples := whole_file_samples(utterance)) is None:
                return False
            file.write(manifest_line(root, utterance.path, samples, utterance.locator))
    return True


def whole_file_samples(utterance: Utterance) -> int | None:
    """The length of the utterance's file, or None if the utterance is only a part of it. A zip's member is a file."""
    if utterance.start > _SAME_LENGTH_SECONDS or (utterance.locator and not utterance.path.lower().endswith(".zip")):
        return None
    if utterance.end is None and utterance.channel is None and utterance.samples is not None:
        return utterance.samples
    from kmassets.frontends.audio import probe

    whole = probe(utterance._replace(start=0.0, end=None))
    is_whole = utterance.end is None or utterance.end > whole.samples / whole.sample_rate - _SAME_LENGTH_SECONDS
    # fairseq would hear all the channels.
    return whole.samples if is_whole and (utterance.channel is None or whole.channels == 1) else None


def _says_the_same(theirs: Path, ours: Path, root: str | None) -> bool:
    """The same files of the same lengths, however the root and the line ends are written."""
    if theirs.is_file() and filecmp.cmp(theirs, ours, shallow=False):
        return True
    with suppress(InputError):
        fetched = as_path(root) if root and address_of(root) else None
        listings = [read_manifest(as_path(address_behind(theirs) or theirs), None), read_manifest(ours, fetched)]
        rows = [[(os.path.normpath(u.path), u.locator, u.samples) for u in each.utterances] for each in listings]
        return rows[0] == rows[1] and not listings[0].problems
    return False
