"""The files that one stage has written for the ranks of one split, under today's shard count or an earlier one."""

import re
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from kmassets.core.corpus import shard_name
from kmassets.store.atomic import PRIVATE
from kmassets.store.ownership import Overwrite
from kmassets.store.receipt import NoFacts, Receipt, read_receipt, receipts_in


@dataclass(frozen=True)
class RankFiles:
    """The ``suffix`` of their receipts' names lets stages share a folder."""

    folder: Path
    split: str
    nshard: int
    suffix: str

    @property
    def kept(self) -> Path:
        """Where replaced outputs wait until every rank is done, since other ranks may need their utterances."""
        return self.folder / PRIVATE / "previous" / f"{self.split}{self.suffix}"

    def name(self, rank: int) -> str:
        """Of a rank's receipt."""
        return shard_name(self.split, rank, self.nshard) + self.suffix

    def places(self, folder: Path) -> dict[str, tuple[int, int]]:
        """The rank and shard count of each receipt in its folder or in ``kept``, by name."""
        pattern = re.compile(rf"{re.escape(self.split)}_(\d+)_([1-9]\d*){re.escape(self.suffix)}(@\w+)?")
        matches = filter(None, map(pattern.fullmatch, receipts_in(folder)))
        return {match[0]: (int(match[1]), int(match[2])) for match in matches}

    def receipts(self, names: Iterable[str], folder: Path | None = None) -> Iterator[Receipt[NoFacts]]:
        """Those that can be read."""
        for name in names:
            receipt = read_receipt(folder or self.folder, name, NoFacts)
            # The merged labels of a split such as train_100_360 are named like a rank of train.
            if receipt and receipt.record.settings.get("split", self.split) == self.split:
                yield receipt

    def other_counts(self) -> list[str]:
        """The names of ranks of another shard count."""
        return [name for name, (_, nshard) in self.places(self.folder).items() if nshard != self.nshard]

    def leftovers(self) -> str | None:
        """A reason to call ``forget_earlier``."""
        is_left = self.kept.exists() or next(self.receipts(self.other_counts()), None)
        return "earlier ranks are still to be removed" if is_left else None

    def forget_earlier(self, overwrite: Overwrite) -> None:
        """Once every rank is done: remove what was kept, and our shards of another count."""
        for receipt in self.receipts(self.other_counts()):
            receipt.discard(edited=bool(overwrite))
        shutil.rmtree(self.kept, ignore_errors=True)
