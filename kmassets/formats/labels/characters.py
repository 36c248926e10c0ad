"""Units as text, with a character for each. Unit i is U+4E00 + i, as in ESPnet."""

import numpy as np

from kmassets.core.arrays import Labels
from kmassets.core.errors import InputError

_FIRST = 0x4E00
# ESPnet's rule ends at the surrogates, which UTF-8 cannot hold. Later units go on from the next plane.
_GAP_START, _GAP_END = 0xD800, 0x10000
MAX_UNITS = _GAP_START - _FIRST + 0x110000 - _GAP_END


def require_characters(k: int, where: str) -> None:
    """Refuse more units than there are characters."""
    if k > MAX_UNITS:
        cause = f"needs a character for each of {k:,} units, and Unicode has {MAX_UNITS:,} to give"
        raise InputError(where, cause, "Leave it out, or use a smaller codebook")


def as_text(units: Labels) -> str:
    """The characters of units below ``MAX_UNITS``."""
    points = units.astype("<u4") + _FIRST
    points[points >= _GAP_START] += _GAP_END - _GAP_START
    return str(points.tobytes(), "utf-32-le")


def as_units(text: str) -> Labels:
    """The units that the characters of ``as_text`` stand for."""
    points = np.frombuffer(text.encode("utf-32-le"), "<i4").astype(np.int32)
    points[points >= _GAP_END] -= _GAP_END - _GAP_START
    points -= _FIRST
    return points
