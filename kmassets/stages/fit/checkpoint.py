"""A long fit's progress on disk, so that a killed one resumes to the same result."""

import time
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np

from kmassets.core.kmeans.state import Progress
from kmassets.store.atomic import PRIVATE, replacing
from kmassets.store.stamps import digest_of, look_at
from kmassets.store.task import Task


class Checkpoint:
    """It belongs to one task, and counts only while that task's settings and inputs stay as they were."""

    def __init__(self, task: Task, seconds: float, purpose: object = None) -> None:
        self.folder: Path = task.folder / PRIVATE / "checkpoints" / task.name
        """Also for other work that should outlive a kill, such as an extracted sample."""
        self._path, self._seconds, self._saved = self.folder / "fit.npz", seconds, time.monotonic()
        self._key = digest_of([task.settings, purpose, [look_at(path)[:3] for path in task.inputs]])

    def load(self) -> Progress | None:
        """None if there is nothing to resume."""
        with suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile), np.load(self._path) as arrays:
            if arrays["key"] == self._key:
                return Progress.from_arrays(arrays)
        return None

    def offer(self, progress: Progress) -> None:
        """Store it if the last one is old enough."""
        if time.monotonic() - self._saved >= self._seconds:
            with replacing(self._path) as temporary, temporary.open("wb") as file:
                np.savez(file, key=self._key, **progress.to_arrays())  # type: ignore[arg-type]
            self._saved = time.monotonic()
