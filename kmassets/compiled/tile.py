"""The inner loop of a matrix product: a few rows against a panel of columns, with the sums kept in registers.

Both are packed as 32-bit words of one float32, two int16 or four 8-bit values, of which the rows' are unsigned.
A panel holds the first word of each of its columns, then the second, and so on.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils

from kmassets.compiled.processor import HAS_VNNI, LANES, REGISTERS
from kmassets.compiled.simd import FLOAT, FLOATS, INTS, LONG, call, multiply_add, pointer_to, repeat

TILE_ROWS = 6
PANEL_VECTORS = REGISTERS // 8  # With six rows, the sums fill three quarters of the registers.
PANEL = PANEL_VECTORS * LANES
"""Columns in a panel."""
HALVES = ir.VectorType(ir.IntType(16), 2 * LANES)


def accumulate(builder: Any, element: Any, total: Any, row: Any, columns: Any) -> Any:
    """Emit ``total`` plus the dot product of two words: in each lane, or for bytes without VNNI in each half."""
    if element == FLOAT:
        return multiply_add(builder, builder.bitcast(row, FLOATS), builder.bitcast(columns, FLOATS), total)
    values = ir.VectorType(element, LANES * 32 // element.width)
    operands = [builder.bitcast(row, values), builder.bitcast(columns, values)]
    if HAS_VNNI:
        name = "vpdpbusd" if element.width == 8 else "vpdpwssd"
        return call(builder, f"llvm.x86.avx512.{name}.{32 * LANES}", INTS, [total, *operands])
    if element.width == 16:
        name = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}[LANES]
        return builder.add(total, call(builder, f"llvm.x86.{name}", INTS, operands))
    name = {4: "ssse3.pmadd.ub.sw.128", 8: "avx2.pmadd.ub.sw", 16: "avx512.pmaddubs.w.512"}[LANES]
    products = call(builder, f"llvm.x86.{name}", HALVES, operands)
    return builder.bitcast(builder.add(builder.bitcast(total, HALVES), products), INTS)


def new_sums(builder: Any, element: Any, vectors: int) -> list[list[Any]]:
    """Emit variables that start at zero, for each row and each of a panel's first vectors."""
    zeros = (FLOATS if element == FLOAT else INTS)(None)
    return [[cgutils.alloca_once_value(builder, zeros) for _ in range(vectors)] for _ in range(TILE_ROWS)]


def load_line(builder: Any, lines: Any, index: Any, kind: Any, vectors: int) -> list[Any]:
    """Emit the first vectors of a line, which has a 32-bit value for each of a panel's columns."""
    line = builder.gep(lines, [builder.mul(index, LONG(PANEL))])
    return [builder.load(pointer_to(builder, line, LONG(vector * LANES), kind)) for vector in range(vectors)]


def add_products(
    builder: Any, element: Any, sums: list[list[Any]], rows: list[Any], panel: Any, first: Any, end: Any
) -> None:
    """Emit the loop that adds the products of the words from ``first`` to ``end`` to ``sums``."""
    with cgutils.for_range(builder, end, first) as loop:
        columns = load_line(builder, panel, loop.index, INTS, len(sums[0]))
        for row, own in zip(rows, sums, strict=True):
            word = repeat(builder, builder.load(builder.gep(row, [loop.index])))
            for total, vector in zip(own, columns, strict=True):
                builder.store(accumulate(builder, element, builder.load(total), word, vector), total)
            if REGISTERS == 16:  # None is spare, and a compiler that loads the next words early would spill sums.
                builder.asm(ir.FunctionType(ir.VoidType(), []), "", "~{memory}", [], side_effect=True)
