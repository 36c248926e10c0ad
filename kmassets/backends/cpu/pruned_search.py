"""The labelling kernel for many wide centroids, most of which a few principal axes rule out.

docs/exact-labels.md derives the bounds.
"""

import math
from typing import NamedTuple

import numpy as np

from kmassets.backends.cpu.encoding import UNIT, Frame, Packed, encode
from kmassets.backends.cpu.products import (
    BIAS,
    MOST_VECTORS,
    REST,
    ROW_ERROR,
    ROW_REACH,
    ROW_REST,
    ROW_SCALE,
    ROW_SQUARE,
    SCALE,
    SIZE,
    at_most,
    byte_product,
    byte_square,
    first_bit,
)
from kmassets.backends.cpu.search import (
    FAR_ROW,
    FAR_SCORE,
    HALF,
    INFINITY,
    LINE,
    UNDECIDED,
    Block,
    cutoff_of,
    decide,
    distance_between,
    margin_of,
    measure,
    prepare,
    screen,
    screen_projected,
)
from kmassets.compiled import simd
from kmassets.compiled.jit import inlined, kernel
from kmassets.compiled.processor import LANES
from kmassets.compiled.tile import PANEL
from kmassets.core.arrays import Float32s, Int64s, Labels, Matrix

_AHEAD = 3
_NEAR = np.float32(0.15)  # Of the squared norm that the axes leave of a row: what seldom reorders scores.


class Pruned(NamedTuple):
    """What pruning adds to centroids that are packed as bytes."""

    axes: Packed
    """Their terms make a score minus the product."""
    frame: Frame
    """Shrinks products with the axes, so that no row's projection is longer than the row."""
    projected: Packed
    typical: np.float32
    signed: Matrix
    """(k, padded width) each centroid's bytes, together"""
    terms: Float32s
    """(k, START)"""


class Blocks(NamedTuple):
    """One thread's scratch, for the same rows throughout."""

    whole: Block
    """Its floors are the rows' products with the axes."""
    projected: Block
    addresses: Int64s
    """Of those floors."""
    guesses: Labels


@inlined
def drift(dim: int, axes: int) -> np.float32:
    """The factor of a vector's norm that bounds how far float32's rounding moves its projection."""
    return np.float32(1.1 * math.sqrt(axes) * (dim + 64) * UNIT)


@inlined
def _rest(square: np.float32, projected_square: np.float32, moved: np.float32) -> np.float32:
    return np.float32(math.sqrt(np.maximum(square - projected_square, 0) + 4 * moved * square))


@kernel
def products(addresses: Int64s, frame: Frame, packed: Packed, block: Block, out: Float32s) -> None:
    """Multiply rows by packed ones, whose terms make a score minus the product."""
    size = len(block.centred)
    for first in range(0, len(addresses), size):
        here = addresses[first : first + size]
        prepare(here, frame, np.float32(0), block)
        screen(block, len(here), packed, addresses[first + size : first + 2 * size], 4 * frame.dim)
        for row in range(len(here)):
            for column in range(out.shape[1]):
                out[first + row, column] = -block.floors[row, column]


@kernel
def orthonormalise(rows: Float32s) -> None:
    """Gram-Schmidt in place, on rows that fill whole vectors."""
    width = rows.shape[1]
    for start in range(0, rows.size, width):
        for earlier in range(0, start + 1, width):
            even, odd = simd.splat(0), simd.splat(0)
            for column in range(0, width, LANES):
                even, odd = odd, simd.fma(simd.load(rows, start + column), simd.load(rows, earlier + column), even)
            product = simd.total(even + odd)
            factor = simd.splat(-product if earlier < start else 1 / math.sqrt(product + 1e-30))
            kept = simd.splat(earlier < start)
            for column in range(0, width, LANES):
                own = kept * simd.load(rows, start + column)
                simd.store(rows, start + column, simd.fma(factor, simd.load(rows, earlier + column), own))


@kernel
def join(packed: Packed, dim: int, pruned: Pruned, words: Matrix) -> None:
    """Give the projections the terms of whole centroids, and gather each of those. ``words`` views ``signed``."""
    terms, moved = pruned.projected.terms, drift(dim, pruned.frame.dim)
    for centroid in range(len(words)):
        panel, lane = divmod(centroid, PANEL)
        for word in range(packed.panels.shape[1]):
            words[centroid, word] = packed.panels[panel, word, lane]
        for which in range(pruned.terms.shape[1]):
            pruned.terms[centroid, which] = packed.terms[panel, which, lane]
        terms[panel, BIAS, lane] = packed.terms[panel, BIAS, lane]
        terms[panel, REST, lane] = 0
        if terms[panel, BIAS, lane] < INFINITY:
            square = _square(packed.centred, centroid)
            terms[panel, REST, lane] = _rest(square, _square(pruned.projected.centred, centroid), moved)
            terms[panel, SIZE, lane] = max(terms[panel, SIZE, lane], math.sqrt(square))


@inlined
def _square(rows: Float32s, row: int) -> np.float32:
    squares = simd.splat(0)
    for index in range(row * rows.shape[1], (row + 1) * rows.shape[1], LANES):
        squares = simd.fma(simd.load(rows, index), simd.load(rows, index), squares)
    return simd.total(squares)  # type: ignore[no-any-return]


@inlined
def _project(blocks: Blocks, rows: int, dim: int, pruned: Pruned) -> None:
    whole, short, moved = blocks.whole, blocks.projected, drift(dim, pruned.frame.dim)
    screen(whole, rows, pruned.axes, blocks.addresses[:0], 0)
    width = whole.codes.shape[1]
    for row in range(rows):
        square, scale, error = encode(blocks.addresses[row], pruned.frame, short.centred, short.codes, row)
        rounded = np.float32(byte_square(whole.codes, row * width, width)) * whole.terms[row, ROW_SCALE] ** 2
        error += pruned.typical * (np.float32(math.sqrt(square)) + error)
        error += whole.terms[row, ROW_ERROR] + np.float32(2 * math.sqrt(rounded)) * moved
        short.terms[row, ROW_SCALE], short.terms[row, ROW_REACH] = scale, error
        short.terms[row, ROW_REST] = _rest(rounded, square, moved)
        simd.store(short.ceilings, row * LANES, simd.splat(INFINITY))


@inlined
def _byte_score(block: Block, row: int, pruned: Pruned, centroid: int) -> np.float32:
    width = pruned.signed.shape[1]
    product = np.float32(byte_product(block.codes, row * block.codes.shape[1], pruned.signed, centroid * width, width))
    scale = pruned.terms[centroid, SCALE] * block.terms[row, ROW_SCALE]
    return pruned.terms[centroid, BIAS] - product * scale  # type: ignore[no-any-return]


@inlined
def _vector_of(guess: np.float32) -> int:
    return np.float32(guess).view(np.int32) & (MOST_VECTORS - 1)  # type: ignore[return-value]


@inlined
def _guess(block: Block, row: int, pruned: Pruned, rest: np.float32) -> int:
    """The best, by whole products of bytes, of the few centroids that look nearest on the axes."""
    least = simd.lowest(simd.load(block.ceilings, row * LANES))
    if not (block.terms[row, ROW_SQUARE] < FAR_ROW and least < FAR_SCORE):
        return UNDECIDED
    count, limit = 0, least + _NEAR * rest * rest
    for lane in range(LANES):
        block.rivals[count] = _vector_of(block.ceilings[row, lane]) * LANES + lane
        count += block.ceilings[row, lane] <= limit
    best, best_score = block.rivals[0], INFINITY
    if count == 1:
        return best  # type: ignore[no-any-return]
    for rival in block.rivals[:count]:
        score = _byte_score(block, row, pruned, rival)
        if score < best_score:
            best, best_score = rival, score
    return best  # type: ignore[no-any-return]


@inlined
def _fetch(rows: Matrix, row: int) -> None:
    size = rows.shape[1] * rows.itemsize
    for offset in range(0, size, LINE):
        simd.prefetch(rows.ctypes.data + row * size + offset)


@inlined
def _list_rivals(block: Block, row: int, pruned: Pruned, guess: int, limit: np.float32) -> tuple[int, int]:
    """List the guess, then those that whole products of bytes leave. Return their number, and that of products."""
    stride, count = block.floors.shape[1], 1
    block.floors[row, guess] = INFINITY
    for start in range(0, stride, PANEL):
        bits = at_most(block.floors, row * stride + start, limit)
        while bits:
            block.rivals[count] = start + first_bit(bits)
            bits &= bits - np.uint64(1)
            count += 1
    block.rivals[0], block.floors[row, guess] = guess, -INFINITY
    kept = 1
    for index in range(1, count):
        _fetch(pruned.signed, block.rivals[min(index + _AHEAD, count - 1)])
        rival = block.rivals[index]
        score = _byte_score(block, row, pruned, rival)
        block.floors[row, rival] = floor = score - block.terms[row, ROW_REACH] * pruned.terms[rival, SIZE]
        block.rivals[kept] = rival
        kept += floor <= limit
    return kept, count


@kernel
def pruned_search(
    addresses: Int64s,
    frame: Frame,
    packed: Packed,
    typical: np.float32,
    pruned: Pruned,
    blocks: Blocks,
    labels: Labels,
    close_calls: Int64s,
) -> tuple[int, int, int]:
    """As ``search``, but the last number is that of the centroids that the axes left."""
    whole, short, guesses = blocks.whole, blocks.projected, blocks.guesses
    block = Block(whole.centred, whole.codes, whole.terms, short.floors, short.ceilings, short.rivals, short.distances)
    size, calls, undecided, left = len(guesses), 0, 0, 0
    for first in range(0, len(addresses), size):
        here = addresses[first : first + size]
        prepare(here, frame, typical, whole)
        _project(blocks, len(here), frame.dim, pruned)
        screen_projected(short, len(here), pruned.projected, addresses[first + size : first + 2 * size], 4 * frame.dim)
        for row in range(len(here)):
            guesses[row] = _guess(block, row, pruned, short.terms[row, ROW_REST])
        for row in range(len(here)):
            _fetch(packed.centred, max(guesses[min(row + 1, len(here) - 1)], 0))
            labels[first + row] = guess = guesses[row]
            if guess != UNDECIDED:
                square = whole.terms[row, ROW_SQUARE]
                distance = distance_between(whole.centred, row, packed.centred, guess)
                cutoff, margin = cutoff_of(distance, square, whole.centred.shape[1]), margin_of(frame.dim, square)
                rivals, count = _list_rivals(block, row, pruned, guess, (cutoff * cutoff - square) * HALF + margin)
                left += count
                if rivals > 1:
                    rivals, _ = measure(block, row, packed, rivals, margin)
                    calls = decide(block, rivals, first + row, labels, close_calls, calls)
            undecided += labels[first + row] == UNDECIDED
    return calls, undecided, left
