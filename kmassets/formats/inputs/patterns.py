"""One path that stands for many files, such as ``shard-{000..127}.tar`` or ``train-*.parquet``."""

import fnmatch
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from braceexpand import UnbalancedBracesError, braceexpand

from kmassets.core import files
from kmassets.core.errors import InputError
from kmassets.formats.inputs.list_file import ListFile
from kmassets.formats.inputs.notes import Notes
from kmassets.formats.inputs.text_file import read_lines

MAX_PATTERN_FILES = 10**6
_NEMO_BRACES = re.compile(r"_OP_(\d+\.\.\d+)_CL_")


def is_pattern(source: Path) -> bool:
    """Whether a path stands for several."""
    return bool(re.search(r"\{.*\}|\*|_OP_", str(source))) and not files.exists(source)


def expanded(pattern: str, notes: Notes) -> list[str]:
    """The paths that braces stand for, whether or not they exist, and those that a ``*`` in a file's name matches."""
    try:
        texts = list(islice(braceexpand(_NEMO_BRACES.sub(r"{\1}", pattern), escape=False), MAX_PATTERN_FILES + 1))
    except UnbalancedBracesError:
        raise InputError(pattern, "its braces do not pair up", "Write a range as {000..127}") from None
    if len(texts) > MAX_PATTERN_FILES:
        raise InputError(pattern, f"stands for more than {MAX_PATTERN_FILES:,} files", "Check its ranges")
    paths = []
    for path in map(files.as_path, texts):
        if "*" in str(path.parent) and not files.exists(path.parent):
            remedy = "Name the folder above, which is searched to any depth, or list the folders, as in {EN,ZH}/*.tar"
            raise InputError(pattern, "a * can stand only in the name of a file, not of a folder", remedy)
        names = fnmatch.filter(notes.names_in(str(path.parent)), path.name) if "*" in path.name else []
        paths += [str(path.with_name(name)) for name in sorted(names) if name[0] != "."] or [str(path)]
    return paths


def listed_files(list_file: ListFile) -> Iterator[str | InputError]:
    """The lines of a list, each of which may be a pattern."""
    for number, line in read_lines(list_file.path):
        for text in expanded(line, list_file.notes) if ".." in line and ("{" in line or "_OP_" in line) else [line]:
            yield list_file.locate(text, number)
