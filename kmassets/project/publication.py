"""A copy of a project's label set and its codebook in object storage, for training that runs elsewhere."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from kmassets.core import objects
from kmassets.core.errors import InputError
from kmassets.execution.executor import Executor
from kmassets.stages.label.sets import LabelSet
from kmassets.stages.work import Work
from kmassets.store.ownership import SEAL, Overwrite
from kmassets.store.receipt import Receipt, receipt_path
from kmassets.store.remote import has_content, refusals, upload
from kmassets.store.settings import Settings
from kmassets.store.task import Draft, Task


@dataclass(frozen=True)
class _Facts:
    versions: dict[str, int]
    """Of the objects, by their addresses."""


def with_publication(labels: Work[LabelSet], address: str, codebook: Path, folder: Path) -> Work[LabelSet]:
    """The work of a label set, and then its copy under ``address``. The note of that is kept in ``folder``."""
    own = labels.tasks[0].folder

    def changed(receipt: Receipt[_Facts]) -> Iterator[str]:
        for name, version in receipt.facts.versions.items():
            with refusals():
                status = objects.file_at(name)
            if not status or status.version != version:
                yield f"{name} was {'replaced' if status else 'deleted'}"

    def send(_draft: Draft, executor: Executor) -> _Facts:
        files = {f"{address}/{codebook.name}": codebook}
        files |= {f"{address}/{path.relative_to(own.parent).as_posix()}": path for path in labels.result().paths}
        seal = receipt_path(own, SEAL)
        with refusals():
            new = [name for name, path in files.items() if not has_content(name, path)]
            if executor.overwrite < Overwrite.ANYTHING and (taken := next(filter(objects.file_at, new), None)):
                raise InputError(taken, "is there already, with other content", "Publish elsewhere, or pass --replace")
            for name in new:
                upload(files[name], name)
            upload(seal, f"{address}/{seal.relative_to(own.parent).as_posix()}")  # Last: it says that all is there.
            objects.forget()
            return _Facts({name: objects.stat(name).version for name in files})

    task = Task(folder, "published", _Facts, "a note", Settings.of(set=own.name, address=address))
    task.recheck = lambda receipt: next(changed(receipt), None)

    def do(executor: Executor) -> None:
        labels.do(executor)
        task.ensure(lambda draft: send(draft, executor))

    return Work([*labels.tasks, task], do, labels.result)
