"""A long fit's progress on disk, so that a killed one resumes to the same result."""

import copy
import shutil
import time
import zipfile
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from kmassets.core.errors import InputError
from kmassets.core.kmeans.state import Progress
from kmassets.execution.executor import Executor
from kmassets.stages.work import Result, Work
from kmassets.store.atomic import PRIVATE, replacing
from kmassets.store.locks import locked
from kmassets.store.stamps import digest_of, look_at
from kmassets.store.task import Task

R = TypeVar("R", bound=Result)


def unfinished_folder(task: Task[Any]) -> Path:
    """The folder for any part of a task's work that should outlive a kill, such as an extracted sample."""
    return task.folder / PRIVATE / "checkpoints" / task.name


def resumable(work: Work[R], *folders: Path) -> Work[R]:
    """The work of one task, made to remove its unfinished parts once it is done and no other run uses them."""
    (task,) = work.tasks

    def do(executor: Executor) -> None:
        work.do(executor)
        if left := [folder for folder in (unfinished_folder(task), *folders) if folder.exists()]:
            with suppress(InputError), ExitStack() as locks:
                locks.enter_context(locked(task.folder, task.name, wait=False))
                for folder in folders:
                    locks.enter_context(using(folder, wait=False))
                for folder in left:
                    shutil.rmtree(folder, ignore_errors=True)

    return replace(work, do=do)


def using(folder: Path, *, wait: bool = True) -> AbstractContextManager[None]:
    """Lock a folder that several tasks share."""
    return locked(folder.parent, folder.name, wait=wait)


class SavedProgress:
    """A fit's checkpoint file. It counts only while its task's settings and inputs stay as they were."""

    def __init__(self, task: Task[Any], seconds: float, purpose: object = None) -> None:
        self._path, self._seconds, self._saved = unfinished_folder(task) / "fit.npz", seconds, time.monotonic()
        self._key = digest_of([task.settings.stated, purpose, [look_at(path) for path in task.inputs()]])

    def of_part(self, name: str, follows: object) -> "SavedProgress":
        """The checkpoint of one of a task's several fits. It counts only after the same earlier fits."""
        part = copy.copy(self)
        vars(part).update(_path=self._path.with_stem(f"fit-{name}"), _key=digest_of([self._key, follows]))
        return part

    def load(self) -> Progress | None:
        """The saved progress, or None if there is nothing to resume."""
        with suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile), np.load(self._path) as arrays:
            if arrays["key"] == self._key:
                return Progress.from_arrays(arrays)
        return None

    def offer(self, progress: Progress) -> None:
        """Save the progress, if enough time has passed since it was last saved."""
        if time.monotonic() - self._saved >= self._seconds:
            with replacing(self._path) as temporary, temporary.open("wb") as file:
                np.savez(file, key=self._key, **progress.to_arrays())  # type: ignore[arg-type]
            self._saved = time.monotonic()
