"""When pruning pays, and its preparation. It uses no BLAS, whose results and threads would not be ours to fix."""

import math
from functools import cache

import numpy as np

from kmassets.backends.cpu.encoding import Frame
from kmassets.backends.cpu.products import BIAS, MOST_VECTORS, SCALE, SIZE, START, WIDTH
from kmassets.backends.cpu.pruned_search import Blocks, Pruned, join, orthonormalise, products, pruned_search
from kmassets.backends.cpu.screen import Precision, Screen, row_addresses
from kmassets.backends.cpu.workers import Workers, aligned_zeros
from kmassets.compiled.processor import LANES
from kmassets.core.arrays import Float32s, Int64s, Labels, Matrix
from kmassets.core.origin import Origin
from kmassets.core.rows import Batch

# Costs are in multiplications of bytes. They choose only the speed of a search, never an exact label.
AXES = 64, 96, 128, 160, 192, 256
"""The numbers of axes to choose from."""
AXES_VALUES = 2**21
"""The size of the sample that the axes are found from."""
_REFINEMENTS = 2
_LEFT_COST = 7  # For each column of a centroid that the axes leave.
_BOUND_COST = 32  # For each centroid, besides its columns.
_ROW_COST = 32  # For each column of a row.
_LOOSENESS = 0.035  # What rounding takes from a score's bound, over the product of the norms.
_GUESSING = 1.5  # A trial knows each row's nearest centroid, which a search only guesses.
_WORTHWHILE = 0.85  # Of the cost without pruning.
_REPAID = 20  # How many times the cost of a trial the work must be, since the trial may fail.
_MOST_COLUMNS = 1536  # Beyond it, the covariance takes more memory than a job sets aside.
_TRIAL_CENTROIDS = 2048
_GLANCED, _LEAST_FAVOUR = 128, 1.5


def _cost(k: int, dim: int, axes: int, left: float) -> float:
    """The cost of pruning a row, as a share of the cost of screening it whole."""
    return ((axes + _ROW_COST + _LEFT_COST * left) * dim + k * (axes + _BOUND_COST)) / (k * (dim + _BOUND_COST))


def rows_worth_a_trial(screen: Screen, *, has_axes: bool = False) -> float:
    """How many rows repay finding out whether they prune. It is infinite if none could."""
    k, dim = screen.centroids.shape
    if screen.precision != "int8" or dim > _MOST_COLUMNS or k > MOST_VECTORS * LANES or _cost(k, dim, 64, 1) > 0.65:
        return math.inf
    # The work of a trial, as so many float32 projections of a row.
    floats = min(k, _TRIAL_CENTROIDS) + 3 * dim
    if not has_axes:
        floats += min(k * dim, AXES_VALUES) // AXES[-1] // 2 + 3 * dim
    return float(_REPAID * 4 * floats * AXES[-1] / k)


def _unmoved(dim: int) -> Origin:
    return Origin(np.zeros(dim, np.float32), 1)


def _multiplier(right: Matrix, workers: Workers, precision: Precision) -> Screen:
    screen = Screen(right, _unmoved(right.shape[1]), precision, workers)
    screen.packed.terms[:, [BIAS, WIDTH, SIZE]] = 0
    return screen


def _multiply(left: Matrix, right: Matrix, workers: Workers, precision: Precision = "float32") -> Float32s:
    """``left @ right.T``, the same bits with any threads."""
    screen, out = _multiplier(right, workers, precision), np.empty((len(left), len(right)), np.float32)
    rows, frame = screen.for_kernel(left)
    addresses, size = row_addresses(rows), max(-(-len(left) // workers.threads), 2**24 // right.size, 1)
    workers.run(
        lambda part: products(addresses[part], frame, screen.packed, screen.new_block(), out[part]),
        [slice(start, start + size) for start in range(0, len(left), size)],
    )
    return out


def has_main_axes(points: Float32s, workers: Workers) -> bool:
    """Whether the points' spread favours some directions at all. This quick test spares most failing trials."""
    sample = _bounded(points[:: -(-len(points) // _GLANCED)])
    sample -= sample.mean(axis=0)
    products = _multiply(sample, sample, workers).astype(np.float64)
    squares = products.diagonal()
    # Two points that have no favoured direction have a mean squared cosine of one over their columns.
    between, possible = (total - np.square(squares).sum() for total in (np.square(products).sum(), squares.sum() ** 2))
    return bool((between - possible / len(sample) ** 2) * points.shape[1] >= _LEAST_FAVOUR * possible)


def principal_axes(points: Float32s, workers: Workers) -> Float32s:
    """Orthonormal rows, roughly in the order of the spread along them, of centred points that fill whole vectors."""
    sample = Batch(len(points), min(len(points), AXES_VALUES // points.shape[1])).positions()
    columns = np.ascontiguousarray(_bounded(points[sample]).T)
    covariance = _multiply(columns, columns, workers, "int16")
    spreads = covariance.diagonal().copy()
    covariance /= spreads.sum() + np.float32(1e-30)
    covariance[np.diag_indices(len(spreads))] += 1e-3 / len(spreads)  # Points of low rank still give every axis.
    axes = covariance[np.argsort(-spreads, kind="stable")[: AXES[-1]]]
    for _ in range(_REFINEMENTS):
        orthonormalise(axes)
        axes = _multiply(axes, covariance, workers)
    orthonormalise(axes)
    return axes


def _bounded(points: Float32s) -> Float32s:
    """The points, with far ones drawn in so that they neither overflow nor decide the axes."""
    return np.clip(points, -4, 4)


def best_axes(screen: Screen, axes: Float32s, sample: Matrix) -> int:
    """How many of the axes make the quickest search of rows like the sample; 0 if none is worth it."""
    (k, dim), step = screen.centroids.shape, -(-len(screen.centroids) // _TRIAL_CENTROIDS)
    labels, rows = np.empty(len(sample), np.int32), np.zeros((len(sample), axes.shape[1]), np.float32)
    screen.label(sample, labels, exact=False)
    rows[:, :dim] = _bounded(screen.origin.move(sample))
    best = np.square(rows - _bounded(screen.packed.centred[labels])).sum(axis=1, keepdims=True)
    points = np.concatenate([rows, _bounded(screen.packed.centred[::step])])
    projected, squares = _multiply(points, axes, screen.workers), np.einsum("pd,pd->p", points, points)
    own, others = slice(len(rows)), slice(len(rows), None)
    room = squares[own, None] + squares[others] - best - 2 * _LOOSENESS * np.sqrt(squares[own, None] * squares[others])
    costs = {0: _WORTHWHILE}
    for count in (count for count in AXES if 2 * count <= dim):
        part = projected[:, :count]
        rests = np.sqrt(np.maximum(squares - np.einsum("pd,pd->p", part, part), 0))
        most = _multiply(part[others], part[own], screen.workers).T + rests[own, None] * rests[others]
        costs[count] = _cost(k, dim, count, _GUESSING * k * float(np.mean(2 * most >= room)))
    return min(costs, key=costs.__getitem__)


@cache
def _mixer(count: int) -> Float32s:
    """A rotation that gives every axis the same spread, so that bytes round projections finely."""
    rotation = np.random.default_rng(0).standard_normal((count, count), np.float32)
    orthonormalise(rotation)
    return rotation


def _greatest_stretch(axes: Float32s, workers: Workers) -> float:
    """A bound on the spectral norm of the axes as bytes. The Frobenius norm of a matrix's fourth power is near it."""
    excess = _multiply(axes, axes, workers, "int8") - np.eye(len(axes), dtype=np.float32)
    for _ in range(2):
        excess = _multiply(excess, excess.T, workers)
    return math.sqrt(1 + 1.05 * np.square(excess, dtype=np.float64).sum() ** (1 / 8) + 1e-4)


class Pruner:
    """Labels rows by the pruned search, as the ``shortcut`` of an int8 screen. Labels are exact with any axes.

    :param watchful: whether it gives way to the plain search when it meets rows that it prunes too little.
    """

    def __init__(self, screen: Screen, axes: Float32s, *, watchful: bool = False) -> None:
        self._packed, self._typical, workers = screen.packed, screen.typical, screen.workers
        self._shape, self._workers, self._watchful = screen.centroids.shape, workers, watchful
        (k, dim), count = self._shape, len(axes)
        axes = _multiply(_mixer(count), axes.T, workers)
        orthonormalise(axes)
        self._axes = _multiplier(axes[:, :dim], workers, "int8")
        gain, packed = np.float32(1 / _greatest_stretch(axes[:, :dim], workers)), self._axes.packed
        rounded = np.concatenate(packed.panels.transpose(0, 2, 1)).copy().view(np.int8)[:count, :dim]
        rounded = rounded * (-gain * packed.terms[:, SCALE].reshape(-1, 1)[:count])  # Scores are minus the products.
        projected = _multiply(self._packed.centred[:, :dim], rounded, workers)
        self._projected = Screen(projected, _unmoved(count), "int8", workers)
        self._pruned = Pruned(
            packed,
            Frame(count, np.zeros(count, np.float32), gain),
            self._projected.packed,
            self._projected.typical,
            aligned_zeros((k, -(-dim // (4 * LANES)) * 4 * LANES), np.int8),
            np.zeros((k, START), np.float32),
        )
        join(self._packed, dim, self._pruned, self._pruned.signed.view(np.int32))
        self.rows = self.left = 0
        """How many rows it has searched, and the centroids that the axes left them. Threads may lose a count."""

    def __bool__(self) -> bool:
        (k, dim), left = self._shape, self.left / (self.rows + 1024)
        return not self._watchful or _cost(k, dim, self._pruned.frame.dim, left) < 1

    def __call__(self, addresses: Int64s, frame: Frame, labels: Labels, close_calls: Int64s) -> tuple[int, int, int]:
        """See ``search``."""
        blocks = self._workers.scratch("pruned", (self._shape, self._pruned.frame.dim), self._new_blocks)
        found = pruned_search(addresses, frame, self._packed, self._typical, self._pruned, blocks, labels, close_calls)
        self.rows, self.left = self.rows + len(addresses), self.left + found[2]
        return found

    def _new_blocks(self) -> Blocks:
        short = self._projected.new_block()
        rows = len(short.centred)
        whole = self._axes.new_block(rows + 1)  # A product of bytes may read a little past its row.
        return Blocks(whole, short, row_addresses(whole.floors), np.zeros(rows, np.int32))
