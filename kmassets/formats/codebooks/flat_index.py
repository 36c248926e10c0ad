"""Centroids as a flat L2 faiss index, whose nearest neighbour of a frame is its label."""

from pathlib import Path
from typing import IO

from kmassets.core.codebook import Codebook
from kmassets.formats.codebooks.fields import checked_centroids, exported_centroids
from kmassets.formats.codebooks.interface import CodebookFormat
from kmassets.formats.faiss_index import encode_flat, read_flat


def read(path: Path) -> Codebook:
    """Take the index's rows as centroids."""
    with path.open("rb") as file:
        return Codebook(checked_centroids(read_flat(file)))


def _dump(file: IO[bytes], model: Codebook) -> None:
    file.writelines(encode_flat(exported_centroids(model)))


FORMAT = CodebookFormat("faiss", (".index",), dump_one=_dump)
