"""Bare centroids in a ``.npy`` file, as faiss's k-means scripts write them."""

import io
from pathlib import Path
from typing import IO

import numpy as np

from kmassets.core.codebook import Codebook
from kmassets.formats.codebooks.fields import checked_centroids, exported_centroids
from kmassets.formats.codebooks.interface import CodebookFormat
from kmassets.formats.raw_arrays import read_npy


def read(path: Path) -> Codebook:
    """Read a (k, d) array of any real type and order."""
    with path.open("rb") as file:
        return Codebook(checked_centroids(read_npy(file)))


def _dump(file: IO[bytes], model: Codebook) -> None:
    # Given a real file, numpy writes with C's fwrite, and its error does not say that the disk is full.
    np.save(content := io.BytesIO(), exported_centroids(model), allow_pickle=False)
    file.write(content.getbuffer())


FORMAT = CodebookFormat("npy", (".npy",), dump_one=_dump)
