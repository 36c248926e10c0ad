"""The definition of a label: direct float64 distances, ties going to the lowest id.

Backends only narrow the candidates. Whatever they cannot decide comes here, so no backend can change a label.
"""

import numpy as np

from kmassets.core.arrays import Float64s, Int64s, Labels, Matrix
from kmassets.core.errors import NonFiniteError

_VALUES_AT_ONCE = 2**17


def squared_distances(rows: Matrix, centroids: Matrix) -> Float64s:
    """The squared distances between two arrays that broadcast, along their last axis."""
    with np.errstate(over="ignore"):
        differences = np.subtract(rows, centroids, dtype=np.float64, order="C")  # The layout fixes the sum's order.
        squares: Float64s = np.square(differences, out=differences).sum(axis=-1)
    return squares


def distances_to_labels(rows: Matrix, centroids: Matrix, labels: Labels) -> Float64s:
    """Each row's squared distance to the centroid that its label names."""
    distances, step = np.empty(len(rows)), max(1, _VALUES_AT_ONCE // rows.shape[1])
    for start in range(0, len(rows), step):
        part = slice(start, start + step)
        distances[part] = squared_distances(rows[part], centroids[labels[part]])
    return distances


def require_finite(rows: Matrix, positions: Int64s | None = None) -> None:
    """Raise for the first row with NaN or infinity, numbered by ``positions`` if given."""
    finite = np.isfinite(rows).all(axis=1)
    if not finite.all():
        first = int(np.argmin(finite))
        raise NonFiniteError(first if positions is None else int(positions[first]))


def settle(rows: Matrix, centroids: Matrix, pairs: Int64s, labels: Labels) -> None:
    """Label each row that ``pairs`` (row, candidate centroid) names with its nearest candidate."""
    distances = np.empty(len(pairs))
    step = max(1, _VALUES_AT_ONCE // rows.shape[1])
    for start in range(0, len(pairs), step):
        row, centroid = pairs[start : start + step].T
        distances[start : start + step] = squared_distances(rows[row], centroids[centroid])
    ranked = pairs[np.lexsort((pairs[:, 1], distances, pairs[:, 0]))]
    winners = ranked[np.diff(ranked[:, 0], prepend=-1) != 0]
    labels[winners[:, 0]] = winners[:, 1]


def nearest_by_brute_force(row: Matrix, centroids: Matrix) -> int:
    """The label of one finite row that no screen could narrow down."""
    step = max(1, _VALUES_AT_ONCE // centroids.shape[1])
    parts = [squared_distances(row, centroids[start : start + step]) for start in range(0, len(centroids), step)]
    return int(np.concatenate(parts).argmin())


def repeated_centroids(centroids: Matrix, signatures: Matrix) -> list[int]:
    """Centroids equal to an earlier one, which never win. Equal centroids must have equal ``signatures``."""
    order = np.argsort(signatures, kind="stable")
    same = np.flatnonzero(signatures[order[1:]] == signatures[order[:-1]])
    first: dict[bytes, int] = {}
    suspects = np.union1d(order[same], order[same + 1]).tolist() if len(same) else []
    return [index for index in suspects if first.setdefault(centroids[index].tobytes(), index) != index]
