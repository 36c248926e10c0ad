"""A scikit-learn k-means model, which fairseq, ESPnet, SpeechBrain and others open with ``joblib.load``."""

import bz2
import gzip
import lzma
import re
from functools import partial
from pathlib import Path
from typing import IO, cast

from kmassets.core.codebook import Codebook
from kmassets.core.inert_pickle import Record
from kmassets.formats.codebooks.fields import checked_centroids, model_from_attributes, pickled_attributes
from kmassets.formats.codebooks.interface import CodebookFormat
from kmassets.formats.pickled_tensors import ToArray
from kmassets.formats.portable_pickle import Call, dump
from kmassets.formats.unpacking import capped

_PICKLE_START = re.compile(rb"\x80[\x02-\x05]|c[\w.]+\n|\(dp0\n|\}q")
_CENTRE_NAMES = "cluster_centers_", "centroids", "codebook"
_GZIP, _BZIP2, _LZ4 = b"\x1f\x8b", b"BZh", b"\x04\x22\x4d\x18"
_LZMA = b"\xfd7zXZ", b"\x5d\x00"
_ZLIB = b"\x78\x01", b"\x78\x5e", b"\x78\x9c", b"\x78\xda"


def is_pickle(head: bytes) -> bool:
    """Whether a file begins as a pickle does, or as one that joblib compressed."""
    return bool(_PICKLE_START.match(head)) or head.startswith((_GZIP, _BZIP2, _LZ4, *_LZMA, *_ZLIB))


def open_pickle(path: Path, head: bytes) -> IO[bytes]:
    """Open a pickle that begins with ``head``, undoing joblib's compression."""
    if _PICKLE_START.match(head):
        return path.open("rb")
    with _decompressed(path, head) as stream:
        if not _PICKLE_START.match(stream.read(64)):
            raise ValueError("it is compressed, and what it holds is not a joblib model; unpack it first")
    return capped(_decompressed(path, head), path.stat().st_size)


def _decompressed(path: Path, head: bytes) -> IO[bytes]:
    if head.startswith(_GZIP):
        return cast("IO[bytes]", gzip.open(path))
    if head.startswith(_BZIP2):
        return bz2.open(path)
    if head.startswith(_LZMA):
        return lzma.open(path)
    if head.startswith(_ZLIB):
        from joblib.compressor import BinaryZlibFile  # The standard library has no file object for bare zlib.

        return cast("IO[bytes]", BinaryZlibFile(str(path)))
    if head.startswith(_LZ4):
        raise ValueError("it is compressed with LZ4; unpack it with `lz4 -d` first")
    raise ValueError("it is not a .npz, a .npy, a joblib model, a file of torch.save or a faiss index")


def to_codebook(value: object, to_array: ToArray) -> Codebook:
    """The model in an inert pickle: an estimator, a dict of its attributes, or the centres, bare or under a name."""
    attributes = value.state if isinstance(value, Record) else value
    if isinstance(attributes, dict) and "cluster_centers_" in attributes:
        return model_from_attributes(attributes, to_array)
    if isinstance(attributes, dict) and "n_clusters" in attributes:
        raise ValueError("its model has no cluster centres, as if it was saved before it was fitted")
    table = value.entries if isinstance(value, Record) else value
    named = [table[name] for name in _CENTRE_NAMES if name in table] if isinstance(table, dict) else []
    return Codebook(checked_centroids(to_array(named[0] if len(named) == 1 else value)))


def _dump(file: IO[bytes], model: Codebook, *, float64: bool = False) -> None:
    from importlib.metadata import version

    # scikit-learn warns on loading unless this is its own version, and takes a file without one to be ancient.
    state = pickled_attributes(model, float64=float64) | {"_sklearn_version": version("scikit-learn")}
    # Calling the constructor gives the model every parameter that the consumer's version expects.
    dump(Call("sklearn.cluster", "MiniBatchKMeans", (len(model.centroids),), state), file)


FORMAT = CodebookFormat("joblib", (".bin", ".mdl", ".joblib"), dump_one=_dump)
# SpeechBrain gives `predict` a tensor, which scikit-learn makes float64, and the centres must be of the same type.
SPEECHBRAIN = CodebookFormat("speechbrain", (), partial(_dump, float64=True), keeps_float64=True, revision=1)
