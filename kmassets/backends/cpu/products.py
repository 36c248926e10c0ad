"""The inner loop: products of a few rows with a panel of centroids, fused with the bounds on their scores.

A score is ``|c|^2 / 2 - x.c``, which orders centroids as distance does. Rows and centroids are packed as 32-bit
words of one float32, two int16 or four 8-bit values; the type of the arrays chooses the instructions.

Without VNNI, products of bytes are summed in the two 16-bit halves of each lane, which are widened after each run of
``RUN_WORDS`` words. ``encoding`` scales the bytes so that a run's sums fit.
"""

from functools import partial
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
MOST_VECTORS = 2**14
"""Of projected centroids."""
_BYTE = ir.IntType(8)

# What a panel keeps for each centroid besides its words. Each run of words has a START.
BIAS, WIDTH, SCALE, SIZE, START = range(5)
# And a block for each row.
ROW_SCALE, ROW_REACH, ROW_SQUARE, ROW_ERROR = range(4)
ROW_TERMS = 4
# Projected rows and centroids keep the norm of what the projection leaves out, in a place that they do not need.
REST, ROW_REST = WIDTH, ROW_ERROR


class _Tile:
    """Emits the code for ``TILE_ROWS`` rows against the first vectors of a panel."""

    def __init__(self, builder: Any, element: Any, terms: Any, vectors: int) -> None:
        self.builder, self.element, self.terms, self.vectors = builder, element, terms, vectors
        self.sums = new_sums(builder, element, vectors)

    def term(self, which: int, vector: int) -> Any:
        return self.builder.load(pointer_to(self.builder, self.terms, LONG(which * PANEL + vector * LANES), FLOATS))

    def multiply(self, rows: list[Any], panel: Any, words: Any) -> None:
        """Emit the products of the tile's rows and centroids into ``sums``."""
        builder = self.builder
        if HAS_VNNI or self.element != _BYTE:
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

    def row_term(self, row_terms: Any, row: int, which: int) -> Any:
        return repeat(self.builder, self.builder.load(self.builder.gep(row_terms, [LONG(row * ROW_TERMS + which)])))

    def bounds(self, row: int, row_terms: Any, vector: int) -> tuple[Any, Any]:
        """The least and the greatest that the true scores can be."""
        builder = self.builder
        total, width = builder.load(self.sums[row][vector]), self.term(WIDTH, vector)
        if self.element == FLOAT:
            return total, builder.fadd(total, width)
        score, lower = self.score(row, row_terms, vector)
        reach = self.row_term(row_terms, row, ROW_REACH)
        return lower, multiply_add(builder, reach, self.term(SIZE, vector), builder.fadd(score, width))

    def score(self, row: int, row_terms: Any, vector: int) -> tuple[Any, Any]:
        """The scores that integers give, and the same less all that rounding can have added."""
        builder = self.builder
        scale, reach = (self.row_term(row_terms, row, which) for which in (ROW_SCALE, ROW_REACH))
        product = builder.fmul(builder.sitofp(builder.load(self.sums[row][vector]), FLOATS), self.term(SCALE, vector))
        score = multiply_add(builder, builder.fneg(product), scale, self.term(BIAS, vector))
        return score, multiply_add(builder, builder.fneg(reach), self.term(SIZE, vector), score)

    def projected_bounds(self, row: int, row_terms: Any, vector: int, first: Any) -> tuple[Any, Any]:
        """The least that the true scores can be, and guesses at them whose low bits hold the vector's number."""
        builder = self.builder
        score, lower = self.score(row, row_terms, vector)
        rest = builder.fneg(self.row_term(row_terms, row, ROW_REST))
        number = repeat(builder, builder.trunc(builder.add(first, LONG(vector)), INT))
        guess = builder.or_(builder.and_(builder.bitcast(score, INTS), INTS([-MOST_VECTORS] * LANES)), number)
        return multiply_add(builder, rest, self.term(REST, vector), lower), builder.bitcast(guess, FLOATS)


def _tile_instruction(*, projected: bool) -> Any:
    @instruction(types.none, *[None] * 6, *[types.int64] * 5)
    def tile_instruction(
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
        first_vector: Any,
        vectors: Any,
    ) -> None:
        rows = [pointer_to(builder, codes, builder.mul(codes_stride, LONG(row)), INT) for row in range(TILE_ROWS)]
        for count in range(1, PANEL_VECTORS + 1):
            with builder.if_then(builder.icmp_signed("==", vectors, LONG(count))):
                tile = _Tile(builder, codes.type.pointee, terms, count)
                tile.multiply(rows, panel, words)
                bounds = partial(tile.projected_bounds, first=first_vector) if projected else tile.bounds
                for row in range(TILE_ROWS):
                    ceiling = pointer_to(builder, ceilings, LONG(row * LANES), FLOATS)
                    least = builder.load(ceiling)
                    line = builder.gep(floors, [builder.mul(floors_stride, LONG(row))])
                    for vector in range(count):
                        lower, upper = bounds(row, row_terms, vector)
                        builder.store(lower, pointer_to(builder, line, LONG(vector * LANES), FLOATS))
                        least = lesser(builder, upper, least)
                    builder.store(least, ceiling)

    return tile_instruction


score_tile = _tile_instruction(projected=False)
"""Write each score's lower bound to ``floors``, and keep each row's least upper bounds in ``ceilings``."""
projected_tile = _tile_instruction(projected=True)
"""The same for projections, but ``ceilings`` keeps the least guesses."""


@instruction(types.int32, None, types.int64, None, types.int64, types.int64)
def byte_product(builder: Any, codes: Any, row: Any, signed: Any, centroid: Any, count: Any) -> Any:
    """The product of a row's bytes and a centroid's, from these indices on. ``count`` fills whole vectors."""
    totals = [cgutils.alloca_once_value(builder, INTS(None)) for _ in range(2)]
    ones = builder.bitcast(HALVES([1] * 2 * LANES), INTS)
    with cgutils.for_range_slice(builder, LONG(0), count, LONG(4 * LANES)) as (column, _):
        left, right = (
            builder.load(pointer_to(builder, data, builder.add(start, column), INTS), align=1)
            for data, start in ((codes, row), (signed, centroid))
        )
        for total, unsigned in zip(totals, (left, INTS([-0x7F7F7F80] * LANES)), strict=True):
            products = accumulate(builder, _BYTE, builder.load(total) if HAS_VNNI else INTS(None), unsigned, right)
            if not HAS_VNNI:
                products = accumulate(builder, HALVES.element, builder.load(total), products, ones)
            builder.store(products, total)
    return call(builder, f"llvm.vector.reduce.add.v{LANES}i32", INT, [builder.sub(*map(builder.load, totals))])


@instruction(types.int32, None, types.int64, types.int64)
def byte_square(builder: Any, codes: Any, row: Any, count: Any) -> Any:
    """The squared norm of what a row's bytes stand for."""
    total = cgutils.alloca_once_value(builder, INTS(None))
    with cgutils.for_range_slice(builder, row, builder.add(row, count), LONG(LANES)) as (column, _):
        stored = builder.load(pointer_to(builder, codes, column, ir.VectorType(_BYTE, LANES)), align=1)
        values = builder.sub(builder.zext(stored, INTS), INTS([128] * LANES))
        builder.store(builder.add(builder.load(total), builder.mul(values, values)), total)
    return call(builder, f"llvm.vector.reduce.add.v{LANES}i32", INT, [builder.load(total)])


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
