"""Spares a run checking the same ranks again for every stage, which costs a look at each of their input files."""

from collections.abc import Callable, Hashable, Sequence

from kmassets.store.receipt import Receipt


class VerifiedRanks:
    """Receipts that were found current, or just written. Each is trusted while its outputs stay as they were."""

    def __init__(self) -> None:
        self._groups: dict[Hashable, dict[int, Receipt]] = {}

    def get(self, group: Hashable, ranks: Sequence[int], stage: Callable[[list[int]], list[Receipt]]) -> list[Receipt]:
        """The ranks' receipts. ``stage`` is given those that are not known."""
        known = self._groups.setdefault(group, {})
        if unknown := [rank for rank in ranks if rank not in known or known[rank].damage()]:
            known.update(zip(unknown, stage(unknown), strict=True))
        return [known[rank] for rank in ranks]
