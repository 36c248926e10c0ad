"""fairseq's ``gcmvn.npz``: the mean and the deviation."""

from pathlib import Path

import numpy as np

from kmassets.core.moments import Moments
from kmassets.formats.statistics.interface import StatisticsFormat
from kmassets.formats.statistics.values import encode_arrays, from_deviation, read_arrays, to_float32

_VARIANCE_FLOOR = 1e-8  # fairseq's, applied on writing: its loader divides by whatever it finds.


def read(path: Path) -> Moments:
    """Read the file, which has no frame count."""
    return from_deviation(*read_arrays(path, "mean", "std"))


def _encode(moments: Moments) -> bytes:
    std = np.sqrt(np.maximum(moments.variance, _VARIANCE_FLOOR))
    return encode_arrays(mean=to_float32(moments.mean), std=to_float32(std))


FORMAT = StatisticsFormat("fairseq", "gcmvn.npz", _encode)
