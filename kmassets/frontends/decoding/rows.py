"""The recordings in a Parquet file.

Its pages are compressed, so no row can be read alone. A row group is unpacked once into a temporary file, from which
all threads take their rows. Only one is unpacked at a time, so memory holds one page however many threads there are.
"""

import tempfile
import threading
import weakref
from collections import OrderedDict
from collections.abc import Hashable
from contextlib import suppress
from functools import lru_cache
from typing import Any

from kmassets.core.errors import KmassetsError
from kmassets.core.locators import Row
from kmassets.core.parquet import cells, contents, leaf_of, open_parquet

KEPT_GROUPS = 32  # Each is an open file.
KEPT_BYTES = 2**30
_ROWS_A_PAGE = 1024  # Arrow's writer looks at the size of a page only after so many.
_COPIES_OF_A_PAGE = 5  # As stored, decompressed, and as a dictionary, with what the allocator holds back.
_KEPT_AT_LEAST = 2  # Threads are on both sides of a boundary.


class _Group:
    """One column of one row group."""

    def __init__(self, path: str, version: Hashable, row: Row) -> None:
        self._file, self._lock = tempfile.TemporaryFile(prefix="kmassets-"), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.edges, self._damage = [0], "the file has no such row"
        try:
            with open_parquet(path, _footer(path, version)) as parquet:
                for values in cells(parquet, row.group, row.column):
                    self._add(*contents(values))
        except OSError as error:  # The rows before the damage are whole.
            if error.errno:
                raise
            self._damage = str(error).partition("\n")[0]

    def _add(self, data: Any, edges: list[int]) -> None:  # noqa: ANN401
        try:
            self._file.write(data[edges[0] : edges[-1]])
            self._file.flush()
        except OSError as error:  # No recording is to blame, so none may be skipped for it.
            raise KmassetsError(f"{tempfile.gettempdir()}: {error.strerror}. Set TMPDIR to a larger folder.") from None
        shift = self.edges[-1] - edges[0]
        self.edges += (edge + shift for edge in edges[1:])

    def read(self, number: int) -> bytes:
        if number + 1 >= len(self.edges):
            raise ValueError(self._damage)
        with self._lock:
            self._file.seek(self.edges[number])
            return self._file.read(self.edges[number + 1] - self.edges[number])


_groups: OrderedDict[Hashable, _Group] = OrderedDict()
_guard, _unpacking = threading.Lock(), threading.Lock()


@lru_cache(4)
def _footer(path: str, _version: Hashable) -> Any:  # noqa: ANN401
    with open_parquet(path) as parquet:
        return parquet.metadata


def read_row(path: str, version: Hashable, row: Row) -> bytes:
    """The bytes in a cell of the file, of which ``version`` names the state. Damage is a ``ValueError``."""
    key = path, version, row.group, row.column
    if not (group := _kept(key)):
        with _unpacking:
            group = _kept(key) or _keep(key, _Group(path, version, row))
    return group.read(row.number)


def working_bytes(path: str, column: str) -> int:
    """The memory that unpacking takes, going by the largest page that a row group could have. 0 if it is damaged."""
    with suppress(OSError, ValueError), open_parquet(path) as parquet:
        leaf, groups = leaf_of(parquet, column), map(parquet.metadata.row_group, range(parquet.num_row_groups))
        pages = (own.column(leaf).total_uncompressed_size // max(1, own.num_rows / _ROWS_A_PAGE) for own in groups)
        return _COPIES_OF_A_PAGE * int(max(pages, default=0))
    return 0


def _kept(key: Hashable) -> _Group | None:
    with _guard:
        if key in _groups:
            _groups.move_to_end(key)
        return _groups.get(key)


def _keep(key: Hashable, group: _Group) -> _Group:
    with _guard:
        _groups[key] = group
        while len(_groups) > _KEPT_AT_LEAST and (
            len(_groups) > KEPT_GROUPS or sum(own.edges[-1] for own in _groups.values()) > KEPT_BYTES
        ):
            _groups.popitem(last=False)
    return group


def release() -> None:
    """Delete the temporary files."""
    with _guard:
        _groups.clear()
    _footer.cache_clear()
