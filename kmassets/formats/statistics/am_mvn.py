"""FunASR's ``am.mvn``: a Kaldi network in text that adds minus the mean and multiplies by one over the deviation."""

import re
from pathlib import Path

import numpy as np

from kmassets.core.arrays import Float64s
from kmassets.core.moments import Moments
from kmassets.formats.statistics.interface import StatisticsFormat
from kmassets.formats.statistics.values import from_deviation, read_text, to_float32

# Under numpy 2, FunASR's script wraps each number like this, in a file that FunASR itself cannot read.
_NUMPY_WRAPPER = re.compile(r"np\.float(?:32|64)\(([^()]*)\)")


def read(path: Path) -> Moments:
    """Read the shift and the scale. The file has no frame count."""
    text = read_text(path)
    return from_deviation(-_read_vector(text, "AddShift"), 1 / _read_vector(text, "Rescale"))


def _read_vector(text: str, component: str) -> Float64s:
    pattern = rf"<{component}>\s+(\d+)\s+\d+\s+(?:<LearnRateCoef>\s+[^\s\[]+\s*)?\[([^<\]]*)\]"
    found = re.findall(pattern, text, re.IGNORECASE)
    if len(found) != 1:
        raise ValueError(f"it has {len(found)} whole <{component}> vectors, not one")
    width, numbers = found[0]
    vector = np.array([float(token) for token in _NUMPY_WRAPPER.sub(r"\1", numbers).split()])
    if len(vector) != int(width):
        raise ValueError(f"its <{component}> announces {width} values and has {len(vector)}")
    if not np.isfinite(vector).all():
        raise ValueError(f"its <{component}> has NaN or infinity for column {np.isfinite(vector).argmin()}")
    return vector


def _encode(moments: Moments) -> bytes:
    sizes = f"{len(moments.mean)} {len(moments.mean)}"
    to_float32(moments.std)  # Past this, the scale would be zero.
    shift, scale = (" ".join(map(str, to_float32(vector))) for vector in (-moments.mean, 1 / moments.std))
    # FunASR's parsers go by line and by token, and fail on a blank line.
    return (
        f"<Nnet>\n<Splice> {sizes}\n[ 0 ]\n"
        f"<AddShift> {sizes}\n<LearnRateCoef> 0 [ {shift} ]\n"
        f"<Rescale> {sizes}\n<LearnRateCoef> 0 [ {scale} ]\n"
        "</Nnet>\n"
    ).encode()


FORMAT = StatisticsFormat("am-mvn", "am.mvn", _encode)
