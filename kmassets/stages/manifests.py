"""The list that says which utterance each line of a split's files is."""

import filecmp
from collections.abc import Sequence
from pathlib import Path

from kmassets.core.corpus import Utterance
from kmassets.core.errors import InputError
from kmassets.formats.inputs.fairseq_manifest import manifest_line
from kmassets.store.receipt import Receipt
from kmassets.store.task import Draft, Task

_SAME_LENGTH_SECONDS = 0.01  # Lists round their durations.


def utterances_of(ranks: Sequence[Receipt]) -> list[Utterance] | None:
    """The utterances that the ranks hold, or None if nothing names them."""
    if any(receipt.facts["utterances"] is None for receipt in ranks):
        return None
    return [Utterance(*row) for receipt in ranks for row in receipt.facts["utterances"]]


def write_manifest(draft: Draft, task: Task, split: str, ranks: Sequence[Receipt]) -> None:
    """Fairseq's tsv. Where that cannot describe the utterances, such as parts of recordings, their ids instead."""
    utterances, root = utterances_of(ranks), ranks[0].facts["root"]
    if utterances is None:
        return
    samples = [_whole_file_samples(utterance) for utterance in utterances] if root else [None]
    if None in samples:
        name, lines = f"{split}.ids", [f"{utterance.id}\n" for utterance in utterances]
    else:
        name, lines, folder = f"{split}.tsv", [f"{root}\n"], Path(root)
        lines += [manifest_line(folder, u.path, n or 0, u.locator) for u, n in zip(utterances, samples, strict=True)]
    with draft.path(name).open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(lines)
    final = task.folder / name
    if final.exists() and not (task.last and final in task.last.paths):
        if not filecmp.cmp(final, draft.path(name), shallow=False):
            remedy = "Move it away and run again: the finished ranks are kept"
            raise InputError(final, "is not ours, and differs from the list that matches these outputs", remedy)
        del draft.files[name]  # It may be the user's own input, so it never becomes ours to replace.


def _whole_file_samples(utterance: Utterance) -> int | None:
    """The length of the utterance's file, or None if the utterance is only a part of it."""
    if utterance.start > _SAME_LENGTH_SECONDS:
        return None
    if utterance.end is None and utterance.samples is not None:
        return utterance.samples
    from kmassets.frontends.audio import probe

    samples, rate = probe(utterance._replace(start=0.0, end=None))
    return samples if utterance.end is None or utterance.end > samples / rate - _SAME_LENGTH_SECONDS else None
