"""The first centroids: k-means++, drawing many at a time."""

import numpy as np

from kmassets.core.arrays import Float64s, Int64s, Matrix
from kmassets.core.backend import Dataset
from kmassets.core.rows import Batch


def draw(chances: Float64s, count: int, rng: np.random.Generator) -> Int64s:
    """Sorted indices, drawn without replacement in proportion to ``chances``. Those without a chance come last."""
    with np.errstate(all="ignore"):
        waits = rng.exponential(size=len(chances)) / chances
    return np.sort(np.argsort(waits, kind="stable")[:count])


def seeding_rows(k: int, count: int) -> int:
    """How many of ``count`` rows the first centroids are chosen from."""
    return min(count, max(4 * k, 2048))


def seed_centroids(dataset: Dataset, k: int, rng: np.random.Generator) -> Matrix:
    """``k`` rows that lie apart. Each round adds half as many again, so all rounds cost one pass over a sample."""
    batch = Batch(dataset.count, seeding_rows(k, dataset.count), int(rng.integers(2**62)))
    positions = batch.positions()
    rounds = [dataset.take(positions[rng.integers(batch.size, size=1)])]
    gaps, chosen = np.full(batch.size, np.inf), 1
    while chosen < k:
        gaps = np.minimum(gaps, dataset.gaps(rounds[-1], batch))
        rounds.append(dataset.take(positions[draw(gaps, min(k - chosen, -(-chosen // 2)), rng)]))
        chosen += len(rounds[-1])
    return np.concatenate(rounds)
