"""The Triton kernels that sum. They add in the order of ``sums.py``, so they give its bits."""

# mypy: ignore-errors
# ruff: noqa: ANN001, ANN201, ANN202  Triton reads annotations as part of its own language.

import triton
import triton.language as tl

from kmassets.backends.gpu import sums

_EXTRA_COLUMNS = tl.constexpr(sums.EXTRA_COLUMNS)
_AHEAD = tl.constexpr(8)  # Rows whose loads are under way at once.


@triton.jit(do_not_specialize=["count"])
def measure(
    rows, centroids, labels, count, distances,
    dim: tl.constexpr, folds: tl.constexpr, tile_rows: tl.constexpr,
):  # fmt: skip
    """Each row's squared distance to the centroid that its label names."""
    row = tl.program_id(0).to(tl.int64) * tile_rows + tl.arange(0, tile_rows)
    centroid = tl.load(labels + row, row < count, other=0).to(tl.int64)
    partial = tl.zeros((tile_rows, 2**folds), tl.float64)
    for start in range(0, dim, 2**folds):
        column = start + tl.arange(0, 2**folds)[None, :]
        inside = (row < count)[:, None] & (column < dim)
        values = tl.load(rows + row[:, None] * dim + column, inside, other=0.0).to(tl.float64)
        values -= tl.load(centroids + centroid[:, None] * dim + column, inside, other=0.0)
        partial += values * values
    for _ in tl.static_range(folds):
        partial = tl.sum(tl.reshape(partial, (tile_rows, partial.shape[1] // 2, 2)), axis=2)
    tl.store(distances + row, tl.reshape(partial, (tile_rows,)), row < count)


@triton.jit
def _add_pulls(line, rows, centroid, order, first, end, weights, column, dim: tl.constexpr):
    pull = tl.load(line + column, column < dim, other=0.0)
    centre = tl.load(centroid + column, column < dim, other=0.0)
    for start in range(first, end, _AHEAD):
        for ahead in tl.static_range(_AHEAD):
            row = tl.load(order + tl.minimum(start + ahead, end - 1))
            values = tl.load(rows + row * dim + column, column < dim, other=0.0).to(tl.float64)
            pull += tl.where(start + ahead < end, (values - centre) * tl.load(weights + row), 0.0)
    tl.store(line + column, pull, column < dim)


@triton.jit
def _add_extras(extras, order, first, end, weights, distances, positions):
    count, error = tl.load(extras), tl.load(extras + 1)
    least, most, nearest, farthest = tl.load(extras + 2), tl.load(extras + 3), tl.load(extras + 4), tl.load(extras + 5)
    for start in range(first, end, _AHEAD):
        for ahead in tl.static_range(_AHEAD):
            row = tl.load(order + tl.minimum(start + ahead, end - 1))  # A repeated row is no new extreme.
            weight, distance = tl.load(weights + row), tl.load(distances + row)
            count += tl.where(start + ahead < end, weight, 0.0)
            error += tl.where(start + ahead < end, distance * weight, 0.0)
            number = (tl.load(positions + row) + 1).to(tl.float64)
            is_nearer, is_farther = (nearest == 0) | (distance < least), (farthest == 0) | (distance > most)
            least, nearest = tl.where(is_nearer, distance, least), tl.where(is_nearer, number, nearest)
            most, farthest = tl.where(is_farther, distance, most), tl.where(is_farther, number, farthest)
    tl.store(extras, count)
    tl.store(extras + 1, error)
    tl.store(extras + 2, least)
    tl.store(extras + 3, most)
    tl.store(extras + 4, nearest)
    tl.store(extras + 5, farthest)


@triton.jit
def add_rows(
    table, rows, centroids, order, offsets, weights, distances, positions,
    dim: tl.constexpr, tile_columns: tl.constexpr,
):  # fmt: skip
    """Continue one centroid's line of the table. It runs as one warp, since it stores where it has loaded."""
    centroid, start = tl.program_id(0).to(tl.int64), tl.program_id(1) * tile_columns
    first, end = tl.load(offsets + centroid), tl.load(offsets + centroid + 1)
    line = table + centroid * (dim + _EXTRA_COLUMNS)
    if start < dim:
        column = start + tl.arange(0, tile_columns)
        _add_pulls(line, rows, centroids + centroid * dim, order, first, end, weights, column, dim)
    else:
        _add_extras(line + dim, order, first, end, weights, distances, positions)
