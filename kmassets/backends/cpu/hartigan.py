"""The kernel that fits a few rows whole, by Hartigan's method: a row moves whenever that lowers the error.

A row leaves a cluster of n with a gain of n / (n - 1) times its squared distance, and joins one at n / (n + 1) times.
Lloyd's steps ignore those factors, and so stall early when clusters are small.
"""

from typing import NamedTuple

import numpy as np

from kmassets.backends.cpu.encoding import Frame, Packed, encode, pack
from kmassets.backends.cpu.products import ROW_REACH, ROW_SCALE, ROW_SQUARE, at_most, first_bit
from kmassets.backends.cpu.search import FAR_ROW, INFINITY, Block, screen, squared_distance
from kmassets.compiled import simd
from kmassets.compiled.jit import inlined, kernel
from kmassets.compiled.processor import LANES
from kmassets.compiled.tile import PANEL
from kmassets.core.arrays import Float32s, Int64s, Labels, Matrix

_ONE, _ZERO = np.float32(1), np.float32(0)
_DOUBT = np.float32(0.8)  # A rival whose lower bound is under this share of the best cost is measured too.
_OUTLYING = np.float32(1e6)  # A squared norm. A mean that such a row has left is mostly rounding error.
_FARTHEST = np.float32(1e9)
_ROUNDING = np.float32(2)  # Steps of a row's scale that its products are seldom off by. Proposals need no worst case.
_SPLIT_SWEEPS = 2


class Clusters(NamedTuple):
    """The state of the fit, in the screen's coordinates."""

    labels: Labels
    """-1 for rows that have none yet."""
    means: Float32s
    counts: Float32s
    addresses: Int64s
    """Of the means."""
    shares: Float32s
    """What joining costs, over the squared distance. It fills whole panels."""
    errors: Float32s
    reaches: Float32s
    farthest: Labels


class Trials(NamedTuple):
    """A trial split of each cluster, and its cheapest merge."""

    means: Float32s
    """Two for each cluster."""
    counts: Float32s
    sides: Labels
    """Which of the two each row is in."""
    gains: Float32s
    costs: Float32s
    partners: Labels
    targets: Labels
    """Where the rows of each half go, or -1."""


@inlined
def _weigh_in(means: Float32s, counts: Float32s, cluster: int, rows: Float32s, row: int, weight: np.float32) -> None:
    """Add a row to a mean, or take it out with a weight of -1. The mean of equal rows is exact."""
    width, kept = means.shape[1], simd.splat(counts[cluster] > 0)
    counts[cluster] += weight
    rate = simd.splat(weight / max(counts[cluster], _ONE))
    for column in range(0, width, LANES):
        mean = kept * simd.load(means, cluster * width + column)
        simd.store(means, cluster * width + column, simd.fma(simd.load(rows, row * width + column) - mean, rate, mean))


@inlined
def _leaving(counts: Float32s, cluster: int) -> np.float32:
    return counts[cluster] / (counts[cluster] - _ONE) if counts[cluster] > 1 else _ZERO


@inlined
def _joining(counts: Float32s, cluster: int) -> np.float32:
    return counts[cluster] / (counts[cluster] + _ONE)  # type: ignore[no-any-return]


@inlined
def _average(rows: Float32s, clusters: Clusters) -> None:
    clusters.counts[:] = 0
    for row in range(len(clusters.labels)):
        _weigh_in(clusters.means, clusters.counts, clusters.labels[row], rows, row, _ONE)


@inlined
def _best_home(block: Block, row: int, clusters: Clusters, home: int, cost: np.float32) -> int:
    """Find a cluster that the row can join for less than ``cost``, or else return its ``home``."""
    stride, least, best = block.floors.shape[1], simd.splat(-INFINITY), home
    square = simd.splat(block.terms[row, ROW_SQUARE])
    if home >= 0:
        block.floors[row, home] = INFINITY
    for start in range(0, stride, LANES):
        floors = simd.load(block.floors, row * stride + start)
        floors = (floors + floors + square) * simd.load(clusters.shares, start)
        simd.store(block.floors, row * stride + start, floors)
        least = simd.maximum(least, simd.splat(0) - floors)
    limit = -simd.highest(least)
    if not limit < cost:
        return home
    for _ in range(2):  # The likeliest, then any that loose bounds may have hidden.
        for start in range(0, stride, PANEL):
            bits = at_most(block.floors, row * stride + start, limit)
            while bits:
                rival = start + first_bit(bits)
                bits &= bits - np.uint64(1)
                block.floors[row, rival] = INFINITY
                joined = clusters.shares[rival] * squared_distance(block.centred, row, clusters.means, rival)
                if joined < cost:
                    best, cost = rival, joined
        if limit >= _DOUBT * cost:
            break
        limit = _DOUBT * cost
    return best


@inlined
def _sweep(rows: Block, packed: Packed, clusters: Clusters) -> int:
    """Offer each row a move; return how many took it. Rows without labels just go to their nearest means."""
    labels, means, counts, size = clusters.labels, clusters.means, clusters.counts, len(rows.floors)
    moves, afresh = 0, labels[0] < 0
    clusters.errors[:], clusters.reaches[:] = 0, -1
    for cluster in range(len(means)):
        clusters.shares[cluster] = _ONE if labels[0] < 0 else _joining(counts, cluster)
    for first in range(0, len(labels), size):
        block = Block(
            rows.centred[first:],
            rows.codes[first:],
            rows.terms[first:],
            rows.floors,
            rows.ceilings,
            rows.rivals,
            rows.distances,
        )
        here = min(size, len(labels) - first)
        screen(block, here, packed, clusters.addresses[:0], 0)
        for row in range(here):
            home = labels[first + row]
            distance = INFINITY if home < 0 else squared_distance(block.centred, row, means, home)
            cost = INFINITY if home < 0 else distance * _leaving(counts, home)
            labels[first + row] = best = _best_home(block, row, clusters, home, cost) if cost > 0 else home
            moves += best != home
            if best == home:
                clusters.errors[home] += distance
                if distance > clusters.reaches[home]:
                    clusters.reaches[home], clusters.farthest[home] = distance, first + row
            elif home >= 0:
                _weigh_in(means, counts, home, block.centred, row, -_ONE)
                _weigh_in(means, counts, best, block.centred, row, _ONE)
                clusters.shares[home], clusters.shares[best] = _joining(counts, home), _joining(counts, best)
                afresh |= block.terms[row, ROW_SQUARE] > _OUTLYING
    if afresh:
        _average(rows.centred, clusters)
    return moves


@inlined
def _cross(rows: Float32s, row: int, cluster: int, trials: Trials, forced: bool) -> None:  # noqa: FBT001
    """Move a row to the other half of its cluster, if that gains."""
    own = 2 * cluster + trials.sides[row]
    gain = _leaving(trials.counts, own) * squared_distance(rows, row, trials.means, own)
    gain -= _joining(trials.counts, own ^ 1) * squared_distance(rows, row, trials.means, own ^ 1)
    if forced or gain > 0:
        _weigh_in(trials.means, trials.counts, own, rows, row, -_ONE)
        _weigh_in(trials.means, trials.counts, own ^ 1, rows, row, _ONE)
        trials.sides[row] ^= 1
        trials.gains[cluster] += gain


@inlined
def _try_splits(rows: Float32s, clusters: Clusters, trials: Trials) -> None:
    """Split the clusters of more than the mean error, each from its farthest row."""
    typical = _ZERO
    for error in clusters.errors:
        typical += error / np.float32(len(clusters.errors))
    trials.sides[:], trials.gains[:], trials.counts[:] = 0, 0, 0
    for cluster in range(len(clusters.means)):
        if clusters.errors[cluster] > typical and clusters.counts[cluster] > 1:
            _weigh_in(trials.means, trials.counts, 2 * cluster, clusters.means, cluster, clusters.counts[cluster])
            _cross(rows, clusters.farthest[cluster], cluster, trials, forced=True)
    for _ in range(_SPLIT_SWEEPS):
        for row, cluster in enumerate(clusters.labels):
            if trials.gains[cluster] > 0:
                _cross(rows, row, cluster, trials, forced=False)


@inlined
def _price_merges(clusters: Clusters, trials: Trials) -> None:
    counts = clusters.counts
    for one in range(len(counts)):
        trials.costs[one], trials.partners[one] = INFINITY if counts[one] else _ZERO, one
        for other in range(one):
            if counts[one] and counts[other]:
                cost = squared_distance(clusters.means, one, clusters.means, other)
                cost *= counts[one] * counts[other] / (counts[one] + counts[other])
                for cluster, partner in (one, other), (other, one):
                    if cost < trials.costs[cluster]:
                        trials.costs[cluster], trials.partners[cluster] = cost, partner


@inlined
def _best_exchange(trials: Trials) -> tuple[int, np.float32, int, np.float32]:
    """Of the clusters without targets, the best to split and its gain, then the best to merge away and its cost."""
    split, gain, gone, cost, targets = 0, _ZERO, 0, INFINITY, trials.targets
    for cluster in range(len(trials.gains)):
        if targets[2 * cluster] < 0 and trials.gains[cluster] > gain:
            split, gain = cluster, trials.gains[cluster]
    for cluster, partner in enumerate(trials.partners):
        free = max(targets[2 * cluster], targets[2 * partner]) < 0 and cluster != split != partner
        if free and trials.costs[cluster] < cost:
            gone, cost = cluster, trials.costs[cluster]
    return split, gain, gone, cost


@inlined
def _relocate(rows: Float32s, clusters: Clusters, trials: Trials, daring: np.float32) -> int:
    """Merge a pair and split another cluster while ``daring`` times the gain exceeds the cost. Return how often."""
    _try_splits(rows, clusters, trials)
    _price_merges(clusters, trials)
    means, counts, targets, done = clusters.means, clusters.counts, trials.targets, 0
    targets[:] = -1
    while True:
        split, gain, gone, cost = _best_exchange(trials)
        if not cost < daring * gain:
            break
        kept = trials.partners[gone]
        if kept != gone:
            _weigh_in(means, counts, kept, means, gone, counts[gone])
        for side in range(2):
            targets[2 * kept + side] = targets[2 * gone + side] = kept
            targets[2 * split + side] = cluster = gone if side else split
            counts[cluster] = 0
            _weigh_in(means, counts, cluster, trials.means, 2 * split + side, trials.counts[2 * split + side])
        done += 1
    for row, cluster in enumerate(clusters.labels):
        if targets[2 * cluster] >= 0:
            clusters.labels[row] = targets[2 * cluster + trials.sides[row]]
    return done


@inlined
def _encode(addresses: Int64s, frames: tuple[Frame, Frame], rows: Block) -> None:
    """Encode the rows for the screen. Any too far out for float32 are drawn in, but still get their own cluster."""
    for row in range(len(addresses)):
        address, frame = addresses[row], frames[0]
        while True:
            square, scale, _ = encode(address, frame, rows.centred, rows.codes, row)
            if square < FAR_ROW:
                break
            for column, value in enumerate(rows.centred[row]):
                rows.centred[row, column] = max(-_FARTHEST, min(value, _FARTHEST))
            address, frame = np.int64(rows.centred[row].ctypes.data), frames[1]
        rows.terms[row, ROW_SQUARE], rows.terms[row, ROW_SCALE] = square, scale
        rows.terms[row, ROW_REACH] = _ROUNDING * scale if rows.codes.itemsize < 4 else _ZERO


@kernel
def hartigan(
    addresses: Int64s,
    frames: tuple[Frame, Frame],
    rows: Block,
    packed: Packed,
    scratch: tuple[Matrix, Matrix],
    clusters: Clusters,
    trials: Trials,
    darings: Float32s,
    seeds: Int64s,
) -> int:
    """Take a sweep for each of ``darings``, after which centroids are relocated unless it is 0. Return how many were.

    :param frames: that of the rows, and one that moves nothing.
    :param rows: has floors for a few rows, and the rest for all.
    :param scratch: see ``pack``.
    :param seeds: the rows to start from, if there are no labels.
    """
    relocated = 0
    _encode(addresses, frames, rows)
    for cluster, row in enumerate(seeds):
        _weigh_in(clusters.means, clusters.counts, cluster, rows.centred, row, _ONE)
    if not len(seeds):
        _average(rows.centred, clusters)
    for daring in darings:
        pack(clusters.addresses, frames[1], packed, scratch[0], scratch[1], rows.distances)
        moves = _sweep(rows, packed, clusters)
        done = _relocate(rows.centred, clusters, trials, daring) if daring else 0
        relocated += done
        if not moves + done:
            break
    return relocated
