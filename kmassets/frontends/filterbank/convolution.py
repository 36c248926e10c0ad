"""The resamplers' kernel: each output sample is a window of the input times a row of a table."""

from kmassets.compiled.jit import inlined, kernel
from kmassets.compiled.processor import LANES
from kmassets.compiled.simd import Vector, fma, load, splat, total
from kmassets.core.arrays import Float32s

TAP_GROUP = 16
"""Taps are summed in this many interleaved parts, whatever the width of a vector. A row holds a multiple of it."""


@inlined
def _part(samples: Float32s, start: int, table: Float32s, row: int, part: int) -> Vector:
    width, sums = table.shape[1], splat(0.0)
    for tap in range(part * LANES, width, TAP_GROUP):
        sums = fma(load(samples, start + tap), load(table, row * width + tap), sums)
    return sums


@inlined
def _dot(samples: Float32s, start: int, table: Float32s, row: int) -> float:
    """Take a dot product, adding narrow vectors as a wide one's halves would be, so that the width changes no bit."""
    sums = _part(samples, start, table, row, 0)
    if LANES == TAP_GROUP // 2:
        sums = sums + _part(samples, start, table, row, 1)
    elif LANES == TAP_GROUP // 4:
        odd = _part(samples, start, table, row, 1) + _part(samples, start, table, row, 3)
        sums = sums + _part(samples, start, table, row, 2) + odd
    return total(sums)  # type: ignore[no-any-return]


@kernel
def convolve(samples: Float32s, time: int, down: int, up: int, table: Float32s, out: Float32s) -> None:
    """Fill ``out``. The first window starts ``time / up`` samples in, and each next one ``down / up`` later."""
    phases = len(table) - 1
    start, phase = divmod(time, up)
    stride, turn = divmod(down, up)
    for index in range(len(out)):
        if phases == up:
            out[index] = _dot(samples, start, table, phase)
        else:
            row, rest = divmod(phase * phases, up)
            earlier = _dot(samples, start, table, row)
            out[index] = earlier + (_dot(samples, start, table, row + 1) - earlier) * (rest / up)
        start, phase = start + stride, phase + turn
        if phase >= up:
            start, phase = start + 1, phase - up
