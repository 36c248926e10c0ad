"""Finds an utterance's features or labels in the shards of earlier runs, whose boundaries may have been elsewhere."""

import re
import shutil
import string
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kmassets.store.atomic import PRIVATE, writing_in
from kmassets.store.receipt import Receipt, read_receipt, receipt_path, receipts_in
from kmassets.store.stamps import Stamp, look_at, same_content
from kmassets.store.task import Task


class Found(NamedTuple):
    """One utterance's part of an earlier output."""

    data: NDArray[np.uint8]
    frames: int
    samples: int | None


class Series(NamedTuple):
    """The ranks that one stage writes for one split. Their receipts' suffix lets stages share a folder."""

    folder: Path
    split: str
    suffix: str

    @classmethod
    def of(cls, rank: Receipt | Task) -> "Series":
        """The series that a rank belongs to."""
        split, _rank, rest = rank.name.rsplit("_", 2)
        return cls(rank.folder, split, rest.lstrip(string.digits))

    @property
    def kept(self) -> Path:
        """Where its replaced outputs wait."""
        return self.folder / PRIVATE / "previous" / f"{self.split}{self.suffix}"

    def receipts(self, *, except_nshard: int | None = None) -> list[Receipt]:
        """Those of its ranks, of any shard count."""
        rank = re.compile(rf"{re.escape(self.split)}_\d+_(\d+){re.escape(self.suffix)}")
        matches = filter(None, map(rank.fullmatch, receipts_in(self.folder)))
        found = (read_receipt(self.folder, match[0]) for match in matches if int(match[1]) != except_nshard)
        # The merged labels of a split such as train_100_360 are named like a rank of train.
        return [receipt for receipt in found if receipt and receipt.settings.get("split", self.split) == self.split]

    def forget_earlier(self, nshard: int) -> None:
        """Once every rank is done: remove what was kept, and our shards of another count."""
        for receipt in self.receipts(except_nshard=nshard):
            remove(receipt)
        shutil.rmtree(self.kept, ignore_errors=True)


def keep(receipt: Receipt | None) -> None:
    """Hold on to a rank's output that is about to be replaced, since later ranks may need its utterances."""
    if receipt and receipt.facts.get("keys") and not receipt.damage():
        folder, stamp = Series.of(receipt).kept, receipt.outputs[0]
        name = f"{stamp.digest}{receipt.facts['keys'][0]}"
        with writing_in(folder), suppress(OSError):  # Without hard links, there is only less to reuse.
            (folder / name).hardlink_to(stamp.path)
        replace(receipt, folder=folder, name=name, outputs=[stamp._replace(path=str(folder / name))]).write()


def remove(receipt: Receipt) -> None:
    """Delete outputs that nothing will replace, unless someone has put files of their own there."""
    with writing_in(receipt.folder):
        for stamp in receipt.outputs:
            if same_content(stamp, look_at(stamp.path)):
                Path(stamp.path).unlink(missing_ok=True)
        receipt_path(receipt.folder, receipt.name).unlink(missing_ok=True)


class Earlier:
    """The utterances of a split's earlier outputs, by key. Reading their receipts also spares hashing the inputs."""

    def __init__(self, series: Series) -> None:
        self._series, self._kept = series, series.kept
        self._map = lru_cache(16)(self._open)

    def __reduce__(self) -> tuple[type["Earlier"], tuple[Series]]:
        return Earlier, (self._series,)  # A node reads the receipts itself.

    @cached_property
    def _places(self) -> dict[str, tuple[Receipt, int]]:
        kept = (read_receipt(self._kept, name) for name in receipts_in(self._kept))
        return {
            key: (receipt, index)
            for receipt in filter(None, [*self._series.receipts(), *kept])
            for index, key in enumerate(receipt.facts.get("keys") or [])
        }

    def __bool__(self) -> bool:
        return bool(self._places)

    def find(self, key: str) -> Found | None:
        """None if it was never made, or if its file has been edited or deleted."""
        if key not in self._places:
            return None
        receipt, index = self._places[key]
        facts = receipt.facts
        data = self._map(receipt.outputs[0], facts["keys"][0])
        if data is None:
            return None
        start, stop = facts["offsets"][index : index + 2]
        return Found(data[start:stop], facts["lengths"][index], facts["utterances"][index][6])

    def close_files(self) -> None:
        """Until the next ``find``. Windows neither replaces nor deletes a file that is mapped."""
        self._map.cache_clear()

    def _open(self, stamp: Stamp, first_key: str) -> NDArray[np.uint8] | None:
        # Another rank may replace the file at any moment, so it is checked after it is opened.
        for path in (stamp.path, str(self._kept / f"{stamp.digest}{first_key}")):
            with suppress(OSError, ValueError):
                data = np.asarray(np.memmap(path, np.uint8, "r"))
                if same_content(stamp._replace(path=path), look_at(path)):
                    return data
        return None
