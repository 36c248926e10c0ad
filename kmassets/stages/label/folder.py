"""Keeps a folder of labels to one codebook. The receipt of its dictionary says which."""

from pathlib import Path

from kmassets.core.codebook import FrameKind
from kmassets.core.errors import InputError
from kmassets.core.wording import named
from kmassets.execution.executor import Executor
from kmassets.formats.labels.km import DICTIONARY_NAME, dictionary_name, dictionary_text
from kmassets.frontends.kinds import difference
from kmassets.stages.carry_over import keep
from kmassets.stages.codebooks import Codebooks
from kmassets.stages.label.result import SUBWORDS, LabelFacts, SubwordFacts, TokenFacts
from kmassets.stages.rank_files import RankFiles
from kmassets.stages.work import Result, Work, plain, work_of
from kmassets.store.ownership import Claim, Overwrite, is_unreadable, require_replaceable
from kmassets.store.receipt import NoFacts, read_receipt, receipts_in
from kmassets.store.remote import paths_in
from kmassets.store.settings import Settings
from kmassets.store.task import Draft, Task


def claim_folder(folder: Path, codebooks: Codebooks, *, dictionary: bool = True) -> Work[Result]:
    """Plan to give a folder to a codebook: write its dictionary, and remove any labels of another codebook."""

    def write(draft: Draft, executor: Executor) -> NoFacts:
        names = receipts_in(task.folder)
        receipts = [receipt for name in names if (receipt := read_receipt(task.folder, name, LabelFacts))]
        others = [receipt for receipt in receipts if receipt.facts.codebook != codebooks.id]
        ours = {name for receipt in receipts for name in receipt.record.outputs}
        # They would be left beside a dictionary that may not be of their codebook.
        strays = sorted({path.name for path in paths_in(task.folder) if path.match("[!.]*.km")} - ours)
        files = dict.fromkeys(name for name in strays if not is_unreadable(task.folder, name))
        claim = Claim(task.folder, "labels", Settings.of_kind(codebook=codebooks.id))
        require_replaceable(claim, executor.overwrite, others, files)
        tokens = [read_receipt(task.folder, name, TokenFacts) for name in names]
        for made in (*tokens, read_receipt(task.folder, SUBWORDS, SubwordFacts)):
            if made and made.facts.codebook != codebooks.id:
                made.discard(edited=bool(executor.overwrite))
        for other in sorted(others, key=lambda receipt: not receipt.facts.ranks):  # Merged files first.
            keep(other, RankFiles(task.folder, other.facts.split, 1, ".km"))
            other.discard(edited=bool(executor.overwrite))
        if others and executor.overwrite == Overwrite.ANYTHING:
            splits = sorted({other.facts.split for other in others})
            executor.reporter.note(f"Removed the labels of {named(splits)}, which were another codebook's.")
        for stream, k in (codebooks.streams or {"": codebooks.k}).items() if dictionary else ():
            draft.path(dictionary_name(stream)).write_bytes(dictionary_text(k).encode())
        return NoFacts()

    settings = Settings.of(codebook=codebooks.id, k=codebooks.k, written=dictionary or None)
    task = Task(folder, DICTIONARY_NAME, NoFacts, "a dictionary", settings)
    return work_of(task, write, plain, on_device=False)


def require_claim(folder: Path, codebook: str) -> None:
    """Stop if another run has meanwhile given the folder to another codebook."""
    claim = read_receipt(folder, DICTIONARY_NAME, NoFacts)
    if claim and Settings.of(codebook=codebook).change_since(claim.record.settings):
        cause = "another run is labelling here with another codebook"
        raise InputError(folder, cause, "Run again when it has finished, or choose another folder")


def require_same_frames(folder: Path, split: str, kind: FrameKind, executor: Executor) -> None:
    """Refuse frames of another front end than the folder's other splits had, for a codebook that names none."""
    for manifest in paths_in(folder) if kind.front_end and executor.overwrite != Overwrite.OUR_OWN else ():
        is_other = manifest.suffix in {".tsv", ".ids"} and manifest.stem != split
        other = read_receipt(folder, f"{manifest.stem}.km", LabelFacts) if is_other else None
        if other and other.facts.kind.front_end and (differs := difference(other.facts.kind, kind)):
            cause = f"its labels of {other.facts.split} are from frames of {differs[0]}, and these are {differs[1]}"
            if not executor.overwrite:
                raise InputError(folder, cause, "Give every split the same front end, or pass --replace")
            executor.reporter.note(f"Label {other.facts.split} again: it is still from frames of {differs[0]}.")
