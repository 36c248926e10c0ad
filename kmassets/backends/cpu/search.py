"""The labelling kernel: screen every centroid in low precision, then measure the few that could still win."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kmassets.backends.cpu.encoding import UNIT, Frame, Packed, encode, slack
from kmassets.backends.cpu.products import (
    ROW_ERROR,
    ROW_REACH,
    ROW_SCALE,
    ROW_SQUARE,
    SIZE,
    WIDTH,
    at_most,
    count_bits,
    first_bit,
    projected_tile,
    score_tile,
)
from kmassets.compiled import simd
from kmassets.compiled.jit import inlined, kernel
from kmassets.compiled.processor import LANES
from kmassets.compiled.tile import PANEL, PANEL_VECTORS, TILE_ROWS
from kmassets.core.arrays import Float32s, Int64s, Labels, Matrix

UNDECIDED = -1
"""The label of a row that float32 cannot hold, NaN and infinity included, or whose close calls found no room."""
FAR_ROW, FAR_SCORE = np.float32(1e24), np.float32(1e28)
_UNDERFLOW = np.float32(1e-28)
_NEAR_ENOUGH = np.float32(0.5)  # Of the squared distance. Bounds are worst cases, tens of times the real error.
LINE = 64
HALF, INFINITY = np.float32(0.5), np.float32(np.inf)


class Block(NamedTuple):
    """One thread's scratch, for as many rows as stay in its cache."""

    centred: Float32s
    codes: Matrix
    """The same array as ``centred`` when the screen is float32."""
    terms: Float32s
    floors: Float32s
    """(rows, panels * PANEL) lower bounds of the scores"""
    ceilings: Float32s
    """(rows, LANES) least upper bounds"""
    rivals: Labels
    distances: Float32s


def _screen_with(tile: Any) -> Callable[[Block, int, Packed, Int64s, int], None]:
    @inlined
    def screen(block: Block, rows: int, packed: Packed, upcoming: Int64s, row_bytes: int) -> None:
        """Bound all scores of a block, and meanwhile fetch the next block's rows from memory."""
        panels, words = len(packed.panels), packed.panels.shape[1]
        vectors = -(-len(packed.centred) // LANES)
        lines = row_bytes // LINE + 1
        share = -(-lines * TILE_ROWS // panels)
        row, line = 0, 0
        for panel in range(panels):
            for first in range(0, rows, TILE_ROWS):
                for _ in range(share):
                    if row < len(upcoming):
                        simd.prefetch(upcoming[row] + line * LINE)
                        line += 1
                        if line == lines:
                            row, line = row + 1, 0
                tile(
                    block.codes[first],
                    block.terms[first],
                    packed.panels[panel],
                    packed.terms[panel],
                    block.floors[first, panel * PANEL :],
                    block.ceilings[first],
                    block.codes.shape[1],
                    block.floors.shape[1],
                    words,
                    panel * PANEL_VECTORS,
                    min(vectors - panel * PANEL_VECTORS, PANEL_VECTORS),
                )

    return screen


screen, screen_projected = _screen_with(score_tile), _screen_with(projected_tile)


@inlined
def squared_distance(rows: Float32s, row: int, centroids: Float32s, centroid: int) -> np.float32:
    """The squared distance between one row of each of two padded arrays."""
    width = rows.shape[1]
    left, right = row * width, centroid * width
    even, odd = simd.splat(0), simd.splat(0)
    for column in range(0, width, LANES):
        difference = simd.load(rows, left + column) - simd.load(centroids, right + column)
        even, odd = odd, simd.fma(difference, difference, even)
    return simd.total(even + odd)  # type: ignore[no-any-return]


@inlined
def distance_between(rows: Float32s, row: int, centroids: Float32s, centroid: int) -> np.float32:
    """See ``squared_distance``."""
    return np.float32(math.sqrt(squared_distance(rows, row, centroids, centroid)))


@inlined
def _list_rivals(block: Block, row: int, packed: Packed, limit: np.float32) -> tuple[int, np.float32]:
    """Fill ``block.rivals``, the likeliest first; return their number and the width of that one's bounds."""
    count, best, best_score, best_width = 0, 0, INFINITY, INFINITY
    stride = block.floors.shape[1]
    for panel in range(len(packed.panels)):
        bits = at_most(block.floors, row * stride + panel * PANEL, limit)
        while bits:
            lane = first_bit(bits)
            bits &= bits - np.uint64(1)
            half = block.terms[row, ROW_REACH] * packed.terms[panel, SIZE, lane]
            half += HALF * packed.terms[panel, WIDTH, lane]
            score = block.floors[row, panel * PANEL + lane] + half
            if score < best_score:
                best, best_score, best_width = count, score, half + half
            block.rivals[count] = panel * PANEL + lane
            count += 1
    block.rivals[0], block.rivals[best] = block.rivals[best], block.rivals[0]
    return count, best_width


@inlined
def margin_of(dim: int, square: np.float32) -> np.float32:
    """What float32's rounding adds to the comparison of two scores of a row with this squared norm."""
    return np.float32(3) * slack(dim) * square + _UNDERFLOW


@inlined
def cutoff_of(distance: np.float32, square: np.float32, width: int) -> np.float32:
    """The most that a float32 distance can be, and yet be no more than this one in truth."""
    stretch = np.float32(1 + 3 * (width // LANES + 10) * UNIT)
    return distance * stretch + np.float32(10 * UNIT * math.sqrt(square) + 1e-14)


@inlined
def measure(block: Block, row: int, packed: Packed, rivals: int, margin: np.float32) -> tuple[int, int]:
    """Keep in ``block.rivals``, the best first, those that float32 distances cannot rule out.

    Return their number and the number of distances taken.
    """
    square = block.terms[row, ROW_SQUARE]
    measured, best, cutoff, limit = 0, 0, INFINITY, INFINITY
    for rival in block.rivals[:rivals]:
        if block.floors[row, rival] <= limit:
            distance = distance_between(block.centred, row, packed.centred, rival)
            block.rivals[measured], block.distances[measured] = rival, distance
            if distance <= block.distances[best] and (distance < block.distances[best] or measured == 0):
                best, cutoff = measured, cutoff_of(distance, square, block.centred.shape[1])
                limit = (cutoff * cutoff - square) * HALF + margin
            measured += 1
    winner, close = block.rivals[best], 1
    block.rivals[best], block.distances[best] = block.rivals[0], block.distances[0]
    block.rivals[0] = winner
    for index in range(1, measured):
        if block.distances[index] <= cutoff:
            block.rivals[close] = block.rivals[index]
            close += 1
    return close, measured


@inlined
def _only_candidate(block: Block, row: int, limit: np.float32) -> int:
    """The centroid whose lower bound alone is within the limit, if there is just one. It takes no branches."""
    stride = block.floors.shape[1]
    count, found = 0, 0
    for start in range(0, stride, PANEL):
        bits = at_most(block.floors, row * stride + start, limit)
        count += count_bits(bits)
        found += (start + first_bit(bits)) & -np.int64(bits != 0)
    return found if count == 1 else UNDECIDED


@inlined
def prepare(addresses: Int64s, frame: Frame, typical: np.float32, block: Block) -> None:
    """Encode rows into the block."""
    for row in range(len(addresses)):
        square, scale, error = encode(addresses[row], frame, block.centred, block.codes, row)
        block.terms[row, ROW_SQUARE], block.terms[row, ROW_SCALE], block.terms[row, ROW_ERROR] = square, scale, error
        if block.codes.itemsize < 4:
            error += typical * (np.float32(math.sqrt(square)) + error)
        block.terms[row, ROW_REACH] = error
        simd.store(block.ceilings, row * LANES, simd.splat(INFINITY))


@inlined
def decide(block: Block, rivals: int, row: int, labels: Labels, close_calls: Int64s, calls: int) -> int:
    """Label a row with the first of its rivals, and list them all if float64 must choose. Return the list's length."""
    labels[row] = block.rivals[0]
    if rivals == 1 or not len(close_calls):
        return calls
    if calls + rivals > len(close_calls):
        labels[row] = UNDECIDED
        return calls
    for index in range(rivals):
        close_calls[calls + index, 0], close_calls[calls + index, 1] = row, block.rivals[index]
    return calls + rivals


@kernel
def search(
    addresses: Int64s,
    frame: Frame,
    packed: Packed,
    typical: np.float32,
    block: Block,
    labels: Labels,
    close_calls: Int64s,
) -> tuple[int, int, int]:
    """Label the float32 rows at these byte addresses.

    Close calls are listed as (row, centroid) for float64 to settle. With no room at all for them, labels need only
    be nearly right. Return the number of close calls, of undecided rows and of float32 distances taken.
    """
    exact, size = len(close_calls) > 0, min(len(block.centred), len(addresses) + 1)
    calls, undecided, measured = 0, 0, 0
    for first in range(0, len(addresses), size):
        here = addresses[first : first + size]
        prepare(here, frame, typical, block)
        screen(block, len(here), packed, addresses[first + size : first + 2 * size], 4 * frame.dim)
        for row in range(len(here)):
            square, ceiling = block.terms[row, ROW_SQUARE], simd.lowest(simd.load(block.ceilings, row * LANES))
            margin = margin_of(frame.dim, square)
            labels[first + row] = UNDECIDED
            if square < FAR_ROW and ceiling < FAR_SCORE:
                labels[first + row] = _only_candidate(block, row, ceiling + margin)
                if labels[first + row] == UNDECIDED:
                    rivals, width = _list_rivals(block, row, packed, ceiling + margin)
                    if exact or width + margin > _NEAR_ENOUGH * (block.floors[row, block.rivals[0]] + HALF * square):
                        rivals, taken = measure(block, row, packed, rivals, margin)
                        measured += taken
                    calls = decide(block, rivals, first + row, labels, close_calls, calls)
            undecided += labels[first + row] == UNDECIDED
    return calls, undecided, measured
