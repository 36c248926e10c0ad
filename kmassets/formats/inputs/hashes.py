"""Find repeated and missing names among millions, keeping only an 8-byte hash of each."""

from array import array
from collections.abc import Callable, Iterable
from itertools import compress

import numpy as np

from kmassets.core.arrays import Int64s
from kmassets.formats.inputs.packed import batches


class Hashes:
    """The 64-bit hashes of some names."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        self._hashes = array("q", map(hash, names))

    def add(self, name: str) -> None:
        """Add one name."""
        self._hashes.append(hash(name))

    def update(self, names: Iterable[str]) -> None:
        """Add several names."""
        self._hashes.extend(map(hash, names))

    def repeated(self) -> set[int]:
        """The hashes that came more than once. Only names with these need be compared."""
        hashes = self._sorted()
        return set(hashes[1:][hashes[1:] == hashes[:-1]].tolist())

    def lacking(self, items: Iterable[str], name_of: Callable[[str], str] = str) -> list[str]:
        """The items whose names never came. For counts only, since two names may share a hash, however seldom."""
        if not self._hashes:
            return list(items)
        hashes, lacking = self._sorted(), list[str]()
        for batch in batches(items):
            sought = np.fromiter(map(hash, map(name_of, batch)), np.int64)
            lacking += compress(batch, (hashes.take(hashes.searchsorted(sought), mode="clip") != sought).tolist())
        return lacking

    def _sorted(self) -> Int64s:
        hashes = np.frombuffer(self._hashes, np.int64)
        hashes.sort()
        return hashes
