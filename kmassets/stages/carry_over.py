"""Finds the frames or labels that earlier runs made of an utterance, in any rank, so that they need only be copied."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kmassets.core.arrays import Int64s
from kmassets.core.corpus import STORED_FIELDS, Utterance
from kmassets.core.errors import InputError
from kmassets.corpus.shards.base import utterance_key
from kmassets.stages.rank_files import RankFiles
from kmassets.store.atomic import writing_in
from kmassets.store.receipt import Receipt
from kmassets.store.settings import Settings
from kmassets.store.stamps import Stamp, digest_of, holds, look_at
from kmassets.store.tables import Table

_NEAREST_RANKS = 32
_COLUMNS = (*STORED_FIELDS, "content", "made_by", "first_byte", "end_byte", "frames")


class Carried(NamedTuple):
    """One utterance's part of an earlier output."""

    paths: tuple[str, ...]
    """The path of that output, and the path at which it is kept once its rank is replaced."""
    stamp: Stamp
    first_byte: int
    end_byte: int
    frames: int
    samples: int | None

    def read(self) -> NDArray[np.uint8] | None:
        """The utterance's bytes, or None if the file has gone. It may go at any moment, so it is checked once open."""
        size = self.end_byte - self.first_byte
        for path in self.paths:
            with suppress(OSError, ValueError), open(path, "rb") as file:  # noqa: PTH123
                if self.stamp.fits(look_at(file.fileno())):
                    return np.asarray(np.memmap(file, np.uint8, "r", self.first_byte, size) if size else [], np.uint8)
        return None


def carry_key(utterance: Utterance, content: str | None, made_by: str | None = None) -> str:
    """The key under which an utterance's frames or labels are found. Empty if its file's content is in doubt."""
    return digest_of(f"{utterance_key(utterance, content)} {made_by}".encode()) if content else ""


def keep(receipt: Receipt[object] | None, files: RankFiles) -> None:
    """Link a rank's output aside before it is replaced, since other ranks may still copy from it."""
    if not (receipt and receipt.record.outputs):
        return
    try:
        columns = dict(zip(_COLUMNS, receipt.columns(*_COLUMNS), strict=True))
    except InputError:
        return
    name, stamp = _kept_name(receipt), next(iter(receipt.record.outputs.values()))
    if any(columns["content"]) and holds(receipt.paths[0], stamp):
        with writing_in(files.kept), suppress(OSError):  # Without hard links, there is only less to carry over.
            (files.kept / name).hardlink_to(receipt.paths[0])
        record = replace(receipt.record, outputs={name: stamp}, replaced={}, inputs=Table(), rows=Table.of(columns))
        replace(receipt, folder=files.kept, name=name, record=record).written()


def _kept_name(receipt: Receipt[object]) -> str:
    return f"{receipt.name}@{next(iter(receipt.record.outputs.values())).digest}"


class CarryOver:
    """An index of earlier outputs by utterance. It covers only the ranks near those being made, so it stays small."""

    def __init__(self, files: RankFiles, ranks: Sequence[int], frames: Settings) -> None:
        self._files, self._ranks, self._frames = files, ranks, frames
        self._receipts: list[Receipt[object]] = []
        self._index: tuple[NDArray[np.bytes_], Int64s] | None = None
        self._building = threading.Lock()
        self._located = cache(self._locate)

    def __bool__(self) -> bool:
        return bool(len(self._built()[0]))

    def find(self, keys: Sequence[str]) -> list[Carried | None]:
        """Where each key's bytes lie. None for one that was never made, or whose file was edited or deleted."""
        known, rows = self._built()
        wanted = np.array(keys, known.dtype)
        firsts, ends = (np.searchsorted(known, wanted, side) for side in ("left", "right"))
        found: list[Carried | None] = [None] * len(keys)
        for index in np.flatnonzero(firsts < ends).tolist():
            # After a kill, several receipts may name it, and only one of their files be there.
            for owner, first_byte, end_byte, frames, samples in rows[firsts[index] : ends[index]].tolist():
                if file := self._located(owner):
                    found[index] = Carried(*file, first_byte, end_byte, frames, None if samples < 0 else samples)
                    break
        return found

    def _locate(self, owner: int) -> tuple[tuple[str, ...], Stamp] | None:
        receipt = self._receipts[owner]
        path, stamp = next(iter(receipt.stamps.items()))
        paths = path, str(self._files.kept / _kept_name(receipt))
        for each in paths:
            now = Stamp(*look_at(each)[:2])
            if holds(each, stamp) and now.fits(look_at(each)):
                return paths, now
        return None

    def _built(self) -> tuple[NDArray[np.bytes_], Int64s]:
        with self._building:
            if self._index is None:
                keys, rows = [np.empty(0, "S24")], [np.empty((0, 5), np.int64)]
                for receipt in self._candidates():
                    with suppress(InputError):
                        own = list(_entries(receipt, len(self._receipts)))
                        keys.append(np.array([key for key, _ in own], "S24"))
                        rows.append(np.array([row for _, row in own], np.int64).reshape(-1, 5))
                        self._receipts.append(receipt)
                order = np.argsort(joined := np.concatenate(keys))
                self._index = joined[order], np.concatenate(rows)[order]
            return self._index

    def _candidates(self) -> Iterable[Receipt[object]]:
        """The receipts of the nearest ranks, since an edit to a list moves an utterance only a few ranks along."""
        files, middles = self._files, (np.array(self._ranks) + 0.5) / self._files.nshard
        for folder in (files.folder, files.kept):
            distances = {
                name: max(0, float(np.abs((rank + 0.5) / nshard - middles).min()) - 0.5 / files.nshard)
                for name, (rank, nshard) in files.places(folder).items()
            }
            nearest = sorted(distances, key=distances.__getitem__)
            names = nearest[: _NEAREST_RANKS + sum(not distance for distance in distances.values())]
            for receipt in files.receipts(names, folder):
                if receipt.record.outputs and not self._frames.change_since(receipt.record.settings):
                    yield receipt


def _entries(receipt: Receipt[object], owner: int) -> Iterator[tuple[str, tuple[int, ...]]]:
    for *fields, content, made_by, first_byte, end_byte, frames in zip(*receipt.columns(*_COLUMNS), strict=True):
        if content:
            utterance = Utterance(*fields)
            samples = -1 if utterance.samples is None else utterance.samples
            yield carry_key(utterance, content, made_by), (owner, first_byte, end_byte, frames, samples)
