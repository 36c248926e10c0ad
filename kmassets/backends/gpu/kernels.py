"""The Triton kernels that label: each takes only the rows that the one before could not prove."""

# mypy: ignore-errors
# ruff: noqa: ANN001, ANN201, ANN202  Triton reads annotations as part of its own language.

import triton
import triton.language as tl

from kmassets.backends.gpu import bounds

MOST_CANDIDATES = tl.constexpr(8)
_CODE_NORM = tl.constexpr(2.0**14)  # At this norm, float16 neither overflows nor loses much to underflow.
_LEAST_NORM = tl.constexpr(1e-15)
_COSINE_ERROR = tl.constexpr(1.02 * 2.0**-10)  # Two roundings to float16, and 2% for underflow and the norms' error.
_FAR_SCORE, _UNDERFLOW = tl.constexpr(bounds.FAR_SCORE), tl.constexpr(bounds.UNDERFLOW)
_UNDECIDED, _INFINITY = tl.constexpr(bounds.UNDECIDED), tl.constexpr(float("inf"))


@triton.jit
def _moved(rows, centre, gain, row, wanted, column, dim: tl.constexpr):
    """A tile of rows in the origin's coordinates, with zeros where there is none."""
    inside = wanted[:, None] & (column < dim)[None, :]
    values = tl.load(rows + row[:, None] * dim + column[None, :], inside, other=0.0)
    return tl.where(inside, (values - tl.load(centre + column, column < dim, other=0.0)[None, :]) * gain, 0.0)


@triton.jit(do_not_specialize=["count"])
def encode(
    rows, centre, gain, far, count, codes, squares, norms,
    dim: tl.constexpr, width: tl.constexpr, tile_rows: tl.constexpr, tile_columns: tl.constexpr,
):  # fmt: skip
    """Round rows, scaled to one norm, to float16 ``codes`` of ``width`` columns.

    A row past ``count``, or whose square is not under ``far``, gets zero codes and an infinite square.
    """
    row = tl.program_id(0).to(tl.int64) * tile_rows + tl.arange(0, tile_rows)
    partial = tl.zeros((tile_rows, tile_columns), tl.float32)
    for start in range(0, width, tile_columns):
        values = _moved(rows, centre, gain, row, row < count, start + tl.arange(0, tile_columns), dim)
        partial += values * values
    square = tl.sum(partial, axis=1)
    in_range = (row < count) & (square < far)
    norm = tl.maximum(tl.sqrt(tl.where(in_range, square, 0.0)), _LEAST_NORM)
    tl.store(squares + row, tl.where(in_range, square, _INFINITY))
    tl.store(norms + row, norm)
    for start in range(0, width, tile_columns):
        column = start + tl.arange(0, tile_columns)
        scaled = _moved(rows, centre, gain, row, in_range, column, dim) * (1.0 / norm * _CODE_NORM)[:, None]
        tl.store(codes + row[:, None] * width + column[None, :], scaled.to(tl.float16))


@triton.jit
def _floors(
    codes, row, norm, centroid_codes, centroid_squares, centroid_norms, centroid, slack,
    width: tl.constexpr, tile_columns: tl.constexpr,
):  # fmt: skip
    """A tile of scores, each less its largest possible error."""
    products = tl.zeros((row.shape[0], centroid.shape[0]), tl.float32)
    for start in range(0, width, tile_columns):
        column = start + tl.arange(0, tile_columns)
        left = tl.load(codes + row[:, None] * width + column[None, :])
        right = tl.load(centroid_codes + centroid.to(tl.int64)[None, :] * width + column[:, None])
        products = tl.dot(left, right, products)
    cosines = products * (1.0 / (_CODE_NORM * _CODE_NORM)) + _COSINE_ERROR
    biases = tl.load(centroid_squares + centroid) * (0.5 - slack)
    return biases[None, :] - norm[:, None] * tl.load(centroid_norms + centroid)[None, :] * cosines


@triton.jit(do_not_specialize=["count", "k"])
def screen(
    codes, squares, norms, centroid_codes, centroid_squares, centroid_norms, slack, k,
    count, labels, queued, queue, limits,
    width: tl.constexpr, tile_rows: tl.constexpr, tile_centroids: tl.constexpr, tile_columns: tl.constexpr,
):  # fmt: skip
    """Label the rows that have one candidate, and mark the rest ``UNDECIDED``.

    Those in range join ``queue``, in any order, with the floor in ``limits`` above which no centroid can win.
    """
    row = tl.program_id(0).to(tl.int64) * tile_rows + tl.arange(0, tile_rows)
    norm, lane = tl.load(norms + row), tl.arange(0, tile_centroids)
    first = tl.full((tile_rows,), _INFINITY, tl.float32)
    second, best = first, tl.zeros((tile_rows,), tl.int32)
    for offset in range(0, k, tile_centroids):
        floors = _floors(
            codes, row, norm, centroid_codes, centroid_squares, centroid_norms, offset + lane, slack,
            width, tile_columns,
        )  # fmt: skip
        lowest, at = tl.min(floors, axis=1, return_indices=True)
        next_lowest = tl.min(tl.where(lane[None, :] == at[:, None], _INFINITY, floors), axis=1)
        second = tl.minimum(tl.minimum(second, next_lowest), tl.maximum(first, lowest))
        best = tl.where(lowest < first, offset + at, best)
        first = tl.minimum(first, lowest)
    limit = first + 2 * _COSINE_ERROR * norm * tl.load(centroid_norms + best)
    limit += slack * (2 * tl.load(centroid_squares + best) + 3 * tl.load(squares + row)) + _UNDERFLOW
    in_range = limit < _FAR_SCORE
    tl.store(labels + row, tl.where(in_range & (second > limit), best, _UNDECIDED), row < count)
    contested = in_range & (second <= limit)
    joining = contested.to(tl.int32)
    place = tl.atomic_add(queued, tl.sum(joining), sem="relaxed") + tl.cumsum(joining) - 1
    tl.store(queue + place, row, contested)
    tl.store(limits + place, limit, contested)


@triton.jit(do_not_specialize=["k"])
def shortlist(
    codes, norms, centroid_codes, centroid_squares, centroid_norms, slack, k,
    queued, queue, limits, candidates, counts,
    width: tl.constexpr, tile_rows: tl.constexpr, tile_centroids: tl.constexpr, tile_columns: tl.constexpr,
):  # fmt: skip
    """Count the centroids under each queued row's limit, and list the first of them in ``candidates``."""
    length = tl.load(queued)
    if tl.program_id(0) * tile_rows < length:
        place = tl.program_id(0).to(tl.int64) * tile_rows + tl.arange(0, tile_rows)
        row = tl.load(queue + place, place < length, other=0)
        limit = tl.load(limits + place, place < length, other=-_INFINITY)
        norm, found = tl.load(norms + row), tl.zeros((tile_rows,), tl.int32)
        for offset in range(0, k, tile_centroids):
            centroid = offset + tl.arange(0, tile_centroids)
            floors = _floors(
                codes, row, norm, centroid_codes, centroid_squares, centroid_norms, centroid, slack,
                width, tile_columns,
            )  # fmt: skip
            left = tl.where(floors <= limit[:, None], centroid[None, :], -1)
            last = tl.max(left, axis=1)
            while tl.max(last) >= 0:
                tl.store(candidates + place * MOST_CANDIDATES + found, last, (last >= 0) & (found < MOST_CANDIDATES))
                found += (last >= 0).to(tl.int32)
                left = tl.where(left == last[:, None], -1, left)
                last = tl.max(left, axis=1)
        tl.store(counts + place, found, place < length)


@triton.jit
def narrow(
    rows, centroids, queued, queue, candidates, counts, labels,
    dim: tl.constexpr, tile_rows: tl.constexpr, tile_columns: tl.constexpr,
):  # fmt: skip
    """Label the queued rows whose candidates are all listed, if one is nearer by more than float64 rounds."""
    length = tl.load(queued)
    if tl.program_id(0) * tile_rows < length:
        place = tl.program_id(0).to(tl.int64) * tile_rows + tl.arange(0, tile_rows)
        row = tl.load(queue + place, place < length, other=0)
        count = tl.load(counts + place, place < length, other=0)
        count = tl.where(count <= MOST_CANDIDATES, count, 0)
        first = tl.full((tile_rows,), _INFINITY, tl.float64)
        second, best = first, tl.zeros((tile_rows,), tl.int32)
        for slot in range(tl.max(count)):
            centroid = tl.load(candidates + place * MOST_CANDIDATES + slot, slot < count, other=0)
            partial = tl.zeros((tile_rows, tile_columns), tl.float64)
            for start in range(0, dim, tile_columns):
                column = start + tl.arange(0, tile_columns)[None, :]
                inside = (slot < count)[:, None] & (column < dim)
                values = tl.load(rows + row[:, None] * dim + column, inside, other=0.0).to(tl.float64)
                values -= tl.load(centroids + centroid.to(tl.int64)[:, None] * dim + column, inside, other=0.0)
                partial += values * values
            distance = tl.where(slot < count, tl.sum(partial, axis=1), _INFINITY)
            second = tl.minimum(second, tl.maximum(first, distance))
            best = tl.where(distance < first, centroid, best)
            first = tl.minimum(first, distance)
        rounding = first * ((dim + 8) * 2.0**-50) + tl.full((), 1e-300, tl.float64)
        tl.store(labels + row, best, second > first + rounding)
