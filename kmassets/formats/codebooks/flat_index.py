"""Centroids in a faiss index, whose nearest neighbour of a frame is its label. They are written as a flat one."""

from pathlib import Path
from typing import IO

import numpy as np

from kmassets.core.arrays import Matrix
from kmassets.core.codebook import Codebook
from kmassets.formats.codebooks.fields import checked_centroids, exported_centroids
from kmassets.formats.codebooks.interface import CodebookFormat
from kmassets.formats.faiss_index import Projection, encode_flat, read_centroids

_MOST_DISTORTION = 1e-4  # Of a distance. faiss makes its rotations in float32, which leaves about 1e-6.


def read(path: Path) -> Codebook:
    """Take the index's centroids, as they lie among frames that are not projected."""
    with path.open("rb") as file:
        projections, stored = read_centroids(file)
    centroids = checked_centroids(stored)
    for projection in reversed(projections):
        centroids = _unprojected(centroids, projection)
    return Codebook(checked_centroids(centroids.astype(np.float32)))


def _unprojected(centroids: Matrix, projection: Projection) -> Matrix:
    """The shortest vectors that project onto the centroids.

    If the projection stretches no direction more than another, a frame's nearest is the same before and after it:
    the part of the frame that it drops adds as much to the distance from each of these.
    """
    matrix, targets = projection.matrix.astype(np.float64), centroids.astype(np.float64) - projection.bias
    if targets.shape[1] != len(matrix) or not (np.isfinite(matrix).all() and np.isfinite(targets).all()):
        raise ValueError("its projection is damaged")
    solution, _, _, stretches = np.linalg.lstsq(matrix, targets.T)
    # One that adds columns must still reach every centroid.
    reaches = np.abs(matrix @ solution - targets.T).max() <= _MOST_DISTORTION * np.abs(targets).max()
    if not (reaches and stretches[0] < stretches[-1] * (1 + _MOST_DISTORTION)):
        raise ValueError("its projection distorts distances, as whitening does, so no centroids give its labels")
    return solution.T


def _dump(file: IO[bytes], model: Codebook) -> None:
    file.writelines(encode_flat(exported_centroids(model)))


FORMAT = CodebookFormat("faiss", (".index",), dump_one=_dump)
