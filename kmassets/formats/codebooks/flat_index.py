"""Centroids as a flat L2 faiss index, whose nearest neighbour of a frame is its label."""

from pathlib import Path
from typing import IO

from kmassets.core.model import Model
from kmassets.formats.codebooks.fields import checked_centroids, exported_centroids
from kmassets.formats.codebooks.interface import CodebookFormat
from kmassets.formats.faiss_index import encode_flat, read_flat


def read(path: Path) -> Model:
    """Take the index's rows as centroids."""
    with path.open("rb") as file:
        return Model(checked_centroids(read_flat(file)))


def _dump(file: IO[bytes], model: Model) -> None:
    file.writelines(encode_flat(exported_centroids(model)))


FORMAT = CodebookFormat("faiss", (".index",), dump_model=_dump)
