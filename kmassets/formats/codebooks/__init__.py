"""Codebook files. Reading goes by content, since published models have any name; writing goes by suffix."""

import zipfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from kmassets.core.codebook import Codebook, SpeakerCodebooks
from kmassets.core.errors import InputError
from kmassets.core.wording import suggesting
from kmassets.formats import faiss_index, pickled_tensors, torch_file
from kmassets.formats.binary_file import read_head
from kmassets.formats.codebooks import flat_index, joblib_kmeans, npy, npz, so_vits
from kmassets.formats.codebooks.interface import CodebookFormat
from kmassets.formats.raw_arrays import NPY_MAGIC, ZIP_MAGIC
from kmassets.formats.untrusted import parsing

__all__ = ["CODEBOOK_FORMATS", "CodebookFormat", "choose_format", "is_codebook", "read_codebook"]

_JOBLIB_CONSUMERS = ("fairseq", "espnet", "gslm", "textless", "torchaudio", "sklearn")

CODEBOOK_FORMATS: Mapping[str, CodebookFormat] = {
    **{form.name: form for form in (npz.FORMAT, npy.FORMAT, joblib_kmeans.FORMAT, so_vits.FORMAT, flat_index.FORMAT)},
    **{name: replace(joblib_kmeans.FORMAT, name=name, suffixes=()) for name in _JOBLIB_CONSUMERS},
    joblib_kmeans.SPEECHBRAIN.name: joblib_kmeans.SPEECHBRAIN,
}
"""By the name that ``--to`` takes."""


def choose_format(path: Path, to: str | None = None) -> CodebookFormat:
    """The format that ``to`` names, or else the one that the suffix stands for."""
    by_suffix = {suffix: form for form in CODEBOOK_FORMATS.values() for suffix in form.suffixes}
    suffix = path.suffix.lower()
    if to is None:
        if suffix not in by_suffix:
            example = path / "km.bin" if path.is_dir() else "km.bin"
            remedy = f"Name a file such as {example}, ending in one of {', '.join(by_suffix)}. "
            remedy += f"For any other name, pass --to with one of {', '.join(CODEBOOK_FORMATS)}"
            raise InputError(path, "the name does not say which codebook format to write", remedy)
        return by_suffix[suffix]
    if to.lower() in {"rvc", "applio"}:
        raise InputError(path, f"{to} uses a retrieval index, not a codebook", "Make it with `kmassets index`")
    if to.lower() not in CODEBOOK_FORMATS:
        remedy = f"{suggesting(to, CODEBOOK_FORMATS)}Pass --to with one of {', '.join(CODEBOOK_FORMATS)}"
        raise InputError(path, f"{to!r} is not a codebook format", remedy)
    if (to.lower(), suffix) == ("faiss", ".npy"):  # What faiss's own k-means scripts write.
        return npy.FORMAT
    return CODEBOOK_FORMATS[to.lower()]


def read_codebook(path: Path) -> Codebook | SpeakerCodebooks:
    """Read any codebook file without running code from it. The speakers of our own files load when asked for."""
    with parsing(path, "a codebook"):
        head = read_head(path, 64)
        if head.startswith(NPY_MAGIC):
            return npy.read(path)
        if head.startswith(faiss_index.TAG_PREFIXES):
            return flat_index.read(path)
        if head.startswith(ZIP_MAGIC):
            with zipfile.ZipFile(path) as archive:
                member = torch_file.find_pickle(archive)
                if member is not None:
                    return _from_pickle(*pickled_tensors.load_zipped(archive, member))
            return npz.read(path)
        with joblib_kmeans.open_pickle(path, head) as stream:
            return _from_pickle(*pickled_tensors.load(stream))


def is_codebook(path: Path) -> bool:
    """Whether the file begins as a codebook does. It may still prove damaged."""
    with parsing(path, "a codebook"):
        head = read_head(path, 64)
        if head.startswith(ZIP_MAGIC):
            with zipfile.ZipFile(path) as archive:
                return npz.is_ours(archive) or torch_file.find_pickle(archive) is not None
        return head.startswith((NPY_MAGIC, *faiss_index.TAG_PREFIXES)) or joblib_kmeans.is_pickle(head)


def _from_pickle(value: object, to_array: pickled_tensors.ToArray) -> Codebook | SpeakerCodebooks:
    return so_vits.to_speakers(value, to_array) or joblib_kmeans.to_codebook(value, to_array)
