"""Cuts a table of phones by units down to what a page shows of it."""

from collections.abc import Sequence

import numpy as np

from kmassets.analysis.figures import Figures
from kmassets.analysis.report.pictures import picture
from kmassets.analysis.report.templating import bounded
from kmassets.core.arrays import Int64s
from kmassets.core.pair_counts import PairCounts

_MOST_PHONES, _MOST_CELLS = 10_000, 80_000
_MOST_ROWS, _MOST_COLUMNS = 400, 1000


def phone_findings(table: PairCounts, names: Sequence[str], units: Int64s) -> Figures:
    """Each phone's units, the commonest phone of each of ``units``, and a picture of both.

    ``phones`` holds a name, its frames, the number of units that hold them, and the largest of those with their
    frames. ``best`` holds a unit, its frames, its commonest phone's place in ``phones``, and the frames they share.
    """
    phone_frames, phone_units = np.zeros((2, table.shape[0]), np.int64)
    unit_frames, peaks = np.zeros((2, table.shape[1]), np.int64)
    for phones, columns, counts in table.cells():
        np.add.at(phone_frames, phones, counts)
        np.add.at(phone_units, phones, 1)
        np.add.at(unit_frames, columns, counts)
        np.maximum.at(peaks, columns, counts)
    best = np.full(table.shape[1], table.shape[0])
    for phones, columns, counts in table.cells():
        np.minimum.at(best, columns[counts == peaks[columns]], phones[counts == peaks[columns]])
    units = units[unit_frames[units] > 0]
    order = np.argsort(-phone_frames, kind="stable")[: np.count_nonzero(phone_frames)]
    listed = order[(np.arange(len(order)) < _MOST_PHONES) | np.isin(order, best[units])]
    places = np.full(table.shape[0], -1)
    places[listed] = np.arange(len(listed))
    cells = _largest_cells(table, places, _quota(phone_units[listed]))
    of_phone = np.split(cells, cells[:, 0].searchsorted(np.arange(1, len(listed))))
    return {
        "phones": [
            (bounded(names[phone]), int(phone_frames[phone]), int(phone_units[phone]), *own[:, 1:].T.tolist())
            for phone, own in zip(listed.tolist(), of_phone, strict=True)
        ],
        "best": np.stack([units, unit_frames[units], places[best[units]], peaks[units]], axis=1).tolist(),
        "map": _map(table, listed[:_MOST_ROWS], units, best[units], peaks[units], unit_frames[units]),
    }


def _quota(cells: Int64s) -> int:
    """The most units that one phone may list, so that all phones together stay within the limit."""
    sizes = np.sort(cells)
    allowed = (_MOST_CELLS - (sizes.cumsum() - sizes)) // np.arange(len(sizes), 0, -1)
    return max(1, int(allowed.max()))


def _largest_cells(table: PairCounts, places: Int64s, quota: int) -> Int64s:
    """Rows of a phone's place, a unit and their frames: by phone, and then with the most frames first."""
    kept = np.zeros((0, 3), np.int64)
    for phones, columns, counts in table.cells():
        kept = np.concatenate([kept, np.stack([places[phones], columns, counts], axis=1)[places[phones] >= 0]])
        kept = kept[np.lexsort((-kept[:, 2], kept[:, 0]))]
        kept = kept[np.arange(len(kept)) - kept[:, 0].searchsorted(kept[:, 0]) < quota]
    return kept


def _map(
    table: PairCounts, phones: Int64s, units: Int64s, best: Int64s, peaks: Int64s, frames: Int64s
) -> Figures | None:
    """Units are sorted by their commonest phone, so that a good codebook shows a staircase."""
    if not len(units):
        return None
    # Phones that are no unit's commonest go last, where they leave no gaps in the stairs.
    rows = np.argsort(~np.isin(phones, best), kind="stable")
    steps = np.full(table.shape[0], len(rows))
    steps[phones[rows]] = np.arange(len(rows))
    order, joined = np.lexsort((-peaks / frames, steps[best])), -(-len(units) // _MOST_COLUMNS)
    starts = np.arange(0, len(units), joined)
    counts = np.add.reduceat(table.select(phones[rows], units[order]), starts, axis=1)
    return {
        "picture": picture(np.sqrt(counts / np.add.reduceat(frames[order], starts))),
        "rows": rows.tolist(),
        "columns": units[order[starts]].tolist(),
        "units_a_column": joined,
    }
