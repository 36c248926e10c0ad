"""Every codebook that a project has labelled with, and the files of the current one."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kmassets.core.errors import InputError
from kmassets.core.model import Model
from kmassets.formats.codebooks import CODEBOOK_FORMATS
from kmassets.stages.codebooks import load_model, model_facts
from kmassets.stages.job import Job
from kmassets.store.atomic import replacing
from kmassets.store.receipt import Facts, Receipt
from kmassets.store.task import Draft, Task

_OWN_FILE = "codebook.npz"
_EXPORTS = {"km.bin": "joblib", "centroids.npy": "npy"}


@dataclass(frozen=True)
class History:
    """``out/models``. Files in its ``history`` folder are named by their codebook's id, and never change."""

    folder: Path

    @property
    def published(self) -> Path:
        """The current codebook's own file."""
        return self.folder / _OWN_FILE

    def path(self, codebook_id: str) -> Path:
        """Where a codebook is kept."""
        return self.folder / "history" / f"{codebook_id}.npz"

    def paths(self) -> list[Path]:
        """All kept codebooks, oldest first."""
        return sorted((self.folder / "history").glob("*.npz"), key=lambda path: path.stat().st_mtime_ns)

    def locate(self, name: str, start: Path) -> Path:
        """The file of an id, or else of a path from ``start``."""
        path = start / os.path.expanduser(name)  # noqa: PTH111  pathlib's raises for an unknown user.
        name = name.strip().lower()
        if re.fullmatch("[0-9a-f]{12}", name) and not path.exists():
            if not self.path(name).exists():
                raise InputError(self.folder, f"keeps no codebook {name}", "List them with `kmassets codebooks`")
            return self.path(name)
        return path

    def find(self, codebook_id: str | None) -> Model | None:
        """That codebook if an intact copy is left. With no id, the one that was last published."""
        kept = _intact(self.path(codebook_id), codebook_id) if codebook_id else None
        return kept or _intact(self.published, codebook_id)

    def keep(self, model: Model) -> None:
        """Add a codebook, or repair its copy."""
        kept = _intact(self.path(model.id), model.id)
        if kept and kept.kind == model.kind and (kept.fit == model.fit or not model.fit):
            return
        with replacing(self.path(model.id)) as temporary:
            CODEBOOK_FORMATS["npz"].write(temporary, model)

    def adopt(self, path: Path, job: Job, check: Callable[[Model], None]) -> Receipt:
        """Take a given codebook as the project's, unless ``check`` refuses it."""

        def take(_draft: Draft) -> Facts:
            model = load_model(path)
            check(model)
            self.keep(model)
            return model_facts(model) | {"decision": "given"}

        task = Task(self.folder, "given", {}, [str(path)])
        return job.ensure(task, take, force=self.loss(task))

    def loss(self, choice: Task) -> str | None:
        """A reason to choose again, if no copy of the chosen codebook is left."""
        if choice.why_stale() is None and choice.last and self.find(choice.last.facts["codebook"]) is None:
            return "its file was deleted or edited"
        return None

    def publish(self, codebook_id: str, job: Job) -> Receipt:
        """Write the codebook for us and for others. Theirs would lose a normalisation, and are then left out."""

        def write(draft: Draft) -> Facts:
            model = self.find(codebook_id)
            if model is None:
                raise InputError(self.path(codebook_id), "was deleted or edited just now", "Run again")
            self.keep(model)
            for name, form in ({_OWN_FILE: "npz"} | (_EXPORTS if model.apply == "none" else {})).items():
                CODEBOOK_FORMATS[form].write(draft.path(name), model)
            return model_facts(model)

        lost = (
            None if _intact(self.path(codebook_id), codebook_id) else "its copy in the history was deleted or edited"
        )
        return job.ensure(Task(self.folder, _OWN_FILE, {"codebook": codebook_id}), write, force=lost)


def _intact(path: Path, codebook_id: str | None) -> Model | None:
    with suppress(InputError):
        model = load_model(path)
        if codebook_id in {None, model.id}:
            return model
    return None
