"""A split's ranks joined into the files that training reads."""

import shutil
from collections.abc import Sequence
from dataclasses import replace

from kmassets.core.errors import InputError
from kmassets.corpus.corpus import Corpus
from kmassets.corpus.manifests import write_manifest
from kmassets.execution.executor import Executor
from kmassets.formats.labels import LABEL_FORMS
from kmassets.stages.label.folder import require_claim
from kmassets.stages.label.result import LabelFacts, Labels, utterances_of
from kmassets.stages.rank_files import RankFiles
from kmassets.stages.work import Work, work_of
from kmassets.store.receipt import Receipt, read_receipt
from kmassets.store.settings import Settings
from kmassets.store.task import Draft, Task


def check_forms(corpus: Corpus, forms: Sequence[str]) -> None:
    """Refuse, before any labelling, forms that cannot name this split's utterances."""
    for name in forms:
        if name not in LABEL_FORMS:
            raise InputError(f"form {name!r}", "there is no such form", f"Choose from {', '.join(LABEL_FORMS)}")
        if LABEL_FORMS[name].needs_names and corpus.utterances is None:
            raise InputError(corpus.source, f"names no utterances, as the {name} form must", "Give a manifest")
        LABEL_FORMS[name].check(corpus.utterances or ())


def merge(labels: Labels, forms: Sequence[str] = ()) -> Work[Labels]:
    """``{split}.km``, its manifest and any other forms, from the labels of all ranks."""
    corpus, ranks, first = labels.source, labels.ranks, labels.ranks[0].facts
    assert corpus is not None  # noqa: S101
    folder, split = ranks[0].folder, corpus.split
    files, name = RankFiles(folder, split, corpus.nshard, ".km"), f"{split}.km"
    # Forms that an earlier call asked for are kept up to date too, rather than deleted or left to mismatch.
    earlier = last.facts.forms if (last := read_receipt(folder, name, LabelFacts)) else []
    present = (form for form in earlier if (folder / LABEL_FORMS[form].file_names(split, labels.k)[0]).exists())
    forms = sorted({*forms, *present})

    def write(draft: Draft, executor: Executor) -> LabelFacts:
        check_forms(corpus, forms)
        if not labels.frames and not labels.without_codebook:
            raise replace(corpus, unlisted=()).no_frames(labels.skipped)
        merged, utterances, manifest = draft.path(name), utterances_of(ranks), None
        with merged.open("wb") as file:
            for receipt in ranks:
                with receipt.paths[0].open("rb") as part:
                    shutil.copyfileobj(part, file, 2**20)
                receipt.require_intact()
        if utterances is not None:
            manifest = write_manifest(draft, folder, split, utterances, first.root, corpus.source)
        for form in map(LABEL_FORMS.__getitem__, forms):
            form.write(merged, utterances, [draft.path(file) for file in form.file_names(split, labels.k)])
        require_claim(folder, labels.codebook)
        files.forget_earlier(executor.overwrite)
        return replace(
            first,
            lines=len(labels),
            blank_lines=sum(receipt.facts.blank_lines for receipt in ranks),
            frames=labels.frames,
            without_codebook=dict(labels.without_codebook),
            reused_frames=0,
            ranks=[(file, stamp.digest) for receipt in ranks for file, stamp in receipt.record.outputs.items()],
            forms=list(forms),
            manifest=manifest,
        )

    def recheck(receipt: Receipt[LabelFacts]) -> str | None:
        is_gone = receipt.facts.manifest and not (folder / receipt.facts.manifest).exists()  # It may be the user's.
        return f"{receipt.facts.manifest} was deleted" if is_gone else files.leftovers()

    settings = Settings.of_kind(codebook=labels.codebook, split=split)
    settings |= Settings.of(forms=forms, ranks=labels.id, root=first.root)
    known = {path: stamp for receipt in ranks for path, stamp in receipt.stamps.items()}
    task = Task(folder, name, LabelFacts, "labels", settings, known.keys, outputs=[name], known=known, recheck=recheck)
    return work_of(task, write, lambda own: replace(labels, receipts=[own, *ranks], merged=own), on_device=False)
