"""Every codebook that a project has labelled with, and the files of the current one."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from kmassets.core.codebook import Codebook, FrameKind
from kmassets.core.errors import InputError
from kmassets.core.files import address_of, as_path
from kmassets.execution.executor import Executor
from kmassets.formats.codebooks import CODEBOOK_FORMATS
from kmassets.formats.codebooks.names import stream_files
from kmassets.frontends.kinds import IDENTITY, same_front_end
from kmassets.stages.codebooks import CodebookFacts, Codebooks, load_codebook
from kmassets.stages.work import Work, work_of
from kmassets.store.atomic import replacing
from kmassets.store.receipt import Receipt
from kmassets.store.settings import Settings
from kmassets.store.task import Draft, Task

_OWN_FILE = "codebook.npz"
_EXPORTS = {"km.bin": "joblib", "centroids.npy": "npy"}


@dataclass(frozen=True)
class History:
    """The folder ``out/models``. The files in its ``history`` are named by codebook id, and never change."""

    folder: Path
    encoder: Callable[[], FrameKind | None]
    """The front end that the settings name. It is asked for only if a codebook names an encoder."""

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
        """Find the file of a codebook that is named by its id, or by a path from ``start``."""
        if address_of(name):
            return as_path(name)
        path = start / os.path.expanduser(name)  # noqa: PTH111  pathlib's raises for an unknown user.
        name = name.strip().lower()
        if re.fullmatch("[0-9a-f]{12}", name) and not path.exists():
            if not self.path(name).exists():
                raise InputError(self.folder, f"keeps no codebook {name}", "List them with `kmassets codebooks`")
            return self.path(name)
        return path

    def find(self, codebook_id: str | None) -> Codebook | None:
        """Load an intact copy of that codebook, if one is left. With no id, load the one last published."""
        kept = _intact(self.path(codebook_id), codebook_id) if codebook_id else None
        return kept or _intact(self.published, codebook_id)

    def keep(self, codebook: Codebook) -> None:
        """Add a codebook, or repair its copy."""
        kept = _intact(self.path(codebook.id), codebook.id)
        if kept and kept.kind == codebook.kind and (kept.fit == codebook.fit or not codebook.fit):
            return
        with replacing(self.path(codebook.id)) as temporary:
            CODEBOOK_FORMATS["npz"].write(temporary, codebook)

    def loss(self, choice: Receipt[CodebookFacts]) -> str | None:
        """A reason to choose again, if no copy of the chosen codebook is left."""
        return None if self.find(choice.facts.codebook) else "its file was deleted or edited"

    def publish(self, codebook_id: str) -> Work[Codebooks]:
        """Write the current codebook's files. Other tools' formats are left out if they would lose a normalisation."""

        def write(draft: Draft, _executor: Executor) -> CodebookFacts:
            codebook = self.find(codebook_id)
            if codebook is None:
                raise InputError(self.path(codebook_id), "was deleted or edited just now", "Run again")
            codebook = replace(codebook, kind=self._located(codebook.kind))
            self.keep(codebook)
            CODEBOOK_FORMATS["npz"].write(draft.path(_OWN_FILE), codebook)
            for export, form in _EXPORTS.items() if codebook.apply == "none" else ():
                for name, stream in stream_files(Path(export), form, codebook).items():
                    CODEBOOK_FORMATS[form].write(draft.path(name), stream)
            return CodebookFacts.of(codebook)

        def recheck(receipt: Receipt[CodebookFacts]) -> str | None:
            kept = _intact(self.path(codebook_id), codebook_id)
            if kept is None:
                return "its copy in the history was deleted or edited"
            return None if self._located(receipt.facts.kind) == receipt.facts.kind else "its encoder has moved"

        settings = Settings.of(codebook=codebook_id)
        task = Task(self.folder, _OWN_FILE, CodebookFacts, "a codebook", settings, recheck=recheck)
        return work_of(task, write, lambda receipt: Codebooks.written(receipt, None), on_device=False)

    def _located(self, kind: FrameKind) -> FrameKind:
        """Update a front end with the place that its encoder is in now."""
        now = self.encoder() if kind.layers else None
        if now is None or now.front_end == kind.front_end or not same_front_end(kind, now):
            return kind
        return replace(
            kind, front_end=now.front_end, options={**kind.options, **{key: now.options[key] for key in IDENTITY}}
        )


def _intact(path: Path, codebook_id: str | None) -> Codebook | None:
    with suppress(InputError):
        codebook = load_codebook(path)
        if codebook_id in {None, codebook.id}:
            return codebook
    return None
