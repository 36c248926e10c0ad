"""Finds an utterance's features or labels in the shards of earlier runs, whose boundaries may have been elsewhere."""

import re
import shutil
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

_RANK = re.compile(r"(.+)_\d+_(\d+)")


class Found(NamedTuple):
    """One utterance's part of an earlier output."""

    data: NDArray[np.uint8]
    frames: int
    samples: int | None


def rank_receipts(folder: Path, split: str, *, except_nshard: int | None = None) -> list[Receipt]:
    """The receipts of a split's ranks."""
    matches = filter(None, map(_RANK.fullmatch, receipts_in(folder)))
    names = [match[0] for match in matches if match[1] == split and int(match[2]) != except_nshard]
    return [receipt for name in names if (receipt := read_receipt(folder, name))]


def _kept_folder(folder: Path, split: str) -> Path:
    return folder / PRIVATE / "previous" / split


def keep(receipt: Receipt | None, split: str) -> None:
    """Hold on to a rank's output that is about to be replaced, since later ranks may need its utterances."""
    if receipt and receipt.facts.get("keys") and not receipt.damage():
        folder, stamp = _kept_folder(receipt.folder, split), receipt.outputs[0]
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


def forget_earlier(folder: Path, split: str, nshard: int) -> None:
    """Once every rank is done: remove what was kept, and our shards of another count."""
    for receipt in rank_receipts(folder, split, except_nshard=nshard):
        remove(receipt)
    shutil.rmtree(_kept_folder(folder, split), ignore_errors=True)


class Earlier:
    """The utterances of a split's earlier outputs, by key. Reading their receipts also spares hashing the inputs."""

    def __init__(self, folder: Path, split: str) -> None:
        self._folder, self._split, self._kept = folder, split, _kept_folder(folder, split)
        self._map = lru_cache(16)(self._open)

    def __reduce__(self) -> tuple[type["Earlier"], tuple[Path, str]]:
        return Earlier, (self._folder, self._split)  # A node reads the receipts itself.

    @cached_property
    def _places(self) -> dict[str, tuple[Receipt, int]]:
        kept = (read_receipt(self._kept, name) for name in receipts_in(self._kept))
        return {
            key: (receipt, index)
            for receipt in filter(None, [*rank_receipts(self._folder, self._split), *kept])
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

    def _open(self, stamp: Stamp, first_key: str) -> NDArray[np.uint8] | None:
        # Another rank may replace the file at any moment, so it is checked after it is opened.
        for path in (stamp.path, str(self._kept / f"{stamp.digest}{first_key}")):
            with suppress(OSError, ValueError):
                data = np.asarray(np.memmap(path, np.uint8, "r"))
                if same_content(stamp._replace(path=path), look_at(path)):
                    return data
        return None
