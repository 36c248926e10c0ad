"""Speakers' codebooks that wait for the others, kept so that a failure or a kill loses next to nothing."""

import time
import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from kmassets.core.codebook import Codebook
from kmassets.core.errors import InputError
from kmassets.formats.codebooks import CODEBOOK_FORMATS, read_codebook
from kmassets.store.atomic import replacing

_UNSTORED_SECONDS = 2  # A small speaker is fitted sooner than a file reaches the disk, so many share one.
_HELD_BYTES = 2**24


class FinishedSpeakers:
    """Codebooks by key, including those that earlier runs left in the folder."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._stored_at, self._room = folder, time.monotonic(), _HELD_BYTES
        self._held: dict[str, Codebook] = {}
        self._unstored: dict[str, Codebook] = {}
        self._unstored_bytes = 0
        self._paths: dict[str, Path] = {}
        self._open: tuple[Path, Mapping[str, Codebook]] | None = None
        for path in folder.glob("*.npz"):
            with suppress(InputError):
                self._paths |= dict.fromkeys(self._read(path), path)

    def __contains__(self, key: str) -> bool:
        return key in self._unstored or key in self._paths

    def __getitem__(self, key: str) -> Codebook:
        return self._held.get(key) or self._unstored.get(key) or self._read(self._paths[key])[key]

    def add(self, key: str, codebook: Codebook) -> None:
        """Take a finished codebook. It reaches the disk within seconds, together with its neighbours."""
        self._unstored[key] = codebook
        self._room -= codebook.centroids.nbytes
        self._unstored_bytes += codebook.centroids.nbytes
        if self._room >= 0:
            self._held[key] = codebook
        if self._unstored_bytes > _HELD_BYTES or time.monotonic() - self._stored_at >= _UNSTORED_SECONDS:
            self.store()

    def store(self) -> None:
        """Put on the disk what is not there yet."""
        if self._unstored:
            with replacing(path := self._folder / f"{uuid.uuid4().hex}.npz") as temporary:
                CODEBOOK_FORMATS["npz"].write(temporary, self._unstored)
            self._paths |= dict.fromkeys(self._unstored, path)
        self._unstored, self._unstored_bytes, self._stored_at = {}, 0, time.monotonic()

    def _read(self, path: Path) -> Mapping[str, Codebook]:
        if self._open is None or self._open[0] != path:
            content = read_codebook(path)
            self._open = path, {path.stem: content} if isinstance(content, Codebook) else content
        return self._open[1]
