"""Bare centroids in a ``.npy`` file, as faiss's k-means scripts write them."""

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
    np.save(file, exported_centroids(model), allow_pickle=False)


FORMAT = CodebookFormat("npy", (".npy",), dump_one=_dump)
