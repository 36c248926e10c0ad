"""Finished sets of labels at paths that never change, for training runs that read them for days."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kmassets.core.errors import InputError
from kmassets.formats.labels.km import DICTIONARY_NAME
from kmassets.stages.job import Job
from kmassets.stages.label.codebook import LabelCodebook
from kmassets.store.atomic import PRIVATE, writing_in
from kmassets.store.locks import locked
from kmassets.store.receipt import Facts, Receipt, read_receipt
from kmassets.store.stamps import digest_of, hashed, look_at
from kmassets.store.task import Draft, Task

_RECEIPT = "set"
_ORDER = "latest"


def publish_labels(folder: Path, merged: Sequence[Receipt], codebook: LabelCodebook, job: Job) -> Receipt:
    """Copy all splits' merged files to a folder named by their content. Links would share later edits."""
    source = merged[0].folder
    stamps = [hashed(look_at(str(source / DICTIONARY_NAME))), *(stamp for r in merged for stamp in r.outputs)]
    content = {Path(stamp.path).relative_to(source).as_posix(): stamp.digest for stamp in stamps}
    settings = {"codebook": codebook.id, "files": content}
    final = folder / f"{codebook.id}-{digest_of(content)[:8]}"

    def copy(draft: Draft) -> Facts:
        for name, digest in content.items():
            shutil.copyfile(source / name, draft.path(name))
            if hashed(look_at(str(draft.path(name)))).digest != digest:
                raise InputError(source / name, "changed while it was being copied", "Run again")
        return {"rate": merged[0].facts["rate"], "splits": [receipt.settings["split"] for receipt in merged]}

    if job.only_check:
        receipt = job.ensure(Task(final, _RECEIPT, settings), copy)
    else:
        with locked(folder, "sets"):
            # A new set is made out of sight, so that its folder is whole from the moment it has its name.
            unfinished = folder / PRIVATE / "unfinished"
            shutil.rmtree(unfinished, ignore_errors=True)
            place = final if final.exists() else unfinished
            receipt = job.ensure(Task(place, _RECEIPT, settings), copy)
            if place != final:
                place.rename(final)
                receipt = replace(read_receipt(final, _RECEIPT) or receipt, redone="it is new")
    job.ensure(Task(folder, _ORDER, {"set": final.name}), lambda _draft: {})
    return receipt


def label_sets(folder: Path) -> list[Path]:
    """The sets, oldest first. The one that ``out/labels`` last held counts as the newest."""
    latest = read_receipt(folder, _ORDER)
    made = {path.parents[1]: path.stat().st_mtime_ns for path in folder.glob(f"*/{PRIVATE}/{_RECEIPT}.json")}
    return sorted(made, key=lambda path: (latest is not None and latest.settings["set"] == path.name, made[path]))


def remove_label_set(path: Path) -> None:
    """Its name goes first, so that half a set never looks like a whole one."""
    with locked(path.parent, "sets"), writing_in(path.parent):
        leaving = path.parent / PRIVATE / "leaving"
        shutil.rmtree(leaving, ignore_errors=True)
        path.rename(leaving)
        shutil.rmtree(leaving)
