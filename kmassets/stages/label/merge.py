"""A split's ranks joined into the files that training reads."""

import shutil
from collections import Counter
from collections.abc import Sequence

from kmassets.core.errors import InputError
from kmassets.formats.labels import LABEL_FORMS
from kmassets.stages.job import Job
from kmassets.stages.label.codebook import LabelCodebook
from kmassets.stages.label.folder import require_claim
from kmassets.stages.manifests import utterances_of, write_manifest
from kmassets.stages.reuse import Series
from kmassets.stages.splits import Split
from kmassets.store.receipt import Facts, Receipt, read_receipt
from kmassets.store.stamps import digest_of
from kmassets.store.task import Draft, Task


def check_forms(split: Split, forms: Sequence[str]) -> None:
    """Refuse, before any labelling, forms that cannot name this split's utterances."""
    for form in (LABEL_FORMS[name] for name in forms):
        shards = split.shards()
        if form.needs_names and any(shard.utterances is None for shard in shards):
            raise InputError(split.source, f"names no utterances, as the {form.name} form must", "Give a manifest")
        form.check([utterance for shard in shards for utterance in shard.utterances or ()])


def merge_ranks(
    split: Split, ranks: Sequence[Receipt], codebook: LabelCodebook, job: Job, forms: Sequence[str] = ()
) -> Receipt:
    """Write ``{split}.km``, its manifest and any other forms, from the receipts of all ranks in order."""
    # Forms that an earlier call asked for are kept up to date too, rather than deleted or left to mismatch.
    folder = ranks[0].folder
    earlier = last.settings.get("forms", []) if (last := read_receipt(folder, f"{split.name}.km")) else []
    present = (name for name in earlier if (folder / LABEL_FORMS[name].file_names(split.name, codebook.k)[0]).exists())
    forms = sorted({*forms, *present})

    def write(draft: Draft) -> Facts:
        check_forms(split, forms)
        totals = {key: sum(receipt.facts[key] for receipt in ranks) for key in ("lines", "blank_lines", "frames")}
        uncovered = sum((Counter(receipt.facts["without_codebook"]) for receipt in ranks), Counter[str]())
        if not totals["frames"] and not uncovered:
            raise split.no_frames()
        merged = draft.path(f"{split.name}.km")
        with merged.open("wb") as file:
            for receipt in ranks:
                with receipt.paths[0].open("rb") as part:
                    shutil.copyfileobj(part, file, 2**20)
        write_manifest(draft, task, split.name, ranks)
        for name in forms:
            paths = [draft.path(file) for file in LABEL_FORMS[name].file_names(split.name, codebook.k)]
            LABEL_FORMS[name].write(merged, utterances_of(ranks), paths)
        require_claim(task.folder, codebook)
        described = {key: ranks[0].facts[key] for key in ("front_end", "rate")}
        return totals | described | {"codebook": codebook.id, "k": codebook.k, "without_codebook": uncovered}

    settings = {
        "labels_of": codebook.id,
        "split": split.name,
        "forms": forms,
        "ranks": digest_of([(receipt.settings, receipt.inputs_digest) for receipt in ranks]),
    }
    task = Task(folder, f"{split.name}.km", settings, [str(receipt.paths[0]) for receipt in ranks])
    receipt = job.ensure(task, write)
    if not job.only_check:
        Series.of(ranks[0]).forget_earlier(split.nshard)
    return receipt
