"""ESPnet's ``feats_stats.npz`` of raw sums, and the ``.npy`` of Kaldi's matrix that it also takes."""

from pathlib import Path

import numpy as np

from kmassets.core.moments import Moments
from kmassets.formats.raw_arrays import read_npy, read_npy_header
from kmassets.formats.statistics.interface import StatisticsFormat
from kmassets.formats.statistics.kaldi import from_matrix
from kmassets.formats.statistics.values import encode_arrays, from_sums, read_arrays, to_sums


def read(path: Path) -> Moments:
    """Read ESPnet's ``feats_stats.npz``."""
    count, sums, squares = read_arrays(path, "count", "sum", "sum_square")
    return from_sums(count.item(), sums, squares)


def read_kaldi_npy(path: Path) -> Moments:
    """Read Kaldi's matrix of statistics from a ``.npy`` file."""
    with path.open("rb") as file:
        return from_matrix(read_npy(file))


def is_kaldi_npy(path: Path) -> bool:
    """Tell Kaldi's matrix from two centroids, by the count and the zero in its last column and by its sums."""
    with path.open("rb") as file:
        if read_npy_header(file)[0][:-1] != (2,):
            return False
    try:
        with np.errstate(all="ignore"):
            return (read_kaldi_npy(path).count or 0) >= 1
    except ValueError:
        return False


def _encode(moments: Moments) -> bytes:
    count, sums, squares = to_sums(moments)
    return encode_arrays(count=count, sum=sums, sum_square=squares)


FORMAT = StatisticsFormat("espnet", "feats_stats.npz", _encode)
