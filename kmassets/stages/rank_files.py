"""The files that one stage has written for the ranks of one split, under today's shard count or an earlier one."""

import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kmassets.core.corpus import shard_name
from kmassets.core.errors import InputError
from kmassets.store.atomic import PRIVATE
from kmassets.store.locks import locked
from kmassets.store.ownership import Overwrite
from kmassets.store.receipt import NoFacts, Receipt, read_receipt, receipts_in


@dataclass(frozen=True)
class RankFiles:
    """One split's ranks in a folder. Each stage's receipts have their own ``suffix``, so stages can share it."""

    folder: Path
    split: str
    nshard: int
    suffix: str

    @property
    def kept(self) -> Path:
        """Where replaced outputs wait until every rank is done, since other ranks may need their utterances."""
        return self.folder / PRIVATE / "previous" / f"{self.split}{self.suffix}"

    def name(self, rank: int) -> str:
        """The name of a rank's receipt."""
        return shard_name(self.split, rank, self.nshard) + self.suffix

    def places(self, folder: Path) -> dict[str, tuple[int, int]]:
        """The rank and shard count of each receipt in its folder or in ``kept``, by name."""
        return self._places(receipts_in(folder))

    def _places(self, names: Iterable[str]) -> dict[str, tuple[int, int]]:
        pattern = re.compile(rf"{re.escape(self.split)}_(\d+)_([1-9]\d*){re.escape(self.suffix)}(@\w+)?")
        matches = filter(None, map(pattern.fullmatch, names))
        return {match[0]: (int(match[1]), int(match[2])) for match in matches}

    def receipts(self, names: Iterable[str], folder: Path | None = None) -> Iterator[Receipt[NoFacts]]:
        """The receipts of these names, less any that are missing or damaged."""
        for name in names:
            receipt = read_receipt(folder or self.folder, name, NoFacts)
            # The merged labels of a split such as train_100_360 are named like a rank of train.
            if receipt and receipt.record.settings.get("split", self.split) == self.split:
                yield receipt

    def other_counts(self) -> list[str]:
        """The names of ranks of another shard count."""
        return [name for name, (_, nshard) in self.places(self.folder).items() if nshard != self.nshard]

    def leftovers(self) -> str | None:
        """The reason to call ``forget_earlier``, or None if it has nothing to remove."""
        is_left = self.kept.exists() or next(self.receipts(self.other_counts()), None)
        return "earlier ranks are still to be removed" if is_left else None

    def forget_earlier(self, overwrite: Overwrite) -> None:
        """Remove the kept outputs, and all that is left of another shard count. Call it once every rank is done."""
        for receipt in self.receipts(self.other_counts()):
            receipt.discard(edited=bool(overwrite))
        shutil.rmtree(self.kept, ignore_errors=True)
        # A killed rank leaves its unfinished files, which otherwise only a rank of that name would remove.
        drafts = {path.name: path for path in (self.folder / PRIVATE / "drafts").glob("*")}
        for name in self._places(drafts):
            with suppress(InputError), locked(self.folder, name, wait=False):
                shutil.rmtree(drafts[name], ignore_errors=True)
