"""Joins a split's ranks into the files that training reads."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

from kmassets.core.addresses import address_behind
from kmassets.core.corpus import Utterance
from kmassets.core.errors import InputError
from kmassets.corpus.corpus import Corpus
from kmassets.corpus.manifests import write_manifest
from kmassets.corpus.training_audio import AUDIO_FOLDER, TrainingAudio, lost_audio
from kmassets.execution.executor import Executor
from kmassets.formats.label_forms import FORM_NAMES
from kmassets.formats.labels import LABEL_FORMS
from kmassets.formats.labels.characters import require_characters
from kmassets.formats.labels.km import of_stream, read_km, separate_streams
from kmassets.formats.labels.tables import TABLE_FORMS
from kmassets.stages.label.folder import require_claim
from kmassets.stages.label.result import LabelFacts, Labels, SubwordFacts, utterances_of
from kmassets.stages.label.tokens import write_tokens
from kmassets.stages.rank_files import RankFiles
from kmassets.stages.work import Work, work_of
from kmassets.store.receipt import Receipt, read_receipt
from kmassets.store.settings import Settings
from kmassets.store.task import Draft, Task


def check_forms(corpus: Corpus, forms: Sequence[str], k: int) -> None:
    """Refuse, before any labelling, forms that cannot name this split's utterances."""
    for name in (name for name in forms if name not in TABLE_FORMS):
        if name not in LABEL_FORMS:
            raise InputError(f"form {name!r}", "there is no such form", f"Choose from {', '.join(sorted(FORM_NAMES))}")
        if name == "asr2":
            require_characters(k, "form 'asr2'")
        if LABEL_FORMS[name].needs_names and corpus.utterances is None:
            raise InputError(corpus.source, f"names no utterances, as the {name} form must", "Give a manifest")
        LABEL_FORMS[name].check(corpus.utterances or ())


def check_audio(corpus: Corpus, folder: Path) -> None:
    """Refuse, before any labelling, to write audio that there is none of, or that fairseq could not reach."""
    if corpus.utterances is None or corpus.shard(0).root is None:
        raise InputError(corpus.source, "names no audio to write", "Give a manifest, or leave out --write-audio")
    if address := address_behind(folder):
        raise InputError(address, "is an address, and fairseq loads audio from a disk", "Label into a folder")


def _write_audio(
    draft: Draft, executor: Executor, labels: Labels, utterances: Sequence[Utterance], source: Path
) -> tuple[tuple[str, bool], tuple[int, int]]:
    """Write the audio that fairseq lacks, and its manifest. Return that, and the counts of ``LabelFacts.audio``."""
    folder, first = labels.ranks[0].folder, labels.ranks[0].facts
    audio = TrainingAudio(folder / AUDIO_FOLDER, first.kind.options.get("channels", "mean"), draft.digests)
    rows = audio.loadable(utterances, executor)
    opening = list(islice(rows, 1))
    root = str(audio.folder) if audio.listed else first.root  # Any file outside it keeps its whole path.
    manifest = write_manifest(draft, folder, first.split, utterances, root, source, chain(opening, rows))
    if audio.listed:
        write_manifest(draft, folder, first.split, utterances, None, source)  # Without a root, it lists the ids.
    return manifest, (audio.listed, audio.written)


def _lost(receipt: Receipt[LabelFacts]) -> str | None:
    """What has happened to the files that are not its outputs: the user's own manifest, and the written audio."""
    folder, manifest = receipt.folder, receipt.facts.manifest
    if manifest and not (folder / manifest).exists():
        return f"{manifest} was deleted"
    if manifest and receipt.facts.audio and manifest in receipt.record.outputs:
        return lost_audio(folder / manifest, folder / AUDIO_FOLDER)
    return None


def _join(ranks: Sequence[Receipt[LabelFacts]], paths: Sequence[Path]) -> None:
    """Join the ranks' files into one for each stream."""
    if len(paths) > 1:
        separate_streams(chain.from_iterable(read_km(receipt.paths[0]) for receipt in ranks), paths)
    else:
        with paths[0].open("wb") as file:
            for receipt in ranks:
                with receipt.paths[0].open("rb") as part:
                    shutil.copyfileobj(part, file, 2**20)
    for receipt in ranks:
        receipt.require_intact()


def merge(
    labels: Labels, forms: Sequence[str] = (), *, write_audio: bool = False, model: Receipt[SubwordFacts] | None = None
) -> Work[Labels]:
    """Plan to join all ranks into ``{split}.km`` or a file for each stream, with the manifest and any other forms.

    :param write_audio: also write the utterances that fairseq cannot load as they lie, and list those files instead.
    :param model: also write the tokens of these subwords.
    """
    joining = _merge(labels, [form for form in forms if form not in TABLE_FORMS], write_audio=write_audio)
    tokens = write_tokens(labels, forms, model)

    def result() -> Labels:
        merged, own = joining.result(), tokens.result()
        receipts = [merged.receipts[0], *(own.receipts if own.tokens else ()), *labels.ranks]
        return replace(own, receipts=receipts, merged=merged.merged)

    return Work([*joining.tasks, *tokens.tasks], lambda executor: (joining.do(executor), tokens.do(executor)), result)


def _merge(labels: Labels, forms: Sequence[str], *, write_audio: bool) -> Work[Labels]:
    corpus, ranks, first = labels.source, labels.ranks, labels.ranks[0].facts
    assert corpus is not None  # noqa: S101
    folder, split = ranks[0].folder, corpus.split
    files, name = RankFiles(folder, split, corpus.nshard, ".km"), f"{split}.km"
    # Forms that an earlier call asked for are kept up to date too, rather than deleted or left to mismatch.
    earlier = last.facts.forms if (last := read_receipt(folder, name, LabelFacts)) else []
    streams = {of_stream(split, stream): k for stream, k in labels.streams.items()}
    some = next(iter(streams.items()))
    present = (form for form in earlier if (folder / LABEL_FORMS[form].file_names(*some)[0]).exists())
    forms, audio_folder = sorted({*forms, *present}), folder / AUDIO_FOLDER
    write_audio = write_audio or bool(last and last.facts.audio and first.root and audio_folder.exists())

    def write(draft: Draft, executor: Executor) -> LabelFacts:
        check_forms(corpus, forms, labels.k)
        if write_audio:
            check_audio(corpus, folder)
        labels.require_frames()
        merged, utterances = list(map(draft.path, outputs)), utterances_of(ranks)
        manifest, suits, audio = None, True, None
        _join(ranks, merged)
        if utterances is not None and write_audio:
            (manifest, suits), audio = _write_audio(draft, executor, labels, utterances, corpus.source)
        elif utterances is not None:
            manifest, suits = write_manifest(draft, folder, split, utterances, first.root, corpus.source)
        for form in map(LABEL_FORMS.__getitem__, forms):
            for km, (stem, k) in zip(merged, streams.items(), strict=True):
                form.write(km, utterances, [draft.path(file) for file in form.file_names(stem, k)])
        require_claim(folder, labels.codebook)
        files.forget_earlier(executor.overwrite)
        return replace(
            first,
            lines=len(labels),
            blank_lines=sum(receipt.facts.blank_lines for receipt in ranks),
            frames=labels.frames,
            without_codebook=dict(labels.without_codebook),
            reused_frames=0,
            ranks=labels.rank_digests,
            forms=list(forms),
            manifest=manifest,
            audio=audio,
            manifest_suits=suits,
        )

    def inputs() -> Iterator[str]:
        return chain(known, (utterance.path for utterance in (write_audio and utterances_of(ranks)) or ()))

    def recheck(receipt: Receipt[LabelFacts]) -> str | None:
        return _lost(receipt) or files.leftovers()

    settings = Settings.of_kind(codebook=labels.codebook, split=split)
    settings |= Settings.of(
        forms=forms, ranks=labels.id, root=first.root, audio=str(audio_folder) if write_audio else None
    )
    known = {path: stamp for receipt in ranks for path, stamp in receipt.stamps.items()}
    outputs = [path.name for path in labels.files.values()]
    task = Task(folder, name, LabelFacts, "labels", settings, inputs, outputs=outputs, known=known, recheck=recheck)
    task.hash_limit = 0 if write_audio else None  # Only the recordings that get copies are read.
    return work_of(task, write, lambda own: replace(labels, receipts=[own, *ranks], merged=own), on_device=False)
