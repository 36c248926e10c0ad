"""The Triton kernels: round rows to float16, then screen and re-check them without writing a score."""

# mypy: ignore-errors
# ruff: noqa: ANN001, ANN201, ANN202  Triton reads annotations as part of its own language.

import triton
import triton.language as tl

from kmassets.backends.gpu import bounds

CODE_NORM = tl.constexpr(2.0**14)
"""Every vector is scaled to this norm, so that float16 neither overflows nor loses much to underflow."""
LEAST_NORM = tl.constexpr(1e-15)
_COSINE_ERROR = tl.constexpr(1.02 * 2.0**-10)  # Two roundings to float16, and 2% for underflow and the norms' error.
_FAR_ROW, _FAR_SCORE = tl.constexpr(bounds.FAR_ROW), tl.constexpr(bounds.FAR_SCORE)
_UNDERFLOW, _UNDECIDED = tl.constexpr(bounds.UNDERFLOW), tl.constexpr(bounds.UNDECIDED)
_INFINITY = tl.constexpr(float("inf"))


@triton.jit
def _moved(rows, centre, gain, row, wanted, column, dim: tl.constexpr):
    """A tile of rows in the origin's coordinates, with zeros where there is none."""
    inside = wanted[:, None] & (column < dim)[None, :]
    values = tl.load(rows + row[:, None] * dim + column[None, :], inside, other=0.0)
    return tl.where(inside, (values - tl.load(centre + column, column < dim, other=0.0)[None, :]) * gain, 0.0)


@triton.jit
def _norm(square):
    return tl.maximum(tl.sqrt(square), LEAST_NORM)


@triton.jit(do_not_specialize=["count"])
def encode(
    rows, centre, gain, codes, squares, count,
    dim: tl.constexpr, width: tl.constexpr, tile_rows: tl.constexpr, tile_columns: tl.constexpr,
):  # fmt: skip
    """Fill ``squares``, and ``codes``, whose rows are padded to ``width``. Rows out of range get zero codes."""
    row = tl.program_id(0).to(tl.int64) * tile_rows + tl.arange(0, tile_rows)
    present = row < count
    partial = tl.zeros((tile_rows, tile_columns), tl.float32)
    for start in range(0, width, tile_columns):
        values = _moved(rows, centre, gain, row, present, start + tl.arange(0, tile_columns), dim)
        partial += values * values
    square = tl.sum(partial, axis=1)
    tl.store(squares + row, square, present)
    in_range = present & (square < _FAR_ROW)
    scale = CODE_NORM / _norm(tl.where(in_range, square, 1.0))
    for start in range(0, width, tile_columns):
        column = start + tl.arange(0, tile_columns)
        scaled = _moved(rows, centre, gain, row, in_range, column, dim) * scale[:, None]
        tl.store(codes + row[:, None] * width + column[None, :], scaled.to(tl.float16), present[:, None])


@triton.jit
def _distance_gap(
    rows, centre, gain, centroids, row, wanted, best, runner_up,
    dim: tl.constexpr, tile_rows: tl.constexpr, tile_columns: tl.constexpr,
):  # fmt: skip
    """In float32, the squared distance to ``runner_up`` less that to ``best``. Only wanted rows are read."""
    gaps = tl.zeros((tile_rows, tile_columns), tl.float32)
    for start in range(0, dim, tile_columns):
        column = start + tl.arange(0, tile_columns)
        inside = wanted[:, None] & (column < dim)[None, :]
        values = _moved(rows, centre, gain, row, wanted, column, dim)
        near = values - tl.load(centroids + best.to(tl.int64)[:, None] * dim + column[None, :], inside, other=0.0)
        far = values - tl.load(centroids + runner_up.to(tl.int64)[:, None] * dim + column[None, :], inside, other=0.0)
        gaps += far * far - near * near
    return tl.sum(gaps, axis=1)


@triton.jit(do_not_specialize=["count", "k"])
def screen(
    rows, centre, gain, codes, squares, centroids, centroid_codes, centroid_squares, centroid_norms, biases, slack,
    labels, count, k,
    dim: tl.constexpr, width: tl.constexpr,
    tile_rows: tl.constexpr, tile_centroids: tl.constexpr, tile_columns: tl.constexpr,
):  # fmt: skip
    """Label the rows that have one candidate, or two that float32 tells apart. The others become ``UNDECIDED``.

    ``codes`` and ``centroid_codes`` are padded to whole tiles.
    """
    row = tl.program_id(0).to(tl.int64) * tile_rows + tl.arange(0, tile_rows)
    square = tl.load(squares + row, row < count, other=_INFINITY)
    in_range = square < _FAR_ROW
    square = tl.where(in_range, square, 0.0)
    norm, lane = _norm(square), tl.arange(0, tile_centroids)
    first = tl.full((tile_rows,), _INFINITY, tl.float32)
    second, third = first, first
    best = tl.zeros((tile_rows,), tl.int32)
    runner_up = best
    for offset in range(0, k, tile_centroids):
        centroid = offset + lane
        products = tl.zeros((tile_rows, tile_centroids), tl.float32)
        for start in range(0, width, tile_columns):
            column = start + tl.arange(0, tile_columns)
            left = tl.load(codes + row[:, None] * width + column[None, :])
            right = tl.load(centroid_codes + centroid.to(tl.int64)[None, :] * width + column[:, None])
            products = tl.dot(left, right, products)
        reach = norm[:, None] * tl.load(centroid_norms + centroid, centroid < k, other=0.0)[None, :]
        cosines = products * (1.0 / (CODE_NORM * CODE_NORM)) + _COSINE_ERROR
        floors = tl.load(biases + centroid, centroid < k, other=_INFINITY)[None, :] - reach * cosines
        for _ in tl.static_range(3):  # Merge the tile's three lowest floors into those so far.
            lowest, at = tl.min(floors, axis=1, return_indices=True)
            floors = tl.where(lane[None, :] == at[:, None], _INFINITY, floors)
            runner_up = tl.where(lowest < first, best, tl.where(lowest < second, offset + at, runner_up))
            best = tl.where(lowest < first, offset + at, best)
            third = tl.minimum(third, tl.maximum(second, lowest))
            second = tl.minimum(second, tl.maximum(first, lowest))
            first = tl.minimum(first, lowest)
    best_square = tl.load(centroid_squares + best)
    limit = first + 2 * _COSINE_ERROR * norm * tl.load(centroid_norms + best)
    limit += slack * (2 * best_square + 3 * square) + _UNDERFLOW
    in_range &= limit < _FAR_SCORE
    contested = in_range & (second <= limit) & (third > limit)
    gap = _distance_gap(rows, centre, gain, centroids, row, contested, best, runner_up, dim, tile_rows, 16)
    doubt = slack * (2 * square + best_square + tl.load(centroid_squares + runner_up)) + _UNDERFLOW
    decided = (in_range & (second > limit)) | (contested & (tl.abs(gap) > doubt))
    tl.store(labels + row, tl.where(decided, tl.where(gap < 0, runner_up, best), _UNDECIDED), row < count)
