"""What labels are judged against: phones or other labels for each frame, behind ``open_reference``."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from kmassets.core.arrays import Int64s
from kmassets.core.corpus import Utterance
from kmassets.core.errors import InputError
from kmassets.formats.binary_file import unreadable
from kmassets.formats.references import textgrid
from kmassets.formats.references.interface import MISSING, Reference
from kmassets.formats.references.parallel import read_parallel
from kmassets.formats.references.phone_table import has_names, read_phone_table

__all__ = ["MISSING", "Reference", "open_reference"]

_BYTES_IN_MEMORY = 2**26


@contextmanager
def open_reference(
    path: Path, utterances: Sequence[Utterance] | None, needed: Int64s, rate: float
) -> Iterator[Reference]:
    """Read a reference for some lines of labels.

    :param utterances: The lines' names, which only a parallel label file can do without.
    :param needed: For each line, the most frames that will be read.
    :param rate: Frames a second, for a reference that holds times.
    """
    try:
        timed = path.is_dir() or path.suffix.lower() == textgrid.SUFFIX
    except OSError as error:
        raise unreadable(path, error) from error
    with tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY) as file:
        try:
            if not (timed or has_names(path, utterances or ())):
                reference = read_parallel(path, file, needed)
            elif utterances is None:
                cause = "goes by the utterances' names, and the labels have no manifest that gives them"
                raise InputError(path, cause, "Pass --manifest with the tsv that lists the labelled audio")
            elif timed:
                reference = textgrid.read_textgrids(path, file, utterances, needed, rate)
            else:
                reference = read_phone_table(path, file, utterances)
            file.flush()
        except OSError as error:
            cause = f"cannot hold a working copy of the reference ({error.strerror})"
            raise InputError(tempfile.gettempdir(), cause, "Make room, or set TMPDIR to another folder") from error
        yield reference
