"""The inner loop: products of a few rows with a panel of centroids, fused with the bounds on their scores.

A score is ``|c|^2 / 2 - x.c``, which orders centroids as distance does. Rows and centroids are packed as 32-bit
words of one float32, two int16 or four 8-bit values; the type of the arrays chooses the instructions.

Without VNNI, products of bytes are summed in the two 16-bit halves of each lane, which are widened after each run of
``RUN_WORDS`` words. ``encoding`` scales the bytes so that a run's sums fit.
"""

from itertools import chain, cycle
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from kmassets.compiled.processor import HAS_VNNI, LANES
from kmassets.compiled.simd import (
    FLOAT,
    FLOATS,
    INT,
    INTS,
    LONG,
    call,
    instruction,
    lesser,
    multiply_add,
    pointer_to,
    repeat,
)
from kmassets.compiled.tile import (
    HALVES,
    PANEL,
    PANEL_VECTORS,
    TILE_ROWS,
    accumulate,
    add_products,
    load_line,
    new_sums,
)

RUN_WORDS = 32

# What a panel keeps for each centroid besides its words. Each run of words has a START.
BIAS, WIDTH, SCALE, SIZE, START = range(5)
# And a block for each row.
ROW_SCALE, ROW_REACH, ROW_SQUARE = range(3)
ROW_TERMS = 3


class _Tile:
    """Emits the code for ``TILE_ROWS`` rows against the first vectors of a panel."""

    def __init__(self, builder: Any, element: Any, terms: Any, vectors: int) -> None:
        self.builder, self.element, self.terms, self.vectors = builder, element, terms, vectors
        self.sums = new_sums(builder, element, vectors)

    def term(self, which: int, vector: int) -> Any:
        return self.builder.load(pointer_to(self.builder, self.terms, LONG(which * PANEL + vector * LANES), FLOATS))

    def multiply(self, rows: list[Any], panel: Any, words: Any) -> None:
        """Fill ``sums``."""
        builder = self.builder
        if HAS_VNNI or self.element != ir.IntType(8):
            self._add(self.sums, rows, panel, LONG(BIAS if self.element == FLOAT else START), LONG(0), words)
            return
        halves, ones = new_sums(builder, self.element, self.vectors), builder.bitcast(HALVES([1] * 2 * LANES), INTS)
        with cgutils.for_range_slice(builder, LONG(0), words, LONG(RUN_WORDS)) as (first, run):
            end = call(builder, "llvm.smin.i64", LONG, [builder.add(first, LONG(RUN_WORDS)), words])
            self._add(halves, rows, panel, builder.add(run, LONG(START)), first, end)
            for total, half in zip(chain(*self.sums), chain(*halves), strict=True):
                wide = accumulate(builder, HALVES.element, builder.load(total), builder.load(half), ones)
                builder.store(wide, total)

    def _add(self, sums: list[list[Any]], rows: list[Any], panel: Any, term: Any, first: Any, end: Any) -> None:
        """Set ``sums`` to one of the terms plus the products of some words."""
        builder = self.builder
        starts = load_line(builder, self.terms, term, sums[0][0].type.pointee, self.vectors)
        for total, start in zip(chain(*sums), cycle(starts)):
            builder.store(start, total)
        add_products(builder, self.element, sums, rows, panel, first, end)

    def bounds(self, row: int, row_terms: Any, vector: int) -> tuple[Any, Any]:
        """The least and the greatest that the true scores can be."""
        builder = self.builder
        total, width = builder.load(self.sums[row][vector]), self.term(WIDTH, vector)
        if self.element == FLOAT:
            return total, builder.fadd(total, width)
        scale, reach = (
            repeat(builder, builder.load(builder.gep(row_terms, [LONG(row * ROW_TERMS + which)])))
            for which in (ROW_SCALE, ROW_REACH)
        )
        product = builder.fmul(builder.sitofp(total, FLOATS), self.term(SCALE, vector))
        score = multiply_add(builder, builder.fneg(product), scale, self.term(BIAS, vector))
        size = self.term(SIZE, vector)
        upper = multiply_add(builder, reach, size, builder.fadd(score, width))
        return multiply_add(builder, builder.fneg(reach), size, score), upper


@instruction(types.none, None, None, None, None, None, None, types.int64, types.int64, types.int64, types.int64)
def score_tile(
    builder: Any,
    codes: Any,
    row_terms: Any,
    panel: Any,
    terms: Any,
    floors: Any,
    ceilings: Any,
    codes_stride: Any,
    floors_stride: Any,
    words: Any,
    vectors: Any,
) -> None:
    """Write each score's lower bound to ``floors``, and keep each row's least upper bounds in ``ceilings``."""
    rows = [pointer_to(builder, codes, builder.mul(codes_stride, LONG(row)), INT) for row in range(TILE_ROWS)]
    for count in range(1, PANEL_VECTORS + 1):
        with builder.if_then(builder.icmp_signed("==", vectors, LONG(count))):
            tile = _Tile(builder, codes.type.pointee, terms, count)
            tile.multiply(rows, panel, words)
            for row in range(TILE_ROWS):
                ceiling = pointer_to(builder, ceilings, LONG(row * LANES), FLOATS)
                least = builder.load(ceiling)
                line = builder.gep(floors, [builder.mul(floors_stride, LONG(row))])
                for vector in range(count):
                    lower, upper = tile.bounds(row, row_terms, vector)
                    builder.store(lower, pointer_to(builder, line, LONG(vector * LANES), FLOATS))
                    least = lesser(builder, upper, least)
                builder.store(least, ceiling)


@instruction(types.uint64, None, types.int64, types.float32)
def at_most(builder: Any, floors: Any, index: Any, limit: Any) -> Any:
    """One bit for each of a panel's lower bounds that does not exceed ``limit``."""
    values = builder.load(pointer_to(builder, floors, index, ir.VectorType(FLOAT, PANEL)), align=4)
    within = builder.fcmp_ordered("<=", values, repeat(builder, limit, PANEL))
    return builder.zext(builder.bitcast(within, ir.IntType(PANEL)), LONG)


@instruction(types.int64, types.uint64)
def count_bits(builder: Any, bits: Any) -> Any:
    """How many bits are set."""
    return builder.ctpop(bits)


@instruction(types.int64, types.uint64)
def first_bit(builder: Any, bits: Any) -> Any:
    """The place of the lowest set bit."""
    return builder.cttz(bits, cgutils.false_bit)
