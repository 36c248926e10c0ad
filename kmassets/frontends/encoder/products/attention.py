"""One head's attention in float32 or int16, for a few queries at a time, so that its scores stay in the cache."""

import math
from typing import Any

import numpy as np

from kmassets.compiled import simd
from kmassets.compiled.jit import inlined, kernel
from kmassets.compiled.processor import LANES
from kmassets.compiled.simd import FLOATS, INTS, VECTOR
from kmassets.compiled.tile import PANEL, TILE_ROWS
from kmassets.core.arrays import Float32s, Matrix
from kmassets.frontends.encoder.products.multiply import multiply_panel
from kmassets.frontends.encoder.products.rounding import new_row, round_row

QUERIES = 8 * TILE_ROWS
_POWER_SERIES = [math.log(2) ** power / math.factorial(power) for power in range(7)]


@simd.instruction(VECTOR, VECTOR)
def _exp(builder: Any, vector: Any) -> Any:
    """The exponential of values up to 0. Results stop at 2^-80, above the slow subnormals."""
    floor, shift = simd.constant(FLOATS, -80.0), simd.constant(FLOATS, 3 * 2**22 + 127)
    power = builder.fmul(vector, simd.constant(FLOATS, math.log2(math.e)))
    power = builder.select(builder.fcmp_ordered(">", floor, power), floor, power)
    whole = builder.fadd(power, shift)  # Its low bits are the exponent of the nearest power of two.
    rest = simd.polynomial(builder, builder.fsub(power, builder.fsub(whole, shift)), _POWER_SERIES)
    return builder.fmul(
        rest, builder.bitcast(builder.shl(builder.bitcast(whole, INTS), simd.constant(INTS, 23)), FLOATS)
    )


@inlined
def _soften(scores: int, count: int, factor: np.float32, distances: int, gate: np.float32) -> np.float32:
    """Turn a row of products into the softmax's numerators, and return their sum."""
    peak, scale, total = simd.splat(-np.inf), simd.splat(factor), simd.splat(0)
    for at in range(0, 4 * count, 4 * LANES):
        values = simd.load_at(scores + at) * scale
        if distances:
            values = simd.fma(simd.load_at(distances + at), simd.splat(gate), values)
        simd.store_at(scores + at, values)
        peak = simd.maximum(values, peak)
    peak = simd.splat(simd.highest(peak))
    for at in range(0, 4 * count, 4 * LANES):
        values = _exp(simd.load_at(scores + at) - peak)
        simd.store_at(scores + at, values)
        total = total + values
    return simd.total(total)  # type: ignore[no-any-return]


@inlined
def _add_near(scores: Float32s, near: Float32s, first: int) -> None:
    """Add ``near`` from the score ``first`` on. The scores before and after it get its end values."""
    start, stop = max(first, 0), min(first + len(near), len(scores))
    for part, value in (scores[:start], near[0]), (scores[stop:], near[-1]):
        for key in range(len(part)):
            part[key] += value
    for key in range(start, stop):
        scores[key] += near[key - first]


@inlined
def _scale(row: int, columns: int, factor: np.float32) -> None:
    for place in range(row, row + 4 * columns, 4 * LANES):
        simd.store_at(place, simd.load_at(place) * simd.splat(factor))


@kernel
def attend_head(
    element: Matrix,
    queries: tuple[int, int, int],
    keys: tuple[int, int],
    values: tuple[int, int, int],
    out: tuple[int, int, int],
    factor: float,
    mask: Float32s,
    scores: Float32s,
    distances: int,
    gates: Float32s,
    near: Float32s,
    reach: int,
) -> None:
    """Add the result to ``out``, which is an address, a row's stride, and columns that fill whole vectors.

    ``queries`` is the address, a row's stride and the words of their codes. ``keys`` and ``values`` are the address
    of their panels and a segment's stride, and the values' third number is the keys in a segment.

    ``mask`` has a value for each key, hugely negative for those that only fill the last segment. ``scores`` is room
    for twice ``QUERIES`` rows, each longer than the mask.

    ``gates`` has a value for each query. ``distances`` is 0, or the address of WavLM's bias for each offset, with
    zeros for the keys that fill. ``near`` has no columns, or for each query what to add to its products with the keys
    from ``reach`` before it on.
    """
    count, padded, segment, nothing = len(gates), len(mask), values[2], (0, 0)
    room, stride, kept = int(scores.ctypes.data), scores.strides[0], new_row()
    codes, words = room + QUERIES * stride, segment * element.itemsize // 4
    for first in range(0, count, QUERIES):
        rows, own = min(QUERIES, count - first), (queries[0] + first * queries[1], queries[1])
        for key in range(0, padded, PANEL):
            start, target = (int(mask.ctypes.data) + 4 * key, 0), (room + 4 * key, stride)
            panel = keys[0] + key // PANEL * keys[1]
            multiply_panel(element, own, panel, start, target, (rows, queries[2], PANEL), nothing, False)
        for row in range(rows):
            if near.shape[1]:
                _add_near(scores[row, :count], near[first + row], first + row - reach)
            bias = distances + 4 * (count - 1 - first - row) if distances else 0
            scores[row, -1] = 1 / _soften(room + row * stride, padded, np.float32(factor), bias, gates[first + row])
        for key in range(0, padded, segment):
            weights = room + 4 * key, stride
            if element.itemsize < 4:
                for row in range(rows):
                    round_row(element, weights[0] + row * stride, 0, segment, segment, kept, codes + row * stride)
                weights = codes, stride
            for column in range(0, out[2], PANEL):
                target = out[0] + first * out[1] + 4 * column, out[1]
                panel = values[0] + (column // PANEL * padded + key) // segment * values[1]
                multiply_panel(element, weights, panel, target, target, (rows, words, out[2] - column), nothing, False)
        for row in range(rows):
            _scale(out[0] + (first + row) * out[1], out[2], scores[row, -1])
