"""Keeps a folder of labels to one codebook."""

from pathlib import Path

from kmassets.core.errors import InputError
from kmassets.formats.labels.km import DICTIONARY_NAME, dictionary_text
from kmassets.stages.job import Job
from kmassets.stages.label.codebook import LabelCodebook
from kmassets.stages.reuse import keep, remove
from kmassets.store.receipt import Facts, Receipt, read_receipt, receipts_in
from kmassets.store.task import Draft, Task


def claim_folder(folder: Path, codebook: LabelCodebook, job: Job, *, replace: bool, dictionary: bool) -> Receipt:
    """Write the dictionary, whose receipt names the folder's codebook. Labels of another are refused or removed."""

    def write(draft: Draft) -> Facts:
        names = (name for name in receipts_in(task.folder) if name != DICTIONARY_NAME)
        receipts = [receipt for name in names if (receipt := read_receipt(task.folder, name))]
        others = [receipt for receipt in receipts if receipt.settings.get("labels_of", codebook.id) != codebook.id]
        if not replace:
            _refuse_other_codebooks(folder, others, codebook)
        if not replace and dictionary:  # Without one we stand in a recipe, which writes its own files here.
            _refuse_foreign_labels(task.folder, receipts)
        for other in sorted(others, key=lambda receipt: "keys" in receipt.facts):  # Merged files first.
            keep(other)
            remove(other)
        if dictionary:
            draft.path(DICTIONARY_NAME).write_bytes(dictionary_text(codebook.k).encode())
        return {}

    if (claim := read_receipt(folder, DICTIONARY_NAME)) and claim.settings["codebook"] == codebook.id:
        dictionary |= claim.settings["written"]  # It still matches, so it is not taken away.
    task = Task(folder, DICTIONARY_NAME, {"codebook": codebook.id, "k": codebook.k, "written": dictionary})
    return job.ensure(task, write)


def _refuse_other_codebooks(folder: Path, others: list[Receipt], codebook: LabelCodebook) -> None:
    for other in others:
        if path := next((path for path in other.paths if path.exists()), None):
            cause = f"holds labels of the codebook {other.settings['labels_of']}, such as {path.name}"
            remedy = "Choose another folder, or pass --replace to remove all of that codebook's labels there"
            raise InputError(folder, f"{cause}, and {codebook.path} is {codebook.id}", remedy)


def _refuse_foreign_labels(folder: Path, receipts: list[Receipt]) -> None:
    """They would be overwritten, or left beside labels and a dictionary that may not be of their codebook."""
    ours = {path for receipt in receipts for path in receipt.paths}
    if foreign := sorted(set(folder.glob("[!.]*.km")) - ours):
        cause = f"holds labels that kmassets did not write, such as {foreign[0].name}"
        raise InputError(folder, cause, "Choose another folder, or pass --replace to overwrite files of the same name")


def require_claim(folder: Path, codebook: LabelCodebook) -> None:
    """Stop if another run has meanwhile given the folder to another codebook."""
    claim = read_receipt(folder, DICTIONARY_NAME)
    if claim and claim.settings["codebook"] != codebook.id:
        cause = f"another run is labelling here with the codebook {claim.settings['codebook']}"
        raise InputError(folder, cause, "Run again when it has finished, or choose another folder")
