"""Whether work that the first release did on a corpus still holds. Its receipts named utterances by full paths."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from kmassets.core.errors import InputError, Problem
from kmassets.corpus.shards.audio import AudioShard
from kmassets.corpus.shards.base import Shard
from kmassets.corpus.shards.listed import ListedShard
from kmassets.corpus.shards.stacked import StackedShard
from kmassets.store.receipt import Receipt
from kmassets.store.stamps import InputFiles, digest_of

F = TypeVar("F")


def taken_over(receipt: Receipt[F], shards: Sequence[Shard], inputs: InputFiles) -> Receipt[F] | str:
    """The receipt, if its work is of these very frames, or else the reason why it is not."""
    old, new = _move(receipt.record.settings["first_input"], next(iter(inputs.stamps), None))
    if receipt.record.settings.get("utterances") != released_identity(shards, old, new):
        return "utterances changed"
    if reason := inputs.change_since(receipt.input_stamps()):
        return reason
    for shard in shards:
        for utterance in shard.utterances if isinstance(shard, AudioShard) else ():
            with suppress(InputError):
                if isinstance(shard, AudioShard) and shard.measure(utterance).revision:
                    return f"this version of kmassets makes other frames of {utterance.path}"
    skipped = [problem._replace(place=_moved(problem.place, old, new)) for problem in receipt.record.skipped]
    return replace(receipt, record=replace(receipt.record, skipped=_with_ids(skipped, shards)))


def released_identity(shards: Sequence[Shard], old: str = "", new: str = "") -> str:
    """Its name for the utterances of some shards, whose paths began with ``old`` where they now have ``new``."""
    return digest_of([_identity(shard, old, new) for shard in shards])


def _with_ids(skipped: list[Problem], shards: Sequence[Shard]) -> list[Problem]:
    """It noted only the file of what it skipped. Those of its utterances that still fail are the likeliest."""
    places = {problem.place for problem in skipped}
    suspects: dict[str, list[tuple[bool, str]]] = {}
    for shard in shards if skipped else ():
        for u in shard.utterances if isinstance(shard, ListedShard) else ():
            if u.path in places and isinstance(shard, ListedShard):
                suspects.setdefault(u.path, []).append((not shard.can_read(u), u.id))
    ids = {place: iter(sorted(own, reverse=True)) for place, own in suspects.items()}
    return [p._replace(utterance=next(ids.get(p.place, iter(())), (0, ""))[1]) for p in skipped]


def _moved(path: str, old: str, new: str) -> str:
    return new + path.removeprefix(old) if path.startswith(old) else path


def _move(old: str | None, new: str | None) -> tuple[str, str]:
    """What the corpus's paths began with, and what they begin with now, judged by its first file."""
    old_parts, new_parts = (old or "").split(os.sep), (new or "").split(os.sep)  # noqa: PTH206
    while old_parts and new_parts and old_parts[-1] == new_parts[-1]:
        old_parts, new_parts = old_parts[:-1], new_parts[:-1]
    return os.sep.join(old_parts), os.sep.join(new_parts)  # noqa: PTH118


def _identity(shard: Shard, old: str, new: str) -> tuple[object, str]:
    if isinstance(shard, StackedShard) and shard.released:
        return shard.released[0], str(shard.released[1])

    listed = [(u.id, _moved(u.path, new, old), *u[2:8]) for u in shard.utterances or ()]
    return digest_of(listed), _moved(str(shard.root), new, old) if shard.root else "None"
