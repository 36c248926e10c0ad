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
        found = (read_receipt(task.folder, name) for name in receipts_in(task.folder) if name != DICTIONARY_NAME)
        others = [r for r in found if r and r.settings.get("labels_of", codebook.id) != codebook.id]
        present = [(other, path) for other in others for path in other.paths if path.exists()]
        if present and not replace:
            other, path = present[0]
            cause = f"holds labels of the codebook {other.settings['labels_of']}, such as {path.name}"
            remedy = "Choose another folder, or pass --replace to remove all of that codebook's labels there"
            raise InputError(folder, f"{cause}, and {codebook.path} is {codebook.id}", remedy)
        for other in sorted(others, key=lambda receipt: "keys" in receipt.facts):  # Merged files first.
            keep(other, other.settings["split"])
            remove(other)
        if dictionary:
            draft.path(DICTIONARY_NAME).write_bytes(dictionary_text(codebook.k).encode())
        return {}

    task = Task(folder, DICTIONARY_NAME, {"codebook": codebook.id, "k": codebook.k, "written": dictionary})
    return job.ensure(task, write)


def require_claim(folder: Path, codebook: LabelCodebook) -> None:
    """Stop if another run has meanwhile given the folder to another codebook."""
    claim = read_receipt(folder, DICTIONARY_NAME)
    if claim and claim.settings["codebook"] != codebook.id:
        cause = f"another run is labelling here with the codebook {claim.settings['codebook']}"
        raise InputError(folder, cause, "Run again when it has finished, or choose another folder")
