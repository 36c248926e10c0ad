"""The processor's limit in each precision: the kernel's own multiply-add, in a loop that touches no memory."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from benchmarks.timing import best_of
from kmassets.compiled import simd
from kmassets.compiled.processor import FEATURES, LANES
from kmassets.compiled.tile import PANEL_VECTORS, TILE_ROWS, accumulate

_SUMS = TILE_ROWS * PANEL_VECTORS
_ROUNDS = 10**7


@simd.instruction(types.none, None, types.int64)
def _multiply_in_registers(builder, values, rounds):
    element = values.type.pointee
    kind = simd.FLOATS if element == simd.FLOAT else simd.INTS
    slots = [simd.pointer_to(builder, values, simd.LONG(index * 4 * LANES), kind) for index in range(_SUMS)]
    sums = [cgutils.alloca_once_value(builder, builder.load(slot, align=1)) for slot in slots]
    fixed = builder.load(slots[0], align=1)
    operand, register = cgutils.alloca_once_value(builder, fixed), "=w,0" if "neon" in FEATURES else "=v,0"
    with cgutils.for_range(builder, rounds):
        for total in sums:
            # Empty assembly costs nothing, and keeps the compiler from computing the product only once.
            opaque = builder.asm(
                ir.FunctionType(kind, [kind]), "", register, [builder.load(operand)], side_effect=True
            )
            builder.store(opaque, operand)
            builder.store(accumulate(builder, element, builder.load(total), opaque, fixed), total)
    for total, slot in zip(sums, slots, strict=True):
        builder.store(builder.load(total), slot, align=1)


@numba.njit(nogil=True)
def _spin(values, rounds):
    _multiply_in_registers(values, rounds)


@cache
def operations_per_second(run, precision):
    """Multiplications and additions, counted apart, on all threads."""
    arrays = [np.ones(_SUMS * 4 * LANES, precision) for _ in range(run.threads)]
    _spin(arrays[0], 0)
    with ThreadPoolExecutor(run.threads) as pool:
        taken, _ = best_of(lambda: list(pool.map(lambda values: _spin(values, _ROUNDS), arrays)), run)
    return 2 * run.threads * _ROUNDS * _SUMS * LANES * (4 // arrays[0].itemsize) / taken
