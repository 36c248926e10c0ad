"""The two ways that files store moments, as raw sums or as mean and deviation, checked in both directions."""

import io
import math
import zipfile
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from kmassets.core.arrays import MAX_LINE_BYTES, MAX_WIDTH, Float32s, Float64s
from kmassets.core.moments import Moments
from kmassets.formats.binary_file import read_head
from kmassets.formats.raw_arrays import read_member, write_member
from kmassets.formats.statistics.interface import CannotHoldError

_FLOAT32 = np.finfo(np.float32)
# Toolkits sum in float32, whose drift can put a steady column's mean square this far under its squared mean.
_SUM_TOLERANCE = 0.1


def read_text(path: Path) -> str:
    """The text of a statistics file, which even at the greatest width is far under the limit."""
    content = read_head(path, MAX_LINE_BYTES + 1)
    if len(content) > MAX_LINE_BYTES:
        raise ValueError(f"it is past the limit of {MAX_LINE_BYTES:,} bytes")
    return content.decode("utf-8-sig")


def read_arrays(path: Path, *names: str) -> list[Float64s]:
    """Read the named arrays of a ``.npz`` file as float64."""
    with zipfile.ZipFile(path) as archive:
        return [read_member(archive, name).astype(np.float64) for name in names]


def encode_arrays(**arrays: ArrayLike) -> bytes:
    """The bytes of a ``.npz`` file of these arrays."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, array in arrays.items():
            write_member(archive, name, np.asarray(array))
    return content.getvalue()


def _vectors(first: ArrayLike, second: ArrayLike) -> tuple[Float64s, Float64s]:
    one, two = np.asarray(first, np.float64), np.asarray(second, np.float64)
    if one.ndim != 1 or one.shape != two.shape or not one.size:
        raise ValueError(f"its two vectors have shapes {one.shape} and {two.shape}, not one value for each column")
    if one.size > MAX_WIDTH:
        raise ValueError(f"its {one.size:,} columns are past the limit of {MAX_WIDTH:,}")
    return one, two


def _require(sound: ArrayLike, fault: str) -> None:
    if not np.all(sound):
        raise ValueError(f"column {np.argmin(sound)} {fault}")


def _finite(moments: Moments) -> Moments:
    _require(np.isfinite(moments.mean) & np.isfinite(moments.variance), "has no finite mean and variance")
    return moments


def from_sums(count: float, sums: ArrayLike, squares: ArrayLike) -> Moments:
    """Moments from a file's frame count, sums and sums of squares."""
    if not 0 < count < math.inf:
        raise ValueError(f"its frame count is {count}")
    sums, squares = _vectors(sums, squares)
    moments = _finite(Moments.from_sums(count, sums, squares))
    possible = squares / count >= (1 - _SUM_TOLERANCE) * moments.mean**2 - _FLOAT32.tiny
    _require(possible, "has a negative variance, so these are not sums and sums of squares")
    return moments


def from_deviation(mean: ArrayLike, std: ArrayLike) -> Moments:
    """Moments from a file that keeps no frame count."""
    mean, std = _vectors(mean, std)
    moments = _finite(Moments(None, mean, std**2))
    _require(std >= 0, "has a negative deviation")
    return moments


def to_sums(moments: Moments) -> tuple[int | float, Float64s, Float64s]:
    """The frame count, an int if it is whole, the sums and the sums of squares."""
    if moments.count is None:
        raise CannotHoldError(
            "needs a frame count, and these statistics have only a mean and a deviation",
            "Convert from a file of sums, such as cmvn.json, or pass --to am-mvn or --to fairseq",
        )
    count = float(moments.count)
    if not 1 <= count < 2**63:
        raise CannotHoldError(f"cannot hold statistics of {count:g} frames", "Compute them again from the frames")
    with np.errstate(all="ignore"):
        sums, squares = moments.mean * count, (moments.variance + moments.mean**2) * count
    for vector in (sums, squares):
        to_float32(vector)  # Consumers narrow what they load.
    return int(count) if count.is_integer() else count, sums, squares


def to_float32(vector: Float64s) -> Float32s:
    """Narrow a vector, with no subnormal numbers: C++ parsers refuse them as out of range."""
    fits = np.abs(vector) <= _FLOAT32.max
    if not fits.all():
        raise CannotHoldError(f"would hold NaN or infinity in float32 for column {fits.argmin()}", "Scale it down")
    return np.where(np.abs(vector) < _FLOAT32.tiny, 0, vector).astype(np.float32)
