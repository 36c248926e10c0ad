"""Keeps a forgotten ``--split`` from replacing one corpus's outputs with another's."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from kmassets.core.corpus import Utterance
from kmassets.core.errors import InputError
from kmassets.stages.manifests import utterances_of
from kmassets.stages.reuse import Series
from kmassets.stages.shards.stacked import StackedShard
from kmassets.stages.splits import Split


def refuse_other_corpus(split: Split, folder: Path, suffix: str, rank: int | None) -> None:
    """Stop if the folder holds this split, made of files that still exist and none of which are this input's."""
    own = split.shards([rank or 0])[0]
    # Others' shards name their split themselves, and one rank of stored shards may not have the rest to look at.
    if isinstance(own, StackedShard) and split.source.is_dir() and (own.utterances is None or rank is not None):
        return
    receipts = Series(folder, split.name, suffix).receipts()
    present = [receipt for receipt in receipts if receipt.paths[0].exists()]
    if not present:
        return
    before = {part for r in present for part in _parts(utterances_of([r]), [stamp.path for stamp in r.inputs])}
    if any(part in before for shard in split.shards() for part in _parts(shard.utterances, shard.files)):
        return
    if before and Path(example := min(path for path, *_ in before)).exists():
        cause = f"its {split.name} split was made from other inputs than {split.source}, such as {example}"
        remedy = f"Name this one, as in --split valid, or pass --split {split.name} to replace that split"
        raise InputError(folder, cause, remedy)


def _parts(utterances: Sequence[Utterance] | None, files: Sequence[str]) -> Iterator[tuple[str, float, str]]:
    """Two splits may be different parts of the same recordings or archives."""
    if utterances is None:
        return ((file, 0, "") for file in files)
    return ((utterance.path, utterance.start, str(utterance.locator)) for utterance in utterances)
