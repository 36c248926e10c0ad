"""Centroids prepared for the labelling kernel, in the precision that suits their shape and the processor."""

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
_NO_ROOM = np.empty((0, 2), np.int64)


def row_addresses(rows: Matrix) -> Int64s:
    """The byte address of each row. The caller keeps the array alive while they are used."""
    start, stride = rows.__array_interface__["data"][0], rows.strides[0]
    return np.arange(len(rows)) * stride + start  # type: ignore[no-any-return]


def readable_in_place(rows: Matrix) -> bool:
    """Whether the kernels can read rows of this array by their addresses."""
    return rows.dtype == np.float32 and rows.strides[1] == 4


class Screen:
    """Labels rows with one set of centroids, on the calling thread."""

    def __init__(self, centroids: Matrix, origin: Origin, precision: Precision, workers: Workers) -> None:
        self.centroids, self.origin, self.precision, self._workers = centroids, origin, precision, workers
        k, dim = centroids.shape
        self._width, panels = -(-dim // LANES) * LANES, -(-k // PANEL)
        self._moved = Frame(dim, np.zeros(self._width, np.float32), np.float32(1))
        self._unmoved = None
        if origin.fits_float32:
            self._unmoved = Frame(dim, self._moved.centre.copy(), np.float32(origin.gain))
            self._unmoved.centre[:dim] = origin.centre
        codes = aligned_zeros((1, self._width), _CODES[precision])
        self._packed = Packed(
            aligned_zeros((k, self._width), np.float32),
            aligned_zeros((panels, -(-dim * codes.itemsize // 4), PANEL), np.int32),
            aligned_zeros((panels, START + -(-self._width // (4 * RUN_WORDS)), PANEL), np.float32),
        )
        self._packed.terms[:, BIAS] = np.inf
        rows, frame = self._for_kernel(centroids)
        errors = np.empty(k, np.float32)
        self._typical = np.float32(
            pack(row_addresses(rows), frame, self._packed, codes, codes.view(np.int32)[0], errors)
        )

    def drop_repeats(self) -> None:
        """Leave out copies of a centroid, each of which would be a close call for every row near it."""
        biases = self._packed.terms[:, BIAS]
        for centroid in repeated_centroids(self.centroids, biases.ravel()[: len(self.centroids)]):
            biases[divmod(centroid, PANEL)] = np.inf

    def label(self, rows: Matrix, labels: Labels, *, exact: bool) -> int:
        """Fill ``labels``; return the number of centroids that had to be measured in float32."""
        source, frame = self._for_kernel(rows)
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
        block = self._workers.scratch(self.precision, self.centroids.shape, self._new_block)
        return search(addresses, frame, self._packed, self._typical, block, labels, close_calls)

    def _for_kernel(self, rows: Matrix) -> tuple[Matrix, Frame]:
        if self._unmoved is None or not np.can_cast(rows.dtype, np.float32):
            return self.origin.move(rows), self._moved
        return rows if readable_in_place(rows) else np.ascontiguousarray(rows, np.float32), self._unmoved

    def _new_block(self) -> Block:
        stride = len(self._packed.panels) * PANEL
        rows = TILE_ROWS * (8 if stride <= 2**14 else 4)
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
