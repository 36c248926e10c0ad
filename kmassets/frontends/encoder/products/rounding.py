"""Rounds rows of floats to codes: whole numbers, followed by the scale that turns them back.

A row is at most ``MOST_COLUMNS`` wide. Longer ones are cut into segments, each with a scale of its own.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from kmassets.compiled import simd
from kmassets.compiled.jit import inlined, kernel
from kmassets.compiled.processor import LANES
from kmassets.compiled.simd import FLOAT, FLOATS, INTS, LONG, VECTOR
from kmassets.core.arrays import Matrix

MOST_COLUMNS = 768
ROTATED = 128
"""Bytes are too coarse for a row with a few large values, so blocks of this many columns are mixed first."""
STEP = 2 * LANES
"""Columns that are read at once."""
_NORM = 46_000  # Of a row of int16. The square is below 2^31, so no sum of products can overflow.
_VECTOR_BYTES = 4 * LANES
# Without signs that look random (Legendre symbols), mostly positive values would be mixed into one large one.
_SIGNS = [1.0 - 2 * (pow(column + 1, 65, 131) != 1) for column in range(ROTATED)]


@simd.instruction(types.int64)
def new_row(builder: Any) -> Any:
    """The address of room for a row on the stack."""
    return builder.ptrtoint(cgutils.alloca_once(builder, FLOATS, MOST_COLUMNS // LANES), LONG)


@simd.instruction(VECTOR, types.int64)
def _rotate(builder: Any, address: Any) -> Any:
    """Multiply a block by fixed signs and by a Hadamard matrix, in place. Returns each lane's largest magnitude."""
    block = builder.inttoptr(address, FLOATS.as_pointer())
    places, vectors = [builder.gep(block, [LONG(index)]) for index in range(ROTATED // LANES)], []
    for index, place in enumerate(places):
        vector = builder.fmul(builder.load(place), ir.Constant(FLOATS, _SIGNS[index * LANES :][:LANES]))
        for distance in (2**bit for bit in range(LANES.bit_length() - 1)):
            signs = ir.Constant(FLOATS, [-1.0 if lane & distance else 1.0 for lane in range(LANES)])
            vector = simd.multiply_add(builder, vector, signs, simd.partners(builder, vector, distance))
        vectors.append(vector)
    for _ in range(len(places).bit_length() - 1):
        pairs = list(zip(vectors[::2], vectors[1::2], strict=True))
        vectors = [combine(*pair) for combine in (builder.fadd, builder.fsub) for pair in pairs]
    peak = FLOATS(None)
    for place, vector in zip(places, vectors, strict=True):
        builder.store(vector, place)
        size = simd.call(builder, f"llvm.fabs.v{LANES}f32", FLOATS, [vector])
        peak = builder.select(builder.fcmp_ordered(">", size, peak), size, peak)
    return peak


@simd.instruction(types.none, None, types.int64, VECTOR, VECTOR)
def _store_rounded(builder: Any, element: Any, address: Any, vector: Any, factor: Any) -> None:
    """Write the whole numbers nearest to ``vector * factor``. Bytes are raised by 128, to be unsigned."""
    if (kind := element.type.pointee) != FLOAT:
        # The sum's last place is worth one, so its low bits are the rounded value.
        shifted = simd.multiply_add(
            builder, vector, factor, simd.constant(FLOATS, 3 * 2**22 + 128 * (kind.width == 8))
        )
        narrow = ir.VectorType(kind, LANES)
        low = builder.trunc(builder.bitcast(shifted, INTS), narrow)
        builder.store(low, builder.inttoptr(address, narrow.as_pointer()), align=1)


@inlined
def _read(row: int, minus: int, column: int, width: int) -> simd.Vector:
    """A vector of a row, less that of another if there is one. Columns past the end are zeros."""
    at = 4 * column
    if column + LANES <= width:
        return simd.load_at(row + at) - simd.load_at(minus + at) if minus else simd.load_at(row + at)
    values = simd.load_first_at(row + at, width - column)
    return values - simd.load_first_at(minus + at, width - column) if minus else values


@inlined
def round_row(element: Matrix, row: int, minus: int, width: int, padded: int, kept: int, codes: int) -> None:
    """Write one segment's whole numbers and their scale. ``kept`` is a ``new_row``."""
    peak = even = odd = simd.splat(0)
    for column in range(0, padded, STEP):
        first, second = _read(row, minus, column, width), _read(row, minus, column + LANES, width)
        even, odd = simd.fma(first, first, even), simd.fma(second, second, odd)
        peak = simd.maximum(simd.maximum(simd.absolute(first), simd.absolute(second)), peak)
        simd.store_at(kept + 4 * column, first)
        simd.store_at(kept + 4 * column + _VECTOR_BYTES, second)
    squares, gain = simd.total(even + odd), np.float32(1)
    if element.itemsize == 2:
        scale = max(simd.highest(peak) * np.float32(1 / 32_767), np.sqrt(squares) * np.float32(1 / _NORM))
    else:
        peak, gain = simd.splat(0), np.float32(1 / math.sqrt(ROTATED))
        for column in range(0, padded, ROTATED):
            peak = simd.maximum(_rotate(kept + 4 * column), peak)
        scale = simd.highest(peak) * np.float32(1 / 127)
    scale = max(scale, np.float32(1e-18))
    factor = simd.splat(np.float32(1) / scale)
    for column in range(0, padded, LANES):
        _store_rounded(element, codes + element.itemsize * column, simd.load_at(kept + 4 * column), factor)
    # Whole numbers cannot be NaN, so the scale carries it.
    simd.store_at(codes + element.itemsize * padded, simd.splat(scale * gain + np.float32(0) * squares))


@kernel
def round_rows(
    element: Matrix,
    rows: tuple[int, int, int],
    minus: int,
    codes: tuple[int, int, int],
    shape: tuple[int, int, int],
    padded: int,
) -> None:
    """Write the codes of (rows, segments, columns) floats, each padded to ``padded`` columns. Floats are copied.

    ``rows`` and ``codes`` are an address and the first two strides. Unless ``minus`` is 0, the floats at that
    address, which have the strides of ``rows``, are subtracted first.
    """
    kept = new_row()
    for row in range(shape[0]):
        for segment in range(shape[1]):
            offset, target = row * rows[1] + segment * rows[2], codes[0] + row * codes[1] + segment * codes[2]
            source, other = rows[0] + offset, minus + offset if minus else 0
            if element.itemsize == 4:
                for column in range(0, shape[2], LANES):
                    simd.store_at(target + 4 * column, _read(source, other, column, shape[2]))
            else:
                round_row(element, source, other, shape[2], padded, kept, target)
