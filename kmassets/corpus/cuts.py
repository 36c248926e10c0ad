"""Where a list is cut into ranks. Cuts are the position at which each rank starts, and then the list's length."""

from collections.abc import Iterable, Sequence

import numpy as np

from kmassets.core.corpus import shard_slice


def fairseq_cuts(count: int, nshard: int) -> list[int]:
    """The cuts that give equal ranks, as fairseq's scripts make them."""
    return [shard_slice(count, rank, nshard).start for rank in range(nshard)] + [count]


def kept_cuts(ids: Iterable[str], earlier: Iterable[Sequence[str]]) -> list[int]:
    """Cuts that start each rank at the first of its ``earlier`` ids that is left, so a change stays in its rank."""
    hashes = np.fromiter(map(hash, ids), np.int64)
    order, count, starts = np.argsort(hashes), len(hashes), []
    ordered = hashes[order]
    for rank in earlier:
        own = np.fromiter(map(hash, rank), np.int64)
        places = np.searchsorted(ordered, own).clip(max=count - 1)
        left = places[ordered[places] == own] if count else places[:0]
        starts.append(int(order[left[0]]) if len(left) else count)
    if min(starts) == count:
        return fairseq_cuts(count, len(starts))
    # A rank with nothing left starts where the next one does.
    return balanced([0, *np.minimum.accumulate([count, *starts[:0:-1]])[::-1].tolist()])


def balanced(cuts: Sequence[int]) -> list[int]:
    """Even out each rank that holds twice its share with its neighbours, until they hold at most 1.5 times theirs."""
    cuts, nshard = list(cuts), len(cuts) - 1
    share = cuts[-1] / nshard
    for rank in range(nshard):
        if cuts[rank + 1] - cuts[rank] >= max(2 * share, share + 2):
            first, end = rank, rank + 1
            while cuts[end] - cuts[first] > 1.5 * share * (end - first):
                first, end = max(0, first - 1), min(nshard, end + 1)
            cuts[first : end + 1] = [cuts[first] + cut for cut in fairseq_cuts(cuts[end] - cuts[first], end - first)]
    return cuts
