"""Kaldi's usual compression: each column maps its bytes onto three linear pieces between its quartiles."""

import numpy as np

from kmassets.compiled.jit import kernel
from kmassets.core.arrays import Float32s, Matrix


def expand(quartiles: Float32s, codes: Matrix) -> Float32s:
    """(rows, columns) values from (columns, 4) quartiles and (columns, rows) bytes."""
    values = np.empty(codes.shape[::-1], np.float32)
    _expand(quartiles, codes, np.empty(256, np.float32), values)
    return values


@kernel
def _expand(quartiles: Float32s, codes: Matrix, table: Float32s, values: Float32s) -> None:
    for column in range(len(codes)):
        for piece, origin, last in ((2, 192, 255), (1, 64, 192), (0, 0, 64)):  # A shared end is the lower piece's.
            low, high = quartiles[column, piece], quartiles[column, piece + 1]
            part, width = table[origin : last + 1], 1 / (last - origin)
            for step in range(len(part)):
                part[step] = low + (high - low) * np.float32(step) * width  # Kaldi ends in double precision.
        for row in range(len(values)):
            values[row, column] = table[codes[column, row]]
