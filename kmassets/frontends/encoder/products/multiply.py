"""Multiplies codes by weights that are packed in panels.

Each segment of a panel is a block of lines: one for each word and then, for whole numbers, one of the columns' scales
and one of the values that their sums start from.
"""

from itertools import chain, cycle
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from kmassets.compiled import simd
from kmassets.compiled.jit import inlined, kernel
from kmassets.compiled.processor import LANES
from kmassets.compiled.simd import FLOAT, FLOATS, INT, INTS, LONG, VECTOR
from kmassets.compiled.tile import PANEL, PANEL_VECTORS, TILE_ROWS, add_products, load_line, new_sums
from kmassets.core.arrays import Matrix

_BLOCK_BYTES = 3 * 2**17  # Of the codes that stay in the second-level cache while all panels pass.
_LEAST_BLOCK = 32 * TILE_ROWS
_CACHE_LINE = 64
# From 0 to 6, the normal distribution's tail beyond x is (1 + x * series(x)) ** -16 / 2, to within 5e-8.
_TAIL_SERIES = 0.0498680137, 0.021134852, 0.00329579047, 1.43397944e-5, 6.38718026e-5, 8.90948556e-7, 5.07988613e-7


@simd.instruction(VECTOR, VECTOR)
def _gelu(builder: Any, vector: Any) -> Any:
    zero, two = FLOATS(None), simd.constant(FLOATS, 2.0)
    size = simd.call(builder, f"llvm.fabs.v{LANES}f32", FLOATS, [vector])
    size = simd.lesser(builder, size, simd.constant(FLOATS, 6.0))
    excess = builder.fmul(size, simd.polynomial(builder, size, _TAIL_SERIES))
    for _ in range(4):  # Squares 1 + excess without forming it, whose rounding would grow sixteenfold.
        excess = builder.fmul(excess, builder.fadd(excess, two))
    positive = builder.select(builder.fcmp_ordered(">", zero, vector), zero, vector)
    return builder.fsub(positive, builder.fdiv(size, simd.multiply_add(builder, excess, two, two)))


def _tile_function(module: Any, kind: Any, vectors: int) -> Any:
    """The code for one width of tile. It is a function of its own, so that nothing else competes for registers."""
    signature = ir.FunctionType(ir.VoidType(), [LONG] * 9)
    function = cgutils.get_or_insert_function(module, signature, f"multiply_tile_{kind}_{vectors}")
    if not function.is_declaration:
        return function
    function.linkage = "internal"
    function.attributes.add("noinline")
    builder = ir.IRBuilder(function.append_basic_block())
    codes, codes_stride, panel, start, start_stride, out, out_stride, count, words = function.args

    def row_at(address: Any, stride: Any, row: Any) -> Any:
        return builder.inttoptr(builder.add(address, builder.mul(stride, row)), INT.as_pointer())

    panel, last = builder.inttoptr(panel, INT.as_pointer()), builder.sub(count, LONG(1))
    numbers = (simd.call(builder, "llvm.smin.i64", LONG, [LONG(row), last]) for row in range(TILE_ROWS))
    rows, sums = [row_at(codes, codes_stride, row) for row in numbers], new_sums(builder, kind, vectors)
    if kind == ir.IntType(8):
        firsts = load_line(builder, panel, builder.add(words, LONG(1)), INTS, vectors)
        for total, first in zip(chain(*sums), cycle(firsts)):
            builder.store(first, total)
    add_products(builder, kind, sums, rows, panel, LONG(0), words)
    scales = [] if kind == FLOAT else load_line(builder, panel, words, FLOATS, vectors)
    for row, own in enumerate(sums):
        with builder.if_then(builder.icmp_signed("<", last, LONG(row)), likely=False):
            builder.ret_void()
        before, after = row_at(start, start_stride, LONG(row)), row_at(out, out_stride, LONG(row))
        for vector, total in enumerate(own):
            value, column = builder.load(total), LONG(vector * LANES)
            addend = builder.load(simd.pointer_to(builder, before, column, FLOATS), align=4)
            if scales:
                scale = simd.repeat(builder, builder.load(simd.pointer_to(builder, rows[row], words, FLOAT)))
                value = builder.fmul(builder.sitofp(value, FLOATS), scales[vector])
                value = simd.multiply_add(builder, value, scale, addend)
            else:
                value = builder.fadd(value, addend)
            builder.store(value, simd.pointer_to(builder, after, column, FLOATS), align=4)
    builder.ret_void()
    return function


@simd.instruction(types.none, None, *[types.int64] * 10)
def _multiply_tile(builder: Any, element: Any, vectors: Any, *arguments: Any) -> None:
    """Write ``start`` plus the products of up to ``TILE_ROWS`` rows with a panel's first vectors."""
    for used in range(1, PANEL_VECTORS + 1):
        with builder.if_then(builder.icmp_signed("==", vectors, LONG(used))):
            builder.call(_tile_function(builder.module, element.type.pointee, used), arguments)


@inlined
def multiply_panel(
    element: Matrix,
    codes: tuple[int, int],
    panel: int,
    start: tuple[int, int],
    out: tuple[int, int],
    shape: tuple[int, int, int],
    ahead: tuple[int, int],
    gelu: bool,
) -> None:
    """One segment of one panel. ``shape`` is (rows, words, columns), and each pair is an address and a row's stride.

    ``ahead`` is the address and the size of the weights that come next, which are fetched meanwhile.
    """
    count, words, vectors = shape[0], shape[1], min(PANEL, shape[2]) // LANES
    fetched, share = ahead[0], ahead[1] * TILE_ROWS // count // _CACHE_LINE + 1 if ahead[1] else 0
    for first in range(0, count, TILE_ROWS):
        for _ in range(share):
            simd.prefetch(fetched)
            fetched += _CACHE_LINE
        rows, target = min(TILE_ROWS, count - first), out[0] + first * out[1]
        source, before = codes[0] + first * codes[1], start[0] + first * start[1]
        _multiply_tile(element, vectors, source, codes[1], panel, before, start[1], target, out[1], rows, words)
        for row in range(rows if gelu else 0):
            for vector in range(vectors):
                place = target + row * out[1] + 4 * LANES * vector
                simd.store_at(place, _gelu(simd.load_at(place)))


@kernel
def multiply(
    element: Matrix,
    codes: tuple[int, int, int],
    panels: tuple[int, int],
    start: tuple[int, int],
    out: tuple[int, int],
    shape: tuple[int, int, int, int],
    gelu: bool,
) -> None:
    """``out = start + codes @ weights.T``, then GELU if asked. ``shape`` is (rows, segments, words, columns).

    Each tuple is an address and the strides of a row and of a segment. The columns fill whole vectors.
    """
    count, segments, words, columns = shape
    blocks = -(-count // max(_LEAST_BLOCK, _BLOCK_BYTES // codes[1]))
    block = -(-count // (blocks * TILE_ROWS)) * TILE_ROWS
    for first in range(0, count, block):
        rows, panel = min(block, count - first), panels[0]
        for column in range(0, columns, PANEL):
            target = out[0] + first * out[1] + 4 * column, out[1]
            before = start[0] + first * start[1] + 4 * column, start[1]
            for segment in range(segments):
                source, last = (codes[0] + first * codes[1] + segment * codes[2], codes[1]), segment == segments - 1
                size, ahead = (rows, words, columns - column), (panel + panels[1], panels[1])
                multiply_panel(element, source, panel, before, target, size, ahead, gelu and last)
                before, panel = target, ahead[0]
