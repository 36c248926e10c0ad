"""fairseq's phone tsv, ``name<TAB>AH0,AH0,T``, and other files whose lines begin with their utterance's name."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from kmassets.core.corpus import Utterance
from kmassets.core.errors import InputError
from kmassets.formats.inputs.text_file import open_text, quoted, read_lines
from kmassets.formats.labels.named_lines import base_name
from kmassets.formats.labels.words import MAX_WORD, PIECE, Bytes
from kmassets.formats.references.interface import MISSING, FrameFile, Reference, sorted_classes, without_stress
from kmassets.formats.references.matching import match_entries
from kmassets.formats.references.parallel import store_lines

_LABEL = re.compile(r"0|[1-9]\d{0,7}")
_NAME = re.compile(r'"([^"]*)"[,;|\s]*|([^\t,]*?)[^\S\t]*\t|([^,;|\s]*)[,;|\s]*')
_OTHER_SPACE = re.compile(r"[^\S\t ]")  # Such as the no-break space of text that was copied from a page.


def has_names(path: Path, utterances: Sequence[Utterance]) -> bool:
    """Whether a file's lines begin with names. Read as frames, those would shift every line by one."""
    with open_text(path) as text:
        head = text.read(MAX_WORD).lstrip()
    if ".tsv" in path.name.lower() or re.search(r"\S, ?\S", head):
        return True
    line = head.partition("\n")[0]
    name, *frames = line.replace("|", " ").split() or [""]
    if _LABEL.fullmatch(name):
        return "|" in line
    known = any(name in (utterance.id, base_name(utterance)) for utterance in utterances)
    return known or (len(frames) > 1 and all(map(str.isdecimal, frames)))


def read_phone_table(path: Path, file: FrameFile, utterances: Sequence[Utterance]) -> Reference:
    """The reference for these utterances. Its lines may come in any order, and name others too."""
    entries: dict[str, int] = {}
    lengths, phones = store_lines(path, _phone_text(path, entries), file)
    matches = match_entries(path, entries, utterances)
    starts = (np.cumsum(lengths) - lengths)[matches]
    classes = sorted_classes(without_stress(phones))
    return Reference(path, file, starts, np.where(matches == MISSING, MISSING, lengths[matches]), *classes)


def _phone_text(path: Path, entries: dict[str, int]) -> Iterator[Bytes]:
    """Batches of lines with spaces between their phones. Their names go into ``entries``."""
    batch = bytearray()
    for number, line in read_lines(path):
        head = _NAME.match(line)
        assert head is not None  # noqa: S101 (the last alternative matches anything)
        name, phones = head[1] or head[2] or head[3], line[head.end() :]
        phones = (phones if phones.isascii() else _OTHER_SPACE.sub(" ", phones)).strip("\t ,;")
        if not name or line.startswith("# "):
            continue  # A spreadsheet's empty row, or a comment.
        if name in entries:
            raise InputError(path, f"{quoted(name)} is listed again", "Keep one line for each utterance", number)
        if ",," in phones:
            raise InputError(path, f"a frame of {quoted(name)} has no phone", "Give silence a name", number)
        if "\t" in phones and "," in phones:
            raise InputError(path, "has more than two columns", "Keep only the name and the phones", number)
        entries[name] = len(entries)
        if phones[:1] == phones[-1:] == '"':
            phones = phones[1:-1]
        batch += f"{phones.replace(',', ' ')}\n".encode()
        if len(batch) >= PIECE:
            yield np.frombuffer(bytes(batch), np.uint8)
            batch.clear()
    yield np.frombuffer(bytes(batch), np.uint8)
