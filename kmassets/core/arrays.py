"""Names for the arrays that pass between layers, and the limits on their sizes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[Any]
"""(rows, columns) of any real type and memory order, possibly memory-mapped."""
Float32s = NDArray[np.float32]
Float64s = NDArray[np.float64]
Int64s = NDArray[np.int64]
Labels = NDArray[np.int32]

MAX_WIDTH = 65_536
MAX_CLUSTERS = 2**24
MAX_LINE_BYTES = 16 * 2**20


def working_type(stored: np.dtype[Any]) -> np.dtype[Any]:
    """float32 if it holds every value of the stored type, else float64."""
    return np.dtype(np.float32 if np.can_cast(stored, np.float32) else np.float64)
