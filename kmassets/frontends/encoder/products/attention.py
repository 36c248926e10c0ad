"""One head's attention in float32, for a few queries at a time, so that its scores stay in the cache."""

import math
from typing import Any

import numpy as np

from kmassets.compiled import simd
from kmassets.compiled.jit import inlined, kernel
from kmassets.compiled.processor import LANES
from kmassets.compiled.simd import FLOATS, INTS, VECTOR
from kmassets.compiled.tile import PANEL, TILE_ROWS
from kmassets.core.arrays import Float32s
from kmassets.frontends.encoder.products.multiply import multiply_panel

QUERIES = 8 * TILE_ROWS
_KEYS = 256  # Whose values are multiplied at once.
_POWER_SERIES = [math.log(2) ** power / math.factorial(power) for power in range(7)]


@simd.instruction(VECTOR, VECTOR)
def _exp(builder: Any, vector: Any) -> Any:
    """Of values up to 0. Results stop at 2^-80, above the slow subnormals."""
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


@kernel
def attend_head(
    queries: tuple[int, int],
    keys: int,
    values: int,
    out: tuple[int, int],
    shape: tuple[int, int],
    mask: Float32s,
    scores: Float32s,
    distances: int,
    gates: Float32s,
    near: Float32s,
    reach: int,
) -> None:
    """``shape`` is (frames, a head's columns), and each pair is an address and a row's stride.

    ``keys`` is (panels, columns, PANEL) and ``values`` is (panels, frames, PANEL). ``mask`` is hugely negative for
    the keys that fill the last panel. ``scores`` is room for ``QUERIES`` rows that are longer than the mask.
    ``out`` starts as zeros, and fills whole vectors. ``distances`` is 0, or the address of WavLM's bias for each
    offset, with a vector's worth of zeros after it. ``near`` has no columns, or for each query what to add to its
    products with the keys from ``reach`` before it on.
    """
    count, size = shape
    columns, nothing = -(-size // LANES) * LANES, (0, 0)
    room, stride, factor = int(scores.ctypes.data), scores.strides[0], np.float32(1 / math.sqrt(size))
    for first in range(0, count, QUERIES):
        rows, own = min(QUERIES, count - first), (queries[0] + first * queries[1], queries[1])
        for key in range(0, count, PANEL):
            start, target = (int(mask.ctypes.data) + 4 * key, 0), (room + 4 * key, stride)
            multiply_panel(mask, own, keys + 4 * key * size, start, target, (rows, size, PANEL), nothing, False)
        for row in range(rows):
            if near.shape[1]:
                _add_near(scores[row, :count], near[first + row], first + row - reach)
            bias = distances + 4 * (count - 1 - first - row) if distances else 0
            scores[row, -1] = 1 / _soften(room + row * stride, count, factor, bias, gates[first + row])
        for column in range(0, columns, PANEL):
            target = out[0] + first * out[1] + 4 * column, out[1]
            for key in range(0, count, _KEYS):
                panel = values + 4 * (column * count + key * PANEL)
                part = rows, min(_KEYS, count - key), columns - column
                multiply_panel(mask, (room + 4 * key, stride), panel, target, target, part, nothing, False)
        for row in range(rows):
            for column in range(0, columns, LANES):
                place = out[0] + (first + row) * out[1] + 4 * column
                simd.store_at(place, simd.load_at(place) * simd.splat(scores[row, -1]))
