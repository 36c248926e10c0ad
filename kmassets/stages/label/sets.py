"""Finished sets of labels at paths that never change, for training runs that read them for days."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kmassets.core.errors import InputError
from kmassets.core.wording import shown
from kmassets.execution.executor import Executor
from kmassets.formats.labels.km import dictionary_name
from kmassets.stages.label.result import Labels
from kmassets.stages.work import Result, Work
from kmassets.store.atomic import PRIVATE, making_folder, remove_folder
from kmassets.store.locks import locked
from kmassets.store.ownership import SEAL
from kmassets.store.receipt import NoFacts, read_receipt
from kmassets.store.settings import Settings
from kmassets.store.stamps import digest_of, hash_file
from kmassets.store.task import Draft, Task

_ORDER = "latest"


@dataclass(frozen=True)
class SetFacts:
    """What the receipt of a label set says of it."""

    codebook: str
    rate: float | None
    splits: list[str]


@dataclass(frozen=True, repr=False, eq=False)
class LabelSet(Result):
    """A folder with a copy of every split's labels from one codebook, and their manifests and dictionary.

    It never changes, so a training run can go on reading it while the project makes newer labels.
    """

    path: Path
    """The folder to train on: give it to fairseq as ``task.data`` and ``task.label_dir``."""
    splits: Sequence[Labels]

    @property
    def id(self) -> str:
        """A digest of the labels, wherever their audio lies."""
        return digest_of([labels.id for labels in self.splits])

    @property
    def rate(self) -> float | None:
        """The number of labels for each second of audio, which is fairseq's ``label_rate``. None if it is unknown."""
        return self.splits[0].rate

    def describe(self) -> Iterator[str]:
        """See ``Result``."""
        is_ready = not any(labels.obstacles() for labels in self.splits)
        opening = "Train on this copy of the labels, which" if is_ready else "This copy of the labels"
        yield f"{opening} will never change: {shown(self.path)}"


def publish_labels(folder: Path, splits: Sequence[Labels]) -> Work[LabelSet]:
    """Plan to copy all splits' merged files to a folder named by their content. Links would share later edits."""
    merged = [labels.merged for labels in splits if labels.merged]
    source, codebook = merged[0].folder, splits[0].codebook
    tokens = [receipt for labels in splits for receipt in (labels.tokens, labels.model) if receipt]
    content = {name: stamp.digest for receipt in (*merged, *tokens) for name, stamp in receipt.record.outputs.items()}
    for name in filter(
        None, [*map(dictionary_name, splits[0].streams), *(receipt.facts.manifest for receipt in merged)]
    ):
        content[name] = content.get(name) or hash_file(source / name)  # A manifest may be the user's own.
    final = folder / f"{codebook}-{digest_of(content)[:8]}"
    task = Task(final, SEAL, SetFacts, SEAL, Settings.of(codebook=codebook, files=content))
    order = Task(folder, _ORDER, NoFacts, "a note", Settings.of(set=final.name))

    def copy(draft: Draft) -> SetFacts:
        for name, digest in content.items():
            shutil.copyfile(source / name, draft.path(name))
            if hash_file(draft.path(name)) != digest:
                raise InputError(source / name, "changed while it was being copied", "Run again")
        return SetFacts(codebook, splits[0].rate, [receipt.facts.split for receipt in merged])

    def do(executor: Executor) -> None:
        if task.why_stale():
            with locked(folder, "sets"):
                if not final.exists():  # It is made out of sight, so that it is whole from the moment it has its name.
                    with making_folder(final) as unfinished:
                        replace(task, folder=unfinished).ensure(copy)
                task.ensure(copy, executor.overwrite)
        order.ensure(lambda _draft: NoFacts())

    return Work([task, order], do, lambda: LabelSet([task.receipt], None, final, splits))


def label_sets(folder: Path) -> list[Path]:
    """The label sets in a folder, oldest first. The one that was last published counts as the newest."""
    latest = read_receipt(folder, _ORDER, NoFacts)

    def age(path: Path) -> tuple[bool, int]:
        is_latest = latest is not None and not Settings.of(set=path.name).change_since(latest.record.settings)
        return is_latest, max((file.stat().st_mtime_ns for file in path.glob("*.km")), default=0)

    return sorted((receipt.parents[1] for receipt in folder.glob(f"[!.]*/{PRIVATE}/{SEAL}.json")), key=age)


def remove_label_set(path: Path) -> None:
    """Delete a label set, so that a kill never leaves a part of it under its name."""
    with locked(path.parent, "sets"):
        remove_folder(path)
