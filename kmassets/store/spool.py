"""An array that grows in memory while it is small, and in a file after that."""

import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import numpy as np

from kmassets.core.arrays import Matrix


class Spool:
    """Collects blocks of rows of one type and width. The file has no name, so a killed run leaves nothing."""

    def __init__(self, most_bytes: int, folder: Path) -> None:
        self._room, self._folder = most_bytes // 2, folder  # Joining the blocks doubles them.
        self._blocks: list[Matrix] = []
        self._file: IO[bytes] | None = None
        self._closing = ExitStack()

    def append(self, block: Matrix) -> None:
        """Add a block of rows."""
        self._blocks.append(block)
        self._room -= block.nbytes
        if self._room < 0:
            self._file = self._file or self._closing.enter_context(tempfile.TemporaryFile(dir=self._folder))  # noqa: SIM115
            self._file.writelines(np.ascontiguousarray(held).data for held in self._blocks if held.size)
            self._blocks = [block[:0].copy()]

    def array(self) -> Matrix:
        """All rows, of which there was at least one block. The spool is used up."""
        blocks, self._blocks = self._blocks, []
        if self._file is None:
            return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)
        with self._closing:
            self._file.flush()
            return np.asarray(np.memmap(self._file, blocks[0].dtype, "r")).reshape(-1, blocks[0].shape[1])
