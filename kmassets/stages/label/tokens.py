"""A split's subword tokens, and the tables that hold them. They are redone without the split's input."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count, repeat
from pathlib import Path

import numpy as np

from kmassets.core.corpus import Utterance
from kmassets.execution.executor import Executor
from kmassets.formats.labels.km import KmWriter, of_stream, read_utterances
from kmassets.formats.labels.subwords import Subwords, model_name
from kmassets.formats.labels.tables import TABLE_FORMS, Row, table_name
from kmassets.formats.labels.units import runs
from kmassets.stages.label.folder import require_claim
from kmassets.stages.label.result import (
    SUBWORDS,
    LabelFacts,
    Labels,
    SubwordFacts,
    TokenFacts,
    ranks_of,
    tokens_name,
    utterances_of,
)
from kmassets.stages.work import Work, no_work, work_of
from kmassets.store.receipt import Receipt, read_receipt, receipts_in
from kmassets.store.settings import Settings
from kmassets.store.task import Draft, Task


def _encode(labels: Labels, stream: str, subwords: Subwords, path: Path) -> int:
    """Write a line of tokens for each utterance, and count them."""
    total = 0
    with path.open("wb") as file:
        writer = KmWriter(file)
        for tokens in map(subwords.encode, labels.lines(stream)):
            writer.write(tokens, np.array([len(tokens)]))
            total += len(tokens)
    return total


def _rows(labels: Labels, token_files: Sequence[Path]) -> Iterator[Row]:
    utterances = utterances_of(labels.ranks) or map(Utterance, map(str, count()), repeat(""))
    lines = zip(labels.lines(), *map(read_utterances, token_files), strict=True)
    for utterance, (line, *tokens) in zip(utterances, lines, strict=False):
        of_streams = line.reshape(-1, len(labels.streams)).T
        yield Row(
            utterance.id, utterance.speaker or "", [*(own for each in of_streams for own in runs(each)), *tokens]
        )


def _columns(streams: Sequence[str], *, tokens: bool) -> list[str]:
    ends = [stream and f"_{stream}" for stream in streams]
    return [name + end for end in ends for name in ("units", "durations")] + [f"tokens{end}" for end in ends if tokens]


def _made_with(model: Receipt[SubwordFacts] | None) -> Settings:
    return Settings.of(subwords=model and [stamp.digest for stamp in model.record.outputs.values()])


def write_tokens(labels: Labels, forms: Sequence[str], model: Receipt[SubwordFacts] | None) -> Work[Labels]:
    """Plan to write ``{split}.tokens`` if there is a ``model``, and those of the ``forms`` that are tables."""
    folder, split = labels.ranks[0].folder, labels.ranks[0].facts.split
    last = read_receipt(folder, tokens_name(split), TokenFacts)
    present = [form for form in (last.facts.forms if last else ()) if (folder / table_name(form, split)).exists()]
    forms = sorted(TABLE_FORMS.keys() & {*forms, *present})
    if not (forms or model or last):
        return no_work(labels)
    names = {stream: tokens_name(of_stream(split, stream)) for stream in labels.streams if model}

    def write(draft: Draft, _executor: Executor) -> TokenFacts:
        counts, sizes, files = {}, {}, list(map(draft.path, names.values()))
        for stream, path in zip(names, files, strict=True):
            subwords = Subwords.load(folder / model_name(stream))
            counts[stream], sizes[stream] = _encode(labels, stream, subwords, path), len(subwords)
        for form in forms:
            columns = _columns(list(labels.streams), tokens=bool(model))
            TABLE_FORMS[form](_rows(labels, files), columns, draft.path(table_name(form, split)))
        for receipt in [*labels.ranks, *([model] if model else [])]:
            receipt.require_intact()
        require_claim(folder, labels.codebook)
        if model is None and split == "train" and (unwanted := read_receipt(folder, SUBWORDS, SubwordFacts)):
            unwanted.discard()
        return TokenFacts(labels.codebook, labels.rank_digests, list(forms), counts, sizes)

    def result(own: Receipt[TokenFacts]) -> Labels:
        return replace(labels, receipts=[own, *([model] if model else [])], tokens=own, model=model)

    settings = Settings.of(codebook=labels.codebook, labels=labels.id, forms=forms) | _made_with(model)
    outputs = [*names.values(), *(table_name(form, split) for form in forms)]
    task = Task(folder, tokens_name(split), TokenFacts, "tokens", settings, outputs=outputs)
    return work_of(task, write, result, on_device=False)


def update_other_splits(train: Labels, executor: Executor) -> list[Receipt[object]]:
    """Give the folder's other splits the tokens of train's subwords. Return the receipts of those that changed."""
    folder, redone = train.ranks[0].folder, list[Receipt[object]]()
    for name in receipts_in(folder):
        merged = read_receipt(folder, name, LabelFacts)
        if not merged or not merged.facts.ranks or merged.facts.split == "train":
            continue
        if (ranks := ranks_of(merged)) and not any(rank.damage() for rank in ranks):
            own = write_tokens(Labels((), None, ranks, train.k), (), train.model).run(executor).tokens
            redone += [own] if own and own.redone else []
            continue
        stale = read_receipt(folder, tokens_name(merged.facts.split), TokenFacts)
        if stale and _made_with(train.model).change_since(stale.record.settings):
            stale.discard()
            executor.reporter.note(f"Removed the tokens of {merged.facts.split}, whose ranks changed. Label it again.")
    return redone
