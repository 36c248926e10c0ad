"""The format that a file is converted to, which must be of its own family: codebooks or statistics."""

import zipfile
from pathlib import Path

from kmassets.core.errors import InputError
from kmassets.formats import codebooks, statistics
from kmassets.formats.binary_file import read_head
from kmassets.formats.raw_arrays import ZIP_MAGIC


def choose_conversion(
    source: Path, output: Path, to: str | None
) -> codebooks.CodebookFormat | statistics.StatisticsFormat:
    """Choose the format to write. The source is judged first, so that an error blames the file that is at fault."""
    word = to and to.lower()
    if statistics.is_statistics(source):
        asks_for_codebook = word in codebooks.CODEBOOK_FORMATS if word else _is_codebook_name(output)
        if asks_for_codebook and word not in statistics.STATISTICS_FORMATS:
            statistics.read_statistics(source)
            cause = f"holds CMVN statistics, and {to or output.name} stands for a codebook"
            raise InputError(source, cause, f"Pass --to with one of {', '.join(statistics.STATISTICS_FORMATS)}")
        return statistics.choose_format(output, to)
    if not codebooks.is_codebook(source):
        cause = f"is neither a codebook nor CMVN statistics: {_describe(source)}"
        raise InputError(source, cause, "Give the file as its tool wrote it, or centroids as a .npy")
    only_statistics = word in statistics.STATISTICS_FORMATS and word not in codebooks.CODEBOOK_FORMATS
    # Some tools have both kinds of file, so their customary name for statistics counts even beside --to.
    customary = output.name.lower() in {form.file_name for form in statistics.STATISTICS_FORMATS.values()}
    if only_statistics or customary or (not word and statistics.format_named(output)):
        codebooks.read_codebook(source)
        cause = f"is a codebook, and {to if only_statistics else output.name} stands for CMVN statistics"
        raise InputError(source, cause, "Give a file of statistics, or name a codebook to write, such as km.bin")
    try:
        return codebooks.choose_format(output, to)
    except InputError:
        codebooks.read_codebook(source)  # Any pickle or array begins as a codebook does.
        raise


def _is_codebook_name(path: Path) -> bool:
    """Whether the suffix can only be a codebook's. ``.npz`` is not, since statistics use it too."""
    suffix = path.suffix.lower()
    return suffix != ".npz" and any(suffix in form.suffixes for form in codebooks.CODEBOOK_FORMATS.values())


def _describe(path: Path) -> str:
    head = read_head(path, 16)
    if head.startswith(ZIP_MAGIC):
        with zipfile.ZipFile(path) as archive:
            return f"it is a zip that begins with {archive.namelist()[:4]}"
    return f"it begins {repr(head).removeprefix('b')}"
