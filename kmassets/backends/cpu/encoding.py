"""Rows and centroids as the inner loop wants them: centred, rounded, and with the size of their rounding errors."""

import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types

from kmassets.backends.cpu.products import BIAS, RUN_WORDS, SCALE, SIZE, START, WIDTH
from kmassets.compiled import simd
from kmassets.compiled.jit import inlined, kernel
from kmassets.compiled.processor import HAS_VNNI, LANES
from kmassets.compiled.tile import PANEL
from kmassets.core.arrays import Float32s, Int64s, Matrix

UNIT = 2.0**-24
"""float32's relative rounding error."""
FAR_CENTROID = np.float32(1e30)
"""A squared norm beyond which a centroid cannot be the nearest of any row that the kernel decides."""
_SMALLEST_SIZE = np.float32(1e-15)
_WHOLE = np.float32(1.5 * 2**23)  # Adding this rounds to a whole number, and leaves it in the low bits.


class Frame(NamedTuple):
    """The width of the rows, and the move that centres them."""

    dim: int
    centre: Float32s
    """Padded with zeros to whole vectors."""
    gain: np.float32


class Packed(NamedTuple):
    """Centroids ready for the inner loop."""

    centred: Float32s
    """(k, padded width)"""
    panels: Matrix
    """(panels, words, PANEL) int32"""
    terms: Float32s
    """(panels, START + runs, PANEL)"""


@inlined
def slack(dim: int) -> np.float32:
    """The factor of ``|x|^2 + |c|^2`` that bounds all float32 rounding in a score."""
    return np.float32((2 * dim + 32) * UNIT)


@simd.instruction(types.none, None, types.int64, simd.VECTOR)
def _store_low_bits(builder: Any, codes: Any, index: Any, vector: Any) -> None:
    if codes.type.pointee != simd.FLOAT:
        narrow = ir.VectorType(codes.type.pointee, LANES)
        low = builder.trunc(builder.bitcast(vector, simd.INTS), narrow)
        builder.store(low, simd.pointer_to(builder, codes, index, narrow), align=1)


@inlined
def _scale_for_halves(centred: Float32s, row: int) -> np.float32:
    """The least scale at which bytes can be summed in 16 bits, with room for their rounding.

    A pair of at most 128 in all cannot saturate against bytes of 255. A half's 64 values in a run have a norm of at
    most 181, so their dot product with another's is under 2^15.
    """
    width, pairs, runs = centred.shape[1], simd.splat(0), simd.splat(0)
    for first in range(0, width, 4 * RUN_WORDS):
        squares = simd.splat(0)
        for column in range(first, min(first + 4 * RUN_WORDS, width), LANES):
            values = simd.load(centred, row * width + column)
            squares = simd.fma(values, values, squares)
            pairs = simd.maximum(pairs, simd.add_pairs(simd.absolute(values)))
        runs = simd.maximum(runs, simd.add_fours(simd.add_pairs(squares)))
    return max(simd.highest(pairs) * np.float32(1 / 127), np.float32(math.sqrt(simd.highest(runs)) / 176.9))


@inlined
def encode(
    address: int, frame: Frame, centred: Float32s, codes: Matrix, row: int
) -> tuple[np.float32, np.float32, np.float32]:
    """Fill ``centred[row]`` and ``codes[row]``; return the squared norm, the codes' scale and their error's norm."""
    width = centred.shape[1]
    start, last = row * width, width - LANES
    gain, squares, peaks = simd.splat(frame.gain), simd.splat(0), simd.splat(0)
    for column in range(0, last, LANES):
        values = (simd.load_at(address + 4 * column) - simd.load(frame.centre, column)) * gain
        simd.store(centred, start + column, values)
        squares, peaks = simd.fma(values, values, squares), simd.maximum(peaks, simd.absolute(values))
    values = (simd.load_first_at(address + 4 * last, frame.dim - last) - simd.load(frame.centre, last)) * gain
    simd.store(centred, start + last, values)
    square = simd.total(simd.fma(values, values, squares))
    if codes.itemsize == 4 or not square < FAR_CENTROID:
        return square, np.float32(0), np.float32(0)
    if codes.itemsize == 2:
        # Scaled by the norm, no sum of products can overflow.
        scale = max(np.float32(math.sqrt(square)), _SMALLEST_SIZE) * np.float32(1 / 32000)
        inverse, whole = simd.splat(np.float32(1) / scale), simd.splat(_WHOLE)
        for index in range(start, start + width, LANES):
            _store_low_bits(codes, index, simd.fma(simd.load(centred, index), inverse, whole))
        return square, scale, scale * np.float32(0.51 * math.sqrt(frame.dim))
    scale = max(simd.highest(simd.maximum(peaks, simd.absolute(values))), _SMALLEST_SIZE) * np.float32(1 / 127)
    if not HAS_VNNI:
        scale = max(scale, _scale_for_halves(centred, row))
    inverse, whole = simd.splat(np.float32(1) / scale), simd.splat(_WHOLE + np.float32(128))  # Rows are unsigned.
    squares, step = simd.splat(0), simd.splat(scale)
    for index in range(start, start + width, LANES):
        values = simd.load(centred, index)
        rounded = simd.fma(values, inverse, whole)
        _store_low_bits(codes, index, rounded)
        errors = simd.fma(whole - rounded, step, values)
        squares = simd.fma(errors, errors, squares)
    return square, scale, np.float32(math.sqrt(simd.total(squares)))


@inlined
def _place(packed: Packed, codes: Matrix, words: Matrix, centroid: int) -> None:
    """Copy the codes of one centroid into its column of a panel."""
    panel, lane = divmod(centroid, PANEL)
    # Floats are negated, so that sums are scores; bytes become signed.
    flip = np.int32(-(2**31) if codes.itemsize == 4 else 0 if codes.itemsize == 2 else -0x7F7F7F80)
    for word in range(packed.panels.shape[1]):
        packed.panels[panel, word, lane] = words[word] ^ flip
    # Sums start at what cancels the 128 that makes a row's bytes unsigned.
    words_in_all = codes.shape[1] // 4 if codes.itemsize == 1 else 0
    run = codes.shape[1] if HAS_VNNI else RUN_WORDS
    for first in range(0, words_in_all, run):
        low, high = 0, 0
        for word in words[first : first + run]:
            low += (word & 0xFF) + (word >> 8 & 0xFF) - 256
            high += (word >> 16 & 0xFF) + (word >> 24 & 0xFF) - 256
        start = -128 * (low + high) if HAS_VNNI else (-128 * low & 0xFFFF) | -128 * high << 16
        packed.terms[panel, START + first // run, lane] = np.int32(start).view(np.float32)


@kernel
def pack(addresses: Int64s, frame: Frame, packed: Packed, codes: Matrix, words: Matrix, errors: Float32s) -> float:
    """Fill ``packed``, whose terms start as those of absent centroids; return the typical relative rounding error.

    ``codes`` is scratch for one row, and ``words`` its int32 view.
    """
    terms, typical = packed.terms, 1e-12
    for centroid in range(len(addresses)):
        panel, lane = divmod(centroid, PANEL)
        centred = packed.centred[centroid : centroid + 1]
        square, scale, error = encode(addresses[centroid], frame, centred, codes, 0)
        errors[centroid] = error
        if square < FAR_CENTROID:
            if codes.itemsize == 4:
                for column in range(codes.shape[1]):
                    codes[0, column] = centred[0, column]
            _place(packed, codes, words, centroid)
            terms[panel, BIAS, lane] = square * (np.float32(0.5) - slack(frame.dim))
            terms[panel, WIDTH, lane] = square * np.float32(2) * slack(frame.dim)
            terms[panel, SCALE, lane] = scale
            terms[panel, SIZE, lane] = math.sqrt(square)
            typical += min(float(error) / max(math.sqrt(square), 1e-15), 1.0) / len(addresses)
    for centroid in range(len(addresses)):
        panel, lane = divmod(centroid, PANEL)
        terms[panel, SIZE, lane] = max(terms[panel, SIZE, lane], errors[centroid] / typical)
    return typical
