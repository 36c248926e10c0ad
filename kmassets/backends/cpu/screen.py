"""Centroids prepared for the labelling kernel, in the precision that suits their shape and the processor."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from kmassets.backends.cpu.encoding import Frame, Packed, pack
from kmassets.backends.cpu.products import BIAS, ROW_TERMS, RUN_WORDS, START
from kmassets.backends.cpu.search import UNDECIDED, Block, search
from kmassets.backends.cpu.workers import Workers, aligned_zeros
from kmassets.compiled.processor import HAS_BYTE_PRODUCTS, HAS_VNNI, HAS_WORD_PRODUCTS, LANES
from kmassets.compiled.tile import PANEL, TILE_ROWS
from kmassets.core.arrays import Int64s, Labels, Matrix
from kmassets.core.exact import nearest_by_brute_force, repeated_centroids, require_finite, settle
from kmassets.core.origin import Origin

Precision = Literal["float32", "int16", "int8"]
PRECISIONS: tuple[Precision, ...] = (
    ("float32", "int16", "int8") if HAS_BYTE_PRODUCTS else ("float32", "int16") if HAS_WORD_PRODUCTS else ("float32",)
)
"""Those that this processor can run."""
_CODES = {"float32": np.float32, "int16": np.int16, "int8": np.uint8}
_FLOAT32 = np.dtype(np.float32)
_NO_ROOM = np.empty((0, 2), np.int64)


def row_addresses(rows: Matrix) -> Int64s:
    """The byte address of each row. The caller keeps the array alive while they are used."""
    start, stride = rows.ctypes.data, rows.strides[0]
    return np.arange(start, start + len(rows) * stride, stride) if stride else np.full(len(rows), start)


def readable_in_place(rows: Matrix) -> bool:
    """Whether the kernels can read rows of this array by their addresses."""
    return rows.dtype == _FLOAT32 and rows.strides[1] == 4


class Screen:
    """Labels rows with one set of centroids, on the calling thread."""

    def __init__(self, centroids: Matrix, origin: Origin, precision: Precision, workers: Workers) -> None:
        self.centroids, self.origin, self.precision, self.workers = centroids, origin, precision, workers
        self.shortcut: Callable[[Int64s, Frame, Labels, Int64s], tuple[int, int, int]] | None = None
        """Takes the place of ``search``, once ``pruning`` has found a quicker way."""
        k, dim = centroids.shape
        self._width, panels = -(-dim // LANES) * LANES, -(-k // PANEL)
        self.moved = Frame(dim, np.zeros(self._width, np.float32), np.float32(1))
        self._unmoved = None
        if origin.fits_float32:
            self._unmoved = Frame(dim, self.moved.centre.copy(), np.float32(origin.gain))
            self._unmoved.centre[:dim] = origin.centre
        codes = aligned_zeros((1, self._width), _CODES[precision])
        self.packed = Packed(
            aligned_zeros((k, self._width), np.float32),
            aligned_zeros((panels, -(-dim * codes.itemsize // 4), PANEL), np.int32),
            aligned_zeros((panels, START + -(-self._width // (4 * RUN_WORDS)), PANEL), np.float32),
        )
        self.packed.terms[:, BIAS] = np.inf
        rows, frame = self.for_kernel(centroids)
        errors = np.empty(k, np.float32)
        self.typical = np.float32(
            pack(row_addresses(rows), frame, self.packed, codes, codes.view(np.int32)[0], errors)
        )

    def drop_repeats(self) -> None:
        """Leave out copies of a centroid, each of which would be a close call for every row near it."""
        biases = self.packed.terms[:, BIAS]
        for centroid in repeated_centroids(self.centroids, biases.ravel()[: len(self.centroids)]):
            biases[divmod(centroid, PANEL)] = np.inf

    def label(self, rows: Matrix, labels: Labels, *, exact: bool) -> int:
        """Fill ``labels``; return the number of centroids that had to be measured in float32."""
        source, frame = self.for_kernel(rows)
        close_calls = np.empty((2 * len(rows) + len(self.centroids), 2), np.int64) if exact else _NO_ROOM
        calls, undecided, measured = self._search(row_addresses(source), frame, labels, close_calls)
        if calls:
            settle(rows, self.centroids, close_calls[:calls], labels)
        if undecided:
            left = np.flatnonzero(labels == UNDECIDED)
            require_finite(rows[left], left)
            labels[left] = [nearest_by_brute_force(rows[row], self.centroids) for row in left]
        return measured

    def label_at(self, addresses: Int64s, labels: Labels) -> bool:
        """Nearly label scattered float32 rows; return whether all were decided."""
        return self._unmoved is not None and not self._search(addresses, self._unmoved, labels, _NO_ROOM)[1]

    def _search(self, addresses: Int64s, frame: Frame, labels: Labels, close_calls: Int64s) -> tuple[int, int, int]:
        if shortcut := self.shortcut:
            return shortcut(addresses, frame, labels, close_calls)
        block = self.workers.scratch(self.precision, self.centroids.shape, self.new_block)
        return search(addresses, frame, self.packed, self.typical, block, labels, close_calls)

    def for_kernel(self, rows: Matrix) -> tuple[Matrix, Frame]:
        """The rows as the kernels can read them, and the move that is left to those."""
        if self._unmoved and readable_in_place(rows):
            return rows, self._unmoved
        if self._unmoved is None or not np.can_cast(rows.dtype, np.float32):
            return self.origin.move(rows), self.moved
        return np.ascontiguousarray(rows, np.float32), self._unmoved

    def new_block(self, rows: int = 0) -> Block:
        """Scratch for one thread. By default it has as many rows as stay in the cache."""
        stride = len(self.packed.panels) * PANEL
        rows = rows or TILE_ROWS * (8 if stride <= 2**14 else 4)
        centred = aligned_zeros((rows, self._width), np.float32)
        floors = aligned_zeros((rows, stride), np.float32)
        floors[:, len(self.centroids) :] = np.inf
        return Block(
            centred,
            centred if self.precision == "float32" else aligned_zeros(centred.shape, _CODES[self.precision]),
            np.zeros((rows, ROW_TERMS), np.float32),
            floors,
            aligned_zeros((rows, LANES), np.float32),
            np.zeros(stride, np.int32),
            np.zeros(stride, np.float32),
        )


def quickest_screen(centroids: Matrix, origin: Origin, sample: Matrix, workers: Workers, *, exact: bool) -> Screen:
    """The screen for rows like the sample. A coarse one is quicker only while it leaves few centroids to measure."""
    k, dim = centroids.shape
    if "int8" in PRECISIONS and dim >= 64 and k >= 64:
        screen = Screen(centroids, origin, "int8", workers)
        measured = screen.label(sample, np.empty(len(sample), np.int32), exact=exact) / len(sample)
        if 16 * (measured * (dim + 400) + dim * (1 if HAS_VNNI else 5)) < k * dim:  # Its costs against its saving.
            return screen
    return Screen(centroids, origin, "int16" if "int16" in PRECISIONS and k * dim >= 2048 else "float32", workers)
